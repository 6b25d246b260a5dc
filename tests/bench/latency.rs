//! How long single loans take to read while other work goes on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::report::{Column, Figure};
use crate::server::Server;
use crate::session::Session;

/// Keeps the reads from being a load of their own.
const PAUSE: Duration = Duration::from_millis(1);
const IDLE_READS: usize = 1000;

/// Sorted, and never empty.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn record(&self, column: &mut Column, work: &str) {
        for (name, percent) in [("median", 50), ("p99", 99)] {
            let latency = self.0[self.0.len() * percent / 100].as_secs_f64();
            column.record(&format!("{work}, {name}"), Ok(Figure::Seconds(latency).into()));
        }
    }
}

pub fn during<T>(
    server: &Server,
    keys: &[u32],
    work: impl FnOnce() -> Result<T>,
) -> Result<(Latencies, T)> {
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let reader = scope.spawn(|| read(server, keys, |_| finished.load(Ordering::Relaxed)));
        let outcome = work();
        finished.store(true, Ordering::Relaxed);
        Ok((reader.join().map_err(|_| anyhow!("a panic"))??, outcome?))
    })
}

pub fn idle(server: &Server, keys: &[u32]) -> Result<Latencies> {
    read(server, keys, |reads| reads == IDLE_READS)
}

fn read(server: &Server, keys: &[u32], is_enough: impl Fn(usize) -> bool) -> Result<Latencies> {
    let (mut db, mut rng) = (server.connect()?, ChaCha8Rng::seed_from_u64(2));
    let mut latencies = Vec::new();
    while latencies.is_empty() || !is_enough(latencies.len()) {
        let key = keys[rng.random_range(0..keys.len())].to_string();
        let read = db.run(&format!("select * from tmp_loan where serialno = {key}"))?;
        ensure!(read.answer.len() == 1 && read.answer[0][0] == key, "{key} is {:?}", read.answer);
        latencies.push(read.elapsed);
        thread::sleep(PAUSE);
    }
    latencies.sort();
    Ok(Latencies(latencies))
}
