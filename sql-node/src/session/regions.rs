//! SPLIT TABLE and SHOW TABLE ... REGIONS.

use bytes::Bytes;
use copra_compute::codec::key::{self, KEYSPACE_BYTES};
use copra_compute::{ErrorCode, EvalContext, Result, SqlError, Target, TimeZone, assign};

use super::command::SplitPoints;
use super::context::StatementContext;
use super::rowset::{Rowset, row};
use crate::SqlNode;
use crate::catalog::{Index, IndexId, KeyPart, Table, same_name};
use crate::ddl::qualify;
use crate::executor::sql_error;
use crate::parser::ast::{Expr, TableName};
use crate::planner::{self, Context};

/// How many regions one statement may make.
const MAX_SPLIT_REGIONS: u64 = 1000;

fn wrong_arguments(reason: impl std::fmt::Display) -> SqlError {
    SqlError::new(
        ErrorCode::WrongArguments,
        format!("Incorrect arguments to SPLIT TABLE: {reason}"),
    )
}

fn layout(table: &Table, part: &KeyPart) -> key::KeyPart {
    key::KeyPart {
        nullable: table.columns[part.column].data_type.nullable,
        descending: part.descending,
    }
}

/// Returns how many new regions there are.
pub(super) async fn split(
    context: &StatementContext<'_>,
    name: &TableName,
    index: Option<&str>,
    points: &SplitPoints,
) -> Result<u64> {
    let (database, name) = qualify(name, context.database())?;
    let table = context.catalog.require_table(&database, &name)?;
    let index = match index {
        None => table.declared_keys().find(|key| key.is_primary()).unwrap_or(&table.primary_key),
        Some(wanted) => {
            table.declared_keys().find(|index| same_name(&index.name, wanted)).ok_or_else(|| {
                SqlError::new(
                    ErrorCode::KeyDoesNotExist,
                    format!("Key '{wanted}' doesn't exist in table '{name}'"),
                )
            })?
        }
    };
    let regions = match points {
        SplitPoints::At(tuples) => tuples.len() as u64,
        SplitPoints::Even { regions, .. } => *regions,
    };
    if !(1..=MAX_SPLIT_REGIONS).contains(&regions) {
        return Err(wrong_arguments(format!(
            "the number of regions must be from 1 to {MAX_SPLIT_REGIONS}"
        )));
    }
    let encode = |tuple: &Vec<Expr>| encode_prefix(context, &table, index, tuple);
    let keys = match points {
        SplitPoints::At(tuples) => tuples.iter().map(encode).collect::<Result<_>>()?,
        SplitPoints::Even { low, high, .. } => {
            let (mut low, mut high) = (encode(low)?, encode(high)?);
            if index.parts[0].descending {
                std::mem::swap(&mut low, &mut high);
            }
            if low >= high {
                return Err(wrong_arguments("the lower bound must be less than the upper bound"));
            }
            evenly_between(&low, &high, regions)
        }
    };
    Ok(context.node.kv().split(keys).await.map_err(sql_error)? as u64)
}

/// The start of the keys whose leading parts have these values.
fn encode_prefix(
    context: &StatementContext,
    table: &Table,
    index: &Index,
    tuple: &[Expr],
) -> Result<Bytes> {
    if tuple.len() > index.parts.len() {
        return Err(wrong_arguments(format!(
            "{} values for a key of {} columns",
            tuple.len(),
            index.parts.len()
        )));
    }
    let eval = EvalContext { strict: true, ..context.eval.clone() };
    let mut encoded = table.keyspace(index.id).to_vec();
    for (expr, part) in tuple.iter().zip(&index.parts) {
        let (column, expr) = (&table.columns[part.column], planner::bind_constant(expr, context)?);
        let target = Target { column: &column.name, row: 1 };
        let value =
            assign(&expr.eval_row(&[], &eval)?, expr.ty(), &column.data_type, target, &eval)?;
        if value.is_null() && !column.data_type.nullable {
            return Err(SqlError::new(
                ErrorCode::BadNull,
                format!("Column '{}' cannot be null", column.name),
            ));
        }
        key::encode(&mut encoded, &value, &column.data_type, layout(table, part));
    }
    Ok(encoded.into())
}

/// The keys that cut `low..high` into `pieces`. It interpolates the first eight bytes that differ,
/// which for an integer key gives the same as interpolating the numbers.
fn evenly_between(low: &[u8], high: &[u8], pieces: u64) -> Vec<Bytes> {
    let shared = low.iter().zip(high).take_while(|(a, b)| a == b).count();
    let width = (low.len().max(high.len()) - shared).min(8);
    let number = |key: &[u8]| {
        (0..width).fold(0, |sum, at| sum << 8 | u128::from(*key.get(shared + at).unwrap_or(&0)))
    };
    let (from, span) = (number(low), number(high) - number(low));
    let cut = |piece: u64| {
        let point = from + span * u128::from(piece) / u128::from(pieces);
        Bytes::from([&low[..shared], &point.to_be_bytes()[16 - width..]].concat())
    };
    (1..pieces).map(cut).collect()
}

pub(super) async fn list(node: &SqlNode, table: &Table) -> Result<Rowset> {
    let regions = node.kv().regions(table.key_range()).await.map_err(sql_error)?;
    let rows = regions.iter().map(|info| {
        let (region, range) = (&info.region, &info.region.range);
        let peers: Vec<_> = region.peers.iter().map(|peer| peer.node.to_string()).collect();
        let (start, end) = (describe_key(&range.start, table), describe_key(&range.end, table));
        row![region.id.0, start, end, info.leader.0, peers.join(", "), info.size_bytes]
    });
    Ok(Rowset::new("#REGION_ID,START_KEY,END_KEY,#LEADER,PEERS,#SIZE_BYTES", rows))
}

/// Such as `t_256_r_42` for a row and `t_256_i_1_7` for an index entry. What cannot be decoded, such
/// as a string's collation weights or another table's values, is in hexadecimal.
fn describe_key(encoded: &[u8], table: &Table) -> String {
    let Some((table_id, index_id)) = key::split_keyspace(encoded) else {
        return hex::encode(encoded);
    };
    let mut text = match IndexId(index_id) {
        IndexId::PRIMARY => format!("t_{table_id}_r"),
        _ => format!("t_{table_id}_i_{index_id}"),
    };
    let mut keys = [&table.primary_key].into_iter().chain(&table.indexes);
    let index = keys.find(|index| (table.id.0, index.id.0) == (table_id, index_id));
    let mut rest = &encoded[KEYSPACE_BYTES..];
    for part in index.iter().flat_map(|index| &index.parts) {
        let (data_type, mut after) = (&table.columns[part.column].data_type, rest);
        let Ok(value) = key::decode(&mut after, data_type, layout(table, part)) else { break };
        text += &match value.as_bytes() {
            Some(weights) => format!("_0x{}", hex::encode(weights)),
            None => format!("_{}", value.to_text(data_type, &TimeZone::utc())),
        };
        rest = after;
    }
    if !rest.is_empty() {
        text += &format!("_0x{}", hex::encode(rest));
    }
    text
}

#[cfg(test)]
mod tests {
    use copra_compute::{DataType, Value};

    use super::*;

    fn key_of(number: i64) -> Bytes {
        let mut encoded = key::keyspace(256, 0).to_vec();
        key::encode(
            &mut encoded,
            &Value::Int(number),
            &DataType::bigint(),
            key::KeyPart::default(),
        );
        encoded.into()
    }

    #[test]
    fn integer_keys_are_cut_at_round_numbers() {
        assert_eq!(evenly_between(&key_of(0), &key_of(100), 4), [25, 50, 75].map(key_of));
        assert_eq!(evenly_between(&key_of(-90), &key_of(0), 3), [-60, -30].map(key_of));
        assert_eq!(evenly_between(&key_of(i64::MIN), &key_of(i64::MAX), 2), [key_of(-1)]);
        assert!(evenly_between(&key_of(0), &key_of(9), 1).is_empty());
    }

    #[test]
    fn bounds_may_differ_in_length() {
        assert_eq!(evenly_between(b"a", b"a\x04", 2), [Bytes::from_static(b"a\x02")]);
    }
}
