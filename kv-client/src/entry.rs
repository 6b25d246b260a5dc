//! What a transaction knows of one key, and means to do to it.

use bytes::Bytes;
use copra_compute::codec::operand;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Op, Value};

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
}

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
        }
    }
}

impl Entry {
    /// Whether a lock in `mode` would add nothing.
    pub fn is_held(&self, mode: LockMode) -> bool {
        match self.guard {
            Guard::Blind | Guard::Merging => false,
            Guard::Absent => true,
            Guard::Unread { .. } => matches!(self.write, Some(Write::Put(_) | Write::Delete)),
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
            Some(Write::Merge(operands)) => {
                operands.push(operand);
                return Ok(Undo::DropLastOperand);
            }
            Some(Write::Put(row)) => Write::Put(fold(Some(row), &[operand])?),
            Some(Write::Delete) => Write::Put(fold(None, &[operand])?),
            None => Write::Merge(vec![operand]),
        };
        Ok(Undo::Restore(self.write.replace(write)))
    }

    pub fn undo(&mut self, undo: &Undo) {
        match (undo, &mut self.write) {
            (Undo::Restore(earlier), write) => write.clone_from(earlier),
            (Undo::DropLastOperand, Some(Write::Merge(operands))) => drop(operands.pop()),
            (Undo::DropLastOperand, _) => unreachable!("writes are undone last first"),
        }
        if self.write.is_none() && matches!(self.guard, Guard::Absent) {
            self.guard = Guard::Blind;
        }
    }

    /// `None` if there is nothing to write or to verify.
    pub fn into_mutation(self, key: Bytes) -> Option<Mutation> {
        let (op, value) = match (self.write, &self.guard) {
            (Some(Write::Put(value)), _) => (Op::Put, value),
            (Some(Write::Delete), _) => (Op::Delete, Bytes::new()),
            (Some(Write::Merge(operands)), _) => (Op::Merge, joined(&operands)),
            (None, Guard::Locked { mode: LockMode::Shared, .. }) => (Op::Share, Bytes::new()),
            (None, Guard::Locked { .. } | Guard::Unread { .. }) => (Op::LockOnly, Bytes::new()),
            (None, _) => return None,
        };
        let (unchanged_since, must_not_exist) = match self.guard {
            Guard::Blind | Guard::Merging => (None, None),
            Guard::Absent => (None, Some(true)),
            Guard::Locked { as_of, .. } | Guard::Unread { as_of, .. } => (Some(as_of.0), None),
        };
        let op = op.into();
        Some(Mutation { key, op, value, unchanged_since, must_not_exist })
    }

    /// The mutation that leads to this state from `earlier`, once that has been staged.
    pub fn into_change_from(mut self, earlier: &Self, key: Bytes) -> Option<Mutation> {
        if let (Some(Write::Merge(all)), Some(Write::Merge(staged))) =
            (&mut self.write, &earlier.write)
        {
            all.drain(..staged.len());
        }
        if earlier.write.is_some() && matches!(self.guard, Guard::Absent) {
            self.guard = Guard::Blind;
        }
        self.into_mutation(key)
    }
}
