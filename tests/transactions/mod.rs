//! Transactions that meet: isolation, locks, foreign keys, and statements too large to buffer.

mod anomalies;
mod foreign_keys;
mod large;
mod locking;

use std::thread;

use crate::support::{Client, Cluster, Topology, error_code, wait_until};

fn two_sql_nodes() -> Cluster {
    Cluster::start(Topology { sql_nodes: 2, ..Topology::default() })
}

/// A query for the numbers from 0 up to `count`, as column `i`.
pub fn numbers(count: usize) -> String {
    format!(
        "(WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {}) \
         SELECT a.i * 100 + b.i AS i FROM n a, n b WHERE b.i < 100 AND a.i * 100 + b.i < {count}) \
         numbers",
        (count / 100).max(99)
    )
}

/// Starts `sql` on `waiter`, where it must be held up, and then runs `release` on `holder`. Gives the
/// affected rows of `sql`, or its error number.
#[track_caller]
pub fn behind(
    waiter: &mut Client,
    sql: &str,
    holder: &mut Client,
    release: &str,
) -> Result<u64, u16> {
    let id = waiter.conn.connection_id();
    let running = format!(
        "SELECT 1 FROM information_schema.PROCESSLIST WHERE id = {id} AND info IS NOT NULL"
    );
    thread::scope(|scope| {
        let waiting = scope.spawn(|| waiter.try_run(sql));
        // Several sightings, so that it has had time to reach the lock.
        for _ in 0..5 {
            wait_until("the statement", || {
                waiting.is_finished() || !holder.rows(&running).is_empty()
            });
        }
        assert!(!waiting.is_finished(), "{sql}\ndid not wait: {:?}", waiting.join());
        holder.run(release);
        let reply = waiting.join().unwrap();
        reply.map(|reply| reply.affected_rows).map_err(|error| error_code(&error).unwrap())
    })
}

/// Whether `sql` ran, and did not time out on a lock.
#[track_caller]
pub fn gets_through(client: &mut Client, sql: &str) -> bool {
    client.run("SET innodb_lock_wait_timeout = 1");
    let error = client.try_run(sql).err();
    client.run("SET innodb_lock_wait_timeout = DEFAULT");
    assert!(error.iter().all(|error| error_code(error) == Some(1205)), "{sql}\n{error:?}");
    error.is_none()
}
