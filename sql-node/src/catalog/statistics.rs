//! What the planner knows of a table's contents. All of it is estimated from a sample.

use copra_compute::Value;
use serde::{Deserialize, Serialize};

use super::ColumnId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub rows: u64,
    pub columns: Vec<ColumnStatistics>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub column: ColumnId,
    pub nulls: u64,
    /// Not counting NULL.
    pub distinct: u64,
    /// An equal-depth histogram, in ascending order: the first is the least value, the last is the
    /// greatest, and between neighbours lie equal shares of the rows that are not NULL. A frequent
    /// value therefore repeats. Empty if the values are too long to be worth keeping.
    pub quantiles: Vec<Value>,
}

impl Statistics {
    pub fn column(&self, id: ColumnId) -> Option<&ColumnStatistics> {
        self.columns.iter().find(|statistics| statistics.column == id)
    }
}
