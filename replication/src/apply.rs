//! The task that owns one group's machine.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::BoxFuture;
use raft::eraftpb::{Entry, EntryType};
use tokio::sync::{mpsc, oneshot};

use crate::backlog::Charge;
use crate::driver::Request;
use crate::group::ReplySender;
use crate::host::{Context, TaskGuard};
use crate::storage::entry_bytes;
use crate::{Fatal, Group, Snapshot, SnapshotError, StateMachine};

/// Installs a staged snapshot over the old machine, if there is one.
pub(crate) type Installer<M> =
    Box<dyn FnOnce(Group<M>, Option<M>) -> BoxFuture<'static, Result<M, Fatal>> + Send>;

pub(crate) enum Work<M: StateMachine> {
    Apply(Vec<(Entry, Option<ReplySender<M>>)>, Charge),
    SetLeading(Option<u64>),
    Flush,
    Snapshot {
        at_least: u64,
        reply: oneshot::Sender<Result<Snapshot, SnapshotError>>,
    },
    Install {
        index: u64,
        installer: Installer<M>,
    },
    /// Dropped, with the queue, only when nothing more will be applied.
    End {
        _witness: oneshot::Sender<()>,
    },
}

struct Applier<M: StateMachine> {
    group: Group<M>,
    /// Absent only until the first snapshot of a new replica is installed.
    machine: Option<M>,
    max_unflushed_bytes: u64,
    /// Applied since the durable index was `last_durable`, or since the last request to flush.
    unflushed_bytes: u64,
    last_durable: u64,
}

/// Starts the task. It ends when the returned sender is dropped.
pub(crate) fn spawn<M: StateMachine>(
    context: &Arc<Context>,
    guard: TaskGuard,
    group: Group<M>,
    machine: Option<M>,
) -> mpsc::UnboundedSender<Work<M>> {
    let (sender, mut queue) = mpsc::unbounded_channel();
    let max_unflushed_bytes = context.config.tuning.max_unflushed_bytes;
    let applier =
        Applier { group, machine, max_unflushed_bytes, unflushed_bytes: 0, last_durable: 0 };
    let host = context.clone();
    context.config.env.spawn(async move {
        // In this order, the machine is dropped before the guard lets `Host::stop` return.
        let _guard = guard;
        let mut applier = applier;
        while let Some(work) = queue.recv().await
            && !queue.is_closed()
        {
            if let Err(cause) = applier.perform(work).await {
                // Work that a stop cuts short is no failure.
                if !queue.is_closed() {
                    host.fail(Fatal::new(format!("group {}: {cause}", applier.group.id)));
                }
                break;
            }
            applier.group.shared.changed.notify_waiters();
        }
        applier.set_leading(None);
    });
    sender
}

impl<M: StateMachine> Applier<M> {
    fn machine(&mut self) -> &mut M {
        self.machine.as_mut().expect("a replica without a machine can only install a snapshot")
    }

    fn applied(&self) -> u64 {
        self.group.shared.applied.load(SeqCst)
    }

    async fn perform(&mut self, work: Work<M>) -> Result<(), Fatal> {
        match work {
            Work::Apply(entries, _charge) => {
                for (entry, reply) in entries {
                    self.apply(entry, reply).await?;
                }
                if self.unflushed_bytes >= self.max_unflushed_bytes {
                    self.flush().await?;
                }
            }
            Work::SetLeading(term) => self.set_leading(term),
            Work::End { .. } => {}
            Work::Flush => self.flush().await?,
            Work::Snapshot { at_least, reply } => {
                let applied = self.applied();
                let _ = reply.send(self.machine().snapshot(at_least, applied).await);
            }
            Work::Install { index, installer } => {
                let machine = installer(self.group.clone(), self.machine.take()).await?;
                self.group.shared.applied.store(index, SeqCst);
                self.group.set_durable(index);
                self.group.request(Request::Installed(machine.peers()));
                self.machine = Some(machine);
            }
        }
        Ok(())
    }

    async fn apply(&mut self, entry: Entry, reply: Option<ReplySender<M>>) -> Result<(), Fatal> {
        let (index, bytes) = (entry.index, entry_bytes(&entry));
        if index <= self.applied() {
            // A snapshot overtook it in the queue.
            return Ok(());
        }
        assert_eq!(index, self.applied() + 1, "group {} skipped a log entry", self.group.id);

        let changes_membership = entry.entry_type != EntryType::EntryNormal;
        let data = if changes_membership { entry.context } else { entry.data };
        let outcome =
            if data.is_empty() { None } else { Some(self.machine().apply(index, data).await?) };
        if changes_membership {
            let peers = self.machine().peers();
            self.group.request(Request::Reconfigure { index, peers });
        }
        self.group.shared.applied.store(index, SeqCst);
        if let (Some(reply), Some(outcome)) = (reply, outcome) {
            let _ = reply.send(Ok(outcome));
        }

        let durable = self.group.shared.durable.load(SeqCst);
        if std::mem::replace(&mut self.last_durable, durable) != durable {
            self.unflushed_bytes = 0;
        }
        self.unflushed_bytes += bytes;
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Fatal> {
        self.unflushed_bytes = 0;
        let applied = self.applied();
        if self.group.shared.durable.load(SeqCst) < applied {
            self.machine().flush(applied).await?;
        }
        Ok(())
    }

    fn set_leading(&mut self, term: Option<u64>) {
        if self.group.shared.serving.swap(0, SeqCst) != 0 {
            self.machine().set_leading(None);
        }
        if let Some(term) = term {
            self.machine().set_leading(Some(term));
            self.group.shared.serving.store(term, SeqCst);
        }
    }
}
