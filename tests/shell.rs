//! `copra sql` with scripts. `clients/test_terminal.py` tries it on a terminal.

use std::process::Command;

use crate::cli::{assert_fails, finish};
use crate::support::{Cluster, copra};

fn shell(cluster: &Cluster) -> Command {
    let mut command = copra();
    command.args(["sql", "--addr", &cluster.grpc_addr(0).to_string()]);
    command
}

#[track_caller]
fn output(cluster: &Cluster, flags: &[&str], script: impl AsRef<[u8]>) -> String {
    let finished = finish(shell(cluster).args(flags), script);
    assert_eq!(finished.code, Some(0), "{finished:#?}");
    finished.stdout
}

#[test]
fn a_script_stops_at_the_first_error() {
    let cluster = Cluster::serve();
    let script = "\
        create table t (id int primary key,\n name text); -- it's a comment;\n\
        insert into t values (1, '张三;'), (20, null);\n\
        insert into t values (1, 'again');\n\
        insert into t values (3, 'never');\n";
    let finished = finish(&mut shell(&cluster), script);
    assert_eq!(finished.code, Some(1));
    assert!(finished.stderr.contains("line 4: ERROR 1062 (23000)"), "{finished:#?}");

    let finished = finish(shell(&cluster).args(["-e", "begin; delete from t"]), "");
    assert!(finished.stderr.contains("rolled back"), "{finished:#?}");

    let finished = finish(shell(&cluster).args(["-e", "select * from t order by id"]), "");
    let expected = "\
+----+-------+
| id | name  |
+----+-------+
|  1 | 张三; |
| 20 | NULL  |
+----+-------+
2 rows in set
";
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(0), expected));
    assert_fails(shell(&cluster).args(["-D", "absent", "-e", "select 1"]), "ERROR 1049");

    let wrong_port = cluster.mysql_addr(0).to_string();
    assert_fails(copra().args(["sql", "--addr", &wrong_port, "-e", "select 1"]), "gRPC address");
}

#[test]
fn each_format_keeps_text_as_text() {
    let cluster = Cluster::serve();
    let query = r#"select -1.50 as n, '=1+1' as `@s`, 'a,"b"\n' as `@s`, '' as e, null as z,
        x'41ff' as b, cast('[1]' as json) as j, concat(char(27 using utf8mb4), '[2J') as c"#;
    let csv = "n,'@s,'@s,e,z,b,j,c\n-1.50,'=1+1,\"a,\"\"b\"\"\n\",\"\",,0x41FF,[1],\x1B[2J\n";
    assert_eq!(output(&cluster, &["--format", "csv"], format!("do 0; {query}")), csv);

    let json = output(&cluster, &[], format!("\\format json\n{query}"));
    let expected = serde_json::json!([{
        "n": -1.5, "@s": "=1+1", "@s_3": "a,\"b\"\n", "e": "", "z": null, "b": "0x41FF", "j": [1],
        "c": "\x1B[2J",
    }]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap(), expected);
    assert_eq!(output(&cluster, &["--format", "json"], "select 1 where false"), "[\n]\n");

    let vertical =
        output(&cluster, &[], "select 1 as 名, concat(char(27 using utf8mb4), 'c') as abc\\G");
    let stars = "*".repeat(27);
    assert_eq!(
        vertical,
        format!("{stars} 1. row {stars}\n 名: 1\nabc: \\u{{1b}}c\n1 row in set\n")
    );
    assert!(output(&cluster, &["--timing"], "do 0").contains(" sec)"));
}

#[test]
fn a_dump_runs_with_its_raw_bytes_delimiters_and_modes() {
    let cluster = Cluster::serve();
    let dump = b"\xEF\xBB\xBF/*M!999999\\- enable the sandbox mode */\r\n\
        /*!40101 SET NAMES utf8mb4 */;\r\n\
        create table t (id int primary key, b blob);\r\n\
        DELIMITER ;;\r\n\
        insert into t values (1, _binary '\xFF\\';\r\n\x80');;\r\n\
        DELIMITER ;\r\n\
        set sql_mode = 'NO_BACKSLASH_ESCAPES'; insert into t values (2, '\\'); insert into t values (3, '')";
    output(&cluster, &[], dump);
    let stored = cluster.connect().column::<String>("select hex(b) from t order by id");
    assert_eq!(stored, ["FF273B0D0A80", "5C", ""]);

    let utf16: Vec<u8> =
        "\u{FEFF}select '张' as s".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(output(&cluster, &["--format", "csv"], utf16), "s\n张\n");
}

#[test]
fn a_script_can_run_other_scripts_and_load_files() {
    let cluster = Cluster::serve();
    let dir = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(dir.path().join(name), text).unwrap();
    write("it's.tsv", "1\n2\n");
    write("load.sql", "create table t (id int);\nload data local infile 'it''s.tsv' into table t;");
    write("self.sql", "source self.sql");
    let run = |sql: &str| {
        let mut command = shell(&cluster);
        command.current_dir(dir.path()).args(["-e", sql]);
        command
    };
    let loaded = finish(&mut run("source load.sql"), "");
    assert!(loaded.stdout.contains("Records: 2  Deleted: 0"), "{loaded:#?}");
    assert_fails(&mut run("\nsource load.sql"), "line 2: load.sql: line 1: ERROR 1050");
    assert_fails(&mut run("source self.sql"), "nested too deeply");
    assert_fails(&mut run("load data local infile 'absent' into table t"), "cannot read absent");
    // The shell sends only a file that it can see the statement name.
    assert_fails(&mut run("load data local infile 'load' '.sql' into table t"), "does not name");
    assert_eq!(cluster.connect().value::<u32>("select count(*) from t"), 2);
}
