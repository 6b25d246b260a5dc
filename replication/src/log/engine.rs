//! The log on disk, in `raft-engine`.

use std::io;
use std::ops::Range;
use std::path::Path;

use copra_proto::ids::RegionId;
use parking_lot::Mutex;
use prost::Message;
use raft::eraftpb::Entry;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::witness::Witness;
use super::{LogChange, LogStore, ReplicaState};
use crate::room::Room;

const STATE_KEY: &[u8] = b"state";

/// Where the log holds the number of its last synced write. No group has this id.
const NUMBER_GROUP: u64 = u64::MAX;
const NUMBER_KEY: &[u8] = b"synced";
/// It lies beside the log's directory, so that it also notices the loss of all of that.
const WITNESS_FILE: &str = "SYNCED";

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

pub struct EngineLog {
    engine: Engine,
    /// Held during a write, so that numbers reach the log in order.
    witness: Mutex<Witness>,
    room: Room,
}

impl EngineLog {
    /// Fails if the log has lost writes that were synced.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let name = directory.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?;
        let config = Config {
            dir: name.to_owned(),
            target_file_size: FILE_SIZE,
            purge_threshold: PURGE_THRESHOLD,
            ..Config::default()
        };
        let room = Room::of(directory)?;
        room.wait_for(0);
        let engine = Engine::open(config).map_err(failed)?;
        // A killed process may have left writes that are readable but not yet on the disk, and
        // Raft is about to treat all that it reads as synced.
        for file in std::fs::read_dir(directory)? {
            std::fs::File::open(file?.path())?.sync_data()?;
        }
        let number = engine.get(NUMBER_GROUP, NUMBER_KEY).and_then(|bytes| bytes.try_into().ok());
        let number = number.map_or(0, u64::from_be_bytes);
        let witness = Witness::open(&directory.with_file_name(WITNESS_FILE), number)?;
        crate::data_dir::sync_with_parent(directory)?;
        Ok(Self { engine, witness: Mutex::new(witness), room })
    }
}

impl LogStore for EngineLog {
    fn groups(&self) -> io::Result<Vec<(RegionId, ReplicaState)>> {
        let mut ids = self.engine.raft_groups();
        ids.sort_unstable();
        let stored = ids.into_iter().filter_map(|id| Some((id, self.engine.get(id, STATE_KEY)?)));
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
            self.engine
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
        let witness = self.witness.lock();
        let number = witness.last() + 1;
        if sync {
            let value = number.to_be_bytes().to_vec();
            batch.put(NUMBER_GROUP, NUMBER_KEY.to_vec(), value).map_err(failed)?;
        }
        self.room.wait_for(batch.approximate_size() as u64);
        self.engine.write(&mut batch, sync).map_err(failed)?;
        if sync {
            witness.note(number);
        }
        Ok(())
    }

    fn purge(&self) -> io::Result<Vec<RegionId>> {
        // Purging first copies what is still needed out of the old files.
        if !self.room.has(FILE_SIZE.0) {
            return Ok(Vec::new());
        }
        let mut groups = self.engine.purge_expired_files().map_err(failed)?;
        groups.sort_unstable();
        Ok(groups.into_iter().map(RegionId).collect())
    }
}

fn failed(error: raft_engine::Error) -> io::Error {
    io::Error::other(format!("Raft log: {error}"))
}
