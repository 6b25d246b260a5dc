//! What can go wrong below a region. Every case is local to this machine.

use super::files::FileId;

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("run file I/O failed: {0}")]
    Io(#[from] std::io::Error),
    #[error("run {file} cannot be read: {reason}")]
    Corrupt { file: FileId, reason: String },
    #[error("run {file} needs a newer Copra: {feature}")]
    Unsupported { file: FileId, feature: String },
    #[error("cannot encode a run: {0}")]
    Encode(#[from] parquet::errors::ParquetError),
    #[error("cannot assemble columns: {0}")]
    Arrow(#[from] arrow_schema::ArrowError),
    /// A stored row does not fit the columns that were asked for.
    #[error(transparent)]
    Row(#[from] copra_compute::SqlError),
}

impl StorageError {
    pub(super) fn corrupt(file: FileId, reason: impl ToString) -> Self {
        Self::Corrupt { file, reason: reason.to_string() }
    }
}
