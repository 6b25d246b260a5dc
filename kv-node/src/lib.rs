//! Copra's KV node: storage, transactions, regions and the coprocessor.

pub mod storage;
