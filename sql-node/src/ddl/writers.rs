//! Lets a schema change wait for the open transactions that have written its table, on any node.
//!
//! Each table has a few *slots*: keys that are only ever locked. A node holds one while any of its
//! transactions has written the table, and a change waits until it can lock them all. This is a
//! courtesy that spares those transactions a rollback. The fence is what makes the change safe.

use std::sync::Arc;
use std::time::Duration;

use copra_kv_client::{KvError, LockWait, Transaction};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::SqlNode;
use crate::catalog::{Table, TableId, writer_slot_key};

const SLOTS: u8 = 16;
/// Transactions that are still open after this long cannot commit.
const PATIENCE: Duration = Duration::from_secs(5);
/// A node keeps its slot for up to this long after the last transaction, for the next to share.
const LINGER: Duration = Duration::from_millis(20);

/// The tables for which this node holds a slot.
#[derive(Default)]
pub struct OpenWriters(Mutex<HashMap<TableId, WriterToken>>);

/// Held by a transaction for each table that it has written.
pub type WriterToken = Arc<()>;

pub async fn join_writers(node: &SqlNode, table: TableId) -> WriterToken {
    if let Some(token) = node.open_writers().0.lock().get(&table) {
        return token.clone();
    }
    let mut slot = node.kv().begin();
    let first = node.env().random() as u8 % SLOTS;
    for number in (first..SLOTS).chain(0..first) {
        let taken = slot.lock(&[writer_slot_key(table, number)], LockWait::NoWait).await;
        if taken.err() != Some(KvError::LockNotAvailable) {
            break;
        }
    }
    // Transactions that overlap keep the slot for as long as the table is busy.
    slot.keep_only_locks();
    let mut tables = node.open_writers().0.lock();
    let hold_slot = || {
        node.env().spawn(hold(node.clone(), table, slot));
        WriterToken::default()
    };
    tables.entry(table).or_insert_with(hold_slot).clone()
}

async fn hold(node: SqlNode, table: TableId, slot: Transaction) {
    loop {
        sleep(LINGER).await;
        let mut tables = node.open_writers().0.lock();
        if tables.get(&table).is_none_or(|token| Arc::strong_count(token) == 1) {
            tables.remove(&table);
            break;
        }
    }
    slot.rollback().await;
}

/// Returns when no open transaction has written the tables, or when patience ends.
pub async fn wait_for_writers(node: &SqlNode, tables: &[Arc<Table>]) {
    let slots =
        tables.iter().flat_map(|table| (0..SLOTS).map(|slot| writer_slot_key(table.id, slot)));
    let slots: Vec<_> = slots.collect();
    let mut probe = node.kv().begin();
    if !matches!(timeout(PATIENCE, probe.lock(&slots, LockWait::For(PATIENCE))).await, Ok(Ok(_))) {
        tracing::info!(
            "a schema change stopped waiting for open transactions, which will be rolled back"
        );
    }
    probe.rollback().await;
}
