//! Whole-system tests. Every one drives real `copra` processes, except the seeded simulation.

pub mod support;

mod cli;

mod faults;
mod execution;
mod generated;
mod job;
pub mod protocol;
mod simulation;
pub mod sql;
mod workloads;
