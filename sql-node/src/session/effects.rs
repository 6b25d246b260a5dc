//! Carries out what a statement's expressions ask of their session: waits, named locks, and the
//! assignment of variables.

use std::time::Duration;

use copra_compute::{Dialogue, Effects, ErrorCode, EvalContext, Request, Result, Value};
use copra_kv_client::{LockWait, Transaction};
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::Session;
use crate::catalog::named_lock_key;
use crate::executor::{self, Rows, sql_error};
use crate::planner::plan::Plan;

/// A lock from GET_LOCK. It is the lock of a key, and so holds across all SQL nodes.
pub(super) struct NamedLock {
    holder: Transaction,
    /// How many times it has to be released.
    count: u64,
}

/// Does `work`, and then waits for as long as the SLEEP calls in it asked.
pub(super) async fn with_sleep<T>(
    eval: &EvalContext,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let done = work.await?;
    let owed = std::mem::take(&mut eval.effects().owed_sleep);
    if !owed.is_zero() {
        sleep(owed).await;
    }
    Ok(done)
}

impl Session {
    pub(super) fn keep_effects(&mut self) {
        let effects = std::mem::take(&mut *self.eval.effects());
        let state = &mut self.state;
        for (name, (value, ty)) in effects.variables {
            // The type that a variable gives a value always holds it.
            let _ = state.set_user_variable(&name, &value, &ty, &self.eval);
        }
        state.last_insert_id = effects.last_insert_id.unwrap_or(state.last_insert_id);
        state.found_rows = effects.found_rows.map_or(state.found_rows, |rows| rows as i64);
    }

    /// Runs a query without tables to its end, answering its requests one by one.
    pub(super) async fn converse(
        &mut self,
        plan: &Plan,
        context: executor::Context,
        mut deadline: Option<Instant>,
    ) -> Result<Rows> {
        let mut answers = Vec::new();
        loop {
            let eval = self.eval.detached();
            let dialogue = Dialogue { answers: answers.clone().into_iter(), unanswered: None };
            *eval.effects() = Effects { dialogue: Some(dialogue), ..Effects::default() };
            let context = executor::Context { eval: eval.clone(), ..context.clone() };
            let run = async { executor::query(plan, context, None, None).await?.completed().await };
            let rows = self.kill.guard(deadline, run).await;
            let dialogue = eval.effects().dialogue.take();
            let Some(request) = dialogue.and_then(|dialogue| dialogue.unanswered) else {
                self.eval.adopt(&eval);
                return rows;
            };
            answers.push(self.answer(request, &mut deadline).await?);
        }
    }

    async fn answer(&mut self, request: Request, deadline: &mut Option<Instant>) -> Result<Value> {
        let locks = &mut self.state.named_locks;
        Ok(match request {
            Request::Sleep(time) => {
                // As in MySQL, an interruption ends only the sleep, which then gives 1.
                let was_cut = self.kill.guard(*deadline, sleep(time).map(Ok)).await.is_err();
                if was_cut {
                    self.kill.rearm();
                    *deadline = None;
                }
                was_cut.into()
            }
            Request::GetLock { name, timeout } => {
                if let Some(lock) = locks.get_mut(&name) {
                    lock.count += 1;
                    return Ok(true.into());
                }
                let Some(holder) = self.lock_name(&name, timeout, *deadline).await? else {
                    return Ok(false.into());
                };
                self.state.named_locks.insert(name, NamedLock { holder, count: 1 });
                true.into()
            }
            Request::ReleaseLock(name) => match locks.remove(&name) {
                Some(NamedLock { holder, count: 1 }) => {
                    holder.rollback().await;
                    true.into()
                }
                Some(lock) => {
                    locks.insert(name, NamedLock { count: lock.count - 1, ..lock });
                    true.into()
                }
                None if self.is_free(&name, *deadline).await? => Value::Null,
                None => false.into(),
            },
            Request::IsFreeLock(name) => {
                (!locks.contains_key(&name) && self.is_free(&name, *deadline).await?).into()
            }
            Request::ReleaseAllLocks => {
                let mut released = 0;
                for NamedLock { holder, count } in std::mem::take(locks).into_values() {
                    holder.rollback().await;
                    released += count as i64;
                }
                released.into()
            }
        })
    }

    async fn lock_name(
        &mut self,
        name: &str,
        timeout: Duration,
        deadline: Option<Instant>,
    ) -> Result<Option<Transaction>> {
        let (mut holder, key) = (self.node.kv().begin(), [named_lock_key(name)]);
        let wait = if timeout.is_zero() { LockWait::NoWait } else { LockWait::For(timeout) };
        let locked = holder.lock(&key, wait).map(|locked| locked.map_err(sql_error));
        match self.kill.guard(deadline, locked).await {
            Ok(_) => {
                holder.keep_only_locks();
                Ok(Some(holder))
            }
            Err(error)
                if matches!(error.code, ErrorCode::LockWaitTimeout | ErrorCode::LockNowait) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn is_free(&mut self, name: &str, deadline: Option<Instant>) -> Result<bool> {
        let Some(holder) = self.lock_name(name, Duration::ZERO, deadline).await? else {
            return Ok(false);
        };
        holder.rollback().await;
        Ok(true)
    }
}
