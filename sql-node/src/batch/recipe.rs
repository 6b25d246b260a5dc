//! The statements of a job, and the rules that make its pages touch each row once.

use std::sync::Arc;

use copra_compute::operators::AggregateFunction;
use copra_compute::{DataType, ErrorCode, Result, SqlError, TypeKind};

use super::record::Job;
use super::{Batch, refusal};
use crate::catalog::{Catalog, ColumnId, ROW_ID_REFERENCE, ReferentialAction, Table, same_name};
use crate::ddl::{qualify, widens};
use crate::parser::Statement;
use crate::parser::ast::{
    ColumnName, Expr, Insert, InsertSource, OrderItem, Query, QueryBody, RowSelection, Select,
    SelectItem, TableName, TableRef,
};

pub struct Recipe {
    pub table: Arc<Table>,
    pub column: ColumnId,
    pub data_type: DataType,
    /// It inserts into the paged table, so the new rows need ids above every page.
    pub adds_rows: bool,
    /// No key starts with the paging column, so every page scans the table.
    pub is_unindexed: bool,
    /// Gives the paging column of every row, in order.
    pub bounds: Statement,
    /// Runs a page. Its first and last values are two more parameters, after the statement's own.
    pub page: Statement,
    pub null_page: Statement,
}

/// A stored table of the FROM clause, and how a column names it.
struct Source {
    name: TableName,
    table: Arc<Table>,
}

impl Source {
    fn is_called(&self, name: &TableName) -> bool {
        let is_own = |database: &String| *database == self.table.database;
        self.name.name == name.name && name.database.as_ref().is_none_or(is_own)
    }

    fn position(&self, column: &ColumnName) -> Option<usize> {
        let is_own = column.table.as_ref().is_none_or(|table| self.is_called(table));
        self.table.column_position(&column.name).filter(|_| is_own)
    }
}

impl Recipe {
    /// The binder must have accepted the statement, which has this many `parameters`.
    pub fn of(
        batch: &Batch,
        parameters: usize,
        catalog: &Catalog,
        database: Option<&str>,
    ) -> Result<Self> {
        let rows = row_selection(&batch.statement)?;
        let mut sources = Vec::new();
        add_sources(&rows.from, &rows, catalog, database, &mut sources)?;
        let (source, position) = paging_column(batch.column.as_ref(), &rows.from, &sources)?;
        let (table, definition) = (&source.table, &source.table.columns[position]);
        let data_type = definition.data_type.clone().with_nullable(true);
        if matches!(data_type.kind, TypeKind::Enum | TypeKind::Set | TypeKind::Bit | TypeKind::Json)
        {
            return Err(refusal(format!("cannot page on a column of type {}", data_type.name())));
        }
        let other_table = || refusal("can change only the table of its paging column");
        let moves = || refusal(format!("cannot update its paging column '{}'", definition.name));
        let mut adds_rows = false;
        match &batch.statement {
            Statement::Update(update) => {
                for assignment in &update.assignments {
                    if source.position(&assignment.column).ok_or_else(other_table)? == position {
                        return Err(moves());
                    }
                }
                if definition.on_update_now || definition.generated.is_some() {
                    return Err(moves());
                }
            }
            Statement::Delete(delete) if !delete.targets.iter().all(|t| source.is_called(t)) => {
                return Err(other_table());
            }
            Statement::Delete(_) if cascades_to(table, position, table, catalog) => {
                return Err(moves());
            }
            Statement::Insert(insert) => {
                let (database, name) = qualify(&insert.table, database)?;
                let target = catalog.require_table(&database, &name)?;
                let is_read = |read: &&Source| read.table.id == target.id;
                let read = sources.iter().filter(is_read).count();
                if read
                    > usize::from(
                        target.id == table.id && adds_past_the_end(insert, table, position),
                    )
                {
                    return Err(refusal("cannot insert rows that a later page would read"));
                }
                let changes_rows = insert.replace || !insert.on_duplicate.is_empty();
                if changes_rows && cascades_to(table, position, &target, catalog) {
                    return Err(moves());
                }
                adds_rows = target.id == table.id;
            }
            _ => {}
        }

        let name = if definition.hidden { ROW_ID_REFERENCE } else { &definition.name };
        let column =
            Expr::Column(ColumnName { table: Some(source.name.clone()), name: name.into() });
        let within = Expr::Between {
            value: Box::new(column.clone()),
            low: Box::new(Expr::Parameter(parameters)),
            high: Box::new(Expr::Parameter(parameters + 1)),
        };
        let is_null = Expr::Operator { name: "isnull", args: vec![column.clone()] };
        Ok(Self {
            table: table.clone(),
            is_unindexed: !definition.hidden && table.key_starting_with(&[position]).is_none(),
            column: definition.id,
            data_type,
            adds_rows,
            bounds: ordered_values(column, rows),
            page: restricted(&batch.statement, within),
            null_page: restricted(&batch.statement, is_null),
        })
    }

    /// Fails if a schema change has made the job's pages mean other rows.
    pub fn require_fit(&self, job: &Job) -> Result<()> {
        let fault = if self.table.created_ms != job.table_created_ms {
            "has been replaced by another"
        } else if self.column != job.column || !widens(&job.data_type, &self.data_type) {
            "has had its paging column changed"
        } else {
            return Ok(());
        };
        let message = format!("The table of batch job {} {fault}", job.id);
        Err(SqlError::new(ErrorCode::TableDefChanged, message))
    }
}

/// Whether the action of a foreign key can change the paging column when rows of `target` go or
/// change. As in InnoDB, an update never cascades from a table to itself.
fn cascades_to(paged: &Table, position: usize, target: &Arc<Table>, catalog: &Catalog) -> bool {
    let (mut written, mut next) = (vec![target.clone()], 0);
    while let Some(parent) = written.get(next).cloned() {
        next += 1;
        for link in catalog.references_to(&parent) {
            let (key, child) = (link.key(), &link.child);
            let updates = key.on_delete == ReferentialAction::SetNull
                || (key.on_update.changes_children() && child.id != parent.id);
            if updates && child.id == paged.id && key.columns.contains(&position) {
                return true;
            }
            let writes = updates || key.on_delete.changes_children();
            if writes && written.iter().all(|table| table.id != child.id) {
                written.push(child.clone());
            }
        }
    }
    false
}

/// The clauses that choose the statement's rows, if pages of them add up to the whole.
fn row_selection(statement: &Statement) -> Result<RowSelection> {
    let not_plain = || refusal("takes UPDATE, DELETE, or INSERT with a plain SELECT from tables");
    let rows = match statement {
        Statement::Update(update) => update.rows.clone(),
        Statement::Delete(delete) => delete.rows.clone(),
        Statement::Insert(insert) => {
            let InsertSource::Query(query) = &insert.source else { return Err(not_plain()) };
            let QueryBody::Select(select) = &query.body else { return Err(not_plain()) };
            let combines = |item: &SelectItem| matches!(item, SelectItem::Expr { expr, .. } if combines_rows(expr));
            let is_grouped = !select.group_by.is_empty() || select.having.is_some();
            if select.distinct || is_grouped || select.items.iter().any(combines) {
                return Err(refusal("cannot page a query with DISTINCT, groups or windows"));
            }
            RowSelection {
                with: query.with.clone(),
                from: select.from.clone().ok_or_else(not_plain)?,
                filter: select.filter.clone(),
                order_by: query.order_by.clone(),
                limit: query.limit.clone(),
            }
        }
        _ => return Err(not_plain()),
    };
    if !rows.order_by.is_empty() || rows.limit.is_some() {
        return Err(refusal("cannot page a statement with its own ORDER BY or LIMIT"));
    }
    Ok(rows)
}

/// Whether the expression has an aggregate or window function outside its subqueries.
fn combines_rows(expr: &Expr) -> bool {
    match expr {
        Expr::Call(call) => {
            call.over.is_some()
                || AggregateFunction::from_name(&call.name).is_some()
                || call.args.iter().any(combines_rows)
        }
        Expr::And(args) | Expr::Or(args) | Expr::Row(args) | Expr::Operator { args, .. } => {
            args.iter().any(combines_rows)
        }
        Expr::Not(value) | Expr::Assign { value, .. } | Expr::Any { value, .. } => {
            combines_rows(value)
        }
        Expr::Cast { value, .. } | Expr::Collate { value, .. } => combines_rows(value),
        Expr::Compare { left, right, .. } => combines_rows(left) || combines_rows(right),
        Expr::Between { value, low, high } => {
            [value, low, high].into_iter().any(|e| combines_rows(e))
        }
        Expr::InList { value, list } => combines_rows(value) || list.iter().any(combines_rows),
        Expr::Case { operand, branches, otherwise } => {
            operand.iter().chain(otherwise).any(|expr| combines_rows(expr))
                || branches.iter().any(|(when, then)| combines_rows(when) || combines_rows(then))
        }
        _ => false,
    }
}

fn add_sources(
    from: &TableRef,
    rows: &RowSelection,
    catalog: &Catalog,
    database: Option<&str>,
    sources: &mut Vec<Source>,
) -> Result<()> {
    let mut common = rows.with.iter().flat_map(|with| &with.tables);
    match from {
        // A WITH table hides a stored one of its name.
        TableRef::Named { name, .. }
            if name.database.is_none() && common.any(|table| table.name == name.name) => {}
        TableRef::Named { name, alias, .. } => {
            let (database, table) = qualify(name, database)?;
            let aliased = alias.clone().map(|name| TableName { database: None, name });
            let name = aliased.unwrap_or_else(|| name.clone());
            sources.extend(catalog.table(&database, &table).map(|table| Source { name, table }));
        }
        TableRef::Join(join) => {
            add_sources(&join.left, rows, catalog, database, sources)?;
            add_sources(&join.right, rows, catalog, database, sources)?;
        }
        _ => {}
    }
    Ok(())
}

/// Without ON, it is the first column of the only table's primary key.
fn paging_column<'a>(
    named: Option<&ColumnName>,
    from: &TableRef,
    sources: &'a [Source],
) -> Result<(&'a Source, usize)> {
    let Some(column) = named else {
        return match (from, sources) {
            (TableRef::Named { .. }, [only]) => Ok((only, only.table.primary_key.parts[0].column)),
            _ => Err(refusal("needs ON and a table's column, unless it reads just one table")),
        };
    };
    let mut found = sources.iter().filter_map(|source| Some((source, source.position(column)?)));
    let (code, message) = match (found.next(), found.next()) {
        (Some(only), None) => return Ok(only),
        (None, _) => (ErrorCode::BadField, format!("Unknown column '{column}' in 'batch on'")),
        _ => (ErrorCode::NonUniq, format!("Column '{column}' in batch on is ambiguous")),
    };
    Err(SqlError::new(code, message))
}

/// Whether the rows that `insert` adds to the paged table get values above every page.
fn adds_past_the_end(insert: &Insert, table: &Table, position: usize) -> bool {
    let column = &table.columns[position];
    let is_given = |names: &Vec<ColumnName>| names.iter().any(|c| same_name(&c.name, &column.name));
    let is_generated =
        column.hidden || (column.auto_increment && !insert.columns.as_ref().is_none_or(is_given));
    is_generated && !insert.replace && insert.on_duplicate.is_empty()
}

fn ordered_values(column: Expr, rows: RowSelection) -> Statement {
    let select = Select {
        items: vec![SelectItem::Expr { expr: column.clone(), name: "value".into(), aliased: true }],
        from: Some(rows.from),
        filter: rows.filter,
        ..Select::default()
    };
    Statement::Query(Box::new(Query {
        with: rows.with,
        body: QueryBody::Select(Box::new(select)),
        order_by: vec![OrderItem { expr: column, descending: false }],
        limit: None,
        locks: Vec::new(),
        into: Vec::new(),
        max_execution_ms: None,
    }))
}

fn restricted(statement: &Statement, condition: Expr) -> Statement {
    let mut statement = statement.clone();
    let filter = match &mut statement {
        Statement::Update(update) => Some(&mut update.rows.filter),
        Statement::Delete(delete) => Some(&mut delete.rows.filter),
        Statement::Insert(insert) => match &mut insert.source {
            InsertSource::Query(query) => match &mut query.body {
                QueryBody::Select(select) => Some(&mut select.filter),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    };
    let filter = filter.expect("`row_selection` has refused every other statement");
    *filter = Some(match filter.take() {
        Some(own) => Expr::And(vec![condition, own]),
        None => condition,
    });
    statement
}
