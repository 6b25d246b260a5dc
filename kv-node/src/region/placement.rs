//! Carries out the coordinator's orders: changing a region's replicas, leader or bounds.
//!
//! A new descriptor is applied as a split into one piece. It raises the version, so that no write
//! or split that was checked against the old descriptor can take effect under the new.

use copra_proto::coordinator::CLUSTER_COUNTER;
use copra_proto::ids::PeerId;
use copra_proto::kv::Reason;
use copra_proto::metadata::{Peer, PeerRole, Region};
use copra_proto::placement::order::Step;
use copra_replication::{Fatal, Status};

use super::command::{Action, Command, Reshape};
use super::{Machine, Replica};
use crate::storage::StorageError;

const CHECK_CHUNK_BYTES: usize = 1 << 20;

impl Replica {
    pub async fn obey(&self, step: Step) -> Result<(), Reason> {
        let term = self.confirm_leadership().await?;
        let status = self.group.status().await.ok_or_else(|| self.not_leader())?;
        let behind = || Reason::Busy("a replica is behind".into());
        let mut region = Region { version: self.region.version + 1, ..self.region.clone() };
        match step {
            Step::HandOver(to) => {
                let candidates: Vec<_> = to.peers.iter().map(|peer| peer.id).collect();
                if !candidates.iter().any(|peer| status.keeps_up(*peer)) {
                    return Err(behind());
                }
                return self.hand_over(&candidates).await;
            }
            _ if region.sealed => return Ok(()),
            Step::AddLearner(node) => {
                let id = self.context.coordinator.allocate_ids(CLUSTER_COUNTER, 1, 0).await;
                let id = PeerId(id.map_err(|error| Reason::Busy(error.to_string()))?);
                region.peers.push(Peer { id, node, role: PeerRole::Learner.into() });
            }
            Step::SetPeers(set) if !could_commit(&set.peers, &status) => return Err(behind()),
            Step::SetPeers(set) => {
                if self.gives_up_another_copy(&set.peers) {
                    self.check_runs().await?;
                }
                region.peers = set.peers;
            }
            Step::Seal(_) if !self.is_unused() => return Ok(()),
            Step::Seal(_) => region.sealed = true,
            Step::Absorb(over) => (region.range.start, region.version) = (over.start, over.version),
        }
        // Writes stop while the barrier flushes, so leave it little to do.
        self.flush().await.map_err(|error| Reason::Failed(error.to_string()))?;
        let changes_peers = region.peers != self.region.peers;
        let action = Action::Reshape(Reshape { region, safe_point: self.context.safe_point() });
        if !changes_peers {
            return self.propose(term, action, None).await;
        }
        let entry = Command::entry(self.region.version, action, None);
        let proposal = self.group.propose_membership(term, entry).await;
        proposal.map_err(|error| Reason::Busy(error.to_string()))?
    }

    /// Whether a follower is to go with none in its place. A replacement would have been filled from
    /// this replica, which proves it sound.
    fn gives_up_another_copy(&self, peers: &[Peer]) -> bool {
        let goes =
            |peer: &Peer| peer.role() == PeerRole::OutgoingVoter && peer.node != self.context.node;
        peers.iter().any(goes) && peers.iter().all(|peer| peer.role() != PeerRole::IncomingVoter)
    }

    /// Reads every run, since damage that nobody has met yet is unknown, and a restart forgets it.
    async fn check_runs(&self) -> Result<(), StorageError> {
        for (_, store) in self.stores() {
            let mut export = store.export();
            let read = move || -> Result<(), StorageError> {
                while export.read(CHECK_CHUNK_BYTES)?.is_some() {}
                Ok(())
            };
            self.context.env.blocking(read).await?;
        }
        Ok(())
    }

    /// Whether all its keys have been dropped, and no snapshot can see them any more.
    pub fn is_unused(&self) -> bool {
        self.state.lock().transactions.ledger.has_discarded(&self.region.range)
    }

    pub fn is_damaged(&self) -> bool {
        self.stores().iter().any(|(_, store)| store.is_damaged())
    }

    pub fn peer(&self) -> Option<&Peer> {
        self.region.peer_on(self.context.node)
    }

    /// Refuses a call for a fault of this node alone. If another replica can take over, the caller
    /// is to try again.
    pub fn local_fault(&self, message: String) -> Reason {
        if self.successors().is_empty() { Reason::Failed(message) } else { Reason::Busy(message) }
    }

    /// The other replicas that could lead.
    pub fn successors(&self) -> Vec<Peer> {
        let others = self.region.peers.iter().filter(|peer| peer.node != self.context.node);
        others.filter(|peer| stays_a_voter(peer)).copied().collect()
    }
}

fn stays_a_voter(peer: &Peer) -> bool {
    matches!(peer.role(), PeerRole::Voter | PeerRole::IncomingVoter)
}

/// Whether the incoming voters keep up, and with them a majority of the new configuration.
fn could_commit(peers: &[Peer], status: &Status) -> bool {
    let (ready, behind): (Vec<&Peer>, Vec<_>) =
        peers.iter().filter(|peer| stays_a_voter(peer)).partition(|peer| status.keeps_up(peer.id));
    ready.len() > behind.len() && behind.iter().all(|peer| peer.role() == PeerRole::Voter)
}

impl Machine {
    pub(super) async fn reshape(&mut self, index: u64, reshape: Reshape) -> Result<(), Fatal> {
        let Reshape { region, safe_point } = reshape;
        let replica = &self.replica;
        // A learner that is dropped keeps its old descriptor, to know its peer id when the
        // coordinator has it deleted. Retiring makes it skip even the entries of that version, as
        // the others do.
        if region.peer_on(replica.context.node).is_none() {
            replica.retire(&mut replica.state.lock());
            return Ok(());
        }
        // Reads of the absorbed keys must be refused as too old, not answered with nothing.
        replica.context.raise_safe_point(safe_point);
        self.split(index, vec![region]).await
    }
}
