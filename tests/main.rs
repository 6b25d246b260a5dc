//! Whole-system tests. Every one drives real `copra` processes, except the seeded simulation.

pub mod support;

mod access;
mod administration;
mod cli;
mod execution;
mod faults;
mod files;
mod generator;
mod job;
mod observing;
mod operations;
pub mod operators;
mod plan_cache;
pub mod protocol;
mod schema;
mod sessions;
mod shell;
mod simulation;
pub mod sql;
mod transactions;
mod unique_mode;
mod workloads;
