//! The committed versions of a region: a row store over columnar runs.
//!
//! A *version* is what one transaction did to one key. Versions enter the row store, a flush
//! writes them to immutable Parquet *runs*, and compaction merges runs and drops what nobody can
//! read any more. Locks, Raft and manifests belong to the caller.
//!
//! ```text
//! apply ─ few keys ──▶ recent (ordered map) ─ full ─▶ chunks ─ flush ─▶ runs ─ compaction ─▶ runs
//!       └ many keys ────────────────────────────────▶ chunks
//! ```
//!
//! Chunks and runs are both *parts*: immutable, sorted by key and then newest first, and cut into
//! pages. Every read and rewrite works on pages and does not care which kind it has.
//!
//! Invariants:
//! - Versions may be applied in any order above the safe point. Parts overlap in keys and in time,
//!   so only timestamps decide which versions a reader sees, and in which order operands fold.
//! - A [`View`] never changes, whatever is applied, flushed, compacted or split afterwards.
//! - A file is unlinked only when every manifest that claimed it has been replaced and its last
//!   reader has gone. Dropping a store releases nothing.
//! - Every byte read from a file is checked against a checksum before it is decoded.

mod cache;
mod cells;
mod chain;
mod checkpoint;
mod chunk;
mod delta;
mod error;
mod files;
mod gather;
mod lookup;
mod merge;
mod node;
mod output;
mod packed;
mod page;
mod part;
mod patch;
mod plan;
mod policy;
mod ranks;
mod recent;
mod retime;
mod rewrite;
mod run;
mod scan;
mod selection;
mod size;
mod statistics;
mod store;
#[cfg(test)]
pub(crate) mod tests;
mod transfer;
mod version;
mod view;
mod window;

pub use error::{Result, StorageError};
pub use files::{DiskFiles, FileId, FileWriter, Files, MemoryFiles};
pub use lookup::{Lookup, VersionInfo};
pub use node::Storage;
pub use policy::{Compaction, Vacuum};
pub use rewrite::{Rewrite, RunChange};
pub use run::RunEntry;
pub use scan::{IntegerBounds, MaskedBatch, Morsel, ScanColumn, Scanner};
pub use size::Size;
pub use statistics::PartStatistics;
pub use store::RegionStore;
pub use transfer::{Export, Import};
pub use version::{Kind, Write};
pub use view::View;
