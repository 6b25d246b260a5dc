//! Sessions and schema changes, seen from several connections and two SQL nodes.

use std::collections::BTreeSet;
use std::thread;

use mysql::prelude::Queryable;

use crate::support::{Client, Cluster, Topology, error_code, wait_for, wait_until};

fn two_sql_nodes() -> Cluster {
    Cluster::start(Topology { sql_nodes: 2, ..Topology::default() })
}

/// Fills `t (id, v)` with the ids 1 to `2^doublings`.
fn fill(client: &mut Client, doublings: u32) {
    client.run("INSERT INTO t (id, v) VALUES (1, 1)");
    for rows in (0..doublings).map(|power| 1 << power) {
        client.run(&format!("INSERT INTO t (id, v) SELECT id + {rows}, v + {rows} FROM t"));
    }
}

#[test]
fn each_node_sees_the_others_changes_at_once() {
    let cluster = two_sql_nodes();
    let (mut a, mut b) = (cluster.connect_to(0), cluster.connect_to(1));
    for round in 0..4 {
        a.run("CREATE TABLE t (id INT PRIMARY KEY)");
        b.run("INSERT INTO t VALUES (1)");
        let point_read = b.conn.prep("SELECT * FROM t WHERE id = ?").unwrap();
        a.run(&format!("ALTER TABLE t ADD v INT DEFAULT {round}"));
        assert_eq!(b.conn.exec_first(&point_read, (1,)).unwrap(), Some((1, round)));
        a.run("TRUNCATE t");
        assert!(b.rows("SELECT * FROM t WHERE id = 1").is_empty());
        a.run("DROP TABLE t");
        assert_eq!(b.error("SELECT * FROM t WHERE id = 1"), 1146);
        std::mem::swap(&mut a, &mut b);
    }

    // Also inside a transaction, and for variables.
    b.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
    a.run("CREATE TABLE late (id INT PRIMARY KEY)");
    b.run("INSERT INTO late VALUES (1)");
    b.run("COMMIT");
    a.run("SET GLOBAL time_zone = '+03:00'");
    assert_eq!(cluster.connect_to(1).value::<String>("SELECT @@time_zone"), "+03:00");
    assert_eq!(b.value::<String>("SELECT @@time_zone"), "SYSTEM");

    // Of two nodes that race for a name, one wins.
    let created = thread::scope(|scope| {
        let create = |client: &mut Client| client.try_run("CREATE TABLE contested (id INT)").err();
        let racers = [&mut a, &mut b].map(|client| scope.spawn(move || create(client)));
        racers.map(|racer| racer.join().unwrap().as_ref().and_then(error_code))
    });
    assert_eq!(BTreeSet::from(created), BTreeSet::from([None, Some(1050)]));
}

#[test]
fn a_schema_change_waits_for_an_open_transaction_and_then_fences_it() {
    let cluster = two_sql_nodes();
    let (mut writer, mut changer) = (cluster.connect_to(0), cluster.connect_to(1));
    writer.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");

    let mut probe = cluster.connect_to(0);
    probe.run("SET lock_wait_timeout = 1");
    writer.run("BEGIN");
    writer.run("INSERT INTO t VALUES (1, 1)");
    thread::scope(|scope| {
        scope.spawn(|| changer.run("CREATE INDEX by_v ON t (v)"));
        wait_until("new writers to be held back", || {
            probe.try_run("DELETE FROM t WHERE id = 0").is_err()
        });
        writer.run("INSERT INTO t VALUES (2, 2)");
        writer.run("COMMIT");
    });
    assert_eq!(probe.column::<i32>("SELECT v FROM t FORCE INDEX (by_v) ORDER BY v"), [1, 2]);

    // A rename waits too, so a rotated table gains no row afterwards.
    writer.run("BEGIN");
    writer.run("SELECT * FROM t WHERE id = 1 FOR UPDATE");
    let rotated_rows = thread::scope(|scope| {
        let rotation = scope.spawn(|| {
            changer.run("RENAME TABLE t TO rotated");
            changer.value::<u64>("SELECT COUNT(*) FROM rotated")
        });
        wait_until("new writers to be held back", || {
            probe.try_run("DELETE FROM t WHERE id = 0").is_err()
        });
        writer.run("DELETE FROM t WHERE id = 1; COMMIT");
        rotation.join().unwrap()
    });
    assert_eq!(rotated_rows, 1);
    changer.run("RENAME TABLE rotated TO t");

    // This one outstays the change, so its row would go to a table that is gone.
    writer.run("BEGIN");
    writer.run("INSERT INTO t VALUES (3, 3)");
    changer.run("TRUNCATE t");
    assert_eq!(writer.error("COMMIT"), 1213);
    assert_eq!(probe.value::<u64>("SELECT COUNT(*) FROM t"), 0);
}

#[test]
fn auto_increment_is_unique_across_nodes_and_consecutive_in_a_statement() {
    let cluster = two_sql_nodes();
    let mut clients = [cluster.connect_to(0), cluster.connect_to(1)];
    clients[0].run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, batch INT)");
    (0..4).for_each(|turn| drop(clients[turn % 2].run("INSERT INTO t (batch) VALUES (0)")));
    assert_eq!(clients[0].column::<u64>("SELECT id FROM t ORDER BY id"), [1, 2, 3, 4]);

    thread::scope(|scope| {
        for (node, client) in clients.iter_mut().enumerate() {
            scope.spawn(move || {
                for batch in (1..=120).map(|batch| batch * 2 + node) {
                    client.run(&format!(
                        "INSERT INTO t (batch) VALUES ({batch}), ({batch}), ({batch})"
                    ));
                }
            });
        }
    });
    let spans = "SELECT MAX(id) - MIN(id) FROM t WHERE batch > 0 GROUP BY batch";
    assert_eq!(clients[0].column::<u64>(spans), [2; 240]);
}

#[test]
fn the_catalog_outlives_a_restart_and_test_is_made_only_once() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE DATABASE kept");
    client.run(
        "CREATE TABLE kept.t (id INT AUTO_INCREMENT KEY, v DECIMAL(50, 2) DEFAULT 1.5, KEY (v))",
    );
    client.run("CREATE VIEW kept.v AS SELECT id FROM kept.t");
    client.run("INSERT INTO kept.t VALUES (), ()");
    client.run("ANALYZE TABLE kept.t");
    let definition = client.rows("SHOW CREATE TABLE kept.t");
    client.run("DROP DATABASE test");

    cluster.kill_all();
    cluster.nodes().into_iter().for_each(|node| cluster.restart(node));
    let options = || Client::options(cluster.mysql_addr(0)).db_name(Some("kept"));
    let mut client = wait_for("the restart", || Client::open(options()).ok());
    assert_eq!(client.column::<String>("SHOW DATABASES"), ["information_schema", "kept", "mysql"]);
    assert_eq!(client.rows("SHOW CREATE TABLE t"), definition);
    client.run("INSERT INTO t VALUES ()");
    assert_eq!(client.column::<u64>("SELECT id FROM v ORDER BY id"), [1, 2, 3]);
}

#[test]
fn transactions_end_with_their_connection_or_in_a_deadlock() {
    let cluster = Cluster::serve();
    let (mut a, mut b) = (cluster.connect(), cluster.connect());
    a.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    fill(&mut a, 1);

    let mut leaver = cluster.connect();
    leaver.run("BEGIN; UPDATE t SET v = 100");
    drop(leaver);
    assert_eq!(a.run("UPDATE t SET v = 0 WHERE v < 100").affected_rows, 2);

    a.run("BEGIN; UPDATE t SET v = v + 1 WHERE id = 1");
    b.run("BEGIN; UPDATE t SET v = v + 1 WHERE id = 2");
    let errors = thread::scope(|scope| {
        let cross = |client: &mut Client, id| {
            let error = client.try_run(&format!("UPDATE t SET v = v + 1 WHERE id = {id}")).err();
            client.run("COMMIT");
            error.as_ref().and_then(error_code)
        };
        let rivals =
            [(&mut a, 2), (&mut b, 1)].map(|(client, id)| scope.spawn(move || cross(client, id)));
        rivals.map(|rival| rival.join().unwrap())
    });
    assert_eq!(BTreeSet::from(errors), BTreeSet::from([None, Some(1213)]));
    // The victim's first update went with it, though it then sent COMMIT.
    assert_eq!(a.column::<i32>("SELECT v FROM t ORDER BY id"), [1, 1]);
}

#[test]
fn large_tables_get_statistics_and_long_queries_can_be_stopped() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    fill(&mut client, 11);
    wait_until("the table to be analysed", || client.rows("SHOW INDEX FROM t")[0][6] == "2048");

    client.run("SET max_execution_time = 50");
    assert_eq!(client.error("SELECT SUM(a.v + b.v + c.v + d.v) FROM t a, t b, t c, t d"), 3024);
    assert_eq!(client.column::<String>("SHOW ERRORS"), ["Error"]);

    let mut sleeper = cluster.connect();
    let id: u32 = sleeper.value("SELECT CONNECTION_ID()");
    thread::scope(|scope| {
        let slept = scope.spawn(|| sleeper.error("SELECT SLEEP(1000) FROM t"));
        wait_until("the query to be killed", || {
            client.run(&format!("KILL QUERY {id}"));
            slept.is_finished()
        });
        assert_eq!(slept.join().unwrap(), 1317);
    });
    assert_eq!(sleeper.value::<u64>("SELECT COUNT(*) FROM t"), 2048);
    client.run(&format!("KILL {id}"));
    assert!(sleeper.try_run("SELECT 1").is_err());
    assert_eq!(client.error("KILL 4000000000"), 1094);
}

#[test]
fn regions_are_split_and_shown_by_key() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id BIGINT PRIMARY KEY, v INT, KEY by_v (v))");
    assert_eq!(client.run("SPLIT TABLE t BETWEEN (0) AND (400) REGIONS 4").affected_rows, 3);
    assert_eq!(client.run("SPLIT TABLE t BY (100), (-5)").affected_rows, 1);
    client.run("SPLIT TABLE t INDEX by_v BY (7)");
    let starts: Vec<_> =
        client.rows("SHOW TABLE t REGIONS").into_iter().map(|row| row[1].clone()).collect();
    assert_eq!(
        starts,
        ["", "t_256_r_-5", "t_256_r_100", "t_256_r_200", "t_256_r_300", "t_256_i_1_7"]
    );

    assert_eq!(client.error("SPLIT TABLE t BETWEEN (9) AND (1) REGIONS 2"), 1210);
    assert_eq!(client.error("SPLIT TABLE t BETWEEN (1) AND (9) REGIONS 0"), 1210);
    assert_eq!(client.error("SPLIT TABLE t BY (1, 2)"), 1210);
    assert_eq!(client.error("SPLIT TABLE t BY ('many')"), 1366);
    assert_eq!(client.error("SPLIT TABLE t BY (NULL)"), 1048);
}
