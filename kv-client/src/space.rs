//! Giving disk back and showing what takes it: work for every replica, not only the leaders.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use copra_proto::ids::{NodeId, RegionId};
use copra_proto::kv::{self, Describe, DropRange, ListRuns, Reason, RunInfo};
use copra_proto::metadata::{KeyRange, Region};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::coordinator::unintelligible;
use crate::router::{Failure, KvCall, beyond};
use crate::{KvClient, Result};

/// How long a region is given to find a leader, and a replica to catch up with a split.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vacuum {
    /// Flush, and remove what no snapshot can see.
    Plain,
    /// Also merge runs up to this size.
    Full { max_run_bytes: u64 },
}

/// A node with replicas that were left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreachable {
    pub node: NodeId,
    pub addr: Arc<str>,
}

/// The runs and the row store of one replica.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaRuns {
    pub region: RegionId,
    pub node: NodeId,
    pub runs: Vec<RunInfo>,
}

enum Outcome<R> {
    Done(R),
    Split,
    Unreachable,
}

impl KvClient {
    /// Brings the safe point up to date, and then vacuums `range` on every replica that answers.
    /// The caller's own snapshots hold history back like any others.
    pub async fn vacuum(&self, range: KeyRange, how: Vacuum) -> Result<Vec<Unreachable>> {
        self.vacuum_each(vec![(range, how)]).await
    }

    /// As [`Self::vacuum`] for each in turn, but waits for the safe point only once.
    pub async fn vacuum_each(&self, work: Vec<(KeyRange, Vacuum)>) -> Result<Vec<Unreachable>> {
        let safe_point = self.advance_safe_point().await?;
        let mut unreachable = Vec::new();
        for (range, how) in work {
            let max_run_bytes = match how {
                Vacuum::Plain => None,
                Vacuum::Full { max_run_bytes } => Some(max_run_bytes),
            };
            let vacuum = |range, applied| kv::Vacuum { range, max_run_bytes, safe_point, applied };
            unreachable.extend(self.each_replica(range, vacuum).await?.1);
        }
        unreachable.sort_by_key(|unreachable| unreachable.node);
        unreachable.dedup_by_key(|unreachable| unreachable.node);
        Ok(unreachable)
    }

    /// What each replica holds of `range`, in the order of the regions.
    pub async fn run_statistics(
        &self,
        range: KeyRange,
    ) -> Result<(Vec<ReplicaRuns>, Vec<Unreachable>)> {
        let (replies, unreachable) =
            self.each_replica(range, |range, _| ListRuns { range }).await?;
        let runs = |(region, node, kv::Runs { runs })| ReplicaRuns { region, node, runs };
        Ok((replies.into_iter().map(runs).collect(), unreachable))
    }

    /// Has every replica, also one that is down now, discard `range` once no snapshot from before
    /// this call is left. Nothing may read it at a later snapshot, or write to it again.
    pub async fn drop_range(&self, range: KeyRange) -> Result<()> {
        let ts = self.timestamp().await?.ts;
        self.each_region(range.clone(), DropRange { range, ts }).await.map(drop)
    }

    /// Sends each replica what `make` builds from its share of `range` and the index that its
    /// leader has applied.
    async fn each_replica<C: KvCall>(
        &self,
        range: KeyRange,
        make: impl Fn(KeyRange, u64) -> C,
    ) -> Result<(Vec<(RegionId, NodeId, C::Reply)>, Vec<Unreachable>)> {
        let router = self.router();
        router.look_up(&range.start).await?;
        let (mut replies, mut unreachable) = (Vec::new(), BTreeSet::new());
        let mut rest = Some(range).filter(|range| !range.is_empty());
        while let Some(range) = rest.clone() {
            let (region, applied) =
                match timeout(PATIENCE, router.ask(&range.start, Describe {})).await {
                    Ok(Ok((_, description))) => (description.region, description.applied),
                    _ => (router.locate(&range.start).await?.region.clone(), 0),
                };
            let share = range.intersect(&region.range).expect("the region holds the range's start");
            let call = make(share, applied);
            let mut nodes: Vec<_> = region.peers.iter().map(|peer| peer.node).collect();
            nodes.retain(|node| !unreachable.contains(node));
            let calls: Vec<_> =
                nodes.iter().map(|node| self.ask_replica(&region, *node, &call)).collect();
            let (earlier, mut has_split) = (replies.len(), false);
            for (node, outcome) in nodes.into_iter().zip(join_all(calls).await) {
                match outcome? {
                    Outcome::Done(reply) => replies.push((region.id, node, reply)),
                    Outcome::Split => has_split = true,
                    Outcome::Unreachable => drop(unreachable.insert(node)),
                }
            }
            match has_split {
                true => replies.truncate(earlier),
                false => rest = beyond(range, &region.range),
            }
        }
        let describe = |node| Unreachable { node, addr: router.addr(node).unwrap_or_default() };
        Ok((replies, unreachable.into_iter().map(describe).collect()))
    }

    async fn ask_replica<C: KvCall>(
        &self,
        region: &Region,
        node: NodeId,
        call: &C,
    ) -> Result<Outcome<C::Reply>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.router().try_once(region, node, call.clone().into()).await {
                Ok(body) => {
                    let reply = body.and_then(C::reply).ok_or_else(|| unintelligible("a KV node"));
                    return reply.map(Outcome::Done);
                }
                Err(Failure::Rpc(_)) => return Ok(Outcome::Unreachable),
                Err(Failure::Refused(Reason::StaleRegion(known))) => {
                    self.router().learn(known.regions, node);
                    sleep(PAUSE).await;
                    return Ok(Outcome::Split);
                }
                Err(Failure::Refused(reason @ Reason::Failed(_))) => return Err(reason.into()),
                Err(Failure::Refused(_)) if Instant::now() < deadline => sleep(PAUSE).await,
                Err(Failure::Refused(_)) => return Ok(Outcome::Unreachable),
            }
        }
    }
}
