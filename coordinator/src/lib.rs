//! The coordinator: timestamps, ids, the node registry, the region map, placement and transaction
//! liveness.
//!
//! Its members form one Raft group. What must outlive a leader is in the replicated `state`. What a
//! new leader can learn again from heartbeats within seconds is in the leader's memory: region
//! `reports`, `clients` and lock `waits`. Those modules take the time as an argument and do no I/O;
//! `service` connects them to requests and to Raft.
//!
//! No timestamp or id is ever issued twice, across restarts and changes of leader.

mod catalog_leases;
mod clients;
mod formation;
mod machine;
mod placement;
mod region_map;
mod relay;
mod reports;
mod server;
mod service;
mod state;
mod statistics;
mod timestamps;
mod waits;

#[cfg(test)]
mod tests;

pub use server::{Coordinator, CoordinatorConfig, StartError, Stores};
pub use statistics::{ClusterStatistics, CoordinatorStatistics};
