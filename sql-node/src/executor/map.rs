//! Selection, Projection and Expand: a function of each batch alone, run on several at once.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::operators::{KeyFilter, Projection, Selection, batch};
use copra_compute::{Expr, Result};

use super::node::{Executor, Node};
use super::pool::Jobs;
use super::scope::Scope;

type Function = dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync;

pub(super) struct Map {
    input: Node,
    function: Arc<Function>,
    /// The input column that each output column copies, if known. `None` if all stay in place.
    sources: Option<Vec<Option<usize>>>,
    /// Whether the function only picks columns, which costs nothing however many rows there are.
    is_free: bool,
    jobs: Jobs<Result<RecordBatch>>,
}

impl Map {
    pub fn selection(input: Node, condition: &Expr, scope: &Scope) -> Node {
        let context = scope.eval().clone();
        let mut selection = Selection { condition: condition.clone(), columns: None, context };
        scope.bind([&mut selection.condition]);
        let function = Arc::new(move |input: &RecordBatch| selection.apply(input));
        let jobs = Self::jobs([condition], scope);
        if condition.is_stateful() {
            // What is above may assign the variable that the next row is tested with.
            let input = Node::new(SingleRows { input, rest: None });
            return Node::new(Self {
                input,
                function,
                sources: Some(Vec::new()),
                is_free: false,
                jobs,
            });
        }
        Node::new(Self { input, function, sources: None, is_free: false, jobs })
    }

    pub fn projection(input: Node, exprs: &[Expr], scope: &Scope) -> Node {
        let projection = Projection { exprs: scope.bound(exprs), context: scope.eval().clone() };
        let function = Arc::new(move |input: &RecordBatch| projection.apply(input));
        let is_free = exprs.iter().all(|expr| expr.as_column().is_some());
        let may_filter = !exprs.iter().any(Expr::is_stateful);
        let sources = Some(exprs.iter().filter(|_| may_filter).map(Expr::as_column).collect());
        Node::new(Self { input, function, sources, is_free, jobs: Self::jobs(exprs, scope) })
    }

    pub fn expansion(input: Node, lists: &[Vec<Expr>], scope: &Scope) -> Node {
        let projection = |exprs: &Vec<Expr>| Projection {
            exprs: scope.bound(exprs),
            context: scope.eval().clone(),
        };
        let projections: Vec<_> = lists.iter().map(projection).collect();
        let function = Arc::new(move |input: &RecordBatch| {
            let copies = projections.iter().map(|projection| projection.apply(input));
            batch::concat(&copies.collect::<Result<Vec<_>>>()?)
        });
        let jobs = Self::jobs(lists.iter().flatten(), scope);
        Node::new(Self { input, function, sources: Some(Vec::new()), is_free: false, jobs })
    }

    /// An expression with a state of its own, such as a seeded RAND, must see the rows in order.
    fn jobs<'a>(
        exprs: impl IntoIterator<Item = &'a Expr>,
        scope: &Scope,
    ) -> Jobs<Result<RecordBatch>> {
        match exprs.into_iter().all(Expr::is_deterministic) {
            true => Jobs::parallel(scope.env()),
            false => Jobs::serial(scope.env()),
        }
    }
}

#[async_trait]
impl Executor for Map {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        let source = match &self.sources {
            Some(sources) => sources.get(filter.column).copied().flatten(),
            None => Some(filter.column),
        };
        source.into_iter().for_each(|column| self.input.offer_filter(&filter.at(column)));
    }

    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.jobs.wants_more()
            && let Some(batch) = self.input.next().await?
        {
            let function = self.function.clone();
            self.jobs
                .push(if self.is_free { 0 } else { batch.num_rows() }, move || function(&batch));
        }
        self.jobs.pop().await.transpose()
    }
}

/// Hands its input on one row at a time.
struct SingleRows {
    input: Node,
    rest: Option<RecordBatch>,
}

#[async_trait]
impl Executor for SingleRows {
    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let rows = match self.rest.take().filter(|rest| rest.num_rows() > 0) {
            Some(rest) => Some(rest),
            None => self.input.next().await?,
        };
        self.rest = rows.as_ref().map(|rows| rows.slice(1, rows.num_rows() - 1));
        Ok(rows.map(|rows| rows.slice(0, 1)))
    }
}
