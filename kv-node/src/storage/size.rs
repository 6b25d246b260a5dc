//! Estimates of how much a range holds, and where to split it.

use std::ops::Add;

use bytes::Bytes;
use copra_proto::metadata::KeyRange;

use super::page::Summary;
use super::part::Page;
use super::view::View;

/// An estimate. A row counts once more for each update that compaction has not yet met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub rows: u64,
    /// Of keys and values, uncompressed, without `history_bytes`.
    pub bytes: u64,
    /// Of versions known to be superseded, which are kept for older snapshots.
    pub history_bytes: u64,
}

impl View {
    /// Reads at most the keys of the pages that the ends of `range` cut through.
    pub fn size(&self, range: &KeyRange) -> Size {
        let Some(range) = range.intersect(self.bounds()) else { return Size::default() };
        let (mut current, mut history) = (Amount::default(), Amount::default());
        for part in self.parts_in(&range) {
            let total = if part.summary.is_history() { &mut history } else { &mut current };
            let pages = part.pages_in(&range).map(|page| amount_within(page, &range));
            *total = pages.fold(*total, Add::add);
        }
        Size {
            // A delete is no row, and takes one away.
            rows: current.versions.saturating_sub(2 * current.deletes),
            bytes: current.bytes,
            history_bytes: history.bytes,
        }
    }

    /// Ascending keys, strictly inside the bounds, that cut the region into equal pieces of at most
    /// about `target_bytes`. There are none if it is small enough or has only one key.
    pub fn split_keys(&self, target_bytes: u64) -> Vec<Bytes> {
        let bounds = self.bounds();
        let parts = self.parts_in(bounds);
        let current = parts.iter().filter(|part| !part.summary.is_history());
        let mut marks: Vec<(Bytes, u64)> = Vec::new();
        for page in current.flat_map(|part| part.pages_in(bounds)) {
            mark_page(page, bounds, target_bytes / MARKS_PER_PIECE, &mut marks);
        }
        marks.sort();

        let total: u64 = marks.iter().map(|(_, bytes)| bytes).sum();
        let pieces = total.div_ceil(target_bytes.max(1));
        let mut keys: Vec<Bytes> = Vec::new();
        let mut before = 0;
        for (key, bytes) in &marks {
            let cuts = keys.len() as u64 + 1;
            let due = cuts < pieces && before + bytes / 2 >= total / pieces * cuts;
            if due && key > keys.last().unwrap_or(&marks[0].0) {
                keys.push(key.clone());
            }
            before += bytes;
        }
        keys
    }
}

/// How finely [`View::split_keys`] can place a cut.
const MARKS_PER_PIECE: u64 = 16;

/// Adds keys of the page, each with the bytes from it to the next: about `step_bytes` if the page
/// is larger than that.
fn mark_page(page: Page, bounds: &KeyRange, step_bytes: u64, marks: &mut Vec<(Bytes, u64)>) {
    let info = page.info();
    if info.summary.bytes <= step_bytes && lies_within(page, bounds) {
        marks.push((info.first_key.clone(), info.summary.bytes));
    } else if let Ok(keys) = page.keys() {
        let row_bytes = (info.summary.bytes / info.summary.versions).max(1);
        let step = (step_bytes / row_bytes).max(1) as usize;
        let rows = keys.rows_in(bounds);
        for row in rows.clone().step_by(step) {
            let bytes = step.min(rows.end - row) as u64 * row_bytes;
            marks.push((Bytes::copy_from_slice(keys.get(row)), bytes));
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub versions: u64,
    pub deletes: u64,
    pub bytes: u64,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            versions: self.versions + other.versions,
            deletes: self.deletes + other.deletes,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl From<Summary> for Amount {
    fn from(Summary { versions, deletes, bytes, .. }: Summary) -> Self {
        Self { versions, deletes, bytes }
    }
}

fn lies_within(page: Page, range: &KeyRange) -> bool {
    range.contains(&page.info().first_key) && range.ends_after(&page.info().last_key)
}

pub(super) fn amount_within(page: Page, range: &KeyRange) -> Amount {
    let whole = Amount::from(page.info().summary);
    // An unreadable page is for reads to report; an estimate can count all of it.
    let keys = if lies_within(page, range) { None } else { page.keys().ok() };
    let versions = keys.map_or(whole.versions, |keys| keys.rows_in(range).len() as u64);
    let share = |total| total * versions / whole.versions;
    Amount { versions, deletes: share(whole.deletes), bytes: share(whole.bytes) }
}
