//! Committing: Percolator's two phases, or one if a single call can carry everything.
//!
//! Two phases: prewrite every key as a replicated lock that names the *primary*, the smallest key;
//! fetch the commit timestamp; commit the primary's region. That decides the transaction, so the
//! client is answered while the other regions are told. Whoever meets a lock that is left over asks
//! the primary's region, and finishes the job.
//!
//! A failure is reported as such only when nothing that was sent can still commit. If a deciding
//! call went unanswered, the primary's region is made to choose: it either finds the commit or
//! replicates a mark that forbids it. If even that fails, the outcome is reported as unknown.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{Commit, Locked, Mutation, Prewrite, Rollback, SchemaVersion, Unlock};
use copra_proto::metadata::KeyRange;
use futures::{StreamExt, TryStreamExt, stream};

use crate::leases::Lease;
use crate::router::KvCall;
use crate::snapshot::PARALLEL_REGIONS;
use crate::waiting::Caller;
use crate::{KvClient, KvError, LockWait, Result};

/// A prewrite takes no more mutations once it has this many bytes. With the largest value on top it
/// still fits in a Raft entry.
const PREWRITE_BYTES: usize = 6 << 20;
/// At most what protobuf adds to a mutation's key and value.
const MUTATION_FRAMING_BYTES: usize = 32;

pub(crate) struct Committer {
    pub client: KvClient,
    pub lease: Lease,
    pub start_ts: Timestamp,
    /// Sorted by key, and not empty.
    pub mutations: Vec<Mutation>,
    pub schemas: Vec<SchemaVersion>,
    pub wait: LockWait,
}

/// What has been sent so far.
#[derive(Default)]
struct Progress {
    /// A first-phase prewrite, which may have left replicated locks.
    prewrote: AtomicBool,
    /// A call that commits if it arrives, and whose fate is not known.
    undecided: AtomicBool,
}

impl Committer {
    /// Runs in a task of its own, so that a caller that goes away leaves no locks behind.
    pub async fn run(self) -> Result<Timestamp> {
        let (answer, outcome) = tokio::sync::oneshot::channel();
        self.client.env().clone().spawn(async move {
            let progress = Progress::default();
            let outcome = match self.decide(&progress).await {
                Err(cause) if progress.undecided.load(Relaxed) => self.force_decision(cause).await,
                outcome => outcome,
            };
            let _ = answer.send(outcome.clone());
            self.finish(&outcome, &progress).await;
        });
        outcome
            .await
            .unwrap_or_else(|_| Err(KvError::OutcomeUnknown("the node is stopping".into())))
    }

    fn primary(&self) -> &Bytes {
        &self.mutations[0].key
    }

    async fn decide(&self, progress: &Progress) -> Result<Timestamp> {
        let router = self.client.router();
        let groups = router.group(&self.mutations, |mutation| &mutation.key).await?;
        if groups.len() > 1 || first_prewrite(&self.mutations).len() < self.mutations.len() {
            self.lock_inserted_keys().await?;
        }
        let prewrites: Vec<_> =
            groups.into_iter().map(|group| self.prewrite(group, progress)).collect();
        let mut prewrites = stream::iter(prewrites).buffer_unordered(PARALLEL_REGIONS);
        while let Some(committed) = prewrites.try_next().await? {
            if let Some(commit_ts) = committed {
                return Ok(commit_ts);
            }
        }
        let commit_ts = self.client.timestamp().await?.ts;
        progress.undecided.store(true, Relaxed);
        router.ask(self.primary(), Commit { start_ts: self.start_ts, commit_ts }).await?;
        Ok(commit_ts)
    }

    /// Readers wait for a prewrite, so it must not be held while another transaction, which may
    /// stay open for long or be that very reader, is waited for.
    async fn lock_inserted_keys(&self) -> Result<()> {
        let inserts = self.mutations.iter().filter(|mutation| mutation.must_not_exist());
        let keys: Vec<_> = inserts.map(|mutation| mutation.key.clone()).collect();
        let check_absent = |keys: &[Bytes], locked: Locked| {
            let taken = locked.values.iter().position(|stored| stored.value.is_some());
            taken.map_or(Ok(()), |index| Err(KvError::AlreadyExists { key: keys[index].clone() }))
        };
        let mut caller = Caller::writer(&self.client, self.start_ts, self.wait);
        caller.lock((self.start_ts, self.lease.owner()), &keys, check_absent).await
    }

    /// Gives the commit timestamp if the transaction turns out to be committed.
    async fn prewrite(
        &self,
        mut rest: &[Mutation],
        progress: &Progress,
    ) -> Result<Option<Timestamp>> {
        let mut caller = Caller::writer(&self.client, self.start_ts, self.wait);
        while let Some(first) = rest.first() {
            let mut sent = 0;
            let mut tried_one_phase = false;
            let prewrite = |region: &KeyRange, wait_ms| {
                let mutations = first_prewrite(region.select(rest, |mutation| &mutation.key));
                sent = mutations.len();
                let one_phase = sent == self.mutations.len();
                tried_one_phase |= one_phase;
                progress.prewrote.fetch_or(!one_phase, Relaxed);
                Prewrite {
                    start_ts: self.start_ts,
                    owner: self.lease.owner(),
                    primary: self.primary().clone(),
                    mutations: mutations.to_vec(),
                    schemas: self.schemas.clone(),
                    one_phase,
                    wait_ms,
                }
            };
            let outcome = caller.call(&first.key, prewrite).await;
            progress.undecided.fetch_or(tried_one_phase && caller.uncertain, Relaxed);
            if let Some(commit_ts) = outcome?.1.commit_ts {
                return Ok(Some(commit_ts));
            }
            rest = &rest[sent..];
        }
        Ok(None)
    }

    async fn force_decision(&self, cause: KvError) -> Result<Timestamp> {
        match self.client.status(self.start_ts, self.primary(), true).await {
            Ok(status) if status.forgotten => Err(KvError::OutcomeUnknown(cause.to_string())),
            Ok(status) => status.commit_ts.ok_or(cause),
            Err(error) => Err(KvError::OutcomeUnknown(error.to_string())),
        }
    }

    /// Brings the other regions into line. Whatever this misses, the next to meet it resolves.
    async fn finish(&self, outcome: &Result<Timestamp>, progress: &Progress) {
        let start_ts = self.start_ts;
        match (outcome, progress.prewrote.load(Relaxed)) {
            (Ok(_), false) => {}
            (&Ok(commit_ts), true) => self.tell_regions(Commit { start_ts, commit_ts }).await,
            (Err(KvError::OutcomeUnknown(_)), _) | (Err(_), false) => {
                self.tell_regions(Unlock { start_ts }).await;
            }
            (Err(_), true) => self.tell_regions(Rollback { start_ts }).await,
        }
    }

    async fn tell_regions(&self, call: impl KvCall) {
        self.client.tell_regions(&self.mutations, |mutation| &mutation.key, call).await;
    }
}

/// As many of the first mutations as one prewrite takes.
fn first_prewrite(mutations: &[Mutation]) -> &[Mutation] {
    let mut bytes = 0;
    let filled = mutations.iter().position(|mutation| {
        bytes += mutation.key.len() + mutation.value.len() + MUTATION_FRAMING_BYTES;
        bytes >= PREWRITE_BYTES
    });
    filled.map_or(mutations, |last| &mutations[..=last])
}

impl KvClient {
    /// Sends `call` once to each region that holds any of the sorted items, as far as it can.
    pub(crate) async fn tell_regions<T: Sync>(
        &self,
        items: &[T],
        key: fn(&T) -> &Bytes,
        call: impl KvCall,
    ) {
        let Ok(groups) = self.router().group(items, key).await else { return };
        let calls: Vec<_> =
            groups.into_iter().map(|group| self.tell_in_turn(group, key, &call)).collect();
        stream::iter(calls).buffer_unordered(PARALLEL_REGIONS).collect::<()>().await;
    }

    async fn tell_in_turn<T: Sync>(
        &self,
        mut rest: &[T],
        key: fn(&T) -> &Bytes,
        call: &impl KvCall,
    ) {
        while let Some(first) = rest.first() {
            match self.router().ask(key(first), call.clone()).await {
                Ok((route, _)) => {
                    rest = &rest[route.region.range.select(rest, |item| key(item)).len()..]
                }
                Err(error) => {
                    return tracing::debug!("locks are left for others to clear: {error}");
                }
            }
        }
    }
}
