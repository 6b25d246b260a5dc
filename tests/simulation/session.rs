//! The workloads' steps on a KV client, made the way the SQL layer makes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use copra_compute::codec::operand::{self, Change};
use copra_compute::codec::row::{self, Cell, ColumnSpec};
use copra_compute::operators::{CopPlan, CopScan};
use copra_compute::{DataType, EvalContext, Value};
use copra_kv_client::{CopRequest, KvClient, KvError, LockMode, LockWait, Snapshot, Transaction};
use copra_proto::metadata::KeyRange;

use super::world::World;
use crate::workloads::{
    ACCOUNTS, Attempt, Failure, OPENING_BALANCE, Session, Transfer, is_merged, parse_numbers,
};

pub const LISTS: u32 = 300;
pub const BALANCES: u32 = 301;
pub const LEDGER: u32 = 302;

const LOCK_WAIT: LockWait = LockWait::For(Duration::from_secs(5));

pub fn key(table: u32, id: u64) -> Bytes {
    [&table.to_be_bytes()[..], &[0; 4], &id.to_be_bytes()].concat().into()
}

/// Every table has an id, and a list of numbers as text.
fn columns() -> Vec<ColumnSpec> {
    let column = |id, ty| ColumnSpec { id, ty, default: Value::Null };
    vec![column(1, DataType::unsigned_bigint()), column(2, DataType::varbinary(65_535))]
}

fn encode(id: u64, numbers: &[i64]) -> Bytes {
    let text: String = numbers.iter().map(|number| format!("{number},")).collect();
    let (columns, values, mut out) = (columns(), [Value::from(id), Value::from(text)], Vec::new());
    row::encode(
        &mut out,
        columns.iter().zip(&values).map(|(column, value)| (column.id, &column.ty, value)),
    );
    out.into()
}

/// The operand of a unique-mode insert.
fn appending(id: u64, element: u64) -> Bytes {
    let (json, mut out) = (format!("[{element}]"), Vec::new());
    let list = Change::Concat { json: json.as_bytes(), original: None };
    operand::encode(&mut out, [(1, Change::Set(Cell::UInt(id))), (2, list)]);
    out.into()
}

/// Writes a list that the checkers would object to, maybe spills it, and takes it back.
async fn false_start(transaction: &mut Transaction, id: u64) -> Result<(), KvError> {
    let savepoint = transaction.savepoint();
    if is_merged(id) {
        transaction.merge(key(LISTS, id), appending(id, 0))?;
    } else {
        transaction.lock(&[key(LISTS, id)], LOCK_WAIT).await?;
        transaction.put(key(LISTS, id), encode(id, &[0]))?;
    }
    transaction.spill_if_full().await?;
    transaction.rollback_to(savepoint);
    transaction.release(savepoint);
    Ok(())
}

fn parse(values: &[Value]) -> (u64, Vec<i64>) {
    (
        values[0].as_u64().unwrap(),
        parse_numbers(str::from_utf8(values[1].as_bytes().unwrap()).unwrap()),
    )
}

fn decode(stored: &[u8]) -> (u64, Vec<i64>) {
    parse(&row::decode(stored, &columns()).unwrap())
}

fn numbers(stored: Option<&Bytes>) -> Vec<i64> {
    stored.map_or_else(Vec::new, |stored| decode(stored).1)
}

fn elements(numbers: Vec<i64>) -> Vec<u64> {
    numbers.into_iter().map(i64::cast_unsigned).collect()
}

pub struct KvSession {
    world: Arc<World>,
    client: KvClient,
    transaction: Option<Transaction>,
}

impl KvSession {
    pub fn new(world: Arc<World>, client: KvClient) -> Self {
        Self { world, client, transaction: None }
    }

    pub async fn open_accounts(&mut self) -> Attempt<()> {
        self.write(async |transaction| {
            (0..ACCOUNTS).try_for_each(|id| {
                transaction.put(key(BALANCES, id), encode(id, &[OPENING_BALANCE]))
            })
        })
        .await
    }

    /// Faults explain some errors. The others are bugs.
    fn judge<T>(&self, result: Result<T, KvError>) -> Attempt<T> {
        use KvError::*;
        result.map_err(|error| {
            match error {
                Deadlock => self.world.count("deadlocks"),
                LockLost => self.world.count("lost locks"),
                OutcomeUnknown(_) => self.world.count("unknown outcomes"),
                SnapshotTooOld => self.world.count("snapshots too old"),
                LockWaitTimeout | Unavailable(_) => self.world.count("timeouts"),
                _ => self.world.fail(format!("unexpected error: {error:?}")),
            }
            Failure { in_doubt: matches!(error, OutcomeUnknown(_)), cause: error.to_string() }
        })
    }

    /// Runs `step` in the open transaction, or else in one of its own.
    async fn write(
        &mut self,
        step: impl AsyncFnOnce(&mut Transaction) -> Result<(), KvError>,
    ) -> Attempt<()> {
        let mut own = None;
        let transaction = match &mut self.transaction {
            Some(open) => open,
            None => own.insert(self.client.begin()),
        };
        let mut result = Ok(());
        if self.world.chance(0.7) {
            result = transaction.start_unread().await.map(drop);
        }
        if result.is_ok() {
            result = step(transaction).await;
        }
        if result.is_ok() {
            result = match own {
                Some(own) => own.commit().await.map(drop),
                None => self.transaction.as_mut().unwrap().spill_if_full().await,
            };
        }
        self.judge(result)
    }

    async fn update(
        &mut self,
        table: u32,
        id: u64,
        change: impl FnOnce(&mut Vec<i64>),
    ) -> Attempt<()> {
        self.write(async |transaction| {
            let locked = transaction.lock(&[key(table, id)], LOCK_WAIT).await?;
            let mut numbers = numbers(locked[0].value.as_ref());
            change(&mut numbers);
            transaction.put(key(table, id), encode(id, &numbers))
        })
        .await
    }

    async fn snapshot(&mut self) -> Result<Snapshot, KvError> {
        match &mut self.transaction {
            Some(transaction) => transaction.snapshot().await,
            None => self.client.snapshot().await,
        }
    }

    async fn get(&mut self, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>, KvError> {
        let Some(writes) = self.transaction.as_ref().map(Transaction::writes) else {
            return self.client.get_latest(keys).await;
        };
        writes.read(&self.snapshot().await?, keys).await
    }

    /// By either of the two kinds of range read.
    async fn scan(&mut self, table: u32) -> Result<Vec<(u64, Vec<i64>)>, KvError> {
        let (snapshot, range) = (self.snapshot().await?, KeyRange::prefixed(&key(table, 0)[..8]));
        if self.world.chance(0.5) {
            return Ok(snapshot
                .scan(range, usize::MAX)
                .await?
                .iter()
                .map(|(_, stored)| decode(stored))
                .collect());
        }
        let columns = columns();
        let scan = CopScan { columns: columns.clone(), with_key: false };
        let plan = CopPlan::new(scan, Vec::new(), EvalContext::default()).encode().unwrap().into();
        let reverse = self.world.chance(0.3);
        let mut batches = snapshot.coprocess(CopRequest {
            ranges: vec![range],
            plan,
            reverse,
            keep_order: true,
            concurrency: 3,
            skip: 0,
        });
        let mut rows = Vec::new();
        while let Some(batch) = batches.next().await? {
            let cell = |row, column: usize| {
                Value::from_array(batch.column(column), row, &columns[column].ty)
            };
            rows.extend((0..batch.num_rows()).map(|row| parse(&[cell(row, 0), cell(row, 1)])));
        }
        if reverse {
            rows.reverse();
        }
        Ok(rows)
    }

    async fn rows(&mut self, table: u32) -> Attempt<impl Iterator<Item = (u64, Vec<i64>)> + use<>> {
        let rows = self.scan(table).await;
        Ok(self.judge(rows)?.into_iter())
    }
}

#[async_trait]
impl Session for KvSession {
    async fn begin(&mut self) -> Attempt<()> {
        let transaction = self.transaction.insert(self.client.begin());
        transaction.set_commit_wait(LOCK_WAIT);
        transaction.set_spill_bytes(self.world.choose(&[0, 500, usize::MAX, usize::MAX]));
        Ok(())
    }

    async fn commit(&mut self) -> Attempt<()> {
        let transaction = self.transaction.take().unwrap();
        let has_spilled = transaction.has_spilled();
        let committed = transaction.commit().await;
        if has_spilled && committed.is_ok() {
            self.world.count("spilled commits");
        }
        self.judge(committed).map(drop)
    }

    async fn rollback(&mut self) {
        // Otherwise dropping it rolls it back.
        if let Some(transaction) = self.transaction.take().filter(|_| self.world.chance(0.5)) {
            transaction.rollback().await;
        }
    }

    async fn read(&mut self, ids: &[u64]) -> Attempt<Vec<Vec<u64>>> {
        let values = self.get(&ids.iter().map(|id| key(LISTS, *id)).collect::<Vec<_>>()).await;
        Ok(self.judge(values)?.iter().map(|value| elements(numbers(value.as_ref()))).collect())
    }

    async fn read_locked(&mut self, id: u64) -> Attempt<Vec<u64>> {
        let mode = self.world.choose(&[LockMode::Exclusive, LockMode::Shared]);
        let transaction = self.transaction.as_mut().unwrap();
        let locked = transaction.lock_in(mode, &[key(LISTS, id)], LOCK_WAIT).await;
        Ok(elements(numbers(self.judge(locked)?[0].value.as_ref())))
    }

    async fn append(&mut self, id: u64, element: u64) -> Attempt<()> {
        let is_open = self.transaction.is_some();
        if is_open && self.world.chance(0.1) {
            self.write(async |transaction| false_start(transaction, id).await).await?;
        }
        if !is_merged(id) {
            return self.update(LISTS, id, |list| list.push(element.cast_signed())).await;
        }
        self.world.count("merges");
        let locks_first = is_open && self.world.chance(0.5);
        self.write(async |transaction| {
            if locks_first {
                transaction.lock_for_merge(&[key(LISTS, id)], LOCK_WAIT).await?;
            }
            transaction.merge(key(LISTS, id), appending(id, element))
        })
        .await
    }

    async fn all_lists(&mut self) -> Attempt<BTreeMap<u64, Vec<u64>>> {
        Ok(self.rows(LISTS).await?.map(|(id, list)| (id, elements(list))).collect())
    }

    async fn add(&mut self, account: u64, amount: i64) -> Attempt<()> {
        self.update(BALANCES, account, |balance| balance[0] += amount).await
    }

    async fn record(&mut self, Transfer { id, from, to, amount }: Transfer) -> Attempt<()> {
        let row = encode(id, &[from.cast_signed(), to.cast_signed(), amount]);
        self.write(async |transaction| transaction.insert(key(LEDGER, id), row)).await
    }

    async fn balances(&mut self) -> Attempt<Vec<i64>> {
        Ok(self.rows(BALANCES).await?.map(|(_, balance)| balance[0]).collect())
    }

    async fn ledger(&mut self) -> Attempt<Vec<Transfer>> {
        let transfer = |(id, row): (u64, Vec<i64>)| Transfer {
            id,
            from: row[0].cast_unsigned(),
            to: row[1].cast_unsigned(),
            amount: row[2],
        };
        Ok(self.rows(LEDGER).await?.map(transfer).collect())
    }
}
