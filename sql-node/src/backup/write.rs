//! Reads a backup from one snapshot, which holds history back until the last part has been sent.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use copra_compute::Result;
use copra_compute::codec::key::keyspace;
use copra_kv_client::{MAX_VALUE_BYTES, Snapshot};
use copra_proto::metadata::KeyRange;
use copra_proto::sql::backup_part::Part;
use copra_proto::sql::{BackupEnd, BackupPair, BackupPairs, BackupStart};
use futures::future::BoxFuture;

use super::{COORDINATOR, COUNTERS, FORMAT, HISTORY, merged};
use crate::SqlNode;
use crate::accounts::{Identity, Privileges};
use crate::catalog::store::{self, BATCH_JOBS};
use crate::catalog::{Entry, IndexId, Relation, Table};
use crate::ddl::Scan;
use crate::executor::sql_error;

/// A part ends with the pair that takes it past this.
const PART_BYTES: usize = 2 << 20;

type Sender<'a> = &'a (dyn Fn(Part) -> BoxFuture<'static, Result<()>> + Sync);

pub async fn write(node: &SqlNode, identity: &Identity, send: Sender<'_>) -> Result<()> {
    let (kv, catalog) = (node.kv(), node.catalog().latest().await?);
    identity.rights(&catalog).require_global(Privileges::SELECT)?;
    identity.rights(&catalog).require_global(Privileges::SUPER)?;

    let regions = kv.regions(KeyRange::all()).await.map_err(sql_error)?;
    let snapshot = kv.snapshot().await.map_err(sql_error)?;
    send(Part::Start(BackupStart {
        format: FORMAT,
        taken_at_ms: snapshot.ts().physical_ms(),
        estimated_pairs: regions.iter().map(|region| region.rows).sum(),
    }))
    .await?;

    let mut out = Output { send, pairs: Vec::new(), bytes: 0, count: 0 };
    let mut tables = Vec::new();
    for (key, value) in snapshot.scan(store::all_entries(), usize::MAX).await.map_err(sql_error)? {
        let Some(entry) = lasting(store::decode(&value)?) else { continue };
        out.push(key, store::encode(&entry)?).await?;
        if let Entry::Relation(Relation::Table(table)) = entry {
            tables.push(table);
        }
    }
    let history_ms = kv.history().await.map_err(sql_error)?.as_millis() as u64;
    out.push(keyspace(COORDINATOR, HISTORY).to_vec().into(), store::encode(&history_ms)?).await?;
    // Without their statuses, which say who is running them.
    let jobs = KeyRange::new(keyspace(BATCH_JOBS, 0).to_vec(), keyspace(BATCH_JOBS, 2).to_vec());
    out.copy(&snapshot, jobs, None).await?;

    tables.sort_by_key(|table| table.id);
    for table in &tables {
        // Counters only rise, so today's are past all that the snapshot's rows hold.
        let counters = store::encode(&node.ids().counters(table).await?)?;
        let key = [&keyspace(COORDINATOR, COUNTERS)[..], &table.id.0.to_be_bytes()].concat();
        out.push(key.into(), counters).await?;
        let mut indexes: Vec<_> = table.indexes.iter().map(|index| index.id).collect();
        indexes.push(IndexId::PRIMARY);
        indexes.sort();
        for index in indexes {
            out.copy(&snapshot, KeyRange::prefixed(&table.keyspace(index)), Some(table)).await?;
        }
    }
    out.flush().await?;
    send(Part::End(BackupEnd { pairs: out.count })).await
}

/// Leaves out what ends with a session, and a schema change that has not finished.
fn lasting(entry: Entry) -> Option<Entry> {
    match entry {
        Entry::Relation(Relation::Table(table)) if table.is_private() => None,
        Entry::Relation(Relation::Table(table)) => {
            Some(Entry::Relation(Relation::Table(Arc::new(Table {
                retiring: false,
                copying_to: None,
                job: None,
                indexes: table.built_indexes().cloned().collect(),
                ..Table::clone(&table)
            }))))
        }
        Entry::TableLock(_) => None,
        Entry::Database(_)
        | Entry::Relation(Relation::View(_))
        | Entry::Statistics(..)
        | Entry::Variable(..)
        | Entry::Account(_) => Some(entry),
    }
}

struct Output<'a> {
    send: Sender<'a>,
    pairs: Vec<BackupPair>,
    bytes: usize,
    count: u64,
}

impl Output<'_> {
    async fn copy(
        &mut self,
        snapshot: &Snapshot,
        range: KeyRange,
        table: Option<&Table>,
    ) -> Result<()> {
        let mut scan = Scan::over(snapshot.clone(), range);
        while let Some(pairs) = scan.next().await? {
            for (key, value) in pairs {
                match table {
                    Some(table) if value.len() > MAX_VALUE_BYTES => {
                        for operand in merged::operands_of(table, &value)? {
                            self.push(key.clone(), operand).await?;
                        }
                    }
                    _ => self.push(key, value).await?,
                }
            }
        }
        Ok(())
    }

    async fn push(&mut self, key: Bytes, value: Bytes) -> Result<()> {
        self.bytes += key.len() + value.len();
        self.count += 1;
        self.pairs.push(BackupPair { key, value });
        if self.bytes >= PART_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        if mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        (self.send)(Part::Pairs(BackupPairs { pairs: mem::take(&mut self.pairs) })).await
    }
}
