//! `copra import` of Parquet.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, DictionaryArray,
    Float64Array, Int64Array, ListArray, RecordBatch, StringArray, TimestampMillisecondArray,
};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::data_type::{FixedLenByteArray, FixedLenByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::Importer;

fn file(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn ids(count: i64) -> (&'static str, ArrayRef) {
    ("ID", Arc::new(Int64Array::from_iter_values(1..=count)))
}

#[test]
fn typed_columns_keep_their_values() {
    let mut importer = Importer::new(
        "id int primary key, s text, kind text, b blob, n decimal(9,3), f double, flag bool, \
         day date, at timestamp(3) null",
    );
    importer.client.run("set time_zone = '+00:00'");
    let kinds: DictionaryArray<Int32Type> = [Some("x"), None].into_iter().collect();
    let decimals = Decimal128Array::from(vec![Some(-1_234), None]);
    let instants = TimestampMillisecondArray::from(vec![Some(86_400_250), None]);
    let contents = file(vec![
        ("at", Arc::new(instants.with_timezone("Asia/Tokyo"))),
        ids(2),
        ("s", Arc::new(StringArray::from(vec!["\\N\t张", ""]))),
        ("kind", Arc::new(kinds)),
        ("b", Arc::new(BinaryArray::from(vec![Some(&b"\xFF\n"[..]), None]))),
        ("n", Arc::new(decimals.with_precision_and_scale(9, 3).unwrap())),
        ("f", Arc::new(Float64Array::from(vec![Some(1e21), None]))),
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), None]))),
        ("day", Arc::new(Date32Array::from(vec![Some(19_782), None]))),
    ]);
    let rows = [
        "1|\\N\t张|x|0xFF0A|-1.234|1e21|1|2024-02-29|1970-01-02 00:00:00.250",
        "2||NULL|NULL|NULL|NULL|NULL|NULL|NULL",
    ];
    importer.assert_loads(&contents, &[], &rows);
    importer.assert_refuses(&contents[..contents.len() - 9], &[], &["damaged or cut short"]);
}

#[test]
fn a_uuid_is_spelled_out_for_a_text_column() {
    let schema = "message m { required fixed_len_byte_array(16) id (UUID); }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let id = FixedLenByteArray::from((0..16).collect::<Vec<u8>>());
    column.typed::<FixedLenByteArrayType>().write_batch(&[id], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let rows = ["00010203-0405-0607-0809-0a0b0c0d0e0f"];
    Importer::new("id char(36)").assert_loads(writer.into_inner().unwrap(), &[], &rows);
}

#[test]
fn a_value_that_does_not_fit_is_named_with_its_row() {
    let mut importer = Importer::new("id int primary key, n tinyint");
    for (last, cause) in [(0.5, "more digits"), (f64::NAN, "not a number"), (300.0, "ERROR 1264")] {
        let values = Float64Array::from_iter_values(std::iter::repeat_n(1.0, 2_999).chain([last]));
        let contents = file(vec![ids(3_000), ("n", Arc::new(values))]);
        importer.assert_refuses(contents, &[], &["row 3000:", cause]);
    }

    let list = || Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]));
    importer.assert_refuses(file(vec![ids(1), ("n", list())]), &[], &["nested"]);
    let other = file(vec![("tags", list()), ids(1)]);
    importer.assert_loads(other, &["--skip-unknown-columns"], &["1|NULL"]);
}
