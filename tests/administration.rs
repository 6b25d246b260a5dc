//! Table locks, the process list and KILL, across two SQL nodes.

use std::thread;

use crate::support::{Client, Cluster, Node, Topology, wait_for, wait_until};

const LOCK_WAIT_TIMEOUT: u16 = 1205;

fn two_sql_nodes() -> Cluster {
    Cluster::start(Topology { sql_nodes: 2, ..Topology::default() })
}

fn id_of(client: &mut Client) -> u64 {
    client.value("SELECT CONNECTION_ID()")
}

/// The session's command, state and statement, if it is listed.
fn listing(watcher: &mut Client, id: u64) -> Option<Vec<String>> {
    let all = "SELECT command, state, info FROM information_schema.processlist";
    watcher.rows(&format!("{all} WHERE id = {id}")).pop()
}

/// Checks that `statement` waits for a table lock, and that it succeeds after `free`.
fn waits_until(cluster: &Cluster, statement: &str, free: impl FnOnce()) {
    let (mut waiter, mut watcher) = (cluster.connect_to(1), cluster.connect_to(1));
    let id = id_of(&mut waiter);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| waiter.run(statement));
        wait_until(statement, || {
            assert!(!waiting.is_finished(), "{statement} did not wait");
            listing(&mut watcher, id).is_some_and(|row| row[1].starts_with("Waiting for the table"))
        });
        free();
    });
}

#[test]
fn a_table_lock_holds_on_every_node() {
    let cluster = two_sql_nodes();
    let (mut holder, mut other) = (cluster.connect_to(0), cluster.connect_to(1));
    holder.run("CREATE TABLE parent (id INT PRIMARY KEY)");
    holder
        .run("CREATE TABLE t (id INT, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)");
    holder.run("INSERT INTO parent VALUES (1), (2)");
    for (lock, statement) in [
        ("LOCK TABLES t READ", "INSERT INTO t VALUES (1), (2)"),
        ("LOCK TABLES t READ", "DELETE FROM parent WHERE id = 2"),
        ("LOCK TABLES t READ", "SELECT * FROM t FOR UPDATE"),
        ("LOCK TABLES t READ", "ALTER TABLE t ADD v INT"),
        ("LOCK TABLES t READ", "LOCK TABLES t WRITE"),
        ("LOCK TABLES t WRITE", "SELECT * FROM t"),
        ("LOCK TABLES t WRITE", "LOCK TABLES t READ"),
        ("FLUSH TABLES WITH READ LOCK", "UPDATE t SET v = 5"),
    ] {
        holder.run(lock);
        waits_until(&cluster, statement, || drop(holder.run("UNLOCK TABLES")));
    }

    holder.run("LOCK TABLES t READ");
    other.run("LOCK TABLES t READ");
    assert_eq!(other.rows("SELECT * FROM t"), [["1", "5"]]);
    other.run("UNLOCK TABLES");
    other.run("SET lock_wait_timeout = 1");
    assert_eq!(other.error("DELETE FROM t"), LOCK_WAIT_TIMEOUT);
    waits_until(&cluster, "UPDATE t SET v = 6", || drop(holder));

    let mut doomed = cluster.connect_to(0);
    doomed.run("LOCK TABLES t WRITE");
    waits_until(&cluster, "UPDATE t SET v = 7", || cluster.kill(Node::Sql(0)));
    assert_eq!(other.rows("SELECT * FROM t"), [["1", "7"]]);
}

#[test]
fn a_lock_lets_an_open_transaction_finish_and_no_later_one_start() {
    let cluster = Cluster::serve();
    let (mut holder, mut writer) = (cluster.connect(), cluster.connect());
    holder.run("CREATE TABLE a (id INT PRIMARY KEY)");
    holder.run("CREATE TABLE b (id INT PRIMARY KEY)");
    writer.run("BEGIN");
    writer.run("INSERT INTO a VALUES (1)");
    thread::scope(|scope| {
        scope.spawn(|| holder.run("LOCK TABLES a READ, b READ"));
        wait_until("the lock's request", || !writer.rows("SHOW OPEN TABLES").is_empty());
        writer.run("INSERT INTO b VALUES (1)");
        writer.run("COMMIT");
    });
    assert_eq!(holder.rows("SELECT * FROM a, b"), [["1", "1"]]);

    writer.run("SET innodb_lock_wait_timeout = 1");
    writer.run("BEGIN");
    writer.run("SELECT * FROM a FOR SHARE");
    assert_eq!(writer.error("DELETE FROM a"), LOCK_WAIT_TIMEOUT);
}

#[test]
fn no_earlier_write_commits_under_a_lock() {
    let cluster = Cluster::serve();
    let (mut holder, mut writer) = (cluster.connect(), cluster.connect());
    holder.run("CREATE TABLE t (id INT PRIMARY KEY)");
    writer.run("BEGIN");
    writer.run("INSERT INTO t VALUES (1)");
    holder.run("LOCK TABLES t READ");
    assert_eq!(writer.error("COMMIT"), 1213);
    assert!(holder.rows("SELECT * FROM t").is_empty());
}

#[test]
fn sessions_are_listed_and_killed_from_another_node() {
    let cluster = two_sql_nodes();
    let (mut victim, mut killer) = (cluster.connect_to(0), cluster.connect_to(1));
    let id = id_of(&mut victim);
    killer.run("CREATE TABLE t (id INT PRIMARY KEY)");
    assert_eq!(listing(&mut killer, id).unwrap(), ["Sleep", "", "NULL"]);

    victim.run("BEGIN");
    victim.run("INSERT INTO t VALUES (1)");
    let sleep = format!("SELECT SLEEP(100000) /* {} */", "-".repeat(100));
    thread::scope(|scope| {
        let sleeping = scope.spawn(|| victim.value::<u8>(&sleep));
        let busy =
            wait_for("the query", || listing(&mut killer, id).filter(|row| row[0] == "Query"));
        assert_eq!(busy[2], sleep);
        let brief = killer.rows("SHOW PROCESSLIST");
        let brief = brief.iter().find(|row| row[0] == id.to_string()).unwrap();
        assert_eq!([&*brief[1], &*brief[3], &*brief[7]], ["root", "test", &sleep[..100]]);
        killer.run(&format!("KILL QUERY {id}"));
        assert_eq!(sleeping.join().unwrap(), 1);
    });
    assert_eq!(victim.value::<u64>("SELECT COUNT(*) FROM t"), 1);

    killer.run("CREATE USER guest");
    let options = Client::options(cluster.mysql_addr(1)).user(Some("guest")).prefer_socket(false);
    let mut guest = Client { conn: mysql::Conn::new(options).unwrap() };
    assert_eq!(
        guest.column::<String>("SELECT user FROM information_schema.processlist"),
        ["guest"]
    );
    assert_eq!(guest.error(&format!("KILL {id}")), 1095);

    killer.run(&format!("KILL {id}"));
    killer.run("INSERT INTO t VALUES (1)");
    wait_until("the session's end", || listing(&mut killer, id).is_none());
    assert_eq!(killer.error(&format!("KILL {id}")), 1094);
}

#[test]
fn an_account_sees_only_what_it_has_privileges_on() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    for sql in [
        "CREATE DATABASE hidden",
        "CREATE TABLE hidden.t (id INT PRIMARY KEY)",
        "CREATE TABLE test.secret (id INT PRIMARY KEY)",
        "CREATE VIEW test.shown AS SELECT id FROM test.secret",
        "CREATE USER guest",
        "GRANT SELECT ON test.shown TO guest",
    ] {
        root.run(sql);
    }
    let options = Client::options(cluster.mysql_addr(0)).user(Some("guest")).prefer_socket(false);
    let mut guest = Client { conn: mysql::Conn::new(options).unwrap() };
    assert_eq!(guest.column::<String>("SHOW DATABASES"), ["information_schema", "test"]);
    assert_eq!(guest.column::<String>("SHOW TABLES FROM test"), ["shown"]);
    let columns = "SELECT table_name, privileges FROM information_schema.columns WHERE column_name = 'id' AND table_schema <> 'information_schema'";
    assert_eq!(guest.rows(columns), [["shown", "select"]]);
    for table in guest.column::<String>("SHOW TABLES FROM information_schema") {
        let cells = guest.rows(&format!("SELECT * FROM information_schema.{table}")).concat();
        let leak = cells
            .iter()
            .find(|cell| ["secret", "hidden", "'root'"].iter().any(|word| cell.contains(word)));
        assert_eq!(leak, None, "in {table}");
    }
}

#[test]
fn a_checksum_depends_on_the_rows_alone() {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("CREATE TABLE t (a VARCHAR(5), b VARCHAR(5), at TIMESTAMP DEFAULT '2024-01-01')");
    let mut checksum = |rows: &str, zone: &str| {
        client.run("TRUNCATE t");
        client.run(&format!("INSERT INTO t (a, b) VALUES {rows}"));
        client.run(&format!("SET time_zone = '{zone}'"));
        client.rows("CHECKSUM TABLE t")[0][1].parse::<u32>().unwrap()
    };
    let original = checksum("('ab', ''), ('c', NULL)", "+00:00");
    assert_eq!(checksum("('c', NULL), ('ab', '')", "+08:00"), original);
    for other in ["('a', 'b'), ('c', NULL)", "('ab', ''), ('c', '')", "('AB', ''), ('c', NULL)"] {
        assert_ne!(checksum(other, "+00:00"), original);
    }
}

#[test]
fn status_counts_a_sessions_statements_and_the_nodes() {
    let cluster = Cluster::serve();
    let (mut first, mut second) = (cluster.connect(), cluster.connect());
    first.run("CREATE TABLE t (id INT)");
    (0..2).for_each(|_| drop(first.run("INSERT INTO t VALUES (1)")));
    second.run("INSERT INTO t VALUES (2)");
    drop(first);
    let connected = |client: &mut Client| client.rows("SHOW STATUS LIKE 'threads_connected'");
    wait_until("the first session's end", || connected(&mut second)[0][1] == "1");
    assert_eq!(second.rows("SHOW STATUS LIKE 'Com_insert'"), [["Com_insert", "1"]]);
    assert_eq!(second.rows("SHOW GLOBAL STATUS LIKE 'Com_insert'"), [["Com_insert", "3"]]);
}
