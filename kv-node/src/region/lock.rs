//! The leader's row locks: granting them, dropping them, and handing them to the next leader.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_proto::ids::{NodeId, PeerId, Timestamp};
use copra_proto::kv::{Lock, Locked, NotLeader, Own, Reason, Unlock, Value};
use copra_proto::metadata::{Empty, Holder};

use super::command::{Action, HandOver};
use super::wait::{Look, Queuing};
use super::{Replica, State};
use crate::storage::{Kind, View};
use crate::txn::{Obstacle, Request, Transactions};

/// With the longest keys, an entry that hands over so many stays within Raft's limit.
const KEYS_PER_HANDED_LOCK: usize = 256;
const HANDED_BYTES_PER_ENTRY: usize = 4 << 20;

impl Replica {
    /// Repeating a lock that was granted reads the keys again.
    pub async fn lock(&self, lock: Lock) -> Result<Locked, Reason> {
        let request = Request::from(&lock);
        let changed_since = lock.changed_since.map(Timestamp);
        let Lock { start_ts, mut keys, wait_ms, read, keep_place, skip_locked, .. } = lock;
        self.check_keys(keys.iter())?;
        let (mut locked, mut blocked_at) = (Locked::default(), None::<usize>);
        let look = |state: &mut State, _: u64| {
            check_not_handing_over(state)?;
            let transactions = &mut state.transactions;
            self.check_not_undone(transactions, start_ts)?;
            if skip_locked {
                leave_out_locked(transactions, request, &mut keys, &mut locked)?;
                transactions.row_locks.grant(request, &keys);
            } else if let Some((index, obstacle)) =
                grant_in_order(transactions, request, &keys, blocked_at)?
            {
                blocked_at = Some(index);
                let queuing = Queuing::new(state, request, &keys[index], keep_place);
                return Ok(Look::Queue(obstacle, queuing));
            }
            transactions.row_locks.give_up_kept_places(start_ts);
            // The next writer of these keys fetches its commit timestamp after now, so above both
            // of these.
            locked.as_of = transactions.ledger.last_commit().max(start_ts);
            let staged = transactions.staged.get(&start_ts).filter(|_| read);
            let own = staged.map(|staged| Own { start_ts, step: staged.header.step });
            let (view, ts) = self.view_for(transactions, Timestamp::MAX, own)?;
            Ok(Look::Clear((view, ts, staged.map(|staged| staged.store.view()))))
        };
        let (view, ts, staged) =
            self.when_clear(Duration::from_millis(wait_ms.into()), look).await?;
        if let Some(staged) = staged {
            locked.values = self.values(view, keys.clone(), ts).await?;
            self.date_merged_rows(&mut locked.values, &keys, staged).await?;
        } else if read {
            locked.values = self.values(view, keys, ts).await?;
        } else if let Some(since) = changed_since {
            let versions =
                self.sized_for(keys.len(), move || view.versions_after(&keys, since)).await?;
            let changes =
                versions.iter().filter(|version| !matches!(version.kind, Kind::Lock | Kind::Share));
            locked.newest_change = changes.map(|version| version.commit_ts.0).max();
        }
        Ok(locked)
    }

    pub fn unlock(&self, Unlock { start_ts, keys }: Unlock) -> Result<Empty, Reason> {
        self.check_keys(keys.iter())?;
        let term = self.group.leading_term().ok_or_else(|| self.not_leader())?;
        let mut state = self.state_in(term)?;
        check_not_handing_over(&state)?;
        match keys.is_empty() {
            true => state.transactions.row_locks.release(start_ts),
            false => state.transactions.row_locks.release_keys(start_ts, &keys),
        }
        self.wake(&state);
        Ok(Empty {})
    }

    pub fn row_lock_holders(&self) -> Vec<Holder> {
        self.state.lock().transactions.row_locks.holders()
    }

    /// Succeeds only on the node that is asked for. Elsewhere it sends the caller there.
    pub async fn transfer_leader(&self, to: NodeId) -> Result<Empty, Reason> {
        let absent = || Reason::Failed(format!("region {} has no replica there", self.region.id));
        let peer = self.region.peer_on(to).ok_or_else(absent)?.id;
        if to == self.context.node {
            return self.confirm_leadership().await.map(|_| Empty {});
        }
        self.hand_over(&[peer]).await?;
        Err(Reason::NotLeader(NotLeader { leader: Some(to) }))
    }

    /// Replicates the row locks, and then hands the leadership to one of `candidates`, which are
    /// voters. No lock is granted meanwhile.
    pub async fn hand_over(&self, candidates: &[PeerId]) -> Result<(), Reason> {
        let term = self.confirm_leadership().await?;
        let under_way = Arc::new(());
        let entries = {
            let mut state = self.state_in(term)?;
            check_not_handing_over(&state)?;
            (state.handed_over_in, state.handing_over) = (Some(term), Arc::downgrade(&under_way));
            // Queued under the lock, so that each commit that releases locks is applied to these.
            let entries = hand_over_entries(&state.transactions, term).into_iter();
            entries
                .map(|locks| self.propose(term, Action::HandOver(locks), None))
                .collect::<Vec<_>>()
        };
        futures::future::try_join_all(entries).await?;
        match self.group.hand_over(candidates).await {
            true => Ok(()),
            false => Err(Reason::Busy("the replica that is to lead is behind".into())),
        }
    }

    /// Gives each row on which the locker has staged nothing but merges the timestamp of the row
    /// beneath them, since others may have merged into it meanwhile.
    async fn date_merged_rows(
        &self,
        values: &mut [Value],
        keys: &[Bytes],
        staged: View,
    ) -> Result<(), Reason> {
        let is_own = |value: &Value| value.commit_ts == Timestamp::ZERO && value.value.is_some();
        let own = values.iter_mut().zip(keys).filter(|(value, _)| is_own(value));
        let (mut own, keys): (Vec<_>, Vec<_>) =
            own.map(|(value, key)| (value, key.clone())).unzip();
        let committed = self.store.view();
        let date = move || -> Result<Vec<(usize, Timestamp)>, Reason> {
            let mut is_replaced = vec![false; keys.len()];
            for version in staged.versions_after(&keys, Timestamp::ZERO)? {
                is_replaced[version.index] |= matches!(version.kind, Kind::Put | Kind::Delete);
            }
            let merged: Vec<_> = (0..keys.len()).filter(|index| !is_replaced[*index]).collect();
            let keys: Vec<_> = merged.iter().map(|index| &keys[*index]).collect();
            let beneath = committed.get_many(&keys, Timestamp::MAX)?;
            Ok(merged.into_iter().zip(beneath.into_iter().map(|row| row.commit_ts)).collect())
        };
        for (index, commit_ts) in self.sized_for(own.len(), date).await? {
            own[index].commit_ts = commit_ts;
        }
        Ok(())
    }
}

impl State {
    /// Every replica takes the locks, since any may win the election. The one that is `leading` in
    /// their term has them already, and may since have released some.
    pub(super) fn inherit(&mut self, offer: HandOver, leading: Option<u64>) {
        let HandOver { term, locks, continues } = offer;
        self.handed_over_in = Some(term);
        if leading == Some(term) {
            return;
        }
        let row_locks = &mut self.transactions.row_locks;
        if !continues {
            row_locks.release_all();
        }
        for lock in &locks {
            row_locks.grant(lock.into(), &lock.keys);
        }
    }

    /// Locks that were handed over are out of date if another leader came between.
    pub(super) fn begin_leading(&mut self, term: u64) {
        if self.handed_over_in.take().is_some_and(|earlier| earlier + 1 != term) {
            self.transactions.row_locks.release_all();
        }
    }
}

fn check_not_handing_over(state: &State) -> Result<(), Reason> {
    match state.handing_over.strong_count() > 0 {
        true => Err(Reason::Busy("the region is changing its leader".into())),
        false => Ok(()),
    }
}

/// Grants the keys before the first that is blocked, and gives that one.
fn grant_in_order(
    transactions: &mut Transactions,
    request: Request,
    keys: &[Bytes],
    blocked_at: Option<usize>,
) -> Result<Option<(usize, Obstacle)>, Reason> {
    if let Some(index) = blocked_at
        && let Some((_, obstacle)) = transactions.write_obstacle(request, &keys[index..=index])?
    {
        return Ok(Some((index, obstacle)));
    }
    // It starts over, since the locks that an earlier look granted may have been dropped.
    let obstacle = transactions.write_obstacle(request, keys)?;
    let free = obstacle.as_ref().map_or(keys.len(), |(index, _)| *index);
    transactions.row_locks.grant(request, &keys[..free]);
    Ok(obstacle)
}

fn leave_out_locked(
    transactions: &Transactions,
    request: Request,
    keys: &mut Vec<Bytes>,
    locked: &mut Locked,
) -> Result<(), Reason> {
    for conflict in transactions.conflicts(request, keys)? {
        locked.skipped.push(conflict.index as u32);
        if conflict.is_replicated() {
            let holder = conflict.holder(&keys[conflict.index]);
            if locked.committing.iter().all(|known| known.start_ts != holder.start_ts) {
                locked.committing.push(holder);
            }
        }
    }
    locked.skipped.sort_unstable();
    locked.skipped.dedup();
    let mut positions = 0..;
    keys.retain(|_| positions.next().is_some_and(|n| locked.skipped.binary_search(&n).is_err()));
    Ok(())
}

fn hand_over_entries(transactions: &Transactions, term: u64) -> Vec<HandOver> {
    let (mut entries, mut bytes) = (vec![HandOver { term, ..HandOver::default() }], 0);
    let lists = transactions.row_locks.lists();
    let lasting = lists.filter(|(holder, _)| !transactions.latches.is_ending(holder.start_ts));
    for (Request { start_ts, owner, mode }, list) in lasting {
        for keys in list.chunks(KEYS_PER_HANDED_LOCK) {
            if bytes > HANDED_BYTES_PER_ENTRY {
                entries.push(HandOver { term, locks: Vec::new(), continues: true });
                bytes = 0;
            }
            bytes += keys.iter().map(Bytes::len).sum::<usize>();
            let (keys, mode) = (keys.to_vec(), mode.into());
            let last = entries.len() - 1;
            entries[last].locks.push(Lock { start_ts, owner, keys, mode, ..Lock::default() });
        }
    }
    entries
}
