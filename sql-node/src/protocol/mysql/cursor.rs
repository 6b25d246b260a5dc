//! A result that its client fetches a few rows at a time, perhaps between other statements.
//!
//! As in MySQL, all of its rows are computed first. So an open cursor holds no snapshot or lock.

use std::io;

use copra_compute::{ErrorCode, Result, SqlError};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader};

/// For each session. Every one may have a file open.
pub const MAX_CURSORS: usize = 256;
/// Rows beyond this go to a temporary file.
const MEMORY_BYTES: usize = 256 << 10;
const MAX_BYTES: u64 = 16 << 30;
const LENGTH_BYTES: usize = size_of::<u64>();

/// Gathers the payloads of a cursor's rows, each after its length.
#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    file_bytes: u64,
    newest: Vec<u8>,
    rows: u64,
}

pub struct Cursor {
    source: Box<dyn AsyncRead + Send + Sync + Unpin>,
    rows_left: u64,
}

impl Spool {
    pub async fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.newest.len() + LENGTH_BYTES;
        self.newest.resize(start, 0);
        write(&mut self.newest);
        let length = (self.newest.len() - start) as u64;
        self.newest[start - LENGTH_BYTES..start].copy_from_slice(&length.to_be_bytes());
        self.rows += 1;
        if self.newest.len() < MEMORY_BYTES {
            return Ok(());
        }
        self.file_bytes += self.newest.len() as u64;
        if self.file_bytes > MAX_BYTES {
            let message = format!("A cursor can hold at most {MAX_BYTES} bytes");
            return Err(SqlError::new(ErrorCode::CapacityExceeded, message));
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile().map_err(disk_error)?.into()),
        };
        file.write_all(&std::mem::take(&mut self.newest)).await.map_err(disk_error)
    }

    pub async fn finish(self) -> Result<Cursor> {
        let (newest, rows_left) = (io::Cursor::new(self.newest), self.rows);
        let Some(mut file) = self.file else {
            return Ok(Cursor { source: Box::new(newest), rows_left });
        };
        // Only this reports that the last write failed.
        file.flush().await.map_err(disk_error)?;
        file.rewind().await.map_err(disk_error)?;
        let source = Box::new(BufReader::with_capacity(MEMORY_BYTES, file).chain(newest));
        Ok(Cursor { source, rows_left })
    }
}

impl Cursor {
    pub async fn next_row(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(rows_left) = self.rows_left.checked_sub(1) else { return Ok(None) };
        self.rows_left = rows_left;
        let mut row = vec![0; self.source.read_u64().await.map_err(disk_error)? as usize];
        self.source.read_exact(&mut row).await.map_err(disk_error)?;
        Ok(Some(row))
    }
}

fn disk_error(error: io::Error) -> SqlError {
    SqlError::new(ErrorCode::DiskFull, format!("Cannot use a cursor's temporary file: {error}"))
}
