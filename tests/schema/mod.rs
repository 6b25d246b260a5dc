//! Schema changes, batch jobs and vacuuming, under concurrent writes and when nodes die.

mod batch;
mod changes;
mod space;

use crate::support::{Client, Cluster, Topology};

fn two_sql_nodes() -> Cluster {
    Cluster::start(Topology { kv_nodes: 3, sql_nodes: 2, ..Topology::default() })
}

/// Fills `t (id, v)` with the ids 1 to `2^doublings`, and the same values.
fn fill(client: &mut Client, doublings: u32) {
    client.run("INSERT INTO t (id, v) VALUES (1, 1)");
    for rows in (0..doublings).map(|power| 1 << power) {
        client.run(&format!("INSERT INTO t (id, v) SELECT id + {rows}, v + {rows} FROM t"));
    }
}

/// Whether some session's state in the process list starts with `prefix`.
fn is_doing(client: &mut Client, prefix: &str) -> bool {
    let states: Vec<String> = client.column("SELECT state FROM information_schema.processlist");
    states.iter().any(|state| state.starts_with(prefix))
}
