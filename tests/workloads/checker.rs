//! Checks a list-append history against Copra's isolation.
//!
//! That is snapshot isolation with pessimistic writes, as in InnoDB: plain reads see one snapshot,
//! while an append or a locking read continues from the newest version and keeps it newest until
//! the commit. So a transaction acts at two moments, its *snapshot* and its *commit*, and each
//! observation says that one moment precedes another:
//!
//! | Observation                                            | Order                      |
//! |--------------------------------------------------------|----------------------------|
//! | any transaction T                                      | snapshot(T) < commit(T)    |
//! | B's element follows A's in a list                      | commit(A) < commit(B)      |
//! | T's plain read ends with A's element                   | commit(A) < snapshot(T)    |
//! | T's plain read lacks B's element                       | snapshot(T) < commit(B)    |
//! | T's locking read ends with A's element                 | commit(A) < commit(T)      |
//! | T's locking read lacks B's element, and T's writes won | commit(T) < commit(B)      |
//! | A was acknowledged before T began                      | commit(A) < snapshot(T)    |
//!
//! The history is valid if these have no cycle. Write skew has none, and neither has an append to a
//! list that changed after a plain read of it; InnoDB allows both. The kinds of edge are added one
//! at a time, and the kind that first closes a cycle names the anomaly, in Adya's terms.

use std::collections::BTreeMap;

use super::{Outcome, is_merged};

#[derive(Clone, Debug)]
pub enum Op {
    Read(u64, Vec<u64>),
    ReadLocked(u64, Vec<u64>),
    Append(u64, u64),
}

#[derive(Clone, Debug)]
pub struct Transaction {
    pub began: u64,
    pub acknowledged: Option<u64>,
    pub outcome: Outcome,
    pub ops: Vec<Op>,
}

impl Transaction {
    pub fn appends(&self) -> impl Iterator<Item = (u64, u64)> {
        self.ops.iter().filter_map(|op| match op {
            Op::Append(key, element) => Some((*key, *element)),
            _ => None,
        })
    }

    fn appended_to(&self, key: u64) -> Vec<u64> {
        self.appends().filter(|(to, _)| *to == key).map(|(_, element)| element).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// A list holds an element twice, or one that nobody appended to it.
    Garbage,
    /// A read is not a prefix of the list's final value.
    Diverged,
    /// A transaction does not see its own appends, or they are out of order.
    OwnWrites,
    /// An acknowledged append is missing.
    LostWrite,
    /// Some of a transaction's appends took effect, and some did not.
    PartialCommit,
    /// An aborted append was seen.
    G1a,
    /// A list was seen between two appends of one transaction.
    G1b,
    /// Writes alone form a cycle.
    G0,
    /// Writes and reads form a cycle.
    G1c,
    /// Someone wrote between a locking read and its commit.
    LostUpdate,
    /// A snapshot has a transaction but lacks one before it (G-single, or G-nonadjacent).
    GSingle,
    /// A transaction missed one that was acknowledged before it began.
    Stale,
}

#[derive(Debug)]
pub struct Violation {
    pub anomaly: Anomaly,
    pub detail: String,
    /// Indexes into the history.
    pub transactions: Vec<usize>,
}

fn violation<T>(anomaly: Anomaly, detail: String, transactions: &[usize]) -> Result<T, Violation> {
    Err(Violation { anomaly, detail, transactions: transactions.to_vec() })
}

/// `lists` are the final values, read after every transaction of `history` ended.
pub fn check(history: &[Transaction], lists: &BTreeMap<u64, Vec<u64>>) -> Result<(), Violation> {
    let writers = history
        .iter()
        .enumerate()
        .flat_map(|(index, txn)| txn.appends().map(move |append| (append, index)));
    let mut checker = Checker { history, lists, writers: writers.collect(), edges: Vec::new() };
    checker.order_writes()?;
    for index in 0..history.len() {
        let took_effect = checker.check_atomicity(index)?;
        checker.order_reads(index, took_effect)?;
    }
    checker.order_by_time();
    checker.find_cycle()
}

/// Each transaction has three nodes. Its beginning is only there to chain the order in real time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Begin(usize),
    Snapshot(usize),
    Commit(usize),
}

struct Checker<'a> {
    history: &'a [Transaction],
    lists: &'a BTreeMap<u64, Vec<u64>>,
    /// Who appended each key's element.
    writers: BTreeMap<(u64, u64), usize>,
    /// Each with the anomaly that a cycle is, if it needs edges of that kind.
    edges: Vec<(Anomaly, Moment, Moment)>,
}

impl<'a> Checker<'a> {
    fn list(&self, key: u64) -> &'a [u64] {
        self.lists.get(&key).map_or(&[], Vec::as_slice)
    }

    /// Who wrote an element that has been seen.
    fn writer(&self, key: u64, element: u64) -> Result<usize, Violation> {
        let detail = || format!("element {element} of list {key}");
        match self.writers.get(&(key, element)) {
            None => violation(Anomaly::Garbage, detail(), &[]),
            Some(&writer) if self.history[writer].outcome == Outcome::Aborted => {
                violation(Anomaly::G1a, detail(), &[writer])
            }
            Some(&writer) => Ok(writer),
        }
    }

    fn order_writes(&mut self) -> Result<(), Violation> {
        for (&key, list) in self.lists {
            let mut previous = None;
            for (position, element) in list.iter().enumerate() {
                let writer = self.writer(key, *element)?;
                if list[..position].contains(element) {
                    return violation(
                        Anomaly::Garbage,
                        format!("list {key} is {list:?}"),
                        &[writer],
                    );
                }
                if let Some(previous) =
                    previous.replace(writer).filter(|previous| *previous != writer)
                {
                    self.edges.push((
                        Anomaly::G0,
                        Moment::Commit(previous),
                        Moment::Commit(writer),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Tells whether the transaction wrote something.
    fn check_atomicity(&self, index: usize) -> Result<bool, Violation> {
        let transaction = &self.history[index];
        let (kept, missing): (Vec<_>, Vec<_>) =
            transaction.appends().partition(|(key, element)| self.list(*key).contains(element));
        if let Some((key, element)) = missing.first() {
            let detail = format!("element {element} is not in list {key}, {:?}", self.list(*key));
            if transaction.outcome == Outcome::Committed {
                return violation(Anomaly::LostWrite, detail, &[index]);
            } else if !kept.is_empty() {
                return violation(Anomaly::PartialCommit, detail, &[index]);
            }
        }
        for (key, _) in &kept {
            let own = transaction.appended_to(*key);
            if !self.list(*key).iter().filter(|element| own.contains(element)).eq(&own) {
                return violation(
                    Anomaly::OwnWrites,
                    format!("list {key} is {:?}", self.list(*key)),
                    &[index],
                );
            }
        }
        Ok(!kept.is_empty())
    }

    fn order_reads(&mut self, index: usize, took_effect: bool) -> Result<(), Violation> {
        let mut own: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        self.edges.push((Anomaly::G0, Moment::Snapshot(index), Moment::Commit(index)));
        for op in &self.history[index].ops {
            let (key, seen) = match op {
                Op::Append(key, element) => {
                    own.entry(*key).or_default().push(*element);
                    continue;
                }
                Op::Read(key, seen) | Op::ReadLocked(key, seen) => (*key, seen),
            };
            let own = own.get(&key).map_or(&[][..], Vec::as_slice);
            let Some(base) = seen.strip_suffix(own) else {
                return violation(
                    Anomaly::OwnWrites,
                    format!("list {key} read as {seen:?}"),
                    &[index],
                );
            };
            let (last_writer, next_writer) = self.place(index, key, base)?;
            // A row that the transaction has written is read from its write, not from the snapshot.
            // Its merges are folded onto the snapshot.
            let is_locked = matches!(op, Op::ReadLocked(..)) || !(own.is_empty() || is_merged(key));
            let moment = if is_locked { Moment::Commit(index) } else { Moment::Snapshot(index) };
            self.edges
                .extend(last_writer.map(|writer| (Anomaly::G1c, Moment::Commit(writer), moment)));
            match next_writer {
                Some(writer) if !is_locked => {
                    self.edges.push((Anomaly::GSingle, moment, Moment::Commit(writer)))
                }
                Some(writer) if writer == index => {}
                Some(writer) if took_effect => {
                    self.edges.push((Anomaly::LostUpdate, moment, Moment::Commit(writer)))
                }
                // Only a commit proves that the lock was never lost. The read was still a fresh one.
                Some(writer) => {
                    self.edges.push((Anomaly::Stale, Moment::Begin(index), Moment::Commit(writer)))
                }
                None => {}
            }
        }
        Ok(())
    }

    /// The writers of the version that was seen and of the one after it.
    fn place(
        &self,
        reader: usize,
        key: u64,
        seen: &[u64],
    ) -> Result<(Option<usize>, Option<usize>), Violation> {
        let list = self.list(key);
        let detail = || format!("list {key} read as {seen:?} ends as {list:?}");
        let Some(later) = list.strip_prefix(seen) else {
            seen.iter().try_for_each(|element| self.writer(key, *element).map(drop))?;
            return violation(Anomaly::Diverged, detail(), &[reader]);
        };
        let last_writer = seen.last().map(|element| self.writer(key, *element)).transpose()?;
        if let Some(writer) = last_writer
            && self.history[writer].appended_to(key).last() != seen.last()
        {
            return violation(Anomaly::G1b, detail(), &[reader, writer]);
        }
        Ok((last_writer, later.first().map(|element| self.writer(key, *element)).transpose()?))
    }

    /// Chains the beginnings, and ties each acknowledged commit to the next one.
    fn order_by_time(&mut self) {
        let mut starts: Vec<_> = self.history.iter().map(|txn| txn.began).zip(0..).collect();
        starts.sort_unstable();
        let chain = starts
            .windows(2)
            .map(|pair| (Anomaly::Stale, Moment::Begin(pair[0].1), Moment::Begin(pair[1].1)));
        self.edges.extend(chain);
        for (index, transaction) in self.history.iter().enumerate() {
            self.edges.push((Anomaly::Stale, Moment::Begin(index), Moment::Snapshot(index)));
            if let Some(acknowledged) = transaction.acknowledged
                && let Some((_, next)) =
                    starts.get(starts.partition_point(|(began, _)| *began < acknowledged))
            {
                self.edges.push((Anomaly::Stale, Moment::Commit(index), Moment::Begin(*next)));
            }
        }
    }

    fn find_cycle(&self) -> Result<(), Violation> {
        let cycle_up_to = |limit| {
            cycle(self.edges.iter().filter(|edge| edge.0 <= limit).map(|edge| (edge.1, edge.2)))
        };
        if cycle_up_to(Anomaly::Stale).is_none() {
            return Ok(());
        }
        let kinds =
            [Anomaly::G0, Anomaly::G1c, Anomaly::LostUpdate, Anomaly::GSingle, Anomaly::Stale];
        let (anomaly, moments) =
            kinds.into_iter().find_map(|kind| Some((kind, cycle_up_to(kind)?))).unwrap();
        let mut involved: Vec<_> = moments
            .iter()
            .filter_map(|moment| match moment {
                Moment::Begin(_) => None,
                Moment::Snapshot(index) | Moment::Commit(index) => Some(*index),
            })
            .collect();
        involved.dedup();
        violation(anomaly, format!("{moments:?}"), &involved)
    }
}

/// Some cycle, found by depth-first search with an explicit stack.
fn cycle(edges: impl Iterator<Item = (Moment, Moment)>) -> Option<Vec<Moment>> {
    let mut unvisited: BTreeMap<Moment, Vec<Moment>> = BTreeMap::new();
    for (from, to) in edges {
        unvisited.entry(from).or_default().push(to);
    }
    while let Some((root, successors)) = unvisited.pop_first() {
        let mut path = vec![(root, successors)];
        let mut depths = BTreeMap::from([(root, 0)]);
        while let Some((moment, successors)) = path.last_mut() {
            let Some(next) = successors.pop() else {
                depths.remove(moment);
                path.pop();
                continue;
            };
            if let Some(&depth) = depths.get(&next) {
                return Some(path[depth..].iter().map(|(moment, _)| *moment).collect());
            }
            if let Some(successors) = unvisited.remove(&next) {
                depths.insert(next, path.len());
                path.push((next, successors));
            }
        }
    }
    None
}

mod planted {
    use super::Anomaly::*;
    use super::Op::{Append, Read, ReadLocked};
    use super::*;

    const X: u64 = 0;
    const Y: u64 = 1;

    /// Committed, and concurrent with all others made here.
    fn txn<const N: usize>(ops: [Op; N]) -> Transaction {
        Transaction {
            began: 0,
            acknowledged: Some(10),
            outcome: Outcome::Committed,
            ops: ops.into(),
        }
    }

    fn ending(outcome: Outcome, transaction: Transaction) -> Transaction {
        Transaction { acknowledged: None, outcome, ..transaction }
    }

    fn afterwards(transaction: Transaction) -> Transaction {
        Transaction { began: 20, acknowledged: Some(30), ..transaction }
    }

    fn verdict(history: &[Transaction], x: &[u64], y: &[u64]) -> Option<Anomaly> {
        check(history, &BTreeMap::from([(X, x.to_vec()), (Y, y.to_vec())]))
            .err()
            .map(|violation| violation.anomaly)
    }

    #[test]
    fn what_innodb_allows_is_valid() {
        let write_skew =
            [txn([Read(X, vec![]), Append(Y, 1)]), txn([Read(Y, vec![]), Append(X, 2)])];
        assert_eq!(verdict(&write_skew, &[2], &[1]), None);
        let from_newest =
            [txn([Append(X, 1)]), txn([Read(X, vec![]), Append(X, 2), Read(X, vec![1, 2])])];
        assert_eq!(verdict(&from_newest, &[1, 2], &[]), None);
        let lock_lost =
            [txn([Append(X, 1)]), ending(Outcome::Aborted, txn([Append(X, 2), Read(X, vec![2])]))];
        assert_eq!(verdict(&lock_lost, &[1], &[]), None);
    }

    #[test]
    fn a_transaction_in_doubt_may_commit_late_or_never_but_not_partly() {
        let history = [
            ending(Outcome::Unknown, txn([Append(X, 1), Append(Y, 2)])),
            afterwards(txn([Read(X, vec![])])),
        ];
        assert_eq!(verdict(&history, &[1], &[2]), None);
        assert_eq!(verdict(&history, &[], &[]), None);
        assert_eq!(verdict(&history, &[1], &[]), Some(PartialCommit));
    }

    #[test]
    fn dirty_writes() {
        let history = [txn([Append(X, 1), Append(Y, 2)]), txn([Append(X, 3), Append(Y, 4)])];
        assert_eq!(verdict(&history, &[1, 3], &[2, 4]), None);
        assert_eq!(verdict(&history, &[1, 3], &[4, 2]), Some(G0));
    }

    #[test]
    fn dirty_reads() {
        let aborted = [ending(Outcome::Aborted, txn([Append(X, 1)])), txn([Read(X, vec![1])])];
        assert_eq!(verdict(&aborted, &[], &[]), Some(G1a));
        assert_eq!(verdict(&aborted[..1], &[1], &[]), Some(G1a));
        let intermediate = [txn([Append(X, 1), Append(X, 2)]), txn([Read(X, vec![1])])];
        assert_eq!(verdict(&intermediate, &[1, 2], &[]), Some(G1b));
        let circular =
            [txn([Append(X, 1), Read(Y, vec![2])]), txn([Append(Y, 2), Read(X, vec![1])])];
        assert_eq!(verdict(&circular, &[1], &[2]), Some(G1c));
    }

    #[test]
    fn inconsistent_snapshots() {
        let read_skew =
            [txn([Append(X, 1), Append(Y, 2)]), txn([Read(X, vec![]), Read(Y, vec![2])])];
        assert_eq!(verdict(&read_skew, &[1], &[2]), Some(GSingle));
        let not_repeatable = [txn([Append(X, 1)]), txn([Read(X, vec![]), Read(X, vec![1])])];
        assert_eq!(verdict(&not_repeatable, &[1], &[]), Some(GSingle));
        let long_fork = [
            txn([Append(X, 1)]),
            txn([Append(Y, 2)]),
            txn([Read(X, vec![1]), Read(Y, vec![])]),
            txn([Read(X, vec![]), Read(Y, vec![2])]),
        ];
        assert_eq!(verdict(&long_fork, &[1], &[2]), Some(GSingle));
    }

    #[test]
    fn lost_updates() {
        let history = [txn([Append(X, 1)]), txn([ReadLocked(X, vec![]), Append(X, 2)])];
        assert_eq!(verdict(&history, &[2, 1], &[]), None);
        assert_eq!(verdict(&history, &[1, 2], &[]), Some(LostUpdate));
        assert_eq!(verdict(&history, &[2], &[]), Some(LostWrite));
        let locked_skew = [
            txn([ReadLocked(X, vec![]), Append(Y, 1)]),
            txn([ReadLocked(Y, vec![]), Append(X, 2)]),
        ];
        assert_eq!(verdict(&locked_skew, &[2], &[1]), Some(LostUpdate));
    }

    #[test]
    fn stale_reads() {
        for read in [Read(X, vec![]), ReadLocked(X, vec![])] {
            assert_eq!(
                verdict(&[txn([Append(X, 1)]), afterwards(txn([read]))], &[1], &[]),
                Some(Stale)
            );
        }
    }

    #[test]
    fn damaged_lists() {
        let history = [txn([Append(X, 1)]), txn([Append(X, 2)]), txn([Read(X, vec![2])])];
        assert_eq!(verdict(&history, &[1, 2], &[]), Some(Diverged));
        assert_eq!(verdict(&history, &[2, 1, 1], &[]), Some(Garbage));
        assert_eq!(verdict(&history, &[2, 1], &[7]), Some(Garbage));
        assert_eq!(verdict(&[txn([Append(X, 1), Read(X, vec![])])], &[1], &[]), Some(OwnWrites));
        assert_eq!(verdict(&[txn([Append(X, 1), Append(X, 2)])], &[2, 1], &[]), Some(OwnWrites));
    }
}
