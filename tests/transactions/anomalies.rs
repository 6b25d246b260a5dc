//! A script for each classic anomaly, and at which levels it occurs. `docs/transactions.md` has the
//! same table. With `COPRA_TEST_MYSQL` the scripts run on that server, against InnoDB's columns.

use super::{behind, gets_through};
use crate::support::{Client, Cluster, REAL_MYSQL};

const LEVELS: [&str; 2] = ["READ COMMITTED", "REPEATABLE READ"];
const NEVER: [bool; 2] = [false, false];
const READ_COMMITTED: [bool; 2] = [true, false];
const BOTH: [bool; 2] = [true, true];

/// Three open transactions over `t (id, v)`, which holds (1, 10) and (2, 20). Says whether the
/// anomaly occurred.
type Script = fn(&mut [Client; 3]) -> bool;

/// Each with where it occurs in Copra, and then in InnoDB.
const ANOMALIES: &[(&str, Script, [bool; 2], [bool; 2])] = &[
    ("dirty write", dirty_write, NEVER, NEVER),
    ("aborted read", aborted_read, NEVER, NEVER),
    ("intermediate read", intermediate_read, NEVER, NEVER),
    ("circular information flow", circular_flow, NEVER, NEVER),
    ("observed transaction vanishes", vanishing, NEVER, NEVER),
    ("lost increment", lost_increment, NEVER, NEVER),
    ("stale write predicate", stale_predicate, NEVER, NEVER),
    ("write skew over locked rows", locked_write_skew, NEVER, NEVER),
    ("non-repeatable read", non_repeatable_read, READ_COMMITTED, READ_COMMITTED),
    ("phantom read", phantom_read, READ_COMMITTED, READ_COMMITTED),
    ("read skew", read_skew, READ_COMMITTED, READ_COMMITTED),
    ("read skew through a write", read_skew_through_write, BOTH, BOTH),
    ("lost update", lost_update, BOTH, BOTH),
    ("write skew", write_skew, BOTH, BOTH),
    ("write skew over a predicate", predicate_write_skew, BOTH, BOTH),
    ("phantom in a locked range", locked_phantom, BOTH, READ_COMMITTED),
    ("write passes an uncommitted match", unseen_match, BOTH, READ_COMMITTED),
    ("source of a copy changes", unlocked_source, BOTH, READ_COMMITTED),
];

#[test]
fn each_occurs_at_exactly_its_levels() {
    let cluster = std::env::var_os(REAL_MYSQL).is_none().then(Cluster::serve);
    let connect =
        || cluster.as_ref().map_or_else(|| Client::to_real_mysql().unwrap(), Cluster::connect);
    let mut admin = connect();
    admin.run("DROP DATABASE IF EXISTS anomalies; CREATE DATABASE anomalies; USE anomalies");
    admin.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE copy LIKE t");
    let mut clients = [connect(), connect(), connect()];
    for (name, script, in_copra, in_innodb) in ANOMALIES {
        let occurred = LEVELS.map(|level| {
            admin.run("DELETE FROM t; INSERT INTO t VALUES (1, 10), (2, 20)");
            for client in &mut clients {
                client
                    .run(&format!("USE anomalies; SET TRANSACTION ISOLATION LEVEL {level}; BEGIN"));
            }
            let occurred = script(&mut clients);
            clients.iter_mut().for_each(|client| drop(client.run("ROLLBACK")));
            occurred
        });
        assert_eq!(&occurred, if cluster.is_some() { in_copra } else { in_innodb }, "{name}");
    }
}

fn values(client: &mut Client) -> Vec<i32> {
    client.column("SELECT v FROM t ORDER BY id")
}

fn value(client: &mut Client, id: i32) -> i32 {
    client.value(&format!("SELECT v FROM t WHERE id = {id}"))
}

fn dirty_write([a, b, c]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = 11 WHERE id = 1");
    let release = "UPDATE t SET v = 21 WHERE id = 2; COMMIT";
    behind(b, "UPDATE t SET v = 12 WHERE id = 1", a, release).unwrap();
    b.run("UPDATE t SET v = 22 WHERE id = 2; COMMIT");
    values(c) != [12, 22]
}

fn aborted_read([a, b, _]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = 101 WHERE id = 1");
    let during = values(b);
    a.run("ROLLBACK");
    during != [10, 20] || values(b) != [10, 20]
}

fn intermediate_read([a, b, _]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = 101 WHERE id = 1");
    let during = value(b, 1);
    a.run("UPDATE t SET v = 11 WHERE id = 1; COMMIT");
    during == 101 || value(b, 1) == 101
}

fn circular_flow([a, b, _]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = 11 WHERE id = 1");
    b.run("UPDATE t SET v = 22 WHERE id = 2");
    (value(a, 2), value(b, 1)) != (20, 10)
}

fn vanishing([a, b, c]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET v = 19 WHERE id = 2");
    behind(b, "UPDATE t SET v = 12 WHERE id = 1", a, "COMMIT").unwrap();
    let first = value(c, 1);
    b.run("UPDATE t SET v = 18 WHERE id = 2");
    (first, value(c, 2)) != (11, 19)
}

fn lost_increment([a, b, c]: &mut [Client; 3]) -> bool {
    assert_eq!(values(b), [10, 20]);
    a.run("UPDATE t SET v = v + 1 WHERE id = 1");
    behind(b, "UPDATE t SET v = v + 1", a, "COMMIT").unwrap();
    b.run("COMMIT");
    values(c) != [12, 21]
}

fn stale_predicate([a, b, c]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = v + 10");
    behind(b, "DELETE FROM t WHERE v = 20", a, "COMMIT").unwrap();
    b.run("COMMIT");
    values(c) != [30]
}

fn locked_write_skew([a, b, _]: &mut [Client; 3]) -> bool {
    a.run("SELECT SUM(v) FROM t FOR UPDATE; UPDATE t SET v = v - 25 WHERE id = 1");
    behind(b, "SELECT SUM(v) INTO @sum FROM t FOR UPDATE", a, "COMMIT").unwrap();
    b.value::<i32>("SELECT @sum") != 5
}

fn non_repeatable_read([a, b, _]: &mut [Client; 3]) -> bool {
    let before = value(a, 1);
    b.run("UPDATE t SET v = 11 WHERE id = 1; COMMIT");
    value(a, 1) != before
}

fn phantom_read([a, b, _]: &mut [Client; 3]) -> bool {
    assert!(a.rows("SELECT * FROM t WHERE v = 30").is_empty());
    b.run("INSERT INTO t VALUES (3, 30); COMMIT");
    !a.rows("SELECT * FROM t WHERE v % 3 = 0").is_empty()
}

fn read_skew([a, b, _]: &mut [Client; 3]) -> bool {
    let first = value(a, 1);
    b.run("UPDATE t SET v = 12 WHERE id = 1; UPDATE t SET v = 18 WHERE id = 2; COMMIT");
    first + value(a, 2) != 30
}

fn read_skew_through_write([a, b, _]: &mut [Client; 3]) -> bool {
    assert_eq!(values(a), [10, 20]);
    b.run("UPDATE t SET v = 12 WHERE id = 1; UPDATE t SET v = 18 WHERE id = 2; COMMIT");
    a.run("DELETE FROM t WHERE v = 20").affected_rows == 0
}

fn lost_update([a, b, c]: &mut [Client; 3]) -> bool {
    let [first, second] = [value(a, 1), value(b, 1)]
        .map(|read| format!("UPDATE t SET v = {} WHERE id = 1", read + 1));
    a.run(&first);
    behind(b, &second, a, "COMMIT").unwrap();
    b.run("COMMIT");
    value(c, 1) == 11
}

fn write_skew([a, b, c]: &mut [Client; 3]) -> bool {
    assert_eq!([values(a), values(b)], [[10, 20]; 2]);
    a.run("UPDATE t SET v = v - 25 WHERE id = 1");
    b.run("UPDATE t SET v = v - 25 WHERE id = 2; COMMIT");
    a.run("COMMIT");
    values(c) == [-15, -5]
}

fn predicate_write_skew([a, b, c]: &mut [Client; 3]) -> bool {
    let taken = "SELECT * FROM t WHERE v % 3 = 0";
    assert!(a.rows(taken).is_empty() && b.rows(taken).is_empty());
    a.run("INSERT INTO t VALUES (3, 30)");
    b.run("INSERT INTO t VALUES (4, 42); COMMIT");
    a.run("COMMIT");
    c.rows(taken).len() == 2
}

fn locked_phantom([a, b, _]: &mut [Client; 3]) -> bool {
    let range = "SELECT * FROM t WHERE id > 1 FOR UPDATE";
    let before = a.rows(range);
    gets_through(b, "INSERT INTO t VALUES (3, 30); COMMIT") && a.rows(range) != before
}

fn unseen_match([a, b, _]: &mut [Client; 3]) -> bool {
    a.run("UPDATE t SET v = 99 WHERE id = 1");
    gets_through(b, "UPDATE t SET v = 0 WHERE v = 99")
}

fn unlocked_source([a, b, _]: &mut [Client; 3]) -> bool {
    a.run("INSERT INTO copy SELECT * FROM t");
    gets_through(b, "UPDATE t SET v = 11 WHERE id = 1")
}
