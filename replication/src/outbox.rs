//! What the groups want written and sent, gathered so that each is done once for all of them.

use std::collections::BTreeMap;
use std::mem;

use copra_proto::ids::{NodeId, RegionId};
use copra_proto::raft::{RaftBatch, RaftMessage};
use protobuf::Message as _;
use raft::eraftpb::Message;

use crate::storage::entry_bytes;
use crate::{HostConfig, LogChange};

/// A batch of messages is closed at this size. With one more message it still fits the transport.
const FULL_BATCH_BYTES: usize = 8 << 20;
/// Followers take no more entries while so much waits for a write that has not ended.
const MAX_UNWRITTEN_BYTES: u64 = if cfg!(test) { 32 << 20 } else { 128 << 20 };

/// Changes that go to the log together.
#[derive(Default)]
pub(crate) struct WriteBatch {
    pub changes: Vec<(RegionId, LogChange)>,
    /// The groups that wait for this batch. It is synced if there are any.
    pub waiting: Vec<RegionId>,
    entry_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Outbox {
    filling: WriteBatch,
    /// The number of the batch that is filling. Batches are written in order.
    number: u64,
    messages: BTreeMap<NodeId, Vec<RaftMessage>>,
}

impl Outbox {
    pub fn write(&mut self, group: RegionId, change: LogChange) {
        if let LogChange::Append(entries) = &change {
            self.filling.entry_bytes += entries.iter().map(entry_bytes).sum::<u64>();
        }
        self.filling.changes.push((group, change));
    }

    /// A leader sends more for each heartbeat that is answered, so it never waits for a slow disk.
    pub fn takes_entries(&self) -> bool {
        self.filling.entry_bytes < MAX_UNWRITTEN_BYTES
    }

    /// Has the batch that is filling synced, and returns its number.
    pub fn sync(&mut self, group: RegionId) -> u64 {
        self.filling.waiting.push(group);
        self.number
    }

    pub fn take_writes(&mut self) -> Option<(u64, WriteBatch)> {
        if self.filling.changes.is_empty() {
            return None;
        }
        self.number += 1;
        Some((self.number - 1, mem::take(&mut self.filling)))
    }

    pub fn send(&mut self, to: NodeId, group: RegionId, message: &Message) {
        self.messages.entry(to).or_default().push(encode(group, message));
    }

    pub fn flush_messages(&mut self, config: &HostConfig) {
        while let Some((to, mut messages)) = self.messages.pop_first() {
            let Some(addr) = (config.resolve)(to) else { continue };
            while !messages.is_empty() {
                let mut bytes = 0;
                let fitting = messages.iter().take_while(|message| {
                    let had_room = bytes < FULL_BATCH_BYTES;
                    bytes += message.body.len();
                    had_room
                });
                let rest = messages.split_off(fitting.count());
                config.transport.send(&addr, batch(config, to, mem::replace(&mut messages, rest)));
            }
        }
    }
}

pub(crate) fn send_pulse(config: &HostConfig, to: NodeId) {
    if let Some(addr) = (config.resolve)(to) {
        config.transport.send(&addr, batch(config, to, Vec::new()));
    }
}

pub(crate) fn batch(config: &HostConfig, to: NodeId, messages: Vec<RaftMessage>) -> RaftBatch {
    RaftBatch { cluster: config.cluster, from: config.node, to, messages }
}

pub(crate) fn encode(group: RegionId, message: &Message) -> RaftMessage {
    let body = message.write_to_bytes().expect("a Raft message has no required field");
    RaftMessage { group, body: body.into() }
}
