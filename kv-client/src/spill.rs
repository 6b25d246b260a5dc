//! Large transactions: moving the buffer to the regions as provisional versions.
//!
//! Each spill is one or more numbered *steps*, cut where the savepoints lie, so that rolling back
//! to a savepoint drops whole steps. The buffer is emptied only once its steps are complete; those
//! of a spill that failed or was cancelled are undone like any others.

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Mutation, Own, Prewrite, Stage, Undo, Unlock};
use copra_proto::metadata::KeyRange;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::commit::first_prewrite;
use crate::reach::Reach;
use crate::snapshot::PARALLEL_REGIONS;
use crate::waiting::{Caller, Slice};
use crate::{KvClient, KvError, LockWait, Result, Transaction};

/// A transaction spills once its buffer takes this much memory.
pub const DEFAULT_SPILL_BYTES: usize = 16 << 20;
/// A commit reserves a timestamp a step, all within one millisecond's worth.
const MAX_STEPS: u32 = 1 << (Timestamp::LOGICAL_BITS - 1);

/// What a transaction has sent to be staged.
pub(crate) struct Staged {
    pub primary: Bytes,
    pub reach: Mutex<Reach>,
    /// The last step that was begun.
    pub steps: u32,
    /// The last step that counts.
    kept: u32,
    /// Steps after `kept` may have left something.
    needs_undo: bool,
    pub has_writes: bool,
}

impl Staged {
    fn new(primary: &[u8]) -> Self {
        let primary = Bytes::copy_from_slice(primary);
        let mut reach = Reach::default();
        reach.add(&KeyRange::point(primary.clone()));
        let reach = Mutex::new(reach);
        Self { primary, reach, steps: 0, kept: 0, needs_undo: false, has_writes: false }
    }

    pub fn own(&self, start_ts: Timestamp) -> Own {
        Own { start_ts, step: self.kept }
    }

    pub fn roll_back_to(&mut self, step: u32) {
        self.needs_undo |= step < self.kept;
        self.kept = step;
    }

    fn next_step(&mut self) -> Result<u32> {
        if self.steps == MAX_STEPS {
            return Err(KvError::Failed(format!("a transaction can spill only {MAX_STEPS} times")));
        }
        self.steps += 1;
        Ok(self.steps)
    }
}

impl Transaction {
    /// The size of the buffer at which [`Self::spill_if_full`] spills.
    pub fn set_spill_bytes(&mut self, bytes: usize) {
        self.spill_bytes = bytes;
    }

    pub fn is_full(&self) -> bool {
        self.buffer.bytes() > self.spill_bytes
    }

    pub fn has_spilled(&self) -> bool {
        self.staged.is_some()
    }

    /// Moves the buffered writes and locks to the KV nodes if they take too much memory. This is
    /// where unlocked inserts are checked, so it fails as a commit can. The transaction is then as
    /// it was before.
    pub async fn spill_if_full(&mut self) -> Result<()> {
        if self.is_full() { Box::pin(self.spill()).await } else { Ok(()) }
    }

    pub(crate) async fn spill(&mut self) -> Result<()> {
        self.finish_undo().await?;
        self.upgrade_written_locks().await?;
        let (start_ts, owner) = (self.start_ts().await?, self.owner());
        let schemas = self.schema_versions();
        let mut last_step = self.staged.as_ref().map_or(0, |staged| staged.kept);
        let mut steps = Vec::new();
        let locks = vec![self.buffer.locks_under_merges()];
        for layer in [locks].into_iter().chain(self.buffer.layers()) {
            for mutations in layer {
                let Some(first) = mutations.first() else { continue };
                let staged = self.staged.get_or_insert_with(|| Staged::new(&first.key));
                last_step = staged.next_step()?;
                staged.needs_undo = true;
                let (primary, schemas) = (staged.primary.clone(), schemas.clone());
                let writes = Prewrite { start_ts, owner, primary, schemas, ..Prewrite::default() };
                let stage = Stage { writes, step: last_step };
                self.client.stage(&stage, &mutations, self.commit_wait, &staged.reach).await?;
            }
            steps.push(last_step);
        }
        if let Some(staged) = &mut self.staged {
            (staged.kept, staged.needs_undo) = (last_step, false);
            staged.has_writes |= self.buffer.has_writes();
        }
        self.buffer.mark_spilled(&steps[1..]);

        // The staged versions stand in for the row locks from here on.
        self.has_stray_locks = true;
        self.client.tell_all(&self.locked, Unlock { start_ts, keys: Vec::new() }).await;
        (self.locked, self.has_stray_locks) = (Reach::default(), false);
        Ok(())
    }

    /// Tells the regions of a rollback to a savepoint. Until then only reads, which name their
    /// step, can go on.
    pub(crate) async fn finish_undo(&mut self) -> Result<()> {
        let owner = self.owner();
        let (Some(start_ts), Some(staged)) = (self.start_ts, &mut self.staged) else {
            return Ok(());
        };
        if staged.needs_undo {
            let (primary, keep, step) = (staged.primary.clone(), staged.kept, staged.next_step()?);
            let undo = Undo { start_ts, owner, primary, keep, step };
            Box::pin(self.client.ask_all(staged.reach.get_mut(), undo)).await?;
            staged.needs_undo = false;
        }
        Ok(())
    }
}

impl KvClient {
    /// Sends the sorted mutations in calls like `empty`.
    async fn stage(
        &self,
        empty: &Stage,
        mutations: &[Mutation],
        wait: LockWait,
        reach: &Mutex<Reach>,
    ) -> Result<()> {
        let groups = self.router().group(mutations, |mutation| &mutation.key).await?.into_iter();
        let calls: Vec<_> =
            groups.map(|group| self.stage_in_turn(empty, group, wait, reach)).collect();
        stream::iter(calls).buffer_unordered(PARALLEL_REGIONS).try_collect().await
    }

    async fn stage_in_turn(
        &self,
        empty: &Stage,
        mut rest: &[Mutation],
        wait: LockWait,
        reach: &Mutex<Reach>,
    ) -> Result<()> {
        let mut caller = Caller::writer(self, empty.writes.start_ts, wait);
        while let Some(first) = rest.first() {
            let mut sent = 0;
            let stage = |region: &KeyRange, slice: Slice| {
                reach.lock().add(region);
                let mut stage = empty.clone();
                stage.writes.mutations = first_prewrite(region.select(rest, |m| &m.key)).to_vec();
                stage.writes.wait_ms = slice.wait_ms;
                sent = stage.writes.mutations.len();
                stage
            };
            caller.call(&first.key, stage).await?;
            rest = &rest[sent..];
        }
        Ok(())
    }
}
