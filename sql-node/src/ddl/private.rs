//! Keeps private tables for as long as their owners live.
//!
//! A node drops an owner's tables when the owner ends, and renews their leases until then. Any node
//! drops a table whose lease has run out, which is how a dead node's tables go.

use std::sync::{Arc, Weak};

use copra_compute::Result;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::change;
use crate::SqlNode;
use crate::catalog::{Catalog, Owner, Table};

const LEASE_MS: u64 = 30 * 60 * 1000;
const RENEWAL_MS: u64 = 60 * 1000;

/// The owners that this node has made.
#[derive(Default)]
pub struct Owners(Mutex<HashMap<Owner, Weak<()>>>);

/// The owner's tables are dropped soon after this is.
#[derive(Clone)]
pub struct Ownership {
    pub owner: Owner,
    _alive: Arc<()>,
}

impl Ownership {
    pub fn new(node: &SqlNode) -> Self {
        let (owner, _alive) = (Owner(node.env().random()), Arc::new(()));
        node.owners().0.lock().insert(owner, Arc::downgrade(&_alive));
        Self { owner, _alive }
    }
}

pub fn lease_end(node: &SqlNode) -> u64 {
    node.env().wall_ms() + LEASE_MS
}

/// Nobody else writes a private table, so it needs no fence.
pub(super) async fn drop_where(node: &SqlNode, is_doomed: impl Fn(&Table) -> bool) -> Result<()> {
    let doomed = |catalog: &Catalog| -> Vec<Arc<Table>> {
        catalog.private_tables().filter(|table| is_doomed(table)).cloned().collect()
    };
    if doomed(&node.catalog().cached()).is_empty() {
        return Ok(());
    }
    let mut edit = node.catalog().edit().await?;
    for table in doomed(edit.catalog()) {
        change::replace(&mut edit, &table, None)?;
    }
    edit.commit().await
}

pub async fn tend_private_tables(node: &SqlNode) -> Result<()> {
    let is_alive: HashMap<Owner, bool> = node
        .owners()
        .0
        .lock()
        .iter()
        .map(|(owner, alive)| (*owner, alive.strong_count() > 0))
        .collect();
    let owner_lives = |table: &Table| is_alive.get(&Owner::of_database(&table.database)?).copied();
    let now = node.env().wall_ms();
    let has_ended = |table: &Table| table.private_until_ms < Some(now);
    drop_where(node, |table| owner_lives(table).map_or_else(|| has_ended(table), |lives| !lives))
        .await?;
    node.owners().0.lock().retain(|owner, _| is_alive.get(owner) != Some(&false));

    let is_due = |table: &Table| {
        owner_lives(table) == Some(true)
            && table.private_until_ms < Some(now + LEASE_MS - RENEWAL_MS)
    };
    if !node.catalog().cached().private_tables().any(|table| is_due(table)) {
        return Ok(());
    }
    let mut edit = node.catalog().edit().await?;
    let due: Vec<_> =
        edit.catalog().private_tables().filter(|table| is_due(table)).cloned().collect();
    for table in due {
        edit.put_table(Table { private_until_ms: Some(lease_end(node)), ..Table::clone(&table) })?;
    }
    edit.commit().await
}
