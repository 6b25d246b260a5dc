//! FOR UPDATE and FOR SHARE.

use copra_compute::{ErrorCode, Result, SqlError};

use super::Binder;
use super::scope::TableColumns;
use super::updatable::Base;
use crate::parser::ast::{self, LockWait};
use crate::planner::logical::{Node, Op};
use crate::planner::plan::{LockedTable, SelectLock};

impl Binder<'_> {
    /// Binds the locking clauses of the block whose tables are `from`.
    pub(super) fn locks(
        &mut self,
        from: &mut Node,
        locks: &[ast::Lock],
    ) -> Result<Vec<SelectLock>> {
        let mut bound = Vec::new();
        for ast::Lock { exclusive, of, wait } in locks {
            let mut tables = self.block().scope.tables.clone();
            if let Some(name) =
                of.iter().find(|name| !tables.iter().any(|table| table.is_called(name)))
            {
                return Err(SqlError::new(
                    ErrorCode::UnresolvedTableLock,
                    format!("Unresolved table name `{}` in locking clause.", name.name),
                ));
            }
            tables.retain(|table| of.is_empty() || of.iter().any(|name| table.is_called(name)));
            let mut bases = Vec::new();
            for table in tables {
                match table.columns {
                    TableColumns::Stored { table, first } => bases.push(Base { table, first }),
                    TableColumns::Derived { database: Some(_), fields } => {
                        let what = "locking rows that are computed, or are of the past";
                        let behind = self.look_behind(from, &fields);
                        bases.extend(behind.ok_or_else(|| SqlError::unsupported(what))?.bases);
                    }
                    // As in MySQL, a derived table is locked only by a clause of its own.
                    TableColumns::Derived { .. } => {}
                }
            }
            for base in bases.iter().filter(|_| *exclusive) {
                self.authorize_exclusive_lock(&base.table, base.first)?;
            }
            if !bases.is_empty() {
                let tables = bases.into_iter().map(locked_table).collect();
                bound.push(SelectLock { tables, exclusive: *exclusive, wait: *wait, rows: None });
            }
        }
        Ok(bound)
    }

    /// Locks only the rows that the limit lets through. A row that is skipped must not count
    /// towards the limit, so those locks go under it.
    pub(super) fn limit_and_lock(
        &mut self,
        node: Node,
        limit: Option<&ast::Limit>,
        locks: Vec<SelectLock>,
    ) -> Result<Node> {
        let (skipping, waiting): (Vec<_>, Vec<_>) =
            locks.into_iter().partition(|lock| lock.wait == LockWait::SkipLocked);
        let rows = match self.limit(Node::one_row(), limit.filter(|_| !skipping.is_empty()))?.op {
            Op::Limit { offset, count } => Some(offset.saturating_add(count)),
            _ => None,
        };
        let skipping = skipping.into_iter().map(|lock| SelectLock { rows, ..lock });
        let node = self.limit(with_locks(node, skipping), limit)?;
        Ok(with_locks(node, waiting))
    }
}

pub(super) fn with_locks(node: Node, locks: impl IntoIterator<Item = SelectLock>) -> Node {
    locks.into_iter().fold(node, |node, lock| node.then(Op::Lock(lock)))
}

fn locked_table(Base { table, first }: Base) -> LockedTable {
    let key = table.primary_key.parts.iter().map(|part| first + part.column).collect();
    LockedTable { table, key }
}
