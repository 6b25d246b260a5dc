//! Reads at one timestamp.

use std::sync::Arc;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Get, Own, Scan};
use copra_proto::metadata::{KeyRange, key_after};
use futures::{StreamExt, TryStreamExt, stream};

use crate::leases::Lease;
use crate::waiting::Caller;
use crate::{CopRequest, CopStream, KvClient, Now, Result};

/// Bounds the size of one reply and the time for which a node works on it.
pub(crate) const KEYS_PER_CALL: usize = 16_384;
const PAIRS_PER_CALL: usize = 4096;
/// How many regions one operation calls at a time.
pub(crate) const PARALLEL_REGIONS: usize = 16;

/// The database as of one timestamp. Its history is kept until the last clone is dropped.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) client: KvClient,
    now: Now,
    /// The spilled writes that it shows on top.
    pub(crate) own: Option<Own>,
    pub(crate) lease: Arc<Lease>,
}

impl Snapshot {
    pub(crate) fn new(client: KvClient, now: Now, lease: Lease) -> Self {
        Self { client, now, own: None, lease: Arc::new(lease) }
    }

    pub(crate) fn with_own(&self, own: Option<Own>) -> Self {
        Self { own, ..self.clone() }
    }

    pub fn ts(&self) -> Timestamp {
        self.now.ts
    }

    pub fn catalog_version(&self) -> Timestamp {
        self.now.catalog_version
    }

    /// The values of `keys`, in their order. They need not be sorted or distinct.
    pub async fn get(&self, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>> {
        self.client.get_at(self.ts(), self.own, keys).await
    }

    /// The first `limit` keys of `range`, with their values.
    pub async fn scan(&self, mut range: KeyRange, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let mut caller = Caller::reader(&self.client);
        let mut found = Vec::new();
        while found.len() < limit && !range.is_empty() {
            let wanted = (limit - found.len()).min(PAIRS_PER_CALL);
            let scan = |region: &KeyRange, _| Scan {
                ts: self.ts(),
                range: range.intersect(region).expect("the region holds the range's start"),
                limit: wanted as u32,
                own: self.own,
            };
            let (route, reply) = caller.call(&range.start, scan).await?;
            let next = match reply.pairs.last() {
                Some(last) if reply.pairs.len() == wanted => key_after(&last.key),
                _ => route.region.range.end.clone(),
            };
            found.extend(reply.pairs.into_iter().map(|pair| (pair.key, pair.value)));
            if next.is_empty() {
                break;
            }
            range.start = next;
        }
        Ok(found)
    }

    /// Starts the request's cop tasks.
    pub fn coprocess(&self, request: CopRequest) -> CopStream {
        CopStream::start(self.clone(), request)
    }
}

impl KvClient {
    pub(crate) async fn get_at(
        &self,
        ts: Timestamp,
        own: Option<Own>,
        keys: &[Bytes],
    ) -> Result<Vec<Option<Bytes>>> {
        if keys.len() <= 1 {
            return self.get_in_turn(ts, own, keys).await;
        }
        let sorted = sorted_distinct(keys.to_vec());
        let groups = self.router().group(&sorted, |key| key).await?;
        let reads: Vec<_> =
            groups.into_iter().map(|group| self.get_in_turn(ts, own, group)).collect();
        let values = stream::iter(reads).buffered(PARALLEL_REGIONS).try_concat().await?;
        if sorted == keys {
            return Ok(values);
        }
        Ok(keys.iter().map(|key| values[sorted.partition_point(|k| k < key)].clone()).collect())
    }

    async fn get_in_turn(
        &self,
        ts: Timestamp,
        own: Option<Own>,
        sorted: &[Bytes],
    ) -> Result<Vec<Option<Bytes>>> {
        let mut caller = Caller::reader(self);
        let mut values = Vec::with_capacity(sorted.len());
        while let rest @ [first, ..] = &sorted[values.len()..] {
            let get =
                |region: &KeyRange, _| Get { ts, keys: first_call(rest, region).to_vec(), own };
            values.extend(caller.call(first, get).await?.1.values.into_iter().map(|v| v.value));
        }
        Ok(values)
    }
}

/// As many of the first sorted keys as one call to `region` takes.
pub(crate) fn first_call<'a>(sorted: &'a [Bytes], region: &KeyRange) -> &'a [Bytes] {
    region.select(&sorted[..sorted.len().min(KEYS_PER_CALL)], |key| key)
}

pub(crate) fn sorted_distinct(mut keys: Vec<Bytes>) -> Vec<Bytes> {
    keys.sort_unstable();
    keys.dedup();
    keys
}
