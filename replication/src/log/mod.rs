//! The write-ahead log that all groups of a node share.

mod engine;
mod memory;
mod witness;

use std::io;
use std::ops::Range;

use copra_proto::ids::RegionId;
use raft::eraftpb::Entry;

pub use engine::EngineLog;
pub use memory::MemoryLog;

/// An entry's place in a log.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Position {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
}

/// All that the log keeps about a replica besides its entries. Membership is not here: it is part
/// of the machine, so that it is always as of the applied index.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct ReplicaState {
    #[prost(uint64, tag = "1")]
    pub peer: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(uint64, tag = "3")]
    pub vote: u64,
    /// A lower bound: it is written only along with other changes.
    #[prost(uint64, tag = "4")]
    pub commit: u64,
    /// The last truncated entry, then the first entry of each later term, so that finding an
    /// entry's term never reads the disk. Empty until the replica has a machine.
    #[prost(message, repeated, tag = "5")]
    pub terms: Vec<Position>,
    #[prost(uint64, tag = "6")]
    pub last: u64,
    /// A snapshot that the machine may have installed without the log having been reset to it.
    #[prost(message, optional, tag = "7")]
    pub installing: Option<Position>,
    /// The tombstone: this peer, and any with a lower id, has left the group.
    #[prost(bool, tag = "8")]
    pub retired: bool,
}

impl ReplicaState {
    pub(crate) fn is_initialized(&self) -> bool {
        !self.terms.is_empty()
    }

    pub(crate) fn truncated(&self) -> Position {
        self.terms.first().copied().unwrap_or_default()
    }

    /// The term of the entry at `index`, if it is in the log or is the last truncated one.
    pub(crate) fn term_at(&self, index: u64) -> Option<u64> {
        let runs = self.terms.partition_point(|start| start.index <= index);
        (index <= self.last && runs > 0).then(|| self.terms[runs - 1].term)
    }
}

/// One change to one group's log.
#[derive(Clone, Debug)]
pub enum LogChange {
    /// Adds consecutive entries, in place of any from the first one's index on.
    Append(Vec<Entry>),
    /// Drops the entries up to and including this index.
    Truncate(u64),
    /// Drops all entries and the state.
    Clear,
    SetState(ReplicaState),
}

/// Durable storage for logs. Every method blocks.
pub trait LogStore: Send + Sync + 'static {
    /// The state of every group, in order of id.
    fn groups(&self) -> io::Result<Vec<(RegionId, ReplicaState)>>;

    /// Reads the entries in `range`, stopping after the one that reaches `max_bytes`.
    fn entries(&self, group: RegionId, range: Range<u64>, max_bytes: u64)
    -> io::Result<Vec<Entry>>;

    /// Applies the changes atomically. With `sync`, they and all earlier ones survive a crash.
    fn write(&self, changes: Vec<(RegionId, LogChange)>, sync: bool) -> io::Result<()>;

    /// Reclaims space, and names the groups whose old entries stand in the way of reclaiming more.
    fn purge(&self) -> io::Result<Vec<RegionId>>;
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    use raft_engine::ReadableSize;

    use super::*;

    const GROUP: RegionId = RegionId(7);

    fn append(indexes: Range<u64>, term: u64) -> (RegionId, LogChange) {
        let entry = |index| Entry { index, term, data: vec![0; 100].into(), ..Entry::default() };
        (GROUP, LogChange::Append(indexes.map(entry).collect()))
    }

    fn state(last: u64) -> (RegionId, LogChange) {
        (GROUP, LogChange::SetState(ReplicaState { last, ..ReplicaState::default() }))
    }

    fn read(log: &dyn LogStore, range: Range<u64>, max_bytes: u64) -> Vec<(u64, u64)> {
        log.entries(GROUP, range, max_bytes).unwrap().iter().map(|e| (e.index, e.term)).collect()
    }

    fn fill(log: &dyn LogStore) {
        log.write(vec![append(6..12, 1), append(9..11, 2), state(10)], true).unwrap();
        log.write(vec![(GROUP, LogChange::Truncate(7))], false).unwrap();
        assert_eq!(read(log, 8..11, u64::MAX), [(8, 1), (9, 2), (10, 2)]);
        assert_eq!(read(log, 8..11, 1), [(8, 1)]);
        assert!(log.entries(GROUP, 7..9, u64::MAX).is_err());
        log.write(vec![(GROUP, LogChange::Clear), append(51..53, 3), state(52)], true).unwrap();
    }

    fn check_recovered(log: &dyn LogStore) {
        assert_eq!(
            log.groups().unwrap(),
            [(GROUP, ReplicaState { last: 52, ..Default::default() })]
        );
        assert_eq!(read(log, 51..53, u64::MAX), [(51, 3), (52, 3)]);
        assert!(log.entries(GROUP, 8..9, u64::MAX).is_err());
    }

    #[test]
    fn the_engine_recovers_overwritten_truncated_and_cleared_logs() {
        let directory = tempfile::tempdir().unwrap();
        fill(&open(directory.path()).unwrap());
        check_recovered(&open(directory.path()).unwrap());
    }

    fn open(data_dir: &Path) -> io::Result<EngineLog> {
        EngineLog::open(&data_dir.join("log"))
    }

    /// Syncs entries `indexes` one at a time, and returns the file that they are in.
    fn write_each(data_dir: &Path, indexes: Range<u64>) -> PathBuf {
        let log = open(data_dir).unwrap();
        for index in indexes {
            log.write(vec![append(index..index + 1, 1), state(index)], true).unwrap();
        }
        let files = fs::read_dir(data_dir.join("log")).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|end| end == "raftlog")).max().unwrap()
    }

    #[test]
    fn a_flipped_bit_never_shortens_the_log_unnoticed() {
        let directory = tempfile::tempdir().unwrap();
        let file = write_each(directory.path(), 1..4);
        let witness = directory.path().join("SYNCED");
        let (sound, synced) = (fs::read(&file).unwrap(), fs::read(&witness).unwrap());
        let mut refused = 0;
        for offset in (0..sound.len()).step_by(23) {
            let mut bytes = sound.clone();
            bytes[offset] ^= 1;
            fs::write(&file, bytes).unwrap();
            fs::write(&witness, &synced).unwrap();
            match open(directory.path()) {
                Ok(log) => {
                    assert_eq!(log.groups().unwrap()[0].1.last, 3, "byte {offset}");
                    // Entries have a checksum of their own, which is tested when they are read.
                    if let Ok(entries) = log.entries(GROUP, 1..4, u64::MAX) {
                        let data: Vec<_> = entries.iter().map(|entry| &entry.data[..]).collect();
                        assert_eq!(data, [[0u8; 100]; 3], "byte {offset}");
                    }
                }
                Err(error) => {
                    refused += usize::from(error.to_string().contains("lost acknowledged writes"));
                    assert!(open(directory.path()).is_err(), "a second start hid byte {offset}");
                }
            }
        }
        assert!(refused >= 5, "only {refused} flips cut the log short");
    }

    #[test]
    fn a_torn_last_write_is_dropped_but_a_missing_log_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let witness = directory.path().join("SYNCED");
        write_each(directory.path(), 1..3);
        let before = fs::read(&witness).unwrap();
        let file = write_each(directory.path(), 3..4);
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, &bytes[..bytes.len() - 9]).unwrap();
        fs::write(&witness, before).unwrap();
        assert_eq!(open(directory.path()).unwrap().groups().unwrap()[0].1.last, 2);

        fs::remove_dir_all(directory.path().join("log")).unwrap();
        let error = open(directory.path()).err().unwrap().to_string();
        assert!(error.contains("ends at write 0") && error.contains("write 2 was"), "{error}");
    }

    /// So small that a few writes make it purge.
    fn open_small(data_dir: &Path) -> io::Result<EngineLog> {
        EngineLog::with_sizes(&data_dir.join("log"), ReadableSize::kb(1), ReadableSize::kb(2))
    }

    #[test]
    fn a_purge_keeps_every_state_and_damage_to_what_it_copied_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let log = open_small(directory.path()).unwrap();
        for index in 1..40 {
            // Group 1 is idle, and group 2 is cleared now and then.
            let mut changes = vec![append(index..index + 1, 1), state(index)];
            changes.push((GROUP, LogChange::Truncate(index - 1)));
            changes.extend((index == 1).then(|| (RegionId(1), state(index).1)));
            if index % 10 == 2 {
                changes.extend([(RegionId(2), LogChange::Clear), (RegionId(2), state(index).1)]);
            }
            log.write(changes, true).unwrap();
            log.purge().unwrap();
        }
        let sound = log.groups().unwrap();
        drop(log);
        assert_eq!(open_small(directory.path()).unwrap().groups().unwrap(), sound);

        let files = fs::read_dir(directory.path().join("log")).unwrap();
        let files = files.map(|file| file.unwrap().path());
        let file = files.filter(|path| path.extension().is_some_and(|end| end == "rewrite")).max();
        let mut bytes = fs::read(file.as_ref().unwrap()).unwrap();
        // In the first batch, after a header of 69 bytes.
        bytes[89] ^= 1;
        fs::write(file.unwrap(), bytes).unwrap();
        for _ in 0..2 {
            let error = open_small(directory.path()).err().unwrap().to_string();
            assert!(error.contains("do not match their checksum"), "{error}");
        }

        fs::remove_file(directory.path().join("SYNCED")).unwrap();
        for _ in 0..2 {
            assert_ne!(open_small(directory.path()).unwrap().groups().unwrap(), sound);
        }
    }

    #[test]
    fn a_truncation_is_synced_before_a_purge_can_act_on_it() {
        let directory = tempfile::tempdir().unwrap();
        let file = write_each(directory.path(), 1..3);
        let before = fs::read(&file).unwrap();
        let truncation = vec![(GROUP, LogChange::Truncate(2)), state(2)];
        open(directory.path()).unwrap().write(truncation, false).unwrap();
        // Only a synced write is missed.
        fs::write(&file, before).unwrap();
        let error = open(directory.path()).err().unwrap().to_string();
        assert!(error.contains("write 3 was synced"), "{error}");
    }

    #[test]
    fn the_memory_log_loses_unsynced_writes_in_a_crash() {
        let log = MemoryLog::default();
        fill(&log);
        log.write(vec![append(52..60, 4), state(59)], false).unwrap();
        log.crash();
        check_recovered(&log);
    }
}
