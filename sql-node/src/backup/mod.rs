//! A backup is a sequence of keys and values, in the formats that the cluster stores.
//!
//! | Keyspace       | Holds                                                      |
//! |----------------|------------------------------------------------------------|
//! | 2, 0           | the catalog's entries                                      |
//! | 0, 0           | the milliseconds of history that are kept                  |
//! | 8, 0 and 8, 1  | batch jobs, and their pages that are not done              |
//! | 0, 1           | for each table in order of id, its counters, and then      |
//! | a table's      | its rows and its indexes                                   |

mod merged;
mod restore;
mod write;

pub use restore::Restore;
pub use write::write;

const FORMAT: u32 = 1;

/// No table has this id, so its keyspaces stand for what the coordinator keeps.
const COORDINATOR: u32 = 0;
const HISTORY: u32 = 0;
const COUNTERS: u32 = 1;
