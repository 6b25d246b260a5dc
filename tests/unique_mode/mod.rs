//! Unique mode, update chains and history, seen from several connections.

mod model;

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use crate::support::{Client, Cluster, Node, Topology, error_code, wait_until};
use crate::transactions::{behind, gets_through};

const CREATE: &str = "CREATE TABLE t (k INT NOT NULL, n INT DEFAULT 0, j JSON) \
                      USING MARS3 WITH (uniquemode=true) ORDER BY (k)";

#[test]
fn inserts_wait_only_for_locked_rows_and_merge_in_commit_order() {
    let cluster = Cluster::serve();
    let (a, b) = (&mut cluster.connect(), &mut cluster.connect());
    a.run(CREATE);
    a.run("BEGIN; INSERT INTO t VALUES (1, 1, '[1]'), (2, 1, '[1]')");
    assert!(gets_through(b, "BEGIN; INSERT INTO t VALUES (2, 2, '[2]'), (1, 2, '[2]'); COMMIT"));
    assert!(gets_through(b, "INSERT INTO t VALUES (1, 3, '[3]')"));
    assert_eq!(behind(b, "UPDATE t SET n = n + 10 WHERE k = 1", a, "COMMIT"), Ok(1));
    assert_eq!(a.rows("SELECT n, j FROM t ORDER BY k"), [["11", "[2, 3, 1]"], ["1", "[2, 1]"]]);

    for (lock, insert) in [("UPDATE", "INSERT"), ("SHARE", "BEGIN; INSERT")] {
        a.run(&format!("BEGIN; SELECT * FROM t WHERE k = 2 FOR {lock}"));
        let release =
            if lock == "UPDATE" { "UPDATE t SET j = '[0]' WHERE k = 2; COMMIT" } else { "COMMIT" };
        assert_eq!(
            behind(b, &format!("{insert} INTO t (k, j) VALUES (2, '4')"), a, release),
            Ok(1)
        );
    }
    // An update in the same transaction continues from what others have merged meanwhile.
    a.run("INSERT INTO t VALUES (2, 50, '5')");
    b.run("UPDATE t SET n = n + 1 WHERE n = 50; COMMIT");
    assert_eq!(a.rows("SELECT n, j FROM t WHERE k = 2"), [["51", "[0, 4, 5, 4]"]]);
}

/// Runs `sql` until it is known to have taken effect, or may have. Says which.
fn persist(client: &mut Client, sql: &str) -> bool {
    loop {
        match client.try_run(sql).map_err(|error| (error_code(&error), error)) {
            Ok(_) => return true,
            Err((Some(9002), _)) => return false,
            Err((Some(9001), _)) => {}
            Err((_, error)) => panic!("{sql}\n{error}"),
        }
    }
}

#[test]
fn updates_and_merges_of_one_row_each_count_once_while_it_moves() {
    let cluster = Cluster::start(Topology { sql_nodes: 2, ..Topology::default() });
    let mut admin = cluster.connect();
    admin.run(CREATE);
    admin.run("INSERT INTO t VALUES (50, 0, '[]'), (60, 0, NULL)");
    let (done, stop_at) = (AtomicU32::new(0), AtomicU32::new(u32::MAX));
    let work = |worker: u32| {
        let (mut client, mut certain, mut sent) =
            (cluster.connect_to(worker as usize % 2), Vec::new(), 0);
        while done.fetch_add(1, Ordering::Relaxed) < stop_at.load(Ordering::Relaxed) {
            let mark = worker * 1_000_000 + sent;
            let sql = match worker {
                0 => "UPDATE t SET n = n + 1 WHERE k = 50".into(),
                1 => "UPDATE t SET n = n + 1 WHERE k < 55 AND n >= 0".into(),
                2 => format!("INSERT INTO t (k, j) VALUES (50, '[{mark}]')"),
                _ => format!("INSERT INTO t (k, j) VALUES (50, '[{mark}]'), (60, NULL)"),
            };
            certain.extend(persist(&mut client, &sql).then_some(mark));
            sent += 1;
        }
        (certain, sent)
    };
    let outcomes: Vec<(Vec<u32>, u32)> = thread::scope(|scope| {
        let workers: Vec<_> = (0..4).map(|worker| scope.spawn(move || work(worker))).collect();
        let let_them_work = || {
            let enough = done.load(Ordering::Relaxed) + 20;
            let has_failed = || workers.iter().any(|worker| worker.is_finished());
            wait_until("more writes", || done.load(Ordering::Relaxed) > enough || has_failed());
        };
        let moves = [
            "ADMIN FLUSH TABLE t",
            "SPLIT TABLE t BY (55)",
            "ADMIN COMPACT TABLE t",
            "SPLIT TABLE t BY (50)",
            "VACUUM FULL t",
        ];
        let failures: Vec<_> = moves
            .iter()
            .filter_map(|sql| {
                let_them_work();
                admin.try_run(sql).err()
            })
            .collect();
        // One of the three is the leader.
        for node in (0..3).map(Node::Kv) {
            cluster.kill(node);
            let_them_work();
            cluster.restart(node);
            let_them_work();
        }
        stop_at.store(0, Ordering::Relaxed);
        assert!(failures.is_empty(), "{failures:?}");
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });

    let n: usize = admin.value("SELECT n FROM t WHERE k = 50");
    let (updaters, mergers) = outcomes.split_at(2);
    assert!(n >= updaters.iter().map(|(certain, _)| certain.len()).sum());
    assert!(n <= updaters.iter().map(|(_, sent)| *sent as usize).sum());
    let marks: String = admin.value("SELECT j FROM t WHERE k = 50");
    let marks: Vec<u32> =
        marks.trim_matches(['[', ']']).split(", ").map(|mark| mark.parse().unwrap()).collect();
    for (worker, (certain, _)) in (2..).zip(mergers) {
        let own: Vec<_> = marks.iter().filter(|&mark| mark / 1_000_000 == worker).collect();
        assert!(own.is_sorted_by(|a, b| a < b), "a merge was repeated or reordered: {own:?}");
        assert!(certain.iter().all(|mark| own.contains(&mark)), "a merge was lost: {own:?}");
    }
}

/// A time after everything committed so far, and before anything that follows.
fn moment(client: &mut Client) -> String {
    let mut next_tick = || {
        let now: String = client.value("SELECT NOW(3)");
        wait_until("the clock", || client.value::<u8>(&format!("SELECT NOW(3) > '{now}'")) == 1);
        now
    };
    next_tick();
    format!("AS OF TIMESTAMP '{}'", next_tick())
}

#[test]
fn as_of_reads_the_rows_and_columns_of_its_time() {
    let cluster = Cluster::serve();
    let client = &mut cluster.connect();
    client.run("SET time_zone = '+05:30'");
    let before = moment(client);
    client.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT, KEY (v))");
    client.run("INSERT INTO t VALUES (1, 10, 0), (2, 20, 0)");
    let then = moment(client);
    client.run(
        "UPDATE t SET v = v + 1; DELETE FROM t WHERE id = 2; ALTER TABLE t DROP w; VACUUM FULL t",
    );

    client.run("BEGIN; INSERT INTO t VALUES (3, 30)");
    assert_eq!(
        client.rows(&format!("SELECT * FROM t {then} ORDER BY id")),
        [["1", "10", "0"], ["2", "20", "0"]]
    );
    assert_eq!(client.value::<u32>(&format!("SELECT v FROM t {then} WHERE id = 2")), 20);
    assert_eq!(
        client.rows(&format!("SELECT id, w FROM t {then} FORCE INDEX (v) WHERE v = 10")),
        [["1", "0"]]
    );
    let changes = format!("SELECT t.v - old.v FROM t JOIN t {then} AS old USING (id)");
    assert_eq!(client.value::<u32>(&changes), 1);
    client.run(&format!(
        "INSERT INTO t SELECT id, v FROM t old {then} WHERE id NOT IN (SELECT id FROM t); COMMIT"
    ));
    assert_eq!(client.column::<u32>("SELECT v FROM t ORDER BY id"), [11, 20, 30]);

    for (sql, error) in [
        (format!("SELECT * FROM t {before}"), 1146),
        (format!("SELECT * FROM t {then} FOR UPDATE"), 1235),
        (format!("UPDATE t {then} SET v = 0"), 1288),
        ("SELECT * FROM t AS OF TIMESTAMP NOW() + INTERVAL 1 HOUR".into(), 1210),
        ("SELECT * FROM t AS OF TIMESTAMP NOW() - INTERVAL RAND() SECOND".into(), 1210),
        ("SELECT * FROM t AS OF TIMESTAMP NULL".into(), 1525),
        ("SELECT * FROM t AS OF TIMESTAMP 'yesterday'".into(), 1292),
    ] {
        assert_eq!(client.error(&sql), error, "{sql}");
    }
    client.run("DROP TABLE t");
    let count = format!("SELECT COUNT(*) FROM t {then}");
    assert_eq!(client.value::<u32>(&count), 2);
    assert!(client.rows(&format!("EXPLAIN {count}")).concat().concat().contains("table:t"));
    client.run(&format!("PREPARE s FROM \"{count}\"; CREATE TABLE t AS SELECT * FROM t {then}"));
    assert_eq!(client.value::<u32>("EXECUTE s"), 2);
    assert_eq!(client.rows("SELECT * FROM t ORDER BY id"), [["1", "10", "0"], ["2", "20", "0"]]);
    client.run(&format!("ALTER TABLE t DROP w; CREATE TABLE u AS SELECT * FROM t {then}"));
    assert_eq!(client.column::<u32>("SELECT w FROM u"), [0, 0]);
    client.run("SET GLOBAL gc_life_time = '0s'");
    wait_until("the history to go", || client.try_run(&count).is_err());
    assert_eq!(client.error(&count), 9003);
}
