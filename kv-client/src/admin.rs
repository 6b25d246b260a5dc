//! Operations on regions as such: describing, splitting, flushing, fencing and moving them.

use std::sync::Arc;

use bytes::Bytes;
use copra_proto::coordinator::{RegionStatus, ScanRegions};
use copra_proto::ids::NodeId;
use copra_proto::kv::{Describe, Fence, Flush, SchemaVersion, Split, TransferLeader};
use copra_proto::metadata::{KeyRange, Region};
use copra_proto::placement::{ClusterStatus, DescribeCluster};

use crate::buffer::check_key;
use crate::snapshot::sorted_distinct;
use crate::waiting::Caller;
use crate::{KvClient, Result};

/// One split starts at most this many Raft groups at once.
const SPLIT_KEYS_PER_CALL: usize = 256;
/// The coordinator takes no reports while it lists regions.
const REGIONS_PER_CALL: usize = 2048;

/// A region as its leader describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct RegionInfo {
    pub region: Region,
    pub leader: NodeId,
    pub leader_addr: Arc<str>,
    /// Approximate, uncompressed, all versions.
    pub size_bytes: u64,
    pub rows: u64,
}

impl KvClient {
    /// Asks only the coordinator, so it works while KV nodes are down.
    pub async fn describe_cluster(&self) -> Result<ClusterStatus> {
        self.router().coordinator.call(DescribeCluster {}).await
    }

    /// The first `limit` regions in key order, as last reported. Their ends always rise, but
    /// neighbours from two calls may overlap.
    pub async fn reported_regions(&self, limit: usize) -> Result<Vec<RegionStatus>> {
        let (mut regions, mut range) = (Vec::new(), KeyRange::all());
        while regions.len() < limit {
            let limit = REGIONS_PER_CALL.min(limit - regions.len()) as u32;
            let scan = ScanRegions { range: range.clone(), limit };
            let page = self.router().coordinator.call(scan).await?.regions;
            range.start = page.last().map(|last| last.region.range.end.clone()).unwrap_or_default();
            regions.extend(page);
            if range.start.is_empty() {
                break;
            }
        }
        Ok(regions)
    }

    /// The regions that overlap `range`, in key order.
    pub async fn regions(&self, range: KeyRange) -> Result<Vec<RegionInfo>> {
        let described = self.each_region(range, Describe {}).await?.into_iter();
        let infos = described.map(|description| RegionInfo {
            leader_addr: self.router().addr(description.leader).unwrap_or_default(),
            region: description.region,
            leader: description.leader,
            size_bytes: description.size_bytes,
            rows: description.rows,
        });
        Ok(infos.collect())
    }

    /// Makes each key the start of a region, and tells how many were not so already.
    pub async fn split(&self, keys: Vec<Bytes>) -> Result<usize> {
        keys.iter().try_for_each(|key| check_key(key))?;
        let keys = sorted_distinct(keys);
        let mut caller = Caller::reader(self);
        let (mut rest, mut made) = (&keys[..], 0);
        while let Some(first) = rest.first() {
            let next = &rest[..rest.len().min(SPLIT_KEYS_PER_CALL)];
            let split =
                |region: &KeyRange, _| Split { keys: region.select(next, |key| key).to_vec() };
            let (route, pieces) = caller.call(first, split).await?;
            rest = &rest[route.region.range.select(next, |key| key).len()..];
            made += pieces.regions.len().saturating_sub(1);
            self.router().learn(pieces.regions, route.leader());
        }
        Ok(made)
    }

    /// Has the leaders over `range` write their row stores as runs, and with `compact` merge them.
    pub async fn flush(&self, range: KeyRange, compact: bool) -> Result<()> {
        self.each_region(range, Flush { compact }).await.map(drop)
    }

    /// Returns once no transaction that used a lower schema version of `table` can still commit to
    /// it. Those that had prewritten are waited for, so a later snapshot sees all that did commit.
    pub async fn fence(&self, table: u32, version: u64) -> Result<()> {
        let fence = Fence { schema: SchemaVersion { table, version } };
        self.each_region(KeyRange::prefixed(&table.to_be_bytes()), fence).await.map(drop)
    }

    /// Returns once the replica on `to` leads the region of `key`. No row lock is lost.
    pub async fn transfer_leader(&self, key: &Bytes, to: NodeId) -> Result<()> {
        self.router().ask(key, TransferLeader { to }).await.map(drop)
    }
}
