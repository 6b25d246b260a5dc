//! The rows of an INSERT as it supplies them, a chunk at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use copra_compute::operators::batch;
use copra_compute::{DataType, Expr, Result, Value};
use copra_proto::env::Env;

use super::StreamedRow;
use super::new_rows::RowMaker;
use crate::executor::pool;
use crate::executor::spill::{Block, SpillFile};

pub(super) enum Supply<'a> {
    /// These rows of the list, each of `width` values.
    Literals {
        values: &'a Arc<Vec<Value>>,
        width: usize,
        rows: Range<usize>,
    },
    /// Expressions, and the row of subquery values that they are over.
    Exprs(&'a [Vec<Option<Expr>>], &'a [Value]),
    Selected(RecordBatch, &'a [DataType]),
    Streamed(Vec<StreamedRow>, Arc<[DataType]>),
}

impl Supply<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Literals { rows, .. } => rows.len(),
            Self::Exprs(rows, _) => rows.len(),
            Self::Selected(rows, _) => rows.num_rows(),
            Self::Streamed(rows, _) => rows.len(),
        }
    }

    /// The selected rows, if they are.
    pub fn inputs(&self) -> Vec<Vec<Value>> {
        match self {
            Self::Selected(rows, types) => batch::to_rows(rows, types).collect(),
            _ => Vec::new(),
        }
    }

    /// The table's rows. `first` is the number of the first within the statement.
    pub async fn into_rows(
        self,
        maker: Arc<RowMaker>,
        first: u64,
        env: &Env,
    ) -> Result<Vec<Vec<Value>>> {
        let count = self.len();
        match self {
            Self::Literals { values, width, rows } => {
                let (values, range) = (Arc::clone(values), rows.start * width..rows.end * width);
                pool::run(env, count, move || {
                    let rows = values[range].chunks(width).zip(first..);
                    rows.map(|(values, number)| maker.of_literals(values, number)).collect()
                })
                .await
            }
            Self::Exprs(rows, input) => {
                let rows = rows.iter().zip(first..);
                rows.map(|(exprs, number)| maker.of_exprs(exprs, input, number)).collect()
            }
            Self::Selected(rows, types) => {
                let types = types.to_vec();
                pool::run(env, count, move || {
                    let rows = batch::to_rows(&rows, &types).zip(first..);
                    rows.map(|(values, number)| maker.of_values(&values, &types, number)).collect()
                })
                .await
            }
            Self::Streamed(rows, types) => {
                pool::run(env, count, move || {
                    let rows = rows.iter().zip(first..);
                    rows.map(|(values, number)| maker.of_streamed(values, &types, number)).collect()
                })
                .await
            }
        }
    }
}

/// Selected rows that wait on disk until all of them have been counted.
pub(super) struct Spool {
    env: Env,
    file: Arc<SpillFile>,
    blocks: std::collections::VecDeque<Block>,
}

impl Spool {
    pub async fn new(env: &Env) -> Result<Self> {
        Ok(Self {
            env: env.clone(),
            file: SpillFile::create(env).await?,
            blocks: Default::default(),
        })
    }

    pub async fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let file = self.file.clone();
        self.blocks.push_back(self.env.blocking(move || file.write(&rows)).await?);
        Ok(())
    }

    pub async fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let Some(block) = self.blocks.pop_front() else { return Ok(None) };
        let file = self.file.clone();
        self.env.blocking(move || file.read(block)).await.map(Some)
    }
}
