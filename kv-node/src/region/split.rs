//! Splits a region into pieces that share its runs by key bounds.
//!
//! ```text
//! region 7 [a, z) version 3   ── split at g, p ──▶   12 [a, g)   16 [g, p)   7 [p, z)   version 4
//! ```
//!
//! The last piece keeps the id and the Raft group, so a table that grows at its end never waits for
//! an election. Applying a split is a flush barrier: the row store is flushed, and one synced batch
//! records every piece's manifest. A split is therefore never replayed, and no piece needs the log
//! before it.
//!
//! The ledger and what is staged go to the pieces on every replica. Row locks go with them
//! on the leader, whose node also stands first for the new groups.

use bytes::Bytes;
use copra_proto::coordinator::CLUSTER_COUNTER;
use copra_proto::ids::{PeerId, RegionId, Timestamp};
use copra_proto::kv::{DropRange, NewRegions, Reason};
use copra_proto::metadata::{KeyRange, Peer, Region};
use copra_replication::{Fatal, INITIAL_INDEX};

use super::command::Action;
use super::{Machine, Manifest, Replica};
use crate::storage::View;
use crate::txn::{Staged, StoredStaged};

impl Replica {
    /// Where to cut the region into pieces of half of `limit`, if it has outgrown that. What large
    /// transactions have staged counts.
    pub fn split_keys(&self, limit: u64) -> Vec<Bytes> {
        let mut view = self.store.view();
        let size = |view: &View| view.size(&self.region.range).bytes;
        let staged: Vec<_> = self.stores().iter().skip(1).map(|(_, store)| store.view()).collect();
        if size(&view) + staged.iter().map(size).sum::<u64>() <= limit {
            return Vec::new();
        }
        if let Some(largest) = staged.iter().max_by_key(|staged| size(staged)) {
            view = view.with_own(Timestamp::MAX, largest, Timestamp(u32::MAX.into())).0;
        }
        view.split_keys(limit / 2)
    }

    /// Makes each of the sorted keys start a region. Repeating a split finds nothing left to do.
    pub async fn split(&self, mut keys: Vec<Bytes>) -> Result<NewRegions, Reason> {
        self.check_keys(keys.iter())?;
        keys.retain(|key| *key != self.region.range.start);
        let term = self.confirm_leadership().await?;
        drop(self.state_in(term)?);
        if keys.is_empty() || self.region.sealed {
            return Ok(NewRegions { regions: vec![self.region.clone()] });
        }
        let ids = keys.len() * (1 + self.region.peers.len());
        let first_id = self.context.coordinator.allocate_ids(CLUSTER_COUNTER, ids as u64, 0).await;
        let first_id = first_id.map_err(|error| Reason::Busy(error.to_string()))?;
        let pieces = NewRegions { regions: cut(&self.region, keys, first_id) };
        // Writes stop while the barrier flushes, so leave it little to do.
        self.flush().await.map_err(|error| Reason::Failed(error.to_string()))?;
        self.propose(term, Action::Split(pieces.clone()), None).await?;
        Ok(pieces)
    }
}

/// The pieces of `region`, with new ids from `first_id` on.
fn cut(region: &Region, keys: Vec<Bytes>, first_id: u64) -> Vec<Region> {
    let mut last_id = first_id - 1;
    let mut next_id = || {
        last_id += 1;
        last_id
    };
    let mut rest = Region { version: region.version + 1, ..region.clone() };
    let mut pieces = Vec::new();
    for key in keys {
        let start = std::mem::replace(&mut rest.range.start, key.clone());
        pieces.push(Region {
            id: RegionId(next_id()),
            range: KeyRange::new(start, key),
            peers: rest.peers.iter().map(|peer| Peer { id: PeerId(next_id()), ..*peer }).collect(),
            ..rest
        });
    }
    pieces.push(rest);
    pieces
}

impl Machine {
    pub(super) async fn split(&mut self, index: u64, pieces: Vec<Region>) -> Result<(), Fatal> {
        let parent = self.replica.clone();
        let context = &parent.context;
        let _durable = loop {
            let mut durable = parent.durable.lock().await;
            if parent.row_store_bytes() == 0 && !parent.owes_flush() {
                break durable;
            }
            let Err(cause) = parent.flush_holding(&mut durable).await else { break durable };
            drop(durable);
            parent.pause_applying(index, cause).await?;
        };

        let mut ledger = parent.state.lock().transactions.ledger.clone();
        // Runs that are shared with an absorbed region may still hold some of its keys.
        let absorbed =
            KeyRange::new(pieces[0].range.start.clone(), parent.region.range.start.clone());
        if absorbed.start < absorbed.end {
            ledger.drop_range(DropRange { range: absorbed, ts: Timestamp::ZERO });
        }
        let staged: Vec<_> = parent.state.lock().transactions.staged.values().cloned().collect();
        let mut places = Vec::new();
        for region in pieces {
            let vacancy = if region.id == parent.region.id {
                None
            } else {
                let absent = || Fatal::new(format!("region {} has no replica here", region.id));
                let peer = region.peer_on(context.node).ok_or_else(absent)?.id;
                // The piece is already here, made from a later snapshot: leave it alone.
                let Some(vacancy) = parent.group.split_off(region.id, peer).await? else {
                    continue;
                };
                Some(vacancy)
            };
            let mut manifest = Manifest::empty(region);
            manifest.applied = if vacancy.is_some() { INITIAL_INDEX } else { index };
            manifest.runs = parent.store.runs_within(&manifest.region.range);
            manifest.ledger = (&ledger.within(&manifest.region.range)).into();
            let share = |Staged { header, store }: &Staged| StoredStaged {
                header: header.within(&manifest.region.range),
                runs: store.runs_within(&manifest.region.range),
            };
            manifest.staged = staged.iter().map(share).collect();
            manifest.safe_point = context.safe_point();
            places.push((manifest, vacancy));
        }
        let manifests: Vec<_> = places.iter().map(|(manifest, _)| manifest).collect();
        Manifest::save_all(context, &manifests).await?;
        parent.group.set_durable(index);

        let ranges: Vec<_> =
            manifests.iter().map(|manifest| manifest.region.range.clone()).collect();
        let stores = parent.store.split(&ranges);
        let mut staged: Vec<_> =
            staged.iter().map(|s| s.store.split(&ranges).into_iter()).collect();
        let mut state = parent.state.lock();
        let (mut replicas, mut vacancies) = (Vec::new(), Vec::new());
        for ((manifest, vacancy), store) in places.into_iter().zip(stores) {
            let group =
                vacancy.as_ref().map_or_else(|| parent.group.clone(), |vacancy| vacancy.group());
            let row_locks = state.transactions.row_locks.within(&manifest.region.range);
            let staged = staged.iter_mut().flat_map(Iterator::next).collect();
            let replica = Replica::new(context.clone(), group, manifest, store, staged, row_locks);
            if vacancy.is_none() {
                let mut heir = replica.state.lock();
                heir.handed_over_in = state.handed_over_in;
                heir.handing_over = state.handing_over.clone();
            }
            match vacancy {
                Some(vacancy) => vacancies.push((vacancy, replica.clone())),
                None => self.replica = replica.clone(),
            }
            replicas.push(replica);
        }
        self.replicas.put(replicas);
        parent.retire(&mut state);
        for (vacancy, replica) in vacancies {
            vacancy.open(Self { replica, replicas: self.replicas.clone() }, INITIAL_INDEX);
        }
        context.regions_changed.notify_one();
        Ok(())
    }
}
