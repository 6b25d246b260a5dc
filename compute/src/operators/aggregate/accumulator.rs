//! The contract of an aggregate function's running state, and its simplest implementations.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, Int64Array, UInt64Array};
use arrow_buffer::NullBuffer;

use super::concat::Concat;
use super::distinct::Distinct;
use super::extremes::{FirstValue, NumberExtreme, StringExtreme};
use super::sums::{ExactSum, FloatSum, Variance};
use super::{AggregateCall, AggregateFunction, Groups};
use crate::{EvalContext, PhysicalType, Result};

/// One call's state for every group, held column-wise.
pub(in crate::operators) trait Accumulator: Send {
    /// Takes in rows. `inputs` are the values of [`AggregateCall::inputs`].
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()>;

    /// Takes in what [`Self::states`] gave elsewhere, in the order of the rows behind it.
    fn merge(&mut self, states: &[ArrayRef], groups: &Groups) -> Result<()> {
        self.update(states, groups)
    }

    /// Ends with the columns of [`AggregateCall::state_types`] for `count` groups.
    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.results(count)?])
    }

    /// Ends with the results for `count` groups, of which the last may have had no rows.
    fn results(&mut self, count: usize) -> Result<ArrayRef>;

    fn memory_bytes(&self) -> usize;

    fn as_distinct(&mut self) -> Option<&mut Distinct> {
        None
    }
}

pub(in crate::operators) fn accumulator(
    call: &AggregateCall,
    context: &EvalContext,
) -> Box<dyn Accumulator> {
    use AggregateFunction::*;
    let ty = call.result_type();
    let inner: Box<dyn Accumulator> = match call.function {
        Count => Box::new(Counter::default()),
        Sum | Avg if ty.is_float() => Box::new(FloatSum::new(call)),
        Sum | Avg => Box::new(ExactSum::new(call)),
        Min | Max => {
            let is_max = call.function == Max;
            match ty.physical() {
                PhysicalType::Int64 => NumberExtreme::<Int64Type>::boxed(&ty, is_max),
                PhysicalType::UInt64 => NumberExtreme::<UInt64Type>::boxed(&ty, is_max),
                PhysicalType::Float64 => NumberExtreme::<Float64Type>::boxed(&ty, is_max),
                PhysicalType::Decimal128 => NumberExtreme::<Decimal128Type>::boxed(&ty, is_max),
                PhysicalType::Decimal256 => NumberExtreme::<Decimal256Type>::boxed(&ty, is_max),
                PhysicalType::Binary => Box::new(StringExtreme::new(ty, is_max)),
            }
        }
        AnyValue => Box::new(FirstValue::new(ty)),
        BitAnd => Box::new(Bits { identity: u64::MAX, combine: |a, b| a & b, states: Vec::new() }),
        BitOr => Box::new(Bits { identity: 0, combine: |a, b| a | b, states: Vec::new() }),
        BitXor => Box::new(Bits { identity: 0, combine: |a, b| a ^ b, states: Vec::new() }),
        VarPop | VarSamp | StddevPop | StddevSamp => Box::new(Variance::new(&call.function)),
        GroupConcat { .. } | JsonArrayAgg | JsonObjectAgg => Box::new(Concat::new(call, context)),
    };
    if call.distinct { Box::new(Distinct::new(call, inner)) } else { inner }
}

/// Takes the states out, with `initial` for the groups that had no rows.
pub(super) fn take_states<S: Clone>(states: &mut Vec<S>, count: usize, initial: S) -> Vec<S> {
    states.resize(count, initial);
    std::mem::take(states)
}

/// Adds partial counts to their groups' counts.
pub(super) fn merge_counts(counts: &mut Vec<i64>, partial: &ArrayRef, groups: &Groups) {
    groups.fold(counts, 0, partial.as_primitive::<Int64Type>(), |count, more| *count += more);
}

#[derive(Default)]
struct Counter(Vec<i64>);

impl Accumulator for Counter {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        let either = |nulls: Option<NullBuffer>, input: &ArrayRef| {
            NullBuffer::union(nulls.as_ref(), input.nulls())
        };
        groups.count_into(&mut self.0, inputs.iter().fold(None, either).as_ref());
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &Groups) -> Result<()> {
        merge_counts(&mut self.0, &states[0], groups);
        Ok(())
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(take_states(&mut self.0, count, 0))))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

struct Bits {
    identity: u64,
    combine: fn(u64, u64) -> u64,
    states: Vec<u64>,
}

impl Accumulator for Bits {
    fn update(&mut self, inputs: &[ArrayRef], groups: &Groups) -> Result<()> {
        let step = |state: &mut u64, value| *state = (self.combine)(*state, value);
        groups.fold(&mut self.states, self.identity, inputs[0].as_primitive::<UInt64Type>(), step);
        Ok(())
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        Ok(Arc::new(UInt64Array::from(take_states(&mut self.states, count, self.identity))))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice())
    }
}
