//! Transactional workloads and their checkers, shared by the simulation and the fault runs.
//!
//! A transaction is recorded step by step, before each step is sent, so the record is right even if
//! its client is killed halfway.

mod bank;
mod checker;
mod lists;

use std::collections::BTreeMap;

use async_trait::async_trait;
pub use bank::{ACCOUNTS, OPENING_BALANCE, Transfer};
pub use lists::{LIST_KEYS, is_merged};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// What a client knows about the end of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Committed,
    Aborted,
    Unknown,
}

/// A step that failed. Only a commit, or a step that commits by itself, can be in doubt.
#[derive(Clone, Debug)]
pub struct Failure {
    pub in_doubt: bool,
    pub cause: String,
}

pub type Attempt<T> = Result<T, Failure>;

impl Outcome {
    pub fn of<T>(commit: &Attempt<T>) -> Self {
        match commit {
            Ok(_) => Self::Committed,
            Err(Failure { in_doubt: true, .. }) => Self::Unknown,
            Err(_) => Self::Aborted,
        }
    }
}

/// A connection to the database. Outside a transaction, each step commits by itself.
#[async_trait]
pub trait Session: Send {
    async fn begin(&mut self) -> Attempt<()>;
    async fn commit(&mut self) -> Attempt<()>;
    async fn rollback(&mut self);

    /// A plain read of each list. One that does not exist is empty.
    async fn read(&mut self, keys: &[u64]) -> Attempt<Vec<Vec<u64>>>;
    /// `SELECT ... FOR UPDATE`.
    async fn read_locked(&mut self, key: u64) -> Attempt<Vec<u64>>;
    /// An update, or for a list that [`is_merged`] a unique-mode insert of a JSON array.
    async fn append(&mut self, key: u64, element: u64) -> Attempt<()>;
    async fn all_lists(&mut self) -> Attempt<BTreeMap<u64, Vec<u64>>>;

    async fn add(&mut self, account: u64, amount: i64) -> Attempt<()>;
    /// Inserts a row into the ledger.
    async fn record(&mut self, transfer: Transfer) -> Attempt<()>;
    /// By a range scan, in order of account.
    async fn balances(&mut self) -> Attempt<Vec<i64>>;
    /// In order of id.
    async fn ledger(&mut self) -> Attempt<Vec<Transfer>>;
}

/// Everything in the database, from one snapshot.
#[derive(Debug, PartialEq)]
pub struct Contents {
    lists: BTreeMap<u64, Vec<u64>>,
    balances: Vec<i64>,
    ledger: Vec<Transfer>,
}

impl Contents {
    pub async fn read(session: &mut dyn Session) -> Attempt<Self> {
        session.begin().await?;
        let contents = async {
            let lists = session.all_lists().await?;
            Ok(Self { lists, balances: session.balances().await?, ledger: session.ledger().await? })
        };
        let contents = contents.await;
        session.rollback().await;
        contents
    }
}

/// Both workloads, for any number of sessions at once.
#[derive(Default)]
pub struct Workload {
    pub bank: bank::Bank,
    pub lists: lists::Lists,
}

impl Workload {
    /// Runs one random transaction.
    pub async fn step(&self, session: &mut dyn Session, random: &mut ChaCha8Rng) {
        if random.random_ratio(2, 5) {
            self.bank.step(session, random).await;
        } else {
            self.lists.step(session, random).await;
        }
    }

    /// How many writing transactions have been acknowledged.
    pub fn commits(&self) -> usize {
        self.bank.commits() + self.lists.commits()
    }

    /// The whole history as text, to compare two runs.
    pub fn history(&self) -> String {
        format!("{:?}\n{:?}", self.bank, self.lists)
    }

    /// `contents` must have been read after every session ended.
    pub fn check(&self, contents: &Contents) -> Result<(), String> {
        self.lists.check(&contents.lists)?;
        self.bank.check(&contents.balances, &contents.ledger)
    }
}

/// Commits after steps that succeeded, telling `note` of each change in what is known.
async fn finish(session: &mut dyn Session, steps: Attempt<()>, note: impl Fn(Outcome)) {
    if steps.is_ok() {
        note(Outcome::Unknown);
        note(Outcome::of(&session.commit().await));
    } else {
        session.rollback().await;
    }
}

/// How a list of numbers is stored: each followed by a comma, or as a JSON array.
pub fn parse_numbers<T: std::str::FromStr>(text: &str) -> Vec<T> {
    let parse = |number: &str| number.parse().unwrap_or_else(|_| panic!("garbled value {text:?}"));
    text.trim_matches(['[', ']']).split_terminator(',').map(str::trim).map(parse).collect()
}

/// A number from the environment, for running longer than by default.
pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}
