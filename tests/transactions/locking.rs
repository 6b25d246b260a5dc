//! Locking reads, deadlocks and the kinds of transaction.

use std::collections::BTreeSet;
use std::thread;

use super::{behind, gets_through, numbers, two_sql_nodes};
use crate::support::{Client, Cluster, error_code};

fn is_locked(client: &mut Client, table: &str, id: u32) -> bool {
    let probe = client.try_run(&format!("SELECT * FROM {table} WHERE id = {id} FOR UPDATE NOWAIT"));
    probe.inspect_err(|error| assert_eq!(error_code(error), Some(3572))).is_err()
}

fn locked_ids(client: &mut Client, table: &str) -> Vec<u32> {
    (1..=5).filter(|&id| is_locked(client, table, id)).collect()
}

#[test]
fn a_locking_clause_locks_only_what_it_says() {
    let cluster = Cluster::serve();
    let [mut a, mut b, mut probe] = [(); 3].map(|()| cluster.connect());
    a.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE u LIKE t");
    a.run("INSERT INTO t VALUES (1, 50), (2, 40), (3, 30), (4, 20), (5, 10)");
    a.run("INSERT INTO u SELECT * FROM t; CREATE VIEW high AS SELECT v FROM t WHERE v > 35");

    a.run("BEGIN; SELECT * FROM t JOIN u USING (id) WHERE id < 3 FOR UPDATE OF u");
    assert_eq!([locked_ids(&mut probe, "t"), locked_ids(&mut probe, "u")], [vec![], vec![1, 2]]);
    a.run("BEGIN; SELECT * FROM high FOR UPDATE");
    assert_eq!(locked_ids(&mut probe, "t"), [1, 2]);
    assert_eq!(b.error("SELECT * FROM t FOR SHARE NOWAIT"), 3572);

    b.run("BEGIN");
    assert_eq!(
        b.column::<u32>("SELECT id FROM t ORDER BY v DESC LIMIT 2 FOR UPDATE SKIP LOCKED"),
        [3, 4]
    );
    a.run("ROLLBACK");
    assert_eq!(locked_ids(&mut probe, "t"), [3, 4]);
    assert_eq!(a.column::<u32>("SELECT id FROM t WHERE id IN (2, 3) FOR SHARE SKIP LOCKED"), [2]);
    assert_eq!(
        a.value::<u32>("SELECT COUNT(*) FROM t JOIN u USING (id) FOR UPDATE SKIP LOCKED"),
        3
    );
    assert_eq!(b.value::<u32>("SELECT COUNT(*) FROM t FOR UPDATE SKIP LOCKED"), 5);

    // Shared locks coexist, keep writers out, and can be upgraded.
    b.run("BEGIN; SELECT * FROM t WHERE v = 50 LOCK IN SHARE MODE");
    a.run("BEGIN; SELECT * FROM t WHERE id = 1 FOR SHARE NOWAIT");
    assert_eq!(locked_ids(&mut probe, "t"), [1]);
    assert_eq!(behind(&mut a, "UPDATE t SET v = 0 WHERE id = 1", &mut b, "COMMIT"), Ok(1));

    // A timeout undoes only its statement.
    b.run("BEGIN; UPDATE t SET v = 1 WHERE id = 5");
    assert!(!gets_through(&mut b, "UPDATE t SET v = 2"));
    b.run("COMMIT");
    a.run("COMMIT");
    assert_eq!(probe.column::<i32>("SELECT v FROM t ORDER BY id"), [0, 40, 30, 20, 1]);
}

#[test]
fn a_transaction_is_of_the_kind_asked_for() {
    let cluster = Cluster::serve();
    let (mut a, mut b) = (cluster.connect(), cluster.connect());
    a.run("CREATE TABLE t (id INT PRIMARY KEY)");
    for (begin, id, seen) in [("START TRANSACTION WITH CONSISTENT SNAPSHOT", 1, 0), ("BEGIN", 2, 2)]
    {
        a.run(begin);
        b.run(&format!("INSERT INTO t VALUES ({id})"));
        assert_eq!(a.value::<u32>("SELECT COUNT(*) FROM t"), seen);
    }
    a.run("START TRANSACTION READ ONLY; SELECT * FROM t FOR SHARE");
    assert_eq!(a.error("DELETE FROM t"), 1792);
    assert_eq!(a.error("SELECT * FROM t FOR UPDATE"), 1792);
    assert_eq!(b.error("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"), 1235);
    assert_eq!(b.error("SET GLOBAL transaction_isolation = 'serializable'"), 1235);
}

#[test]
fn sixteen_workers_take_each_job_once() {
    const JOBS: usize = 240;
    let cluster = two_sql_nodes();
    let mut admin = cluster.connect();
    admin.run("CREATE TABLE jobs (id INT PRIMARY KEY, runs INT NOT NULL DEFAULT 0, KEY (runs))");
    admin.run(&format!("INSERT INTO jobs (id) SELECT i FROM {}", numbers(JOBS)));
    admin.run("SPLIT TABLE jobs BY (80), (160)");
    let work = |worker: usize| {
        let (mut client, mut taken) = (cluster.connect_to(worker % 2), Vec::new());
        let count = 1 + worker % 3;
        loop {
            let jobs: Vec<usize> = client.column(&format!(
                "BEGIN; SELECT id FROM jobs WHERE runs = 0 ORDER BY id LIMIT {count} FOR UPDATE SKIP LOCKED"
            ));
            for id in &jobs {
                client.run(&format!("UPDATE jobs SET runs = runs + 1 WHERE id = {id}"));
            }
            client.run("COMMIT");
            if jobs.is_empty() {
                return taken;
            }
            taken.extend(jobs);
        }
    };
    let mut taken: Vec<usize> = thread::scope(|scope| {
        let workers: Vec<_> = (0..16).map(|worker| scope.spawn(move || work(worker))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..JOBS));
    assert_eq!(admin.value::<usize>("SELECT COUNT(*) FROM jobs WHERE runs = 1"), JOBS);
}

#[test]
fn a_deadlock_across_nodes_has_one_victim() {
    let cluster = two_sql_nodes();
    let mut clients = [0, 1, 0].map(|node| cluster.connect_to(node));
    clients[0].run("CREATE TABLE t (id INT PRIMARY KEY, v INT); SPLIT TABLE t BY (1), (2)");
    clients[0].run("INSERT INTO t VALUES (0, 0), (1, 0), (2, 0)");
    let victims = |clients: &mut [Client], wanted: fn(usize) -> usize| {
        let cross = |client: &mut Client, id| {
            let error = client.try_run(&format!("UPDATE t SET v = v + 1 WHERE id = {id}")).err();
            client.run("COMMIT");
            error.map(|error| error_code(&error).unwrap())
        };
        thread::scope(|scope| {
            let rivals = clients.iter_mut().enumerate();
            let rivals: Vec<_> =
                rivals.map(|(n, client)| scope.spawn(move || cross(client, wanted(n)))).collect();
            rivals.into_iter().filter_map(|rival| rival.join().unwrap()).collect::<Vec<_>>()
        })
    };
    for (id, client) in clients.iter_mut().enumerate() {
        client.run(&format!("BEGIN; UPDATE t SET v = v + 1 WHERE id = {id}"));
    }
    assert_eq!(victims(&mut clients, |n| (n + 1) % 3), [1213]);
    assert_eq!(clients[0].value::<u32>("SELECT SUM(v) FROM t"), 4);

    // Two holders of a shared lock both ask to upgrade it.
    for client in &mut clients[..2] {
        client.run("BEGIN; SELECT * FROM t WHERE id = 0 FOR SHARE");
    }
    assert_eq!(victims(&mut clients[..2], |_| 0), [1213]);
    assert_eq!(clients[0].value::<u32>("SELECT SUM(v) FROM t"), 5);
}

#[test]
fn an_explicit_id_inside_another_nodes_reserve_is_stepped_over() {
    let cluster = two_sql_nodes();
    let (mut busy, mut other) = (cluster.connect_to(0), cluster.connect_to(1));
    busy.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT)");
    let inserts = [
        "INSERT INTO t (v) VALUES (2)",
        "BEGIN; INSERT INTO t (v) VALUES (2); COMMIT",
        "INSERT IGNORE INTO t (v) VALUES (2)",
        "REPLACE INTO t (v) VALUES (2)",
        "INSERT INTO t (v) VALUES (2) ON DUPLICATE KEY UPDATE v = 3",
    ];
    for insert in inserts {
        // Only a node that keeps inserting reserves ahead. The other then sees the counter jump.
        let next = std::iter::repeat_with(|| {
            let last: u64 = busy.value("INSERT INTO t (v) VALUES (0); SELECT LAST_INSERT_ID()");
            let definition = &other.rows("SHOW CREATE TABLE t")[0][1];
            (!definition.contains(&format!("AUTO_INCREMENT={} ", last + 1))).then_some(last + 1)
        });
        let next = next.take(2000).flatten().next().expect("the node never reserved ahead");
        other.run(&format!("INSERT INTO t VALUES ({next}, 1)"));
        busy.run(insert);
        assert!(busy.value::<u64>("SELECT LAST_INSERT_ID()") > next, "{insert}");
    }
    let counts = "SELECT CONCAT(v, ':', COUNT(*)) FROM t WHERE v > 0 GROUP BY v";
    assert_eq!(
        BTreeSet::from_iter(busy.column::<String>(counts)),
        ["1:5", "2:5"].map(String::from).into()
    );
}
