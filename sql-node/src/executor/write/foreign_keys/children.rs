//! Finds the rows that refer to keys which a parent has given up.

use std::collections::VecDeque;

use bytes::Bytes;
use copra_compute::Result;
use copra_kv_client::{Snapshot, Transaction};
use copra_proto::metadata::{KeyRange, key_after};
use futures::future::try_join_all;

use super::Release;
use crate::executor::codec::TableCodec;
use crate::executor::sql_error;

/// How many keys are looked up side by side, and how many children of each are fetched at a time.
const KEYS_PER_PAGE: usize = 64;
const CHILDREN_PER_KEY: usize = 512;

pub(super) struct Children<'a> {
    /// Taken after the parent's keys were locked.
    snapshot: Snapshot,
    /// What is still to be searched for each key.
    pending: VecDeque<(&'a Release, KeyRange)>,
}

/// A row that had the key when the snapshot was taken, or that the transaction has given it.
pub(super) struct Candidate<'a> {
    pub row_key: Bytes,
    pub release: &'a Release,
}

impl<'a> Children<'a> {
    pub fn new(released: &[&'a Release], snapshot: Snapshot) -> Self {
        let pending =
            released.iter().map(|&release| (release, KeyRange::prefixed(&release.prefix)));
        Self { snapshot, pending: pending.collect() }
    }

    /// `None` at the end. A row may come more than once.
    pub async fn next_page(
        &mut self,
        child: &TableCodec,
        transaction: &Transaction,
    ) -> Result<Option<Vec<Candidate<'a>>>> {
        let count = self.pending.len().min(KEYS_PER_PAGE);
        if count == 0 {
            return Ok(None);
        }
        let searched: Vec<_> = self.pending.drain(..count).collect();
        let writes = transaction.writes();
        let snapshot = writes.over(&self.snapshot);
        let mut scans = Vec::with_capacity(count);
        for (_, range) in &searched {
            scans.push(snapshot.scan(range.clone(), CHILDREN_PER_KEY));
        }
        let found = try_join_all(scans).await.map_err(sql_error)?;

        let mut candidates = Vec::new();
        for ((release, mut range), mut entries) in searched.into_iter().zip(found) {
            if let Some((last, _)) = entries.get(CHILDREN_PER_KEY - 1) {
                let end = std::mem::replace(&mut range.end, key_after(last));
                self.pending.push_back((release, KeyRange::new(range.end.clone(), end)));
            }
            entries.retain(|(key, _)| !writes.touches(key));
            entries.extend(writes.rows(&self.snapshot, &[range]).await.map_err(sql_error)?);
            for (_, entry) in entries {
                candidates
                    .push(Candidate { row_key: child.row_key(&child.decode(&entry)?), release });
            }
        }
        Ok(Some(candidates))
    }
}
