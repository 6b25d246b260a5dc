//! Transactions that read lists and append unique numbers to them, so that each list's final value
//! gives the order of its writes and each read names the version that it saw.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::checker::{self, Op, Transaction};
use super::{Attempt, Outcome, Session, finish};

/// Keys are below this.
pub const LIST_KEYS: u64 = 1000;
/// Few keys are in use at a time, so that transactions conflict. They change, so that lists stay
/// short, and lie far apart, so that transactions span regions.
const ACTIVE_KEYS: u64 = 8;
const APPENDS_PER_NEW_KEY: u64 = 30;
const KEY_STRIDE: u64 = 137;

/// Whether the list is appended to without being read or locked exclusively.
pub fn is_merged(key: u64) -> bool {
    key % 3 == 2
}

#[derive(Debug, Default)]
pub struct Lists {
    history: Mutex<Vec<Transaction>>,
    /// Orders the beginnings and ends of transactions.
    clock: AtomicU64,
    last_element: AtomicU64,
}

impl Lists {
    pub async fn step(&self, session: &mut dyn Session, random: &mut ChaCha8Rng) {
        let index = {
            let mut history = self.history.lock();
            let began = self.clock.fetch_add(1, SeqCst);
            history.push(Transaction {
                began,
                acknowledged: None,
                outcome: Outcome::Aborted,
                ops: Vec::new(),
            });
            history.len() - 1
        };
        let note = |outcome| {
            let transaction = &mut self.history.lock()[index];
            transaction.outcome = outcome;
            if outcome == Outcome::Committed {
                transaction.acknowledged = Some(self.clock.fetch_add(1, SeqCst));
            }
        };
        match random.random_range(0..10) {
            0 => {
                note(Outcome::Unknown);
                note(Outcome::of(&self.append(index, session, self.pick(random)).await));
            }
            1 | 2 => note(Outcome::of(&self.read(index, session, random).await)),
            _ => {
                let steps = self.several_steps(index, session, random).await;
                finish(session, steps, note).await;
            }
        }
    }

    async fn several_steps(
        &self,
        index: usize,
        session: &mut dyn Session,
        random: &mut ChaCha8Rng,
    ) -> Attempt<()> {
        session.begin().await?;
        for _ in 0..random.random_range(2..=4) {
            let key = self.pick(random);
            match random.random_range(0..5) {
                0 | 1 => self.read(index, session, random).await?,
                2 => {
                    let list = session.read_locked(key).await?;
                    self.history.lock()[index].ops.push(Op::ReadLocked(key, list));
                    let target = if random.random() { key } else { self.pick(random) };
                    self.append(index, session, target).await?;
                }
                _ => self.append(index, session, key).await?,
            }
        }
        Ok(())
    }

    fn pick(&self, random: &mut ChaCha8Rng) -> u64 {
        let first = self.last_element.load(SeqCst) / APPENDS_PER_NEW_KEY;
        (first + random.random_range(0..ACTIVE_KEYS)) * KEY_STRIDE % LIST_KEYS
    }

    async fn read(
        &self,
        index: usize,
        session: &mut dyn Session,
        random: &mut ChaCha8Rng,
    ) -> Attempt<()> {
        let keys: Vec<_> =
            (0..[1, 1, 4][random.random_range(0..3)]).map(|_| self.pick(random)).collect();
        let lists = session.read(&keys).await?;
        self.history.lock()[index]
            .ops
            .extend(keys.into_iter().zip(lists).map(|(key, list)| Op::Read(key, list)));
        Ok(())
    }

    async fn append(&self, index: usize, session: &mut dyn Session, key: u64) -> Attempt<()> {
        let element = self.last_element.fetch_add(1, SeqCst) + 1;
        self.history.lock()[index].ops.push(Op::Append(key, element));
        session.append(key, element).await
    }

    pub fn commits(&self) -> usize {
        let history = self.history.lock();
        history
            .iter()
            .filter(|txn| txn.outcome == Outcome::Committed && txn.appends().next().is_some())
            .count()
    }

    /// How many transactions have read a snapshot.
    pub fn snapshots(&self) -> usize {
        let reads = |txn: &&Transaction| txn.ops.iter().any(|op| matches!(op, Op::Read(..)));
        self.history.lock().iter().filter(reads).count()
    }

    pub fn check(&self, lists: &BTreeMap<u64, Vec<u64>>) -> Result<(), String> {
        let history = self.history.lock();
        checker::check(&history, lists).map_err(|violation| {
            let involved = violation
                .transactions
                .iter()
                .map(|index| format!("\n  {index}: {:?}", history[*index]));
            format!("{:?}: {}{}", violation.anomaly, violation.detail, involved.collect::<String>())
        })
    }
}
