//! Answers the calls of `coordinator.proto`, and does the leader's periodic work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use copra_proto::coordinator::refusal::Reason;
use copra_proto::coordinator::{
    AdvanceSafePoint, AllocateIds, Answers, Ask, CatalogLease, ClientHeartbeat, ClientOrders,
    History, Ids, KeepHistory, LeaseCatalog, NodeHeartbeat, NodeOrders, PublishCatalog, Regions,
    ReportWait, Request, SafePoint, ScanRegions, Timestamps, WaitVerdict, Welcome, request,
    response,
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
/// The KV nodes are asked for reports of all their regions at most this often, unless a client waits.
const FULL_REPORT_PAUSE: Duration = Duration::from_secs(3);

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
            Call::PublishCatalog(call) => Reply::PublishCatalog(self.publish(term, call).await?),
            Call::LeaseCatalog(call) => Reply::LeaseCatalog(self.lease_catalog(term, call).await?),
            Call::RegisterNode(call) => Reply::RegisterNode(self.register(term, call.node).await?),
            Call::NodeHeartbeat(call) => Reply::NodeHeartbeat(self.hear_node(term, call).await?),
            Call::ScanRegions(call) => Reply::ScanRegions(self.scan_regions(&call)),
            Call::ClientHeartbeat(call) => Reply::ClientHeartbeat(self.hear_client(call)),
            Call::KeepHistory(call) => Reply::KeepHistory(self.keep_history(term, call).await?),
            Call::AdvanceSafePoint(call) => {
                Reply::AdvanceSafePoint(self.advance(term, call).await?)
            }
            Call::ReportWait(call) => Reply::ReportWait(self.judge_wait(call)),
            Call::NodeStatus(call) => Reply::NodeStatus(self.hear_status(call)),
            Call::Drain(call) => Reply::Drain(self.drain(term, call).await?),
            Call::DescribeCluster(_) => Reply::DescribeCluster(self.describe_cluster()),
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

    pub async fn propose(&self, term: u64, command: Command) -> Result<Option<u64>, Reason> {
        let entry = Entry { command: Some(command) }.encode_to_vec();
        self.group.propose(term, entry.into()).await.map_err(|error| match error {
            ProposeError::TooLarge(_) => Reason::Invalid(error.to_string()),
            _ => self.not_leader(),
        })
    }

    fn catalog_version(&self) -> Timestamp {
        Timestamp(self.core.catalog_version.load(SeqCst))
    }

    async fn publish(&self, term: u64, call: PublishCatalog) -> Result<Empty, Reason> {
        if call.version > self.catalog_version() {
            let unleased = self.core.catalog_leases.lock().make_way(call.version, call.client);
            if Instant::now() < unleased {
                sleep_until(unleased).await;
            }
            self.propose(term, Command::RaiseCatalogVersion(call.version)).await?;
        }
        Ok(Empty {})
    }

    async fn lease_catalog(&self, term: u64, call: LeaseCatalog) -> Result<CatalogLease, Reason> {
        let first = self.timestamps(term, call.timestamps).await?.first;
        // Read under the lock, so that a publisher either has stopped the grant or waits for it.
        let mut leases = self.core.catalog_leases.lock();
        let version = self.catalog_version();
        let millis = leases.grant(Instant::now(), call.client, version).as_millis() as u32;
        Ok(CatalogLease { first, version, millis })
    }

    async fn timestamps(&self, term: u64, count: u32) -> Result<Timestamps, Reason> {
        if count == 0 {
            return Err(Reason::Invalid("a call must reserve at least one timestamp".to_owned()));
        }
        loop {
            // Read before and after, so that it is the version of the moment they were issued.
            let catalog_version = self.catalog_version();
            let first = self.core.oracle.issue(self.core.env.wall_ms(), count);
            if self.group.leading_term() != Some(term) {
                return Err(self.not_leader());
            }
            match first {
                Some(_) if self.catalog_version() != catalog_version => {}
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
            // A counter that is used up can still be read, or its table could not be backed up.
            None if call.count == 0 => Some(u64::MAX),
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
            report_all_after: self.core.reports.lock().wanted_after,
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
        let (now, safe_point) = (Instant::now(), self.core.state.read().header.safe_point);
        let (mut reports, mut clients) = (self.core.reports.lock(), self.core.clients.lock());
        clients.hear(now, heartbeat);
        let abandoned = reports.take_abandoned(|holder| clients.is_alive(now, &holder.owner));
        ClientOrders { abandoned, catalog_version: self.catalog_version(), safe_point }
    }

    fn judge_wait(&self, wait: ReportWait) -> WaitVerdict {
        let now = Instant::now();
        let (alive, dead): (Vec<_>, _) = {
            let clients = self.core.clients.lock();
            wait.holders.into_iter().partition(|holder| clients.is_alive(now, &holder.owner))
        };
        // Waiting for the dead is no deadlock: the waiter is about to roll them back.
        let deadlock = wait.waiter.is_some_and(|waiter| {
            let mut waits = self.core.waits.lock();
            waits.remove(waiter);
            alive.iter().any(|holder| waits.add(now, waiter, holder.start_ts).is_err())
        });
        WaitVerdict { dead, deadlock }
    }

    /// Keeps the ceiling ahead of the clock, places replicas and moves the safe point, whenever
    /// this member leads.
    pub async fn keep_up(&self) -> ! {
        let mut last_step = Instant::now();
        let mut next_review = last_step;
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            let Some(term) = self.group.leading_term() else { continue };
            let now = Instant::now();
            self.core.clients.lock().expire(now);
            self.core.waits.lock().expire(now);
            self.core.catalog_leases.lock().expire(now);
            // A proposal fails only when leadership is lost, and the next leader does the same.
            let _ = self.raise_ceiling(term, 0).await;
            let _ = self.place(term).await;
            if now >= next_review {
                next_review = now + FULL_REPORT_PAUSE;
                let _ = self.ask_for_reports(term).await;
            }
            if now >= last_step + (self.history() / 4).min(MAX_SAFE_POINT_STEP) {
                last_step = now;
                let clock = Timestamp::from_physical_ms(self.core.env.wall_ms());
                let _ = self.raise_safe_point(term, self.kept_from(clock)).await;
            }
        }
    }

    pub fn history(&self) -> Duration {
        let set = self.core.state.read().header.history_ms;
        set.map_or(self.config.history, Duration::from_millis)
    }

    /// Nodes report only the regions that change. This asks for all, if some are unknown to this
    /// leader or their reports are about to hold the safe point back.
    async fn ask_for_reports(&self, term: u64) -> Result<(), Reason> {
        let now = self.timestamps(term, 1).await?.first;
        let needed_ms = self.kept_from(now).physical_ms() + MAX_SAFE_POINT_STEP.as_millis() as u64;
        let (state, mut reports) = (self.core.state.read(), self.core.reports.lock());
        if reports.complete_at(&state.regions).physical_ms() < needed_ms {
            reports.wanted_after = reports.wanted_after.max(now);
        }
        Ok(())
    }

    fn kept_from(&self, now: Timestamp) -> Timestamp {
        let history_ms = self.history().as_millis().min(now.physical_ms().into()) as u64;
        Timestamp(now.0 - Timestamp::from_physical_ms(history_ms).0)
    }

    async fn keep_history(&self, term: u64, call: KeepHistory) -> Result<History, Reason> {
        if let Some(millis) = call.millis {
            self.propose(term, Command::SetHistory(millis)).await?;
        }
        Ok(History { millis: self.history().as_millis() as u64 })
    }

    async fn advance(&self, term: u64, call: AdvanceSafePoint) -> Result<SafePoint, Reason> {
        let wanted = self.kept_from(call.now);
        let heard_at = {
            let (state, mut reports) = (self.core.state.read(), self.core.reports.lock());
            let reported_at = reports.complete_at(&state.regions);
            if reported_at < wanted {
                reports.wanted_after = reports.wanted_after.max(call.now);
            }
            reported_at.min(self.core.clients.lock().heard_at(Instant::now()))
        };
        self.raise_safe_point(term, wanted).await?;
        let safe_point = self.core.state.read().header.safe_point;
        Ok(SafePoint { safe_point, caught_up: heard_at.max(safe_point) >= wanted })
    }

    async fn raise_safe_point(&self, term: u64, at_most: Timestamp) -> Result<(), Reason> {
        if let Some(safe_point) = self.higher_safe_point(at_most) {
            self.propose(term, Command::RaiseSafePoint(safe_point)).await?;
        }
        Ok(())
    }

    fn higher_safe_point(&self, at_most: Timestamp) -> Option<Timestamp> {
        let state = self.core.state.read();
        let resolved = self.core.reports.lock().resolved(&state.regions);
        let oldest_read = self.core.clients.lock().oldest_read(Instant::now());
        let safe_point = at_most.min(resolved).min(oldest_read);
        (safe_point > state.header.safe_point).then_some(safe_point)
    }
}
