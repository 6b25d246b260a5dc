//! Types and awkward values of each, for seeded tests.

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::{Collation, DataType, EvalContext, SqlMode, Target, TypeKind, Value, assign};

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn types() -> Vec<DataType> {
    let members = || ["b", "a", "1"].map(String::from).to_vec();
    let plain = [
        TypeKind::TinyInt,
        TypeKind::Int,
        TypeKind::BigInt,
        TypeKind::Float,
        TypeKind::Double,
        TypeKind::Date,
        TypeKind::Timestamp,
        TypeKind::Year,
        TypeKind::Json,
    ];
    let mut types = plain.map(DataType::new).to_vec();
    types.extend([
        DataType::unsigned_bigint(),
        DataType::decimal(15, 2),
        DataType::decimal(38, 10),
        DataType::decimal(65, 0),
        DataType::decimal(65, 30),
        DataType::varchar(40),
        DataType::varchar(40).with_collation(Collation::Utf8mb4Bin),
        DataType::varchar(40).with_collation(Collation::Latin1SwedishCi),
        DataType::varbinary(40),
        DataType::datetime(3),
        DataType::time(6),
        DataType::new(TypeKind::Bit).with_length(12),
        DataType::new(TypeKind::Enum).with_members(members()),
        DataType::new(TypeKind::Set).with_members(members()),
    ]);
    types
}

const NUMBERS: &str = "0|1|-1|2|3|7|-7|12|100|0.5|-2.5|1.005|-0.0|2024|9223372036854775807|-9223372036854775808|\
    9223372036854775808|18446744073709551615|99999999999999999999999999999999999999|1e64|-1e300|1e-20";
const TEXTS: &str = "|a|A|a |a\t|a\0|b|a,b|é|ß|中文|😀|%|_a%|12abc| 3|$|$.a|$[0]|$**.a|one|all|DAY|MONTH|DAY_SECOND|\
    %Y-%m-%d %T|%j %v %x %W %D|+01:00|Europe/Paris|(a)+";
const MOMENTS: &str = "0000-00-00|0000-01-01|2024-00-00|2024-02-29|1970-01-01 00:00:01|2024-03-31 02:30:00.5|\
    9999-12-31 23:59:59.999|838:59:59|-00:00:01.25|1 10:20";
const DOCUMENTS: &str = r#"null|true|1|1.0|-2.5|9007199254740993|"a"|"a\u0000"|[]|[1]|[1, [2]]|{}|{"a": 1}|{"a": {"a": [null]}, "b": 2}"#;

pub fn value(ty: &DataType, rng: &mut impl Rng) -> Value {
    let pool = match ty.kind {
        TypeKind::Json => DOCUMENTS,
        _ if ty.is_temporal() => MOMENTS,
        _ if ty.has_collation() => {
            [TEXTS, TEXTS, NUMBERS, MOMENTS, DOCUMENTS][rng.random_range(0..5)]
        }
        _ => NUMBERS,
    };
    let text = pool.split('|').choose(rng).filter(|_| !ty.nullable || !rng.random_ratio(1, 10));
    let lenient = EvalContext { sql_mode: SqlMode::EMPTY, ..EvalContext::default() };
    assign(&text.into(), &DataType::varchar(64), ty, Target { column: "c", row: 1 }, &lenient)
        .unwrap()
}
