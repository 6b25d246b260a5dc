//! A replica's durable state as of one applied index, kept in sled. This is stored format.
//!
//! Whatever the log holds above that index is replayed at start.

use copra_proto::ids::{RegionId, Timestamp};
use copra_proto::metadata::Region;
use copra_replication::{Fatal, INITIAL_INDEX, MetaBatch, MetaStore};
use prost::Message;

use crate::node::Context;
use crate::storage::RunEntry;
use crate::txn::{StoredLedger, StoredStaged};

const KEY_PREFIX: &[u8] = b"region/";
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Manifest {
    #[prost(uint32, required, tag = "1")]
    format: u32,
    #[prost(message, required, tag = "2")]
    pub region: Region,
    #[prost(uint64, required, tag = "3")]
    pub applied: u64,
    #[prost(message, repeated, tag = "4")]
    pub runs: Vec<RunEntry>,
    #[prost(message, required, tag = "5")]
    pub ledger: StoredLedger,
    /// Versions and rollback marks below this may be gone.
    #[prost(message, required, tag = "6")]
    pub safe_point: Timestamp,
    /// The large transactions that have not ended here, oldest first.
    #[prost(message, repeated, tag = "7")]
    pub staged: Vec<StoredStaged>,
}

impl Manifest {
    /// A region that has no history yet.
    pub fn empty(region: Region) -> Self {
        Self { format: FORMAT, region, applied: INITIAL_INDEX, ..Self::default() }
    }

    /// The region's runs, and then each large transaction's.
    pub fn all_runs(&self) -> impl Iterator<Item = &RunEntry> {
        self.runs.iter().chain(self.staged.iter().flat_map(|staged| &staged.runs))
    }

    /// In the order of [`Self::all_runs`].
    pub fn all_runs_mut(&mut self) -> impl Iterator<Item = &mut RunEntry> {
        self.runs.iter_mut().chain(self.staged.iter_mut().flat_map(|staged| &mut staged.runs))
    }

    pub fn parse(bytes: bytes::Bytes) -> Result<Self, Fatal> {
        let damaged = |error| Fatal::new(format!("a region's manifest is damaged: {error}"));
        let manifest = Self::decode(bytes).map_err(damaged)?;
        if manifest.format != FORMAT {
            let found = manifest.format;
            return Err(Fatal::new(format!("a manifest has format {found}, not {FORMAT}")));
        }
        Ok(manifest)
    }

    /// Blocks.
    pub fn load_all(meta: &dyn MetaStore) -> Result<Vec<Self>, Fatal> {
        meta.load(KEY_PREFIX)?.into_iter().map(|(_, value)| Self::parse(value)).collect()
    }

    /// Makes all of them durable, or none.
    pub async fn save_all(context: &Context, manifests: &[&Self]) -> Result<(), Fatal> {
        let mut batch = MetaBatch::default();
        for manifest in manifests {
            batch.put(key(manifest.region.id), manifest.encode_to_vec());
        }
        write(context, batch).await
    }

    pub async fn delete(context: &Context, region: RegionId) -> Result<(), Fatal> {
        let mut batch = MetaBatch::default();
        batch.delete(key(region));
        write(context, batch).await
    }
}

async fn write(context: &Context, batch: MetaBatch) -> Result<(), Fatal> {
    // Ending the node cuts flushes short, after which what is in memory may be behind sled.
    if context.ended.is_cancelled() {
        return Err(Fatal::new("the node has stopped"));
    }
    let meta = context.meta.clone();
    let written = context.env.blocking(move || meta.write(batch)).await;
    // Which state is on disk is unknown now, and only a restart finds out.
    written.map_err(|error| context.fail(Fatal::new(format!("cannot write a manifest: {error}"))))
}

fn key(region: RegionId) -> Vec<u8> {
    [KEY_PREFIX, &region.0.to_be_bytes()].concat()
}
