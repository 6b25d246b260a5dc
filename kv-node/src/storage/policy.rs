//! Decides which runs to compact, from their indexes alone.
//!
//! Each keyspace is judged by itself, and the first rule that applies chooses the inputs:
//!
//! 1. History that the safe point has passed is dropped. Nothing is written.
//! 2. If a good share of the versions may be dead below the safe point, everything is merged. That
//!    counts the deletes, and a version for each that overlaps an older run.
//! 3. If newer runs cover the largest with half its size or more, the current runs are merged,
//!    which moves what they supersede out of the way of scans.
//! 4. If a good share of the bytes are operands that can be folded now, the same.
//! 5. Runs of similar size are merged once there are four of them. Large runs that overlap nothing,
//!    as a load in key order makes, are left alone, and so are runs that have reached their limit.
//! 6. A run that mostly belongs to other regions, after a split, is rewritten.
//!
//! Rule 5 rewrites a version once for each fourfold growth of its run, and the others a bounded
//! multiple of the bytes that triggered them. No rule applies to its own output.
//!
//! A long backlog under rule 5 slows writes down, and so goes before everything else. A damaged run
//! is never merged, and in its keyspace only rules 1 and 5 apply.

use std::collections::BTreeMap;
use std::ops::Add;
use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::checkpoint::OPERAND_SHARE;
use super::page::PageInfo;
use super::part::Part;
use super::rewrite::Horizon;
use super::run::Advice;
use super::size::Amount;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compaction {
    /// Only what pays for itself, in one keyspace. Ask again when it is done.
    AsNeeded,
    /// [`Vacuum::Full`] of every keyspace.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vacuum {
    /// Rewrites the runs that may hold what nobody can see.
    Plain,
    /// Also merges the rest, into runs of at most so many bytes on disk.
    Full { max_run_bytes: Option<u64> },
}

const TIER_WIDTH: usize = 4;
/// A tier of this many runs is merged before anything else.
const URGENT_TIER_WIDTH: usize = 16;
/// Runs below this size are all of one tier.
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// A run of this size costs reads nothing unless it overlaps another.
const LARGE_RUN_BYTES: u64 = 4 << 20;
/// Dead versions are purged when they may be one in this many.
const DEAD_SHARE: u64 = 5;

struct Candidate<'a> {
    run: &'a Arc<Part>,
    /// Those that meet the region's bounds.
    pages: &'a [PageInfo],
    amount: Amount,
}

impl<'a> Candidate<'a> {
    fn new(run: &'a Arc<Part>, bounds: &KeyRange) -> Self {
        let pages = &run.pages[run.pages.partition_point(|page| page.last_key < bounds.start)..];
        let pages = &pages[..pages.partition_point(|page| bounds.ends_after(&page.first_key))];
        let amounts = pages.iter().map(|page| Amount::from(page.summary));
        Self { run, pages, amount: amounts.fold(Amount::default(), Add::add) }
    }

    fn overlaps(&self, other: &Self) -> bool {
        overlap(self.run, other.run)
    }

    fn meets(&self, page: &PageInfo) -> bool {
        let next = self.pages.partition_point(|own| own.last_key < page.first_key);
        self.pages.get(next).is_some_and(|own| own.first_key <= page.last_key)
    }

    fn is_damaged(&self) -> bool {
        self.run.run().is_some_and(|run| run.guard.is_damaged())
    }

    fn advice(&self) -> Advice {
        self.run.run().map(|run| run.entry.advice).unwrap_or_default()
    }
}

fn overlap(a: &Part, b: &Part) -> bool {
    a.id != b.id && a.first_key() <= b.last_key() && b.first_key() <= a.last_key()
}

/// Which of `runs` a vacuum rewrites.
pub(super) fn to_vacuum(runs: &[Arc<Part>], safe_point: Timestamp, how: Vacuum) -> Vec<Arc<Part>> {
    let old: Vec<_> = runs.iter().filter(|run| run.summary.min_ts <= safe_point).collect();
    let may_hold_dead = |run: &Part| {
        let summary = &run.summary;
        summary.min_ts <= safe_point
            && (summary.is_history()
                || summary.deletes + summary.operand_bytes > 0
                || old.iter().any(|other| overlap(run, other)))
    };
    let chosen = runs
        .iter()
        .filter(|run| may_hold_dead(run) || (how != Vacuum::Plain && !run.summary.is_history()));
    chosen.cloned().collect()
}

/// `runs` are grouped by keyspace, newest first. Returns none if no compaction is due.
pub(super) fn choose(runs: &[Arc<Part>], bounds: &KeyRange, horizon: Horizon) -> Vec<Arc<Part>> {
    let urgent = backlog(runs, bounds);
    if !urgent.is_empty() {
        return urgent;
    }
    let mut keyspaces = runs.chunk_by(|a, b| a.keyspace() == b.keyspace());
    let chosen = keyspaces.find_map(|runs| {
        let candidates: Vec<_> = runs.iter().map(|run| Candidate::new(run, bounds)).collect();
        let inputs = choose_in_keyspace(candidates.iter().collect(), horizon)?;
        Some(inputs.into_iter().map(|input| input.run.clone()).collect())
    });
    chosen.unwrap_or_default()
}

/// The widest tier of current runs that is due to be merged, if that has become urgent.
pub(super) fn backlog(runs: &[Arc<Part>], bounds: &KeyRange) -> Vec<Arc<Part>> {
    let mut widest = Vec::new();
    let keyspaces = runs.chunk_by(|a, b| a.keyspace() == b.keyspace());
    for runs in keyspaces.filter(|runs| runs.len() >= URGENT_TIER_WIDTH) {
        let current = runs.iter().filter(|run| !run.summary.is_history());
        let candidates: Vec<_> = current.map(|run| Candidate::new(run, bounds)).collect();
        for tier in tiers(costly(&candidates.iter().collect())) {
            if tier.len() >= URGENT_TIER_WIDTH.max(widest.len()) {
                widest = tier.iter().map(|input| input.run.clone()).collect();
            }
        }
    }
    widest
}

type Runs<'a> = Vec<&'a Candidate<'a>>;

fn choose_in_keyspace(all: Runs, horizon: Horizon) -> Option<Runs> {
    let Horizon { safe_point, settled } = horizon;
    let (history, current): (Runs, Runs) = all.iter().partition(|c| c.run.summary.is_history());
    let is_sound = !all.iter().any(|c| c.is_damaged());
    those(&history, |c| c.run.summary.expired_at(safe_point))
        .or_else(|| with_dead_versions(&current, &history, safe_point).filter(|_| is_sound))
        .or_else(|| (is_sound && largest_is_covered(&current)).then(|| current.clone()))
        .or_else(|| (is_sound && operands_are_due(&current, settled)).then(|| current.clone()))
        .or_else(|| full_tier(costly(&current)))
        // Large history is never read by fresh snapshots, and soon expires.
        .or_else(|| full_tier(those(&history, |c| c.amount.bytes < LARGE_RUN_BYTES)?))
        .or_else(|| {
            let shared = all.iter().find(|c| c.amount.bytes * 2 < c.run.summary.bytes)?;
            is_sound.then(|| vec![*shared])
        })
}

/// The current runs that slow reads down.
fn costly<'a>(current: &Runs<'a>) -> Runs<'a> {
    let is_costly = |c: &Candidate| {
        c.amount.bytes < LARGE_RUN_BYTES || current.iter().any(|other| c.overlaps(other))
    };
    those(current, is_costly).unwrap_or_default()
}

fn those<'a>(runs: &Runs<'a>, test: impl Fn(&Candidate) -> bool) -> Option<Runs<'a>> {
    let chosen: Runs = runs.iter().copied().filter(|candidate| test(candidate)).collect();
    (!chosen.is_empty()).then_some(chosen)
}

fn with_dead_versions<'a>(
    current: &Runs<'a>,
    history: &Runs<'a>,
    safe_point: Timestamp,
) -> Option<Runs<'a>> {
    let (mut deletes, mut superseded) = (0, 0);
    for (position, candidate) in current.iter().enumerate() {
        for page in candidate.pages.iter().filter(|page| page.summary.max_ts <= safe_point) {
            deletes += page.summary.deletes;
            if current[position + 1..].iter().any(|older| older.meets(page)) {
                superseded += page.summary.versions;
            }
        }
    }
    let total: u64 = current.iter().map(|c| c.amount.versions).sum();
    // A delete can go only together with the history beneath it, which is costly to take along.
    let beneath = history
        .iter()
        .filter(|c| deletes * 2 * DEAD_SHARE >= total && c.run.summary.min_ts <= safe_point);
    let dead = deletes + superseded;
    (dead > 0 && dead * DEAD_SHARE >= total)
        .then(|| current.iter().chain(beneath).copied().collect())
}

fn operands_are_due(current: &Runs, settled: Timestamp) -> bool {
    let foldable = |candidate: &&Candidate| -> u64 {
        let tried = candidate.advice().folded_through;
        let summaries = candidate.pages.iter().map(|page| page.summary);
        summaries.filter(|s| tried < s.max_ts && s.max_ts <= settled).map(|s| s.operand_bytes).sum()
    };
    let bytes: u64 = current.iter().map(foldable).sum();
    bytes > 0 && bytes * OPERAND_SHARE >= current.iter().map(|c| c.amount.bytes).sum()
}

fn largest_is_covered(current: &Runs) -> bool {
    let total: u64 = current.iter().map(|c| c.amount.versions).sum();
    let Some(largest) = current.iter().max_by_key(|c| c.amount.versions) else { return false };
    let covering: u64 =
        current.iter().filter(|c| c.overlaps(largest)).map(|c| c.amount.versions).sum();
    // The second test keeps a little overlap from rewriting many runs that have none.
    covering * 2 >= largest.amount.versions && covering * 3 >= total
}

fn full_tier(runs: Runs) -> Option<Runs> {
    tiers(runs).find(|tier| tier.len() >= TIER_WIDTH)
}

/// The runs that may be merged, by size, smallest first.
fn tiers<'a>(runs: Runs<'a>) -> impl Iterator<Item = Runs<'a>> {
    let mut tiers = BTreeMap::<u32, Runs>::new();
    for candidate in runs.into_iter().filter(|c| !c.advice().full && !c.is_damaged()) {
        let tier = (candidate.amount.bytes / SMALLEST_TIER_BYTES).max(1).ilog(TIER_WIDTH as u64);
        tiers.entry(tier).or_default().push(candidate);
    }
    tiers.into_values()
}
