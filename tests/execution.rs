//! What `.slt` files cannot show of the executors: races between writers, and the text of replies.

use std::thread;

use crate::support::{Client, Cluster, error_code};

const WORKERS: usize = 4;
const ROUNDS: usize = 15;

/// Runs `work` on a connection for each worker at once, and returns their results.
fn race<T: Send>(cluster: &Cluster, work: impl Fn(usize, &mut Client) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let start = |worker| {
            let (work, mut client) = (&work, cluster.connect());
            scope.spawn(move || work(worker, &mut client))
        };
        let workers: Vec<_> = (0..WORKERS).map(start).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

pub fn fill(client: &mut Client, table: &str, rows: usize, row: impl Fn(usize) -> String) {
    let values: Vec<_> = (0..rows).map(|n| format!("({})", row(n))).collect();
    client.run(&format!("INSERT INTO {table} VALUES {}", values.join(",")));
}

#[test]
fn concurrent_increments_all_count_however_the_row_is_found() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, tag INT, n INT, KEY (tag), KEY (n))");
    client.run("INSERT INTO t VALUES (1, 7, 0), (2, 8, 0)");
    let statements: [&str; WORKERS] = [
        "UPDATE t SET n = n + 1 WHERE id = 1",
        "UPDATE t SET n = n + 1 WHERE id < 2",
        "UPDATE t JOIN (SELECT 7 AS tag) wanted USING (tag) SET n = n + 1",
        "INSERT INTO t (id) VALUES (1) ON DUPLICATE KEY UPDATE n = n + 1",
    ];
    race(&cluster, |worker, client| (0..ROUNDS).for_each(|_| drop(client.run(statements[worker]))));
    assert_eq!(client.column::<usize>("SELECT n FROM t ORDER BY id"), [WORKERS * ROUNDS, 0]);
    client.run("ADMIN CHECK TABLE t");
}

#[test]
fn a_statement_that_reads_what_it_overwrites_loses_no_update() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    client.run("INSERT INTO t VALUES (1, 0)");
    let statements = [
        "REPLACE INTO t SELECT id, n + 1 FROM t",
        "INSERT INTO t SELECT id, n + 1 FROM t AS old ON DUPLICATE KEY UPDATE n = VALUES(n)",
    ];
    race(&cluster, |worker, client| {
        (0..ROUNDS).for_each(|_| drop(client.run(statements[worker % 2])))
    });
    assert_eq!(client.value::<usize>("SELECT n FROM t"), WORKERS * ROUNDS);
}

#[test]
fn a_locking_read_sees_what_the_last_holder_inserted() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE ledger (id INT AUTO_INCREMENT PRIMARY KEY, seen INT)");
    client.run("INSERT INTO ledger (seen) VALUES (0)");
    race(&cluster, |_, client| {
        for _ in 0..ROUNDS {
            client.run("BEGIN");
            let seen: usize = client.value("SELECT COUNT(*) FROM ledger FOR UPDATE");
            client.run(&format!("INSERT INTO ledger (seen) VALUES ({seen})"));
            client.run("COMMIT");
        }
    });
    let seen = client.column::<usize>("SELECT seen FROM ledger ORDER BY seen");
    assert_eq!(seen, (0..=WORKERS * ROUNDS).collect::<Vec<_>>());
}

#[test]
fn a_limited_update_that_loses_its_row_takes_the_next() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE jobs (id INT PRIMARY KEY, owner INT)");
    fill(&mut client, "jobs", WORKERS * ROUNDS, |id| format!("{id}, NULL"));
    race(&cluster, |worker, client| {
        let claim =
            format!("UPDATE jobs SET owner = {worker} WHERE owner IS NULL ORDER BY id LIMIT 1");
        (0..ROUNDS).for_each(|_| assert_eq!(client.run(&claim).affected_rows, 1));
    });
    assert_eq!(
        client.column::<usize>("SELECT COUNT(*) FROM jobs GROUP BY owner"),
        [ROUNDS; WORKERS]
    );
}

#[test]
fn one_of_the_racing_inserts_gets_a_unique_key() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE names (id INT AUTO_INCREMENT PRIMARY KEY, name INT, UNIQUE (name))");
    let wins = race(&cluster, |worker, client| {
        // Half of the workers lock the key, and the others leave the check to the commit.
        client.run(&format!("SET autocommit = {}", worker % 2));
        let wins = (0..ROUNDS).filter(|name| {
            let outcome = client.try_run(&format!("INSERT INTO names (name) VALUES ({name})"));
            client.run("COMMIT");
            outcome.inspect_err(|error| assert_eq!(error_code(error), Some(1062))).is_ok()
        });
        wins.count()
    });
    assert_eq!(wins.iter().sum::<usize>(), ROUNDS);
    assert_eq!(client.value::<usize>("SELECT COUNT(*) FROM names"), ROUNDS);
    client.run("ADMIN CHECK TABLE names");
}

#[test]
fn a_long_insert_gets_consecutive_ids_while_others_insert() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, worker INT)");
    race(&cluster, |worker, client| fill(client, "t (worker)", 5000, |_| worker.to_string()));
    let spans = client.column::<usize>("SELECT MAX(id) - MIN(id) FROM t GROUP BY worker");
    assert_eq!(spans, [4999; WORKERS]);
}

#[test]
fn replies_are_worded_as_mysql_words_them() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (a INT, b VARCHAR(9), c VARCHAR(9), PRIMARY KEY (a, b), UNIQUE KEY c (c(2)))");
    for (sql, info) in [
        ("INSERT INTO t VALUES (1, 'x', 'one')", ""),
        (
            "INSERT INTO t VALUES (2, 'x', 'two'), (3, 'x', NULL)",
            "Records: 2  Duplicates: 0  Warnings: 0",
        ),
        (
            "INSERT IGNORE INTO t VALUES (2, 'x', NULL), (4, 'x', NULL)",
            "Records: 2  Duplicates: 1  Warnings: 1",
        ),
        ("REPLACE INTO t SELECT 4, 'x', 'four'", "Records: 1  Duplicates: 1  Warnings: 0"),
        ("UPDATE t SET c = NULL WHERE a > 2", "Rows matched: 2  Changed: 1  Warnings: 0"),
    ] {
        assert_eq!(client.run(sql).info, info, "{sql}");
    }
    for autocommit in [1, 0] {
        client.run(&format!("SET autocommit = {autocommit}"));
        for (rows, message) in [
            ("(9, 'x', NULL), (1, 'X', NULL)", "Duplicate entry '1-X' for key 't.PRIMARY'"),
            ("(9, 'x', NULL), (8, 'x', 'TWIN')", "Duplicate entry 'TW' for key 't.c'"),
        ] {
            let error = client.try_run(&format!("INSERT INTO t VALUES {rows}")).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}
