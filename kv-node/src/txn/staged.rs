//! A large transaction's provisional versions in one region.
//!
//! They lie in a store of their own, in which a version's timestamp is the number of its step. It
//! is flushed, compacted, split and exported like the region's store, under the same memory budget.
//! The commit shifts it to the timestamps that were reserved for the steps, and rewrites nothing.

use std::sync::Arc;

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, SchemaVersion};
use copra_proto::metadata::{Holder, KeyRange, Owner, key_after};

use crate::storage::{RegionStore, RunEntry};

#[derive(Clone)]
pub(crate) struct Staged {
    pub header: StagedHeader,
    pub store: Arc<RegionStore>,
}

/// What every replica knows alike. This is stored format.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StagedHeader {
    #[prost(message, required, tag = "1")]
    pub start_ts: Timestamp,
    #[prost(message, required, tag = "2")]
    pub owner: Owner,
    #[prost(bytes = "bytes", required, tag = "3")]
    pub primary: Bytes,
    /// The latest step that came here. A call for an earlier one is late.
    #[prost(uint32, required, tag = "4")]
    pub step: u32,
    /// No version is of a later step.
    #[prost(uint32, required, tag = "5")]
    pub last_written: u32,
    /// Holds every staged key.
    #[prost(message, optional, tag = "6")]
    pub span: Option<KeyRange>,
    /// It may be given its commit timestamp at any moment.
    #[prost(bool, required, tag = "7")]
    pub sealed: bool,
    /// Set when it is sealed.
    #[prost(message, repeated, tag = "8")]
    pub schemas: Vec<SchemaVersion>,
}

/// A [`Staged`] in a manifest.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StoredStaged {
    #[prost(message, required, tag = "1")]
    pub header: StagedHeader,
    #[prost(message, repeated, tag = "2")]
    pub runs: Vec<RunEntry>,
}

impl StagedHeader {
    pub fn new(start_ts: Timestamp, owner: Owner, primary: &[u8]) -> Self {
        // A copy, lest it keep a whole log entry in memory.
        Self { start_ts, owner, primary: Bytes::copy_from_slice(primary), ..Self::default() }
    }

    pub fn note_step(&mut self, step: u32, sorted: &[Mutation]) {
        (self.step, self.last_written) = (step, step);
        let Some((first, last)) = sorted.first().zip(sorted.last()) else { return };
        let (start, end) = (Bytes::copy_from_slice(&first.key), key_after(&last.key));
        self.span = Some(match self.span.take() {
            Some(span) => KeyRange::new(span.start.min(start), span.end.max(end)),
            None => KeyRange::new(start, end),
        });
    }

    /// For a region that is split off. Every piece keeps the header, to know which calls are late.
    pub fn within(&self, range: &KeyRange) -> Self {
        Self { span: self.span.as_ref().and_then(|span| span.intersect(range)), ..self.clone() }
    }
}

impl Staged {
    /// Names a key that finds the region.
    pub fn holder(&self) -> Holder {
        let StagedHeader { start_ts, owner, primary, .. } = &self.header;
        let key = self.store.view().bounds().start.clone();
        Holder { start_ts: *start_ts, owner: *owner, key, primary: Some(primary.clone()) }
    }
}
