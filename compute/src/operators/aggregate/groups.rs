//! Which group each row of a batch belongs to.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use arrow_array::{Array, ArrowPrimitiveType, PrimitiveArray};
use arrow_buffer::NullBuffer;

pub(in crate::operators) struct Groups {
    /// How many groups there are so far, these rows' included.
    pub count: usize,
    pub members: Members,
    /// How many of the rows each group has, worked out once for all the calls that count them.
    sizes: OnceCell<Vec<i64>>,
}

pub(in crate::operators) enum Members {
    /// Each row's group.
    Rows(Vec<u32>),
    /// Consecutive stretches of rows, each of one group. Their states can stay in registers.
    Runs(Vec<(usize, Range<usize>)>),
}

impl Groups {
    pub fn new(count: usize, members: Members) -> Self {
        Self { count, members, sizes: OnceCell::new() }
    }

    /// Each row's group.
    pub fn ids(&self) -> Cow<'_, [u32]> {
        match &self.members {
            Members::Rows(ids) => Cow::Borrowed(ids),
            Members::Runs(runs) => runs
                .iter()
                .flat_map(|(group, rows)| std::iter::repeat_n(*group as u32, rows.len()))
                .collect(),
        }
    }

    /// Adds one to a group's count for each of its rows that `nulls` does not mark.
    pub fn count_into(&self, counts: &mut Vec<i64>, nulls: Option<&NullBuffer>) {
        counts.resize(self.count, 0);
        match (&self.members, nulls.filter(|nulls| nulls.null_count() > 0)) {
            (Members::Rows(ids), None) if self.count < ids.len() / 4 => {
                let sizes = self.sizes.get_or_init(|| {
                    let mut sizes = vec![0; self.count];
                    ids.iter().for_each(|&id| sizes[id as usize] += 1);
                    sizes
                });
                counts.iter_mut().zip(sizes).for_each(|(count, size)| *count += size);
            }
            (Members::Rows(ids), None) => ids.iter().for_each(|&id| counts[id as usize] += 1),
            (Members::Rows(ids), Some(nulls)) => {
                nulls.valid_indices().for_each(|row| counts[ids[row] as usize] += 1);
            }
            (Members::Runs(runs), nulls) => {
                for (group, rows) in runs {
                    let absent =
                        nulls.map_or(0, |nulls| nulls.slice(rows.start, rows.len()).null_count());
                    counts[*group] += (rows.len() - absent) as i64;
                }
            }
        }
    }

    /// Applies `step` to a group's state for each of its values that is not NULL, in row order.
    #[inline]
    pub fn fold<T: ArrowPrimitiveType, S: Copy>(
        &self,
        states: &mut Vec<S>,
        initial: S,
        column: &PrimitiveArray<T>,
        mut step: impl FnMut(&mut S, T::Native),
    ) {
        states.resize(self.count, initial);
        let values = column.values();
        match (&self.members, column.nulls().filter(|nulls| nulls.null_count() > 0)) {
            (Members::Rows(ids), None) => {
                ids.iter()
                    .zip(values)
                    .for_each(|(&id, &value)| step(&mut states[id as usize], value));
            }
            (Members::Rows(ids), Some(nulls)) => {
                nulls
                    .valid_indices()
                    .for_each(|row| step(&mut states[ids[row] as usize], values[row]));
            }
            (Members::Runs(runs), nulls) => {
                for (group, rows) in runs {
                    let (mut state, values) = (states[*group], &values[rows.clone()]);
                    match nulls.map(|nulls| nulls.inner().slice(rows.start, rows.len())) {
                        None => values.iter().for_each(|&value| step(&mut state, value)),
                        Some(valid) => {
                            valid.set_indices().for_each(|row| step(&mut state, values[row]))
                        }
                    }
                    states[*group] = state;
                }
            }
        }
    }
}
