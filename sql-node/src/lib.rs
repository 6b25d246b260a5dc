//! Copra's stateless SQL node.
//!
//! A statement arrives through [`protocol`] at a [`session`]. The `parser` reads it, the `planner`
//! binds it against the [`catalog`] and splits it into root and cop tasks, and the `executor` runs
//! those. Schema changes go to `ddl` instead. Everything durable is in the KV nodes.

pub mod accounts;
mod backup;
mod batch;
pub mod catalog;
mod ddl;
mod executor;
pub mod load;
mod node;
pub mod observe;
mod parser;
mod planner;
pub mod protocol;
pub mod session;

pub use node::SqlNode;
pub use parser::STACK_BYTES;
