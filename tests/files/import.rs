//! `copra import` of CSV and TSV, as people save them.

use std::io::Write;
use std::process::Stdio;

use super::Importer;
use crate::support::wait_until;

const COLUMNS: &str = "order_id int primary key, name varchar(20), price decimal(8,2), day date";
const HEADER: &str = "order_id,name,price,day\n";
const CLEAN: &str =
    "order_id,name,price,day\n1,\"Zoë, \"\"Z\"\"\",1234.50,2024-02-01\n2,\"a\nb\\\",,\n";
const ROWS: [&str; 2] = ["1|Zoë, \"Z\"|1234.50|2024-02-01", "2|a\nb\\|NULL|NULL"];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let mut importer = Importer::new(COLUMNS);
    let delimited = |by: &str| CLEAN.replace(',', by).replace(&format!("ë{by}"), "ë,");
    let line_ends = |end: &str| CLEAN.replace('\n', end).replace(&format!("a{end}b"), "a\nb");
    let marked = format!("\u{FEFF}{CLEAN}");
    let plain = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        marked.clone(),
        line_ends("\r\n"),
        line_ends("\r"),
        line_ends("\n\n,,,\n \n"),
        line_ends(",,\n"),
        delimited(";"),
        delimited("\t"),
        delimited("|"),
        format!("sep=~\r\n{}", delimited("~")),
        format!("Orders, by name\nname\n\n{CLEAN}\x1A"),
        format!("{CLEAN}{HEADER}"),
        CLEAN.replace(HEADER, "Order ID , NAME,\"Price\",Day\n"),
        CLEAN.replace("1234.50", " +1234.500 ").replace("2024-02-01", "2024/2/1 00:00:00"),
        CLEAN.replace("1234.50", "1.2345e3").replace("\n2,", "\n2.0,").replace(",,", ",NULL,\\N"),
    ];
    for contents in plain {
        importer.assert_loads(contents, &[], &ROWS);
    }
    importer.assert_loads(utf16(&marked, u16::to_le_bytes), &[], &ROWS);
    importer.assert_loads(utf16(&marked, u16::to_be_bytes), &[], &ROWS);

    let latin1: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    let flagged: [(Vec<u8>, &[&str]); 7] = [
        (latin1, &["--encoding", "windows-1252"]),
        (utf16(CLEAN, u16::to_le_bytes), &["--encoding", "utf-16le"]),
        (delimited(";").replace("1234.50", "1.234,5").into(), &["--decimal", "comma"]),
        (CLEAN.replace("1234.50", "\"1,234.5\"").into(), &["--decimal", "point"]),
        (CLEAN.replace("2024-02-01", "01/02/2024").into(), &["--date-format", "%d/%m/%Y"]),
        (CLEAN.replace("1234.50", "1234.499").into(), &["--round"]),
        (CLEAN.replace(",,", ",n/a,").into(), &["--null", "n/a"]),
    ];
    for (contents, flags) in flagged {
        importer.assert_refuses(&contents, &[], &["line ", flags[0]]);
        importer.assert_loads(&contents, flags, &ROWS);
    }
}

#[test]
fn a_fault_is_named_with_its_line_and_nothing_is_loaded() {
    let mut importer = Importer::new(COLUMNS);
    let faults = [
        ("3,\"open,1,\n4,b,1,", "quoted field"),
        ("3,\"a\" b,1,", "quoted field"),
        ("3,a", "has 2 fields"),
        ("3,a,b,1,2024-01-01", "need quotes"),
        ("3,a,1,,", "line 2 has 4"),
        (",a,1,", "cannot be NULL"),
        ("3.5,a,1,", "more digits"),
        ("3.000,a,1,", "two ways"),
        ("1.23457E+8,a,1,", "lost digits"),
        ("3,a,$1,", "not a number"),
        ("3,a,1e-3,", "more digits"),
        ("3,a,1,01-02-03", "--date-format"),
        ("3,a,1,2024-01-01 10:00", "time of day"),
        ("3,a,1,2024-02-30", "ERROR 1292"),
        ("3,a name that is far too long,1,", "ERROR 1406"),
        ("99999999999,a,1,", "ERROR 1264"),
        ("1,again,1,", "line 2 and line 6: ERROR 1062"),
    ];
    for (row, cause) in faults {
        for line_end in ["\n", "\r\n"] {
            let contents = format!("{CLEAN}\n{row}\n").replace('\n', line_end);
            importer.assert_refuses(contents, &[], &["line 6:", cause]);
        }
    }

    let files = [
        ("", "empty"),
        ("1,a,1,\n", "no header"),
        ("order_id,colour\n1,red\n", "no column \"colour\""),
        ("order_id,Order ID\n1,1\n", "both"),
        ("name\na\n", "lacks the column order_id"),
        (",order_id\n0,1\n", "no name in the header"),
        ("1,a\norder_id,name\n2,b\n", "--header-line 2"),
        ("order_id;price\n1;1.230\n", "two ways"),
        ("order_id, name\n1, \"a\"\n", "space before a quote"),
        ("PK\x03\x04", "workbook"),
    ];
    for (contents, cause) in files {
        importer.assert_refuses(contents, &[], &[cause]);
    }
    let whole = utf16("\u{FEFF}order_id,name\n1,ab", u16::to_le_bytes);
    importer.assert_refuses(&whole[..whole.len() - 1], &[], &["line 2", "not UTF-16LE"]);
}

#[test]
fn no_number_is_taken_for_a_members_position() {
    let mut importer = Importer::new("e enum('2','1','nan')");
    for number in ["3", "2.0", "1e0", "+1"] {
        importer.assert_refuses(format!("e\n{number}\n"), &[], &["line 2", "not a member"]);
    }
    importer.assert_loads("e\nNaN\n", &[], &["nan"]);
}

#[test]
fn a_row_of_empty_values_is_not_taken_for_a_blank_one() {
    let mut importer = Importer::new("id int auto_increment primary key, s text, t text");
    importer.assert_loads("s,t\n\"\",\"\"\n", &[], &[]);
    importer.assert_loads("s,t\n\"\",\" \"\n,\n", &["--null", "\\N"], &["1|| "]);
    let mut importer = Importer::new("n int");
    importer.assert_loads("n\n\"\"\n\n \n", &[], &["NULL"]);
}

#[test]
fn a_broken_constraint_is_traced_to_its_line() {
    let mut importer = Importer::new(
        "id int primary key check (id < 5000), parent int, s varchar(9) unique, \
         foreign key (parent) references t (id)",
    );
    let rows: String = (2..=300).map(|id| format!("{id},{},\n", id - 1)).collect();
    for (row, cause) in [("5000,1,", "3819"), ("301,999,", "1452"), ("301,1,É", "1062")] {
        let contents = format!("id,parent,s\n1,,e\n{rows}{row}\n302,1,\n");
        importer.assert_refuses(contents, &[], &["line 302: ERROR", cause]);
    }
}

#[test]
fn flags_settle_what_would_be_refused() {
    let mut importer = Importer::new("id int auto_increment primary key, s varchar(9) default 'd'");
    importer.assert_loads(",id,x\n7,0,y\n", &["--skip-unknown-columns"], &["0|d"]);
    importer.assert_loads("a,b\nid,s\n1,x\n", &["--header-line", "2"], &["1|x"]);
    importer.assert_loads("id\ts\n1\t\"a\" b\n", &["--no-quotes"], &["1|\"a\" b"]);
    importer.assert_loads("s:id\n a :1\n", &["--delimiter", ":"], &["1| a "]);
    importer.assert_loads("id,s\n1,\n2,-\n3,\\N\n", &["--null", "-"], &["1|", "2|NULL", "3|\\N"]);
    importer.client.run("insert into t values (1, 'old')");
    importer.assert_loads("id,s\n1,new\n", &["--replace"], &["1|new"]);
}

#[test]
fn every_type_comes_back_from_the_shells_csv() {
    let mut importer = Importer::new(
        "id bigint unsigned primary key, s text, b blob, f double, n decimal(30,10), bits bit(12), \
         y year, at datetime(3), t time(1), j json, e enum('2','1'), flag bool",
    );
    importer.client.run(
        r#"insert into t values
           (18446744073709551615, '=1+1\t"é"\r\n\\N', x'00ff5c0a', -1.5e-300, -12345678901234567890.0123456789,
            2049, 2024, '2024-02-29 01:02:03.456', '-100:00:00.5', '{"a": ["x,y"]}', '1', true),
           (1, '', '', null, null, null, null, null, null, null, null, null)"#,
    );
    let mut export = crate::support::copra();
    export.args(["sql", "--addr", &importer.cluster.grpc_addr(0).to_string(), "--format", "csv"]);
    export.args(["--verbatim", "--null", "\\N", "-e", "select * from t"]);
    let csv = crate::cli::finish(&mut export, "").stdout;
    let rows = importer.take_rows();
    importer.assert_loads(csv, &["--null", "\\N"], &[&rows[0], &rows[1]]);

    let faults =
        [("e", "0"), ("y", "24"), ("t", "5"), ("j", "{"), ("at", "2024-01-01 01:02:03.4567")];
    for (column, value) in faults {
        importer.assert_refuses(format!("id,{column}\n1,{value}\n"), &[], &["line 2", value]);
    }
}

#[test]
fn an_import_that_is_killed_halfway_loads_nothing() {
    let mut importer = Importer::new("id int primary key, s text");
    let mut command = importer.command();
    let mut child = command.arg("/dev/stdin").stdin(Stdio::piped()).spawn().unwrap();
    let rows: String = (1..=3_000).map(|id| format!("{id},{id:01000}\n")).collect();
    child.stdin.as_mut().unwrap().write_all(format!("id,s\n{rows}").as_bytes()).unwrap();
    let loads = "select count(*) from information_schema.processlist where info like 'load data%'";
    wait_until("the load to start", || importer.client.value::<u32>(loads) == 1);
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until("the load to end", || importer.client.value::<u32>(loads) == 0);
    importer.assert_loads("id,s\n1,alone\n", &[], &["1|alone"]);
}
