//! A batch job that is cut off is finished with no page applied twice.

use std::thread;

use super::{fill, is_doing, two_sql_nodes};
use crate::support::{Client, Cluster, Node, error_code, wait_until};

/// The id, status, pages and pages done of the last job.
fn last_job(client: &mut Client) -> Vec<String> {
    client.rows("SHOW BATCH JOBS").pop().map(|row| row[..4].to_vec()).unwrap_or_default()
}

fn rows_changed_once(client: &mut Client) -> u32 {
    client.value("SELECT COUNT(*) FROM t WHERE v = id + 5")
}

#[test]
fn a_job_whose_node_is_killed_is_resumed_on_two_others_at_once() {
    let cluster = two_sql_nodes();
    let (mut survivor, mut doomed) = (cluster.connect_to(0), cluster.connect_to(1));
    survivor.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    fill(&mut survivor, 10);
    let mut blocker = cluster.connect_to(0);
    blocker.run("BEGIN; SELECT * FROM t WHERE id = 1000 FOR UPDATE");
    thread::scope(|scope| {
        let job = "SET @step = 5; BATCH ON id LIMIT 16 UPDATE t SET v = v + @step";
        scope.spawn(|| assert!(doomed.try_run(job).is_err()));
        wait_until("some pages", || rows_changed_once(&mut survivor) >= 64);
        assert!(is_doing(&mut survivor, "batch 1: "));
        cluster.kill(Node::Sql(1));
    });
    blocker.run("COMMIT");
    wait_until("the job to show as cut off", || last_job(&mut survivor)[1] == "interrupted");
    let done: u32 = last_job(&mut survivor)[3].parse().unwrap();
    assert!(done < 64);
    assert_eq!(rows_changed_once(&mut survivor), done * 16);

    cluster.restart(Node::Sql(1));
    thread::scope(|scope| {
        for mut client in [cluster.connect_to(0), cluster.connect_to(1)] {
            scope.spawn(move || {
                assert_eq!(client.rows("RESUME BATCH 1"), [["64", "all succeeded"]])
            });
        }
    });
    assert_eq!(rows_changed_once(&mut survivor), 1024);
    assert_eq!(last_job(&mut survivor), ["1", "finished", "64", "64"]);
}

#[test]
fn a_job_that_fails_or_is_killed_can_be_resumed_or_cancelled() {
    let cluster = Cluster::serve();
    let (mut client, mut other) = (cluster.connect(), cluster.connect());
    client
        .run("CREATE TABLE t (id INT PRIMARY KEY, v INT, CONSTRAINT c CHECK (id <> 10 OR v = 10))");
    fill(&mut client, 4);
    client.run("SET batch_concurrency = 1");
    assert_eq!(client.error("BATCH LIMIT 4 UPDATE t SET v = v + 5"), 3819);
    assert_eq!(last_job(&mut client), ["1", "failed", "4", "2"]);
    client.run("ALTER TABLE t DROP CHECK c; RESUME BATCH 1");
    assert_eq!(rows_changed_once(&mut client), 16);

    let id: u32 = client.value("SELECT CONNECTION_ID()");
    let mut blocker = cluster.connect();
    blocker.run("BEGIN; SELECT * FROM t WHERE id = 16 FOR UPDATE");
    thread::scope(|scope| {
        let job = scope.spawn(|| client.try_run("BATCH LIMIT 4 DELETE FROM t"));
        wait_until("three pages", || is_doing(&mut other, "batch 2: 3/4 pages"));
        other.run(&format!("KILL QUERY {id}"));
        assert_eq!(error_code(&job.join().unwrap().unwrap_err()), Some(1317));
    });
    blocker.run("COMMIT");
    other.run("CREATE USER u");
    let stranger = Client::options(cluster.mysql_addr(0)).user(Some("u")).prefer_socket(false);
    let mut stranger = Client { conn: mysql::Conn::new(stranger).unwrap() };
    assert!(last_job(&mut stranger).is_empty());
    assert_eq!((stranger.error("RESUME BATCH 2"), stranger.error("CANCEL BATCH 2")), (1227, 1227));
    client.run("CANCEL BATCH 2");
    assert_eq!(client.error("RESUME BATCH 2"), 9020);
    assert_eq!(client.column::<u32>("SELECT id FROM t ORDER BY id"), [13, 14, 15, 16]);
}

#[test]
fn pages_keep_their_rows_through_a_copy_or_the_job_stops() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (id INT, v INT, CONSTRAINT c CHECK (id <> 10 OR v = 10))");
    fill(&mut client, 4);
    client.run("DELETE FROM t WHERE id < 5; SET batch_concurrency = 1");
    assert_eq!(client.error("BATCH LIMIT 4 UPDATE t SET v = v + 5"), 3819);
    assert_eq!(client.error("BATCH ON id LIMIT 4 UPDATE t SET v = v + (id = 10)"), 3819);
    client.run("ALTER TABLE t DROP CHECK c, MODIFY id VARCHAR(9); RESUME BATCH 1");
    assert_eq!(rows_changed_once(&mut client), 12);
    assert_eq!(client.error("RESUME BATCH 2"), 1412);
    fill(&mut client, 0);
    assert_eq!(client.value::<u32>("SELECT COUNT(*) FROM t"), 13);
}

#[test]
fn a_running_job_does_not_go_on_in_another_table_of_the_name() {
    let cluster = Cluster::serve();
    let (mut client, mut other) = (cluster.connect(), cluster.connect());
    client.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); SET batch_concurrency = 1");
    fill(&mut client, 4);
    client.run("CREATE TABLE next LIKE t; INSERT INTO next SELECT * FROM t");
    let mut blocker = cluster.connect();
    blocker.run("BEGIN; SELECT * FROM t WHERE id = 5 FOR UPDATE");
    thread::scope(|scope| {
        let job = scope.spawn(|| client.error("BATCH LIMIT 4 DELETE FROM t"));
        wait_until("a page", || is_doing(&mut other, "batch 1: 1/4 pages"));
        other.run("RENAME TABLE t TO old, next TO t");
        blocker.run("ROLLBACK");
        assert_eq!(job.join().unwrap(), 1412);
    });
    assert_eq!(other.value::<u32>("SELECT COUNT(*) FROM t"), 16);
}

#[test]
fn a_job_does_not_read_the_rows_that_it_inserts_with_reserved_ids() {
    let cluster = two_sql_nodes();
    let (mut busy, mut other) = (cluster.connect_to(0), cluster.connect_to(1));
    busy.run(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT); CREATE TABLE heap (v INT)",
    );
    busy.run("SET batch_concurrency = 1");
    for table in ["t", "heap"] {
        // The busy node reserves ids, and the other's row comes after them.
        let insert = format!("INSERT INTO {table} (v) VALUES (1);");
        busy.run(&format!("BEGIN; {} COMMIT", insert.repeat(110)));
        other.run(&insert);
        busy.run(&format!("BATCH LIMIT 60 INSERT INTO {table} (v) SELECT v FROM {table}"));
        assert_eq!(busy.value::<u32>(&format!("SELECT COUNT(*) FROM {table}")), 222);
    }
}
