//! Inserts into a unique-mode table, each of which appends a new number to a JSON array.
//!
//! They read and lock nothing, and repeating one shows. An array must end with every acknowledged
//! element once and no refused one, every read must be a prefix of it, and its order must agree with
//! the order in real time of the appends and reads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mysql::Value;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::connection::Sql;
use super::history::{Event, History, NEVER};
use crate::workloads::{Outcome, parse_numbers};

#[derive(Clone, Debug)]
enum Op {
    Read(Vec<u64>),
    Append(u64, Outcome),
}

#[derive(Default)]
pub struct Arrays {
    history: History<Op>,
    commits: AtomicUsize,
}

impl Arrays {
    pub fn step(&self, sql: &mut dyn Sql, random: &mut ChaCha8Rng) {
        let (mut keys, began) = (vec![self.history.pick(random)], self.history.now());
        let prepared = random.random();
        if random.random_ratio(1, 4) {
            let select = "select items from arrays where id = ?";
            if let Ok(reply) = sql.run_with(prepared, select, &[keys[0].into()]) {
                let seen = reply.rows.first().map_or(Vec::new(), |row| parse_numbers(&row[0]));
                self.history.record(keys[0], began, self.history.now(), Op::Read(seen));
            }
            return;
        }
        if random.random_ratio(1, 3) {
            keys.push(self.history.pick(random));
            keys.dedup();
        }
        let element = began;
        let insert = format!("insert into arrays values {}", vec!["(?, ?)"; keys.len()].join(", "));
        let row = |key: &u64| [Value::from(*key), Value::from(format!("[{element}]"))];
        let parameters: Vec<_> = keys.iter().flat_map(row).collect();
        let outcome = if random.random_ratio(3, 4) {
            Outcome::of(&sql.run_with(prepared, &insert, &parameters))
        } else {
            let steps = sql.run("begin").and_then(|_| sql.run_with(prepared, &insert, &parameters));
            if steps.is_ok() && random.random() {
                Outcome::of(&sql.run("commit"))
            } else {
                sql.rollback();
                Outcome::Aborted
            }
        };
        let ended = if outcome == Outcome::Unknown { NEVER } else { self.history.now() };
        self.commits.fetch_add(usize::from(outcome == Outcome::Committed), SeqCst);
        for key in keys {
            self.history.record(key, began, ended, Op::Append(element, outcome));
        }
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

    /// `arrays` must have been read after every session ended.
    pub fn check(&self, arrays: &BTreeMap<u64, Vec<u64>>) -> Result<(), String> {
        let mut history = self.history.by_key();
        for key in arrays.keys() {
            history.entry(*key).or_default();
        }
        let mut kept = BTreeMap::new();
        for (key, events) in history {
            let array = arrays.get(&key).map_or(&[][..], Vec::as_slice);
            check_array(&events, array)
                .map_err(|anomaly| format!("{anomaly}; array {key} ends as {array:?}"))?;
            for event in events {
                if let Op::Append(element, _) = event.op {
                    let is_here = array.contains(&element);
                    if kept.insert(element, is_here) == Some(!is_here) {
                        return Err(format!("{element} is in only one of its two arrays"));
                    }
                }
            }
        }
        Ok(())
    }
}

fn check_array(events: &[Event<Op>], array: &[u64]) -> Result<(), String> {
    // The element at index i has place 2i + 1, and a read of n elements has place 2n.
    let mut placed = Vec::new();
    let mut explained = 0;
    for event in events {
        match &event.op {
            Op::Read(seen) if array.starts_with(seen) => placed.push((2 * seen.len(), event)),
            Op::Read(_) => return Err(format!("{event:?} is no prefix")),
            Op::Append(element, outcome) => {
                let indexes: Vec<_> = (0..array.len()).filter(|i| array[*i] == *element).collect();
                explained += indexes.len();
                match (&indexes[..], outcome) {
                    ([], Outcome::Committed) => return Err(format!("{event:?} is lost")),
                    ([], _) => {}
                    (_, Outcome::Aborted) => return Err(format!("{event:?} was refused")),
                    ([index], _) => placed.push((2 * index + 1, event)),
                    _ => return Err(format!("{event:?} is repeated")),
                }
            }
        }
    }
    if explained < array.len() {
        return Err("it has an element that nobody appended".to_owned());
    }
    for (place, first) in &placed {
        let is_inverted =
            |(at, then): &&(usize, &Event<Op>)| first.ended < then.began && at < place;
        if let Some((_, then)) = placed.iter().find(is_inverted) {
            return Err(format!("{first:?} and {then:?} are out of order"));
        }
    }
    Ok(())
}

#[test]
fn an_append_in_doubt_is_in_all_its_arrays_once_or_in_none() {
    let arrays = Arrays::default();
    for key in [1, 2] {
        arrays.history.record(key, 1, NEVER, Op::Append(7, Outcome::Unknown));
    }
    arrays.history.record(1, 2, 3, Op::Append(8, Outcome::Committed));
    let check = |one: &[u64], two: &[u64]| {
        arrays.check(&BTreeMap::from([(1, one.to_vec()), (2, two.to_vec())]))
    };
    assert_eq!(check(&[8], &[]).and(check(&[7, 8], &[7])).and(check(&[8, 7], &[7])), Ok(()));
    assert!(check(&[8, 7], &[]).unwrap_err().contains("only one"));
    assert!(check(&[7, 8, 7], &[7]).unwrap_err().contains("repeated"));
    assert!(check(&[8, 9], &[]).unwrap_err().contains("nobody appended"));
}
