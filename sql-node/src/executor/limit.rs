//! LIMIT and OFFSET.

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::{EvalContext, Result, operators};

use super::node::{Executor, Node};

pub(super) struct Limit {
    input: Node,
    limit: operators::Limit,
}

impl Limit {
    pub fn new(input: Node, limit: operators::Limit) -> Self {
        let mut this = Self { input, limit };
        this.close_input_if_done();
        this
    }

    /// Stops the cop tasks below at once, not when the client gets round to the last row.
    fn close_input_if_done(&mut self) {
        if self.limit.count == 0 {
            self.input.close();
        }
    }
}

#[async_trait]
impl Executor for Limit {
    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let output = self.input.next().await?.map(|batch| self.limit.apply(&batch));
        self.close_input_if_done();
        Ok(output)
    }
}

/// The limit of a SQL_CALC_FOUND_ROWS query.
pub(super) struct CountingLimit {
    pub input: Node,
    pub limit: operators::Limit,
    pub found: u64,
    pub eval: EvalContext,
}

#[async_trait]
impl Executor for CountingLimit {
    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let rows = self.input.next().await?;
        self.found += rows.as_ref().map_or(0, |rows| rows.num_rows() as u64);
        self.eval.effects().found_rows = Some(self.found);
        Ok(rows.map(|rows| self.limit.apply(&rows)))
    }
}
