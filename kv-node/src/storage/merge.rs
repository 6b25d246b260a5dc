//! Merges the pages of a window into a list of segments: which rows of which page, in key order.
//!
//! The merge gallops, so its cost follows the number of places where pages interleave and not the
//! number of rows.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use copra_proto::ids::Timestamp;
use smallvec::SmallVec;

use super::chain::Chain;
use super::error::Result;
use super::page::{Keys, Stamps, compare};
use super::part::Page;
use super::version::Kind;
use super::window::Window;

/// Consecutive rows of one page of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    source: u32,
    start: u32,
    end: u32,
}

impl Segment {
    pub fn new(source: usize, rows: Range<usize>) -> Self {
        Self { source: source as u32, start: rows.start as u32, end: rows.end as u32 }
    }

    pub fn source(self) -> usize {
        self.source as usize
    }

    pub fn rows(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Adds this to `segments`, as a continuation of the last if it is one.
    #[inline]
    pub fn append_to(self, segments: &mut Vec<Segment>) {
        match segments.last_mut() {
            Some(last) if last.source == self.source && last.end == self.start => {
                last.end = self.end;
            }
            _ => segments.push(self),
        }
    }
}

/// One row of one page of a window.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub source: usize,
    pub row: usize,
}

/// What a reader sees of a window.
pub(super) struct Visible {
    /// In key order. The source after the window's last page stands for `chains`.
    pub segments: Vec<Segment>,
    /// Of the keys that have operands to fold, in key order.
    pub chains: Vec<Chain<Place>>,
    /// How many were merged.
    pub versions: usize,
}

/// The puts that a read at `ts` sees, if that needs no merge.
pub(super) fn visible_unread(window: &Window, ts: Timestamp) -> Result<Option<Vec<Segment>>> {
    let all_puts = |page: Page| page.info().clean && page.info().summary.max_ts <= ts;
    let only_deletes = |page: &Page| page.info().summary.deletes == page.info().summary.versions;
    Ok(match window.pages[..] {
        [page] if all_puts(page) => {
            let rows = rows_within(window, page)?;
            Some(if rows.is_empty() { Vec::new() } else { vec![Segment::new(0, rows)] })
        }
        ref pages => pages.iter().all(only_deletes).then(Vec::new),
    })
}

pub(super) fn visible(window: &Window, ts: Timestamp) -> Result<Visible> {
    let sources = open(window)?;
    let (mut segments, mut chains) = (Vec::new(), Vec::new());
    let mut one_key = |holders: &[(usize, Range<usize>)], segments: &mut Vec<Segment>| {
        let mut chain = Chain::new();
        for &(source, ref rows) in holders {
            chain
                .offer_rows(&sources[source].stamps, rows.clone(), ts, |row| Place { source, row });
        }
        chain.finish();
        if !chain.operands.is_empty() {
            Segment::new(sources.len(), chains.len()..chains.len() + 1).append_to(segments);
            chains.push(chain);
        } else if let Some(Place { source, row }) = chain.base {
            Segment::new(source, row..row + 1).append_to(segments);
        }
    };
    walk(&sources, Some(ts), |step| match step {
        Step::Alone(index, rows) if sources[index].clean && sources[index].max_ts <= ts => {
            Segment::new(index, rows).append_to(&mut segments);
        }
        Step::Alone(index, mut rows) => {
            while !rows.is_empty() {
                let end = sources[index].end_of_key(rows.start);
                one_key(&[(index, rows.start..end)], &mut segments);
                rows.start = end;
            }
        }
        Step::Shared(holders) => one_key(holders, &mut segments),
    });
    let versions = sources.iter().map(|source| source.rows.len()).sum();
    Ok(Visible { segments, chains, versions })
}

/// Every version: by key, then newest first, with a checkpoint before the operand that it replaces.
pub(super) fn all_versions(window: &Window) -> Result<Vec<Segment>> {
    let sources = open(window)?;
    let mut segments = Vec::new();
    let mut versions = Vec::new();
    walk(&sources, None, |step| match step {
        Step::Alone(source, rows) => Segment::new(source, rows).append_to(&mut segments),
        Step::Shared(holders) => {
            for (source, rows) in holders {
                let Stamps { commit_ts, kinds } = &*sources[*source].stamps;
                let order = |row: usize| (Reverse(commit_ts[row]), kinds[row] == Kind::Merge);
                versions.extend(rows.clone().map(|row| (order(row), *source, row)));
            }
            versions.sort();
            for (_, source, row) in versions.drain(..) {
                Segment::new(source, row..row + 1).append_to(&mut segments);
            }
        }
    });
    Ok(segments)
}

/// For each page of a window, its rows there, if they were found without decoding anything.
pub(super) type Spans = SmallVec<[Option<Range<usize>>; 8]>;

/// Takes the pages that play no part in a read at `ts` out of the window.
///
/// A sparse page of the row store spans many windows in which it has no key. Finding that out is
/// cheap, and spares decoding the keys of the run beneath it.
pub(super) fn drop_idle_pages(window: &mut Window, ts: Timestamp) -> Result<Spans> {
    window.pages.retain(|page| page.info().summary.matters_at(ts));
    let mut spans = Spans::new();
    while let Some(&page) = window.pages.get(spans.len()) {
        let is_cheap = window.pages.len() > 1 && page.part.run().is_none();
        match is_cheap.then(|| rows_within(window, page)).transpose()? {
            Some(rows) if rows.is_empty() => {
                window.pages.remove(spans.len());
            }
            rows => spans.push(rows),
        }
    }
    Ok(spans)
}

/// Reads the page's keys only if it sticks out of the window.
pub(super) fn rows_within(window: &Window, page: Page) -> Result<Range<usize>> {
    let cut_start = &page.info().first_key[..] < window.start;
    let cut_end = window.end.filter(|end| &page.info().last_key[..] >= *end);
    if !cut_start && cut_end.is_none() {
        return Ok(0..page.len());
    }
    let keys = page.keys()?;
    let start = if cut_start { keys.lower_bound(window.start) } else { 0 };
    Ok(start..cut_end.map_or(page.len(), |end| keys.seek(start, page.len(), end)))
}

struct Source {
    keys: Arc<Keys>,
    stamps: Arc<Stamps>,
    rows: Range<usize>,
    clean: bool,
    min_ts: Timestamp,
    max_ts: Timestamp,
}

impl Source {
    #[inline]
    fn end_of_key(&self, row: usize) -> usize {
        if self.clean { row + 1 } else { self.keys.end_of_key(row) }
    }
}

fn open(window: &Window) -> Result<Vec<Source>> {
    let open = |&page: &Page| {
        Ok(Source {
            keys: page.keys()?,
            stamps: page.stamps()?,
            rows: rows_within(window, page)?,
            clean: page.info().clean,
            min_ts: page.info().summary.min_ts,
            max_ts: page.info().summary.max_ts,
        })
    };
    window.pages.iter().map(open).collect()
}

enum Step<'a> {
    /// Rows of one source whose keys no other source has.
    Alone(usize, Range<usize>),
    /// The versions of one key, in several sources.
    Shared(&'a [(usize, Range<usize>)]),
}

/// A source's next row.
#[derive(Clone, Copy)]
struct Head<'a> {
    source: usize,
    row: usize,
    key: &'a [u8],
}

/// Goes through the sources in key order. For a reader at `read_ts`, rows that are plainly hidden
/// are passed over, and those that hide them come as if they were alone.
#[inline]
fn walk(sources: &[Source], read_ts: Option<Timestamp>, mut visit: impl FnMut(Step)) {
    let head = |source: usize, row: usize| {
        let Source { keys, rows, .. } = &sources[source];
        (row < rows.end).then(|| Head { source, row, key: keys.get(row) })
    };
    // Kept sorted by key. A head that advances usually moves only a place or two.
    let mut heads: Vec<Head> =
        (0..sources.len()).filter_map(|source| head(source, sources[source].rows.start)).collect();
    heads.sort_by_key(|head| head.key);
    let mut holders = Vec::new();

    while let Some(&Head { source, row, key }) = heads.first() {
        holders.clear();
        let sharing = 1 + heads[1..].iter().take_while(|h| compare(h.key, key).is_eq()).count();
        let (sharers, next) = (&heads[..sharing], heads.get(sharing).map(|head| head.key));
        if sharing == 1 {
            let Source { keys, rows, .. } = &sources[source];
            let end = next.map_or(rows.end, |next| keys.seek(row + 1, rows.end, next));
            holders.push((source, row..end));
            visit(Step::Alone(source, row..end));
        } else if let Some(winner) = read_ts.and_then(|ts| plain_winner(sources, sharers, ts)) {
            let len = keys_in_common(sources, sharers, next);
            holders.extend(sharers.iter().map(|head| (head.source, head.row..head.row + len)));
            visit(Step::Alone(winner.source, winner.row..winner.row + len));
        } else {
            for &Head { source, row, .. } in sharers {
                holders.push((source, row..sources[source].end_of_key(row)));
            }
            visit(Step::Shared(&holders));
        }
        for (mut place, (source, rows)) in holders.iter().enumerate().rev() {
            let Some(moved) = head(*source, rows.end) else {
                heads.remove(place);
                continue;
            };
            while let Some(&after) =
                heads.get(place + 1).filter(|h| compare(h.key, moved.key).is_lt())
            {
                heads[place] = after;
                place += 1;
            }
            heads[place] = moved;
        }
    }
}

/// The one of several clean pages that is wholly visible and wholly newer than the others.
#[inline]
fn plain_winner<'a>(sources: &[Source], sharers: &[Head<'a>], ts: Timestamp) -> Option<Head<'a>> {
    let winner = *sharers.iter().max_by_key(|head| sources[head.source].max_ts)?;
    let Source { min_ts, max_ts, .. } = sources[winner.source];
    let plain = |head: &Head| {
        let source = &sources[head.source];
        source.clean && (head.source == winner.source || source.max_ts < min_ts)
    };
    (max_ts <= ts && sharers.iter().all(plain)).then_some(winner)
}

/// For how many rows, all below `limit`, the sharers go on having the same keys: at least one. It
/// is many where a range was updated.
#[inline]
fn keys_in_common(sources: &[Source], sharers: &[Head], limit: Option<&[u8]>) -> usize {
    let key_at = |head: &Head, offset: usize| {
        let Source { keys, rows, .. } = &sources[head.source];
        (head.row + offset < rows.end).then(|| keys.get(head.row + offset))
    };
    let mut len = 1;
    while let Some(key) = key_at(&sharers[0], len)
        && sharers[1..].iter().all(|h| key_at(h, len).is_some_and(|k| compare(k, key).is_eq()))
        && limit.is_none_or(|limit| compare(key, limit).is_lt())
    {
        len += 1;
    }
    len
}
