//! Starts `copra` processes and talks to them.

mod client;
mod cluster;
mod process;

use std::time::{Duration, Instant};

pub use client::{Client, Reply, error_code};
pub use cluster::{Cluster, Node, Topology};
pub use process::{Port, Process, copra};

/// Names the socket of a MySQL server that the SQL tests may create and drop databases on.
pub const REAL_MYSQL: &str = "COPRA_TEST_MYSQL";

/// How long anything may take before a test gives up. Generous, for a loaded debug build.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `attempt` gives a value, and fails the test if [`PATIENCE`] runs out first.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
