//! The slow-query log and the statement summaries.

use std::fs;

use mysql::Conn;
use mysql::prelude::Queryable;
use serde_json::Value;

use crate::cli::finish;
use crate::support::{Client, Cluster, Process, copra};

const SLOW: &str = "information_schema.copra_slow_queries";
const SUMMARIES: &str = "information_schema.copra_statements";

#[test]
fn a_slow_query_is_kept_with_its_plan_and_summed_up_with_its_like() {
    let cluster = Cluster::serve();
    let (mut client, mut watcher) = (cluster.connect(), cluster.connect());
    assert_eq!(client.rows("select @@slow_query_log, @@long_query_time"), [["1", "1.000000"]]);
    assert_eq!(client.error("set slow_query_log = off"), 1229);
    assert_eq!(client.error("set long_query_time = 'soon'"), 1232);
    watcher.run("set long_query_time = 1e9");
    assert_eq!(
        watcher.rows("show variables like 'long_q%'"),
        [["long_query_time", "31536000.000000"]]
    );
    client.run("set long_query_time = 3600; create table t (id int primary key, v int)");
    client.run("insert into t values (1, 10), (2, 20), (3, 30)");

    client.run("select v from t where id = 1; SELECT v  FROM t WHERE id=2 /* again */");
    client.conn.exec_drop("select v from t where id = ?", (7,)).unwrap();
    client.run("prepare s from 'select v from t where id = ?'; set @id = 3; execute s using @id");
    assert_eq!(client.error("insert into t values (1, -1), (9, null)"), 1062);
    let summaries = format!(
        "select digest_text, user, db, kind, executions, errors, row_count,
                max_us between avg_us and total_us, last_seen between first_seen and now()
         from {SUMMARIES} where executions > 1 and digest_text like '% t %' order by 1"
    );
    assert_eq!(
        watcher.rows(&summaries),
        [
            ["insert into t values (...)", "root", "test", "insert", "2", "1", "3", "1", "1"],
            ["select v from t where id = ?", "root", "test", "select", "4", "0", "3", "1", "1"],
        ]
    );
    assert_eq!(
        watcher.value::<u32>(&format!("select count(*) from {SLOW} where sql_text like '% t %'")),
        0
    );

    client.run("set long_query_time = 0.02; select sleep(0.02), id from t where v > 10");
    let newest = format!(
        "select sql_text, s.row_count, error_number, time_us >= 20000, digest_text, plan
         from {SLOW} s left join {SUMMARIES} using (digest) order by id desc limit 1"
    );
    let row = watcher.rows(&newest).remove(0);
    let (text, digest) =
        ("select sleep(0.02), id from t where v > 10", "select sleep(?), id from t where v > ?");
    assert_eq!(row[..5], [text, "2", "NULL", "1", digest]);
    let explained = watcher.rows(&format!("explain {text}"));
    assert_eq!(row[5].lines().count(), explained.len());
    for (line, operator) in row[5].lines().zip(&explained) {
        assert!(line.starts_with(&format!("{}  {}", operator[0], operator[2])), "{line}");
    }
    assert!(row[5].contains("cop[kv]") && row[5].contains("table:t"), "{}", row[5]);

    client.run("set long_query_time = 0");
    assert_eq!(client.error("insert into t values (1, 1)"), 1062);
    let row = watcher.rows(&newest).remove(0);
    assert!(row[2] == "1062" && row[5].starts_with("Insert_"), "{row:?}");

    // A cached plan shows the values of the execution that was slow.
    for bound in [11, 12, 13] {
        client.run(&format!("select id from t where v > {bound}"));
    }
    assert!(watcher.rows(&newest)[0][5].contains("13)"));

    let branches = vec!["select id from t"; 200].join(" union all ");
    client.run(&format!("{branches} where v in ({}0)", "1, ".repeat(5000)));
    let row = watcher.rows(&newest).remove(0);
    assert!(row[0].len() <= 8192 && row[5].lines().count() == 100, "{}", row[5]);
    client.run(&"do 1;".repeat(300));
    let ring = format!("select count(*), max(id) - min(id), max(id) from {SLOW}");
    let full = watcher.rows(&ring);
    assert_eq!(full[0][..2], ["256", "255"]);

    watcher.run("set global slow_query_log = off");
    assert_eq!(client.value::<u8>("select @@slow_query_log"), 0);
    assert_eq!(watcher.rows(&ring), full);
}

#[test]
fn json_logs_and_the_tables_hide_passwords_and_other_users() {
    let dir = tempfile::tempdir().unwrap();
    let log = dir.path().join("log");
    let serve = || {
        let mut command = copra();
        command.args(["serve", "--mysql-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"]);
        command.args(["--log-format", "json", "--data-dir"]).arg(dir.path().join("data"));
        command.env_remove("COPRA_LOG");
        command
    };
    let server = Process::start(&mut serve(), &log);
    let mut root = Client::connect(server.addr("mysql")).unwrap();
    root.run(
        "set global long_query_time = 0, session long_query_time = 0;
         create user u identified by 'hunter2';
         create table hidden (id int primary key);
         create view shown as select id from hidden where id > 5;
         grant select on test.shown to u;
         set @s = concat('alter user u identified by ', quote('hunter2'));
         prepare s from @s; execute s;
         prepare s from 'set password for u = ''hunter2'''; execute s",
    );
    assert_eq!(root.error("create usr v identified hunter2"), 1064);
    let two_lines = "select 'a\n\"}'";
    root.run(two_lines);

    let options = Client::options(server.addr("mysql")).prefer_socket(false);
    let conn = Conn::new(options.user(Some("u")).pass(Some("hunter2"))).unwrap();
    let mut user = Client { conn };
    user.run("select * from test.shown");
    let users = |client: &mut Client| {
        [SLOW, SUMMARIES].map(|table| {
            client.value::<String>(&format!(
                "select group_concat(distinct user order by user) from {table}"
            ))
        })
    };
    let plan = format!("select plan from {SLOW} where sql_text = 'select * from test.shown'");
    assert_eq!(users(&mut user), ["u", "u"]);
    assert_eq!(user.value::<String>(&plan), "NULL", "it shows what the view reads");
    root.run("grant process on *.* to u");
    assert_eq!(users(&mut user), ["root,u", "root,u"]);
    assert!(user.value::<String>(&plan).contains("table:hidden"));

    let tables =
        [SLOW, SUMMARIES].map(|table| root.rows(&format!("select * from {table}")).concat());
    let second = finish(&mut serve(), "");
    assert!(server.terminate().success());
    let log = fs::read_to_string(log).unwrap();
    for text in [tables[0].join(" "), tables[1].join(" "), log.clone()] {
        assert!(text.contains("create user <secret>") && !text.contains("hunter2"), "{text}");
    }
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let event = log.lines().map(parse).collect::<Vec<_>>();
    let event = event.iter().find(|event| event["sql"] == two_lines).unwrap();
    let fields = ["level", "target", "message", "user", "database"].map(|name| event[name].clone());
    assert_eq!(fields, ["INFO", "copra::slow_query", "slow query", "root", "test"]);
    assert!(event["rows"] == 1 && event["seconds"].is_f64() && event["timestamp"].is_string());
    // The directory was locked.
    assert!(
        second.code == Some(1) && parse(second.stderr.trim())["level"] == "ERROR",
        "{second:?}"
    );
}
