//! The rows in each row's frame.

use std::cmp::Ordering;
use std::ops::Range;

use super::{Frame, FrameBound, FrameOffset, FrameUnits, Stretch, piece_of_each, pieces};
use crate::operators::SortKey;
use crate::{ColumnView, DataType, EvalContext, Expr, Result, SqlError};

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// The frame's first row.
    Start,
    /// The row after its last.
    End,
}

/// Each row's frame, which may be empty.
pub(super) fn frames(
    frame: &Frame,
    order_by: &[SortKey],
    stretch: &Stretch,
    context: &EvalContext,
) -> Result<Vec<Range<usize>>> {
    let finder = EdgeFinder { units: frame.units, order_by, stretch, context };
    let starts = finder.find(&frame.start, Edge::Start)?;
    let ends = finder.find(&frame.end, Edge::End)?;
    Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
}

struct EdgeFinder<'a> {
    units: FrameUnits,
    order_by: &'a [SortKey],
    stretch: &'a Stretch,
    context: &'a EvalContext,
}

impl EdgeFinder<'_> {
    fn find(&self, bound: &FrameBound, edge: Edge) -> Result<Vec<usize>> {
        let partitions = piece_of_each(&self.stretch.partition_starts);
        let past = usize::from(edge == Edge::End);
        Ok(match bound {
            FrameBound::UnboundedPreceding => partitions.map(|rows| rows.start).collect(),
            FrameBound::UnboundedFollowing => partitions.map(|rows| rows.end).collect(),
            FrameBound::CurrentRow if self.units == FrameUnits::Rows => {
                (past..self.stretch.rows.num_rows() + past).collect()
            }
            FrameBound::CurrentRow => piece_of_each(&self.stretch.peer_starts)
                .map(|peers| if edge == Edge::End { peers.end } else { peers.start })
                .collect(),
            FrameBound::Preceding(FrameOffset::Rows(count)) => (past..)
                .zip(partitions)
                .map(|(row, rows)| row.saturating_sub(*count as usize).max(rows.start))
                .collect(),
            FrameBound::Following(FrameOffset::Rows(count)) => (past..)
                .zip(partitions)
                .map(|(row, rows)| row.saturating_add(*count as usize).min(rows.end))
                .collect(),
            FrameBound::Preceding(offset) => self.by_value(offset, false, edge)?,
            FrameBound::Following(offset) => self.by_value(offset, true, edge)?,
        })
    }

    /// Searches each partition for the place of each row's key moved by `offset`.
    fn by_value(&self, offset: &FrameOffset, is_following: bool, edge: Edge) -> Result<Vec<usize>> {
        let [order] = self.order_by else {
            return Err(SqlError::internal("a RANGE offset needs exactly one sort key"));
        };
        let is_added = is_following != order.descending;
        let (key, moved) = moved_key(&order.expr, offset, is_added)?;
        // A bound beyond the calendar is NULL, and is no fault of the data.
        let lenient = EvalContext { strict: false, ..self.context.detached() };
        let key_column = key.eval(&self.stretch.rows, &lenient)?;
        let moved_column = moved.eval(&self.stretch.rows, &lenient)?;
        let (keys, targets) = (ColumnView::new(&key_column), ColumnView::new(&moved_column));

        let mut edges = Vec::with_capacity(key_column.len());
        for partition in pieces(&self.stretch.partition_starts) {
            let rows: Vec<_> = partition.clone().map(|row| keys.value(row, key.ty())).collect();
            for row in partition.clone() {
                let target = targets.value(row, moved.ty());
                // A NULL key stays NULL when moved, and so finds its peers.
                let is_beyond = target.is_null() && !keys.is_null(row);
                let before = rows.partition_point(|other| {
                    let ascending = match (is_beyond, is_added && !other.is_null()) {
                        (false, _) => other.compare(&target, key.ty()),
                        (true, false) if !other.is_null() => Ordering::Greater,
                        (true, _) => Ordering::Less,
                    };
                    let ordering = if order.descending { ascending.reverse() } else { ascending };
                    ordering.is_lt() || ordering.is_eq() && edge == Edge::End
                });
                edges.push(partition.start + before);
            }
        }
        Ok(edges)
    }
}

/// The key, and the key moved by `offset`, in one representation.
fn moved_key(key: &Expr, offset: &FrameOffset, is_added: bool) -> Result<(Expr, Expr)> {
    let moved = match offset {
        FrameOffset::Interval(amount, unit) => Expr::call(
            if is_added { "date_add" } else { "date_sub" },
            vec![key.clone(), amount.clone(), Expr::literal(unit.as_str())],
        )?,
        FrameOffset::Distance(distance) => {
            // As a decimal, an integer can be moved past the ends of its type.
            let mut key = key.clone();
            if key.ty().is_integer() {
                key = key.coerce(&DataType::decimal(20, 0))?;
            }
            Expr::call(if is_added { "plus" } else { "minus" }, vec![key, distance.clone()])?
        }
        FrameOffset::Rows(_) => return Err(SqlError::internal("a row count in a RANGE frame")),
    };
    Expr::comparable(key.clone(), moved)
}
