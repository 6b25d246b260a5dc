//! What a session tells its client.

use std::sync::Arc;

use copra_compute::DataType;

use crate::catalog::KeyRole;

pub enum Outcome {
    /// The rows follow from [`Session::fetch`](super::Session::fetch).
    Rows(Arc<[ResultColumn]>),
    Done(Summary),
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub affected_rows: u64,
    pub last_insert_id: u64,
    /// Such as `Rows matched: 1  Changed: 1  Warnings: 0`.
    pub info: String,
}

/// A column of a result. The names of its origin are empty if it is computed.
#[derive(Clone, Debug)]
pub struct ResultColumn {
    pub name: String,
    pub original_name: String,
    pub table: String,
    pub original_table: String,
    pub database: String,
    pub data_type: DataType,
    pub key: KeyRole,
    pub auto_increment: bool,
}

impl ResultColumn {
    pub fn computed(name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            original_name: String::new(),
            table: String::new(),
            original_table: String::new(),
            database: String::new(),
            data_type,
            key: KeyRole::None,
            auto_increment: false,
        }
    }
}

pub struct Prepared {
    pub id: u32,
    pub parameters: usize,
    pub columns: Arc<[ResultColumn]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub autocommit: bool,
    pub in_transaction: bool,
    pub no_backslash_escapes: bool,
    pub warnings: u16,
}
