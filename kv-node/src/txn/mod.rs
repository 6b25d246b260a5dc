//! Transactions as one region sees them, with no Raft, network or clock.
//!
//! Four things can stand in a call's way:
//!
//! | | Lives in | Lasts | Stops |
//! |---|---|---|---|
//! | row lock | the leader's memory | from `Lock` to the transaction's end | writers |
//! | latch | the leader's memory | from checking a write until it is applied | writers; readers once it asks for a commit timestamp |
//! | prewrite | the Raft log and manifest | between the two phases | writers, and later readers |
//! | staged version | the Raft log and runs | from a spill to the transaction's end | writers; later readers once sealed |
//!
//! Row locks only make writers queue. Safety rests on the prewrite's check, made under a latch,
//! that no locked key has a version newer than its lock: a lock that a crash lost costs nothing
//! unless another transaction took the key meanwhile, and then the loser is refused.
//!
//! A reader at `ts` misses no commit below it. The commit timestamp was fetched before `ts` was
//! issued, and so while its keys were latched (one phase) or prewritten or sealed (two). The
//! reader finds that and waits, or finds the version.
//!
//! ```text
//! prewrite start=10 a=1 b=2     the client dies after committing its primary key, a
//! commit   start=10 at=11 (a)
//! get b ts=12                   blocked by 10; the reader asks a's region, and commits b itself
//! get b ts=9                    not blocked: 10 can only commit above 10
//! ```
//!
//! Commits, rollbacks and rollback marks apply to a transaction's whole share of a region, so they
//! name no keys. Each of the four has a mode: exclusive, shared or merging. Only holders of the same
//! mode, and not the exclusive one, can have a key together.

mod conflicts;
mod latches;
mod ledger;
mod row_locks;
mod sorted;
mod staged;
mod validate;

pub(crate) use conflicts::{Claim, Obstacle, Transactions, Wanted};
pub(crate) use latches::CommitTime;
pub(crate) use ledger::StoredLedger;
pub(crate) use row_locks::{Request, RowLocks, Ticket};
pub(crate) use staged::{Staged, StagedHeader, StoredStaged};
pub(crate) use validate::{committed_at, validate, validate_step};
