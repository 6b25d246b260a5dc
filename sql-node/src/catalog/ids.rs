//! Ids for tables, connections, hidden rows and AUTO_INCREMENT, from the coordinator's counters.
//!
//! A trip to the coordinator is a durable write, so a node keeps spare ids. But spare ids show: they
//! are a gap after a restart, and they put two nodes' ids out of order. So a node takes exactly what
//! it needs until a counter gets busy, and only then reserves blocks, each larger than the last.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{KvClient, KvError};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Table, TableId};
use crate::executor::sql_error;

/// A counter is busy after this many trips with no pause as long as [`QUIET`] between them.
const EXACT_TRIPS: u64 = 100;
const QUIET: Duration = Duration::from_secs(1);
const SPARE_GROWTH: u64 = 100;
const MAX_SPARE: u64 = 10_000;

/// Lower ids are for the system's own keyspaces.
const FIRST_TABLE_ID: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counter {
    Tables,
    Connections,
    BatchJobs,
    AutoIncrement(TableId),
    RowIds(TableId),
}

impl Counter {
    /// Stored format.
    fn number(self) -> u64 {
        match self {
            Self::Tables => 1,
            Self::Connections => 2,
            Self::BatchJobs => 3,
            Self::AutoIncrement(table) => u64::from(table.0) << 8 | 1,
            Self::RowIds(table) => u64::from(table.0) << 8 | 2,
        }
    }
}

/// The next values of a table's counters, as a backup stores them.
#[derive(Serialize, Deserialize)]
pub struct TableCounters {
    auto_increment: u64,
    row_id: u64,
}

#[derive(Default)]
struct Block {
    /// Reserved and unused. Even when it is empty, the counter is known to have reached its start.
    ids: Range<u64>,
    recent_trips: u64,
    last_trip: Option<Instant>,
}

pub struct IdAllocator {
    kv: KvClient,
    blocks: parking_lot::Mutex<HashMap<Counter, Arc<Mutex<Block>>>>,
}

impl IdAllocator {
    pub fn new(kv: KvClient) -> Self {
        Self { kv, blocks: Default::default() }
    }

    pub async fn table_id(&self) -> Result<TableId> {
        let id = self.take(Counter::Tables, 1, FIRST_TABLE_ID).await?;
        u32::try_from(id)
            .map(TableId)
            .map_err(|_| SqlError::internal("every table id has been used"))
    }

    /// Unique in the cluster, until it wraps.
    pub async fn connection_id(&self) -> Result<u32> {
        Ok(self.take(Counter::Connections, 1, 1).await? as u32)
    }

    pub async fn batch_job_id(&self) -> Result<u64> {
        self.take(Counter::BatchJobs, 1, 1).await
    }

    /// The first of `count` consecutive hidden row ids.
    pub async fn row_ids(&self, table: &Table, count: u64) -> Result<u64> {
        self.take(Counter::RowIds(table.id), count, 1).await
    }

    /// The first of `count` consecutive AUTO_INCREMENT values.
    pub async fn auto_increment(&self, table: &Table, count: u64) -> Result<u64> {
        self.take(Counter::AutoIncrement(table.id), count, table.auto_increment_start).await
    }

    /// Whether this node holds AUTO_INCREMENT values that it reserved ahead.
    pub async fn has_spare(&self, table: &Table) -> bool {
        !self.block(Counter::AutoIncrement(table.id)).lock().await.ids.is_empty()
    }

    /// Gives them up, because another node has stored one of them explicitly.
    pub async fn discard_spare(&self, table: &Table) {
        self.discard(Counter::AutoIncrement(table.id)).await;
    }

    /// Makes this node's next ids greater than all that any node has given to the table's rows.
    pub async fn pass_other_nodes(&self, table: &Table) {
        self.discard(Counter::AutoIncrement(table.id)).await;
        self.discard(Counter::RowIds(table.id)).await;
    }

    async fn discard(&self, counter: Counter) {
        let block = self.block(counter);
        let ids = &mut block.lock().await.ids;
        ids.start = ids.end;
    }

    /// For a copy that keeps the hidden ids of its rows.
    pub async fn continue_row_ids(&self, old: &Table, new: &Table) -> Result<()> {
        let next = self.counters(old).await?.row_id;
        self.take(Counter::RowIds(new.id), 0, next).await.map(drop)
    }

    /// Notes a value that was stored in the AUTO_INCREMENT column, so that later ones are greater.
    pub async fn observe(&self, table: &Table, value: u64) -> Result<()> {
        self.take(Counter::AutoIncrement(table.id), 0, value.saturating_add(1)).await.map(drop)
    }

    /// A value above all that the column holds, which no node has reserved unless this one has
    /// reserved all up to it.
    pub async fn next_auto_increment(&self, table: &Table) -> Result<u64> {
        let counter = Counter::AutoIncrement(table.id);
        let unreserved =
            self.kv.allocate_ids(counter.number(), 0, 1).await.map_err(counter_error)?;
        let own = self.block(counter).lock().await.ids.clone();
        Ok(if own.end == unreserved { own.start } else { unreserved }
            .max(table.auto_increment_start))
    }

    /// Values above all that the table's rows have taken so far. That is past this node's reserve
    /// too, since another node may have stored one of those explicitly.
    pub async fn counters(&self, table: &Table) -> Result<TableCounters> {
        let unreserved = |counter: Counter| self.kv.allocate_ids(counter.number(), 0, 1);
        Ok(TableCounters {
            auto_increment: unreserved(Counter::AutoIncrement(table.id))
                .await
                .map_err(counter_error)?,
            row_id: unreserved(Counter::RowIds(table.id)).await.map_err(counter_error)?,
        })
    }

    pub async fn raise_counters(&self, table: TableId, to: TableCounters) -> Result<()> {
        self.take(Counter::AutoIncrement(table), 0, to.auto_increment).await?;
        self.take(Counter::RowIds(table), 0, to.row_id).await.map(drop)
    }

    /// Makes later batch jobs' ids greater than this.
    pub async fn observe_batch_job(&self, id: u64) -> Result<()> {
        self.take(Counter::BatchJobs, 0, id.saturating_add(1)).await.map(drop)
    }

    fn block(&self, counter: Counter) -> Arc<Mutex<Block>> {
        self.blocks.lock().entry(counter).or_default().clone()
    }

    async fn take(&self, counter: Counter, count: u64, at_least: u64) -> Result<u64> {
        let block = self.block(counter);
        let mut block = block.lock().await;
        if let Some(first) = block.take(count, at_least) {
            return Ok(first);
        }
        let wanted = count.saturating_add(block.spare(at_least, Instant::now()));
        let first = self
            .kv
            .allocate_ids(counter.number(), wanted, at_least)
            .await
            .map_err(counter_error)?;
        block.add(first..first.saturating_add(wanted));
        block.take(count, at_least).ok_or_else(exhausted)
    }
}

impl Block {
    fn take(&mut self, count: u64, at_least: u64) -> Option<u64> {
        let first = self.ids.start.max(at_least);
        self.ids.start = first.checked_add(count).filter(|&end| end <= self.ids.end)?;
        Some(first)
    }

    /// Keeps the old remainder if no other node has come between, so that a lone writer has no gaps.
    fn add(&mut self, reserved: Range<u64>) {
        let start = if reserved.start == self.ids.end { self.ids.start } else { reserved.start };
        self.ids = start..reserved.end;
    }

    /// Counts a trip, and says how many more ids than it needs it should bring back.
    fn spare(&mut self, at_least: u64, now: Instant) -> u64 {
        let was_quiet = self.last_trip.replace(now).is_none_or(|last| now - last >= QUIET);
        self.recent_trips = if was_quiet { 1 } else { self.recent_trips + 1 };
        let near_the_end = at_least.max(self.ids.end) > u64::MAX - 2 * MAX_SPARE;
        if near_the_end {
            0
        } else {
            (self.recent_trips.saturating_sub(EXACT_TRIPS) * SPARE_GROWTH).min(MAX_SPARE)
        }
    }
}

fn exhausted() -> SqlError {
    SqlError::new(
        ErrorCode::AutoincReadFailed,
        "Failed to read auto-increment value from storage engine",
    )
}

fn counter_error(error: KvError) -> SqlError {
    if matches!(error, KvError::Failed(_)) { exhausted() } else { sql_error(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_writer_uses_up_the_remainder_of_its_last_block() {
        let mut block = Block::default();
        block.add(1..11);
        assert_eq!(block.take(7, 1), Some(1));
        assert_eq!(block.take(5, 1), None);
        block.add(11..16);
        assert_eq!(block.take(5, 1), Some(8));
    }

    #[test]
    fn a_statement_gets_consecutive_ids_when_another_node_came_between() {
        let mut block = Block { ids: 8..11, ..Block::default() };
        block.add(21..26);
        assert_eq!(block.take(5, 1), Some(21));
    }

    #[test]
    fn an_explicit_value_moves_the_block_on_but_never_back() {
        let mut block = Block { ids: 8..20, ..Block::default() };
        assert_eq!(block.take(0, 15), Some(15));
        assert_eq!(block.take(0, 3), Some(15));
        assert_eq!(block.take(0, 21), None);
        assert_eq!(block.take(1, 1), Some(15));
    }

    #[test]
    fn only_a_busy_counter_reserves_spare_ids() {
        let (mut block, start) = (Block::default(), Instant::now());
        assert!((0..EXACT_TRIPS).all(|_| block.spare(1, start) == 0));
        assert_eq!(block.spare(1, start), SPARE_GROWTH);
        assert_eq!(block.spare(u64::MAX, start), 0);
        assert_eq!(block.spare(1, start + QUIET), 0);
    }
}
