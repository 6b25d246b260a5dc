//! Hosts of a toy machine, a list of words, on a paused clock with disks and links that tests stop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use copra_proto::env::{Env, Job, Platform, Pool};
use copra_proto::ids::{ClusterId, NodeId, PeerId, RegionId};
use copra_proto::metadata::{Peer, PeerRole, Region};
use copra_proto::raft::{
    ChunkStream, Introduction, LocalRaftTransport, RaftBatch, RaftTransport, Roster, SnapshotOffer,
    TransportError,
};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::*;

pub const FIRST: RegionId = RegionId(1);
/// What the word `split` makes.
pub const CHILD: RegionId = RegionId(2);

pub fn peer(group: RegionId, node: usize, role: PeerRole) -> Peer {
    Peer { id: PeerId(group.0 * 10 + node as u64), node: NodeId(node as u64), role: role.into() }
}

/// An entry that sets the first group's members.
pub fn members(roles: &[(usize, PeerRole)]) -> Bytes {
    let peers = roles.iter().map(|(node, role)| peer(FIRST, *node, *role)).collect();
    [b"members".as_slice(), &Region { peers, ..Region::default() }.encode_to_vec()].concat().into()
}

/// Makes whoever passes wait while it is closed.
#[derive(Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn set_closed(&self, closed: bool) {
        self.0.send_replace(closed);
    }

    fn pass(&self) -> impl Future<Output = ()> + use<> {
        let mut closed = self.0.subscribe();
        async move { drop(closed.wait_for(|closed| !closed).await) }
    }
}

#[derive(Clone, Default)]
pub struct Image {
    pub applied: u64,
    pub peers: Vec<Peer>,
    pub words: Vec<Bytes>,
}

/// One node: what survives its restarts, its switches, and its running groups.
#[derive(Default)]
pub struct Node {
    pub id: usize,
    pub log: Arc<MemoryLog>,
    pub durable: Mutex<BTreeMap<RegionId, Image>>,
    pub disk: Gate,
    pub splitting: Gate,
    pub refuses_snapshots: AtomicBool,
    /// Fail just after the machine's durable step of a split or snapshot.
    pub fails_before_log: AtomicBool,
    pub installs: AtomicU64,
    pub messages_sent: AtomicU64,
    pub leadership: Mutex<Vec<Option<u64>>>,
    pub live: Mutex<BTreeMap<RegionId, Image>>,
    groups: Mutex<BTreeMap<RegionId, Group<Words>>>,
    host: Mutex<Option<Host<Words>>>,
    links: Arc<LocalRaftTransport>,
    random: Mutex<Option<ChaCha8Rng>>,
}

impl Platform for Node {
    fn wall_ms(&self) -> u64 {
        0
    }

    fn random(&self) -> u64 {
        self.random.lock().get_or_insert_with(|| ChaCha8Rng::seed_from_u64(self.id as u64)).random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn run(&self, _: Pool, job: Job) {
        let disk = self.disk.pass();
        tokio::spawn(async {
            disk.await;
            job();
        });
    }

    fn cores(&self) -> usize {
        1
    }
}

#[async_trait]
impl RaftTransport for Node {
    fn send(&self, addr: &str, batch: RaftBatch) {
        self.messages_sent.fetch_add(batch.messages.len() as u64, SeqCst);
        self.links.send(addr, batch);
    }

    async fn snapshot(
        &self,
        addr: &str,
        offer: SnapshotOffer,
        chunks: ChunkStream,
    ) -> Result<(), TransportError> {
        self.links.snapshot(addr, offer, chunks).await
    }

    async fn introduce(&self, addr: &str, from: Introduction) -> Result<Roster, TransportError> {
        self.links.introduce(addr, from).await
    }
}

impl Node {
    pub fn group(&self, id: RegionId) -> Group<Words> {
        self.groups.lock()[&id].clone()
    }

    pub fn host(&self) -> Host<Words> {
        self.host.lock().clone().unwrap()
    }

    pub fn words(&self, id: RegionId) -> Option<Vec<Bytes>> {
        self.live.lock().get(&id).map(|image| image.words.clone())
    }

    pub fn machine(self: &Arc<Self>, group: Group<Words>, image: Image) -> Result<Words, Fatal> {
        self.durable.lock().insert(group.id(), image.clone());
        if self.fails_before_log.swap(false, SeqCst) {
            return Err(Fatal::new("planted"));
        }
        self.live.lock().insert(group.id(), image);
        self.groups.lock().insert(group.id(), group.clone());
        Ok(Words { node: self.clone(), group })
    }
}

pub struct Words {
    node: Arc<Node>,
    group: Group<Self>,
}

impl Words {
    fn image(&self) -> Image {
        self.node.live.lock()[&self.group.id()].clone()
    }

    async fn split(&mut self, index: u64) -> Result<(), Fatal> {
        self.node.splitting.pass().await;
        let child_peer = |node: usize| peer(CHILD, node, PeerRole::Voter);
        let vacancy = self.group.split_off(CHILD, child_peer(self.node.id).id).await?;
        self.flush(index).await?;
        if let Some(vacancy) = vacancy {
            let peers = self.peers().iter().map(|peer| child_peer(peer.node.0 as usize)).collect();
            let image = Image { applied: INITIAL_INDEX, peers, words: Vec::new() };
            let machine = self.node.machine(vacancy.group(), image)?;
            vacancy.open(machine, INITIAL_INDEX);
        }
        Ok(())
    }
}

#[async_trait]
impl StateMachine for Words {
    /// How many words there are.
    type Reply = usize;

    fn peers(&self) -> Vec<Peer> {
        self.image().peers
    }

    async fn apply(&mut self, index: u64, data: Bytes) -> Result<usize, Fatal> {
        let mut image = self.image();
        match data.strip_prefix(b"members") {
            Some(region) => image.peers = Region::decode(region).unwrap().peers,
            None => image.words.push(data.clone()),
        }
        let count = image.words.len();
        self.node.live.lock().insert(self.group.id(), image);
        match &*data {
            b"flush" => self.flush(index).await?,
            b"split" => self.split(index).await?,
            b"fail" => return Err(Fatal::new("planted")),
            _ => {}
        }
        Ok(count)
    }

    fn set_leading(&mut self, term: Option<u64>) {
        self.node.leadership.lock().push(term);
    }

    async fn flush(&mut self, applied: u64) -> Result<(), Fatal> {
        self.node.durable.lock().insert(self.group.id(), Image { applied, ..self.image() });
        self.group.set_durable(applied);
        Ok(())
    }

    async fn snapshot(&mut self, at_least: u64, applied: u64) -> Result<Snapshot, SnapshotError> {
        if self.node.durable.lock()[&self.group.id()].applied < at_least {
            self.flush(applied).await.map_err(SnapshotError::new)?;
        }
        let Image { applied, peers, words } = self.node.durable.lock()[&self.group.id()].clone();
        let descriptor = Region { peers, ..Region::default() }.encode_to_vec().into();
        Ok(Snapshot { index: applied, descriptor, chunks: stream::iter(words).map(Ok).boxed() })
    }
}

struct Receiver(Arc<Node>);

#[async_trait]
impl Application for Receiver {
    type Machine = Words;
    type Staged = Image;

    async fn stage(&self, _: RegionId, snapshot: Snapshot) -> Result<Image, SnapshotError> {
        if self.0.refuses_snapshots.load(SeqCst) {
            return Err(SnapshotError::new("overlap"));
        }
        let peers = Region::decode(snapshot.descriptor).unwrap().peers;
        Ok(Image { applied: snapshot.index, peers, words: snapshot.chunks.try_collect().await? })
    }

    async fn install(
        &self,
        group: Group<Words>,
        image: Image,
        _: Option<Words>,
    ) -> Result<Words, Fatal> {
        self.0.installs.fetch_add(1, SeqCst);
        self.0.machine(group, image)
    }
}

pub struct Cluster(pub Vec<Arc<Node>>);

impl Cluster {
    /// The first group has a voter on each of the first `voters` nodes, and node 0 leads it.
    pub async fn start(voters: usize, nodes: usize) -> Self {
        let cluster = Self((0..nodes).map(|id| Arc::new(Node { id, ..Node::default() })).collect());
        let peers: Vec<_> = (0..voters).map(|node| peer(FIRST, node, PeerRole::Voter)).collect();
        for node in &cluster.0 {
            if node.id < voters {
                let image =
                    Image { applied: INITIAL_INDEX, peers: peers.clone(), words: Vec::new() };
                node.durable.lock().insert(FIRST, image);
            }
            cluster.boot(node.id).await;
        }
        cluster.0[0].group(FIRST).campaign();
        assert_eq!(cluster.leader(FIRST, &[0]).await, 0);
        cluster
    }

    pub async fn boot(&self, id: usize) {
        let node = &self.0[id];
        let config = HostConfig {
            env: Env::new(node.clone()),
            cluster: ClusterId(1),
            node: NodeId(id as u64),
            log: node.log.clone(),
            transport: node.clone(),
            resolve: Arc::new(|node| Some(node.to_string())),
            tuning: Tuning {
                max_unflushed_bytes: 64 << 10,
                max_retained_entries: 4,
                ..Tuning::default()
            },
        };
        let host = Host::start(config, Arc::new(Receiver(node.clone()))).await.unwrap();
        let durable = node.durable.lock().clone();
        for (group, image) in durable {
            let vacancy = host.reserve(group, peer(group, id, PeerRole::Voter).id).await.unwrap();
            if let Some(vacancy) = vacancy {
                let (applied, group) = (image.applied, vacancy.group());
                vacancy.open(node.machine(group, image).unwrap(), applied);
            }
        }
        *node.host.lock() = Some(host);
        self.set_connected(id, true);
    }

    pub async fn crash(&self, id: usize) {
        let node = &self.0[id];
        node.host().stop().await;
        node.log.crash();
        node.live.lock().clear();
        node.groups.lock().clear();
    }

    pub fn set_link(&self, from: usize, to: usize, up: bool) {
        let service = self.0[to].host.lock().as_ref().filter(|_| up).map(Host::service);
        self.0[from].links.set(&to.to_string(), service);
    }

    pub fn set_connected(&self, id: usize, up: bool) {
        for other in 0..self.0.len() {
            self.set_link(id, other, up);
            self.set_link(other, id, up);
        }
    }

    /// Waits until one of `among` leads.
    pub async fn leader(&self, group: RegionId, among: &[usize]) -> usize {
        let leads = |id: &usize| {
            self.0[*id].groups.lock().get(&group).and_then(Group::leading_term).is_some()
        };
        until(|| among.iter().any(leads)).await;
        among.iter().copied().find(leads).unwrap()
    }

    pub async fn write(&self, id: usize, group: RegionId, word: impl Into<Bytes>) -> usize {
        let group = self.0[id].group(group);
        group.propose(group.read_barrier().await.unwrap(), word.into()).await.unwrap()
    }

    /// Writes and flushes enough on node 0 that an absent replica will need a snapshot.
    pub async fn outrun(&self, group: RegionId) {
        for _ in 0..10 {
            self.write(0, group, "flush").await;
        }
        sleep(Duration::from_millis(500)).await;
    }

    pub async fn catches_up(&self, id: usize, with: usize, group: RegionId) {
        until(|| self.0[id].words(group) == self.0[with].words(group)).await;
    }
}

pub async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(Duration::from_secs(20), wait).await.expect("the condition never held");
}
