//! The contract of an executor, and the wrapper through which its parent drives it.

use std::time::Instant;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::{BATCH_ROWS, KeyFilter};

use super::statistics::{Counters, Statistics};

/// A larger batch is handed on in slices, which can then be worked on in parallel.
const MOST_BATCH_ROWS: usize = 4 * BATCH_ROWS;

/// Dropping an executor closes it.
#[async_trait]
pub(super) trait Executor: Send {
    /// Says, before `open`, that output rows which fail `filter` are not wanted. Dropping them is
    /// optional, and only a reader does it: the others pass the filter down if that is safe.
    fn offer_filter(&mut self, _filter: &KeyFilter) {}

    /// Starts whatever can start before the first row is asked for: a reader sends its cop tasks.
    fn open(&mut self) -> Result<()>;

    /// The next batch, which may be empty, or `None` at the end. It is not called again after
    /// `None`, an error, or a call that was dropped.
    async fn next(&mut self) -> Result<Option<RecordBatch>>;

    /// Adds what only the executor knows to the counters of EXPLAIN ANALYZE.
    fn report(&self, _counters: &mut Counters) {}
}

/// An executor as its parent sees it: batches are never empty or huge, the end can be asked for
/// again, and resources go as soon as it is reached.
pub(super) struct Node {
    /// `None` once closed.
    executor: Option<Box<dyn Executor>>,
    rest: Option<RecordBatch>,
    measured: Option<Measured>,
}

struct Measured {
    statistics: Statistics,
    plan_id: usize,
    counters: Counters,
}

impl Node {
    pub fn new(executor: impl Executor + 'static) -> Self {
        Self { executor: Some(Box::new(executor)), rest: None, measured: None }
    }

    /// Has what the node does recorded under `plan_id` when it closes.
    pub fn measure(&mut self, statistics: Statistics, plan_id: usize) {
        self.measured = Some(Measured { statistics, plan_id, counters: Counters::default() });
    }

    pub fn offer_filter(&mut self, filter: &KeyFilter) {
        self.executor.iter_mut().for_each(|executor| executor.offer_filter(filter));
    }

    pub fn open(&mut self) -> Result<()> {
        self.executor.as_mut().map_or(Ok(()), |executor| executor.open())
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let started = self.measured.is_some().then(Instant::now);
        let batch = self.next_slice().await?;
        if let Some((measured, started)) = self.measured.as_mut().zip(started) {
            measured.counters.time += started.elapsed();
            measured.counters.rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        }
        if batch.is_none() {
            self.close();
        }
        Ok(batch)
    }

    async fn next_slice(&mut self) -> Result<Option<RecordBatch>> {
        let Some(executor) = &mut self.executor else { return Ok(None) };
        loop {
            // Work that never has to wait must still let other tasks, and a cancellation, in.
            tokio::task::coop::consume_budget().await;
            let batch = match self.rest.take() {
                Some(rest) => Some(rest),
                None => executor.next().await?,
            };
            match batch {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) if batch.num_rows() > MOST_BATCH_ROWS => {
                    let later = batch.num_rows() - MOST_BATCH_ROWS;
                    self.rest = Some(batch.slice(MOST_BATCH_ROWS, later));
                    return Ok(Some(batch.slice(0, MOST_BATCH_ROWS)));
                }
                batch => return Ok(batch),
            }
        }
    }

    /// Opens the node and reads it to its end.
    pub async fn collect(mut self) -> Result<Vec<RecordBatch>> {
        self.open()?;
        let mut batches = Vec::new();
        while let Some(batch) = self.next().await? {
            batches.push(batch);
        }
        Ok(batches)
    }

    /// Stops the executor and all below it.
    pub fn close(&mut self) {
        self.rest = None;
        if let Some((executor, mut measured)) = self.executor.take().zip(self.measured.take()) {
            executor.report(&mut measured.counters);
            measured.statistics.record(measured.plan_id, measured.counters);
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.close();
    }
}
