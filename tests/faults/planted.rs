//! Each checker must catch bugs that are planted between its workload and a real server.
//!
//! One thread does everything. A bug that needs a race runs another session's steps at the moment
//! when they do harm, so each run is the same.

use mysql::Value;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::connection::{Connection, Sql, text};
use super::load::{Load, Work};
use super::session::SqlSession;
use crate::support::{Cluster, Reply, wait_for};
use crate::workloads::{Attempt, Failure};

const STEPS_PER_CHECK: usize = 10;
const MAX_CHECKS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    /// Acknowledges writes, and rolls them back.
    RollBack,
    /// Commits, and reports a failure.
    DenyCommit,
    /// Outside a transaction, reads the tables as they were at the start.
    ReadThePast,
    /// Commits the first half of a transfer by itself.
    SplitTransfer,
    /// Computes a balance from a plain read.
    AddWithoutLock,
    /// Gives each statement a snapshot of its own.
    ReadCommitted,
    /// Ignores `FOR UPDATE`.
    SkipLock,
    /// Compares, and then sets whatever has happened since.
    CompareThenSet,
    /// Sends each insert again, as if its reply were lost.
    RetryBlindly,
    /// Acknowledges a write before sending it, and lets the next overtake it.
    WriteBehind,
    /// Acknowledges a change of schema, and does not make it.
    SkipAlter,
}

struct Planted<'a> {
    bug: Bug,
    connection: Connection<'a>,
    /// Runs a step of the same workload, without the bug, in another session.
    interfere: Box<dyn FnMut() + Send + 'a>,
    start: String,
    in_transaction: bool,
    /// Another session might then wait for this one, which waits for it.
    holds_locks: bool,
    postponed: Option<String>,
}

impl Planted<'_> {
    fn race(&mut self) {
        (0..3).for_each(|_| (self.interfere)());
    }

    fn send(&mut self, sql: &str, is_write: bool) -> Attempt<Reply> {
        let commits = sql == "commit" || (is_write && !self.in_transaction);
        let is_first_addition = sql.starts_with("update accounts") && !self.holds_locks;
        match self.bug {
            Bug::RollBack if commits => {
                if is_write {
                    self.connection.run("begin")?;
                }
                let reply = if is_write { self.connection.run(sql)? } else { Reply::default() };
                self.connection.run("rollback").and(Ok(reply))
            }
            Bug::DenyCommit if commits => {
                self.connection.run(sql)?;
                Err(Failure { in_doubt: false, cause: "planted".to_owned() })
            }
            Bug::ReadThePast if sql.starts_with("select") && !self.in_transaction => {
                let past = format!(" as of timestamp '{}' where ", self.start);
                self.connection.run(&sql.replace(" where ", &past))
            }
            Bug::SplitTransfer if is_first_addition => {
                let reply = self.connection.run(sql)?;
                self.connection.run("commit")?;
                self.race();
                self.connection.run("begin").and(Ok(reply))
            }
            Bug::AddWithoutLock if is_first_addition => {
                let (_, condition) = sql.split_once(" where ").unwrap();
                let select = format!("select balance from accounts where {condition}");
                let balance = self.connection.run(&select)?.rows.remove(0).remove(0);
                self.race();
                self.connection.run(&sql.replace("= balance", &format!("= {balance}")))
            }
            Bug::ReadCommitted if sql == "begin" => {
                self.connection.run("set transaction isolation level read committed")?;
                self.connection.run(sql)
            }
            Bug::ReadCommitted if sql.starts_with("select") && !sql.ends_with(" for update") => {
                let reply = self.connection.run(sql);
                if !self.holds_locks {
                    self.race();
                }
                reply
            }
            Bug::SkipLock if sql.ends_with(" for update") && !self.holds_locks => {
                let reply = self.connection.run(sql.trim_end_matches(" for update"));
                self.race();
                reply
            }
            Bug::CompareThenSet if sql.contains(" and value = ") => {
                let (_, condition) = sql.split_once(" where ").unwrap();
                let select = format!("select 1 from registers where {condition}");
                if self.connection.run(&select)?.rows.is_empty() {
                    return Ok(Reply::default());
                }
                self.race();
                self.connection.run(sql.split_once(" and ").unwrap().0)
            }
            Bug::RetryBlindly if is_write => self.connection.run(sql).and(self.connection.run(sql)),
            Bug::WriteBehind if is_write && commits => match self.postponed.take() {
                Some(earlier) => self.connection.run(sql).and(self.connection.run(&earlier)),
                None => {
                    self.postponed = Some(sql.to_owned());
                    Ok(Reply::default())
                }
            },
            Bug::SkipAlter if sql.starts_with("alter") => Ok(Reply::default()),
            _ => self.connection.run(sql),
        }
    }
}

impl Sql for Planted<'_> {
    fn run(&mut self, sql: &str) -> Attempt<Reply> {
        let is_write = ["insert", "update", "replace"].iter().any(|verb| sql.starts_with(verb));
        let reply = self.send(sql, is_write);
        if matches!(sql, "begin" | "commit" | "rollback") {
            (self.in_transaction, self.holds_locks) = (sql == "begin", false);
        }
        self.holds_locks |= self.in_transaction && (is_write || sql.ends_with(" for update"));
        reply
    }

    fn run_prepared(&mut self, sql: &str, parameters: &[Value]) -> Attempt<Reply> {
        self.run(&text(sql, parameters))
    }

    fn rollback(&mut self) {
        self.run("rollback").unwrap();
    }
}

/// The first anomaly that the checkers find once `bug` is planted. They must find none before.
fn anomaly(cluster: &Cluster, work: Work, bug: Bug) -> String {
    let mut client = cluster.connect();
    Load::reset_tables(&mut client);
    // Timestamps may run a little ahead of the clock.
    let start = wait_for("a time after the reset", || {
        let now: String = client.value("select now(3)");
        let count = |table| format!("(select count(*) from {table} as of timestamp '{now}')");
        let counts = ["lists", "journals", "registers", "arrays"].map(count).join(" + ");
        let left = client.try_run(&format!("select {counts}")).ok()?;
        (left.rows == [["0"]]).then_some(now)
    });

    let load = &Load::default();
    let mut other = SqlSession::new(Connection::new(cluster, 0));
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut interfere = move || load.step(work, &mut other, &mut random);
    (0..STEPS_PER_CHECK).for_each(|_| interfere());
    assert_eq!(load.check(cluster), Ok(()));

    let mut session = SqlSession::new(Planted {
        bug,
        connection: Connection::new(cluster, 0),
        interfere: Box::new(interfere),
        start,
        in_transaction: false,
        holds_locks: false,
        postponed: None,
    });
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let found = (0..MAX_CHECKS).find_map(|_| {
        (0..STEPS_PER_CHECK).for_each(|_| load.step(work, &mut session, &mut random));
        if let Some(write) = session.sql.postponed.take() {
            client.run(&write);
        }
        load.check(cluster).err()
    });
    found.unwrap_or_else(|| panic!("{bug:?} went unnoticed in {work:?}"))
}

/// Each bug comes with words that its report must have.
fn assert_caught(work: Work, bugs: &[(Bug, &str)]) {
    let cluster = Cluster::serve();
    Load::create_tables(&mut cluster.connect());
    for (bug, words) in bugs {
        let anomaly = anomaly(&cluster, work, *bug);
        println!("{work:?}, {bug:?}: {:.120}", anomaly.lines().next().unwrap());
        assert!(anomaly.contains(words), "{bug:?} was reported as {anomaly}");
    }
}

#[test]
fn the_bank_checker_catches_its_bugs() {
    let bugs = [
        (Bug::RollBack, "is lost"),
        (Bug::DenyCommit, "is in the ledger"),
        (Bug::SplitTransfer, "wrong total"),
        (Bug::AddWithoutLock, "but the ledger gives"),
    ];
    assert_caught(Work::Bank, &bugs);
}

#[test]
fn the_list_checker_catches_its_bugs() {
    let bugs = [
        (Bug::RollBack, "LostWrite"),
        (Bug::DenyCommit, "G1a"),
        (Bug::ReadThePast, "Stale"),
        (Bug::ReadCommitted, "GSingle"),
        (Bug::SkipLock, "LostUpdate"),
    ];
    assert_caught(Work::Lists, &bugs);
}

#[test]
fn the_register_checker_catches_its_bugs() {
    let bugs = [Bug::RollBack, Bug::DenyCommit, Bug::ReadThePast, Bug::CompareThenSet];
    assert_caught(Work::Registers, &bugs.map(|bug| (bug, "is not linearizable")));
}

#[test]
fn the_array_checker_catches_its_bugs() {
    let bugs = [
        (Bug::RollBack, "is lost"),
        (Bug::DenyCommit, "was refused"),
        (Bug::ReadThePast, "out of order"),
        (Bug::RetryBlindly, "is repeated"),
        (Bug::WriteBehind, "out of order"),
    ];
    assert_caught(Work::Arrays, &bugs);
}

#[test]
fn the_default_checker_catches_a_stale_schema() {
    assert_caught(Work::Defaults, &[(Bug::SkipAlter, "went back")]);
}
