//! The kinds of fault, and the order that they come in.

use std::iter;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The one that leads.
    Coordinator,
    /// One that leads a region.
    Kv,
    Sql,
    Serve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(Role),
    Pause(Role),
    /// SIGTERM.
    Terminate(Role),
    /// Cut off from every other process, both ways.
    Isolate(Role),
    /// A leader is cut off from all but one SQL node, which may go on believing in it.
    Strand(Role),
    /// The processes fall into two groups.
    Partition,
    /// Nothing gets from one group to the other, but all gets back.
    OneWay,
    /// One group cannot call the other, but answers its calls.
    Firewall,
    /// The SQL nodes' calls arrive, but their connections break before the replies do.
    LoseReplies,
    ClocksForward,
    ClocksBack,
    Split,
    /// The fourth KV node joins, or later a node is drained until the next fault is over.
    Move,
    KillAll,
}

use Fault::*;

/// A short run gets the first few.
pub const CLUSTER_FAULTS: &[Fault] = &[
    Move,
    ClocksForward,
    Kill(Role::Kv),
    Split,
    LoseReplies,
    ClocksBack,
    Isolate(Role::Coordinator),
    Terminate(Role::Sql),
    Move,
    OneWay,
    Kill(Role::Coordinator),
    Kill(Role::Sql),
    Pause(Role::Coordinator),
    Pause(Role::Kv),
    Pause(Role::Sql),
    Terminate(Role::Coordinator),
    Terminate(Role::Kv),
    Isolate(Role::Kv),
    Isolate(Role::Sql),
    Strand(Role::Coordinator),
    Strand(Role::Kv),
    Partition,
    Firewall,
    LoseReplies,
    KillAll,
];

pub const SERVE_FAULTS: &[Fault] = &[
    Split,
    ClocksForward,
    ClocksBack,
    Kill(Role::Serve),
    Terminate(Role::Serve),
    Pause(Role::Serve),
];

impl Fault {
    pub fn needs_shim(self) -> bool {
        !matches!(self, Kill(_) | Pause(_) | Terminate(_) | Split | Move | KillAll)
    }

    /// Whether the others must carry on without one process.
    pub fn loses_one_process(self) -> bool {
        matches!(self, Kill(role) | Pause(role) | Terminate(role) | Isolate(role) if role != Role::Serve)
    }
}

/// Goes through `faults` in order, and then again and again in shuffled order.
pub fn schedule(mut faults: Vec<Fault>, seed: u64) -> impl Iterator<Item = Fault> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let round = move || {
        let round = faults.clone();
        faults.shuffle(&mut random);
        round
    };
    iter::repeat_with(round).flatten()
}
