//! Exact counts of what each run and the row store hold.

use std::collections::BTreeMap;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::chunk::VERSION_OVERHEAD_BYTES;
use super::error::Result;
use super::files::FileId;
use super::merge;
use super::part::Page;
use super::size::amount_within;
use super::version::Keyspace;
use super::view::View;
use super::window::Windows;

/// A region's share of one run, or what its row store has of one table or index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartStatistics {
    pub table: u32,
    pub index: u32,
    /// `None` for the row store.
    pub file: Option<FileId>,
    /// Versions of every kind.
    pub rows: u64,
    /// Those that are not the newest version of a row that exists.
    pub dead_rows: u64,
    /// On disk, or for the row store in memory.
    pub bytes: u64,
}

impl View {
    /// By table and index, each with its row store first. Reads the keys of pages that overlap.
    pub fn statistics(&self, range: &KeyRange) -> Result<Vec<PartStatistics>> {
        let Some(range) = range.intersect(self.bounds()) else { return Ok(Vec::new()) };
        let parts = self.parts_in(&range);
        let owner = |page: Page| {
            (Keyspace::of(&page.info().first_key), page.part.run().map(|run| run.entry.file()))
        };

        let mut all = BTreeMap::new();
        for page in parts.iter().flat_map(|part| part.pages_in(&range)) {
            let (keyspace, file) = owner(page);
            let (table, index) = keyspace.ids();
            let empty = PartStatistics { table, index, file, rows: 0, dead_rows: 0, bytes: 0 };
            let total = all.entry((keyspace, file)).or_insert(empty);
            let amount = amount_within(page, &range);
            total.rows += amount.versions;
            total.dead_rows += amount.versions;
            total.bytes += amount.bytes;
        }
        for mut window in Windows::forward(&parts, &range) {
            merge::drop_idle_pages(&mut window, Timestamp::MAX)?;
            let (segments, chains) = match merge::visible_unread(&window, Timestamp::MAX)? {
                Some(segments) => (segments, Vec::new()),
                None => merge::visible(&window, Timestamp::MAX).map(|v| (v.segments, v.chains))?,
            };
            // The last is for the folded rows, which count where their newest operand is.
            let mut live = vec![0; window.pages.len() + 1];
            segments.iter().for_each(|segment| live[segment.source()] += segment.rows().len());
            let newest = chains.iter().filter_map(|chain| chain.operands.last());
            newest.for_each(|(_, place)| live[place.source] += 1);
            for (page, live) in window.pages.iter().zip(live) {
                all.entry(owner(*page)).and_modify(|total| total.dead_rows -= live as u64);
            }
        }

        for (part, run) in parts.iter().filter_map(|part| Some((part, part.run()?))) {
            all.entry((part.keyspace(), Some(run.entry.file()))).and_modify(|total| {
                let share = total.bytes as f64 / part.summary.bytes.max(1) as f64;
                total.bytes = (run.entry.file_bytes() as f64 * share) as u64;
            });
        }
        for total in all.values_mut().filter(|total| total.file.is_none()) {
            total.bytes += total.rows * VERSION_OVERHEAD_BYTES;
        }
        Ok(all.into_values().filter(|total| total.rows > 0).collect())
    }
}
