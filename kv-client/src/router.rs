//! Gets a call to the leader of the region that holds a key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::ScanRegions;
use copra_proto::ids::NodeId;
use copra_proto::kv::{KvService, Reason, Request, Target, request, response};
use copra_proto::metadata::{Holder, KeyRange, Region};
use copra_proto::service::{Call, Network, RpcError};
use parking_lot::RwLock;
use tokio::time::timeout;

use crate::coordinator::unintelligible;
use crate::retry::Retry;
use crate::routes::{Route, Routes};
use crate::{CoordinatorClient, KvError, Result};

const REGIONS_PER_LOOKUP: u32 = 256;
/// A last resort: the transport notices a dead peer much sooner.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// A lookup made only in case the cache is stale must not hold up the retries for long.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);
/// So many failures in a row suggest that the replicas or their addresses have changed.
const FAILURES_PER_REFRESH: u32 = 4;

/// A request of the KV service.
pub(crate) trait KvCall: Call<request::Body, response::Body> {}
impl<C: Call<request::Body, response::Body>> KvCall for C {}

/// Why one try had no reply.
pub(crate) enum Failure {
    Refused(Reason),
    Rpc(RpcError),
}

/// How a call ended, once it reached the right leader.
pub(crate) enum Answer<R> {
    /// The region, as it was when it answered, and its reply.
    Done(Arc<Route>, R),
    Blocked(Vec<Holder>),
}

/// What is left of `range` after `region`, which holds its start.
pub(crate) fn beyond(range: KeyRange, region: &KeyRange) -> Option<KeyRange> {
    let goes_on = !region.end.is_empty() && range.ends_after(&region.end);
    goes_on.then(|| KeyRange::new(region.end.clone(), range.end))
}

pub(crate) struct Router {
    pub coordinator: CoordinatorClient,
    network: Arc<dyn Network>,
    routes: RwLock<Routes>,
    addrs: RwLock<BTreeMap<NodeId, Arc<str>>>,
}

impl Router {
    pub fn new(network: Arc<dyn Network>, coordinator: CoordinatorClient) -> Self {
        Self { coordinator, network, routes: RwLock::default(), addrs: RwLock::default() }
    }

    pub async fn locate(&self, key: &Bytes) -> Result<Arc<Route>> {
        let mut retry = Retry::default();
        let mut asked = false;
        loop {
            if let Some(route) = self.routes.read().find(key) {
                return Ok(route.clone());
            }
            if asked {
                retry.pause(KvError::Unavailable("no region is known for a key".into())).await?;
            }
            Box::pin(self.look_up(key)).await?;
            asked = true;
        }
    }

    pub async fn look_up(&self, key: &Bytes) -> Result<()> {
        let range = KeyRange::new(key.clone(), Bytes::new());
        let found = self.coordinator.call(ScanRegions { range, limit: REGIONS_PER_LOOKUP }).await?;
        self.addrs.write().extend(found.nodes.into_iter().map(|node| (node.id, node.addr.into())));
        let mut routes = self.routes.write();
        for status in found.regions {
            routes.learn(status.region, status.leader);
        }
        Ok(())
    }

    pub fn learn(&self, regions: Vec<Region>, leader: NodeId) {
        let mut routes = self.routes.write();
        for region in regions {
            routes.learn(region, Some(leader));
        }
    }

    /// Cuts items, sorted by key, where the cache says that regions begin.
    pub async fn group<'a, T>(
        &self,
        mut rest: &'a [T],
        key: impl Fn(&T) -> &Bytes,
    ) -> Result<Vec<&'a [T]>> {
        let mut groups = Vec::new();
        while let Some(first) = rest.first() {
            let route = self.locate(key(first)).await?;
            let group = route.region.range.select(rest, |item| key(item));
            rest = &rest[group.len()..];
            groups.push(group);
        }
        Ok(groups)
    }

    /// Cuts ranges where the cache says that regions begin.
    pub async fn cut(&self, ranges: &[KeyRange]) -> Result<Vec<KeyRange>> {
        let mut pieces = Vec::new();
        for range in ranges {
            let mut rest = Some(range.clone());
            while let Some(range) = rest {
                let region = &self.locate(&range.start).await?.region.range;
                pieces.extend(range.intersect(region));
                rest = beyond(range, region);
            }
        }
        Ok(pieces)
    }

    pub fn addr(&self, node: NodeId) -> Option<Arc<str>> {
        self.addrs.read().get(&node).cloned()
    }

    pub fn service(&self, node: NodeId) -> std::result::Result<Arc<dyn KvService>, RpcError> {
        let addr = self.addr(node).ok_or_else(|| RpcError::Unreachable(format!("node {node}")))?;
        Ok(self.network.kv(&addr))
    }

    pub fn target(&self, region: &Region) -> Target {
        Target { cluster: self.coordinator.cluster(), region: region.id, version: region.version }
    }

    /// Sends what `make` builds for the region that holds `key`, again after each split or change
    /// of leader. `uncertain` is set by a try that may have taken effect without saying so.
    pub async fn send<C: KvCall>(
        &self,
        key: &Bytes,
        uncertain: &mut bool,
        mut make: impl FnMut(&KeyRange) -> C,
    ) -> Result<Answer<C::Reply>> {
        let mut retry = Retry::default();
        loop {
            let route = self.locate(key).await?;
            let node = route.leader();
            let call = make(&route.region.range).into();
            let failure = match self.try_once(&route.region, node, call).await {
                Ok(body) => {
                    let reply = body.and_then(C::reply).ok_or_else(|| unintelligible("a KV node"));
                    return Ok(Answer::Done(route, reply?));
                }
                Err(failure) => failure,
            };
            *uncertain |= matches!(
                failure,
                Failure::Rpc(RpcError::NoAnswer(_)) | Failure::Refused(Reason::Interrupted(_))
            );
            if let Some(holders) = Box::pin(self.recover(&route, node, failure, &mut retry)).await?
            {
                return Ok(Answer::Blocked(holders));
            }
        }
    }

    /// [`Self::send`] for a call that no lock can block.
    pub async fn ask<C: KvCall>(&self, key: &Bytes, call: C) -> Result<(Arc<Route>, C::Reply)> {
        match self.send(key, &mut false, |_| call.clone()).await? {
            Answer::Done(route, reply) => Ok((route, reply)),
            Answer::Blocked(_) => Err(unintelligible("a KV node")),
        }
    }

    pub async fn try_once(
        &self,
        region: &Region,
        node: NodeId,
        body: request::Body,
    ) -> std::result::Result<Option<response::Body>, Failure> {
        let service = self.service(node).map_err(Failure::Rpc)?;
        // These rewrite files, which takes as long as it takes.
        use request::Body::{Flush, Split, Undo, Vacuum};
        let slow = matches!(body, Flush(_) | Split(_) | Undo(_) | Vacuum(_));
        let call = service.call(Request { target: self.target(region), body: Some(body) });
        let response = timeout(if slow { CALL_TIMEOUT * 40 } else { CALL_TIMEOUT }, call).await;
        let response = response.unwrap_or_else(|_| Err(RpcError::NoAnswer(format!("node {node}"))));
        match response.map_err(Failure::Rpc)?.body {
            Some(response::Body::Refusal(refusal)) => Err(Failure::Refused(refusal.into_reason())),
            body => Ok(body),
        }
    }

    /// Corrects the cache after a failed try and pauses before the next. A lock is the caller's to
    /// deal with, and is handed back.
    pub async fn recover(
        &self,
        route: &Route,
        node: NodeId,
        failure: Failure,
        retry: &mut Retry,
    ) -> Result<Option<Vec<Holder>>> {
        let cause = match failure {
            Failure::Rpc(error) => {
                route.move_on(node, None);
                let region = route.region.id;
                KvError::Unavailable(format!(
                    "region {region} has no reachable leader; a majority of its replicas may be \
                     down ({error})"
                ))
            }
            Failure::Refused(Reason::Blocked(blockers)) => return Ok(Some(blockers.holders)),
            Failure::Refused(reason) => {
                match &reason {
                    Reason::NotLeader(hint) => route.move_on(node, hint.leader),
                    Reason::Interrupted(_) => route.move_on(node, None),
                    Reason::StaleRegion(known) => self.learn(known.regions.clone(), node),
                    Reason::Busy(_) => {}
                    _ => return Err(reason.into()),
                }
                reason.into()
            }
        };
        retry.pause(cause).await?;
        if retry.failures().is_multiple_of(FAILURES_PER_REFRESH) {
            // The cache may well be right, so failing to check it is no reason to stop.
            let _ = timeout(REFRESH_TIMEOUT, self.look_up(&route.region.range.start)).await;
        }
        Ok(None)
    }
}
