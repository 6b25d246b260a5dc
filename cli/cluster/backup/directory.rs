//! A backup on disk: numbered Parquet files of keys and values, and a manifest that is written last.

use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use bytes::Bytes;
use copra_proto::sql::{BackupPair, BackupStart};
use indicatif::HumanBytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
/// A file ends with the row group that takes it past this, before compression. It is held whole in
/// memory, so that what is read is what was checked.
const FILE_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    taken_at: String,
    pub pairs: u64,
    files: Vec<DataFile>,
}

/// Its name follows from its place in the list.
#[derive(Serialize, Deserialize)]
struct DataFile {
    bytes: u64,
    sha256: String,
}

impl DataFile {
    fn of(contents: &[u8]) -> Self {
        Self { bytes: contents.len() as u64, sha256: hex::encode(Sha256::digest(contents)) }
    }
}

fn file_name(index: usize) -> String {
    format!("{:06}.parquet", index + 1)
}

impl Manifest {
    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let taken_at = self.taken_at.escape_debug();
        write!(out, "the backup of {taken_at} ({})", HumanBytes(self.bytes()))
    }
}

pub struct Writer {
    dir: PathBuf,
    manifest: Manifest,
    file: Option<ArrowWriter<Vec<u8>>>,
    file_bytes: usize,
}

impl Writer {
    pub fn create(dir: &Path, start: &BackupStart) -> Result<Self> {
        ensure!(start.format == FORMAT, "the node writes backups of format {}", start.format);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        let listing = created.and_then(|()| fs::read_dir(dir));
        let mut listing = listing.with_context(|| format!("cannot create {}", dir.display()))?;
        ensure!(listing.next().is_none(), "{} is not empty", dir.display());
        let taken_at = jiff::Timestamp::from_millisecond(start.taken_at_ms as i64)?.to_string();
        let manifest = Manifest { format: FORMAT, taken_at, pairs: 0, files: Vec::new() };
        Ok(Self { dir: dir.canonicalize()?, manifest, file: None, file_bytes: 0 })
    }

    /// Adds a row group.
    pub fn write(&mut self, pairs: &[BackupPair]) -> Result<()> {
        let keys = BinaryArray::from_iter_values(pairs.iter().map(|pair| &pair.key));
        let values = BinaryArray::from_iter_values(pairs.iter().map(|pair| &pair.value));
        self.file_bytes += keys.value_data().len() + values.value_data().len();
        self.manifest.pairs += pairs.len() as u64;
        let columns: [(_, ArrayRef); 2] = [("key", Arc::new(keys)), ("value", Arc::new(values))];
        let batch = RecordBatch::try_from_iter(columns)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(Default::default()))
                    .set_dictionary_enabled(false)
                    .set_statistics_enabled(EnabledStatistics::None);
                let file = ArrowWriter::try_new(vec![], batch.schema(), Some(properties.build()));
                none.insert(file?)
            }
        };
        file.write(&batch)?;
        file.flush()?;
        if self.file_bytes >= FILE_BYTES { self.end_file() } else { Ok(()) }
    }

    pub fn finish(mut self, pairs: u64) -> Result<Manifest> {
        ensure!(pairs == self.manifest.pairs, "some of what the node sent did not arrive");
        self.end_file()?;
        self.store(MANIFEST, (serde_json::to_string_pretty(&self.manifest)? + "\n").as_bytes())?;
        if let Some(parent) = self.dir.parent() {
            File::open(parent)?.sync_all()?;
        }
        Ok(self.manifest)
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let contents = file.into_inner()?;
        self.store(&file_name(self.manifest.files.len()), &contents)?;
        self.manifest.files.push(DataFile::of(&contents));
        self.file_bytes = 0;
        Ok(())
    }

    /// The file appears whole and durable, for its owner only, and replaces none.
    fn store(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.dir.join(name);
        let store = || {
            let mut file = NamedTempFile::new_in(&self.dir)?;
            file.write_all(contents)?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            File::open(&self.dir)?.sync_all()
        };
        store().with_context(|| format!("cannot write {}", path.display()))
    }
}

pub struct Reader {
    dir: PathBuf,
    pub manifest: Manifest,
}

impl Reader {
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(MANIFEST);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && dir.is_dir() => {
                bail!("{} has no {MANIFEST}: it is an unfinished backup, or none", dir.display())
            }
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged", path.display());
        let json: serde_json::Value =
            serde_json::from_str(text.trim_start_matches('\u{FEFF}')).with_context(damaged)?;
        let format = json["format"].as_u64().with_context(damaged)?;
        ensure!(
            format == u64::from(FORMAT),
            "the backup has format {format}, and this version of Copra reads {FORMAT}"
        );
        let manifest = serde_json::from_value(json).with_context(damaged)?;
        Ok(Self { dir: dir.to_owned(), manifest })
    }

    /// Checks every file, and tells `checked` the size of each.
    pub fn verify(&self, checked: impl Fn(u64)) -> Result<()> {
        let mut pairs = 0;
        for index in 0..self.manifest.files.len() {
            let (contents, metadata) = self.load(index)?;
            pairs += metadata.metadata().file_metadata().num_rows() as u64;
            checked(contents.len() as u64);
        }
        let path = self.dir.join(MANIFEST);
        ensure!(
            pairs == self.manifest.pairs && pairs > 0,
            "{} is damaged: it counts {} pairs, and its files hold {pairs}",
            path.display(),
            self.manifest.pairs
        );
        Ok(())
    }

    /// Gives `take` each row group in turn, for as long as it returns true.
    pub fn read(&self, mut take: impl FnMut(Vec<BackupPair>) -> bool) -> Result<()> {
        for index in 0..self.manifest.files.len() {
            let (contents, metadata) = self.load(index)?;
            for (number, group) in metadata.metadata().row_groups().iter().enumerate() {
                let (contents, metadata) = (contents.clone(), metadata.clone());
                let batches =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(contents, metadata)
                        .with_row_groups(vec![number])
                        .with_batch_size(group.num_rows() as usize)
                        .build()?;
                for batch in batches {
                    let pairs = pairs_of(&batch?);
                    if !take(pairs.with_context(|| format!("{} is no backup", file_name(index)))?) {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    fn load(&self, index: usize) -> Result<(Bytes, ArrowReaderMetadata)> {
        let (path, listed) = (self.dir.join(file_name(index)), &self.manifest.files[index]);
        let unreadable = || format!("cannot read {}", path.display());
        let bytes = fs::metadata(&path).with_context(unreadable)?.len();
        ensure!(
            bytes == listed.bytes,
            "{} is damaged: it has {bytes} bytes, and should have {}",
            path.display(),
            listed.bytes
        );
        let contents = Bytes::from(fs::read(&path).with_context(unreadable)?);
        ensure!(
            DataFile::of(&contents).sha256 == listed.sha256,
            "{} is damaged: its checksum is not the manifest's",
            path.display()
        );
        let metadata = ArrowReaderMetadata::load(&contents, Default::default());
        Ok((contents, metadata.with_context(unreadable)?))
    }
}

fn pairs_of(batch: &RecordBatch) -> Option<Vec<BackupPair>> {
    let column = |name| batch.column_by_name(name)?.as_binary_opt::<i32>();
    let pair = |(key, value): (Option<&[u8]>, Option<&[u8]>)| {
        Some(BackupPair { key: key?.to_vec().into(), value: value?.to_vec().into() })
    };
    column("key")?.iter().zip(column("value")?).map(pair).collect()
}
