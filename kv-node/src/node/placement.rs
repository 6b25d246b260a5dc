//! Tells the coordinator how this node is, and sees its orders through.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use copra_proto::ids::RegionId;
use copra_proto::metadata::PeerRole;
use copra_proto::placement::order::Step;
use copra_proto::placement::{NodeStatus, Order, Orders, Peers};
use copra_replication::Host;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::region::{Machine, Replica, Replicas};

const INTERVAL: Duration = Duration::from_millis(500);
/// One step of a move is soon followed by the next.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// A replica that sees no sign of having been removed asks once in this many reports.
const REPORTS_PER_DOUBT: u64 = 120;
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(10);
const HAND_OVER_PAUSE: Duration = Duration::from_millis(20);
/// Longer than the coordinators take to elect a leader.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(4);
const MAX_CUT_OFF_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Placement {
    replicas: Arc<Replicas>,
    host: Host<Machine>,
    /// The regions for which a step is under way.
    busy: Arc<Mutex<BTreeSet<RegionId>>>,
}

impl Placement {
    pub fn new(replicas: Arc<Replicas>, host: Host<Machine>) -> Self {
        Self { replicas, host, busy: Arc::default() }
    }

    pub async fn run(self) {
        for round in 0.. {
            let orders = tokio::select! {
                biased;
                orders = self.report(round) => orders,
                never = self.yield_while_cut_off() => never,
            };
            let interval = if orders.steps.is_empty() { INTERVAL } else { BUSY_INTERVAL };
            self.obey(orders);
            sleep(interval).await;
        }
    }

    /// Tries until a coordinator answers. The heartbeat complains meanwhile.
    async fn report(&self, round: u64) -> Orders {
        loop {
            match self.replicas.context.coordinator.call(self.status(round)).await {
                Ok(orders) => return orders,
                Err(_) => sleep(INTERVAL).await,
            }
        }
    }

    /// A leader needs the coordinator's timestamps to commit, and no order to hand over can reach
    /// it. It cannot tell whether its followers are cut off too, so it tries less and less often.
    async fn yield_while_cut_off(&self) -> ! {
        let mut patience = CUT_OFF_PATIENCE;
        loop {
            sleep(patience).await;
            // A hand-over must not be dropped halfway when the coordinator answers.
            let placement = self.clone();
            self.replicas.context.spawn(async move {
                let regions = placement.offer_leaderships().await;
                if regions > 0 {
                    tracing::warn!(regions, "no coordinator answers, so others were asked to lead");
                }
            });
            patience = (patience * 2).min(MAX_CUT_OFF_PATIENCE);
        }
    }

    /// Needs no coordinator, so that the log is safe from a full disk during an outage too.
    pub async fn watch_disk(self) {
        let context = &self.replicas.context;
        loop {
            let storage = context.storage.clone();
            match context.env.blocking(move || storage.free_bytes()).await {
                Ok(free_bytes) => context.disk.note(free_bytes),
                Err(error) => tracing::warn!("cannot measure the free disk space: {error}"),
            }
            self.host.set_disk_full(!context.disk.takes_entries());
            sleep(context.disk.next_look()).await;
        }
    }

    fn status(&self, round: u64) -> NodeStatus {
        let context = &self.replicas.context;
        let mut status = NodeStatus {
            node: context.node,
            zone: context.config.zone.clone(),
            stopping: context.stopping.load(SeqCst),
            disk_full: !context.disk.takes_writes(),
            free_bytes: context.disk.free_bytes(),
            ..NodeStatus::default()
        };
        for replica in self.replicas.all() {
            let id = replica.region.id;
            let votes = replica.peer().is_some_and(|peer| peer.role() == PeerRole::Voter);
            let seems_well = votes && replica.group.leader().is_some() && !replica.region.sealed;
            if !seems_well || (round + id.0).is_multiple_of(REPORTS_PER_DOUBT) {
                status.doubtful.push(replica.region.clone());
            }
            if replica.is_damaged() {
                status.damaged.push(id);
            }
            if replica.group.leading_term().is_some() && replica.is_unused() {
                status.unused.push(id);
            }
        }
        status
    }

    fn obey(&self, Orders { steps, obsolete }: Orders) {
        let context = &self.replicas.context;
        for Order { region, version, step } in steps {
            let replica = self.replicas.get(region).filter(|held| held.region.version == version);
            if let (Some(replica), Some(step)) = (replica, step) {
                let placement = self.clone();
                context.spawn(async move { placement.take_step(&replica, step).await });
            }
        }
        if obsolete.is_empty() {
            return;
        }
        for replica in self.replicas.all() {
            if let Some(&peer) = replica.peer().filter(|peer| obsolete.contains(&peer.id)) {
                let replicas = self.replicas.clone();
                context.spawn(async move {
                    if let Err(cause) = replicas.delete(replica.region.id, peer.id).await {
                        tracing::warn!("region {} was not deleted: {cause}", replica.region.id);
                    }
                });
            }
        }
    }

    async fn take_step(&self, replica: &Replica, step: Step) {
        let id = replica.region.id;
        if self.busy.lock().insert(id) {
            if let Err(refusal) = replica.obey(step).await {
                tracing::debug!("region {id} took no step: {refusal:?}");
            }
            self.busy.lock().remove(&id);
        }
    }

    /// Tries once to hand over each region that another replica could lead, and counts those.
    async fn offer_leaderships(&self) -> usize {
        let mut steps = Vec::new();
        for replica in self.replicas.all() {
            let peers = replica.successors();
            if replica.group.leading_term().is_some() && !peers.is_empty() {
                let step = Step::HandOver(Peers { peers });
                steps.push(async move { self.take_step(&replica, step).await });
            }
        }
        join_all(steps).await.len()
    }

    /// Gives away the regions that this node leads, for as long as others can take them.
    pub async fn hand_over(&self) {
        let context = &self.replicas.context;
        context.stopping.store(true, SeqCst);
        let give_away = async {
            let _ = timeout(INTERVAL, context.coordinator.call(self.status(0))).await;
            while self.offer_leaderships().await > 0 {
                sleep(HAND_OVER_PAUSE).await;
            }
        };
        if timeout(HAND_OVER_TIMEOUT, give_away).await.is_err() {
            tracing::warn!("stopping although no other replica could take over some regions");
        }
    }
}
