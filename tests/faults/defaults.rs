//! A column's default, which `ALTER TABLE` keeps raising. SQL nodes cache the catalog and their
//! plans, yet none may show a lower default than one that has been acknowledged or read anywhere.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::connection::Sql;

/// Rare enough for the other workloads to run mostly on cached plans.
const READS_PER_CHANGE: u32 = 40;

#[derive(Default)]
pub struct Defaults {
    /// Held during a change, so that changes come in order.
    last_sent: Mutex<u64>,
    highest_known: AtomicU64,
    changes: AtomicUsize,
    reads: AtomicUsize,
    anomaly: Mutex<Option<String>>,
}

impl Defaults {
    pub fn step(&self, sql: &mut dyn Sql, random: &mut ChaCha8Rng) {
        if (self.changes() == 0 || random.random_ratio(1, READS_PER_CHANGE))
            && let Some(mut value) = self.last_sent.try_lock()
        {
            *value += 1;
            if sql.run(&format!("alter table marks alter column mark set default {value}")).is_ok()
            {
                self.highest_known.fetch_max(*value, SeqCst);
                self.changes.fetch_add(1, SeqCst);
            }
            return;
        }
        let known = self.highest_known.load(SeqCst);
        let select = "select default(mark) from marks where id = ?";
        if let Ok(reply) = sql.run_with(random.random(), select, &[0.into()]) {
            let seen = reply.rows[0][0].parse().unwrap();
            self.highest_known.fetch_max(seen, SeqCst);
            self.reads.fetch_add(1, SeqCst);
            if seen < known {
                let anomaly = format!("the default went back from {known} to {seen}");
                self.anomaly.lock().get_or_insert(anomaly);
            }
        }
    }

    pub fn changes(&self) -> usize {
        self.changes.load(SeqCst)
    }

    pub fn reads(&self) -> usize {
        self.reads.load(SeqCst)
    }

    pub fn check(&self) -> Result<(), String> {
        self.anomaly.lock().clone().map_or(Ok(()), Err)
    }
}
