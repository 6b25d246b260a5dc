//! The right to change the tables of some names, and what happens when a change does not finish.
//!
//! A claim is a lock on each name, and on the name of every table with a foreign key to one. If its
//! node dies, the locks lapse. A table with a job is then left for `job::resume`. Any other that is
//! still changing is restored by whoever claims it next: the old definition under a new version.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{KvError, LockWait, Transaction};
use tokio::time::{Instant, sleep, timeout};

use super::{FullName, change};
use crate::SqlNode;
use crate::catalog::{Catalog, Table, TableId, name_lock_key};
use crate::executor::sql_error;

const JOB_POLL: Duration = Duration::from_millis(100);

pub(super) struct Claim<'a> {
    node: &'a SqlNode,
    locks: Transaction,
    names: BTreeSet<FullName>,
    /// What a job that runs under this claim knows it by.
    pub runner: u64,
}

fn with_children(catalog: &Catalog, names: &[FullName]) -> BTreeSet<FullName> {
    let children = names.iter().flat_map(|(database, name)| catalog.children(database, name));
    let children = children.map(|child| (child.database.clone(), child.name.clone()));
    children.chain(names.iter().cloned()).collect()
}

fn tables(catalog: &Catalog, names: &BTreeSet<FullName>) -> Vec<Arc<Table>> {
    names.iter().filter_map(|(database, name)| catalog.table(database, name)).collect()
}

/// The runner of a job that outlives its node. A private table does not.
fn runner_of(table: &Table) -> Option<u64> {
    table.job.as_ref().filter(|_| !table.is_private()).map(|job| job.runner)
}

impl<'a> Claim<'a> {
    /// Also returns a catalog in which none of the tables is changing.
    ///
    /// The change before this one may take hours, so the wait is shown, and ends if `progress` fails.
    pub async fn take(
        node: &'a SqlNode,
        names: Vec<FullName>,
        wait: LockWait,
        progress: &(dyn Fn(String) -> Result<()> + Sync),
    ) -> Result<(Self, Catalog)> {
        let mut taking = Box::pin(Self::take_over(node, names, wait, None));
        let mut has_waited = false;
        loop {
            if let Ok(taken) = timeout(JOB_POLL, &mut taking).await {
                return if has_waited { progress(String::new()).and(taken) } else { taken };
            }
            has_waited = true;
            progress("Waiting for table metadata lock".into())?;
        }
    }

    /// Like [`Claim::take`], but the table `resumed` may have a job, and is left as it is.
    pub async fn take_over(
        node: &'a SqlNode,
        wanted: Vec<FullName>,
        wait: LockWait,
        resumed: Option<TableId>,
    ) -> Result<(Self, Catalog)> {
        let started = Instant::now();
        loop {
            let names = with_children(&node.catalog().cached(), &wanted);
            let keys: Vec<_> =
                names.iter().map(|(database, name)| name_lock_key(database, name)).collect();
            let mut locks = node.kv().begin();
            locks.lock(&keys, wait).await.map_err(sql_error)?;
            let catalog = node.catalog().refresh().await?;
            let awaits_job = tables(&catalog, &names)
                .iter()
                .any(|table| runner_of(table).is_some() && Some(table.id) != resumed);
            if !awaits_job && with_children(&catalog, &wanted).is_subset(&names) {
                let claim = Self { node, locks, names, runner: node.env().random() };
                let catalog = claim.restore(catalog).await?;
                return Ok((claim, catalog));
            }
            locks.rollback().await;
            match wait {
                _ if !awaits_job => {}
                LockWait::For(limit) if started.elapsed() < limit => sleep(JOB_POLL).await,
                LockWait::For(_) => return Err(sql_error(KvError::LockWaitTimeout)),
                LockWait::NoWait => return Err(sql_error(KvError::LockNotAvailable)),
            }
        }
    }

    /// Ends the claim. If the change failed, the tables are first put back as they were.
    pub async fn release<T>(self, mut outcome: Result<T>) -> Result<T> {
        if let Err(failure) = &mut outcome {
            let restored = async { self.restore(self.node.catalog().refresh().await?).await };
            if let Err(error) = restored.await {
                tracing::warn!("a failed schema change will be settled later: {error}");
            }
            let claimed = tables(&self.node.catalog().cached(), &self.names);
            if claimed.iter().any(|table| runner_of(table).is_some()) {
                let message = format!(
                    "The change was cut off, and goes on in the background: {}",
                    failure.message
                );
                *failure = SqlError::new(ErrorCode::OutcomeUnknown, message);
            }
        }
        self.locks.rollback().await;
        outcome
    }

    /// Undoes the unfinished changes to the claimed tables, other than another runner's job.
    async fn restore(&self, catalog: Catalog) -> Result<Catalog> {
        let mut changing = tables(&catalog, &self.names);
        changing.retain(|table| {
            table.is_changing() && runner_of(table).is_none_or(|runner| runner == self.runner)
        });
        if changing.is_empty() {
            return Ok(catalog);
        }
        change::retire(self.node, &changing).await?;
        let mut edit = self.node.catalog().edit().await?;
        for table in &changing {
            let indexes = table.built_indexes().cloned().collect();
            let restored = Table { job: None, indexes, ..Table::clone(table) };
            change::replace(&mut edit, table, Some(restored))?;
        }
        edit.commit().await?;
        Ok(self.node.catalog().cached())
    }
}

/// Restores the tables that a change without a job left retired when its node died.
pub async fn recover_abandoned(node: &SqlNode, catalog: &Catalog) -> Result<()> {
    let tables = catalog.relations().filter_map(|relation| relation.as_table());
    for table in tables.filter(|table| table.is_changing() && table.job.is_none()) {
        let name = (table.database.clone(), table.name.clone());
        match Claim::take_over(node, vec![name], LockWait::NoWait, None).await {
            Ok((claim, _)) => claim.release(Ok(())).await?,
            Err(error) if error.code == ErrorCode::LockNowait => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Returns once no write that was planned before this call can still commit to these tables.
pub async fn outlast_writers(
    node: &SqlNode,
    names: Vec<FullName>,
    wait: LockWait,
    progress: &(dyn Fn(String) -> Result<()> + Sync),
) -> Result<()> {
    let (claim, catalog) = Claim::take(node, names.clone(), wait, progress).await?;
    let tables = tables(&catalog, &names.into_iter().collect());
    let outcome = async {
        change::retire(node, &tables).await?;
        let mut edit = node.catalog().edit().await?;
        change::renew(&mut edit, &tables)?;
        edit.commit().await
    };
    claim.release(outcome.await).await
}
