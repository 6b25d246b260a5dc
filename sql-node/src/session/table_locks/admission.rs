//! Which statements a table lock lets through.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};

use super::{HeldLock, Name, covered, excludes, name_of, require_stored};
use crate::catalog::{Catalog, Relation, Table, TableLock};
use crate::ddl::qualify;
use crate::ddl::syntax::Ddl;
use crate::executor::linked_tables;
use crate::parser::ast::TableName;
use crate::planner::plan::Plan;
use crate::session::Session;
use crate::session::write::{locks_exclusively, written_tables};

impl Session {
    /// Checks a statement against the session's lock, and returns any other that it must wait for.
    pub(in crate::session) fn check_table_locks(
        &self,
        named: &[Arc<Table>],
        plan: &Plan,
    ) -> Result<Option<Arc<TableLock>>> {
        let catalog = self.node.catalog().cached();
        if named.is_empty() || (self.table_lock.is_none() && catalog.table_locks().next().is_none())
        {
            return Ok(None);
        }
        let targets = written_tables(plan);
        let is_for_update = targets.is_empty() && locks_exclusively(plan);
        let is_written = |table: &Table| is_for_update || targets.iter().any(|t| t.id == table.id);
        let shared = named.iter().filter(|table| !table.is_private());
        let mut uses: Vec<_> = shared.map(|table| (name_of(table), is_written(table))).collect();
        self.check_own_lock(&catalog, &uses)?;

        // The node's own reads, such as those of ANALYZE, may be for the lock's holder.
        uses.retain(|&(_, write)| write || self.state.connection_id != 0);
        let linked = linked_tables(&targets, false, &catalog);
        let cascaded = linked.iter().filter(|child| {
            let mut keys = child.foreign_keys.iter();
            keys.any(|key| key.on_delete.changes_children() || key.on_update.changes_children())
        });
        uses.extend(cascaded.map(|child| (name_of(child), true)));
        for other in self.locks_in_the_way(&catalog, &uses) {
            let Some(open) = &self.transaction else { return Ok(Some(other)) };
            let tables = covered(&other, &catalog);
            if other.pending && tables.iter().any(|table| open.holds(table)) {
                continue;
            }
            // Those writes can never commit now, and the holder may need their rows.
            if tables.iter().any(|table| open.has_written(table.id)) {
                let message = "Deadlock found when trying to get lock; try restarting transaction";
                return Err(SqlError::new(ErrorCode::LockDeadlock, message));
            }
            return Ok(Some(other));
        }
        Ok(None)
    }

    /// A schema change counts as a write to all that it names.
    pub(in crate::session) async fn respect_table_locks(&mut self, ddl: &Ddl) -> Result<()> {
        loop {
            let catalog = self.node.catalog().latest().await?;
            if self.table_lock.is_none() && catalog.table_locks().next().is_none() {
                return Ok(());
            }
            let changed =
                changed_names(ddl, &self.own_view(&catalog), self.state.database.as_deref())?;
            let uses: Vec<_> = changed.into_iter().map(|name| (name, true)).collect();
            self.check_own_lock(&catalog, &uses)?;
            let other = self.locks_in_the_way(&catalog, &uses).into_iter().next();
            match other {
                Some(other) => self.wait_for_lock(&other).await?,
                None => return Ok(()),
            }
        }
    }

    /// Each use is of a table, and says whether it writes.
    fn locks_in_the_way(&self, catalog: &Catalog, uses: &[(Name, bool)]) -> Vec<Arc<TableLock>> {
        let own = self.table_lock.as_ref().map(|held| held.lock.id);
        let others = catalog.table_locks().filter(|lock| Some(lock.id) != own);
        others
            .filter(|lock| uses.iter().any(|(name, write)| excludes(lock, name, *write)))
            .cloned()
            .collect()
    }

    fn check_own_lock(&self, catalog: &Catalog, uses: &[(Name, bool)]) -> Result<()> {
        let Some(HeldLock { lock, .. }) = &self.table_lock else { return Ok(()) };
        require_stored(lock, catalog)?;
        for (name, write) in uses.iter().filter(|(name, _)| !lock.write.contains(name)) {
            let table = &name.1;
            let (code, message) = match (lock.all, lock.read.contains(name), write) {
                (true, _, false) | (_, true, false) => continue,
                (true, _, true) => (
                    ErrorCode::CantUpdateWithReadLock,
                    "Can't execute the query because you have a conflicting read lock".to_owned(),
                ),
                (_, true, true) => (
                    ErrorCode::TableNotLockedForWrite,
                    format!("Table '{table}' was locked with a READ lock and can't be updated"),
                ),
                (_, false, _) => (
                    ErrorCode::TableNotLocked,
                    format!("Table '{table}' was not locked with LOCK TABLES"),
                ),
            };
            return Err(SqlError::new(code, message));
        }
        Ok(())
    }
}

fn changed_names(ddl: &Ddl, catalog: &Catalog, current: Option<&str>) -> Result<Vec<Name>> {
    let is_shared = |name: &&TableName| {
        let table = qualify(name, current).ok().and_then(|(db, name)| catalog.table(&db, &name));
        table.is_none_or(|table| !table.is_private())
    };
    let names = match ddl {
        Ddl::CreateDatabase { .. } | Ddl::AlterDatabase { .. } => Vec::new(),
        Ddl::DropTemporaryTables { .. } | Ddl::CreateTableLike { temporary: true, .. } => {
            Vec::new()
        }
        Ddl::CreateTable(create) if create.temporary => Vec::new(),
        Ddl::DropDatabase { name, .. } => {
            let names = catalog.relations_in(name).into_iter().map(Relation::full_name);
            return Ok(names.map(|(database, name)| (database.into(), name.into())).collect());
        }
        Ddl::CreateTable(create) => vec![&create.name],
        Ddl::CreateView(create) => vec![&create.name],
        Ddl::CreateTableLike { name, .. } => vec![name],
        Ddl::Truncate(name) | Ddl::AlterTable { name, .. } => {
            [name].into_iter().filter(is_shared).collect()
        }
        Ddl::DropTables { names, .. } => names.iter().filter(is_shared).collect(),
        Ddl::DropViews { names, .. } => names.iter().collect(),
        Ddl::Rename(pairs) => pairs.iter().map(|(from, _)| from).collect(),
    };
    names.into_iter().map(|name| qualify(name, current)).collect()
}
