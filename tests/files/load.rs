//! LOAD DATA LOCAL INFILE, over the MySQL protocol.
//!
//! The answers in `load_cases.txt` are MySQL's. With `COPRA_TEST_MYSQL` naming the socket of one
//! started with `--local-infile`, the first test asks it, and writes its answers into that file.

use std::io::Write;

use mysql::LocalInfileHandler;

use crate::support::{Client, Cluster, error_code};

const CASES: &str = "tests/files/load_cases.txt";
const ANSWER: &str = "\n---\n";

/// Runs LOAD DATA, with `options` after the file's name.
fn load(client: &mut Client, file: Vec<u8>, options: &str) -> Result<String, u16> {
    let handler = LocalInfileHandler::new(move |name, out| {
        assert_eq!(name, b"the file");
        out.write_all(&file)
    });
    client.conn.set_local_infile_handler(Some(handler));
    match client.try_run(&format!("load data local infile 'the file' {options}")) {
        Ok(reply) => Ok(format!("Affected: {}  {}", reply.affected_rows, reply.info)),
        Err(error) => Err(error_code(&error).unwrap_or_else(|| panic!("{options}: {error}"))),
    }
}

fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.bytes());
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next().unwrap()) {
            None => byte,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b'x') => hex::decode([rest.next().unwrap(), rest.next().unwrap()]).unwrap()[0],
            Some(other) => other,
        });
    }
    bytes
}

fn answer(client: &mut Client, case: &str) -> String {
    let part =
        |key: &str| case.lines().find_map(|line| line.strip_prefix(key)).map(str::trim_start);
    client.run(&format!("drop table if exists t; create table t ({})", part("table").unwrap()));
    client.run(part("before").unwrap_or("do 0"));
    let mut lines = match load(client, unescape(part("file").unwrap()), part("load").unwrap()) {
        Ok(info) => {
            let warnings = client.rows("show warnings");
            [info].into_iter().chain(warnings.iter().map(|warning| warning.join(" "))).collect()
        }
        Err(code) => vec![format!("Error {code}")],
    };
    for query in [Some("select * from t"), part("after")].into_iter().flatten() {
        let mut rows: Vec<_> = client.rows(query).iter().map(|row| format!("{row:?}")).collect();
        rows.sort();
        lines.extend(rows);
    }
    lines.join("\n")
}

#[test]
fn files_load_as_they_do_in_mysql() {
    let text = std::fs::read_to_string(CASES).unwrap();
    let cases =
        text.trim_end().split("\n\n").map(|case| case.split_once(ANSWER).unwrap_or((case, "")));
    if let Some(mut mysql) = Client::to_real_mysql() {
        mysql.run("drop database if exists load_cases; create database load_cases; use load_cases");
        let answered =
            cases.map(|(case, _)| format!("{case}{ANSWER}{}\n", answer(&mut mysql, case)));
        return std::fs::write(CASES, answered.collect::<Vec<_>>().join("\n")).unwrap();
    }
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    let mut differences = String::new();
    for (case, expected) in cases {
        let actual = answer(&mut client, case);
        if actual != expected {
            differences += &format!("{case}\n--- MySQL\n{expected}\n--- Copra\n{actual}\n\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn a_load_of_many_chunks_is_one_statement() {
    const ROWS: usize = 12_000;
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int primary key, s varchar(99), key (s))");
    // Small enough that the load spills.
    client.run("set copra_transaction_memory = 262144");
    let file: String = (1..=ROWS).map(|id| format!("{id}\tline\\n{id:080}\n")).collect();
    let count = |client: &mut Client| client.value::<usize>("select count(*) from t");

    for (last_line, code) in [("x\ty\n", 1366), ("1\tagain\n", 1062)] {
        let spoiled = format!("{file}{last_line}").into();
        assert_eq!(load(&mut client, spoiled, "strict into table t"), Err(code));
        assert_eq!(count(&mut client), 0);
    }

    client.run("begin; insert into t values (0, 'kept')");
    assert_eq!(load(&mut client, format!("{file}x\ty").into(), "strict into table t"), Err(1366));
    assert_eq!(count(&mut client), 1);
    let info = load(&mut client, file.into(), "into table t").unwrap();
    assert_eq!(info, "Affected: 12000  Records: 12000  Deleted: 0  Skipped: 0  Warnings: 0");
    assert_eq!(count(&mut cluster.connect()), 0);
    client.run("commit; admin check table t");
    let intact = "select count(*) from t where s = concat('line\n', lpad(id, 80, '0'))";
    assert_eq!(client.value::<usize>(intact), ROWS);
}

#[test]
fn what_is_not_offered_is_refused_and_a_byte_order_mark_is_not_data() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int); create view v as select * from t");
    assert_eq!(client.error("load data infile 'the file' into table t"), 1290);
    let refused = [
        "into table t fields terminated by ''",
        "into table t partition (p)",
        "into table t (@v) set id = (select count(*) from t)",
        "into table v",
    ];
    for options in refused {
        assert_eq!(load(&mut client, "1\n".into(), options), Err(1235), "{options}");
    }
    assert_eq!(load(&mut client, b"\xFF\xFE1\0".into(), "into table t"), Err(1300));
    load(&mut client, "\u{FEFF}7\n".into(), "strict into table t").unwrap();
    assert_eq!(client.value::<i32>("select id from t"), 7);
}

#[test]
fn a_temporary_table_is_loaded_in_place_of_the_one_that_it_hides() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int); create temporary table t (s text, n int)");
    load(&mut client, "a\t1\n".into(), "strict into table t").unwrap();
    assert_eq!(client.rows("select * from t"), [["a", "1"]]);
}

#[test]
fn line_endings_that_the_statement_does_not_expect_are_named() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (s text)");
    assert_eq!(load(&mut client, "a\rb\r".into(), "strict into table t"), Err(1083));
    load(&mut client, "a\r\n".into(), "into table t").unwrap();
    assert!(client.rows("show warnings")[0][2].ends_with(r"LINES TERMINATED BY '\r\n'"));
    assert_eq!(client.value::<String>("select s from t"), "a\r");
}

/// As in MySQL, which also warns that the assignment is deprecated.
#[test]
fn set_can_number_the_rows() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (s text, earlier int, n int); set @n = 0");
    let options = "into table t (s) set earlier = @n, n = (@n := @n + 1)";
    load(&mut client, "a\nb\n".into(), options).unwrap();
    assert_eq!(client.rows("select * from t order by s"), [["a", "0", "1"], ["b", "1", "2"]]);
    assert_eq!(client.value::<u32>("select @n"), 2);
}
