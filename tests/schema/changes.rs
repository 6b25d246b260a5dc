//! ALTER TABLE and CREATE TABLE beside writers on two SQL nodes, and when their own node dies.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use super::{fill, is_doing, two_sql_nodes};
use crate::support::{Client, Cluster, Node, error_code, wait_until};

/// Runs `change` while four clients on two nodes run the statements that `next` makes up. Those may
/// fail with the `tolerated` errors, and inside a transaction with 1213.
fn under_writes(
    cluster: &Cluster,
    tolerated: &[u16],
    next: impl Fn(&mut ChaCha8Rng) -> String + Sync,
    change: impl FnOnce(),
) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (done, writes) = (AtomicBool::new(false), AtomicU64::new(0));
    let write = |seed: usize| {
        let mut client = cluster.connect_to(seed % 2);
        let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
        while !done.load(Ordering::Relaxed) {
            let statement = next(&mut rng);
            let sql = if seed < 2 { statement } else { format!("BEGIN; {statement}; COMMIT") };
            if let Err(error) = client.try_run(&sql) {
                let is_expected = |code| code == 1213 || tolerated.contains(&code);
                assert!(error_code(&error).is_some_and(is_expected), "{sql}: {error}");
                client.run("ROLLBACK");
            }
            writes.fetch_add(1, Ordering::Relaxed);
        }
    };
    thread::scope(|scope| {
        let _finish = Finish(&done);
        (0..4).for_each(|seed| drop(scope.spawn(move || write(seed))));
        wait_until("the writers to start", || writes.load(Ordering::Relaxed) > 8);
        change();
    });
}

fn definition(client: &mut Client) -> String {
    client.rows("SHOW CREATE TABLE t").remove(0).remove(1)
}

#[test]
fn indexes_added_and_dropped_under_writes_match_the_rows() {
    let cluster = two_sql_nodes();
    let mut admin = cluster.connect();
    admin.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT DEFAULT 0)");
    fill(&mut admin, 11);
    let next_value = AtomicU64::new(10_000);
    let next = |rng: &mut ChaCha8Rng| {
        let (id, value) = (rng.random_range(1..2200), next_value.fetch_add(1, Ordering::Relaxed));
        match rng.random_range(0..3) {
            0 => format!("DELETE FROM t WHERE id = {id}"),
            1 => format!("UPDATE t SET v = {value}, w = w + 1 WHERE id = {id}"),
            _ => format!("INSERT IGNORE INTO t (id, v) VALUES ({id}, {value})"),
        }
    };
    under_writes(&cluster, &[], next, || {
        for change in [
            "CREATE UNIQUE INDEX by_v ON t (v)",
            "ALTER TABLE t ADD INDEX by_w (w DESC, v), ADD extra INT DEFAULT 7",
            "DROP INDEX by_v ON t",
            "ALTER TABLE t MODIFY w DECIMAL(12, 2) DEFAULT 0, ADD CHECK (w >= 0)",
            "ALTER TABLE t ADD UNIQUE by_v (v), DROP extra",
        ] {
            admin.run(change);
            admin.run("ADMIN CHECK TABLE t");
        }
    });
    admin.run("ADMIN CHECK TABLE t");
}

#[test]
fn no_duplicate_or_orphan_gets_past_a_constraint_that_is_being_added() {
    let cluster = two_sql_nodes();
    let mut admin = cluster.connect();
    admin.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE p (id INT PRIMARY KEY)");
    fill(&mut admin, 10);
    admin.run("INSERT INTO p SELECT id FROM t");
    // Row 2000 comes and goes with the value of row 1, and so does the parent of both.
    let next = |rng: &mut ChaCha8Rng| {
        let statements = [
            "INSERT IGNORE INTO t VALUES (2000, 1)",
            "DELETE FROM t WHERE id = 2000",
            "DELETE FROM t WHERE id = 2000",
            "DELETE FROM p WHERE id = 1",
            "INSERT IGNORE INTO p VALUES (1)",
            "INSERT IGNORE INTO p VALUES (1)",
        ];
        statements[rng.random_range(0..statements.len())].to_owned()
    };
    under_writes(&cluster, &[1062, 1451], next, || {
        let changes = [
            ("ALTER TABLE t ADD CONSTRAINT fk FOREIGN KEY (v) REFERENCES p (id)", 1452),
            ("CREATE UNIQUE INDEX by_v ON t (v)", 1062),
        ];
        for (change, refusal) in changes {
            let before = definition(&mut admin);
            wait_until("a moment with no violation", || {
                let Err(error) = admin.try_run(change) else { return true };
                assert!(
                    error_code(&error).is_some_and(|code| [refusal, 1022].contains(&code)),
                    "{error}"
                );
                assert_eq!(definition(&mut admin), before);
                false
            });
        }
    });
    admin.run("ADMIN CHECK TABLE t");
    assert_eq!(admin.value::<u32>("SELECT COUNT(*) FROM t IGNORE INDEX (by_v) WHERE v = 1"), 1);
    assert_eq!(admin.value::<u32>("SELECT COUNT(*) FROM p WHERE id = 1"), 1);
}

#[test]
fn a_job_whose_node_is_killed_is_finished_or_undone_by_another() {
    let cluster = two_sql_nodes();
    let mut survivor = cluster.connect_to(0);
    survivor.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, same INT DEFAULT 0)");
    fill(&mut survivor, 14);
    for (change, activity, shown) in [
        ("CREATE UNIQUE INDEX by_v ON t (v)", "indexing", Some("UNIQUE KEY `by_v`")),
        ("ALTER TABLE t MODIFY v VARCHAR(9)", "copying", Some("`v` varchar(9)")),
        ("CREATE UNIQUE INDEX by_same ON t (same)", "indexing", None),
    ] {
        let (before, mut doomed) = (definition(&mut survivor), cluster.connect_to(1));
        thread::scope(|scope| {
            let running = scope.spawn(|| doomed.try_run(change));
            wait_until(activity, || running.is_finished() || is_doing(&mut survivor, activity));
            cluster.kill(Node::Sql(1));
        });
        // Another change waits for the job, however that ends.
        survivor.run("ALTER TABLE t ALTER same SET DEFAULT 0");
        let after = definition(&mut survivor);
        assert!(shown.map_or(after == before, |text| after.contains(text)), "{change}\n{after}");
        survivor.run("ADMIN CHECK TABLE t");
        assert_eq!(survivor.value::<u32>("SELECT COUNT(DISTINCT v) FROM t"), 1 << 14);
        cluster.restart(Node::Sql(1));
    }
    survivor.run("INSERT INTO t (id, v) VALUES (0, 0)");
}

#[test]
fn duplicates_are_found_across_the_bulks_of_a_backfill_and_of_a_copy() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    fill(&mut client, 12);
    // About 25 MiB of entries for each key, and the first and last rows are the same.
    client.run("CREATE TABLE wide (k VARBINARY(3072) NOT NULL)");
    client.run("INSERT INTO wide SELECT RPAD(id % 4095, 3072, 'x') FROM t ORDER BY id");
    assert_eq!(client.error("ALTER TABLE wide ADD UNIQUE (k)"), 1062);
    assert_eq!(client.error("ALTER TABLE wide ADD PRIMARY KEY (k)"), 1062);
    client.run("DELETE FROM wide WHERE k LIKE '1x%' LIMIT 1");
    client.run("ALTER TABLE wide ADD UNIQUE (k); ADMIN CHECK TABLE wide");
}

#[test]
fn private_tables_outlast_the_upkeep_of_other_nodes() {
    let cluster = two_sql_nodes();
    let mut client = cluster.connect();
    client.run("CREATE TEMPORARY TABLE own SELECT 7 AS a");
    // Upkeep runs every second.
    client.run("CREATE TABLE slow SELECT a, SLEEP(3) AS b FROM own");
    assert_eq!(client.rows("SELECT * FROM own JOIN slow USING (a)"), [["7", "0"]]);
}

#[test]
fn a_table_made_from_a_query_appears_whole_or_not_at_all() {
    let cluster = Cluster::serve();
    let (mut maker, mut other) = (cluster.connect(), cluster.connect());
    let slow = "CREATE TABLE made SELECT 1 AS a, SLEEP(600) AS b";
    thread::scope(|scope| {
        scope.spawn(|| assert!(maker.try_run(slow).is_err()));
        let listed =
            "SELECT id FROM information_schema.processlist WHERE info LIKE 'CREATE%' AND time > 0";
        wait_until("the statement to run", || !other.rows(listed).is_empty());
        assert!(other.rows("SHOW TABLES").is_empty());
        cluster.kill(Node::Serve);
    });
    cluster.restart_all();
    let (mut maker, mut other) = (cluster.connect(), cluster.connect());
    assert_eq!(maker.error("SELECT * FROM made"), 1146);
    maker.run(
        "CREATE TABLE made SELECT 1 AS a; CREATE TEMPORARY TABLE made SELECT a + 1 AS a FROM made",
    );
    assert_eq!(maker.value::<u32>("SELECT a FROM made"), 2);
    assert_eq!(other.value::<u32>("SELECT a FROM made"), 1);
}

#[test]
fn a_change_that_waits_for_another_can_be_killed() {
    let cluster = Cluster::serve();
    let (mut admin, mut writer) = (cluster.connect(), cluster.connect());
    admin.run("CREATE TABLE t (id INT PRIMARY KEY)");
    // One change waits for this transaction, and the other for the first.
    writer.run("BEGIN; INSERT INTO t VALUES (1)");
    let add = |name: &str| {
        let added = cluster.connect().try_run(&format!("ALTER TABLE t ADD {name} INT"));
        added.err().map(|error| error_code(&error))
    };
    let mut errors = thread::scope(|scope| {
        let changes = ["a", "b"].map(|name| scope.spawn(move || add(name)));
        let waiting = "SELECT id FROM information_schema.processlist \
                       WHERE state = 'Waiting for table metadata lock' AND time >= 2";
        wait_until("a change to wait", || admin.rows(waiting).len() == 1);
        admin.run(&format!("KILL QUERY ({waiting})"));
        writer.run("ROLLBACK");
        changes.map(|change| change.join().unwrap())
    });
    errors.sort();
    assert_eq!(errors, [None, Some(Some(1317))]);
    assert_eq!(admin.rows("DESCRIBE t").len(), 2);
}

#[test]
fn a_paused_node_does_not_report_as_failed_a_job_that_another_finished() {
    let cluster = two_sql_nodes();
    let (mut survivor, mut paused) = (cluster.connect_to(0), cluster.connect_to(1));
    survivor.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    fill(&mut survivor, 4);
    // The change stores its job, and then waits for this transaction.
    let mut writer = cluster.connect_to(0);
    writer.run("BEGIN; DELETE FROM t WHERE id = 1");
    survivor.run("SET lock_wait_timeout = 1");
    thread::scope(|scope| {
        let change = scope.spawn(|| paused.error("ALTER TABLE t MODIFY v VARCHAR(9), ADD KEY (v)"));
        wait_until("the job", || survivor.try_run("DELETE FROM t WHERE id = 0").is_err());
        cluster.signal(Node::Sql(1), Signal::STOP);
        writer.run("ROLLBACK");
        wait_until("the job to be finished", || definition(&mut survivor).contains("varchar"));
        survivor.run("INSERT INTO t VALUES (0, 'new')");
        cluster.signal(Node::Sql(1), Signal::CONT);
        assert_eq!(change.join().unwrap(), 9002);
    });
    survivor.run("ADMIN CHECK TABLE t");
    assert_eq!(survivor.value::<u32>("SELECT COUNT(DISTINCT v) FROM t"), 17);
}
