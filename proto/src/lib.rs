//! Copra's contracts, service traits and transport.
//!
//! Roles reach each other only through the traits here. [`remote`] carries them between processes,
//! and in one process the same messages pass with no serialisation. This crate depends on no other
//! of ours.

pub mod coordinator;
pub mod coprocessor;
pub mod env;
pub mod ids;
pub mod kv;
pub mod latency;
pub mod metadata;
pub mod placement;
pub mod raft;
pub mod remote;
pub mod service;
pub mod sql;
pub mod transport;
