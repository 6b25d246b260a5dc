//! Whole-system tests. Every one drives real `copra` processes, except the seeded simulation.

pub mod support;

mod simulation;
mod workloads;
