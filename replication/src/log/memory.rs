//! A log in memory that can lose its unsynced writes, for tests and the simulation.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use copra_proto::ids::RegionId;
use parking_lot::Mutex;
use raft::eraftpb::Entry;

use super::{LogChange, LogStore, ReplicaState};

#[derive(Clone, Default)]
struct GroupLog {
    state: Option<ReplicaState>,
    entries: BTreeMap<u64, Entry>,
}

impl GroupLog {
    fn apply(&mut self, change: LogChange) {
        match change {
            LogChange::Append(entries) => {
                if let Some(first) = entries.first() {
                    self.entries.split_off(&first.index);
                }
                self.entries.extend(entries.into_iter().map(|entry| (entry.index, entry)));
            }
            LogChange::Truncate(index) => self.entries = self.entries.split_off(&(index + 1)),
            LogChange::Clear => *self = Self::default(),
            LogChange::SetState(state) => self.state = Some(state),
        }
    }
}

#[derive(Default)]
struct Contents {
    visible: BTreeMap<RegionId, GroupLog>,
    synced: BTreeMap<RegionId, GroupLog>,
    unsynced: Vec<(RegionId, LogChange)>,
}

#[derive(Default)]
pub struct MemoryLog(Mutex<Contents>);

impl MemoryLog {
    /// Forgets every write since the last sync. Whoever used the log must have stopped.
    pub fn crash(&self) {
        let contents = &mut *self.0.lock();
        contents.unsynced.clear();
        contents.visible = contents.synced.clone();
    }
}

impl LogStore for MemoryLog {
    fn groups(&self) -> io::Result<Vec<(RegionId, ReplicaState)>> {
        let contents = self.0.lock();
        Ok(contents
            .visible
            .iter()
            .filter_map(|(id, log)| Some((*id, log.state.clone()?)))
            .collect())
    }

    fn entries(
        &self,
        group: RegionId,
        range: Range<u64>,
        max_bytes: u64,
    ) -> io::Result<Vec<Entry>> {
        let contents = self.0.lock();
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for index in range {
            let entry = contents.visible.get(&group).and_then(|log| log.entries.get(&index));
            let entry =
                entry.ok_or_else(|| io::Error::other(format!("entry {index} is missing")))?;
            entries.push(entry.clone());
            bytes += entry.data.len() as u64;
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    fn write(&self, changes: Vec<(RegionId, LogChange)>, sync: bool) -> io::Result<()> {
        let contents = &mut *self.0.lock();
        for (group, change) in changes {
            contents.visible.entry(group).or_default().apply(change.clone());
            contents.unsynced.push((group, change));
        }
        if sync {
            for (group, change) in contents.unsynced.drain(..) {
                contents.synced.entry(group).or_default().apply(change);
            }
        }
        Ok(())
    }

    fn purge(&self) -> io::Result<Vec<RegionId>> {
        Ok(Vec::new())
    }
}
