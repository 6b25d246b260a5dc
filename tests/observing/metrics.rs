//! The metrics follow what happens, and are the ones that the rules and the manual name.

use std::collections::BTreeSet;

use mysql::prelude::Queryable;
use regex::Regex;

use super::scrape;
use crate::support::{Cluster, Node, wait_until};

const RULES: &str = include_str!("../../deploy/prometheus/alerts.yml");
const MANUAL: &str = include_str!("../../docs/observing.md");

#[test]
#[cfg(target_os = "linux")]
fn the_rules_and_the_manual_name_the_metrics_that_are_exported() {
    let cluster = Cluster::serve();
    cluster.connect().run("set global gc_life_time = '1s'");
    wait_until("the safe point to move", || {
        scrape(&cluster, Node::Serve).contains_key("copra_cluster_safe_point_age_seconds")
    });
    let series = scrape(&cluster, Node::Serve);
    let name = Regex::new(r"\b(copra|process)_[a-z_]+").unwrap();
    let names = |text: &str| -> BTreeSet<String> {
        name.find_iter(text).map(|found| found.as_str().to_owned()).collect()
    };
    let exported: BTreeSet<_> = series.keys().flat_map(|key| names(key)).collect();

    let rules: Vec<_> = RULES.lines().filter(|line| line.contains("expr: ")).collect();
    assert_eq!(rules.len(), RULES.matches("- alert: ").count());
    let selector = Regex::new(r#"(\w+)\{(\w+)=~?"([^"]+)"\}"#).unwrap();
    for rule in rules {
        assert!(names(rule).is_subset(&exported), "{rule}");
        for (_, [metric, label, values]) in selector.captures_iter(rule).map(|c| c.extract()) {
            for value in values.split('|').filter(|_| label != "job") {
                let wanted = format!("{metric}{{{label}=\"{value}\"}}");
                assert!(series.contains_key(&wanted), "{wanted}");
            }
        }
    }

    let part = Regex::new("_(bucket|sum|count)$").unwrap();
    let exported: BTreeSet<_> = exported.iter().map(|name| part.replace(name, "").into()).collect();
    let table = MANUAL.split("\n## ").find(|section| section.starts_with("Metrics")).unwrap();
    assert_eq!(names(table), exported);
}

#[test]
fn statements_transactions_and_storage_are_counted() {
    let cluster = Cluster::serve_with(&["--row-store-budget", "64KiB"]);
    let (mut a, mut b) = (cluster.connect(), cluster.connect());
    a.run("create table t (id int primary key, v text)");
    let before = scrape(&cluster, Node::Serve);
    a.run("insert into t values (1, ''), (2, ''); begin; update t set v = 'a' where id = 1");
    assert_eq!(b.error("select * from t where id = 1 for update nowait"), 3572);
    a.run("commit; begin; delete from t where id = 2; rollback");
    assert_eq!([b.error("insert into t values (1, '')"), b.error("selec")], [1062, 1064]);
    b.conn.exec_drop("select v from t where id = ?", (2,)).unwrap();
    b.run("select sleep(0.03)");

    let after = scrape(&cluster, Node::Serve);
    let rise = |series: &str| after[series] - before.get(series).unwrap_or(&0.0);
    let kinds =
        ["select", "insert", "update", "delete", "begin", "commit", "rollback", "ddl", "other"];
    let by_kind =
        |name| kinds.map(|kind| rise(&format!("copra_sql_{name}{{kind=\"{kind}\"}}")) as u8);
    assert_eq!(by_kind("statements_total"), [3, 2, 1, 1, 2, 1, 1, 0, 1]);
    assert_eq!(by_kind("statement_seconds_count"), by_kind("statements_total"));
    assert_eq!(by_kind("failed_statements_total"), [1, 1, 0, 0, 0, 0, 0, 0, 1]);
    for (series, expected) in [
        (r#"copra_sql_errors_total{code="1062"}"#, 1.0),
        (r#"copra_sql_conflicts_total{reason="nowait"}"#, 1.0),
        (r#"copra_sql_statement_seconds_bucket{le="+Inf",kind="select"}"#, 3.0),
        ("copra_sql_transactions_total", 5.0),
        ("copra_sql_commits_total", 2.0),
    ] {
        assert_eq!(rise(series), expected, "{series}");
    }
    assert!(rise(r#"copra_sql_statement_seconds_bucket{le="0.025",kind="select"}"#) <= 2.0);
    assert!(rise(r#"copra_sql_statement_seconds_sum{kind="select"}"#) >= 0.03);
    assert!(rise(r#"copra_raft_sync_seconds_count{log="kv"}"#) >= 2.0);
    assert!(after["copra_sql_connections"] >= 2.0);

    // Each write overfills the budget, so that the next may have to wait for a flush.
    let mut id = 2;
    wait_until("a write to be held back", || {
        let writes = (0..4).map(|_| {
            id += 1;
            format!("insert into t values ({id}, repeat('x', 60000)), (-{id}, repeat('y', 60000));")
        });
        a.run(&writes.collect::<String>());
        scrape(&cluster, Node::Serve)["copra_kv_write_delay_seconds_count"] > 0.0
    });
    a.run("vacuum full t");
    let stored = scrape(&cluster, Node::Serve);
    for name in ["flush_seconds_count", "compaction_seconds_count", "runs", "run_bytes", "leaders"]
    {
        assert!(stored[&format!("copra_kv_{name}")] > 0.0, "{name}");
    }

    assert!(cluster.terminate(Node::Serve).success());
    cluster.set_flags(Node::Serve, &["--disk-reserve", "1000000000GiB"]);
    cluster.restart(Node::Serve);
    wait_until("the disk to count as full", || {
        scrape(&cluster, Node::Serve).get(r#"copra_cluster_kv_nodes{state="disk_full"}"#)
            == Some(&1.0)
    });
    cluster.connect().error("insert into t values (0, '')");
    assert!(
        scrape(&cluster, Node::Serve)[r#"copra_kv_refused_writes_total{reason="disk_full"}"#]
            >= 1.0
    );
}
