//! VACUUM, and the disk that rewritten rows and dropped tables give back.

use std::path::Path;

use super::fill;
use crate::support::{Client, Cluster, Node, Topology, wait_until};

fn total(client: &mut Client, column: &str) -> u64 {
    let from = "FROM information_schema.copra_runs WHERE table_name = 't'";
    client.value(&format!("SELECT COALESCE(SUM(`{column}`), 0) {from}"))
}

/// The size of the Parquet files under a directory. One that goes meanwhile counts for nothing.
fn run_bytes(directory: &Path) -> u64 {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let size = |path: &Path| match path.extension() {
        _ if path.is_dir() => run_bytes(path),
        Some(extension) if extension == "parquet" => path.metadata().map_or(0, |file| file.len()),
        _ => 0,
    };
    entries.map(|entry| size(&entry.path())).sum()
}

fn load(client: &mut Client, doublings: u32) {
    client.run("SET GLOBAL gc_life_time = '0s'; SET GLOBAL copra_auto_analyze = OFF");
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, noise CHAR(64) DEFAULT (SHA2(RAND(), 256)))",
    );
    fill(client, doublings);
    client.run("VACUUM FULL t");
}

#[test]
fn vacuum_full_keeps_an_open_snapshot_and_then_shrinks_the_table() {
    let cluster = Cluster::serve();
    let (mut client, mut reader) = (cluster.connect(), cluster.connect());
    load(&mut client, 11);
    let fresh = total(&mut client, "bytes");
    reader.run("BEGIN");
    let before = reader.rows("SELECT * FROM t ORDER BY id");
    for _ in 0..10 {
        client.run("UPDATE t SET v = v + 1, noise = SHA2(noise, 256)");
    }
    client.run("VACUUM FULL t");
    assert_eq!(reader.rows("SELECT * FROM t ORDER BY id"), before);
    assert!(total(&mut client, "rows") >= 2 * 2048);
    reader.run("COMMIT");
    assert_eq!(client.rows("OPTIMIZE TABLE t"), [["test.t", "optimize", "status", "OK"]]);
    assert_eq!((total(&mut client, "rows"), total(&mut client, "dead_rows")), (2048, 0));
    assert!(total(&mut client, "bytes") * 10 <= fresh * 12);
}

#[test]
fn a_queue_table_is_vacuumed_without_being_asked() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    load(&mut client, 14);
    client.run("DELETE FROM t WHERE id <= 16000");
    wait_until("the deleted rows to go", || total(&mut client, "rows") == 384);
    assert_eq!(client.value::<u32>("SELECT id FROM t ORDER BY id LIMIT 1"), 16001);
}

#[test]
fn dropped_tables_and_indexes_and_failed_changes_give_their_disk_back() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    let disk = || run_bytes(&cluster.data_dir(Node::Serve));
    load(&mut client, 12);
    let table = total(&mut client, "bytes");
    client.run("CREATE INDEX by_noise ON t (noise); CREATE TABLE copy SELECT * FROM t; VACUUM");
    assert!(disk() > 5 * table / 2);
    client.run("DROP TABLE copy; DROP INDEX by_noise ON t");
    assert_eq!(client.error("CREATE UNIQUE INDEX short ON t (noise(2))"), 1062);
    wait_until("only the table to be left", || disk() < 3 * table / 2);
    client.run("TRUNCATE t");
    wait_until("the table to go", || disk() < table / 2);
}

#[test]
fn vacuum_reaches_every_replica_and_warns_of_one_that_is_down() {
    let cluster = Cluster::start(Topology::default());
    let mut client = cluster.connect();
    load(&mut client, 4);
    let holders =
        "SELECT COUNT(DISTINCT node_id) FROM information_schema.copra_runs WHERE kind = 'run'";
    assert_eq!(client.value::<u32>(holders), 3);
    cluster.kill(Node::Kv(2));
    client.run("DELETE FROM t WHERE id > 1; VACUUM t");
    let warnings = client.rows("SHOW WARNINGS");
    assert_eq!(warnings.iter().map(|row| &*row[1]).collect::<Vec<_>>(), ["9022"]);
    assert_eq!(total(&mut client, "rows"), 2);
}

#[test]
fn overlapping_writers_and_lasting_locks_hold_no_history_back() {
    let cluster = Cluster::serve();
    let (mut client, mut holder) = (cluster.connect(), cluster.connect());
    load(&mut client, 4);
    client.run("CREATE TABLE busy (id INT PRIMARY KEY); CREATE TABLE locked (id INT)");
    holder.run("DO GET_LOCK('name', 0); LOCK TABLES locked WRITE");
    let (mut earlier, mut later) = (cluster.connect(), cluster.connect());
    earlier.run("BEGIN; INSERT INTO busy VALUES (1)");
    client.run("UPDATE t SET v = v + 1");
    // The insert alone could start at a timestamp that was reserved before the update.
    later.run("BEGIN; SELECT * FROM busy FOR SHARE; INSERT INTO busy VALUES (2)");
    earlier.run("COMMIT");
    wait_until("the old versions to go", || {
        client.run("VACUUM t");
        total(&mut client, "dead_rows") == 0
    });
    assert_eq!(client.value::<u8>("SELECT IS_FREE_LOCK('name')"), 0);
    holder.run("UNLOCK TABLES");
    later.run("COMMIT");
    assert_eq!(client.value::<u8>("SELECT COUNT(*) FROM busy, (SELECT COUNT(*) FROM locked) l"), 2);
}
