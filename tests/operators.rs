//! What operators hold, spill and ship, as EXPLAIN ANALYZE counts it, and what sessions wait for.

use std::thread;

use crate::execution::fill;
use crate::support::{Client, Cluster};

/// The cell in `column` of the first operator whose name has `operator` in it.
fn analyzed(client: &mut Client, sql: &str, operator: &str, column: &str) -> String {
    let plan = client.run(&format!("EXPLAIN ANALYZE {sql}"));
    let column = plan.columns.iter().position(|name| name == column).unwrap();
    let row = plan.rows.iter().find(|row| row[0].contains(operator));
    row.unwrap_or_else(|| panic!("no {operator} in {plan:#?}"))[column].clone()
}

#[test]
fn operators_go_to_disk_only_past_the_budget_and_joins_filter_their_scans() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, k INT)");
    fill(&mut client, "t", 20_000, |id| format!("{id}, {}", id * 7 % 20_000));
    let join = "SELECT COUNT(*) FROM t a JOIN t b ON a.k = b.k";
    let queries = [
        ("Sort", "SELECT id FROM t ORDER BY k"),
        ("HashAgg", "SELECT COUNT(DISTINCT id) FROM t GROUP BY k"),
        ("HashJoin", join),
    ];
    for (operator, sql) in queries {
        client.run("SET copra_query_memory = DEFAULT");
        assert!(analyzed(&mut client, sql, operator, "disk").starts_with('0'), "{sql}");
        client.run("SET copra_query_memory = 65536");
        let disk = analyzed(&mut client, sql, operator, "disk");
        assert!(disk.starts_with(|digit| ('1'..='9').contains(&digit)), "{sql}: {disk}");
        assert_eq!(analyzed(&mut client, sql, operator, "actRows"), "20000");
    }
    let distinct = "SELECT COUNT(DISTINCT k) FROM t";
    assert!(!analyzed(&mut client, distinct, "Agg", "disk").starts_with('0'));
    let narrow = format!("{join} WHERE a.id < 10");
    assert_eq!(analyzed(&mut client, &narrow, "(Probe)", "actRows"), "10");
}

#[test]
fn ordered_operators_hold_one_stretch_of_their_input() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (k INT, id INT, PRIMARY KEY (k, id))");
    fill(&mut client, "t", 20_000, |id| format!("{}, {id}", id / 3));
    client.run("SPLIT TABLE t BETWEEN (0) AND (6667) REGIONS 20");
    for (operator, sql, rows) in [
        ("MergeJoin", "SELECT a.id, b.id FROM t a JOIN t b ON a.k = b.k", "59998"),
        ("StreamAgg", "SELECT k, COUNT(DISTINCT id) FROM t GROUP BY k", "6667"),
        ("Window", "SELECT SUM(id) OVER (PARTITION BY k) FROM t", "20000"),
    ] {
        assert_eq!(analyzed(&mut client, sql, operator, "actRows"), rows);
        // The table takes 320 KB.
        let memory = analyzed(&mut client, sql, operator, "memory");
        let kilobytes = memory.strip_suffix(" KB").map(|number| number.parse::<f64>().unwrap());
        assert!(memory.ends_with("Bytes") || kilobytes.unwrap() < 40.0, "{sql}: {memory}");
    }
}

#[test]
fn an_offset_is_counted_off_inside_the_kv_nodes() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, k INT, n INT, KEY (k))");
    fill(&mut client, "t", 5000, |id| format!("{id}, {}, 0", 5000 - id));
    client.run("SPLIT TABLE t BETWEEN (0) AND (5000) REGIONS 10");
    client.run("SPLIT TABLE t INDEX k BETWEEN (0) AND (5000) REGIONS 7");
    client.run("ADMIN FLUSH TABLE t; DELETE FROM t WHERE id BETWEEN 100 AND 199");
    for (rest, skipped, ids) in [
        ("ORDER BY id LIMIT 4398, 3", 4398, &[4498, 4499, 4500][..]),
        ("ORDER BY id DESC LIMIT 4799, 3", 4799, &[200, 99, 98]),
        ("WHERE id % 2 = 1 ORDER BY id LIMIT 2000, 2", 2000, &[4101, 4103]),
        ("FORCE INDEX (k) ORDER BY k LIMIT 4000, 2", 4000, &[999, 998]),
        ("ORDER BY id LIMIT 4899, 5", 4899, &[4999]),
        ("ORDER BY id LIMIT 9000, 5", 4900, &[]),
    ] {
        let sql = format!("SELECT id + n FROM t {rest}");
        assert_eq!(client.column::<u32>(&sql), ids, "{sql}");
        let shipped: usize = analyzed(&mut client, &sql, "Reader", "actRows").parse().unwrap();
        assert!(shipped <= 2 * ids.len(), "{sql} shipped {shipped} rows");
        let info = analyzed(&mut client, &sql, "Reader", "execution info");
        assert!(info.ends_with(&format!("rows skipped:{skipped}")), "{sql}: {info}");
    }
    let page = "UPDATE t SET n = 1 WHERE id IN (SELECT id FROM (SELECT id FROM t ORDER BY id LIMIT 4500, 10) p)";
    assert_eq!(analyzed(&mut client, page, "Reader", "actRows"), "10");
    assert_eq!(
        client.column::<u32>("SELECT id FROM t WHERE n = 1 ORDER BY id"),
        Vec::from_iter(4600..4610)
    );
}

#[test]
fn a_named_lock_has_one_holder_and_ends_with_its_session() {
    let cluster = Cluster::serve();
    let (mut holder, mut other) = (cluster.connect(), cluster.connect());
    assert_eq!(holder.value::<u8>("SELECT GET_LOCK('migrate', 0)"), 1);
    holder.run("BEGIN; ROLLBACK");
    let tries =
        "SELECT GET_LOCK('migrate', 0.01), IS_FREE_LOCK('migrate'), RELEASE_LOCK('migrate')";
    assert_eq!(other.run(tries).rows, [["0", "0", "0"]]);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| other.value::<u8>("SELECT GET_LOCK('migrate', -1)"));
        drop(holder);
        assert_eq!(waiter.join().unwrap(), 1);
    });
}
