//! The one type that holds values of several.

use crate::{Coercibility, Collation, DataType, Decimal, ErrorCode, Result, SqlError, TypeKind};

impl DataType {
    /// The result type of UNION, CASE or COALESCE over these types.
    pub fn common(types: &[&DataType]) -> Result<DataType> {
        let common = Self::common_for(types, "UNION")?;
        if common.coercibility == Coercibility::None {
            comparison_collation(types.iter().copied(), "UNION")?;
        }
        Ok(common)
    }

    pub(crate) fn common_for(types: &[&DataType], operation: &str) -> Result<DataType> {
        let nullable = types.iter().any(|ty| ty.nullable);
        let known: Vec<&DataType> =
            types.iter().copied().filter(|ty| ty.kind != TypeKind::Null).collect();
        let Some(&first) = known.first() else { return Ok(DataType::new(TypeKind::Null)) };
        let all = |test: fn(&DataType) -> bool| known.iter().all(|ty| test(ty));
        let max_scale = known.iter().map(|ty| ty.scale).max().unwrap_or(0);
        let max_length = known.iter().map(|ty| ty.length).max().unwrap_or(0);
        let same_kind = known.iter().all(|ty| ty.kind == first.kind);
        let common = match first.kind {
            TypeKind::Bit | TypeKind::Year | TypeKind::Json if same_kind => {
                first.clone().with_length(max_length)
            }
            _ if all(|ty| ty.is_numeric() || matches!(ty.kind, TypeKind::Bit | TypeKind::Year)) => {
                common_number(&known)
            }
            _ if all(DataType::is_temporal) => {
                DataType::new(if same_kind { first.kind } else { TypeKind::DateTime })
                    .with_scale(max_scale)
            }
            _ => {
                let (collation, coercibility) = common_collation(known.iter().copied(), operation)?;
                let width = |ty: &&DataType| {
                    let bytes_per_char =
                        if collation == Collation::Binary && ty.kind != TypeKind::Text {
                            ty.collation.max_char_bytes()
                        } else {
                            1
                        };
                    ty.display_chars().saturating_mul(bytes_per_char)
                };
                let length = known.iter().map(width).max().unwrap_or(0);
                let is_large =
                    known.iter().any(|ty| matches!(ty.kind, TypeKind::Text | TypeKind::Json));
                let string =
                    if is_large { DataType::text(length) } else { DataType::varchar(length) };
                string.with_collation(collation).with_coercibility(coercibility)
            }
        };
        Ok(common.with_nullable(nullable))
    }
}

fn common_number(types: &[&DataType]) -> DataType {
    let scale = types.iter().map(|ty| ty.scale).max().unwrap_or(0);
    if types.iter().any(|ty| ty.is_float()) {
        let fits_float = |ty: &&DataType| {
            !matches!(ty.kind, TypeKind::Int | TypeKind::Decimal | TypeKind::Double | TypeKind::Bit)
        };
        return DataType::new(if types.iter().all(fits_float) {
            TypeKind::Float
        } else {
            TypeKind::Double
        })
        .with_scale(scale);
    }
    let whole_digits =
        types.iter().map(|ty| ty.precision().saturating_sub(ty.scale.into())).max().unwrap_or(0);
    if types.iter().all(|ty| ty.kind != TypeKind::Decimal) {
        let unsigned = types.iter().all(|ty| ty.unsigned);
        let holds_all = |candidate: &DataType| {
            let (min, max) = candidate.integer_range();
            types.iter().map(|ty| ty.integer_range()).all(|(low, high)| min <= low && high <= max)
        };
        let kinds = [
            TypeKind::TinyInt,
            TypeKind::SmallInt,
            TypeKind::MediumInt,
            TypeKind::Int,
            TypeKind::BigInt,
        ];
        match kinds
            .into_iter()
            .map(|kind| DataType::new(kind).with_unsigned(unsigned))
            .find(holds_all)
        {
            Some(_) if types.iter().all(|ty| ty.is_boolean()) => return DataType::boolean(),
            Some(integer) if integer.kind == TypeKind::BigInt => {
                return integer.with_length(whole_digits + u32::from(!unsigned));
            }
            Some(integer) => return integer,
            None => {}
        }
    }
    DataType::decimal((whole_digits + u32::from(scale)).min(Decimal::MAX_PRECISION), scale)
}

/// The collation of a string made from strings of these types. Two columns that disagree give one that is fit for
/// output but not for comparison.
pub fn common_collation<'a>(
    types: impl IntoIterator<Item = &'a DataType>,
    operation: &str,
) -> Result<(Collation, Coercibility)> {
    aggregate_collations(types, operation, false)
}

/// The collation in which strings of these types are compared.
pub fn comparison_collation<'a>(
    types: impl IntoIterator<Item = &'a DataType>,
    operation: &str,
) -> Result<Collation> {
    Ok(aggregate_collations(types, operation, true)?.0)
}

/// MySQL's coercibility rules.
fn aggregate_collations<'a>(
    types: impl IntoIterator<Item = &'a DataType>,
    operation: &str,
    compares: bool,
) -> Result<(Collation, Coercibility)> {
    let as_text = |ty: &DataType| match ty.kind {
        TypeKind::Null => (Collation::Binary, Coercibility::Ignorable),
        TypeKind::Bit => (Collation::Binary, Coercibility::Column),
        _ if ty.has_collation() || ty.kind == TypeKind::Json => (ty.collation, ty.coercibility),
        _ => (Collation::DEFAULT, Coercibility::Numeric),
    };
    // A wider character set wins a tie, since it holds the other's characters.
    let breadth = |collation: Collation| {
        ["ascii", "latin1", "utf8mb3", "utf8mb4", "binary"]
            .iter()
            .position(|name| *name == collation.charset())
    };
    let mut winner = (Collation::Binary, Coercibility::Ignorable);
    for other in types.into_iter().map(as_text) {
        if other.1 != winner.1 || other.0 == winner.0 {
            winner = if other.1 < winner.1 { other } else { winner };
        } else if breadth(other.0) != breadth(winner.0) {
            winner = if breadth(other.0) > breadth(winner.0) { other } else { winner };
        } else if let Some(bytewise) =
            [winner, other].into_iter().find(|(collation, _)| collation.name().ends_with("_bin"))
            && winner.1 != Coercibility::Explicit
        {
            winner = bytewise;
        } else if winner.1 == Coercibility::Column && !compares {
            winner = (winner.0.binary_sibling(), Coercibility::None);
        } else if winner.1 <= Coercibility::Column {
            let derivation =
                if winner.1 == Coercibility::Explicit { "EXPLICIT" } else { "IMPLICIT" };
            let (left, right) = (winner.0, other.0);
            let message = format!(
                "Illegal mix of collations ({left},{derivation}) and ({right},{derivation}) for operation '{operation}'"
            );
            return Err(SqlError::new(ErrorCode::CantAggregateCollations, message));
        }
    }
    if compares && winner.1 == Coercibility::None {
        let message = format!("Illegal mix of collations for operation '{operation}'");
        return Err(SqlError::new(ErrorCode::CantAggregateCollations, message));
    }
    Ok(winner)
}
