//! What to compute over a window: the functions, their frames and their result types.

use crate::operators::{AggregateCall, AggregateFunction, SortKey};
use crate::{DataType, ErrorCode, Expr, Result, SqlError};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    /// Into this many buckets.
    Ntile(u64),
    /// This many rows back. The arguments are the value and, optionally, its default.
    Lag(u64),
    Lead(u64),
    FirstValue,
    LastValue,
    /// Counting from 1.
    NthValue(u64),
    Aggregate(AggregateFunction),
}

impl WindowFunction {
    pub fn name(&self) -> &'static str {
        match self {
            Self::RowNumber => "row_number",
            Self::Rank => "rank",
            Self::DenseRank => "dense_rank",
            Self::PercentRank => "percent_rank",
            Self::CumeDist => "cume_dist",
            Self::Ntile(_) => "ntile",
            Self::Lag(_) => "lag",
            Self::Lead(_) => "lead",
            Self::FirstValue => "first_value",
            Self::LastValue => "last_value",
            Self::NthValue(_) => "nth_value",
            Self::Aggregate(function) => function.name(),
        }
    }

    /// Whether a row's result depends only on the rows before it and needs none of them kept.
    pub fn streams(&self) -> bool {
        matches!(self, Self::RowNumber | Self::Rank | Self::DenseRank)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameUnits {
    Rows,
    Range,
}

/// How far a frame reaches from the current row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FrameOffset {
    /// In a ROWS frame.
    Rows(u64),
    /// In a RANGE frame: a constant to add to, or take from, the only sort key.
    Distance(Expr),
    /// The same for a temporal key, with the unit as `date_add` names it.
    Interval(Expr, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(FrameOffset),
    CurrentRow,
    Following(FrameOffset),
    UnboundedFollowing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
}

/// Up to the current row's last peer, which with no ORDER BY is the whole partition.
impl Default for Frame {
    fn default() -> Self {
        Self {
            units: FrameUnits::Range,
            start: FrameBound::UnboundedPreceding,
            end: FrameBound::CurrentRow,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowCall {
    pub function: WindowFunction,
    /// Already converted to what the function works on.
    pub args: Vec<Expr>,
    /// Only aggregates and FIRST_VALUE, LAST_VALUE and NTH_VALUE look at it.
    pub frame: Frame,
}

impl WindowCall {
    /// Checks the arguments and converts them as MySQL does.
    pub fn new(function: WindowFunction, args: Vec<Expr>, frame: Frame) -> Result<Self> {
        use WindowFunction::*;
        let args = match (&function, args.as_slice()) {
            (Aggregate(AggregateFunction::GroupConcat { .. }), _) => {
                return Err(SqlError::unsupported("group_concat as window function"));
            }
            (Aggregate(aggregate), _) => AggregateCall::new(aggregate.clone(), args, false)?.args,
            (Ntile(0) | NthValue(0), _) => {
                let message = format!("Incorrect arguments to {}", function.name());
                return Err(SqlError::new(ErrorCode::WrongArguments, message));
            }
            (Lag(_) | Lead(_), [value, default]) => {
                let ty = DataType::common(&[value.ty(), default.ty()])?;
                vec![value.clone().coerce(&ty)?, default.clone().coerce(&ty)?]
            }
            (Lag(_) | Lead(_) | FirstValue | LastValue | NthValue(_), [_]) => args,
            (RowNumber | Rank | DenseRank | PercentRank | CumeDist | Ntile(_), []) => args,
            _ => {
                let message = format!("Wrong number of arguments to {}()", function.name());
                return Err(SqlError::new(ErrorCode::Parse, message));
            }
        };
        Ok(Self { function, args, frame })
    }

    pub fn result_type(&self) -> DataType {
        use WindowFunction::*;
        match &self.function {
            RowNumber | Rank | DenseRank | Ntile(_) => {
                DataType::unsigned_bigint().with_length(21).not_null()
            }
            PercentRank | CumeDist => DataType::double().not_null(),
            Lag(_) | Lead(_) | FirstValue | LastValue | NthValue(_) => {
                self.args[0].ty().clone().with_nullable(true)
            }
            Aggregate(function) => self.as_aggregate(function).result_type(),
        }
    }

    pub(super) fn as_aggregate(&self, function: &AggregateFunction) -> AggregateCall {
        AggregateCall { function: function.clone(), args: self.args.clone(), distinct: false }
    }
}

/// Calls over one window. The input arrives grouped by partition and ordered within each; the
/// output is its columns and then the calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

impl Window {
    /// Every expression over the input.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let keys = self.partition_by.iter().chain(self.order_by.iter().map(|key| &key.expr));
        keys.chain(self.calls.iter().flat_map(|call| &call.args))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order_by = self.order_by.iter_mut().map(|key| &mut key.expr);
        let args = self.calls.iter_mut().flat_map(|call| &mut call.args);
        self.partition_by.iter_mut().chain(order_by).chain(args)
    }
}
