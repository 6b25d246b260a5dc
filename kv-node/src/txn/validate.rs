//! Checks a prewrite against the committed versions. Its keys are latched, so none can gain a
//! version until it is applied.

use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Prewrite, Reason};

use crate::storage::{StorageError, View};

impl From<StorageError> for Reason {
    fn from(error: StorageError) -> Self {
        tracing::error!("a read failed: {error}");
        Self::Failed(error.to_string())
    }
}

/// When the transaction committed `key`, if it has.
pub(crate) fn committed_at(
    view: &View,
    start_ts: Timestamp,
    key: &[u8],
) -> Result<Option<Timestamp>, Reason> {
    let versions = view.versions_after(&[key], start_ts)?;
    Ok(versions.iter().find(|version| version.start_ts == start_ts).map(|own| own.commit_ts))
}

/// `Ok(None)` means that the prewrite may go ahead. If it repeats one that has been committed, the
/// commit timestamp is returned instead, and nothing may be written again.
pub(crate) fn validate(
    view: &View,
    last_commit: Timestamp,
    prewrite: &Prewrite,
) -> Result<Option<Timestamp>, Reason> {
    let Prewrite { start_ts, mutations, .. } = prewrite;
    // A region commits its share of a transaction whole, so one key tells of them all.
    if let Some(first) = mutations.first().filter(|_| last_commit > *start_ts)
        && let Some(commit_ts) = committed_at(view, *start_ts, &first.key)?
    {
        return Ok(Some(commit_ts));
    }
    check_locks_held(view, last_commit, mutations)?;
    check_absent(view, mutations)?;
    Ok(None)
}

fn check_locks_held(
    view: &View,
    last_commit: Timestamp,
    mutations: &[Mutation],
) -> Result<(), Reason> {
    let locks = mutations.iter().filter_map(|m| Some((&m.key, Timestamp(m.unchanged_since?))));
    let (keys, as_of): (Vec<_>, Vec<_>) = locks.filter(|(_, as_of)| *as_of < last_commit).unzip();
    let Some(oldest) = as_of.iter().min() else { return Ok(()) };
    let versions = view.versions_after(&keys, *oldest)?;
    match versions.iter().find(|version| version.commit_ts > as_of[version.index]) {
        Some(newer) => Err(Reason::LockLost(keys[newer.index].clone())),
        None => Ok(()),
    }
}

fn check_absent(view: &View, mutations: &[Mutation]) -> Result<(), Reason> {
    let keys: Vec<_> = mutations.iter().filter(|m| m.must_not_exist()).map(|m| &m.key).collect();
    if keys.is_empty() {
        return Ok(());
    }
    match view.exists(&keys)?.iter().position(|exists| *exists) {
        Some(index) => Err(Reason::AlreadyExists(keys[index].clone())),
        None => Ok(()),
    }
}
