//! Sort: in memory, or past the budget as sorted runs on disk that are then merged.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::{self, BATCH_ROWS, RunMerger, SortKey, batch};

use super::memory::Reservation;
use super::node::{Executor, Node};
use super::pool;
use super::scope::Scope;
use super::spill::{Block, SpillFile};
use super::statistics::Counters;

/// The merge holds one block of every run, so a block of wide rows has few of them.
const RUN_BLOCK_BYTES: usize = 128 << 10;
/// What sorting spends on a row beyond two copies of it: its place in the order, and its key's.
const SORT_BYTES_PER_ROW: usize = 32;

pub(super) struct Sort {
    input: Node,
    order_by: Vec<SortKey>,
    scope: Scope,
    memory: Reservation,
    file: Option<Arc<SpillFile>>,
    state: State,
}

enum State {
    Reading,
    Sorted(Sorted),
    Merging(Box<Merge>),
    Done,
}

/// Rows, and the order in which to output those that are left.
struct Sorted {
    rows: RecordBatch,
    order: std::vec::IntoIter<u32>,
}

impl Sorted {
    fn take(&mut self, count: usize) -> Result<Option<RecordBatch>> {
        let rows: Vec<_> = self.order.by_ref().take(count).collect();
        (!rows.is_empty()).then(|| batch::take(&self.rows, rows)).transpose()
    }
}

struct Merge {
    merger: RunMerger,
    file: Arc<SpillFile>,
    runs: Vec<std::vec::IntoIter<Block>>,
}

impl Merge {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(run) = self.merger.wanted() {
            if let Some(block) = self.runs[run].next() {
                self.merger.supply(run, self.file.read(block)?)?;
            }
        }
        self.merger.next_batch()
    }
}

impl Sort {
    pub fn new(input: Node, order_by: Vec<SortKey>, scope: &Scope) -> Self {
        let memory = scope.memory().reserve();
        Self { input, order_by, scope: scope.clone(), memory, file: None, state: State::Reading }
    }

    async fn read_input(&mut self) -> Result<State> {
        let (mut held, mut runs, mut empty) = (Vec::new(), Vec::new(), None);
        while let Some(input) = self.input.next().await? {
            self.memory
                .grow(2 * batch::memory_bytes(&input) + SORT_BYTES_PER_ROW * input.num_rows())?;
            empty.get_or_insert_with(|| RecordBatch::new_empty(input.schema()));
            held.push(input);
            if self.memory.should_spill() {
                runs.push(self.write_run(std::mem::take(&mut held)).await?);
            }
        }
        let Some(empty) = empty else { return Ok(State::Done) };
        let Some(file) = self.file.clone() else { return self.sort(held).await.map(State::Sorted) };
        if !held.is_empty() {
            runs.push(self.write_run(held).await?);
        }
        let context = self.scope.eval().detached();
        let merger = RunMerger::new(self.order_by.clone(), runs.len(), empty, context);
        Ok(State::Merging(Box::new(Merge { merger, file, runs })))
    }

    fn sort(&self, held: Vec<RecordBatch>) -> impl Future<Output = Result<Sorted>> + use<> {
        let (order_by, context) = (self.order_by.clone(), self.scope.eval().clone());
        pool::run(self.scope.env(), held.iter().map(RecordBatch::num_rows).sum(), move || {
            let rows = batch::concat(&held)?;
            drop(held);
            Ok(Sorted { order: operators::sort(&rows, &order_by, &context)?.into_iter(), rows })
        })
    }

    async fn write_run(&mut self, held: Vec<RecordBatch>) -> Result<std::vec::IntoIter<Block>> {
        let mut sorted = self.sort(held).await?;
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(SpillFile::create(self.scope.env()).await?).clone(),
        };
        let row_bytes = batch::memory_bytes(&sorted.rows) / sorted.rows.num_rows().max(1);
        let block_rows = (RUN_BLOCK_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS);
        let blocks = self.scope.env().blocking(move || {
            let pieces = std::iter::from_fn(|| sorted.take(block_rows).transpose());
            pieces.map(|piece| file.write(&piece?)).collect::<Result<Vec<_>>>()
        });
        let blocks = blocks.await?;
        self.memory.resize(0)?;
        Ok(blocks.into_iter())
    }
}

#[async_trait]
impl Executor for Sort {
    fn open(&mut self) -> Result<()> {
        self.input.open()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if matches!(self.state, State::Reading) {
            self.state = self.read_input().await?;
        }
        let output;
        (output, self.state) = match std::mem::replace(&mut self.state, State::Done) {
            State::Sorted(mut sorted) => {
                let rows = sorted.order.len();
                let take = move || (sorted.take(BATCH_ROWS), State::Sorted(sorted));
                pool::run(self.scope.env(), rows, take).await
            }
            State::Merging(mut merge) => {
                self.scope.env().blocking(move || (merge.next_batch(), State::Merging(merge))).await
            }
            State::Reading | State::Done => return Ok(None),
        };
        output
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
        counters.spilled_bytes = Some(self.file.as_ref().map_or(0, |file| file.bytes()));
    }
}
