//! What a transaction knows of one key, and means to do to it.

use bytes::Bytes;
use copra_compute::codec::operand;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Op, Value};

use crate::commit::PREWRITE_BYTES;
use crate::{KvError, LockMode, LockedRow, Result};

#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub guard: Guard,
    pub write: Option<Write>,
}

/// What the commit must verify about a key.
#[derive(Clone, Default)]
pub(crate) enum Guard {
    /// Nothing: another key's lock protects it, or it is merged.
    #[default]
    Blind,
    /// Nothing, but a merge lock is held.
    Merging,
    Absent,
    Locked {
        mode: LockMode,
        as_of: Timestamp,
        stored: Value,
    },
    /// Locked exclusively, but not read.
    Unread {
        as_of: Timestamp,
        /// What [`Transaction::lock_unread`](crate::Transaction::lock_unread) learnt.
        newest_change: Timestamp,
    },
}

#[derive(Clone)]
pub(crate) enum Write {
    Put(Bytes),
    Delete,
    /// Oldest first, and never empty.
    Merge(Vec<Bytes>),
    /// Folding each operand as it came would copy a growing row every time.
    PutThenMerge(Bytes, Vec<Bytes>),
}

/// Sorted mutations to be staged in turn.
pub(crate) type Steps = Vec<Vec<Mutation>>;

/// How to take back one write.
pub(crate) enum Undo {
    Restore(Option<Write>),
    DropLastOperand,
}

fn joined(operands: &[Bytes]) -> Bytes {
    match operands {
        [only] => only.clone(),
        several => several.concat().into(),
    }
}

/// Takes from the front as many as one call carries, and at least one.
fn take_operands(operands: &mut &[Bytes]) -> Bytes {
    let mut bytes = 0;
    let fitting = operands.iter().take_while(|operand| {
        bytes += operand.len();
        bytes <= PREWRITE_BYTES
    });
    let taken;
    (taken, *operands) = operands.split_at(fitting.count().max(1));
    joined(taken)
}

fn fold(base: Option<&Bytes>, operands: &[Bytes]) -> Result<Bytes> {
    let mut row = Vec::new();
    operand::fold(base.map(|base| &base[..]), &joined(operands), &mut row)
        .map_err(|error| KvError::Failed(error.to_string()))?;
    Ok(row.into())
}

impl Write {
    /// The row that it makes of `base`.
    pub fn onto(&self, base: Option<&Bytes>) -> Result<Option<Bytes>> {
        match self {
            Self::Put(value) => Ok(Some(value.clone())),
            Self::Delete => Ok(None),
            Self::Merge(operands) => fold(base, operands).map(Some),
            Self::PutThenMerge(row, operands) => fold(Some(row), operands).map(Some),
        }
    }
}

impl Entry {
    /// Whether a lock in `mode` would add nothing.
    pub fn is_held(&self, mode: LockMode) -> bool {
        match self.guard {
            Guard::Blind | Guard::Merging => false,
            Guard::Absent => true,
            Guard::Unread { .. } => !matches!(self.write, None | Some(Write::Merge(_))),
            Guard::Locked { mode: held, .. } => held == LockMode::Exclusive || held == mode,
        }
    }

    /// The row as the transaction sees it. The entry must be held.
    pub fn row(&self) -> Result<LockedRow> {
        let (stored, committed) = match &self.guard {
            Guard::Locked { stored, .. } => (stored.value.as_ref(), stored.commit_ts),
            _ => (None, Timestamp::ZERO),
        };
        let (value, commit_ts) = match &self.write {
            None => (stored.cloned(), committed),
            Some(merge @ Write::Merge(_)) => (merge.onto(stored)?, committed),
            Some(write) => (write.onto(stored)?, Timestamp::ZERO),
        };
        Ok(LockedRow { value, commit_ts })
    }

    pub fn is_known_to_exist(&self) -> bool {
        match (&self.write, &self.guard) {
            (Some(write), _) => !matches!(write, Write::Delete),
            (None, Guard::Locked { stored, .. }) => stored.value.is_some(),
            (None, guard) => matches!(guard, Guard::Unread { .. }),
        }
    }

    pub fn merge(&mut self, operand: Bytes) -> Result<Undo> {
        let write = match &mut self.write {
            Some(Write::Merge(operands) | Write::PutThenMerge(_, operands)) => {
                operands.push(operand);
                return Ok(Undo::DropLastOperand);
            }
            Some(Write::Put(row)) => Write::PutThenMerge(row.clone(), vec![operand]),
            Some(Write::Delete) => Write::Put(fold(None, &[operand])?),
            None => Write::Merge(vec![operand]),
        };
        Ok(Undo::Restore(self.write.replace(write)))
    }

    pub fn undo(&mut self, undo: &Undo) {
        match (undo, &mut self.write) {
            (Undo::Restore(earlier), write) => write.clone_from(earlier),
            (
                Undo::DropLastOperand,
                Some(Write::Merge(operands) | Write::PutThenMerge(_, operands)),
            ) => drop(operands.pop()),
            (Undo::DropLastOperand, _) => unreachable!("writes are undone last first"),
        }
        if self.write.is_none() && matches!(self.guard, Guard::Absent) {
            self.guard = Guard::Blind;
        }
    }

    /// The one mutation of a commit. `None` if there is nothing to write or to verify.
    pub fn into_mutation(self, key: Bytes) -> Result<Option<Mutation>> {
        let write = self.write.map(|write| -> Result<_> {
            Ok(match write {
                Write::Put(row) => (Op::Put, row),
                Write::Delete => (Op::Delete, Bytes::new()),
                Write::Merge(operands) => (Op::Merge, joined(&operands)),
                Write::PutThenMerge(row, operands) => (Op::Put, fold(Some(&row), &operands)?),
            })
        });
        Ok(self.guard.mutation(key, write.transpose()?))
    }

    /// Adds its mutations to `steps`, one to each from the first. The size limit is on each operand,
    /// so together they may need several log entries.
    pub fn add_to(&self, steps: &mut Steps, key: &Bytes) {
        let mut rest = match &self.write {
            Some(Write::Merge(operands) | Write::PutThenMerge(_, operands)) => &operands[..],
            _ => &[],
        };
        let write = self.write.as_ref().map(|write| match write {
            Write::Put(row) | Write::PutThenMerge(row, _) => (Op::Put, row.clone()),
            Write::Delete => (Op::Delete, Bytes::new()),
            Write::Merge(_) => (Op::Merge, take_operands(&mut rest)),
        });
        let first = self.guard.mutation(key.clone(), write);
        let later = std::iter::from_fn(|| {
            let write = (!rest.is_empty()).then(|| (Op::Merge, take_operands(&mut rest)));
            Guard::Blind.mutation(key.clone(), write)
        });
        for (position, mutation) in first.into_iter().chain(later).enumerate() {
            match steps.get_mut(position) {
                Some(step) => step.push(mutation),
                None => steps.push(vec![mutation]),
            }
        }
    }

    /// What leads to this state from `earlier`, once that has been staged.
    pub fn into_change_from(mut self, earlier: &Self) -> Self {
        if let (Some(Write::Merge(all)), Some(Write::Merge(staged))) =
            (&mut self.write, &earlier.write)
        {
            all.drain(..staged.len());
        }
        if earlier.write.is_some() && matches!(self.guard, Guard::Absent) {
            self.guard = Guard::Blind;
        }
        self
    }
}

impl Guard {
    /// `None` if there is nothing to write or to verify.
    pub fn mutation(&self, key: Bytes, write: Option<(Op, Bytes)>) -> Option<Mutation> {
        let (op, value) = match (write, self) {
            (Some(write), _) => write,
            (None, Self::Locked { mode: LockMode::Shared, .. }) => (Op::Share, Bytes::new()),
            (None, Self::Locked { .. } | Self::Unread { .. }) => (Op::LockOnly, Bytes::new()),
            (None, _) => return None,
        };
        let (unchanged_since, must_not_exist) = match self {
            Self::Blind | Self::Merging => (None, None),
            Self::Absent => (None, Some(true)),
            Self::Locked { as_of, .. } | Self::Unread { as_of, .. } => (Some(as_of.0), None),
        };
        let op = op.into();
        Some(Mutation { key, op, value, unchanged_since, must_not_exist })
    }
}
