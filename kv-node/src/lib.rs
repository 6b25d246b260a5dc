//! Copra's KV node: storage, transactions, regions and the coprocessor.

pub mod coprocessor;
mod node;
mod region;
pub mod storage;
mod txn;

pub use node::{KvNode, KvNodeConfig, KvStatistics, StartError, Stores};
