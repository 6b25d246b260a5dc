//! Transfers between accounts, each with a ledger row.
//!
//! Every snapshot must hold the same total. At the end, the ledger must hold every acknowledged
//! transfer and no aborted one, and replaying it must give each balance exactly.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::{Outcome, Session, finish};

pub const ACCOUNTS: u64 = 24;
pub const OPENING_BALANCE: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfer {
    pub id: u64,
    pub from: u64,
    pub to: u64,
    pub amount: i64,
}

#[derive(Debug, Default)]
pub struct Bank {
    /// Indexed by id.
    transfers: Mutex<Vec<(Transfer, Outcome)>>,
    snapshots: AtomicUsize,
    wrong_snapshots: Mutex<Vec<Vec<i64>>>,
}

impl Bank {
    pub async fn step(&self, session: &mut dyn Session, random: &mut ChaCha8Rng) {
        let (from, to) = (random.random_range(0..ACCOUNTS), random.random_range(0..ACCOUNTS));
        match random.random_range(0..10) {
            0..3 => {
                if let Ok(balances) = session.balances().await {
                    self.audit(balances);
                }
            }
            // Moving nothing takes just the ledger row, which is an insert that holds no lock.
            3 => {
                let (transfer, note) = self.open(from, to, 0);
                note(Outcome::Unknown);
                note(Outcome::of(&session.record(transfer).await));
            }
            _ => {
                let (transfer, note) = self.open(from, to, random.random_range(1..100));
                let steps = async {
                    session.begin().await?;
                    session.add(from, -transfer.amount).await?;
                    session.add(to, transfer.amount).await?;
                    session.record(transfer).await
                };
                let steps = steps.await;
                finish(session, steps, note).await;
            }
        }
    }

    fn open(&self, from: u64, to: u64, amount: i64) -> (Transfer, impl Fn(Outcome)) {
        let mut transfers = self.transfers.lock();
        let index = transfers.len();
        let transfer = Transfer { id: index as u64, from, to, amount };
        transfers.push((transfer, Outcome::Aborted));
        (transfer, move |outcome| self.transfers.lock()[index].1 = outcome)
    }

    fn audit(&self, balances: Vec<i64>) {
        self.snapshots.fetch_add(1, SeqCst);
        if balances.len() as u64 != ACCOUNTS
            || balances.iter().sum::<i64>() != ACCOUNTS as i64 * OPENING_BALANCE
        {
            self.wrong_snapshots.lock().push(balances);
        }
    }

    pub fn commits(&self) -> usize {
        self.transfers.lock().iter().filter(|(_, outcome)| *outcome == Outcome::Committed).count()
    }

    pub fn snapshots(&self) -> usize {
        self.snapshots.load(SeqCst)
    }

    pub fn check(&self, balances: &[i64], ledger: &[Transfer]) -> Result<(), String> {
        if let Some(balances) = self.wrong_snapshots.lock().first() {
            return Err(format!("a snapshot had the wrong total: {balances:?}"));
        }
        let recorded: BTreeSet<_> = ledger.iter().collect();
        let mut expected = vec![OPENING_BALANCE; ACCOUNTS as usize];
        let mut found = 0;
        for (transfer, outcome) in self.transfers.lock().iter() {
            match (outcome, recorded.contains(transfer)) {
                (Outcome::Committed, false) => {
                    return Err(format!("acknowledged {transfer:?} is lost"));
                }
                (Outcome::Aborted, true) => {
                    return Err(format!("aborted {transfer:?} is in the ledger"));
                }
                (_, false) => {}
                (_, true) => {
                    expected[transfer.from as usize] -= transfer.amount;
                    expected[transfer.to as usize] += transfer.amount;
                    found += 1;
                }
            }
        }
        if found != ledger.len() {
            return Err("the ledger has rows that nobody wrote".to_owned());
        }
        if balances != expected {
            return Err(format!(
                "the balances are {balances:?}, but the ledger gives {expected:?}"
            ));
        }
        Ok(())
    }
}

#[test]
fn lost_aborted_and_partial_transfers_are_caught() {
    let check = |outcome, moved: i64, recorded: usize| {
        let bank = Bank::default();
        let (transfer, note) = bank.open(0, 1, 5);
        note(outcome);
        let mut balances = vec![OPENING_BALANCE; ACCOUNTS as usize];
        (balances[0], balances[1]) = (OPENING_BALANCE - moved, OPENING_BALANCE + moved);
        bank.check(&balances, &vec![transfer; recorded]).is_ok()
    };
    let outcomes = [Outcome::Committed, Outcome::Aborted, Outcome::Unknown];
    assert_eq!(outcomes.map(|outcome| check(outcome, 5, 1)), [true, false, true]);
    assert_eq!(outcomes.map(|outcome| check(outcome, 0, 0)), [false, true, true]);
    for (moved, recorded) in [(5, 0), (0, 1), (10, 1), (5, 2)] {
        assert_eq!(outcomes.map(|outcome| check(outcome, moved, recorded)), [false; 3]);
    }
}

#[test]
fn a_snapshot_with_half_a_transfer_is_caught() {
    let (bank, balances) = (Bank::default(), vec![OPENING_BALANCE; ACCOUNTS as usize]);
    bank.audit([&[OPENING_BALANCE - 5], &balances[1..]].concat());
    assert!(bank.check(&balances, &[]).unwrap_err().contains("wrong total"));
}
