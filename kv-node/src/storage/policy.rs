//! Decides which runs to compact, from their indexes alone.
//!
//! Each keyspace is judged by itself, and the first rule that applies chooses the inputs:
//!
//! 1. History that the safe point has passed is dropped. Nothing is written.
//! 2. If a good share of the versions are deletes that can go, everything is merged.
//! 3. If newer runs cover the largest with half its size or more, the current runs are merged,
//!    which moves what they supersede out of the way of scans.
//! 4. Runs of similar size are merged once there are four of them. Large runs that overlap nothing,
//!    as a load in key order makes, are left alone.
//! 5. A run that mostly belongs to other regions, after a split, is rewritten.
//!
//! Rules 2, 3 and 5 rewrite a bounded multiple of the bytes that triggered them, and rule 4 rewrites
//! a version once for each fourfold growth of its run. No rule applies to its own output.

use std::collections::BTreeMap;
use std::ops::Add;
use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::metadata::KeyRange;

use super::part::Part;
use super::size::Amount;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compaction {
    /// Only what pays for itself, in one keyspace. Ask again when it is done.
    AsNeeded,
    /// Every run.
    Full,
}

const TIER_WIDTH: usize = 4;
/// Runs below this size are all of one tier.
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// A run of this size costs reads nothing unless it overlaps another.
const LARGE_RUN_BYTES: u64 = 4 << 20;
/// Deletes are purged when they are one in this many versions.
const DELETE_SHARE: u64 = 5;

struct Candidate<'a> {
    run: &'a Arc<Part>,
    /// Of the pages that meet the region's bounds.
    amount: Amount,
}

impl Candidate<'_> {
    fn overlaps(&self, other: &Self) -> bool {
        self.run.id != other.run.id
            && self.run.first_key() <= other.run.last_key()
            && other.run.first_key() <= self.run.last_key()
    }
}

/// `runs` are grouped by keyspace. Returns none if no compaction is due.
pub(super) fn choose(
    runs: &[Arc<Part>],
    bounds: &KeyRange,
    safe_point: Timestamp,
    how: Compaction,
) -> Vec<Arc<Part>> {
    if how == Compaction::Full {
        return runs.to_vec();
    }
    let candidate = |run| {
        let pages = Part::pages_in(Arc::as_ref(run), bounds).map(|page| page.info().summary.into());
        Candidate { run, amount: pages.fold(Amount::default(), Add::add) }
    };
    let mut keyspaces = runs.chunk_by(|a, b| a.keyspace() == b.keyspace());
    let chosen = keyspaces.find_map(|runs| {
        let candidates: Vec<_> = runs.iter().map(candidate).collect();
        let inputs = choose_in_keyspace(candidates.iter().collect(), safe_point)?;
        Some(inputs.into_iter().map(|input| input.run.clone()).collect())
    });
    chosen.unwrap_or_default()
}

type Runs<'a> = Vec<&'a Candidate<'a>>;

fn choose_in_keyspace(all: Runs, safe_point: Timestamp) -> Option<Runs> {
    let (history, current): (Runs, Runs) = all.iter().partition(|c| c.run.summary.is_history());
    those(&history, |c| c.run.summary.expired_at(safe_point))
        .or_else(|| deletes_are_due(&current, safe_point).then(|| all.clone()))
        .or_else(|| largest_is_covered(&current).then(|| current.clone()))
        .or_else(|| {
            let costly = |c: &Candidate| {
                c.amount.bytes < LARGE_RUN_BYTES || current.iter().any(|other| c.overlaps(other))
            };
            full_tier(those(&current, costly)?)
        })
        // Large history is never read by fresh snapshots, and soon expires.
        .or_else(|| full_tier(those(&history, |c| c.amount.bytes < LARGE_RUN_BYTES)?))
        .or_else(|| {
            let shared = all.iter().find(|c| c.amount.bytes * 2 < c.run.summary.bytes)?;
            Some(vec![*shared])
        })
}

fn those<'a>(runs: &Runs<'a>, test: impl Fn(&Candidate) -> bool) -> Option<Runs<'a>> {
    let chosen: Runs = runs.iter().copied().filter(|candidate| test(candidate)).collect();
    (!chosen.is_empty()).then_some(chosen)
}

fn deletes_are_due(current: &Runs, safe_point: Timestamp) -> bool {
    let settled = current.iter().filter(|c| c.run.summary.max_ts <= safe_point);
    let deletes: u64 = settled.map(|c| c.amount.deletes).sum();
    deletes > 0 && deletes * DELETE_SHARE >= current.iter().map(|c| c.amount.versions).sum()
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
    let mut tiers = BTreeMap::<u32, Runs>::new();
    for candidate in runs {
        let tier = (candidate.amount.bytes / SMALLEST_TIER_BYTES).max(1).ilog(TIER_WIDTH as u64);
        tiers.entry(tier).or_default().push(candidate);
    }
    tiers.into_values().find(|tier| tier.len() >= TIER_WIDTH)
}
