//! The MySQL protocol through the `mysql` crate.

use mysql::consts::{CapabilityFlags, ColumnFlags, ColumnType};
use mysql::prelude::Queryable;
use mysql::{Row, Value};

use crate::support::{Client, Cluster, error_code, wait_for};

#[test]
fn every_type_survives_a_prepared_statement() {
    let text = |text: &str| Value::from(text);
    let cases = [
        ("tinyint", Value::Int(-128)),
        ("tinyint unsigned", Value::Int(255)),
        ("smallint", Value::Int(-32_768)),
        ("mediumint", Value::Int(-8_388_608)),
        ("int unsigned", Value::Int(u32::MAX.into())),
        ("bigint", Value::Int(i64::MIN)),
        ("bigint unsigned", Value::UInt(u64::MAX)),
        ("float", Value::Float(1.25)),
        ("double", Value::Double(0.1)),
        ("decimal(50,3)", text("-12345678901234567890123456789012345678901.250")),
        ("varchar(10)", text("张三")),
        ("blob", Value::Bytes(vec![0, 0xFF, 0xFB])),
        ("date", Value::Date(2024, 2, 29, 0, 0, 0, 0)),
        ("datetime", Value::Date(9999, 12, 31, 23, 59, 59, 0)),
        ("timestamp(6)", Value::Date(2024, 2, 29, 1, 2, 3, 4)),
        ("time(6)", Value::Time(true, 34, 22, 59, 58, 7)),
        ("time", Value::Time(false, 0, 0, 0, 0, 0)),
        ("year", Value::Int(2155)),
        ("enum('a','b')", text("b")),
        ("json", text("{\"k\": [1, null]}")),
    ];
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("set time_zone = '+08:00'");
    let columns: Vec<String> =
        cases.iter().enumerate().map(|(i, (ty, _))| format!("c{i} {ty}")).collect();
    client
        .run(&format!("create table t (id int auto_increment primary key, {})", columns.join(",")));

    let full: Vec<Value> = cases.into_iter().map(|(_, value)| value).collect();
    let with_nulls = |parity: usize| {
        let or_null =
            |(i, value): (usize, &Value)| if i % 2 == parity { Value::NULL } else { value.clone() };
        full.iter().enumerate().map(or_null).collect()
    };
    let rows: [Vec<Value>; 3] = [full.clone(), with_nulls(0), with_nulls(1)];
    let insert = format!("insert into t values (null{})", ", ?".repeat(full.len()));
    for (id, row) in (1..).zip(&rows) {
        client.conn.exec_drop(&insert, row.clone()).unwrap();
        assert_eq!(client.conn.last_insert_id(), id);
        // A point read and a scan give their rows to the protocol in different forms.
        for select in ["select * from t where id = ?", "select * from t where id + 0 = ?"] {
            let found: Row = client.conn.exec_first(select, (id,)).unwrap().unwrap();
            assert_eq!(found.unwrap()[1..], row[..], "{select}");
        }
    }
}

#[test]
fn columns_are_described_even_without_rows() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run(
        "create table t (id int unsigned primary key, s varchar(20), d decimal(12,3), b blob)",
    );
    let select = "select id as n, s, d, b, 7/2 from t as x";
    let prepared = client.conn.prep(select).unwrap();
    let queried = client.conn.query_iter(select).unwrap().columns().as_ref().to_vec();
    for columns in [&queried[..], &prepared.columns()[..]] {
        let id = &columns[0];
        let names =
            [id.schema_str(), id.table_str(), id.org_table_str(), id.name_str(), id.org_name_str()];
        assert_eq!(names, ["test", "x", "t", "n", "id"]);
        let flags =
            ColumnFlags::PRI_KEY_FLAG | ColumnFlags::NOT_NULL_FLAG | ColumnFlags::UNSIGNED_FLAG;
        assert!(id.flags().contains(flags));

        let shape = |i: usize| {
            (columns[i].column_type(), columns[i].column_length(), columns[i].decimals())
        };
        assert_eq!(shape(1), (ColumnType::MYSQL_TYPE_VAR_STRING, 80, 0));
        assert_eq!(shape(2), (ColumnType::MYSQL_TYPE_NEWDECIMAL, 14, 3));
        assert_eq!((shape(3).0, columns[3].character_set()), (ColumnType::MYSQL_TYPE_BLOB, 63));
        assert_eq!(columns[4].name_str(), "7/2");
    }
    assert_eq!(error_code(&client.conn.prep("select * from absent").unwrap_err()), Some(1146));
}

#[test]
fn payloads_over_16_mib_pass_both_ways() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    // With its length prefix, the first makes a row that exactly fills a frame.
    for length in [0xFF_FFFF - 4, 0x100_0005] {
        let value = "x".repeat(length);
        let echoed: String =
            client.conn.query_first(format!("select '{value}' as v")).unwrap().unwrap();
        assert!(echoed == value, "{length} bytes came back as {}", echoed.len());
    }
    // The driver sends a parameter this large as long data.
    let length = client.conn.exec_first("select length(?)", (vec![0xFF_u8; 0x100_0005],));
    assert_eq!(length.unwrap(), Some(0x100_0005));
}

#[test]
fn several_statements_run_until_one_fails() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int primary key)");
    let script =
        "insert into t values (1); select 1; insert into t values (1); insert into t values (2)";
    assert_eq!(client.error(script), 1062);
    assert_eq!(client.column::<i32>("do 0; select id from t"), [1]);
}

#[test]
fn affected_rows_follow_the_clients_choice() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int primary key, n int); insert into t values (1, 0), (2, 1)");
    assert_eq!(client.run("update t set n = 1").affected_rows, 1);

    let options = Client::options(cluster.mysql_addr(0));
    let mut client =
        Client::open(options.additional_capabilities(CapabilityFlags::CLIENT_FOUND_ROWS)).unwrap();
    assert_eq!(client.run("update test.t set n = 1").affected_rows, 2);
}

#[test]
fn resetting_or_changing_user_rolls_back_and_forgets() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int primary key)");
    for change_user in [false, true] {
        client.run("set @kept = 1; begin; insert into t values (1)");
        match change_user {
            true => client.conn.change_user(Default::default()).unwrap(),
            false => client.conn.reset().unwrap(),
        }
        assert_eq!(
            client.rows("select @kept, count(*), database() from t"),
            [["NULL", "0", "test"]]
        );
    }
}

#[test]
fn connections_past_the_limit_are_refused_until_one_leaves() {
    let cluster = Cluster::serve_with(&["--max-connections", "2"]);
    let (first, _second) = (cluster.connect(), cluster.connect());
    assert_eq!(cluster.try_connect_to(0).err().as_ref().and_then(error_code), Some(1040));
    drop(first);
    wait_for("a vacancy", || cluster.try_connect_to(0).ok());
}
