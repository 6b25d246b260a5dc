//! The replicas on this node. Their ranges overlap only in keys that were dropped for good.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use copra_proto::ids::{PeerId, RegionId};
use copra_proto::metadata::{KeyRange, Region};
use copra_replication::{Fatal, Group, Host};
use parking_lot::RwLock;

use super::{Machine, Manifest, Replica};
use crate::node::Context;
use crate::storage::{RunEntry, StorageError};
use crate::txn::RowLocks;

/// How many regions on each side a stale caller is told of.
const NEIGHBOURS: usize = 32;

pub(crate) struct Replicas {
    pub context: Arc<Context>,
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    replicas: BTreeMap<RegionId, Arc<Replica>>,
    claims: BTreeMap<RegionId, KeyRange>,
}

/// Keeps a range free for a replica that is being made.
pub(super) struct Claim {
    replicas: Arc<Replicas>,
    region: RegionId,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.replicas.table.write().claims.remove(&self.region);
    }
}

impl Replicas {
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context, table: RwLock::default() })
    }

    pub fn get(&self, region: RegionId) -> Option<Arc<Replica>> {
        self.table.read().replicas.get(&region).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        self.table.read().replicas.values().cloned().collect()
    }

    /// A region and those next to it, among which are the pieces that it has shed lately.
    pub fn around(&self, region: RegionId) -> Vec<Region> {
        let mut all = self.all();
        all.sort_by(|a, b| a.region.range.start.cmp(&b.region.range.start));
        let Some(middle) = all.iter().position(|replica| replica.region.id == region) else {
            return Vec::new();
        };
        let nearby = all.iter().take(middle + NEIGHBOURS).skip(middle.saturating_sub(NEIGHBOURS));
        nearby.map(|replica| replica.region.clone()).collect()
    }

    /// Starts the Raft group of a manifest that is in sled.
    pub async fn resume(
        self: &Arc<Self>,
        host: &Host<Machine>,
        manifest: Manifest,
    ) -> Result<(), Fatal> {
        let (region, applied) = (manifest.region.id, manifest.applied);
        let foreign =
            || Fatal::new(format!("region {region} is stored here but has no replica here"));
        let peer = manifest.region.peer_on(self.context.node).ok_or_else(foreign)?.id;
        let Some(vacancy) = host.reserve(region, peer).await? else {
            // Its log has a tombstone: the node stopped halfway through deleting it.
            Manifest::delete(&self.context, region).await?;
            let (storage, runs) = (self.context.storage.clone(), manifest.all_runs().cloned());
            let runs: Vec<_> = runs.collect();
            let discard = move || storage.open_region(KeyRange::all(), &runs).map(|s| s.destroy());
            return self.context.env.blocking(discard).await.map_err(Fatal::new);
        };
        let machine = self.open(vacancy.group(), manifest).await?;
        vacancy.open(machine, applied);
        Ok(())
    }

    /// Deletes a replica that has left its group for good: the log first, then the manifest.
    pub async fn delete(self: &Arc<Self>, region: RegionId, peer: PeerId) -> Result<(), Fatal> {
        // The claim keeps out snapshots, and a second call. The coordinator will ask again.
        let Some(_claim) = self.claim_id(region) else { return Ok(()) };
        let ours = || self.get(region).filter(|held| held.peer().is_some_and(|p| p.id == peer));
        let Some(replica) = ours() else { return Ok(()) };
        replica.group.retire().await?;
        // The last entry that it applied may have replaced it.
        let Some(replica) = ours() else { return Ok(()) };
        let _durable = replica.durable.lock().await;
        replica.retire(&mut replica.state.lock());
        Manifest::delete(&self.context, region).await?;
        self.table.write().replicas.remove(&region);
        let deleted = replica.clone();
        self.context.env.blocking(move || deleted.destroy_stores()).await;
        tracing::info!("the replica of region {region} was deleted");
        Ok(())
    }

    fn claim_id(self: &Arc<Self>, region: RegionId) -> Option<Claim> {
        let mut table = self.table.write();
        let range = table.replicas.get(&region)?.region.range.clone();
        let Entry::Vacant(place) = table.claims.entry(region) else { return None };
        place.insert(range);
        Some(Claim { replicas: self.clone(), region })
    }

    /// Creates this node's replica of the cluster's first region, unless the node has any replica
    /// already: then that region is either here or has split, and comes by snapshot.
    pub async fn bootstrap(
        self: &Arc<Self>,
        host: &Host<Machine>,
        region: Region,
    ) -> Result<(), Fatal> {
        let Some(peer) = region.peer_on(self.context.node).map(|peer| peer.id) else {
            return Ok(());
        };
        if !self.table.read().replicas.is_empty() {
            return Ok(());
        }
        let Some(_claim) = self.claim(&region) else { return Ok(()) };
        let Some(vacancy) = host.reserve(region.id, peer).await? else { return Ok(()) };
        let manifest = Manifest::empty(region);
        Manifest::save_all(&self.context, &[&manifest]).await?;
        let applied = manifest.applied;
        let machine = self.open(vacancy.group(), manifest).await?;
        vacancy.open(machine, applied).campaign();
        Ok(())
    }

    pub(super) async fn open(
        self: &Arc<Self>,
        group: Group<Machine>,
        manifest: Manifest,
    ) -> Result<Machine, Fatal> {
        let storage = self.context.storage.clone();
        let open = move || -> Result<_, StorageError> {
            let open = |runs: &[RunEntry]| storage.open_region(manifest.region.range.clone(), runs);
            let staged = manifest.staged.iter().map(|staged| open(&staged.runs));
            let (store, staged) = (open(&manifest.runs)?, staged.collect::<Result<Vec<_>, _>>()?);
            Ok((manifest, store, staged))
        };
        let (manifest, store, staged) =
            self.context.env.blocking(open).await.map_err(Fatal::new)?;
        let replica =
            Replica::new(self.context.clone(), group, manifest, store, staged, RowLocks::default());
        self.put([replica.clone()]);
        Ok(Machine { replica, replicas: self.clone() })
    }

    /// Adds replicas, or replaces those of the same regions, all at once.
    pub(super) fn put(&self, replicas: impl IntoIterator<Item = Arc<Replica>>) {
        let by_id = replicas.into_iter().map(|replica| (replica.region.id, replica));
        self.table.write().replicas.extend(by_id);
    }

    /// `None` if any other region's replica, or any claim, overlaps the region.
    pub(super) fn claim(self: &Arc<Self>, region: &Region) -> Option<Claim> {
        let mut table = self.table.write();
        let others = table.replicas.values().filter(|replica| replica.region.id != region.id);
        let mut taken = others.map(|replica| &replica.region.range).chain(table.claims.values());
        if taken.any(|range| range.overlaps(&region.range)) || table.claims.contains_key(&region.id)
        {
            return None;
        }
        table.claims.insert(region.id, region.range.clone());
        Some(Claim { replicas: self.clone(), region: region.id })
    }
}
