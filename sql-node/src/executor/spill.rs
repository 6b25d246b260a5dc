//! Batches parked on disk.
//!
//! An operator has one temporary file, which has no name and so goes with its last reader or with
//! the process. Each batch is an Arrow IPC stream of its own at a known place, so any number of
//! runs or partitions share the file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use async_trait::async_trait;
use copra_compute::operators::{self, BATCH_ROWS, batch};
use copra_compute::{ErrorCode, Expr, Result, SqlError};
use copra_proto::env::Env;

use super::node::{Executor, Node};
use super::scope::Scope;

/// How many parts a spilled aggregation or join is cut into.
const PARTITIONS: usize = 16;
/// A part that is still too large is cut again, but only this often: what then remains is a few
/// keys, which no cut can part.
pub(super) const MOST_SPILL_DEPTH: u64 = 3;

fn disk_error(error: io::Error) -> SqlError {
    let code = match error.kind() {
        io::ErrorKind::StorageFull => ErrorCode::DiskFull,
        _ => ErrorCode::Unknown,
    };
    let directory = std::env::temp_dir();
    SqlError::new(code, format!("Cannot spill to a file in {}: {error}", directory.display()))
}

/// Its methods wait for the disk.
pub(super) struct SpillFile {
    file: File,
    bytes: AtomicU64,
}

/// Where one batch lies in a [`SpillFile`].
#[derive(Clone, Copy)]
pub(super) struct Block {
    offset: u64,
    bytes: usize,
    rows: usize,
}

impl SpillFile {
    pub async fn create(env: &Env) -> Result<Arc<Self>> {
        let file = env.blocking(tempfile::tempfile).await.map_err(disk_error)?;
        Ok(Arc::new(Self { file, bytes: AtomicU64::new(0) }))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<Block> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        let encoded = writer.into_inner()?;
        let offset = self.bytes.fetch_add(encoded.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(&encoded, offset).map_err(disk_error)?;
        Ok(Block { offset, bytes: encoded.len(), rows: batch.num_rows() })
    }

    pub fn read(&self, block: Block) -> Result<RecordBatch> {
        let mut encoded = vec![0; block.bytes];
        self.file.read_exact_at(&mut encoded, block.offset).map_err(disk_error)?;
        let batch = StreamReader::try_new(encoded.as_slice(), None)?.next();
        Ok(batch.ok_or_else(|| SqlError::internal("a spilled batch is missing"))??)
    }
}

/// Rows on disk, cut into parts so that equal keys share one.
pub(super) struct Partitions {
    scope: Scope,
    file: Arc<SpillFile>,
    keys: Arc<[Expr]>,
    depth: u64,
    parts: Vec<Vec<Block>>,
}

impl Partitions {
    /// Two sets with the same `depth` put equal keys in parts of the same number.
    pub fn new(file: Arc<SpillFile>, keys: Vec<Expr>, depth: u64, scope: &Scope) -> Self {
        let parts = vec![Vec::new(); PARTITIONS];
        Self { scope: scope.clone(), file, keys: keys.into(), depth, parts }
    }

    pub async fn write(&mut self, input: RecordBatch) -> Result<()> {
        let (file, keys, depth) = (self.file.clone(), self.keys.clone(), self.depth);
        // The operator evaluates the keys again, and warns then.
        let context = self.scope.eval().detached();
        let blocks = self.scope.env().blocking(move || {
            let columns = batch::evaluate(keys.iter(), &input, &context)?;
            let types = batch::types_of(keys.iter());
            let pieces = operators::partition(&input, &columns, &types, depth, PARTITIONS)?;
            let write = |piece: &RecordBatch| (piece.num_rows() > 0).then(|| file.write(piece));
            pieces.iter().map(|piece| write(piece).transpose()).collect::<Result<Vec<_>>>()
        });
        self.parts.iter_mut().zip(blocks.await?).for_each(|(part, block)| part.extend(block));
        Ok(())
    }

    /// A reader for each part.
    pub fn into_nodes(self) -> impl Iterator<Item = Node> {
        self.parts.into_iter().map(move |blocks| {
            let (env, file) = (self.scope.env().clone(), self.file.clone());
            Node::new(PartReader { env, file, blocks: blocks.into_iter() })
        })
    }
}

struct PartReader {
    env: Env,
    file: Arc<SpillFile>,
    blocks: std::vec::IntoIter<Block>,
}

#[async_trait]
impl Executor for PartReader {
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut blocks, mut rows) = (Vec::new(), 0);
        while rows < BATCH_ROWS
            && let Some(block) = self.blocks.next()
        {
            rows += block.rows;
            blocks.push(block);
        }
        if blocks.is_empty() {
            return Ok(None);
        }
        let file = self.file.clone();
        let read = move || {
            let pieces = blocks.into_iter().map(|block| file.read(block));
            batch::concat(&pieces.collect::<Result<Vec<_>>>()?)
        };
        self.env.blocking(read).await.map(Some)
    }
}
