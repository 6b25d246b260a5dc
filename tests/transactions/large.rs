//! Statements that are read in segments and spill their writes, at a small scale.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::{behind, numbers};
use crate::support::{Client, Cluster, Node, Topology, error_code, wait_until};

const ROWS: u64 = 3000;

/// Fills `t`, in regions that each make a segment, and gives a session that spills early.
fn prepare(cluster: &Cluster) -> Client {
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, u INT, v INT, UNIQUE (u), KEY (v))");
    client.run("SPLIT TABLE t BETWEEN (0) AND (3000) REGIONS 6");
    client.run(&format!("INSERT INTO t SELECT i, i, 0 FROM {}", numbers(ROWS as usize)));
    client.run("SET copra_query_memory = 65536, copra_transaction_memory = 200000");
    client
}

fn total(client: &mut Client) -> u64 {
    client.value("SELECT SUM(v) FROM t")
}

#[test]
fn a_statement_never_meets_its_own_rows_and_keys_stay_unique() {
    let cluster = Cluster::serve();
    let (mut large, mut reader) = (prepare(&cluster), cluster.connect());
    large.run("BEGIN");
    assert_eq!(large.run("UPDATE t FORCE INDEX (v) SET v = v + 1 WHERE v < 9").affected_rows, ROWS);
    assert_eq!((total(&mut large), total(&mut reader)), (ROWS, 0));
    large.run("SAVEPOINT s");
    assert_eq!(large.run("UPDATE t SET id = id + 3000, v = v + 1").affected_rows, ROWS);
    assert_eq!(large.value::<u64>("SELECT MIN(id) FROM t"), ROWS);
    large.run("ROLLBACK TO s");
    assert_eq!(large.error("UPDATE t SET u = IF(id = 2999, -1, -1 - id)"), 1062);
    let twice = "UPDATE t JOIN (SELECT 1 AS n UNION ALL SELECT 1) two SET v = v + n";
    assert_eq!(large.run(twice).affected_rows, ROWS);
    assert_eq!(large.run("DELETE FROM t WHERE u % 3 > 0").affected_rows, 2000);
    large.run("COMMIT");
    assert_eq!(total(&mut reader), 2000);

    // Without a transaction, inserted keys are checked only as they spill.
    let copy = "INSERT INTO t SELECT id + 1, u + 1, v FROM t";
    for (last, key) in
        [("(1, -1, 0)", "'1' for key 't.PRIMARY'"), ("(-1, 2997, 0)", "'2997' for key 't.u'")]
    {
        let error = large.try_run(&format!("{copy} UNION ALL VALUES ROW{last}")).unwrap_err();
        assert!(error.to_string().contains(key), "{error}");
    }
    assert_eq!(large.run(copy).affected_rows, 1000);
    large.run("ADMIN CHECK TABLE t");

    large.run("CREATE TABLE numbered (n INT AUTO_INCREMENT PRIMARY KEY, id INT)");
    large.run("INSERT INTO numbered (id) SELECT id FROM t");
    assert_eq!(reader.rows("SELECT COUNT(DISTINCT id), MAX(n) FROM numbered"), [["2000", "2000"]]);

    large.run("CREATE TABLE merged (k INT NOT NULL, j JSON) WITH (uniquemode=true) ORDER BY (k)");
    large.run("BEGIN; INSERT INTO merged SELECT id % 3, JSON_ARRAY(id) FROM t ORDER BY id");
    let folded = "SELECT JSON_LENGTH(j), j->'$[0]', j->'$[999]' FROM merged ORDER BY k";
    let expected = [["1000", "0", "2997"], ["1000", "1", "2998"]];
    assert_eq!(large.rows(folded), expected);
    large.run("COMMIT");
    assert_eq!(reader.rows(folded), expected);
}

#[test]
fn rows_that_change_under_a_statement_are_taken_at_their_newest() {
    let cluster = Cluster::serve();
    let (mut large, mut other) = (prepare(&cluster), cluster.connect());
    let filter = "UPDATE t SET v = v + 1 WHERE u >= 0";
    let join = "UPDATE t JOIN t same USING (id) SET t.v = same.v + 1 WHERE t.u >= 0";
    for (sql, id, rows) in [(filter, 2900, ROWS - 2), (join, 2800, ROWS - 4)] {
        let before = total(&mut other);
        other.run(&format!(
            "BEGIN; UPDATE t SET v = v + 100 WHERE id = {id}; \
             UPDATE t SET u = -id WHERE id = {id} + 1; UPDATE t SET u = NULL WHERE id = {id} + 2"
        ));
        assert_eq!(behind(&mut large, sql, &mut other, "COMMIT"), Ok(rows));
        assert_eq!(total(&mut other), before + 100 + rows);
    }

    // A steady writer cannot starve it.
    let (before, is_done) = (total(&mut other), AtomicBool::new(false));
    let increments = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let ids =
                (0..).map(|n| n * 701 % 2000).take_while(|_| !is_done.load(Ordering::Relaxed));
            ids.map(|id| {
                other.run(&format!("UPDATE t SET v = v + 1 WHERE id = {id}")).affected_rows
            })
            .sum::<u64>()
        });
        let outcome = large.try_run(join);
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap().affected_rows + writer.join().unwrap()
    });
    assert_eq!(total(&mut other), before + increments);
    other.run("ADMIN CHECK TABLE t");
}

#[test]
fn an_old_snapshot_shows_each_row_once_after_a_spill() {
    let cluster = Cluster::serve();
    let (mut large, mut other) = (prepare(&cluster), cluster.connect());
    large.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
    other.run("UPDATE t SET v = 5 WHERE id = 7");
    large.run("UPDATE t SET v = v + 1");
    assert_eq!(large.column::<u32>("SELECT v FROM t FORCE INDEX (v) WHERE v IN (0, 5, 6)"), [6]);
}

#[test]
fn a_kill_in_the_middle_leaves_all_or_none() {
    let kills: [(Cluster, &[Node]); 2] = [
        (Cluster::serve(), &[Node::Serve]),
        (Cluster::start(Topology::default()), &[Node::Sql(0), Node::Kv(0), Node::Kv(1)]),
    ];
    for (cluster, nodes) in kills {
        drop(prepare(&cluster));
        let mut committed = 0;
        for &node in nodes {
            let (mut large, mut blocker) = (cluster.connect(), cluster.connect());
            large.run("SET copra_query_memory = 65536, copra_transaction_memory = 200000");
            blocker.run("BEGIN; SELECT * FROM t WHERE id = 2999 FOR UPDATE");
            let outcome = thread::scope(|scope| {
                let update = scope.spawn(|| large.try_run("UPDATE t SET v = v + 1"));
                // By the time that it has locked this row, it has spilled the first.
                wait_until("the update to get far", || {
                    cluster
                        .connect()
                        .try_run("SELECT * FROM t WHERE id = 2400 FOR SHARE NOWAIT")
                        .is_err()
                });
                cluster.kill(node);
                drop(blocker);
                cluster.restart_all();
                update.join().unwrap()
            });
            let mut checker = cluster.connect();
            let found: u64 = checker.value("SELECT DISTINCT v FROM t");
            match outcome.map_err(|error| error_code(&error)) {
                Ok(_) => assert_eq!(found, committed + 1),
                Err(Some(9002)) => assert!(found - committed <= 1),
                Err(_) => assert_eq!(found, committed),
            }
            assert_eq!(checker.run("UPDATE t SET v = v + 1").affected_rows, ROWS);
            committed = found + 1;
        }
        cluster.connect().run("ADMIN CHECK TABLE t");
    }
}
