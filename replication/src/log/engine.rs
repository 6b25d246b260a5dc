//! The log on disk, in `raft-engine`.
//!
//! At start the engine silently cuts each of its two queues of files at the first bad batch of the
//! newest file. The [`Witness`] notices that in the queue that takes new writes. The other queue holds
//! what a purge has copied out of old files, so every write also records a checksum of all states.

use std::collections::BTreeMap;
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
const STATES_KEY: &[u8] = b"states";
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

/// The sum of a checksum of each group's state.
#[derive(Default)]
struct States {
    checksums: BTreeMap<u64, u32>,
    sum: u64,
}

impl States {
    fn set(&mut self, group: u64, state: Option<&[u8]>) {
        self.sum -= self.checksums.remove(&group).map_or(0, u64::from);
        if let Some(state) = state {
            let mut hasher = crc32fast::Hasher::new();
            hasher.update(&group.to_be_bytes());
            hasher.update(state);
            self.sum += u64::from(*self.checksums.entry(group).or_insert(hasher.finalize()));
        }
    }
}

pub struct EngineLog {
    engine: Engine,
    /// Held during a write, so that numbers and sums reach the log in order.
    checks: Mutex<(Witness, States)>,
    room: Room,
}

impl EngineLog {
    /// Fails if the log has lost writes that were synced.
    pub fn open(directory: &Path) -> io::Result<Self> {
        Self::with_sizes(directory, FILE_SIZE, PURGE_THRESHOLD)
    }

    pub(super) fn with_sizes(
        directory: &Path,
        target_file_size: ReadableSize,
        purge_threshold: ReadableSize,
    ) -> io::Result<Self> {
        let name = directory.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?;
        let config =
            Config { dir: name.to_owned(), target_file_size, purge_threshold, ..Config::default() };
        let room = Room::of(directory)?;
        room.wait_for(0);
        let engine = Engine::open(config).map_err(failed)?;
        // A killed process may have left writes that are readable but not yet on the disk, and
        // Raft is about to treat all that it reads as synced.
        for file in std::fs::read_dir(directory)? {
            std::fs::File::open(file?.path())?.sync_data()?;
        }
        let stored =
            |key| Some(u64::from_be_bytes(engine.get(NUMBER_GROUP, key)?.try_into().ok()?));
        let mut states = States::default();
        for group in engine.raft_groups() {
            states.set(group, engine.get(group, STATE_KEY).as_deref());
        }
        let lost_states = stored(STATES_KEY).unwrap_or(0) != states.sum;
        // Deleting the witness is how an operator accepts a loss.
        let witness = directory.with_file_name(WITNESS_FILE);
        if lost_states && witness.try_exists()? {
            return Err(io::Error::other(
                "the Raft log is damaged and has lost acknowledged writes: the states of its \
                 groups do not match their checksum",
            ));
        }
        let witness = Witness::open(&witness, stored(NUMBER_KEY).unwrap_or(0))?;
        crate::data_dir::sync_with_parent(directory)?;
        let log = Self { engine, checks: Mutex::new((witness, states)), room };
        if lost_states {
            log.write(Vec::new(), true)?;
        }
        Ok(log)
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

    /// Always syncs. A purge deletes a file once later writes have superseded it, synced or not, so a
    /// power cut would otherwise take both a group's new state and its old one.
    fn write(&self, changes: Vec<(RegionId, LogChange)>, _: bool) -> io::Result<()> {
        let (witness, states) = &mut *self.checks.lock();
        let mut batch = LogBatch::with_capacity(changes.len());
        for (RegionId(id), change) in changes {
            match change {
                LogChange::Append(entries) => {
                    batch.add_entries::<RaftEntries>(id, &entries).map_err(failed)?
                }
                LogChange::Truncate(index) => {
                    batch.add_command(id, Command::Compact { index: index + 1 })
                }
                LogChange::Clear => {
                    states.set(id, None);
                    batch.add_command(id, Command::Clean);
                }
                LogChange::SetState(state) => {
                    let state = state.encode_to_vec();
                    states.set(id, Some(&state));
                    batch.put(id, STATE_KEY.to_vec(), state).map_err(failed)?;
                }
            }
        }
        let number = witness.last() + 1;
        for (key, value) in [(NUMBER_KEY, number), (STATES_KEY, states.sum)] {
            batch.put(NUMBER_GROUP, key.to_vec(), value.to_be_bytes().to_vec()).map_err(failed)?;
        }
        self.room.wait_for(batch.approximate_size() as u64);
        self.engine.write(&mut batch, true).map_err(failed)?;
        witness.note(number);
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
