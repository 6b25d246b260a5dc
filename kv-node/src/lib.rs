//! Copra's KV node: storage, transactions, regions and the coprocessor.

pub mod storage;
mod node;
mod region;
mod txn;

pub use node::{KvNode, KvNodeConfig, StartError, Stores};
