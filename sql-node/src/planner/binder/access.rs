//! Checks privileges on the tables and views that a statement names, as they are bound.
//!
//! A name is checked before it is looked up, so a refusal does not tell whether it exists.

use std::sync::Arc;

use copra_compute::{Coercibility, DataType, ErrorCode, Result, SqlError};
use foldhash::HashMap;

use super::Binder;
use crate::accounts::{AccountName, Privileges};
use crate::catalog::{Table, View};
use crate::parser::ast::{self, Expr};
use crate::planner::Relation;
use crate::planner::logical::ColumnId;

#[derive(Default)]
pub(super) struct Access {
    /// The statement changes its one table without reading it, so that needs no SELECT.
    is_blind: bool,
    /// The views that lead to a stored table, by the id of its first column.
    paths: HashMap<ColumnId, Vec<Arc<View>>>,
}

/// How an expression may depend on stored rows.
enum Reading<'e> {
    Column(&'e ast::ColumnName),
    /// Through a subquery, or anything else that is not known to be harmless.
    Unknown,
}

pub(super) fn of_insert(insert: &ast::Insert) -> Privileges {
    match (insert.replace, insert.on_duplicate.is_empty()) {
        (true, _) => Privileges::INSERT | Privileges::DELETE,
        (false, false) => Privileges::INSERT | Privileges::UPDATE,
        (false, true) => Privileges::INSERT,
    }
}

impl Binder<'_> {
    pub(super) fn authorize_read(&self, name: &ast::TableName) -> Result<()> {
        if self.access.is_blind && self.views.is_empty() {
            return Ok(());
        }
        self.require(&self.views, Privileges::SELECT, self.database_of(name)?, &name.name)
    }

    /// The past has no temporary tables, so the name means the shared one whatever hides it now.
    pub(super) fn authorize_past_read(&self, name: &ast::TableName) -> Result<()> {
        self.require_granted(&self.views, Privileges::SELECT, self.database_of(name)?, &name.name)
    }

    /// Notes the way to the table that is about to be given its columns.
    pub(super) fn note_path(&mut self) {
        if !self.views.is_empty() {
            self.access.paths.insert(self.columns.count(), self.views.clone());
        }
    }

    pub(super) fn authorize_insert(&self, insert: &ast::Insert) -> Result<()> {
        let name = &insert.table;
        self.require(&[], of_insert(insert), self.database_of(name)?, &name.name)?;
        let is_stored = |column: &ast::ColumnName| {
            column.table.as_ref().is_none_or(|qualifier| qualifier.name == name.name)
        };
        let mut values = insert.on_duplicate.iter().map(|assignment| &assignment.value);
        self.authorize_reading(name, values.find_map(|value| reading(value, &is_stored)))
    }

    /// Checks a single-table UPDATE or DELETE before any of it is bound.
    pub(super) fn authorize_change(
        &mut self,
        privilege: Privileges,
        rows: &ast::RowSelection,
        assignments: &[ast::Assignment],
    ) -> Result<()> {
        let (None, ast::TableRef::Named { name, .. }) = (&rows.with, &rows.from) else {
            return Ok(());
        };
        self.require(&[], privilege, self.database_of(name)?, &name.name)?;
        let found = (rows.filter.iter())
            .chain(assignments.iter().map(|assignment| &assignment.value))
            .chain(rows.order_by.iter().map(|item| &item.expr))
            .find_map(|expr| reading(expr, &|_| true));
        self.access.is_blind = found.is_none();
        self.authorize_reading(name, found)
    }

    fn authorize_reading(&self, name: &ast::TableName, found: Option<Reading>) -> Result<()> {
        let Some(found) = found else { return Ok(()) };
        let rights = self.context.rights_within(&[])?;
        let allowed = self.require(&[], Privileges::SELECT, self.database_of(name)?, &name.name);
        allowed.map_err(|error| match found {
            Reading::Column(column) => rights.denied_column(&column.name, &name.name),
            Reading::Unknown => error,
        })
    }

    /// A write through views needs its privileges at every step down to the stored table.
    pub(super) fn authorize_write(
        &self,
        needed: Privileges,
        table: &Table,
        first: ColumnId,
    ) -> Result<()> {
        let path = self.access.paths.get(&first).map_or(&[][..], Vec::as_slice);
        let views = path.iter().map(|view| (&view.database, &view.name));
        let mut steps = views.chain([(&table.database, &table.name)]).enumerate();
        steps.try_for_each(|(depth, (database, name))| {
            self.require(&path[..depth], needed, database, name)
        })
    }

    /// FOR UPDATE is for those who could change the rows, or lock the whole table.
    pub(super) fn authorize_exclusive_lock(&self, table: &Table, first: ColumnId) -> Result<()> {
        let may = |privilege: &Privileges| self.authorize_write(*privilege, table, first).is_ok();
        if [Privileges::UPDATE, Privileges::DELETE, Privileges::LOCK_TABLES].iter().any(may) {
            return Ok(());
        }
        let view = self.access.paths.get(&first).and_then(|path| path.first());
        let name = view.map_or(&table.name, |view| &view.name);
        Err(self.context.rights_within(&[])?.denied_table("SELECT with locking clause", name))
    }

    /// `CURRENT_USER()` in a view, which is the account whose privileges it runs with.
    pub(super) fn current_user(&self) -> Result<copra_compute::Expr> {
        let AccountName { user, host } = self.context.rights_within(&self.views)?.account;
        let data_type = DataType::varchar(288).with_coercibility(Coercibility::System);
        Ok(copra_compute::Expr::typed_literal(format!("{user}@{host}").into(), data_type))
    }

    /// A temporary table, or one that CREATE TABLE ... SELECT is filling, is the session's own.
    fn require(
        &self,
        views: &[Arc<View>],
        needed: Privileges,
        database: &str,
        name: &str,
    ) -> Result<()> {
        self.require_granted(views, needed, database, name).or_else(|error| {
            match views.is_empty().then(|| self.context.relation(database, name)) {
                Some(Ok(Relation::Table(table))) if table.is_private() => Ok(()),
                _ => Err(error),
            }
        })
    }

    /// A refusal inside a view does not name what the view hides.
    fn require_granted(
        &self,
        views: &[Arc<View>],
        needed: Privileges,
        database: &str,
        name: &str,
    ) -> Result<()> {
        let allowed = self.context.rights_within(views)?.require_on_table(needed, database, name);
        allowed.map_err(|error| match views.first() {
            None => error,
            Some(view) => {
                let message = format!(
                    "View '{}.{}' references invalid table(s) or column(s) or function(s) or \
                     definer/invoker of view lack rights to use them",
                    view.database, view.name
                );
                SqlError::new(ErrorCode::ViewInvalid, message)
            }
        })
    }
}

fn reading<'e>(
    expr: &'e Expr,
    is_stored: &dyn Fn(&ast::ColumnName) -> bool,
) -> Option<Reading<'e>> {
    let of = |operand: &'e Expr| reading(operand, is_stored);
    match expr {
        Expr::Column(column) => is_stored(column).then_some(Reading::Column(column)),
        Expr::Literal(_)
        | Expr::Parameter(_)
        | Expr::Variable(_)
        | Expr::Default(_)
        | Expr::Inserted(_) => None,
        Expr::Not(value) | Expr::Cast { value, .. } | Expr::Collate { value, .. } => of(value),
        Expr::And(all) | Expr::Or(all) | Expr::Row(all) | Expr::Operator { args: all, .. } => {
            all.iter().find_map(of)
        }
        Expr::Compare { left, right, .. } => of(left).or_else(|| of(right)),
        Expr::Between { value, low, high } => of(value).or_else(|| of(low)).or_else(|| of(high)),
        Expr::InList { value, list } => of(value).or_else(|| list.iter().find_map(of)),
        Expr::Call(call) if call.over.is_none() && call.order_by.is_empty() => {
            call.args.iter().find_map(of)
        }
        _ => Some(Reading::Unknown),
    }
}
