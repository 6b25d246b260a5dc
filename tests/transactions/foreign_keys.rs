//! Foreign keys under concurrent transactions.

use std::thread;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{behind, two_sql_nodes};
use crate::support::{Cluster, error_code};

#[test]
fn a_parent_and_its_children_wait_for_each_other() {
    let cluster = Cluster::serve();
    let (a, b) = (&mut cluster.connect(), &mut cluster.connect());
    a.run("CREATE TABLE parent (id INT PRIMARY KEY)");
    a.run("CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id))");
    a.run("INSERT INTO parent VALUES (1), (2), (3)");

    // Children share their parent's lock, and the parent sees them whatever its snapshot.
    a.run("BEGIN; INSERT INTO child VALUES (1, 1)");
    b.run("INSERT INTO child VALUES (2, 1); DELETE FROM child WHERE id = 2");
    b.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
    assert_eq!(behind(b, "DELETE FROM parent WHERE id = 1", a, "COMMIT"), Err(1451));
    b.run("ROLLBACK");

    // A child that moves to another key is not lost sight of.
    a.run("BEGIN; UPDATE child SET id = 5");
    assert_eq!(behind(b, "DELETE FROM parent WHERE id = 1", a, "COMMIT"), Err(1451));
    a.run("BEGIN; DELETE FROM child");
    assert_eq!(behind(b, "DELETE FROM parent WHERE id = 1", a, "COMMIT"), Ok(1));

    for (change, end, p, outcome) in [
        ("DELETE FROM parent WHERE id = 2", "ROLLBACK", 2, Ok(1)),
        ("DELETE FROM parent WHERE id = 3", "COMMIT", 3, Err(1452)),
        ("INSERT INTO parent VALUES (4)", "ROLLBACK", 4, Err(1452)),
        ("INSERT INTO parent VALUES (4)", "COMMIT", 4, Ok(1)),
    ] {
        a.run(&format!("BEGIN; {change}"));
        assert_eq!(behind(b, &format!("INSERT INTO child VALUES ({p}, {p})"), a, end), outcome);
    }
}

#[test]
fn random_writes_from_two_nodes_leave_no_orphan() {
    let cluster = two_sql_nodes();
    let mut admin = cluster.connect();
    admin.run("CREATE TABLE a (id INT PRIMARY KEY, code INT, UNIQUE (code))");
    admin.run(
        "CREATE TABLE b (id INT PRIMARY KEY, code INT, \
         FOREIGN KEY (code) REFERENCES a (code) ON DELETE CASCADE ON UPDATE CASCADE)",
    );
    admin.run("CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL)");
    admin.run("SPLIT TABLE a BY (3); SPLIT TABLE b BY (3); SPLIT TABLE c BY (3)");
    let orphans = "SELECT (SELECT COUNT(*) FROM b LEFT JOIN a USING (code) WHERE a.id IS NULL) + \
                   (SELECT COUNT(*) FROM c LEFT JOIN b ON b.id = c.b WHERE c.b >= 0 AND b.id IS NULL)";
    let work = |seed: u64| {
        let (mut client, mut random) =
            (cluster.connect_to(seed as usize % 2), ChaCha8Rng::seed_from_u64(seed));
        let mut children = 0;
        for _ in 0..40 {
            client.run("BEGIN");
            for _ in 0..2 {
                let (id, other) = (random.random_range(0..6), random.random_range(0..6));
                let sql = match random.random_range(0..10) {
                    0..=2 => format!("INSERT INTO a VALUES ({id}, {other})"),
                    3..=5 => format!("REPLACE INTO b VALUES ({id}, {other})"),
                    6 => format!("REPLACE INTO c VALUES ({id}, {other})"),
                    7 => format!("UPDATE a SET code = {other} WHERE id = {id}"),
                    8 => format!("UPDATE b SET id = {other} WHERE id = {id}"),
                    _ => format!("DELETE FROM a WHERE code = {id}"),
                };
                match client.try_run(&sql).map_err(|error| (error_code(&error), error)) {
                    Ok(_) => children += u32::from(sql.starts_with("REPLACE")),
                    Err((Some(1062 | 1213 | 1451 | 1452), _)) => {}
                    Err((_, error)) => panic!("{sql}\n{error}"),
                }
            }
            client.run("COMMIT");
            assert_eq!(client.value::<u32>(orphans), 0);
        }
        children
    };
    let children: u32 = thread::scope(|scope| {
        let workers: Vec<_> = (0..6).map(|seed| scope.spawn(move || work(seed))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert!(children > 10, "only {children} children found a parent");
    admin.run("ADMIN CHECK TABLE a, b, c");
}
