//! Window functions and the WINDOW clause.

use copra_compute::operators::{
    AggregateFunction, Frame, FrameBound, FrameOffset, FrameUnits, SortKey, WindowCall,
    WindowFunction,
};
use copra_compute::{ErrorCode, Expr, Result, SqlError};

use super::{Binder, Block, Clause, check_length, too_complex};
use crate::catalog::same_name;
use crate::parser::ast::{self, WindowSpec};
use crate::planner::logical::{ColumnSet, Node, Op, Window, uses_any};

/// The different windows of one SELECT, as in MySQL.
const MAX_WINDOWS: usize = 127;

impl Block {
    pub(super) fn window_results(&self) -> ColumnSet {
        self.windows.iter().flat_map(|window| &window.calls).map(|call| call.0).collect()
    }
}

impl Binder<'_> {
    /// Notes the named windows, each with what it inherits filled in.
    pub(super) fn declare_windows(&mut self, windows: &[(String, WindowSpec)]) -> Result<()> {
        if windows.len() > MAX_WINDOWS {
            return Err(too_complex("windows", MAX_WINDOWS));
        }
        for (position, (name, spec)) in windows.iter().enumerate() {
            if windows[..position].iter().any(|(earlier, _)| same_name(earlier, name)) {
                return Err(SqlError::new(
                    ErrorCode::WindowDuplicateName,
                    format!("Window '{name}' is defined twice."),
                ));
            }
            let complete = inherit(spec, windows, 0)?;
            self.block().named_windows.push((name.clone(), complete));
        }
        Ok(())
    }

    /// Binds a window function and returns the column that stands for it.
    pub(super) fn window_function(&mut self, call: &ast::Call, spec: &WindowSpec) -> Result<Expr> {
        let misplaced = || {
            let message =
                format!("You cannot use the window function '{}' in this context.'", call.name);
            SqlError::new(ErrorCode::WindowInvalidWindowFuncUse, message)
        };
        let block = self.block();
        if !matches!(block.clause, Clause::Items | Clause::OrderBy)
            || block.in_aggregate
            || block.in_window
        {
            return Err(misplaced());
        }
        if call.distinct {
            return Err(SqlError::unsupported("<window function>(DISTINCT ..)"));
        }
        block.in_window = true;
        let spec = inherit(spec, &block.named_windows, 0)?;
        let (function, args) = self.window_arguments(call)?;
        let partition_by = self.exprs(&spec.partition_by)?;
        let key = |item: &ast::OrderItem| {
            Ok(SortKey { expr: self.expr(&item.expr)?, descending: item.descending })
        };
        let order_by: Vec<SortKey> = spec.order_by.iter().map(key).collect::<Result<_>>()?;
        let frame = spec
            .frame
            .as_ref()
            .map(|frame| self.frame(frame, &order_by))
            .transpose()?
            .unwrap_or_default();
        self.block().in_window = false;

        let call = WindowCall::new(function, args, frame)?;
        let column = Expr::column(self.columns.count(), call.result_type());
        let window = Window {
            partition_by,
            order_by,
            calls: vec![(self.columns.add(call.result_type()), call)],
        };
        // An alias can smuggle one window function into another.
        let earlier = self.block().window_results();
        check_length(earlier.len())?;
        let windows = &mut self.block().windows;
        if window.exprs().any(|expr| uses_any(expr, &earlier)) {
            return Err(misplaced());
        }
        match windows.iter().position(|same| {
            same.partition_by == window.partition_by && same.order_by == window.order_by
        }) {
            Some(same) => windows[same].calls.extend(window.calls),
            None if windows.len() < MAX_WINDOWS => windows.push(window),
            None => return Err(too_complex("windows", MAX_WINDOWS)),
        }
        Ok(column)
    }

    fn window_arguments(&mut self, call: &ast::Call) -> Result<(WindowFunction, Vec<Expr>)> {
        let name = call.name.as_str();
        let count_at = match name {
            "ntile" => Some(0),
            "lag" | "lead" | "nth_value" => Some(1),
            _ => None,
        };
        let count = count_at
            .and_then(|position| call.args.get(position))
            .map(|count| self.count(count, name))
            .transpose()?;
        let function = match (name, count) {
            ("row_number", _) => WindowFunction::RowNumber,
            ("rank", _) => WindowFunction::Rank,
            ("dense_rank", _) => WindowFunction::DenseRank,
            ("percent_rank", _) => WindowFunction::PercentRank,
            ("cume_dist", _) => WindowFunction::CumeDist,
            ("ntile", Some(buckets)) => WindowFunction::Ntile(buckets),
            ("lag", rows) => WindowFunction::Lag(rows.unwrap_or(1)),
            ("lead", rows) => WindowFunction::Lead(rows.unwrap_or(1)),
            ("first_value", _) => WindowFunction::FirstValue,
            ("last_value", _) => WindowFunction::LastValue,
            ("nth_value", Some(nth)) => WindowFunction::NthValue(nth),
            _ => {
                WindowFunction::Aggregate(AggregateFunction::from_name(name).ok_or_else(|| {
                    SqlError::new(
                        ErrorCode::Parse,
                        format!("Wrong number of arguments to {name}()"),
                    )
                })?)
            }
        };
        let values =
            call.args.iter().enumerate().filter(|(position, _)| Some(*position) != count_at);
        Ok((function, values.map(|(_, arg)| self.expr(arg)).collect::<Result<_>>()?))
    }

    fn frame(&mut self, frame: &ast::Frame, order_by: &[SortKey]) -> Result<Frame> {
        let units = if frame.counts_rows { FrameUnits::Rows } else { FrameUnits::Range };
        let (start, end) = (
            self.frame_bound(&frame.start, units, order_by)?,
            self.frame_bound(&frame.end, units, order_by)?,
        );
        match (&start, &end) {
            (FrameBound::UnboundedFollowing, _) => Err(SqlError::new(
                ErrorCode::WindowFrameStartIllegal,
                "Window frame start cannot be UNBOUNDED FOLLOWING.",
            )),
            (_, FrameBound::UnboundedPreceding) => Err(SqlError::new(
                ErrorCode::WindowFrameEndIllegal,
                "Window frame end cannot be UNBOUNDED PRECEDING.",
            )),
            (FrameBound::CurrentRow | FrameBound::Following(_), FrameBound::Preceding(_))
            | (FrameBound::Following(_), FrameBound::CurrentRow) => Err(illegal_frame()),
            _ => Ok(Frame { units, start, end }),
        }
    }

    fn frame_bound(
        &mut self,
        bound: &ast::FrameBound,
        units: FrameUnits,
        order_by: &[SortKey],
    ) -> Result<FrameBound> {
        let (amount, unit, preceding) = match bound {
            ast::FrameBound::UnboundedPreceding => return Ok(FrameBound::UnboundedPreceding),
            ast::FrameBound::CurrentRow => return Ok(FrameBound::CurrentRow),
            ast::FrameBound::UnboundedFollowing => return Ok(FrameBound::UnboundedFollowing),
            ast::FrameBound::Offset { amount, unit, preceding } => (amount, unit, *preceding),
        };
        let offset = if units == FrameUnits::Rows {
            FrameOffset::Rows(
                self.count(amount, "ROWS")
                    .ok()
                    .filter(|_| unit.is_none())
                    .ok_or_else(illegal_frame)?,
            )
        } else {
            if !matches!(order_by, [key] if if unit.is_some() { key.expr.ty().is_temporal() } else { key.expr.ty().is_numeric() })
            {
                let message = "A RANGE frame with N PRECEDING or FOLLOWING needs exactly one ORDER BY expression: numeric \
                               for a number, or temporal for an INTERVAL";
                return Err(SqlError::new(ErrorCode::WindowRangeFrameOrderType, message));
            }
            let amount = match self.constant(amount, "RANGE")? {
                Some((value, _))
                    if value.is_null() || value.as_f64().is_some_and(|amount| amount < 0.0) =>
                {
                    return Err(illegal_frame());
                }
                Some((value, ty)) => Expr::typed_literal(value, ty),
                None => Expr::literal(0_i64),
            };
            match unit {
                Some(unit) => FrameOffset::Interval(amount, (*unit).to_owned()),
                None => FrameOffset::Distance(amount),
            }
        };
        Ok(if preceding { FrameBound::Preceding(offset) } else { FrameBound::Following(offset) })
    }

    /// Puts each of the block's windows on top of `node`, over the order that it needs.
    pub(super) fn compute_windows(&mut self, mut node: Node) -> Node {
        for window in std::mem::take(&mut self.block().windows) {
            node = self.attach_subqueries(node, window.exprs());
            let partitions = window
                .partition_by
                .iter()
                .map(|expr| SortKey { expr: expr.clone(), descending: false });
            let keys: Vec<SortKey> = partitions.chain(window.order_by.iter().cloned()).collect();
            if !keys.is_empty() {
                node = node.then(Op::Sort(keys));
            }
            node = node.then(Op::Window(window));
        }
        node
    }
}

fn illegal_frame() -> SqlError {
    let message = "Window frame start or end is negative, NULL or of non-integral type, or the end precedes the start";
    SqlError::new(ErrorCode::WindowFrameIllegal, message)
}

/// `spec` together with what it takes from the named window that it extends.
fn inherit(spec: &WindowSpec, named: &[(String, WindowSpec)], depth: usize) -> Result<WindowSpec> {
    let Some(name) = &spec.base else { return Ok(spec.clone()) };
    let refuse =
        |code, problem: &str| Err(SqlError::new(code, format!("Window '{name}' {problem}.")));
    let Some((_, base)) = named.iter().find(|(defined, _)| same_name(defined, name)) else {
        return refuse(ErrorCode::WindowNoSuchWindow, "is not defined");
    };
    if depth > named.len() {
        return refuse(ErrorCode::WindowCircularity, "depends on itself");
    }
    let mut base = inherit(base, named, depth + 1)?;
    if spec.is_reference {
        return Ok(base);
    } else if !spec.partition_by.is_empty() {
        return refuse(
            ErrorCode::WindowNoChildPartitioning,
            "is extended by a window that defines partitioning",
        );
    } else if base.frame.is_some() {
        return refuse(
            ErrorCode::WindowNoInheritFrame,
            "has a frame definition, so cannot be referenced by another window",
        );
    } else if !spec.order_by.is_empty() && !base.order_by.is_empty() {
        return refuse(ErrorCode::WindowNoRedefineOrderBy, "already has an ORDER BY clause");
    }
    base.order_by.extend(spec.order_by.iter().cloned());
    Ok(WindowSpec { frame: spec.frame.clone(), ..base })
}
