//! Cuts the ordered values of the paging column into pages.
//!
//! Only the values at the ends of pages are looked at. A page runs on to the last row that equals
//! its nominal end, as the column's collation has it, so no value is in two pages.

use copra_compute::codec::key::{self, KeyPart};
use copra_compute::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::refusal;

const MAX_PAGES: usize = 1_000_000;

/// The rows from `first` to `last`, both included. The NULLs are a page of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub first: Value,
    pub last: Value,
    /// How many rows it had when the job began.
    pub rows: u64,
}

pub struct Pager {
    data_type: DataType,
    page_rows: u64,
    pages: Vec<Page>,
}

impl Pager {
    pub fn new(data_type: DataType, page_rows: u64) -> Self {
        Self { data_type, page_rows, pages: Vec::new() }
    }

    /// Takes the next `count` values.
    pub fn add(&mut self, count: usize, value_at: impl Fn(usize) -> Value) -> Result<()> {
        let mut start = 0;
        while start < count {
            let taken = match self.pages.last() {
                Some(page) if page.rows < self.page_rows && !page.last.is_null() => {
                    (self.page_rows - page.rows).min((count - start) as u64) as usize
                }
                Some(page) => {
                    self.count_equal(&page.last, count - start, |at| value_at(start + at))
                }
                None => 0,
            };
            match self.pages.last_mut().filter(|_| taken > 0) {
                Some(page) => {
                    page.last = detached(value_at(start + taken - 1));
                    page.rows += taken as u64;
                }
                None => {
                    let first = detached(value_at(start));
                    self.pages.push(Page { last: first.clone(), first, rows: 1 });
                }
            }
            if self.pages.len() > MAX_PAGES {
                return Err(refusal(format!("would have over {MAX_PAGES} pages; raise its LIMIT")));
            }
            start += taken.max(1);
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<Page> {
        self.pages
    }

    /// How many of the first values equal `last`.
    fn count_equal(&self, last: &Value, count: usize, value_at: impl Fn(usize) -> Value) -> usize {
        let (last, mut low, mut high) = (self.sort_key(last), 0, count);
        while low < high {
            // Most values are unique, so the first is tried first.
            let middle = if low == 0 { 0 } else { low.midpoint(high) };
            if self.sort_key(&value_at(middle)) == last { low = middle + 1 } else { high = middle }
        }
        low
    }

    fn sort_key(&self, value: &Value) -> Vec<u8> {
        let (mut bytes, ty) = (Vec::new(), &self.data_type);
        let part = KeyPart { nullable: true, descending: false };
        key::encode_cell(&mut bytes, value.cell(ty.physical()), ty, part);
        bytes
    }
}

/// A bound must not keep the batch that it came from in memory.
fn detached(value: Value) -> Value {
    match value {
        Value::Bytes(bytes) => bytes.to_vec().into(),
        other => other,
    }
}
