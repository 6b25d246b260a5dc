//! `table AS OF TIMESTAMP time`.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};

use super::scope::{Scope, Slot, TableColumns};
use super::{Binder, Field};
use crate::parser::ast;
use crate::planner::logical::{Node, Op};

impl Binder<'_> {
    /// The table is a derived one in the scope, so that it can be neither written nor locked.
    pub(super) fn past_table(
        &mut self,
        name: &ast::TableName,
        alias: Arc<str>,
        hints: &[ast::IndexHint],
        time: &ast::Expr,
    ) -> Result<(Node, Scope)> {
        self.authorize_past_read(name)?;
        let time = Binder::new(self.context).standalone_expr(time, None)?;
        if !time.is_constant() {
            let message = "The time of AS OF TIMESTAMP must be constant";
            return Err(SqlError::new(ErrorCode::WrongArguments, message));
        }
        let (table, past) = self.context.past_table(self.database_of(name)?, &name.name, &time)?;
        let (database, first) = (Some(table.database.clone()), self.columns.count());
        let (mut node, scope) = self.scan(table, alias.clone(), hints)?;
        if let Op::Scan(scan) = &mut node.op {
            scan.source.past = past;
        }
        let field = |&slot: &Slot| Field {
            id: first + slot.column,
            column: scope.item(slot, scope.name(slot).to_owned()).column,
        };
        let fields = scope.visible.iter().map(field).collect();
        Ok((node, Scope::of(alias, TableColumns::Derived { database, fields })))
    }
}
