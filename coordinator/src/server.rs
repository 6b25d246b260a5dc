//! One coordinator process: its stores, its way into the group, and the services that it offers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use copra_proto::coordinator::refusal::Reason;
use copra_proto::coordinator::{CoordinatorService, Request, Response};
use copra_proto::env::Env;
use copra_proto::ids::{ClusterId, NodeId, PeerId, RegionId};
use copra_proto::metadata::Node;
use copra_proto::raft::{
    ChunkStream, Introduction, RaftBatch, RaftService, RaftTransport, Roster, SnapshotOffer,
    TransportError,
};
use copra_proto::remote::{Services, TcpRaftTransport};
use copra_proto::service::RpcError;
use copra_replication::{
    DataDir, DataDirError, EngineLog, Fatal, Host, HostConfig, LogStore, MemoryLog, MemoryMeta,
    MetaBatch, MetaStore, SledMeta, Tuning,
};
use futures::future::join_all;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::formation::{self, Founding};
use crate::machine::{Core, Machine, Restorer};
use crate::service::Service;
use crate::state::{self, Command, Entry, State};
use crate::statistics::CoordinatorStatistics;

const GROUP: RegionId = RegionId(1);
/// Holds this coordinator's own `Roster`, as it was when it joined its cluster.
const IDENTITY_KEY: &[u8] = b"identity";

const ASK_INTERVAL: Duration = Duration::from_millis(100);
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
/// A member that knows no leader looks for peers that have moved this often.
const LOOK_AROUND_INTERVAL: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(5);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);
/// A learner this close to the end of the log may vote.
const CAUGHT_UP_ENTRIES: u64 = 16;

#[derive(Clone, Debug)]
pub struct CoordinatorConfig {
    /// Where the others reach this coordinator. It may differ from one start to the next.
    pub addr: String,
    /// The coordinators that form a new cluster, this one included. Empty if it is alone.
    pub peers: Vec<String>,
    /// A member of a running cluster, for a new coordinator to join.
    pub join: Option<String>,
    /// How many KV nodes a new cluster waits for, and replicates its regions on.
    pub replicas: usize,
    /// How far back reads stay possible, at least.
    pub history: Duration,
    /// How long a silent client's snapshots still hold history back.
    pub read_lease: Duration,
    /// How long a KV node may be silent before its replicas are made again elsewhere.
    pub replace_after: Duration,
    pub tuning: Tuning,
}

impl Default for CoordinatorConfig {
    fn default() -> Self {
        Self {
            addr: String::new(),
            peers: Vec::new(),
            join: None,
            replicas: 3,
            history: Duration::from_secs(600),
            read_lease: Duration::from_secs(60),
            replace_after: Duration::from_secs(300),
            // A snapshot of this state is cheaper than a long log.
            tuning: Tuning { max_retained_entries: 1024, ..Tuning::default() },
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("cannot start the coordinator: {0}")]
    Storage(Fatal),
    #[error("a cluster needs at least one replica")]
    NoReplicas,
}

impl From<Fatal> for StartError {
    fn from(cause: Fatal) -> Self {
        Self::Storage(cause)
    }
}

/// Where a coordinator keeps its log and its state.
#[derive(Clone)]
pub struct Stores {
    pub log: Arc<dyn LogStore>,
    pub meta: Arc<dyn MetaStore>,
}

impl Stores {
    pub fn in_memory() -> Self {
        Self { log: Arc::new(MemoryLog::default()), meta: Arc::new(MemoryMeta::default()) }
    }
}

/// A running coordinator. Dropping it stops it.
pub struct Coordinator {
    server: Arc<Server>,
    stop: watch::Sender<bool>,
    /// Closes when the coordinator has stopped, after giving the cause if that was a failure.
    failure: watch::Receiver<Option<Fatal>>,
    _directory: Option<DataDir>,
}

impl Coordinator {
    /// Starts a coordinator on a data directory, talking to its peers over TCP.
    pub async fn open(
        path: &Path,
        config: CoordinatorConfig,
        env: Env,
    ) -> Result<Self, StartError> {
        let path = path.to_owned();
        let open = move || -> Result<_, StartError> {
            let directory = DataDir::open(&path, "coordinator")?;
            let log = Arc::new(EngineLog::open(&path.join("log")).map_err(Fatal::from)?);
            let meta = Arc::new(SledMeta::open(&path.join("meta")).map_err(Fatal::from)?);
            Ok((directory, Stores { log, meta }))
        };
        let (directory, stores) = env.blocking(open).await?;
        let coordinator =
            Self::start(config, env, stores, Arc::new(TcpRaftTransport::default())).await?;
        Ok(Self { _directory: Some(directory), ..coordinator })
    }

    /// Returns without waiting for other coordinators, and refuses calls until it has a leader. A
    /// coordinator that is alone leads by the time this returns.
    pub async fn start(
        config: CoordinatorConfig,
        env: Env,
        stores: Stores,
        transport: Arc<dyn RaftTransport>,
    ) -> Result<Self, StartError> {
        if config.replicas == 0 {
            return Err(StartError::NoReplicas);
        }
        let core = Arc::new(Core::new(env.clone(), stores.meta, config.read_lease));
        let identity = load_identity(&core).await?;
        let me = Node { id: identity.id, addr: config.addr.clone() };
        core.addresses.write().insert(me.id, me.addr.clone());
        let server = Arc::new(Server {
            config,
            me,
            core,
            log: stores.log,
            transport,
            member: OnceLock::new(),
        });
        if identity.cluster != ClusterId::default() {
            server.open_group(identity).await?;
        } else if server.config.join.is_none() && server.config.peers.len() <= 1 {
            server.enter(Founding::by(vec![server.me.clone()])).await?;
        }

        let (stop, mut stopping) = watch::channel(false);
        let (report, failure) = watch::channel(None);
        let running = server.clone();
        env.spawn(async move {
            tokio::select! {
                biased;
                _ = stopping.wait_for(|stop| *stop) => {}
                Err(cause) = running.run() => drop(report.send(Some(cause))),
            }
            if let Some(member) = running.member.get() {
                member.host.stop().await;
            }
            drop(running);
            drop(report);
        });
        Ok(Self { server, stop, failure, _directory: None })
    }

    pub fn service(&self) -> Arc<dyn CoordinatorService> {
        self.server.clone()
    }

    pub fn raft_service(&self) -> Arc<dyn RaftService> {
        self.server.clone()
    }

    /// For the port at the configured address.
    pub fn services(&self) -> Services {
        Services { raft: self.raft_service(), coordinator: Some(self.service()), kv: None }
    }

    /// Resolves if the disk fails. The coordinator has then stopped, and so should the process.
    pub async fn failed(&self) -> Fatal {
        let cause = self
            .failure
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cause| cause.clone());
        cause.unwrap_or_else(|| Fatal::new("the coordinator has stopped"))
    }

    pub fn statistics(&self) -> CoordinatorStatistics {
        let member = self.server.member.get();
        member.map(|member| member.service.statistics(member.host.statistics())).unwrap_or_default()
    }

    /// Why this coordinator cannot be counted on now.
    pub fn obstacle(&self) -> Option<&'static str> {
        let Some(member) = self.server.member.get() else {
            return Some("it has not found the other coordinators");
        };
        if !self.server.is_voter() {
            return Some("it is not a voter among the coordinators yet");
        }
        member.service.group.leader().is_none().then_some("no coordinator leads")
    }

    /// If this coordinator leads, lets another take over.
    pub async fn hand_over(&self) {
        let Some(member) = self.server.member.get() else { return };
        let voters = self.server.core.state.read().header.members.voters.clone();
        let others = voters.iter().filter(|voter| voter.id != self.server.me.id);
        let others: Vec<_> = others.map(|voter| PeerId(voter.id.0)).collect();
        let _ = timeout(HAND_OVER_TIMEOUT, member.service.group.hand_over(&others)).await;
    }

    pub async fn stop(&self) {
        self.stop.send_replace(true);
        let mut failure = self.failure.clone();
        while failure.changed().await.is_ok() {}
    }
}

async fn load_identity(core: &Core) -> Result<Roster, Fatal> {
    if let Some((_, stored)) = core.load(IDENTITY_KEY).await?.pop() {
        return Roster::decode(stored).map_err(Fatal::new);
    }
    let identity = Roster { id: NodeId(core.env.random().max(1)), ..Roster::default() };
    let mut batch = MetaBatch::default();
    batch.put(IDENTITY_KEY, identity.encode_to_vec());
    core.write(batch).await?;
    Ok(identity)
}

struct Server {
    config: CoordinatorConfig,
    me: Node,
    core: Arc<Core>,
    log: Arc<dyn LogStore>,
    transport: Arc<dyn RaftTransport>,
    member: OnceLock<Member>,
}

/// What exists once the coordinator knows its cluster.
struct Member {
    cluster: ClusterId,
    founders: Vec<Node>,
    host: Host<Machine>,
    service: Service,
}

impl Server {
    /// Ends only by failing.
    async fn run(&self) -> Result<(), Fatal> {
        let member = match self.member.get() {
            Some(member) => member,
            None => self.enter(self.find_cluster().await).await?,
        };
        tokio::select! {
            biased;
            cause = member.host.failed() => Err(cause),
            never = member.service.keep_up() => never,
            never = self.stay_in_touch(member) => never,
        }
    }

    async fn find_cluster(&self) -> Founding {
        let asked =
            self.config.join.clone().map_or_else(|| self.config.peers.clone(), |addr| vec![addr]);
        let mut complain_at = Instant::now() + COMPLAINT_INTERVAL;
        loop {
            let answers = self.ask(asked.iter().cloned(), &Introduction::default()).await;
            match formation::decide(self.me.id, &answers, self.config.join.is_none()) {
                Ok(founding) => return founding,
                Err(reason) if Instant::now() >= complain_at => {
                    tracing::warn!("{reason}");
                    complain_at = Instant::now() + COMPLAINT_INTERVAL;
                }
                Err(_) => {}
            }
            sleep(ASK_INTERVAL).await;
        }
    }

    async fn ask(
        &self,
        addrs: impl Iterator<Item = String>,
        introduction: &Introduction,
    ) -> Vec<(String, Option<Roster>)> {
        let ask = async |addr: String| {
            let answer =
                timeout(ASK_TIMEOUT, self.transport.introduce(&addr, introduction.clone())).await;
            (addr, answer.ok().and_then(Result::ok))
        };
        let questions: Vec<_> = addrs.map(|addr| Box::pin(ask(addr))).collect();
        join_all(questions).await
    }

    /// Durably becomes part of a cluster. A founder starts with its first state, others with none.
    async fn enter(&self, Founding { cluster, founders }: Founding) -> Result<&Member, Fatal> {
        let mut batch = MetaBatch::default();
        if founders.iter().any(|founder| founder.id == self.me.id) {
            let (key, header) = State::founded_by(founders.clone()).header_record();
            batch.put(key, header);
        }
        let identity = Roster { id: self.me.id, cluster, founders, members: Vec::new() };
        batch.put(IDENTITY_KEY, identity.encode_to_vec());
        self.core.write(batch).await?;
        tracing::info!(%cluster, id = %self.me.id, "this coordinator has found its cluster");
        self.open_group(identity).await
    }

    async fn open_group(&self, Roster { cluster, founders, .. }: Roster) -> Result<&Member, Fatal> {
        let core = self.core.clone();
        let host_config = HostConfig {
            env: self.core.env.clone(),
            cluster,
            node: self.me.id,
            log: self.log.clone(),
            transport: self.transport.clone(),
            resolve: Arc::new(move |id| core.addresses.read().get(&id).cloned()),
            tuning: self.config.tuning.clone(),
        };
        let records = self.core.load(state::PREFIX).await?;
        let state = (!records.is_empty()).then(|| State::from_records(records)).transpose()?;
        let host = Host::start(host_config, Arc::new(Restorer(self.core.clone()))).await?;
        let vacancy = host.reserve(GROUP, PeerId(self.me.id.0)).await?;
        let vacancy =
            vacancy.ok_or_else(|| Fatal::new("the log belongs to another coordinator"))?;
        let group = vacancy.group();
        match state {
            Some(state) => {
                let applied = state.header.applied;
                vacancy.open(Machine::new(self.core.clone(), group.clone(), state), applied);
            }
            // A joiner waits for its snapshot.
            None => drop(vacancy),
        }
        // A sole voter has been elected when the status comes, and is ready after the barrier.
        if group.status().await.is_none() {
            return Err(host.failed().await);
        }
        let _ = group.read_barrier().await;
        let (config, core) = (self.config.clone(), self.core.clone());
        let service = Service {
            config,
            cluster,
            core,
            group,
            raising_ceiling: tokio::sync::Mutex::default(),
        };
        Ok(self.member.get_or_init(|| Member { cluster, founders, host, service }))
    }

    fn is_voter(&self) -> bool {
        self.core.state.read().header.members.voters.iter().any(|voter| voter.id == self.me.id)
    }

    /// Asks to be let in until this coordinator is a voter, and finds peers at new addresses.
    async fn stay_in_touch(&self, member: &Member) -> ! {
        loop {
            let is_voter = self.is_voter();
            if !is_voter || !self.is_in_touch(member).await {
                let mut addrs: BTreeSet<_> = self.core.addresses.read().values().cloned().collect();
                addrs.extend(self.config.peers.iter().chain(&self.config.join).cloned());
                addrs.remove(&self.me.addr);
                let introduction = Introduction {
                    cluster: member.cluster,
                    caller: self.me.clone(),
                    join: !is_voter,
                };
                for (addr, roster) in self.ask(addrs.into_iter(), &introduction).await {
                    match roster {
                        Some(roster) if roster.cluster == member.cluster => {
                            self.note_addresses(addr, roster)
                        }
                        Some(roster) if roster.cluster != ClusterId::default() => {
                            tracing::warn!(
                                "coordinator {addr} belongs to another cluster, {}",
                                roster.cluster
                            );
                        }
                        _ => {}
                    }
                }
            }
            sleep(if is_voter { LOOK_AROUND_INTERVAL } else { ASK_INTERVAL }).await;
        }
    }

    /// Whether this member has a leader or, if it leads, is heard by all.
    async fn is_in_touch(&self, member: &Member) -> bool {
        let group = &member.service.group;
        let status = group.status().await.unwrap_or_default();
        group.leader().is_some()
            && status.matched.iter().all(|(_, index)| index + 1 >= status.committed)
    }

    fn note_addresses(&self, addr: String, roster: Roster) {
        let mut addresses = self.core.addresses.write();
        for member in roster.members {
            addresses.entry(member.id).or_insert(member.addr);
        }
        if roster.id != self.me.id {
            addresses.insert(roster.id, addr);
        }
    }

    /// If this member leads, takes `joiner` one step closer to being a voter.
    async fn admit(&self, member: &Member, joiner: Node) {
        let group = &member.service.group;
        let (Ok(term), Some(status)) = (group.read_barrier().await, group.status().await) else {
            return;
        };
        let progress = status.matched.iter().find(|(peer, _)| peer.0 == joiner.id.0);
        let caught_up = progress
            .is_some_and(|(_, index)| *index > 0 && index + CAUGHT_UP_ENTRIES >= status.last);
        let proposal = {
            // Held until the proposal is queued, so that it is made from the latest members.
            let state = self.core.state.read();
            let addresses = self.core.addresses.read();
            let mut others = state
                .header
                .members
                .iter()
                .map(|node| node.id)
                .filter(|id| ![joiner.id, self.me.id].contains(id));
            let displaced = others.find(|id| addresses.get(id) == Some(&joiner.addr));
            let Some(next) =
                formation::next_step(&state.header.members, &joiner, displaced, caught_up)
            else {
                return;
            };
            let entry = Entry { command: Some(Command::SetMembers(next)) };
            group.propose_membership(term, entry.encode_to_vec().into())
        };
        // The joiner asks again whatever the outcome.
        let _ = proposal.await;
    }

    fn raft(&self) -> Result<Arc<dyn RaftService>, TransportError> {
        let not_yet = || {
            TransportError::NoAnswer("this coordinator has not found its cluster yet".to_owned())
        };
        self.member.get().map(|member| member.host.service()).ok_or_else(not_yet)
    }
}

#[async_trait]
impl CoordinatorService for Server {
    async fn call(&self, request: Request) -> Result<Response, RpcError> {
        Ok(Response::from(match self.member.get() {
            Some(member) => member.service.answer(request).await,
            None => Err(Reason::NotLeader(String::new())),
        }))
    }
}

#[async_trait]
impl RaftService for Server {
    fn deliver(&self, batch: RaftBatch) -> Result<(), TransportError> {
        self.raft()?.deliver(batch)
    }

    async fn snapshot(
        &self,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        self.raft()?.snapshot(offer, chunks).await
    }

    async fn introduce(&self, introduction: Introduction) -> Result<Roster, TransportError> {
        let Some(member) = self.member.get() else {
            let unnamed = |addr: &String| Node { id: NodeId::default(), addr: addr.clone() };
            let members = self.config.peers.iter().map(unnamed).collect();
            return Ok(Roster { id: self.me.id, members, ..Roster::default() });
        };
        let Introduction { cluster, caller, join } = introduction;
        if cluster == member.cluster && caller.id != self.me.id {
            self.core.addresses.write().insert(caller.id, caller.addr.clone());
            if join {
                self.admit(member, caller).await;
            }
        }
        let state = self.core.state.read();
        let addresses = self.core.addresses.read();
        let locate = |node: &Node| Node {
            id: node.id,
            addr: addresses.get(&node.id).unwrap_or(&node.addr).clone(),
        };
        let members = state.header.members.iter().map(locate).collect();
        Ok(Roster {
            id: self.me.id,
            cluster: member.cluster,
            founders: member.founders.clone(),
            members,
        })
    }
}
