//! Common table expressions. Each use binds the query afresh, as it would a view.

use std::sync::Arc;

use copra_compute::{DataType, ErrorCode, Result, SqlError};

use super::from::rename;
use super::query::Tail;
use super::set_operation::ids;
use super::{Binder, Field, Relation};
use crate::parser::ast::{self, QueryBody, SetOperation, SetOperator};
use crate::planner::logical::{Node, Op};

/// The definitions in scope, outermost first.
#[derive(Default)]
pub(super) struct CommonTables(Vec<Definition>);

struct Definition {
    table: Arc<ast::CommonTable>,
    /// How many blocks enclose the WITH clause.
    blocks: usize,
    recursive: bool,
    /// It has been used, and calls something like RAND().
    is_volatile: bool,
    state: State,
}

/// What a use of the name means right now.
enum State {
    Idle,
    /// The definition is being bound, and may not refer to itself here.
    Binding,
    /// A recursive member is being bound: its one use reads the rows of the last round.
    Recursing {
        table: usize,
        fields: Vec<Field>,
    },
}

impl CommonTables {
    /// Adds the tables of `with`, and returns how many there were before.
    pub fn declare(&mut self, with: Option<&ast::With>, blocks: usize) -> Result<usize> {
        let before = self.0.len();
        let Some(ast::With { recursive, tables }) = with else { return Ok(before) };
        let mut names = foldhash::HashSet::default();
        if let Some(table) = tables.iter().find(|table| !names.insert(&table.name)) {
            return Err(SqlError::new(
                ErrorCode::NonUniqTable,
                format!("Not unique table/alias: '{}'", table.name),
            ));
        }
        self.0.extend(tables.iter().map(|table| Definition {
            table: table.clone(),
            blocks,
            recursive: *recursive,
            is_volatile: false,
            state: State::Idle,
        }));
        Ok(before)
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }
}

impl Binder<'_> {
    pub(super) fn common_table(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(position) =
            self.common_tables.0.iter().rposition(|definition| definition.table.name == name)
        else {
            return Ok(None);
        };
        let definition = &mut self.common_tables.0[position];
        let (table, blocks, recursive) =
            (definition.table.clone(), definition.blocks, definition.recursive);
        match std::mem::replace(&mut definition.state, State::Binding) {
            State::Idle => {}
            State::Binding if matches!(table.query.body, QueryBody::SetOperations { .. }) => {
                let problem = "must be referenced only once in a recursive query block, and not in any subquery";
                return Err(recursion_error(
                    ErrorCode::CteRecursiveRequiresSingleReference,
                    name,
                    problem,
                ));
            }
            State::Binding => {
                return Err(recursion_error(
                    ErrorCode::CteRecursiveRequiresUnion,
                    name,
                    "should contain a UNION",
                ));
            }
            State::Recursing { table, fields } => {
                let fields = self.fields_like(&fields, &types_of(&fields));
                return Ok(Some(Relation {
                    node: Node::leaf(Op::WorkingTable { table, columns: ids(&fields) }),
                    fields,
                }));
            }
        }
        // The query sees what was in scope where it was written, and not where it is used.
        let hidden = (
            self.common_tables.0.split_off(position + usize::from(recursive)),
            self.blocks.split_off(blocks),
        );
        let bound = match &table.query.body {
            QueryBody::SetOperations { first, rest }
                if recursive
                    && (reads(first, name)
                        || rest.iter().any(|next| reads(&next.operand, name))) =>
            {
                self.in_query(table.query.with.as_ref(), |binder| {
                    binder.recursive_union(position, first, rest)
                })
            }
            _ => self.query(&table.query),
        };
        self.common_tables.0.extend(hidden.0);
        self.blocks.extend(hidden.1);
        self.common_tables.0[position].state = State::Idle;
        let mut relation = bound?;
        let mut is_volatile = false;
        relation.node.walk(&mut |node| {
            is_volatile |= node.op.exprs().iter().any(|expr| !expr.is_deterministic())
        });
        if std::mem::replace(&mut self.common_tables.0[position].is_volatile, is_volatile) {
            // Both uses would have to see the same rows.
            return Err(SqlError::unsupported(
                "using a nondeterministic common table expression twice",
            ));
        }
        rename(&mut relation.fields, &table.columns)?;
        Ok(Some(relation))
    }

    /// The members that do not read the table are the seed, and alone decide the column types.
    fn recursive_union(
        &mut self,
        position: usize,
        first: &QueryBody,
        rest: &[SetOperation],
    ) -> Result<Relation> {
        let definition = self.common_tables.0[position].table.clone();
        let name = definition.name.as_str();
        let (seeds, members) =
            rest.split_at(rest.iter().take_while(|next| !reads(&next.operand, name)).count());
        if reads(first, name) || !members.iter().all(|member| reads(&member.operand, name)) {
            let problem = "should have one or more non-recursive query blocks followed by one or more recursive ones";
            return Err(recursion_error(
                ErrorCode::CteRecursiveRequiresNonrecursiveFirst,
                name,
                problem,
            ));
        }
        if members
            .iter()
            .any(|member| member.operator != SetOperator::Union || member.all != members[0].all)
        {
            return Err(SqlError::unsupported(
                "different set operators between recursive query blocks",
            ));
        }
        if !definition.query.order_by.is_empty() {
            return Err(SqlError::unsupported(
                "ORDER BY over UNION in recursive Common Table Expression",
            ));
        }
        let mut seed = self.set_operations(first, seeds)?;
        rename(&mut seed.fields, &definition.columns)?;
        let types: Vec<DataType> = types_of(&seed.fields).into_iter().map(growable).collect();
        let fields = self.fields_like(&seed.fields, &types);
        let table = fields[0].id;
        let mut steps = Vec::new();
        for member in members {
            self.common_tables.0[position].state =
                State::Recursing { table, fields: fields.clone() };
            let step = self.body(&member.operand, Tail::default())?;
            check_recursive_member(&step.node, table, name)?;
            steps.push(self.coerce(step, &types)?);
        }
        let step = self.union_all(steps)?;
        let sources = vec![ids(&seed.fields), ids(&step.fields)];
        let op =
            Op::RecursiveUnion { table, distinct: !members[0].all, columns: ids(&fields), sources };
        self.order_and_limit(
            Relation { node: Node { op, inputs: vec![seed.node, step.node] }, fields },
            Tail::of(&definition.query),
        )
    }
}

fn types_of(fields: &[Field]) -> Vec<DataType> {
    fields.iter().map(|field| field.column.data_type.clone()).collect()
}

/// A literal's type has only its own digits, which later rounds outgrow.
fn growable(seed: DataType) -> DataType {
    match seed.is_integer() {
        true => DataType::new(seed.kind).with_unsigned(seed.unsigned),
        false => seed.with_nullable(true),
    }
}

fn recursion_error(code: ErrorCode, name: &str, problem: &str) -> SqlError {
    SqlError::new(code, format!("Recursive Common Table Expression '{name}' {problem}"))
}

/// Whether the FROM clause of `body` names `table`.
fn reads(body: &QueryBody, table: &str) -> bool {
    fn names(from: &ast::TableRef, table: &str) -> bool {
        match from {
            ast::TableRef::Named { name, .. } => name.database.is_none() && name.name == table,
            ast::TableRef::Past { .. } | ast::TableRef::Derived { .. } => false,
            ast::TableRef::Json { .. } => false,
            ast::TableRef::Join(join) => names(&join.left, table) || names(&join.right, table),
        }
    }
    match body {
        QueryBody::Select(select) => select.from.as_ref().is_some_and(|from| names(from, table)),
        QueryBody::Nested(query) => reads(&query.body, table),
        QueryBody::Values(_) | QueryBody::SetOperations { .. } => false,
    }
}

/// A round sees only the newest rows, so nothing above them may need all rows at once. Returns
/// whether `node` reads them.
fn check_recursive_member(node: &Node, working_table: usize, name: &str) -> Result<bool> {
    let mut reads = matches!(node.op, Op::WorkingTable { table, .. } if table == working_table);
    for input in &node.inputs {
        reads |= check_recursive_member(input, working_table, name)?;
    }
    if reads
        && matches!(node.op, Op::Aggregate { .. } | Op::Window(_) | Op::Sort(_) | Op::Limit { .. })
    {
        let problem = "can contain no aggregation, window function, DISTINCT, ORDER BY or LIMIT in a recursive query block";
        return Err(recursion_error(ErrorCode::CteRecursiveForbidsAggregation, name, problem));
    }
    Ok(reads)
}
