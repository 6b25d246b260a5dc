//! What to aggregate: the functions, their result types and their partial states.

use serde::{Deserialize, Serialize};

use crate::operators::SortKey;
use crate::{
    Collation, DataType, Decimal, ErrorCode, Expr, PhysicalType, Result, SqlError, TypeKind,
};

/// The digits that MySQL adds to a DECIMAL to hold its sum.
const SUM_EXTRA_DIGITS: u32 = 22;
/// MySQL's default `div_precision_increment`.
const AVG_EXTRA_DIGITS: u8 = 4;
/// A GROUP_CONCAT that may be longer than this is TEXT.
const LONGEST_CONCAT_VARCHAR: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AggregateFunction {
    /// Counts the rows in which no argument is NULL. `COUNT(*)` has no arguments.
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// The value in the group's first row, even if that is NULL.
    AnyValue,
    BitAnd,
    BitOr,
    BitXor,
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
    GroupConcat {
        order_by: Vec<SortKey>,
        separator: Vec<u8>,
        max_len: u64,
    },
    JsonArrayAgg,
    JsonObjectAgg,
}

impl AggregateFunction {
    /// The function that SQL calls `name`. GROUP_CONCAT comes with its defaults.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "count" => Self::Count,
            "sum" => Self::Sum,
            "avg" => Self::Avg,
            "min" => Self::Min,
            "max" => Self::Max,
            "bit_and" => Self::BitAnd,
            "bit_or" => Self::BitOr,
            "bit_xor" => Self::BitXor,
            "var_pop" | "variance" => Self::VarPop,
            "var_samp" => Self::VarSamp,
            "std" | "stddev" | "stddev_pop" => Self::StddevPop,
            "stddev_samp" => Self::StddevSamp,
            "group_concat" => {
                Self::GroupConcat { order_by: Vec::new(), separator: b",".to_vec(), max_len: 1024 }
            }
            "json_arrayagg" => Self::JsonArrayAgg,
            "json_objectagg" => Self::JsonObjectAgg,
            _ => return None,
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
            Self::AnyValue => "any_value",
            Self::BitAnd => "bit_and",
            Self::BitOr => "bit_or",
            Self::BitXor => "bit_xor",
            Self::VarPop => "var_pop",
            Self::VarSamp => "var_samp",
            Self::StddevPop => "stddev_pop",
            Self::StddevSamp => "stddev_samp",
            Self::GroupConcat { .. } => "group_concat",
            Self::JsonArrayAgg => "json_arrayagg",
            Self::JsonObjectAgg => "json_objectagg",
        }
    }
}

/// One aggregate function with its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// Already converted to what the function works on.
    pub args: Vec<Expr>,
    pub distinct: bool,
}

impl AggregateCall {
    /// Checks the number of arguments and converts them as MySQL does.
    pub fn new(function: AggregateFunction, args: Vec<Expr>, distinct: bool) -> Result<Self> {
        use AggregateFunction::*;
        let is_arity_right = match function {
            Count => args.len() == 1 || args.is_empty() != distinct,
            GroupConcat { .. } => !args.is_empty(),
            JsonObjectAgg => args.len() == 2,
            _ => args.len() == 1,
        };
        if !is_arity_right {
            let message = format!("Wrong number of arguments to {}()", function.name());
            return Err(SqlError::new(ErrorCode::Parse, message));
        }
        let args = match function {
            // A constant that is not NULL need not be evaluated to be counted.
            Count if !distinct => args
                .into_iter()
                .filter(|arg| arg.as_literal().is_none_or(|value| value.is_null()))
                .collect(),
            Sum | Avg => vec![summand(&args[0])?],
            // MySQL compares these by name here, though by position in ORDER BY.
            Min | Max if matches!(args[0].ty().kind, TypeKind::Enum | TypeKind::Set) => {
                let ty = args[0].ty();
                let names = DataType::varchar(ty.length).with_collation(ty.collation);
                vec![args[0].clone().coerce(&names)?]
            }
            BitAnd | BitOr | BitXor
                if args[0].ty().is_binary_string() && !args[0].ty().is_hex_literal() =>
            {
                return Err(SqlError::unsupported("bit aggregates of binary strings"));
            }
            BitAnd | BitOr | BitXor => {
                vec![Expr::call("bitor", vec![args[0].clone(), Expr::literal(0u64)])?]
            }
            VarPop | VarSamp | StddevPop | StddevSamp => {
                vec![args[0].clone().coerce(&DataType::double())?]
            }
            JsonArrayAgg => vec![Expr::call("json_array", args)?],
            JsonObjectAgg => vec![Expr::call("json_object", args)?],
            _ => args,
        };
        let distinct = distinct && !matches!(function, Min | Max);
        Ok(Self { function, args, distinct })
    }

    pub fn result_type(&self) -> DataType {
        use AggregateFunction::*;
        match &self.function {
            Count => DataType::bigint().with_length(21).not_null(),
            Sum => sum_type(self.args[0].ty()),
            Avg => avg_type(self.args[0].ty()),
            Min | Max => {
                DataType { zerofill_width: 0, nullable: true, ..self.args[0].ty().clone() }
            }
            AnyValue => self.args[0].ty().clone().with_nullable(true),
            BitAnd | BitOr | BitXor => DataType::unsigned_bigint().with_length(21).not_null(),
            VarPop | VarSamp | StddevPop | StddevSamp => DataType::double(),
            GroupConcat { max_len, .. } => concat_type(&self.args, *max_len),
            JsonArrayAgg | JsonObjectAgg => DataType::new(TypeKind::Json),
        }
    }

    /// Whether pieces of the input can be aggregated apart and their states merged.
    pub fn is_splittable(&self) -> bool {
        use AggregateFunction::*;
        !self.distinct
            && !matches!(self.function, GroupConcat { .. } | JsonArrayAgg | JsonObjectAgg)
    }

    /// The columns of a splittable call's partial state.
    pub fn state_types(&self) -> Vec<DataType> {
        use AggregateFunction::*;
        let count = DataType::bigint().not_null();
        match self.function {
            Sum => vec![sum_type(self.args[0].unrounded().ty())],
            Avg => vec![sum_type(self.args[0].unrounded().ty()), count],
            // The flag tells a first value that is NULL from no rows at all.
            AnyValue => vec![self.result_type(), DataType::boolean()],
            // The count, the mean and the sum of squared distances from it.
            VarPop | VarSamp | StddevPop | StddevSamp => {
                vec![count, DataType::double(), DataType::double()]
            }
            _ => vec![self.result_type()],
        }
    }

    /// Every expression over the input: the arguments, then GROUP_CONCAT's sort keys.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let order_by = match &self.function {
            AggregateFunction::GroupConcat { order_by, .. } => order_by.as_slice(),
            _ => &[],
        };
        self.args.iter().chain(order_by.iter().map(|key| &key.expr))
    }

    /// What is evaluated for each of [`Self::exprs`]: MySQL sums quotients before it rounds them.
    pub(in crate::operators) fn inputs(&self) -> impl Iterator<Item = &Expr> {
        let is_sum = matches!(self.function, AggregateFunction::Sum | AggregateFunction::Avg);
        self.exprs().map(move |expr| if is_sum { expr.unrounded() } else { expr })
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order_by = match &mut self.function {
            AggregateFunction::GroupConcat { order_by, .. } => order_by.as_mut_slice(),
            _ => &mut [],
        };
        self.args.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr))
    }
}

/// Integers and decimals are summed exactly, and everything else as a double.
fn summand(arg: &Expr) -> Result<Expr> {
    let ty = arg.ty();
    if ty.is_numeric() || matches!(ty.kind, TypeKind::Bit | TypeKind::Year) {
        Ok(arg.clone())
    } else if ty.is_temporal() {
        arg.clone().coerce(&DataType::decimal(ty.precision(), ty.scale))
    } else {
        arg.clone().coerce(&DataType::double())
    }
}

fn sum_type(arg: &DataType) -> DataType {
    if arg.is_float() {
        return DataType::double().with_scale(arg.scale);
    }
    DataType::decimal((arg.precision() + SUM_EXTRA_DIGITS).min(Decimal::MAX_PRECISION), arg.scale)
}

fn avg_type(arg: &DataType) -> DataType {
    let scale = arg.scale + AVG_EXTRA_DIGITS;
    if arg.is_float() {
        return DataType::double().with_scale(scale.min(DataType::FLOATING_SCALE));
    }
    let precision = (arg.precision() + u32::from(AVG_EXTRA_DIGITS)).min(Decimal::MAX_PRECISION);
    DataType::decimal(precision, scale.min(Decimal::MAX_SCALE))
}

fn concat_type(args: &[Expr], max_len: u64) -> DataType {
    let strings = args.iter().map(Expr::ty).filter(|ty| ty.has_collation());
    let firmest = strings.min_by_key(|ty| (ty.collation != Collation::Binary, ty.coercibility));
    let length = u32::try_from(max_len).unwrap_or(u32::MAX);
    let ty = match max_len {
        0..=LONGEST_CONCAT_VARCHAR => DataType::varchar(length),
        _ => DataType::text(length),
    };
    ty.with_collation(firmest.map_or(Collation::DEFAULT, |ty| ty.collation))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AggregateMode {
    /// From rows to results.
    Complete,
    /// From rows to partial states.
    Partial,
    /// From partial states, laid out as `Partial` outputs them, to results. The calls' arguments
    /// only supply types.
    Final,
}

/// A GROUP BY. It outputs the keys and then the calls, with groups in order of first appearance.
/// With no keys it outputs exactly one row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Aggregation {
    pub group_by: Vec<Expr>,
    pub calls: Vec<AggregateCall>,
    pub mode: AggregateMode,
}

impl Aggregation {
    /// The partial and final halves of a complete aggregation, if every call can be split.
    pub fn split(&self) -> Option<(Self, Self)> {
        if self.mode != AggregateMode::Complete
            || !self.calls.iter().all(AggregateCall::is_splittable)
        {
            return None;
        }
        let keys = self.group_by.iter().enumerate();
        let group_by = keys.map(|(index, key)| Expr::column(index, key.ty().clone())).collect();
        Some((
            Self { mode: AggregateMode::Partial, ..self.clone() },
            Self { mode: AggregateMode::Final, group_by, calls: self.calls.clone() },
        ))
    }

    /// Whether the result is the same for the rows in any order. Groups come in the order of their
    /// first rows, a sum of doubles rounds as it goes, and strings that differ can tie for least.
    pub fn ignores_order(&self) -> bool {
        use AggregateFunction::*;
        let ignores_order = |call: &AggregateCall| match call.function {
            _ if call.distinct => false,
            Count | BitAnd | BitOr | BitXor => true,
            Sum | Avg | Min | Max => !matches!(
                call.result_type().physical(),
                PhysicalType::Float64 | PhysicalType::Binary
            ),
            _ => false,
        };
        self.group_by.is_empty() && self.calls.iter().all(ignores_order)
    }

    pub fn output_types(&self) -> Vec<DataType> {
        let mut types: Vec<_> = self.group_by.iter().map(|key| key.ty().clone()).collect();
        for call in &self.calls {
            match self.mode {
                AggregateMode::Partial => types.extend(call.state_types()),
                AggregateMode::Complete | AggregateMode::Final => types.push(call.result_type()),
            }
        }
        types
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.group_by.iter().chain(self.calls.iter().flat_map(AggregateCall::exprs))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.group_by.iter_mut().chain(self.calls.iter_mut().flat_map(AggregateCall::exprs_mut))
    }
}
