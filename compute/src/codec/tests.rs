use arrow_array::Array;

use super::key::{self, KeyPart};
use super::operand::{self, Change};
use super::row::{self, ColumnSpec, ColumnsToRows, Row, RowWriter, RowsToColumns};
use crate::{
    Cell, Collation, DataType, EvalContext, PhysicalType, SqlMode, Target, TypeKind, Value, assign,
    samples,
};

fn stored(text: &str, ty: &DataType) -> Value {
    let lenient = EvalContext { sql_mode: SqlMode::EMPTY, ..EvalContext::default() };
    assign(&text.into(), &DataType::varchar(99), ty, Target { column: "c", row: 1 }, &lenient)
        .unwrap()
}

fn key_of(value: &Value, ty: &DataType, part: KeyPart) -> Vec<u8> {
    let mut out = Vec::new();
    key::encode(&mut out, value, ty, part);
    out
}

/// These bytes are on users' disks. A change here needs a new format version.
#[test]
fn keys_and_rows_have_their_golden_bytes() {
    let members = || vec!["x".to_owned(), "y".to_owned()];
    let nines = "9".repeat(65);
    let cases = [
        (DataType::new(TypeKind::Int), "-1", "7fffffffffffffff", "011001"),
        (DataType::bigint(), "300", "800000000000012c", "0110d804"),
        (
            DataType::unsigned_bigint(),
            "9223372036854775808",
            "8000000000000000",
            "011180808080808080808001",
        ),
        (DataType::double(), "-1.5", "4007ffffffffffff", "0112000000000000f8bf"),
        (DataType::decimal(15, 2), "-1.29", "7fffffffffffffffffffffffffffff7f", "0113027fff"),
        (
            DataType::decimal(65, 0),
            &nines,
            "8000000000f316271c7fc3908a8bef464e3945ef7a253609ffffffffffffffff",
            "01141cffffffffffffffff0936257aef45394e46ef8b8a90c37f1c2716f300",
        ),
        (DataType::new(TypeKind::Date), "0000-00-00", "8000000000000000", "011000"),
        (DataType::new(TypeKind::Date), "2024-02-29", "80000000000fd05d", "0110bac17e"),
        (
            DataType::datetime(6),
            "2024-02-29 13:14:15.000016",
            "81fa0bad38f00010",
            "0110a080808fa7eb85fa03",
        ),
        (DataType::time(6), "-00:00:01", "7ffffffffff0bdc0", "0110ff887a"),
        (DataType::new(TypeKind::Enum).with_members(members()), "y", "0000000000000002", "011102"),
        (DataType::new(TypeKind::Set).with_members(members()), "y,x", "0000000000000003", "011103"),
        (DataType::varbinary(9), "a\0", "6100ff0000", "0115026100"),
        (DataType::varchar(9), "A中", "9c47fffb40ffce2d0000", "01150441e4b8ad"),
        (
            DataType::varchar(9).with_collation(Collation::Utf8mb4GeneralCi),
            "a b ",
            "4120034220020000",
            "01150461206220",
        ),
        (
            DataType::new(TypeKind::Json),
            "[null,true]",
            "05010700ff0000",
            "01150c5b6e756c6c2c20747275655d",
        ),
    ];
    for (ty, text, golden_key, golden_row) in cases {
        let (value, mut encoded) = (stored(text, &ty), Vec::new());
        row::encode(&mut encoded, [(1, &ty, &value)]);
        assert_eq!(hex::encode(key_of(&value, &ty, KeyPart::default())), golden_key, "{text}");
        assert_eq!(hex::encode(encoded), golden_row, "{text}");
    }
    let descending = KeyPart { nullable: true, descending: true };
    assert_eq!(
        hex::encode(key_of(&Value::Int(1), &DataType::bigint(), descending)),
        "fe7ffffffffffffffe"
    );
    assert_eq!(hex::encode(key_of(&Value::Null, &DataType::bigint(), descending)), "ff");
    assert_eq!(hex::encode(key::keyspace(258, 3)), "0000010200000003");
}

#[test]
fn keys_sort_as_their_values_whatever_follows() {
    let mut rng = samples::rng(1);
    for ty in samples::types() {
        for round in 0..300 {
            let part = KeyPart { nullable: true, descending: round % 2 == 1 };
            let (left, right) = (samples::value(&ty, &mut rng), samples::value(&ty, &mut rng));
            let expected =
                if part.descending { right.compare(&left, &ty) } else { left.compare(&right, &ty) };
            let (left_key, right_key) = (key_of(&left, &ty, part), key_of(&right, &ty, part));
            assert_eq!(left_key.cmp(&right_key), expected, "{ty}: {left:?} and {right:?}");
            assert!(
                expected.is_eq() || !right_key.starts_with(&left_key),
                "{ty}: {left:?} starts {right:?}"
            );

            let mut rest = &left_key[..];
            let decoded = key::decode(&mut rest, &ty, part).unwrap();
            assert!(rest.is_empty());
            if ty.physical() != PhysicalType::Binary || ty.is_binary_string() {
                assert!(
                    decoded.compare(&left, &ty).is_eq(),
                    "{ty}: {left:?} came back as {decoded:?}"
                );
            }
        }
    }
}

#[test]
fn a_prefix_ends_above_all_its_keys() {
    assert_eq!(key::prefix_end(&[1, 2]), [1, 3]);
    assert_eq!(key::prefix_end(&[1, 0xff, 0xff]), [2]);
    assert!(key::prefix_end(&[0xff]).is_empty());
}

#[test]
fn rows_survive_values_and_columns() {
    let mut rng = samples::rng(2);
    let spec = |(ty, position): (DataType, u32)| ColumnSpec {
        id: position * 37 % 101,
        ty,
        default: Value::Null,
    };
    let specs: Vec<_> = samples::types().into_iter().zip(0..).map(spec).collect();
    let (mut gatherer, mut rows) = (RowsToColumns::new(&specs, 0), Vec::new());
    for _ in 0..50 {
        let values: Vec<_> = specs.iter().map(|spec| samples::value(&spec.ty, &mut rng)).collect();
        let mut encoded = Vec::new();
        row::encode(
            &mut encoded,
            specs.iter().zip(&values).map(|(spec, value)| (spec.id, &spec.ty, value)),
        );
        assert_eq!(row::decode(&encoded, &specs).unwrap(), values);
        gatherer.push(&encoded).unwrap();
        rows.push(encoded);
    }
    let arrays = gatherer.finish().unwrap();
    let encoder = ColumnsToRows::new(
        specs.iter().zip(&arrays).map(|(spec, array)| (spec.id, array.as_ref() as &dyn Array)),
    );
    for (position, expected) in rows.iter().enumerate() {
        let mut encoded = Vec::new();
        encoder.encode(position, &mut encoded);
        assert_eq!(&encoded, expected);
    }
}

fn row_of(cells: &[(u32, Cell<'_>)]) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut writer = RowWriter::new(&mut encoded);
    cells.iter().for_each(|(id, cell)| writer.push(*id, *cell));
    encoded
}

#[test]
fn an_absent_column_takes_its_default_and_a_null_does_not() {
    let encoded = row_of(&[(1, Cell::Null(PhysicalType::Int64))]);
    let specs = [1, 2].map(|id| ColumnSpec { id, ty: DataType::bigint(), default: Value::Int(5) });
    assert_eq!(row::decode(&encoded, &specs).unwrap(), [Value::Null, Value::Int(5)]);
}

#[test]
fn replacing_changes_and_adds_cells_and_keeps_the_rest() {
    let old = row_of(&[
        (2, Cell::Int(2)),
        (4, Cell::Bytes(b"four")),
        (6, Cell::Int(6)),
        (8, Cell::Int(8)),
    ]);
    let mut new = Vec::new();
    row::replace(&old, &[(1, Cell::Int(1)), (4, Cell::Bytes(b"4")), (7, Cell::Int(7))], &mut new)
        .unwrap();
    let expected = [
        (1, Cell::Int(1)),
        (2, Cell::Int(2)),
        (4, Cell::Bytes(b"4")),
        (6, Cell::Int(6)),
        (7, Cell::Int(7)),
        (8, Cell::Int(8)),
    ];
    assert_eq!(new, row_of(&expected));
}

fn operand_of(changes: &[(u32, Change)]) -> Vec<u8> {
    let mut encoded = Vec::new();
    operand::encode(&mut encoded, changes.iter().copied());
    encoded
}

fn folded(base: Option<&[u8]>, operands: &[u8]) -> crate::Result<Vec<u8>> {
    let mut row = Vec::new();
    operand::fold(base, operands, &mut row).map(|()| row)
}

#[test]
fn an_operand_keeps_its_bytes_and_folds_by_its_rules() {
    let encoded = operand_of(&[
        (3, Change::Concat { json: b"2", original: Some(b"1") }),
        (1, Change::Set(Cell::UInt(7))),
        (2, Change::IfNew(Cell::Int(1))),
    ]);
    assert_eq!(hex::encode(&encoded), "810e0011070120020235013103350132");

    let row = |number, json| row_of(&[(1, Cell::UInt(7)), (2, Cell::Int(number)), (3, json)]);
    assert_eq!(folded(None, &encoded).unwrap(), row(1, Cell::Bytes(b"2")));
    assert_eq!(folded(None, &encoded.repeat(3)).unwrap(), row(1, Cell::Bytes(b"[2, 2, 2]")));
    let null = row(5, Cell::Null(crate::PhysicalType::Binary));
    assert_eq!(folded(Some(&null), &encoded).unwrap(), row(5, Cell::Bytes(b"2")));

    // The row is older than columns 2 and 3, and column 9 has been dropped since.
    let old = row_of(&[(1, Cell::UInt(0)), (9, Cell::Int(9))]);
    let expected = row_of(&[(1, Cell::UInt(7)), (3, Cell::Bytes(b"[1, 2]")), (9, Cell::Int(9))]);
    assert_eq!(folded(Some(&old), &encoded).unwrap(), expected);
}

#[test]
fn a_malformed_operand_is_an_error() {
    let encoded = operand_of(&[(1, Change::Set(Cell::Bytes(b"abc")))]);
    assert!((1..encoded.len()).all(|cut| folded(None, &encoded[..cut]).is_err()));
    assert!(folded(None, &[0x81, 3, 4, 0x11, 7]).is_err());
    assert!(folded(Some(&encoded), &encoded).is_err());
    assert!(Row::new(&encoded).is_err());
}

#[test]
fn a_cut_row_or_a_newer_format_is_an_error() {
    let encoded = row_of(&[(1, Cell::Bytes(b"abcdef"))]);
    let specs = [ColumnSpec { id: 1, ty: DataType::varchar(9), default: Value::Null }];
    assert!(row::decode(&encoded[..encoded.len() - 1], &specs).is_err());
    assert!(RowsToColumns::new(&specs, 1).push(&encoded[..3]).is_err());
    assert!(Row::new(&[2]).is_err());
}
