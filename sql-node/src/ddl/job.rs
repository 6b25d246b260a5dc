//! The steps of an ALTER TABLE, and how another node finishes one whose node died.
//!
//! The job is stored in the table's entry by the first step and removed by the last. Every step can
//! be repeated: a backfill passes over the entries that are there, and a copy starts under a new id.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result};
use copra_kv_client::LockWait;

use super::claim::Claim;
use super::foreign_key::Linking;
use super::{DdlContext, alter, backfill, change, rewrite, validation};
use crate::catalog::{Catalog, Job, Table};

/// Runs the job of a claimed table. Returns how many rows were copied or checked.
pub(super) async fn run(context: DdlContext<'_>, table: Table) -> Result<u64> {
    let (node, old) = (context.node, Arc::new(table));
    let job = old.job.as_deref().expect("the table was given a job");
    let linking =
        Linking { old: Some(&old), added_keys: &job.added_keys, checks: context.checks_keys() };
    let (catalog, mut new) = (node.catalog().cached(), job.target.clone());
    linking.link(&catalog, &mut new)?;
    let parents = linking.new_parents(&catalog, &new);

    let mut current = old.clone();
    if job.copies {
        new.id = node.ids().table_id().await?;
        current = Arc::new(Table { copying_to: Some(new.id), ..Table::clone(&old) });
    } else if let Some(interim) = alter::with_new_indexes(&old, &new) {
        current = change::advance(node, &old, interim).await?;
        backfill::fill(context, &current).await?;
        let filled_at = context.now().await?;
        for index in new.indexes.iter_mut().filter(|index| alter::is_new(&old, index)) {
            index.complete_since = filled_at;
        }
    }
    change::retire(node, &[std::slice::from_ref(&current), &parents[..]].concat()).await?;
    let mut rows = 0;
    if job.copies {
        rows = rewrite::copy(context, &current, &mut new, job).await?;
    }
    let checked = (!job.copies).then_some(&*old);
    rows = rows.max(validation::run(context, &catalog, &new, checked, linking).await?);

    let mut edit = node.catalog().edit().await?;
    change::renew(&mut edit, &parents)?;
    for child in linking.link(edit.catalog(), &mut new)? {
        edit.put_table(child)?;
    }
    change::replace(&mut edit, &current, Some(new))?;
    edit.commit().await?;
    Ok(rows)
}

/// The tables whose jobs may have lost their runners.
pub fn abandoned_jobs(catalog: &Catalog) -> Vec<(Arc<Table>, Arc<Job>)> {
    let tables = catalog.relations().filter_map(|relation| relation.as_table());
    tables.filter_map(|table| Some((table.clone(), table.job.clone()?))).collect()
}

/// Finishes the table's job, unless its runner is alive. `context` must have the job's variables.
pub async fn resume(context: DdlContext<'_>, table: &Table, job: &Job) -> Result<()> {
    let (node, target) = (context.node, &job.target);
    let mut names = vec![(table.database.clone(), table.name.clone())];
    names.push((target.database.clone(), target.name.clone()));
    for key in target.foreign_keys.iter().filter(|key| job.added_keys.contains(&key.name)) {
        names.push((key.parent_database.clone(), key.parent_table.clone()));
    }
    let (claim, catalog) =
        match Claim::take_over(node, names, LockWait::NoWait, Some(table.id)).await {
            Err(error) if error.code == ErrorCode::LockNowait => return Ok(()),
            taken => taken?,
        };
    let stored = catalog.table(&table.database, &table.name);
    let Some(stored) = stored.filter(|stored| stored.job.as_deref() == Some(job)) else {
        return claim.release(Ok(())).await;
    };
    tracing::info!("finishing the change to {}.{}", table.database, table.name);
    let own = Some(Arc::new(Job { runner: claim.runner, ..job.clone() }));
    let outcome = async {
        // The new version also stops a runner that was only cut off.
        let taken =
            change::advance(node, &stored, Table { job: own, ..Table::clone(&stored) }).await?;
        run(context, Table::clone(&taken)).await.map(drop)
    };
    let outcome = outcome.await;
    let passing = [ErrorCode::Unavailable, ErrorCode::OutcomeUnknown, ErrorCode::LockDeadlock];
    if outcome.as_ref().is_err_and(|error| passing.contains(&error.code)) {
        // The job stays for the next attempt.
        return claim.release(Ok(())).await.and(outcome);
    }
    claim.release(outcome).await
}
