//! Totals for each user, database and digest. The one that ran longest ago makes room for a new one.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;
use ring::digest::SHA256;
use serde::Serialize;

use super::StatementKind;
use crate::accounts::without_passwords;
use crate::parser::Digest;

/// Sessions seldom wait for each other, and finding the oldest of a shard is quick.
const SHARDS: usize = 32;
const MAX_PER_SHARD: usize = 128;

#[derive(Clone, Debug, Default, Serialize)]
pub struct StatementSummary {
    /// The same on every node for the same `text`.
    pub digest: String,
    pub text: String,
    pub user: String,
    pub database: Option<String>,
    pub kind: &'static str,
    pub count: u64,
    pub errors: u64,
    /// Returned or changed.
    pub rows: u64,
    pub total_micros: u64,
    pub max_micros: u64,
    /// Since the Unix epoch.
    pub first_seen_micros: i64,
    pub last_seen_micros: i64,
}

/// One run of a statement.
pub(crate) struct Execution<'a> {
    pub digest: &'a Digest,
    pub user: &'a str,
    pub database: Option<&'a str>,
    pub kind: StatementKind,
    pub started_micros: i64,
    pub micros: u64,
    pub rows: u64,
    pub failed: bool,
}

#[derive(Default)]
pub(crate) struct Summaries {
    hasher: RandomState,
    /// By a hash of user, database and digest, so that finding a summary copies none of them.
    shards: [Mutex<HashMap<u64, StatementSummary>>; SHARDS],
}

fn digest_text(digest: &Digest) -> String {
    without_passwords(digest.as_bytes())
}

/// The name by which a slow query refers to its summary.
pub(crate) fn digest_id(digest: &Digest) -> String {
    hex::encode(&ring::digest::digest(&SHA256, digest_text(digest).as_bytes()).as_ref()[..8])
}

impl Summaries {
    pub fn record(&self, run: &Execution) {
        let key = self.hasher.hash_one((run.user, run.database, run.digest));
        let mut shard = self.shards[key as usize % SHARDS].lock();
        if shard.len() >= MAX_PER_SHARD && !shard.contains_key(&key) {
            let oldest = shard.iter().min_by_key(|(_, summary)| summary.last_seen_micros);
            if let Some(oldest) = oldest.map(|(&key, _)| key) {
                shard.remove(&oldest);
            }
        }
        let summary = shard.entry(key).or_insert_with(|| StatementSummary {
            digest: digest_id(run.digest),
            text: digest_text(run.digest),
            user: run.user.into(),
            database: run.database.map(Into::into),
            kind: run.kind.name(),
            first_seen_micros: run.started_micros,
            ..StatementSummary::default()
        });
        summary.count += 1;
        summary.errors += u64::from(run.failed);
        summary.rows += run.rows;
        summary.total_micros += run.micros;
        summary.max_micros = summary.max_micros.max(run.micros);
        summary.last_seen_micros = summary.last_seen_micros.max(run.started_micros);
    }

    pub fn by_time(&self) -> Vec<StatementSummary> {
        let mut all = Vec::new();
        for shard in &self.shards {
            all.extend(shard.lock().values().cloned());
        }
        all.sort_by_key(|summary| Reverse(summary.total_micros));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_digests_pushes_out_only_those_that_no_longer_run() {
        let summaries = Summaries::default();
        let record = |sql: &str, now: usize| {
            summaries.record(&Execution {
                digest: &Digest::of(sql.as_bytes(), Default::default()),
                user: "u",
                database: None,
                kind: StatementKind::Select,
                started_micros: now as i64,
                micros: 3,
                rows: 2,
                failed: false,
            })
        };
        let rounds = 3 * SHARDS * MAX_PER_SHARD;
        for now in 0..rounds {
            record(&format!("select {now}"), now);
            record(&format!("select c{now}"), now);
        }
        let all = summaries.by_time();
        assert_eq!(all.len(), SHARDS * MAX_PER_SHARD);
        let (busy, rounds) = (&all[0], rounds as u64);
        assert_eq!((&*busy.text, busy.count, busy.rows), ("select ?", rounds, 2 * rounds));
        assert!(all.iter().all(|summary| summary.text != "select c0"));
    }
}
