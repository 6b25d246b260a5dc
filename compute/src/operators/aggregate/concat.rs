//! The aggregates that join their inputs into one string: GROUP_CONCAT and the JSON ones.

use arrow_array::{ArrayRef, RecordBatch};

use super::accumulator::{Accumulator, take_states};
use super::{AggregateCall, AggregateFunction, Groups};
use crate::operators::batch;
use crate::operators::sort::EncodedKeys;
use crate::{
    Cell, Collation, ColumnBuilder, DataType, ErrorCode, EvalContext, PhysicalType, Result,
    SqlError, TypeKind, Value, batch_of, cast,
};

pub(super) struct Concat {
    call: AggregateCall,
    context: EvalContext,
    texts: Vec<Option<Vec<u8>>>,
    /// With ORDER BY, the rows wait here, beside their groups, until all have come.
    unsorted: Vec<RecordBatch>,
    unsorted_groups: Vec<u32>,
    held_bytes: usize,
}

impl Concat {
    pub fn new(call: &AggregateCall, context: &EvalContext) -> Self {
        Self {
            call: call.clone(),
            context: context.clone(),
            texts: Vec::new(),
            unsorted: Vec::new(),
            unsorted_groups: Vec::new(),
            held_bytes: 0,
        }
    }

    /// Appends the given rows, in that order, to their groups' texts.
    fn append(&mut self, inputs: &[ArrayRef], groups: &[u32], rows: impl Iterator<Item = usize>) {
        let (separator, max_len) = match &self.call.function {
            AggregateFunction::GroupConcat { separator, max_len, .. } => (&separator[..], *max_len),
            _ => (&b", "[..], u64::MAX),
        };
        let is_json = !matches!(self.call.function, AggregateFunction::GroupConcat { .. });
        let args = batch::views(&inputs[..self.call.args.len()]);
        for row in rows.filter(|&row| !args.iter().any(|arg| arg.is_null(row))) {
            let text = &mut self.texts[groups[row] as usize];
            let length = text.as_ref().map_or(0, Vec::len);
            if length as u64 > max_len {
                continue;
            }
            if let Some(text) = text {
                text.extend_from_slice(separator);
            }
            let text = text.get_or_insert_default();
            for (arg, expr) in args.iter().zip(&self.call.args) {
                match arg.cell(row) {
                    // Each row is an array or object of one member, without its brackets here.
                    Cell::Bytes([_, member @ .., _]) if is_json => text.extend_from_slice(member),
                    _ => arg.write_text(row, expr.ty(), &self.context.time_zone, text),
                }
            }
            self.held_bytes += text.len() - length;
        }
    }

    fn complete(&self, mut text: Vec<u8>, ty: &DataType, group: usize) -> Result<Value> {
        match self.call.function {
            AggregateFunction::GroupConcat { max_len, .. } if text.len() as u64 > max_len => {
                let is_boundary =
                    |end: &usize| ty.collation == Collation::Binary || text[*end] & 0xc0 != 0x80;
                let end = (0..=max_len as usize).rfind(is_boundary).unwrap_or(0);
                text.truncate(end);
                let message = format!("Row {} was cut by GROUP_CONCAT()", group + 1);
                self.context.complain(ErrorCode::CutValueGroupConcat, message)?;
                Ok(text.into())
            }
            AggregateFunction::JsonArrayAgg => Ok([b"[", &text[..], b"]"].concat().into()),
            // Parsing sorts the keys and keeps the last of each.
            AggregateFunction::JsonObjectAgg => {
                let object = [b"{", &text[..], b"}"].concat().into();
                cast(&object, &DataType::new(TypeKind::Text), ty, &self.context)
            }
            _ => Ok(text.into()),
        }
    }
}

impl Accumulator for Concat {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        self.texts.resize(groups.count, None);
        let ids = groups.ids();
        if inputs.len() > self.call.args.len() {
            self.held_bytes += batch::columns_bytes(inputs) + size_of_val(&*ids);
            self.unsorted.push(batch_of(inputs.to_vec(), ids.len()));
            self.unsorted_groups.extend_from_slice(&ids);
        } else {
            self.append(inputs, &ids, 0..ids.len());
        }
        Ok(())
    }

    fn merge(&mut self, _: &[ArrayRef], _: &Groups) -> Result<()> {
        Err(SqlError::internal("a concatenation has no partial state"))
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        if let AggregateFunction::GroupConcat { order_by, .. } = &self.call.function
            && !self.unsorted.is_empty()
        {
            let all = batch::concat(&std::mem::take(&mut self.unsorted))?;
            let keys = &all.columns()[self.call.args.len()..];
            let rows = EncodedKeys::new(keys, order_by, all.num_rows()).sorted_rows(usize::MAX);
            let groups = std::mem::take(&mut self.unsorted_groups);
            self.append(all.columns(), &groups, rows.into_iter().map(|row| row as usize));
        }
        let ty = self.call.result_type();
        let mut builder = ColumnBuilder::new(PhysicalType::Binary, count);
        for (group, text) in take_states(&mut self.texts, count, None).into_iter().enumerate() {
            match text {
                Some(text) => builder.push(&self.complete(text, &ty, group)?),
                None => builder.push_null(),
            }
        }
        builder.finish()
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.texts.as_slice()) + self.held_bytes
    }
}
