//! Checks a prewrite against the committed versions. Its keys are latched, so none can gain a
//! conflicting version until it is applied.

use std::sync::Arc;

use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Op, Prewrite, Reason};

use crate::storage::{Kind, StorageError, View};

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

/// Checks a step of a large transaction, which has `staged` the earlier ones. Gives the writes
/// that no earlier try has staged.
pub(crate) fn validate_step(
    view: &View,
    last_commit: Timestamp,
    staged: Option<&View>,
    step: u32,
    mut writes: Arc<Prewrite>,
) -> Result<Arc<Prewrite>, Reason> {
    let before = Timestamp(u64::from(step).saturating_sub(1));
    let mut own = view.clone();
    if let Some(staged) = staged {
        let keys: Vec<_> = writes.mutations.iter().map(|mutation| &mutation.key).collect();
        let repeated = staged.versions_after(&keys, before)?;
        if !repeated.is_empty() {
            let mut positions = 0..;
            Arc::make_mut(&mut writes).mutations.retain(|_| {
                let position = positions.next().unwrap_or_default();
                repeated.binary_search_by_key(&position, |version| version.index).is_err()
            });
        }
        own = view.with_own(Timestamp::MAX, staged, before).0;
    }
    check_locks_held(view, last_commit, &writes.mutations)?;
    check_absent(&own, &writes.mutations)?;
    Ok(writes)
}

fn check_locks_held(
    view: &View,
    last_commit: Timestamp,
    mutations: &[Mutation],
) -> Result<(), Reason> {
    let as_of = |mutation: &Mutation| mutation.unchanged_since.map_or(Timestamp::MAX, Timestamp);
    let locked: Vec<_> = mutations.iter().filter(|m| as_of(m) < last_commit).collect();
    let Some(oldest) = locked.iter().map(|m| as_of(m)).min() else { return Ok(()) };
    let keys: Vec<_> = locked.iter().map(|mutation| &mutation.key).collect();
    for version in view.versions_after(&keys, oldest)? {
        let ours = locked[version.index];
        let is_shared = version.kind == Kind::Share && ours.op() == Op::Share;
        if version.commit_ts > as_of(ours) && !is_shared {
            return Err(Reason::LockLost(ours.key.clone()));
        }
    }
    Ok(())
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
