//! DISTINCT in an aggregate call.
//!
//! When memory is short, the set of what has been seen stops growing. Rows that are not in it are
//! *deferred*: the caller takes them away, removes the repeats among them, and brings them back.
//! A deferred row is its group's number followed by the call's inputs.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};

use super::{
    Accumulator, AggregateCall, AggregateFunction, AggregateMode, Aggregation, Groups, Members,
};
use crate::operators::batch;
use crate::operators::keys::{KeyTable, MISSING, first_rows};
use crate::{DataType, Expr, Result, SqlError, batch_of};

/// Passes on only the first appearance of each combination of group and arguments.
pub(in crate::operators) struct Distinct {
    seen: KeyTable,
    /// How many leading columns of a deferred row make its key.
    key_width: usize,
    inner: Box<dyn Accumulator>,
    /// Present once rows are being deferred.
    deferred: Option<Vec<RecordBatch>>,
}

impl AggregateCall {
    /// For a DISTINCT call, the aggregation that removes the repeats among its deferred rows.
    pub fn deduplication(&self) -> Aggregation {
        let inputs = self.inputs().map(|input| input.ty().clone());
        let types = std::iter::once(DataType::unsigned_bigint()).chain(inputs);
        let mut columns = types.enumerate().map(|(position, ty)| Expr::column(position, ty));
        let group_by = columns.by_ref().take(1 + self.args.len()).collect();
        let first =
            |arg| Self { function: AggregateFunction::AnyValue, args: vec![arg], distinct: false };
        Aggregation { group_by, calls: columns.map(first).collect(), mode: AggregateMode::Complete }
    }
}

impl Distinct {
    pub fn new(call: &AggregateCall, inner: Box<dyn Accumulator>) -> Self {
        let key = batch::types_of(&call.deduplication().group_by);
        Self { seen: KeyTable::new(&key), key_width: key.len(), inner, deferred: None }
    }

    pub fn start_deferring(&mut self) {
        self.seen.freeze();
        self.deferred = Some(Vec::new());
    }

    pub fn take_deferred(&mut self) -> Vec<RecordBatch> {
        self.deferred.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Takes in rows, laid out as deferred ones, that have not appeared before.
    pub fn update_with_new(&mut self, rows: &RecordBatch, groups: usize) -> Result<()> {
        let ids = rows.column(0).as_primitive::<UInt64Type>().values();
        let members = Members::Rows(ids.iter().map(|&id| id as u32).collect());
        self.inner.update(&rows.columns()[1..], &Groups::new(groups, members))
    }
}

impl Accumulator for Distinct {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        let ids = UInt64Array::from_iter_values(groups.ids().iter().map(|&id| id.into()));
        let count = ids.len();
        let rows = batch_of([&[Arc::new(ids) as ArrayRef][..], inputs].concat(), count);
        let key = &rows.columns()[..self.key_width];
        if let Some(deferred) = &mut self.deferred {
            let unseen: Vec<bool> =
                self.seen.find(key, count).into_iter().map(|id| id == MISSING).collect();
            deferred.push(batch::filter(&rows, &unseen.into())?);
            return Ok(());
        }
        let known = self.seen.len();
        let new = first_rows(&self.seen.insert(key, count), known);
        self.update_with_new(&batch::take(&rows, new)?, groups.count)
    }

    fn merge(&mut self, _: &[ArrayRef], _: &Groups) -> Result<()> {
        Err(SqlError::internal("a DISTINCT aggregate has no partial state"))
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        self.inner.results(count)
    }

    fn memory_bytes(&self) -> usize {
        self.seen.memory_bytes() + self.inner.memory_bytes()
    }

    fn as_distinct(&mut self) -> Option<&mut Distinct> {
        Some(self)
    }
}
