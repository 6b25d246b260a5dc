//! Batch jobs: an UPDATE, DELETE or INSERT ... SELECT that runs as many small transactions.
//!
//! `recipe` works out the statement that finds the pages and the one that runs a page. `pages` cuts
//! the ordered values of the paging column. `record` keeps the job and the pages that remain, so
//! that any node can finish it. The session runs the statements.

mod pages;
mod recipe;
pub mod record;
mod syntax;

use copra_compute::{ErrorCode, SqlError};

pub use self::pages::{Page, Pager};
pub use self::recipe::Recipe;
pub use self::syntax::{Batch, BatchCommand, parse};

fn refusal(reason: impl std::fmt::Display) -> SqlError {
    SqlError::new(ErrorCode::BadBatch, format!("BATCH {reason}"))
}
