//! Rows used as registers, by statements that commit by themselves. Each must be linearizable.
//!
//! No value is written twice. A refused write is left out of the history, so that reading its value
//! is an anomaly. A write of unknown outcome never ends: the checker may place it anywhere after its
//! beginning, and placing it last is the same as its never happening.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::connection::Sql;
use super::history::{Event, History, NEVER};
use crate::workloads::Failure;

/// The value of a register that has no row.
const ABSENT: u64 = 0;
/// The search is exponential at worst. A register that it cannot decide in time fails the run.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
enum Op {
    Read(u64),
    /// `applied` is what the client was told, if anything.
    Write {
        value: u64,
        only_if: Condition,
        applied: Option<bool>,
    },
}

#[derive(Clone, Copy, Debug)]
enum Condition {
    Always,
    Present,
    Holds(u64),
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = u64;
    type Op = Op;
    type Metadata = ();

    fn init() -> u64 {
        ABSENT
    }

    fn step(&state: &u64, op: &Op) -> (bool, u64) {
        match *op {
            Op::Read(value) => (value == state, state),
            Op::Write { value, only_if, applied } => {
                let applies = match only_if {
                    Condition::Always => true,
                    Condition::Present => state != ABSENT,
                    Condition::Holds(expected) => state == expected,
                };
                (applied.is_none_or(|told| told == applies), if applies { value } else { state })
            }
        }
    }
}

#[derive(Default)]
pub struct Registers {
    history: History<Op>,
    commits: AtomicUsize,
}

impl Registers {
    pub fn step(&self, sql: &mut dyn Sql, random: &mut ChaCha8Rng) {
        if random.random_ratio(1, 3) { self.read(sql, random) } else { self.write(sql, random) }
    }

    pub fn read(&self, sql: &mut dyn Sql, random: &mut ChaCha8Rng) {
        let (key, began) = (self.history.pick(random), self.history.now());
        // A read of one key takes no timestamp, and must agree with those that do.
        let select = match random.random_range(0..6) {
            0 => "select value from registers where id in (?, -1)",
            1 => "select value from registers where id + 0 = ?",
            _ => "select value from registers where id = ?",
        };
        if let Ok(reply) = sql.run_with(random.random(), select, &[key.into()]) {
            let value = reply.rows.first().map_or(ABSENT, |row| row[0].parse().unwrap());
            self.history.record(key, began, self.history.now(), Op::Read(value));
        }
    }

    fn write(&self, sql: &mut dyn Sql, random: &mut ChaCha8Rng) {
        let (key, began) = (self.history.pick(random), self.history.now());
        let value = began;
        let (statement, parameters, only_if) = match random.random_range(0..6) {
            0 => ("replace into registers values (?, ?)", vec![key, value], Condition::Always),
            1 => (
                "insert into registers values (?, ?) on duplicate key update value = ?",
                vec![key, value, value],
                Condition::Always,
            ),
            2 => (
                "update registers set value = ? where id = ?",
                vec![value, key],
                Condition::Present,
            ),
            _ => match self.guess(key, random) {
                ABSENT => (
                    "insert ignore into registers values (?, ?)",
                    vec![key, value],
                    Condition::Holds(ABSENT),
                ),
                expected => (
                    "update registers set value = ? where id = ? and value = ?",
                    vec![value, key, expected],
                    Condition::Holds(expected),
                ),
            },
        };
        let parameters: Vec<_> = parameters.into_iter().map(Into::into).collect();
        let (ended, applied) = match sql.run_with(random.random(), statement, &parameters) {
            Ok(reply) => (self.history.now(), Some(reply.affected_rows > 0)),
            Err(Failure { in_doubt: true, .. }) => (NEVER, None),
            Err(_) => return,
        };
        self.commits.fetch_add(usize::from(applied == Some(true)), SeqCst);
        self.history.record(key, began, ended, Op::Write { value, only_if, applied });
    }

    /// Mostly the latest value that anyone has seen, and sometimes the one before.
    fn guess(&self, key: u64, random: &mut ChaCha8Rng) -> u64 {
        let seen = |op: &Op| match *op {
            Op::Read(value) | Op::Write { value, applied: Some(true), .. } => Some(value),
            Op::Write { .. } => None,
        };
        self.history.recent(key, random.random_ratio(1, 4).into(), seen).unwrap_or(ABSENT)
    }

    pub fn key_in_use(&self, random: &mut ChaCha8Rng) -> u64 {
        self.history.pick(random)
    }

    pub fn commits(&self) -> usize {
        self.commits.load(SeqCst)
    }

    pub fn reads(&self) -> usize {
        self.history.count(|event| matches!(event.op, Op::Read(_)))
    }

    pub fn in_doubt(&self) -> usize {
        self.history.count(|event| event.ended == NEVER)
    }

    /// `values` must have been read after every session ended.
    pub fn check(&self, values: &BTreeMap<u64, u64>) -> Result<(), String> {
        let mut history = self.history.by_key();
        for key in values.keys() {
            history.entry(*key).or_default();
        }
        for (key, mut events) in history {
            let (now, last) = (self.history.now(), values.get(&key).copied().unwrap_or(ABSENT));
            events.push(Event { began: now, ended: now, op: Op::Read(last) });
            let verdict = match linearize(&events) {
                CheckResult::Ok => continue,
                CheckResult::Illegal => "is not linearizable",
                CheckResult::Unknown => "took too long to check",
            };
            events.sort_by_key(|event| event.began);
            let lines: Vec<_> = events.iter().map(|event| format!("  {event:?}")).collect();
            return Err(format!("register {key} {verdict}:\n{}", lines.join("\n")));
        }
        Ok(())
    }
}

fn linearize(events: &[Event<Op>]) -> CheckResult {
    let operation = |event: &Event<Op>| Operation::<Register> {
        client_id: None,
        call_time: event.began as i64,
        return_time: event.ended as i64,
        op: event.op,
        metadata: None,
    };
    check_operations_timeout(&events.iter().map(operation).collect::<Vec<_>>(), CHECK_TIMEOUT)
}

#[test]
fn a_write_in_doubt_takes_effect_once_after_it_began_or_never() {
    let is_legal = |began, only_if, reads: [u64; 3]| {
        let op = Op::Write { value: 7, only_if, applied: None };
        let read = |(value, at)| Event { began: at, ended: at + 1, op: Op::Read(value) };
        let mut events: Vec<_> = reads.into_iter().zip([10, 20, 30]).map(read).collect();
        events.push(Event { began, ended: NEVER, op });
        linearize(&events) == CheckResult::Ok
    };
    for reads in [[ABSENT; 3], [ABSENT, ABSENT, 7], [7; 3]] {
        assert!(is_legal(1, Condition::Holds(ABSENT), reads));
    }
    assert!(!is_legal(1, Condition::Always, [7, ABSENT, 7]));
    assert!(!is_legal(15, Condition::Always, [7; 3]));
    assert!(!is_legal(1, Condition::Holds(5), [7; 3]));
    assert!(is_legal(1, Condition::Holds(5), [ABSENT; 3]));
}
