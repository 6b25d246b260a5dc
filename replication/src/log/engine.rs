//! The log on disk, in `raft-engine`.

use std::io;
use std::ops::Range;
use std::path::Path;

use copra_proto::ids::RegionId;
use prost::Message;
use raft::eraftpb::Entry;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::{LogChange, LogStore, ReplicaState};

const STATE_KEY: &[u8] = b"state";

/// Files are reused once purged, and overwriting one syncs faster than growing one.
const FILE_SIZE: ReadableSize = ReadableSize::mb(16);

/// Above this total the oldest files are purged. It bounds the disk used and the restart time.
const PURGE_THRESHOLD: ReadableSize = ReadableSize::mb(256);

struct RaftEntries;

impl MessageExt for RaftEntries {
    type Entry = Entry;

    fn index(entry: &Entry) -> u64 {
        entry.index
    }
}

pub struct EngineLog(Engine);

impl EngineLog {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let name = directory.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?;
        let config = Config {
            dir: name.to_owned(),
            target_file_size: FILE_SIZE,
            purge_threshold: PURGE_THRESHOLD,
            ..Config::default()
        };
        let engine = Engine::open(config).map_err(failed)?;
        // A killed process may have left writes that are readable but not yet on the disk, and
        // Raft is about to treat all that it reads as synced.
        for file in std::fs::read_dir(directory)? {
            std::fs::File::open(file?.path())?.sync_data()?;
        }
        crate::data_dir::sync_with_parent(directory)?;
        Ok(Self(engine))
    }
}

impl LogStore for EngineLog {
    fn groups(&self) -> io::Result<Vec<(RegionId, ReplicaState)>> {
        let mut ids = self.0.raft_groups();
        ids.sort_unstable();
        let stored = ids.into_iter().filter_map(|id| Some((id, self.0.get(id, STATE_KEY)?)));
        stored.map(|(id, state)| Ok((RegionId(id), ReplicaState::decode(&*state)?))).collect()
    }

    fn entries(
        &self,
        group: RegionId,
        range: Range<u64>,
        max_bytes: u64,
    ) -> io::Result<Vec<Entry>> {
        let max_bytes = usize::try_from(max_bytes).ok();
        let read = || {
            let mut entries = Vec::new();
            self.0
                .fetch_entries_to::<RaftEntries>(
                    group.0,
                    range.start,
                    range.end,
                    max_bytes,
                    &mut entries,
                )
                .map(|_| entries)
        };
        // A concurrent purge can move an entry between the lookup of its file and the read.
        read().or_else(|_| read()).map_err(failed)
    }

    fn write(&self, changes: Vec<(RegionId, LogChange)>, sync: bool) -> io::Result<()> {
        let mut batch = LogBatch::with_capacity(changes.len());
        for (RegionId(id), change) in changes {
            match change {
                LogChange::Append(entries) => {
                    batch.add_entries::<RaftEntries>(id, &entries).map_err(failed)?
                }
                LogChange::Truncate(index) => {
                    batch.add_command(id, Command::Compact { index: index + 1 })
                }
                LogChange::Clear => batch.add_command(id, Command::Clean),
                LogChange::SetState(state) => {
                    batch.put(id, STATE_KEY.to_vec(), state.encode_to_vec()).map_err(failed)?;
                }
            }
        }
        self.0.write(&mut batch, sync).map(drop).map_err(failed)
    }

    fn purge(&self) -> io::Result<Vec<RegionId>> {
        let mut groups = self.0.purge_expired_files().map_err(failed)?;
        groups.sort_unstable();
        Ok(groups.into_iter().map(RegionId).collect())
    }
}

fn failed(error: raft_engine::Error) -> io::Error {
    io::Error::other(format!("Raft log: {error}"))
}
