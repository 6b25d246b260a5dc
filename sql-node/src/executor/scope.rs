//! Turns a plan into executors.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use copra_compute::operators::{
    self, Join, Joiner, SortKey, StreamAggregator, TopN, WindowOperator, batch,
};
use copra_compute::{EvalContext, Expr, Result, SqlError, Value};
use copra_kv_client::{Snapshot, Writes};
use copra_proto::env::Env;
use copra_proto::metadata::KeyRange;

use super::aggregate::HashAggregate;
use super::apply::Apply;
use super::hash_join::HashJoin;
use super::index_join::IndexJoin;
use super::index_look_up::IndexLookUp;
use super::limit::{CountingLimit, Limit};
use super::locking::{self, WantedLocks};
use super::map::Map;
use super::memory::Budget;
use super::merge_join::MergeJoin;
use super::node::Node;
use super::recursive_union::RecursiveUnion;
use super::sort::Sort;
use super::stateful::Stateful;
use super::union::Union;
use super::values::{Batches, PointGet, unique_get};
use super::{Context, reader, short};
use crate::planner::plan::{Operator, Past, Plan, Source};

/// What all of a statement's executors share.
pub(super) struct Statement {
    pub context: Context,
    /// With the writes that the transaction has spilled.
    pub snapshot: Snapshot,
    /// The transaction's own writes, if it has any.
    pub writes: Option<Writes>,
    pub memory: Budget,
    pub wanted_locks: WantedLocks,
}

/// The rows of values that an IndexJoin wants looked up.
pub(super) struct JoinedKeys {
    pub values: RecordBatch,
    pub types: Vec<copra_compute::DataType>,
}

/// A statement, and what the operators above a subplan supply to it on one run.
#[derive(Clone)]
pub(super) struct Scope {
    pub statement: Arc<Statement>,
    /// By slot.
    pub parameters: Vec<Value>,
    pub joined: Option<Arc<JoinedKeys>>,
    /// Each enclosing recursive union's number and last round.
    pub working_tables: Vec<(usize, Arc<[RecordBatch]>)>,
}

impl Scope {
    pub fn new(mut context: Context, snapshot: Snapshot, writes: Option<Writes>) -> Self {
        context.env = context.env.for_query();
        let memory = Budget::new(context.memory_budget);
        let wanted_locks = WantedLocks::default();
        let snapshot = writes.as_ref().map(|writes| writes.over(&snapshot)).unwrap_or(snapshot);
        Self {
            statement: Arc::new(Statement { context, snapshot, writes, memory, wanted_locks }),
            parameters: Vec::new(),
            joined: None,
            working_tables: Vec::new(),
        }
    }

    /// The scope in which to read `source`.
    fn reading(&self, source: &Source) -> Cow<'_, Self> {
        let Some(Past(snapshot)) = &source.past else { return Cow::Borrowed(self) };
        let past = Self::new(self.statement.context.clone(), snapshot.clone(), None);
        Cow::Owned(Self { statement: past.statement, ..self.clone() })
    }

    pub fn env(&self) -> &Env {
        &self.statement.context.env
    }

    pub fn eval(&self) -> &EvalContext {
        &self.statement.context.eval
    }

    pub fn memory(&self) -> &Budget {
        &self.statement.memory
    }

    /// The values of `keys` as the statement sees them.
    pub async fn get(&self, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>> {
        let Statement { context, snapshot, writes, .. } = &*self.statement;
        short::get(keys, context, Some(snapshot), writes.as_ref()).await
    }

    /// Whether the transaction has buffered a write anywhere in `range`.
    pub fn has_writes_in(&self, range: &KeyRange) -> bool {
        self.statement.writes.as_ref().is_some_and(|writes| writes.range(range).next().is_some())
    }

    /// Replaces the parameters in `exprs` by their values.
    pub fn bind<'a>(&self, exprs: impl IntoIterator<Item = &'a mut Expr>) {
        if !self.parameters.is_empty() {
            exprs.into_iter().for_each(|expr| *expr = expr.substitute(&self.parameters));
        }
    }

    pub fn bound(&self, exprs: &[Expr]) -> Vec<Expr> {
        let mut exprs = exprs.to_vec();
        self.bind(&mut exprs);
        exprs
    }

    fn bound_order(&self, order_by: &[SortKey]) -> Vec<SortKey> {
        let mut order_by = order_by.to_vec();
        self.bind(order_by.iter_mut().map(|key| &mut key.expr));
        order_by
    }

    /// Prepares `join` for the two inputs of `plan`.
    pub fn joiner(&self, mut join: Join, plan: &Plan) -> Result<Arc<Joiner>> {
        self.bind(join.exprs_mut());
        Joiner::new(&join, &plan.inputs[0].types, &plan.inputs[1].types, self.eval())
    }

    /// The executors for `plan`, not yet open.
    pub fn build(&self, plan: &Plan) -> Result<Node> {
        let mut node = self.build_operator(plan)?;
        if let Some(statistics) = &self.statement.context.statistics {
            node.measure(statistics.clone(), plan.id);
        }
        Ok(node)
    }

    fn build_operator(&self, plan: &Plan) -> Result<Node> {
        let input = || self.build(&plan.inputs[0]);
        Ok(match &plan.operator {
            Operator::Values(rows) => Batches::node(vec![batch::from_rows(rows, &plan.types)?]),
            Operator::JsonTable { document, table } => {
                let value = document.substitute(&self.parameters).eval_row(&[], self.eval())?;
                let rows = table.rows(&value, document.ty(), plan.types.len(), self.eval())?;
                Batches::node(vec![batch::from_rows(&rows, &plan.types)?])
            }
            Operator::PointGet(get) => Node::new(PointGet::new(get, &self.reading(&get.source))),
            Operator::UniqueGet { get, index } => {
                unique_get(get, *index, &self.reading(&get.source))
            }
            Operator::Reader(plan) => reader::build(plan, &self.reading(&plan.source))?,
            Operator::IndexLookUp { source, columns } => {
                Node::new(IndexLookUp::new(input()?, &source.table, columns, &self.reading(source)))
            }
            Operator::Selection(condition) => Map::selection(input()?, condition, self),
            Operator::Projection(exprs) => Map::projection(input()?, exprs, self),
            Operator::Expand(lists) => Map::expansion(input()?, lists, self),
            Operator::Aggregate(aggregation) => {
                let mut aggregation = aggregation.clone();
                self.bind(aggregation.exprs_mut());
                Node::new(HashAggregate::new(input()?, aggregation, self))
            }
            Operator::StreamAggregate(aggregation) => {
                let mut aggregation = aggregation.clone();
                self.bind(aggregation.exprs_mut());
                let keys = aggregation.group_by.iter().map_while(Expr::as_column).collect();
                let operator = StreamAggregator::new(aggregation, self.eval());
                Node::new(Stateful::new(input()?, operator, self).filtering_by(keys))
            }
            Operator::Sort(order_by) => {
                Node::new(Sort::new(input()?, self.bound_order(order_by), self))
            }
            Operator::TopN { order_by, offset, count } => {
                let (order_by, kept) = (self.bound_order(order_by), offset.saturating_add(*count));
                let limit = operators::Limit { offset: *offset, count: *count };
                // Many rows may need the disk, which only a sort can use.
                let best = match kept > MOST_TOP_N_ROWS {
                    true => Node::new(Sort::new(input()?, order_by, self)),
                    false => Node::new(Stateful::new(
                        input()?,
                        TopN::new(order_by, kept, self.eval()),
                        self,
                    )),
                };
                Node::new(Limit::new(best, limit))
            }
            Operator::Limit { offset, count } => {
                Node::new(Limit::new(input()?, operators::Limit { offset: *offset, count: *count }))
            }
            Operator::CountingLimit { offset, count } => {
                let limit = operators::Limit { offset: *offset, count: *count };
                Node::new(CountingLimit {
                    input: input()?,
                    limit,
                    found: 0,
                    eval: self.eval().clone(),
                })
            }
            Operator::Window(window) => {
                let mut window = window.clone();
                self.bind(window.exprs_mut());
                Node::new(Stateful::new(input()?, WindowOperator::new(window, self.eval()), self))
            }
            Operator::HashJoin(join) => {
                let (left, right) = (input()?, self.build(&plan.inputs[1])?);
                let hash_join = HashJoin::new(self.joiner(join.clone(), plan)?, left, right, self);
                Node::new(if join.keeps_order { hash_join.keeping_order() } else { hash_join })
            }
            Operator::MergeJoin { join, order } => {
                Node::new(MergeJoin::new(plan, join, order, self)?)
            }
            Operator::IndexJoin { join, lookup } => {
                Node::new(IndexJoin::new(plan, join, lookup, self)?)
            }
            Operator::Apply { join, parameters } => {
                Node::new(Apply::new(plan, join, parameters, self)?)
            }
            Operator::Union => {
                let inputs = plan.inputs.iter().map(|input| self.build(input));
                Node::new(Union::new(inputs.collect::<Result<_>>()?))
            }
            Operator::RecursiveUnion { table, distinct, max_rounds } => {
                Node::new(RecursiveUnion::new(plan, *table, *distinct, *max_rounds, self)?)
            }
            Operator::WorkingTable { table, columns } => {
                let mut tables = self.working_tables.iter();
                let (_, round) = tables
                    .rfind(|(number, _)| number == table)
                    .ok_or_else(|| SqlError::internal("a working table is outside its union"))?;
                Batches::node(round.iter().map(|rows| batch::project(rows, columns)).collect())
            }
            Operator::SelectLock(lock) => locking::build(&plan.inputs[0], lock, self)?,
            Operator::Insert(_) | Operator::Update(_) | Operator::Delete(_) => {
                return Err(SqlError::internal("a write is not at the root of its plan"));
            }
        })
    }
}

const MOST_TOP_N_ROWS: u64 = 1 << 17;
