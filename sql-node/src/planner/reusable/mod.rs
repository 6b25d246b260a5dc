//! What one execution of a statement over one table can leave for the next.
//!
//! No value is ever patched into a finished plan, because a value decides types, casts, key ranges
//! and the best index. The statement is cut in two instead:
//!
//! | Part | Each execution |
//! |---|---|
//! | Names, privileges, result columns, the rewritten operators, a table's CHECKs and defaults | kept |
//! | The WHERE clause, and the values of SET and VALUES | bound again, by the same code as ever |
//! | The choice of a key and its ranges | made again; for a whole primary key that is only encoding it |
//!
//! So the plan is the one that [`plan`](super::plan()) would make. A parameter in the kept part, as in
//! `LIMIT ?`, must have the same value each time, and a statement whose kept part reads the clock or
//! the session is not reusable. The caller makes sure that the catalog, the current database and the
//! session's settings are the same.

mod recorder;
mod rows;

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{Expr, Value};

use self::recorder::Recorder;
use self::rows::{Rows, scan_of};
use super::binder::Binder;
use super::plan::{InsertRows, OnConflict, Operator, Source, WrittenTable};
use super::{Context, Planned, bind_query, bind_write, finish, write_plan};
use crate::catalog::Table;
use crate::parser::{Statement, ast};
use crate::session::ResultColumn;

/// Generous sizes, by which a cache counts its memory.
const EXPR_NODE_BYTES: usize = 256;
const TABLE_COLUMN_BYTES: usize = 256;
const RESULT_COLUMN_BYTES: usize = 512;
/// Expressions share subtrees, so a short text can have more nodes than are worth walking.
const MAX_EXPR_NODES: u32 = 4096;

pub struct Reusable {
    source: Source,
    /// Which of the table's keys the snapshot could read.
    readable: Vec<bool>,
    /// The parameters that the kept part depends on.
    pinned: Vec<(usize, Expr)>,
    /// `None` for an INSERT.
    rows: Option<Rows>,
    /// Without its values. `None` for a query.
    write: Option<Operator>,
    columns: Arc<[ResultColumn]>,
    into: Vec<String>,
    bytes: usize,
}

impl Reusable {
    /// Whether the statement has a form that may be reusable.
    pub fn suits(statement: &Statement) -> bool {
        let is_one_table = |with: &Option<ast::With>, from: Option<&ast::TableRef>| {
            with.is_none() && matches!(from, Some(ast::TableRef::Named { .. }))
        };
        match statement {
            Statement::Query(query) => match &query.body {
                ast::QueryBody::Select(select) => {
                    is_one_table(&query.with, select.from.as_ref())
                        && !select.options.counts_found_rows
                }
                _ => false,
            },
            Statement::Update(update) => is_one_table(&update.rows.with, Some(&update.rows.from)),
            Statement::Delete(delete) => is_one_table(&delete.rows.with, Some(&delete.rows.from)),
            Statement::Insert(insert) => matches!(
                insert.source,
                ast::InsertSource::Literals { .. } | ast::InsertSource::Rows(_)
            ),
            Statement::Command(_) => false,
        }
    }

    /// `None` if the statement is not reusable, or fails with these parameters.
    pub fn new(statement: &Statement, session: &dyn Context) -> Option<Self> {
        if !Self::suits(statement) {
            return None;
        }
        let context = &Recorder::new(session);
        let (input, mut write, binder, columns, into) = match statement {
            Statement::Query(query) => {
                let (relation, binder) = bind_query(query, context).ok()?;
                let (output, columns): (Vec<_>, Vec<_>) =
                    relation.fields.into_iter().map(|field| (field.id, field.column)).unzip();
                (Some((relation.node, output)), None, binder, columns, query.into.clone())
            }
            _ => {
                let (write, binder) =
                    Binder::settled(context, |binder| bind_write(statement, binder)).ok()?;
                write.subqueries.is_empty().then_some(())?;
                (write.input, Some(write.operator), binder, Vec::new(), Vec::new())
            }
        };
        let source = match (&write, &input) {
            (Some(Operator::Insert(insert)), None) => {
                let table = insert.target.table.clone();
                Source { alias: table.name.as_str().into(), table, past: None }
            }
            (Some(Operator::Insert(_)), Some(_)) | (_, None) => return None,
            (_, Some((node, _))) => scan_of(node)?.source.clone(),
        };

        // What the whole asked for, and the changing parts did not, is built into the kept part.
        let whole = context.take();
        let rebound = Binder::again(context, statement, &source, write.as_mut())?;
        let changing = context.take();
        if (whole.session_values, whole.warnings) != (changing.session_values, changing.warnings) {
            return None;
        }
        let pinned = whole.parameters.difference(&changing.parameters);
        let pinned: Vec<_> =
            pinned.map(|&index| Some((index, context.parameter(index)?))).collect::<Option<_>>()?;

        let rows = match input {
            Some((node, output)) => Some(Rows::new(node, output, binder, rebound, context.eval())?),
            None => None,
        };
        let table = &source.table;
        let bytes = size_of::<Self>()
            + write.as_mut().map_or(Some(0), forget_values)?
            + kept_bytes(pinned.iter().map(|(_, value)| value))?
            + rows.as_ref().map_or(0, |rows| rows.bytes)
            + (table.columns.len() + table.indexes.len()) * TABLE_COLUMN_BYTES
            + columns.len() * RESULT_COLUMN_BYTES;
        let readable = readable_keys(table, session).collect();
        Some(Self { source, readable, pinned, rows, write, columns: columns.into(), into, bytes })
    }

    /// The plan for this execution of the statement that it was made from. With `None`, plan it
    /// afresh, and forget any warnings from here.
    pub fn plan(&self, statement: &Statement, context: &dyn Context) -> Option<Planned> {
        let is_same = |(index, value): &(usize, Expr)| {
            context.parameter(*index).is_some_and(|given| given == *value)
        };
        let readable = readable_keys(self.table(), context);
        if !(self.pinned.iter().all(is_same) && readable.eq(self.readable.iter().copied())) {
            return None;
        }
        let mut write = self.write.clone();
        let rebound = Binder::again(context, statement, &self.source, write.as_mut())?;
        let input = match &self.rows {
            Some(rows) => Some(rows.plan(rebound, context)?),
            None => None,
        };
        let plan = match write {
            Some(write) => write_plan(write, input),
            None => input?,
        };
        let operators = self.rows.as_ref().map_or(0, |rows| rows.operators);
        Some(Planned { into: self.into.clone(), ..finish(plan, self.columns.clone(), operators) })
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.source.table
    }

    /// At least the memory that it holds, the table's definition aside.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn readable_keys(table: &Table, context: &dyn Context) -> impl Iterator<Item = bool> {
    std::iter::once(&table.primary_key).chain(&table.indexes).map(|key| context.can_read(key))
}

/// Drops what each execution binds for itself, and returns the size of the rest. `None` if the
/// statement assigns variables, whose types are settled only by binding all of it.
fn forget_values(write: &mut Operator) -> Option<usize> {
    let targets = match write {
        Operator::Update(update) => &mut update.targets,
        Operator::Delete(delete) => &mut delete.targets,
        Operator::Insert(insert) => {
            let rows = std::mem::replace(&mut insert.rows, InsertRows::Exprs(Vec::new()));
            if matches!(rows, InsertRows::Exprs(rows) if rows.iter().flatten().flatten().any(Expr::is_stateful))
            {
                return None;
            }
            let updates = match &insert.on_conflict {
                OnConflict::Update(assignments) => &assignments[..],
                OnConflict::Fail | OnConflict::Replace => &[],
            };
            let updates = updates.iter().map(|assignment| &assignment.value);
            return kept_bytes(updates.chain(definition_exprs(&insert.target)));
        }
        _ => return None,
    };
    let [target] = &mut targets[..] else { return None };
    target.conditions.iter_mut().for_each(|conditions| *conditions = Vec::new());
    for assignment in &mut target.assignments {
        if std::mem::replace(&mut assignment.value, Expr::null()).is_stateful() {
            return None;
        }
    }
    let values = target.assignments.iter().map(|assignment| &assignment.value);
    kept_bytes(values.chain(definition_exprs(&target.table)))
}

fn definition_exprs(table: &WrittenTable) -> impl Iterator<Item = &Expr> {
    let computed = table.default_exprs.iter().chain(&table.generated).map(|(_, expr)| expr);
    computed.chain(table.checks.iter().map(|(_, condition)| condition))
}

/// A string may be a slice of a far longer one, all of which it would keep in memory uncounted.
fn with_own_strings(expr: &Expr) -> Expr {
    match expr.as_literal().and_then(Value::as_bytes) {
        Some(text) => Expr::typed_literal(Bytes::copy_from_slice(text).into(), expr.ty().clone()),
        None => expr.with_args(expr.args().iter().map(with_own_strings).collect()),
    }
}

/// The size of expressions that executions will share. `None` if they cannot: one assigns a
/// variable, is a `RAND(seed)`, which remembers how far it has got, or is a regular expression,
/// which keeps up to megabytes once it has been compiled.
fn kept_bytes<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Option<usize> {
    let bytes = |expr: &Expr| {
        let is_seeded = matches!(expr.as_call(), Some(("rand", [_])));
        let is_regex = expr.as_call().is_some_and(|(name, _)| name.starts_with("regexp_"));
        if is_seeded || is_regex || expr.is_stateful() || expr.size() > MAX_EXPR_NODES {
            return None;
        }
        let text = expr.as_literal().and_then(Value::as_bytes).map_or(0, <[u8]>::len);
        Some(EXPR_NODE_BYTES + text + kept_bytes(expr.args().iter())?)
    };
    exprs.into_iter().map(bytes).sum()
}
