//! An aggregate over each row's frame, using the accumulators of GROUP BY.
//!
//! Each distinct frame is a group. When the frames are small in all, their rows are simply fed to
//! it, which also adds doubles in the order that MySQL does. Otherwise a segment tree holds the
//! partial states of aligned stretches of 1, 2, 4, ... rows, and a frame merges at most two from
//! each level: n log n for any function that has partial states.

use std::ops::Range;

use arrow_array::{ArrayRef, UInt32Array};

use crate::operators::aggregate::{Accumulator, Groups, Members, accumulator};
use crate::operators::{AggregateCall, BATCH_ROWS, batch};
use crate::{EvalContext, Result};

/// Frames that average more rows than this are worth a tree.
const MOST_MEAN_DIRECT_ROWS: usize = 64;

pub(super) fn aggregate(
    call: &AggregateCall,
    args: &[ArrayRef],
    row_frames: &[Range<usize>],
    context: &EvalContext,
) -> Result<ArrayRef> {
    let mut frames: Vec<Range<usize>> = Vec::new();
    let mut frame_of_row = Vec::with_capacity(row_frames.len());
    for frame in row_frames {
        if frames.last() != Some(frame) {
            frames.push(frame.clone());
        }
        frame_of_row.push(frames.len() as u32 - 1);
    }

    let count = frames.len();
    let mut totals = accumulator(call, context);
    let work: usize = frames.iter().map(Range::len).sum();
    if work > row_frames.len() * MOST_MEAN_DIRECT_ROWS && call.is_splittable() {
        let leaves =
            Groups::new(row_frames.len(), Members::Rows((0..row_frames.len() as u32).collect()));
        let mut states = accumulator(call, context);
        states.update(args, &leaves)?;
        merge_from_tree(totals.as_mut(), states.states(leaves.count)?, frames, call, context)?;
    } else {
        let rows = frames.into_iter().enumerate();
        let members = rows.flat_map(|(group, frame)| frame.map(move |row| (group, row)));
        feed(args, members, count, &mut |inputs, groups| totals.update(inputs, groups))?;
    }
    batch::take_column(&totals.results(count)?, &frame_of_row.into())
}

/// Climbs the tree a level at a time, so that only one level is ever in memory. The functions that
/// come here do not care in which order their states merge.
fn merge_from_tree(
    totals: &mut dyn Accumulator,
    mut level: Vec<ArrayRef>,
    mut frames: Vec<Range<usize>>,
    call: &AggregateCall,
    context: &EvalContext,
) -> Result<()> {
    while frames.iter().any(|frame| !frame.is_empty()) {
        // A frame takes the nodes at its ends whose parents it does not wholly cover.
        let mut taken = Vec::new();
        for (group, frame) in
            frames.iter_mut().enumerate().filter(|(_, frame)| frame.start < frame.end)
        {
            if frame.start % 2 == 1 {
                taken.push((group, frame.start));
            }
            if frame.end % 2 == 1 {
                taken.push((group, frame.end - 1));
            }
            *frame = frame.start.div_ceil(2)..frame.end / 2;
        }
        let mut merge = |states: &[ArrayRef], groups: &Groups| totals.merge(states, groups);
        feed(&level, taken.into_iter(), frames.len(), &mut merge)?;

        let nodes = level[0].len();
        let members = Members::Rows((0..nodes as u32).map(|node| node / 2).collect());
        let mut parents = accumulator(call, context);
        parents.merge(&level, &Groups::new(nodes.div_ceil(2), members))?;
        level = parents.states(nodes.div_ceil(2))?;
    }
    Ok(())
}

/// Hands `(group, row)` pairs of `columns` to `consume`, a batch at a time.
fn feed(
    columns: &[ArrayRef],
    mut members: impl Iterator<Item = (usize, usize)>,
    count: usize,
    consume: &mut dyn FnMut(&[ArrayRef], &Groups) -> Result<()>,
) -> Result<()> {
    loop {
        let pairs = members.by_ref().take(BATCH_ROWS);
        let (groups, rows): (Vec<_>, Vec<_>) =
            pairs.map(|(group, row)| (group as u32, row as u32)).unzip();
        if rows.is_empty() {
            return Ok(());
        }
        let inputs = batch::take_columns(columns, &UInt32Array::from(rows))?;
        consume(&inputs, &Groups::new(count, Members::Rows(groups)))?;
    }
}
