//! What the store should hold: every version that was ever committed. It shares no folding code
//! with the store.

use std::collections::BTreeMap;

use bytes::Bytes;
use copra_compute::codec::operand::Change;
use copra_compute::codec::row::{Cell, Row};
use copra_compute::json;
use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use crate::storage::tests::row;
use crate::storage::{Kind, Lookup};

pub const JSON_COLUMN: u32 = 7;

/// What one insert into a unique-mode table does.
pub type Insert = Vec<(u32, Change<'static>)>;

#[derive(Clone)]
pub struct Version {
    pub commit_ts: Timestamp,
    pub start_ts: Timestamp,
    pub kind: Kind,
    /// Of a put.
    pub value: Bytes,
    /// Of a merge.
    pub inserts: Vec<Insert>,
}

/// Each key's versions, oldest first, with what a reader finds after each.
#[derive(Clone, Default)]
pub struct Model(BTreeMap<Bytes, Vec<(Version, Lookup)>>);

impl Model {
    pub fn add(&mut self, key: Bytes, version: Version) {
        let versions = self.0.entry(key).or_default();
        let place = versions.partition_point(|(older, _)| older.commit_ts < version.commit_ts);
        versions.insert(place, (version, Lookup::default()));
        let mut found =
            versions[..place].last().map(|(_, found)| found.clone()).unwrap_or_default();
        for (Version { commit_ts, kind, value, inserts, .. }, after) in &mut versions[place..] {
            let commit_ts = *commit_ts;
            found = match kind {
                Kind::Put => Lookup { value: Some(value.clone()), commit_ts },
                Kind::Delete => Lookup { value: None, commit_ts },
                Kind::Merge => {
                    let value = inserts.iter().fold(found.value, |old, i| Some(merged(old, i)));
                    Lookup { value, commit_ts }
                }
                Kind::Lock | Kind::Share => found,
            };
            *after = found.clone();
        }
    }

    /// Oldest first.
    pub fn versions(&self, key: &Bytes) -> impl DoubleEndedIterator<Item = &Version> {
        self.0.get(key).into_iter().flatten().map(|(version, _)| version)
    }

    pub fn get(&self, key: &Bytes, ts: Timestamp) -> Lookup {
        let mut versions = self.0.get(key).into_iter().flatten().rev();
        let newest = versions.find(|(version, _)| version.commit_ts <= ts);
        newest.map(|(_, found)| found.clone()).unwrap_or_default()
    }

    pub fn scan(&self, range: &KeyRange, ts: Timestamp) -> Vec<(Bytes, Bytes)> {
        let keys = self.0.keys().filter(|key| range.contains(key));
        keys.filter_map(|key| Some((key.clone(), self.get(key, ts).value?))).collect()
    }

    pub fn until(&self, ts: Timestamp) -> Self {
        let mut past = self.clone();
        past.0.values_mut().for_each(|versions| versions.retain(|(v, _)| v.commit_ts <= ts));
        past
    }

    pub fn forget(&mut self, range: &KeyRange) {
        self.0.retain(|key, _| !range.contains(key));
    }
}

fn merged(old: Option<Bytes>, insert: &Insert) -> Bytes {
    let mut cells: BTreeMap<u32, Cell> =
        old.iter().flat_map(|old| Row::new(old).unwrap().cells()).collect();
    let mut joined = None;
    for &(id, change) in insert {
        match change {
            Change::IfNew(_) if old.is_some() => {}
            Change::Set(cell) | Change::IfNew(cell) => _ = cells.insert(id, cell),
            Change::Concat { json: incoming, original } => {
                let original = original.filter(|_| old.is_some()).map(Cell::Bytes);
                let incoming = json::load(incoming).unwrap();
                let document = match cells.get(&id).copied().or(original) {
                    Some(Cell::Bytes(stored)) => {
                        json::concat(json::load(stored).unwrap(), incoming)
                    }
                    _ => incoming,
                };
                joined = Some(json::store(&document).unwrap());
            }
        }
    }
    cells.extend(joined.as_deref().map(|text| (JSON_COLUMN, Cell::Bytes(text))));
    row(cells)
}
