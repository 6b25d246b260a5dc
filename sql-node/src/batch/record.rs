//! How jobs are stored, in the catalog's format.
//!
//! | Index id | Key after the keyspace | Value                      |
//! |----------|------------------------|----------------------------|
//! | 0        | job id                 | the [`Job`]                |
//! | 1        | job id, page number    | a [`Page`] that is not done |
//! | 2        | job id                 | its [`Status`]             |
//!
//! A page's transaction locks its key, and deletes it along with its writes. So a page is applied
//! once, however many nodes run the job and whenever they die.

use std::collections::BTreeMap;

use bytes::Bytes;
use copra_compute::codec::key::keyspace;
use copra_compute::{DataType, ErrorCode, Result, SqlError, Value};
use copra_kv_client::{KvClient, Snapshot};
use copra_proto::metadata::KeyRange;
use serde::{Deserialize, Serialize};

use super::Page;
use crate::accounts::Identity;
use crate::catalog::ColumnId;
use crate::catalog::store::{BATCH_JOBS, decode, encode};
use crate::ddl::count_keys;
use crate::executor::sql_error;

const JOBS: u32 = 0;
const PAGES: u32 = 1;
const STATUSES: u32 = 2;

/// A finished job is forgotten when this many later ones have begun.
const KEPT_JOBS: u64 = 100;

/// All that decides what a job's statement means.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: u64,
    /// Whose privileges the statement runs with, whoever resumes it.
    pub owner: Identity,
    pub text: String,
    pub pages: u64,
    pub database: Option<String>,
    /// When the paged table was created, which tells it from a later one of its name.
    pub table_created_ms: u64,
    pub column: ColumnId,
    /// The type of the pages' bounds.
    pub data_type: DataType,
    /// `NOW()` for every page.
    pub started_micros: i64,
    pub last_insert_id: u64,
    pub parameters: Vec<(Value, DataType)>,
    pub user_variables: BTreeMap<String, (Value, DataType)>,
    pub system_variables: BTreeMap<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    /// When a node last said that it was running the job.
    pub seen_ms: u64,
    pub failure: Option<String>,
}

fn key(index: u32, job: u64) -> Bytes {
    [&keyspace(BATCH_JOBS, index)[..], &job.to_be_bytes()].concat().into()
}

fn page_range(job: u64) -> KeyRange {
    KeyRange::prefixed(&key(PAGES, job))
}

/// Stores a new job, and returns its pages with their keys.
pub async fn create(kv: &KvClient, job: &Job, pages: Vec<Page>) -> Result<Vec<(Bytes, Page)>> {
    let mut transaction = kv.begin();
    transaction.put(key(JOBS, job.id), encode(job)?).map_err(sql_error)?;
    let (prefix, mut keyed) = (key(PAGES, job.id), Vec::with_capacity(pages.len()));
    for (number, page) in (0_u32..).zip(pages) {
        let key = Bytes::from([&prefix[..], &number.to_be_bytes()].concat());
        transaction.put(key.clone(), encode(&page)?).map_err(sql_error)?;
        transaction.spill_if_full().await.map_err(sql_error)?;
        keyed.push((key, page));
    }
    if let Some(old) = job.id.checked_sub(KEPT_JOBS) {
        let snapshot = kv.snapshot().await.map_err(sql_error)?;
        for old in list(&snapshot, old).await? {
            if remaining(&snapshot, old.id).await? == 0 {
                transaction.delete(key(JOBS, old.id)).map_err(sql_error)?;
                transaction.delete(key(STATUSES, old.id)).map_err(sql_error)?;
            }
        }
    }
    transaction.commit().await.map_err(sql_error)?;
    Ok(keyed)
}

/// The jobs with ids below `end`, in order.
pub async fn list(snapshot: &Snapshot, end: u64) -> Result<Vec<Job>> {
    let stored = snapshot.scan(KeyRange::new(key(JOBS, 0), key(JOBS, end)), usize::MAX).await;
    stored.map_err(sql_error)?.iter().map(|(_, value)| decode(value)).collect()
}

pub fn no_such_job(id: u64) -> SqlError {
    SqlError::new(ErrorCode::NoSuchBatchJob, format!("Unknown batch job {id}"))
}

pub async fn find(kv: &KvClient, id: u64) -> Result<Job> {
    let stored = kv.get_latest(&[key(JOBS, id)]).await.map_err(sql_error)?.pop().flatten();
    decode(&stored.ok_or_else(|| no_such_job(id))?)
}

pub async fn remaining(snapshot: &Snapshot, job: u64) -> Result<u64> {
    count_keys(snapshot, page_range(job)).await
}

/// The pages that are not done, with their keys.
pub async fn pending(kv: &KvClient, job: u64) -> Result<Vec<(Bytes, Page)>> {
    let snapshot = kv.snapshot().await.map_err(sql_error)?;
    let stored = snapshot.scan(page_range(job), usize::MAX).await.map_err(sql_error)?;
    stored.into_iter().map(|(key, value)| Ok((key, decode(&value)?))).collect()
}

pub async fn status(snapshot: &Snapshot, job: u64) -> Result<Status> {
    let stored = snapshot.get(&[key(STATUSES, job)]).await.map_err(sql_error)?.pop().flatten();
    stored.map_or(Ok(Status::default()), |bytes| decode(&bytes))
}

/// Fails if the job has been cancelled.
pub async fn set_status(kv: &KvClient, job: u64, status: &Status) -> Result<()> {
    find(kv, job).await?;
    let mut transaction = kv.begin();
    transaction.put(key(STATUSES, job), encode(status)?).map_err(sql_error)?;
    transaction.commit().await.map(drop).map_err(sql_error)
}

/// Forgets a job. The pages that are running finish first, and no other starts.
pub async fn remove(kv: &KvClient, job: u64) -> Result<()> {
    let mut transaction = kv.begin();
    let pages = pending(kv, job).await?.into_iter().map(|(key, _)| key);
    for key in pages.chain([key(JOBS, job), key(STATUSES, job)]) {
        transaction.delete(key).map_err(sql_error)?;
    }
    transaction.commit().await.map(drop).map_err(sql_error)
}
