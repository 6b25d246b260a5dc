//! A process's log, metadata and runs. Each change to them is a step at which it can be made to die.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use copra_kv_node::storage::{FileId, FileWriter, Files, MemoryFiles};
use copra_proto::ids::RegionId;
use copra_replication::{Entry, LogChange, LogStore, MetaBatch, MetaStore, ReplicaState};

use super::process::{CrashPoint, Process};

impl LogStore for Process {
    fn groups(&self) -> io::Result<Vec<(RegionId, ReplicaState)>> {
        self.machine.log.groups()
    }

    fn entries(
        &self,
        group: RegionId,
        range: Range<u64>,
        max_bytes: u64,
    ) -> io::Result<Vec<Entry>> {
        self.machine.log.entries(group, range, max_bytes)
    }

    fn write(&self, changes: Vec<(RegionId, LogChange)>, sync: bool) -> io::Result<()> {
        let kind = |(_, change): &(RegionId, LogChange)| match change {
            LogChange::Append(_) => Some(CrashPoint::Append),
            LogChange::Truncate(_) => Some(CrashPoint::Truncation),
            LogChange::Clear => Some(CrashPoint::Reset),
            LogChange::SetState(state) => state.installing.map(|_| CrashPoint::InstallNote),
        };
        let kinds: Vec<_> = changes.iter().filter_map(kind).collect();
        if kinds.contains(&CrashPoint::InstallNote) {
            self.world.count("snapshots");
        }
        // Dying after a write that is lost is the same as dying before it, so that one is kept.
        let sync = sync || self.aim.lock().is_some_and(|aim| kinds.contains(&aim.point));
        self.step(&kinds, || self.machine.log.write(changes, sync))
    }

    /// Now and then the log is short of space.
    fn purge(&self) -> io::Result<Vec<RegionId>> {
        let groups = self.groups()?.into_iter().map(|(id, _)| id);
        let share = if self.world.is_scripted.load(SeqCst) { 0.0 } else { 0.05 };
        Ok(groups.filter(|_| self.world.chance(share)).collect())
    }
}

impl MetaStore for Process {
    fn load(&self, prefix: &[u8]) -> io::Result<Vec<(Vec<u8>, Bytes)>> {
        self.machine.meta.load(prefix)
    }

    fn write(&self, batch: MetaBatch) -> io::Result<()> {
        let kinds: &[_] = match batch.len() {
            1 => &[CrashPoint::Meta],
            _ => &[CrashPoint::Meta, CrashPoint::MetaOfSplit],
        };
        self.step(kinds, || self.machine.meta.write(batch))
    }
}

pub struct Runs {
    process: Arc<Process>,
    files: MemoryFiles,
}

impl Runs {
    pub fn of(process: &Arc<Process>) -> Self {
        Self { process: process.clone(), files: process.machine.files.lock().clone() }
    }
}

impl Files for Runs {
    fn list(&self) -> io::Result<Vec<FileId>> {
        self.files.list()
    }

    fn create(&self, id: FileId) -> io::Result<Box<dyn FileWriter>> {
        let mut file = None;
        self.process.step(&[CrashPoint::RunCreate], || {
            file = Some(self.files.create(id)?);
            Ok(())
        })?;
        Ok(Box::new(RunWriter { process: self.process.clone(), file: file.unwrap() }))
    }

    fn read(&self, id: FileId, offset: u64, len: usize) -> io::Result<Bytes> {
        self.files.read(id, offset, len)
    }

    fn remove(&self, id: FileId) -> io::Result<()> {
        self.process.step(&[CrashPoint::RunRemove], || self.files.remove(id))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.process.step(&[CrashPoint::NameSync], || self.files.sync_names())
    }
}

struct RunWriter {
    process: Arc<Process>,
    file: Box<dyn FileWriter>,
}

impl FileWriter for RunWriter {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let written = self.process.step(&[CrashPoint::RunWrite], || self.file.append(bytes));
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull) {
            self.process.world.count("runs that met a full disk");
        }
        written
    }

    fn sync(&mut self) -> io::Result<()> {
        self.process.step(&[CrashPoint::RunSync], || self.file.sync())
    }
}
