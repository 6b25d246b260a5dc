//! IndexJoin: for each batch of the left side, reads only the right rows that could match it.
//! The output keeps the order of the left side.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::operators::{Join, JoinSide, Joiner, KeyFilter, batch};
use copra_compute::{Expr, Result, batch_of};

use super::hash_join::HashJoin;
use super::node::{Executor, Node};
use super::scope::{JoinedKeys, Scope};
use super::values::Batches;
use crate::planner::plan::Plan;

/// The left rows in a round start this few and double, so that a LIMIT above wastes little.
const FIRST_ROUND_ROWS: usize = 256;
const MOST_ROUND_ROWS: usize = 16_384;

pub(super) struct IndexJoin {
    left: Node,
    right: Plan,
    lookup: Vec<Expr>,
    joiner: Arc<Joiner>,
    scope: Scope,
    /// Left rows that were read but did not fit in the last round.
    unjoined: Option<RecordBatch>,
    round_rows: usize,
    round: Option<Node>,
}

impl IndexJoin {
    pub fn new(plan: &Plan, join: &Join, lookup: &[Expr], scope: &Scope) -> Result<Self> {
        Ok(Self {
            left: scope.build(&plan.inputs[0])?,
            right: plan.inputs[1].clone(),
            lookup: scope.bound(lookup),
            // Probing with the left rows keeps their order.
            joiner: scope.joiner(Join { build: JoinSide::Right, ..join.clone() }, plan)?,
            scope: scope.clone(),
            unjoined: None,
            round_rows: FIRST_ROUND_ROWS,
            round: None,
        })
    }

    async fn next_left_rows(&mut self) -> Result<Option<RecordBatch>> {
        let (mut pieces, mut room) = (Vec::new(), self.round_rows);
        self.round_rows = MOST_ROUND_ROWS.min(self.round_rows * 2);
        while room > 0 {
            let piece = match self.unjoined.take() {
                Some(rest) => Some(rest),
                None => self.left.next().await?,
            };
            let Some(piece) = piece else { break };
            let taken = room.min(piece.num_rows());
            if taken < piece.num_rows() {
                self.unjoined = Some(piece.slice(taken, piece.num_rows() - taken));
            }
            pieces.push(piece.slice(0, taken));
            room -= taken;
        }
        (!pieces.is_empty()).then(|| batch::concat(&pieces)).transpose()
    }

    fn start_round(&self, left: RecordBatch) -> Result<Node> {
        // The join evaluates the same keys, and warns then.
        let columns = batch::evaluate(&self.lookup, &left, &self.scope.eval().detached())?;
        let values = batch_of(columns, left.num_rows());
        let joined = Arc::new(JoinedKeys { values, types: batch::types_of(&self.lookup) });
        let right = Scope { joined: Some(joined), ..self.scope.clone() }.build(&self.right)?;
        let left = Batches::node(vec![left]);
        let mut round =
            Node::new(HashJoin::new(self.joiner.clone(), left, right, &self.scope).keeping_order());
        round.open()?;
        Ok(round)
    }
}

#[async_trait]
impl Executor for IndexJoin {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        let sources = self.joiner.sources(filter.column).into_iter();
        for (_, column) in sources.filter(|(side, _)| *side == JoinSide::Left) {
            self.left.offer_filter(&filter.at(column));
        }
    }

    fn open(&mut self) -> Result<()> {
        self.left.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(round) = &mut self.round
                && let Some(output) = round.next().await?
            {
                return Ok(Some(output));
            }
            let Some(left) = self.next_left_rows().await? else { return Ok(None) };
            self.round = Some(self.start_round(left)?);
        }
    }
}
