//! Bulk writes of what was derived from a snapshot, such as the entries of a new index.

use bytes::Bytes;
use copra_proto::kv::{Differing, Ingest, Mutation, Op, Prewrite};
use copra_proto::metadata::KeyRange;
use futures::{StreamExt, TryStreamExt, stream};

use crate::buffer::{check_key, check_value};
use crate::commit::first_prewrite;
use crate::snapshot::PARALLEL_REGIONS;
use crate::waiting::Caller;
use crate::{Result, Snapshot};

impl Snapshot {
    /// Writes each of the sorted, distinct entries unless its key has a value, is locked, or has
    /// been written since the snapshot. Returns the keys left out that now have another value, or none.
    ///
    /// It takes no locks, is not atomic, and is safe to repeat. Later snapshots see the entries.
    pub async fn ingest(
        &self,
        entries: Vec<(Bytes, Bytes)>,
    ) -> Result<Vec<(Bytes, Option<Bytes>)>> {
        let put = |(key, value): (Bytes, Bytes)| -> Result<Mutation> {
            check_key(&key)?;
            check_value(value.len())?;
            Ok(Mutation { key, op: Op::Put.into(), value, ..Mutation::default() })
        };
        let puts = entries.into_iter().map(put).collect::<Result<Vec<_>>>()?;
        let groups = self.client.router().group(&puts, |put| &put.key).await?;
        let calls: Vec<_> = groups.into_iter().map(|group| self.ingest_in_turn(group)).collect();
        let differing = stream::iter(calls).buffered(PARALLEL_REGIONS).try_concat().await?;
        Ok(differing.into_iter().map(|Differing { key, value }| (key, value)).collect())
    }

    async fn ingest_in_turn(&self, mut rest: &[Mutation]) -> Result<Vec<Differing>> {
        let (mut caller, mut differing) = (Caller::reader(&self.client), Vec::new());
        while let Some(first) = rest.first() {
            let (start_ts, mut sent) = (self.client.timestamp().await?.ts, 0);
            let ingest = |region: &KeyRange, _| {
                let mutations = first_prewrite(region.select(rest, |put| &put.key)).to_vec();
                sent = mutations.len();
                let writes = Prewrite {
                    start_ts,
                    mutations,
                    owner: self.lease.owner(),
                    one_phase: true,
                    ..Prewrite::default()
                };
                Ingest { writes, since: self.ts() }
            };
            differing.extend(caller.call(&first.key, ingest).await?.1.keys);
            rest = &rest[sent..];
        }
        Ok(differing)
    }
}
