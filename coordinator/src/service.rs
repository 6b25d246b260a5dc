//! Answers the calls of `coordinator.proto`, and does the leader's periodic work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use copra_proto::coordinator::refusal::Reason;
use copra_proto::coordinator::{
    AllocateIds, Answers, Ask, ClientHeartbeat, ClientOrders, Ids, NodeHeartbeat, NodeOrders,
    Regions, ReportWait, Request, ScanRegions, Timestamps, WaitVerdict, Welcome, request, response,
};
use copra_proto::ids::{ClusterId, Timestamp};
use copra_proto::metadata::{Empty, Node};
use copra_replication::{Group, ProposeError};
use prost::Message;
use tokio::time::{Instant, sleep_until};

use crate::CoordinatorConfig;
use crate::machine::{Core, Machine};
use crate::region_map::Freshness;
use crate::relay::{ANSWER_WAIT, LISTEN_WAIT};
use crate::state::{Command, Entry, RegionList, Registration};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);
/// The safe point moves in steps of a quarter of the history kept, and of at most this.
const MAX_SAFE_POINT_STEP: Duration = Duration::from_secs(10);

/// The service of a coordinator that is a member of its cluster.
pub(crate) struct Service {
    pub config: CoordinatorConfig,
    pub cluster: ClusterId,
    pub core: Arc<Core>,
    pub group: Group<Machine>,
    /// Lets one caller raise the ceiling while the others wait for it.
    pub raising_ceiling: tokio::sync::Mutex<()>,
}

impl Service {
    pub async fn answer(&self, request: Request) -> Result<response::Body, Reason> {
        use request::Body as Call;
        use response::Body as Reply;

        if request.cluster != self.cluster && request.cluster != ClusterId::default() {
            return Err(Reason::WrongCluster(self.cluster));
        }
        let call = request.body.ok_or_else(|| Reason::Invalid("unknown call".to_owned()))?;
        let term = self.group.read_barrier().await.map_err(|_| self.not_leader())?;
        Ok(match call {
            Call::GetTimestamps(call) => {
                Reply::GetTimestamps(self.timestamps(term, call.count).await?)
            }
            Call::Hello(_) => {
                let bootstrapped = self.core.state.read().header.first_region.is_some();
                Reply::Hello(Welcome { cluster: self.cluster, bootstrapped })
            }
            Call::AllocateIds(call) => Reply::AllocateIds(self.allocate_ids(term, call).await?),
            Call::PublishCatalog(call) => {
                if call.version > self.catalog_version() {
                    self.propose(term, Command::RaiseCatalogVersion(call.version)).await?;
                }
                Reply::PublishCatalog(Empty {})
            }
            Call::RegisterNode(call) => Reply::RegisterNode(self.register(term, call.node).await?),
            Call::NodeHeartbeat(call) => Reply::NodeHeartbeat(self.hear_node(term, call).await?),
            Call::ScanRegions(call) => Reply::ScanRegions(self.scan_regions(&call)),
            Call::ClientHeartbeat(call) => Reply::ClientHeartbeat(self.hear_client(call)),
            Call::ReportWait(call) => Reply::ReportWait(self.judge_wait(call)),
            Call::Listen(call) => Reply::Listen(self.core.relay.listen(call).await),
            Call::Ask(call) => Reply::Ask(self.ask(call).await),
        })
    }

    async fn ask(&self, call: Ask) -> Answers {
        let deadline = Instant::now() + ANSWER_WAIT;
        let found_by_all = self.core.clients.lock().leading_since + LISTEN_WAIT;
        sleep_until(found_by_all).await;
        self.core.relay.ask(self.core.env.random(), call, deadline).await
    }

    fn not_leader(&self) -> Reason {
        let addr = self
            .group
            .leader()
            .and_then(|leader| self.core.addresses.read().get(&leader.node).cloned());
        Reason::NotLeader(addr.filter(|addr| *addr != self.config.addr).unwrap_or_default())
    }

    async fn propose(&self, term: u64, command: Command) -> Result<Option<u64>, Reason> {
        let entry = Entry { command: Some(command) }.encode_to_vec();
        self.group.propose(term, entry.into()).await.map_err(|error| match error {
            ProposeError::TooLarge(_) => Reason::Invalid(error.to_string()),
            _ => self.not_leader(),
        })
    }

    fn catalog_version(&self) -> Timestamp {
        Timestamp(self.core.catalog_version.load(SeqCst))
    }

    async fn timestamps(&self, term: u64, count: u32) -> Result<Timestamps, Reason> {
        if count == 0 {
            return Err(Reason::Invalid("a call must reserve at least one timestamp".to_owned()));
        }
        loop {
            // Read first, so that the version is never later than the timestamps.
            let catalog_version = self.catalog_version();
            let first = self.core.oracle.issue(self.core.env.wall_ms(), count);
            if self.group.leading_term() != Some(term) {
                return Err(self.not_leader());
            }
            match first {
                Some(first) => return Ok(Timestamps { first, catalog_version }),
                None => self.raise_ceiling(term, count).await?,
            }
        }
    }

    async fn raise_ceiling(&self, term: u64, count: u32) -> Result<(), Reason> {
        let _alone = self.raising_ceiling.lock().await;
        if let Some(ceiling) = self.core.oracle.wanted_ceiling(self.core.env.wall_ms(), count) {
            self.propose(term, Command::RaiseCeiling(ceiling)).await?;
        }
        Ok(())
    }

    async fn allocate_ids(&self, term: u64, call: AllocateIds) -> Result<Ids, Reason> {
        let next = self.core.state.read().next_id(call.counter);
        let first = match next {
            Some(next) if call.count > 0 || next < call.at_least => {
                self.propose(term, Command::AllocateIds(call)).await?
            }
            unchanged => unchanged,
        };
        first
            .map(|first| Ids { first })
            .ok_or_else(|| Reason::Invalid("the counter is exhausted".to_owned()))
    }

    async fn register(&self, term: u64, node: Node) -> Result<Empty, Reason> {
        let is_known = {
            let state = self.core.state.read();
            state.header.first_region.is_some() && state.nodes.get(&node.id) == Some(&node)
        };
        if !is_known {
            let replicas = self.config.replicas as u64;
            self.propose(term, Command::RegisterNode(Registration { node, replicas })).await?;
        }
        Ok(Empty {})
    }

    async fn hear_node(&self, term: u64, heartbeat: NodeHeartbeat) -> Result<NodeOrders, Reason> {
        let mut changed = Vec::new();
        {
            let (state, mut reports) = (self.core.state.read(), self.core.reports.lock());
            for report in heartbeat.regions {
                match state.regions.freshness(&report.region) {
                    Freshness::Stale => continue,
                    Freshness::Newer => changed.push(report.region.clone()),
                    Freshness::Known => {}
                }
                reports.record(heartbeat.node, heartbeat.taken_at, report);
            }
        }
        if !changed.is_empty() {
            self.propose(term, Command::PutRegions(RegionList { regions: changed })).await?;
        }
        let state = self.core.state.read();
        Ok(NodeOrders {
            nodes: state.nodes.values().cloned().collect(),
            first_region: state.header.first_region.clone(),
            safe_point: state.header.safe_point,
        })
    }

    fn scan_regions(&self, call: &ScanRegions) -> Regions {
        let (state, reports) = (self.core.state.read(), self.core.reports.lock());
        let found = state.regions.overlapping(&call.range).take(call.limit as usize);
        let regions: Vec<_> = found.map(|region| reports.status(region)).collect();
        let holders: BTreeSet<_> =
            regions.iter().flat_map(|status| &status.region.peers).map(|peer| peer.node).collect();
        let nodes = holders.iter().filter_map(|id| state.nodes.get(id).cloned()).collect();
        Regions { regions, nodes }
    }

    fn hear_client(&self, heartbeat: ClientHeartbeat) -> ClientOrders {
        let now = Instant::now();
        let (mut reports, mut clients) = (self.core.reports.lock(), self.core.clients.lock());
        clients.hear(now, heartbeat);
        let abandoned = reports.take_abandoned(|holder| clients.is_alive(now, &holder.owner));
        ClientOrders { abandoned, catalog_version: self.catalog_version() }
    }

    fn judge_wait(&self, wait: ReportWait) -> WaitVerdict {
        let now = Instant::now();
        let holder_alive = wait
            .holder
            .as_ref()
            .is_some_and(|holder| self.core.clients.lock().is_alive(now, &holder.owner));
        let mut deadlock = false;
        match (wait.waiter, wait.holder) {
            // Waiting for the dead is no deadlock: the waiter is about to roll them back.
            (Some(waiter), Some(holder)) if holder_alive => {
                deadlock = self.core.waits.lock().add(now, waiter, holder.start_ts).is_err();
            }
            (Some(waiter), None) => self.core.waits.lock().remove(waiter),
            _ => {}
        }
        WaitVerdict { holder_alive, deadlock }
    }

    /// Keeps the ceiling ahead of the clock and moves the safe point, whenever this member leads.
    pub async fn keep_up(&self) -> ! {
        let step = (self.config.history / 4).min(MAX_SAFE_POINT_STEP);
        let mut next_step = Instant::now() + step;
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            let Some(term) = self.group.leading_term() else { continue };
            let now = Instant::now();
            self.core.clients.lock().expire(now);
            self.core.waits.lock().expire(now);
            // A proposal fails only when leadership is lost, and the next leader does the same.
            let _ = self.raise_ceiling(term, 0).await;
            if now >= next_step {
                next_step = now + step;
                if let Some(safe_point) = self.higher_safe_point(now) {
                    let _ = self.propose(term, Command::RaiseSafePoint(safe_point)).await;
                }
            }
        }
    }

    fn higher_safe_point(&self, now: Instant) -> Option<Timestamp> {
        let state = self.core.state.read();
        let kept_from_ms =
            self.core.env.wall_ms().saturating_sub(self.config.history.as_millis() as u64);
        let resolved = self.core.reports.lock().resolved(&state.regions);
        let oldest_read = self.core.clients.lock().oldest_read(now);
        let safe_point = Timestamp::from_physical_ms(kept_from_ms).min(resolved).min(oldest_read);
        (safe_point > state.header.safe_point).then_some(safe_point)
    }
}
