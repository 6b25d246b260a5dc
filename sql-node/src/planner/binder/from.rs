//! The FROM clause: tables, views, derived tables and joins.

use std::sync::Arc;

use copra_compute::json::table::JsonTable;
use copra_compute::operators::JoinKind;
use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError, Value};

use super::scope::{Scope, Slot, TableColumns, unknown_column};
use super::{Binder, Clause, Field, Relation};
use crate::catalog::{PRIMARY_KEY_NAME, Table, View, same_name};
use crate::parser::{ast, parse_query};
use crate::planner::context;
use crate::planner::logical::{ColumnSet, Join, Node, Op, Scan, columns_of, terms};
use crate::planner::plan::Source;
use crate::session::ResultColumn;

impl Binder<'_> {
    /// Binds a FROM clause and makes its tables the block's scope.
    pub(super) fn tables(&mut self, from: &ast::TableRef) -> Result<Node> {
        self.block().clause = Clause::From;
        let (node, scope) = self.table_ref(from, &Scope::default())?;
        self.block().scope = scope;
        Ok(node)
    }

    /// `earlier` holds the tables that a LATERAL derived table may use.
    fn table_ref(&mut self, from: &ast::TableRef, earlier: &Scope) -> Result<(Node, Scope)> {
        let volatile_exprs = self.volatile_exprs;
        let bound = match from {
            ast::TableRef::Named { name, alias, hints } => {
                self.named_table(name, alias.as_deref().unwrap_or(&name.name).into(), hints)
            }
            ast::TableRef::Past { name, alias, hints, time } => {
                self.past_table(name, alias.as_deref().unwrap_or(&name.name).into(), hints, time)
            }
            ast::TableRef::Derived { query, alias, columns, lateral } => {
                self.block().scope = if *lateral { earlier.clone() } else { Scope::default() };
                let relation = self.query(query)?;
                derived_table(relation, None, alias.as_str().into(), columns)
            }
            ast::TableRef::Json { document, table, alias } => {
                self.block().scope = earlier.clone();
                let relation = self.in_block(|binder| binder.json_table(document, table))?;
                derived_table(relation, None, alias.as_str().into(), &[])
            }
            ast::TableRef::Join(join) => return self.join(join, earlier),
        };
        // RAND() in a derived table does not make the subquery around it run for each row.
        self.volatile_exprs = volatile_exprs;
        bound
    }

    pub(super) fn relation(&self, name: &ast::TableName) -> Result<context::Relation> {
        let database = self.database_of(name)?;
        if self.views.is_empty() {
            self.context.relation(database, &name.name)
        } else {
            self.context.shared_relation(database, &name.name)
        }
    }

    pub(super) fn database_of<'n>(&'n self, name: &'n ast::TableName) -> Result<&'n str> {
        let default = self
            .views
            .last()
            .map_or(self.context.database(), |view| view.default_database.as_deref());
        name.database
            .as_deref()
            .or(default)
            .ok_or_else(|| SqlError::new(ErrorCode::NoDb, "No database selected"))
    }

    fn named_table(
        &mut self,
        name: &ast::TableName,
        alias: Arc<str>,
        hints: &[ast::IndexHint],
    ) -> Result<(Node, Scope)> {
        if name.database.is_none()
            && let Some(relation) = self.common_table(&name.name)?
        {
            return derived_table(relation, None, alias, &[]);
        }
        self.authorize_read(name)?;
        match self.relation(name)? {
            context::Relation::Table(table) => {
                self.note_path();
                self.scan(table, alias, hints)
            }
            context::Relation::View(view) => {
                derived_table(self.view(&view)?, Some(view.database.clone()), alias, &[])
            }
            context::Relation::Virtual { columns, rows } => {
                let database = self.database_of(name)?.to_owned();
                derived_table(self.virtual_table(columns, rows), Some(database), alias, &[])
            }
        }
    }

    pub(super) fn scan(
        &mut self,
        table: Arc<Table>,
        alias: Arc<str>,
        hints: &[ast::IndexHint],
    ) -> Result<(Node, Scope)> {
        let is_known = |name: &str| table.declared_keys().any(|index| same_name(&index.name, name));
        if let Some(name) = hints.iter().flat_map(|hint| &hint.indexes).find(|name| !is_known(name))
        {
            return Err(SqlError::new(
                ErrorCode::KeyDoesNotExist,
                format!("Key '{name}' doesn't exist in table '{alias}'"),
            ));
        }
        let hinted = |ignore: bool, name: &str| {
            hints.iter().any(|hint| {
                hint.ignore == ignore && hint.indexes.iter().any(|hinted| same_name(hinted, name))
            })
        };
        let restricted = hints.iter().any(|hint| !hint.ignore);
        let is_allowed = |name: &str| !hinted(true, name) && (!restricted || hinted(false, name));
        let is_readable = |position: &usize| {
            let index = &table.indexes[*position];
            table.readable_indexes().any(|readable| readable.id == index.id)
                && self.context.can_read(index)
                && is_allowed(&index.name)
        };
        let scan = Scan {
            first: self.columns.count(),
            columns: (self.columns.count()..).take(table.columns.len()).collect(),
            filters: Vec::new(),
            indexes: (0..table.indexes.len()).filter(is_readable).collect(),
            prefers_index: restricted && !is_allowed(PRIMARY_KEY_NAME),
            statistics: self.context.statistics(&table),
            source: Source { table: table.clone(), alias: alias.clone(), past: None },
        };
        Ok((Node::leaf(Op::Scan(Box::new(scan))), self.table_scope(&table, alias)))
    }

    /// A view's query sees nothing of the statement that uses it.
    pub(super) fn view(&mut self, view: &Arc<View>) -> Result<Relation> {
        let name = format!("{}.{}", view.database, view.name);
        if self.views.contains(view) {
            return Err(SqlError::new(
                ErrorCode::ViewRecursive,
                format!("'{name}' contains view recursion"),
            ));
        }
        let query = parse_query(&view.query)?;
        let outer = (std::mem::take(&mut self.blocks), std::mem::take(&mut self.common_tables));
        self.views.push(view.clone());
        let bound = self.query(&query);
        self.views.pop();
        (self.blocks, self.common_tables) = outer;
        let invalid = || {
            SqlError::new(
                ErrorCode::ViewInvalid,
                format!("View '{name}' references invalid table(s) or column(s) or function(s)"),
            )
        };
        let mut relation = bound.map_err(|error| match error.code {
            ErrorCode::NoSuchTable | ErrorCode::BadDb | ErrorCode::BadField => invalid(),
            _ => error,
        })?;
        if relation.fields.len() != view.columns.len() {
            // A table under `*` has gained or lost columns since the view was made.
            let field = |name: &String| {
                relation.fields.iter().find(|field| same_name(&field.column.name, name)).cloned()
            };
            relation.fields =
                view.columns.iter().map(field).collect::<Option<_>>().ok_or_else(invalid)?;
        }
        for (field, name) in relation.fields.iter_mut().zip(&view.columns) {
            let column = &mut field.column;
            (column.name, column.original_name) = (name.clone(), name.clone());
            (column.database, column.original_table) = (view.database.clone(), view.name.clone());
        }
        Ok(relation)
    }

    fn virtual_table(
        &mut self,
        columns: Vec<(String, DataType)>,
        rows: Vec<Vec<Value>>,
    ) -> Relation {
        let fields: Vec<Field> =
            columns.into_iter().map(|(name, ty)| self.field(name, ty)).collect();
        let columns = fields.iter().map(|field| field.id).collect();
        Relation { node: Node::leaf(Op::Values { columns, rows: Arc::new(rows) }), fields }
    }

    fn json_table(&mut self, document: &ast::Expr, table: &Arc<JsonTable>) -> Result<Relation> {
        let document = self.expr(document)?;
        let source = self.attach_subqueries(Node::one_row(), [&document]);
        let fields: Vec<Field> = (table.all_columns().into_iter())
            .map(|column| self.field(column.name.clone(), column.ty.clone()))
            .collect();
        let columns = fields.iter().map(|field| field.id).collect();
        let mut node = Node::leaf(Op::JsonTable { document, table: table.clone(), columns });
        if !source.inputs.is_empty() {
            node = source
                .join(node, Join { correlated: true, ..Join::new(JoinKind::Inner, Vec::new()) });
        }
        Ok(Relation { node, fields })
    }

    /// A new output column that comes from no table.
    pub(super) fn field(&mut self, name: String, ty: DataType) -> Field {
        Field { id: self.columns.add(ty.clone()), column: ResultColumn::computed(name, ty) }
    }

    fn join(&mut self, join: &ast::Join, earlier: &Scope) -> Result<(Node, Scope)> {
        let (left, mut scope) = self.table_ref(&join.left, earlier)?;
        let lateral = has_lateral(&join.right) && join.kind != ast::JoinKind::Right;
        let (right, right_scope) = if lateral {
            let mut earlier = earlier.clone();
            earlier.append(scope.clone());
            self.table_ref(&join.right, &earlier)?
        } else {
            self.table_ref(&join.right, earlier)?
        };
        check_distinct_aliases(&scope, &right_scope)?;
        [&left, &right].into_iter().try_for_each(super::check_depth)?;
        let (left_tables, left_visible) = (scope.tables.len(), scope.visible.len());
        let shared = shared_columns(&join.constraint, &scope, &right_scope)?;
        scope.append(right_scope);

        let mut conditions = merge_columns(&mut scope, &shared, left_visible, join.kind)?;
        if let ast::JoinConstraint::On(condition) = &join.constraint {
            (self.block().scope, self.block().clause) = (scope, Clause::On);
            conditions = terms(&self.condition(condition)?, "and");
            (scope, self.block().clause) = (std::mem::take(&mut self.block().scope), Clause::From);
        }
        let (outer, inner, padded) = match join.kind {
            ast::JoinKind::Inner | ast::JoinKind::Straight => {
                let correlated = lateral && right.uses_any(&left.output_set());
                let straight = join.kind == ast::JoinKind::Straight || self.block().straight;
                let inner = Join::new(JoinKind::Inner, Vec::new());
                let node = left.join(right, Join { correlated, straight, ..inner });
                return Ok((self.filter(node, conditions), scope));
            }
            ast::JoinKind::Left => (left, right, left_tables..scope.tables.len()),
            ast::JoinKind::Right => (right, left, 0..left_tables),
        };
        scope.tables[padded].iter_mut().for_each(|table| table.padded = true);
        Ok((self.outer_join(outer, inner, conditions, lateral), scope))
    }

    /// The subqueries of the condition go below the join: on the outer side if they use nothing of
    /// the inner one, and otherwise on the inner side.
    fn outer_join(
        &mut self,
        mut outer: Node,
        mut inner: Node,
        conditions: Vec<Expr>,
        lateral: bool,
    ) -> Node {
        let subqueries = self.take_subqueries(columns_of(&conditions));
        let may_be_correlated = lateral || !subqueries.is_empty();
        for subquery in subqueries {
            let used: ColumnSet = subquery.used_columns();
            if used.is_disjoint(&inner.output_set()) {
                outer = subquery.attach_to(outer);
            } else {
                inner = subquery.attach_to(inner);
            }
        }
        let correlated = may_be_correlated && inner.uses_any(&outer.output_set());
        outer.join(inner, Join { correlated, ..Join::new(JoinKind::LeftOuter, conditions) })
    }
}

fn has_lateral(from: &ast::TableRef) -> bool {
    match from {
        ast::TableRef::Named { .. } | ast::TableRef::Past { .. } => false,
        ast::TableRef::Derived { lateral, .. } => *lateral,
        ast::TableRef::Json { .. } => true,
        ast::TableRef::Join(join) => has_lateral(&join.left) || has_lateral(&join.right),
    }
}

/// Gives a query's columns the names in `names`, if there are any.
pub(super) fn rename(fields: &mut [Field], names: &[String]) -> Result<()> {
    if !names.is_empty() && names.len() != fields.len() {
        let message = "In definition of view, derived table or common table expression, SELECT list and column names \
                       list have different column counts";
        return Err(SqlError::new(ErrorCode::ViewWrongList, message));
    }
    fields.iter_mut().zip(names).for_each(|(field, name)| field.column.name = name.clone());
    Ok(())
}

fn derived_table(
    relation: Relation,
    database: Option<String>,
    alias: Arc<str>,
    names: &[String],
) -> Result<(Node, Scope)> {
    let Relation { node, mut fields } = relation;
    rename(&mut fields, names)?;
    let mut seen = foldhash::HashSet::default();
    if let Some(field) = fields.iter().find(|field| !seen.insert(field.column.name.to_lowercase()))
    {
        return Err(SqlError::new(
            ErrorCode::DupFieldName,
            format!("Duplicate column name '{}'", field.column.name),
        ));
    }
    Ok((node, Scope::of(alias, TableColumns::Derived { database, fields: fields.into() })))
}

fn check_distinct_aliases(left: &Scope, right: &Scope) -> Result<()> {
    for table in &right.tables {
        if left
            .tables
            .iter()
            .any(|other| other.alias == table.alias && other.database() == table.database())
        {
            return Err(SqlError::new(
                ErrorCode::NonUniqTable,
                format!("Not unique table/alias: '{}'", table.alias),
            ));
        }
    }
    Ok(())
}

/// The pairs of columns that USING or NATURAL equates, as positions in the two `visible` lists.
fn shared_columns(
    constraint: &ast::JoinConstraint,
    left: &Scope,
    right: &Scope,
) -> Result<Vec<(usize, usize)>> {
    let find = |scope: &Scope, name: &str| {
        let slot =
            scope.find(&ast::ColumnName { table: None, name: name.to_owned() }, Clause::From)?;
        Ok::<_, SqlError>(scope.visible.iter().position(|visible| Some(*visible) == slot))
    };
    let names: Vec<&str> = match constraint {
        ast::JoinConstraint::Using(names) => names.iter().map(String::as_str).collect(),
        ast::JoinConstraint::Natural => {
            let is_shared =
                |name: &&str| right.visible.iter().any(|slot| same_name(right.name(*slot), name));
            left.visible.iter().map(|slot| left.name(*slot)).filter(is_shared).collect()
        }
        ast::JoinConstraint::None | ast::JoinConstraint::On(_) => Vec::new(),
    };
    let pair = |name: &str| {
        find(left, name)?.zip(find(right, name)?).ok_or_else(|| unknown_column(&name, Clause::From))
    };
    names.into_iter().map(pair).collect()
}

/// Shows each shared column once, ahead of the others, and returns the join's conditions. The copy
/// that stays is that of the side which keeps all its rows.
fn merge_columns(
    scope: &mut Scope,
    shared: &[(usize, usize)],
    left_visible: usize,
    kind: ast::JoinKind,
) -> Result<Vec<Expr>> {
    if shared.is_empty() {
        return Ok(Vec::new());
    }
    let (mut first, mut second) = scope.visible.split_at(left_visible);
    let mut shared = shared.to_vec();
    if kind == ast::JoinKind::Right {
        std::mem::swap(&mut first, &mut second);
        shared.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
    }
    shared.sort_unstable();
    shared.dedup();
    let pairs: Vec<(Slot, Slot)> =
        shared.iter().map(|&(kept, hidden)| (first[kept], second[hidden])).collect();
    let others = first
        .iter()
        .chain(second)
        .filter(|slot| !pairs.iter().any(|pair| [pair.0, pair.1].contains(slot)));
    scope.visible = pairs.iter().map(|pair| pair.0).chain(others.copied()).collect();
    pairs
        .into_iter()
        .map(|(kept, hidden)| Expr::call("eq", vec![scope.expr(kept), scope.expr(hidden)]))
        .collect()
}
