//! Committing: Percolator's two phases, or one if a single call can carry everything.
//!
//! Two phases: prewrite every key as a replicated lock that names the *primary*, the first key of
//! the largest share; fetch the commit timestamp; commit the primary's region. That decides the
//! transaction, so the client is answered while the other regions are told. Whoever meets a lock that
//! is left over asks the primary's region, and finishes the job.
//!
//! The primary's share usually needs no prewrite. Once all the others are prewritten, it commits in
//! one phase, which takes the timestamp and decides just as well.
//!
//! A transaction that has spilled stages the rest too, and its first phase only *seals* what is
//! staged. It reserves a timestamp for each step, which keeps its versions of one key in order.
//!
//! A failure is reported as such only when nothing that was sent can still commit. If a deciding
//! call went unanswered, the primary's region is made to choose: it either finds the commit or
//! replicates a mark that forbids it. If even that fails, the outcome is reported as unknown.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use copra_proto::coordinator::GetTimestamps;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{
    Commit, Lock, Mode, Mutation, Prewrite, Rollback, SchemaVersion, Seal, Unlock,
};
use copra_proto::metadata::{KeyRange, key_after};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::leases::Lease;
use crate::reach::Reach;
use crate::router::KvCall;
use crate::routes::Route;
use crate::snapshot::PARALLEL_REGIONS;
use crate::spill::Staged;
use crate::waiting::{Caller, Slice};
use crate::{KvClient, KvError, LockWait, Result};

/// A prewrite takes no more mutations once it has this many bytes. With the largest value on top it
/// still fits in a Raft entry.
pub(crate) const PREWRITE_BYTES: usize = 7 << 20;
/// At most what protobuf adds to a mutation's key and value.
pub(crate) const MUTATION_FRAMING_BYTES: usize = 32;
/// With more mutations outside the primary's region, its own are prewritten at the same time.
const MAX_PREWRITTEN_FIRST: usize = 1024;
/// Releasing locks delays the answer to a commit by at most this, and then goes on behind it.
const RELEASE_PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Committer {
    pub client: KvClient,
    pub lease: Lease,
    pub start_ts: Timestamp,
    /// Sorted by key. Empty if and only if everything is staged.
    pub mutations: Vec<Mutation>,
    pub staged: Option<Staged>,
    /// Where there may be row locks that no mutation stands for.
    pub strays: Reach,
    pub schemas: Vec<SchemaVersion>,
    pub wait: LockWait,
}

/// What has been sent so far.
#[derive(Default)]
struct Progress {
    /// The primary's position among the mutations. It is chosen before any is sent.
    primary: AtomicUsize,
    /// A first-phase prewrite, which may have left replicated locks.
    prewrote: AtomicBool,
    /// A call that commits if it arrives, and whose fate is not known.
    undecided: AtomicBool,
    /// The primary's region as it was when it committed its share.
    committed: OnceLock<Arc<Route>>,
}

impl Committer {
    /// Goes on if the caller goes away, so that no locks are left behind.
    pub async fn run(mut self) -> Result<Timestamp> {
        let env = self.client.env().clone();
        env.uninterrupted(async move {
            let progress = Progress::default();
            let outcome = match self.decide(&progress).await {
                Err(cause) if progress.undecided.load(Relaxed) => {
                    self.force_decision(cause, &progress).await
                }
                outcome => outcome,
            };
            if outcome.is_err() {
                // The client's next statement must not find the locks of this one.
                let finish = Box::pin(timeout(RELEASE_PATIENCE, self.finish(&outcome, &progress)));
                if finish.await.is_ok() {
                    return outcome;
                }
            } else if !self.strays.is_empty() {
                Box::pin(self.release_strays()).await;
            }
            if outcome.is_err() || progress.prewrote.load(Relaxed) || !self.strays.is_empty() {
                let (env, outcome) = (self.client.env().clone(), outcome.clone());
                env.spawn(async move { self.finish(&outcome, &progress).await });
            }
            outcome
        })
        .await
    }

    /// Before the answer, since nothing tells whoever meets a row lock that its holder has committed.
    async fn release_strays(&mut self) {
        let unlock = Unlock { start_ts: self.start_ts, keys: Vec::new() };
        if timeout(RELEASE_PATIENCE, self.client.tell_all(&self.strays, unlock)).await.is_ok() {
            self.strays = Reach::default();
        }
    }

    fn primary(&self, progress: &Progress) -> &Bytes {
        match &self.staged {
            Some(staged) => &staged.primary,
            None => &self.mutations[progress.primary.load(Relaxed)].key,
        }
    }

    async fn decide(&self, progress: &Progress) -> Result<Timestamp> {
        if let Some(staged) = &self.staged {
            progress.prewrote.store(true, Relaxed);
            let commit_ts = Box::pin(self.seal(staged)).await?;
            return self.commit_primary(commit_ts, progress).await;
        }
        let router = self.client.router();
        let mut groups = router.group(&self.mutations, |mutation| &mutation.key).await?;
        if groups.len() > 1 || first_prewrite(&self.mutations).len() < self.mutations.len() {
            self.lock_contested_keys().await?;
        }
        let largest = (0..groups.len()).min_by_key(|index| Reverse(groups[*index].len()));
        let largest = largest.expect("there is a mutation");
        progress.primary.store(groups[..largest].iter().map(|group| group.len()).sum(), Relaxed);
        let others = self.mutations.len() - groups[largest].len();
        let last = (others <= MAX_PREWRITTEN_FIRST).then(|| groups.remove(largest));

        let prewrites: Vec<_> =
            groups.into_iter().map(|group| self.prewrite(group, false, progress)).collect();
        let mut prewrites = stream::iter(prewrites).buffer_unordered(PARALLEL_REGIONS);
        while let Some(committed) = prewrites.try_next().await? {
            if let Some(commit_ts) = committed {
                return Ok(commit_ts);
            }
        }
        if let Some(last) = last
            && let Some(commit_ts) = self.prewrite(last, true, progress).await?
        {
            return Ok(commit_ts);
        }
        self.commit_primary(self.client.timestamp().await?.ts, progress).await
    }

    async fn commit_primary(&self, commit_ts: Timestamp, progress: &Progress) -> Result<Timestamp> {
        progress.undecided.store(true, Relaxed);
        let commit = Commit { start_ts: self.start_ts, commit_ts };
        let (route, _) = self.client.router().ask(self.primary(progress), commit).await?;
        progress.committed.get_or_init(|| route);
        Ok(commit_ts)
    }

    /// Gives the commit timestamp, the last of those that it reserves.
    async fn seal(&self, staged: &Staged) -> Result<Timestamp> {
        let seal = Seal { start_ts: self.start_ts, schemas: self.schemas.clone() };
        let reach = staged.reach.lock().clone();
        self.client.ask_all(&reach, seal).await?;
        loop {
            let reserve = GetTimestamps { count: staged.steps + 1 };
            let first = self.client.router().coordinator.call(reserve).await?.first;
            let last = Timestamp(first.0 + u64::from(staged.steps));
            // A read of the past is at the start of a millisecond, and must not fall between steps.
            if first.physical_ms() == last.physical_ms() {
                return Ok(last);
            }
        }
    }

    /// Readers wait for a prewrite, so it must not be held while another transaction, which may
    /// stay open for long or be that very reader, is waited for. The prewrite checks the keys.
    async fn lock_contested_keys(&self) -> Result<()> {
        let (start_ts, owner) = (self.start_ts, self.lease.owner());
        let mut caller = Caller::writer(&self.client, start_ts, self.wait);
        for mode in [Mode::Exclusive, Mode::Merging] {
            let is_contested = |mutation: &&Mutation| match mode {
                Mode::Merging => mutation.mode() == mode,
                _ => mutation.must_not_exist(),
            };
            let keys: Vec<_> =
                self.mutations.iter().filter(is_contested).map(|m| m.key.clone()).collect();
            let empty = Lock { start_ts, owner, mode: mode.into(), ..Lock::default() };
            caller.lock(&empty, &keys, &mut Reach::default(), |_, _| Ok(())).await?;
        }
        Ok(())
    }

    /// Gives the commit timestamp if the transaction turns out to be committed. The share that
    /// `is_last` begins with the primary, and all other keys are prewritten.
    async fn prewrite(
        &self,
        share: &[Mutation],
        is_last: bool,
        progress: &Progress,
    ) -> Result<Option<Timestamp>> {
        let mut rest = share;
        let mut caller = Caller::writer(&self.client, self.start_ts, self.wait);
        while let Some(first) = rest.first() {
            let mut sent = 0;
            let mut tried_one_phase = false;
            let prewrite = |region: &KeyRange, slice: Slice| {
                let mutations = first_prewrite(region.select(rest, |mutation| &mutation.key));
                sent = mutations.len();
                // A region commits all that it has of a transaction at once.
                let in_region = region.select(&self.mutations, |mutation| &mutation.key).len();
                let one_phase = is_last && sent == share.len() && sent == in_region;
                tried_one_phase |= one_phase;
                progress.prewrote.fetch_or(!one_phase, Relaxed);
                Prewrite {
                    start_ts: self.start_ts,
                    owner: self.lease.owner(),
                    primary: self.primary(progress).clone(),
                    mutations: mutations.to_vec(),
                    schemas: self.schemas.clone(),
                    one_phase,
                    wait_ms: slice.wait_ms,
                }
            };
            let outcome = caller.call(&first.key, prewrite).await;
            progress.undecided.fetch_or(tried_one_phase && caller.uncertain, Relaxed);
            let (route, prewritten) = outcome?;
            if let Some(commit_ts) = prewritten.commit_ts {
                progress.committed.get_or_init(|| route);
                return Ok(Some(commit_ts));
            }
            rest = &rest[sent..];
        }
        Ok(None)
    }

    async fn force_decision(&self, cause: KvError, progress: &Progress) -> Result<Timestamp> {
        match self.client.status(self.start_ts, self.primary(progress), true).await {
            Ok(status) if status.forgotten => Err(KvError::OutcomeUnknown(cause.to_string())),
            Ok(status) => status.commit_ts.ok_or(cause),
            Err(error) => Err(KvError::OutcomeUnknown(error.to_string())),
        }
    }

    /// Brings the other regions into line. Whatever this misses, the next to meet it resolves.
    async fn finish(&self, outcome: &Result<Timestamp>, progress: &Progress) {
        let (start_ts, keys) = (self.start_ts, Vec::new());
        let unlock = Unlock { start_ts, keys };
        match (outcome, progress.prewrote.load(Relaxed)) {
            (Ok(_), false) => {}
            (&Ok(commit_ts), true) => {
                let done = progress.committed.get().map(|route| &route.region.range);
                self.tell_regions(Commit { start_ts, commit_ts }, done).await;
            }
            (Err(KvError::OutcomeUnknown(_)), _) | (Err(_), false) => {
                self.tell_regions(unlock.clone(), None).await;
            }
            (Err(_), true) => self.tell_regions(Rollback { start_ts }, None).await,
        }
        if !self.strays.is_empty() {
            self.client.tell_all(&self.strays, unlock).await;
        }
    }

    async fn tell_regions(&self, call: impl KvCall, done: Option<&KeyRange>) {
        let mut reach = match &self.staged {
            Some(staged) => staged.reach.lock().clone(),
            None => self.reach_of_mutations().await,
        };
        if let Some(done) = done {
            reach.remove_within(done);
        }
        self.client.tell_all(&reach, call).await;
    }

    async fn reach_of_mutations(&self) -> Reach {
        let groups = self.client.router().group(&self.mutations, |mutation| &mutation.key).await;
        let mut reach = Reach::default();
        for group in groups.unwrap_or_default() {
            let last = &group[group.len() - 1].key;
            reach.add(&KeyRange::new(group[0].key.clone(), key_after(last)));
        }
        reach
    }
}

/// As many of the first mutations as one prewrite takes.
pub(crate) fn first_prewrite(mutations: &[Mutation]) -> &[Mutation] {
    let mut bytes = 0;
    let filled = mutations.iter().position(|mutation| {
        bytes += mutation.key.len() + mutation.value.len() + MUTATION_FRAMING_BYTES;
        bytes >= PREWRITE_BYTES
    });
    filled.map_or(mutations, |last| &mutations[..=last])
}
