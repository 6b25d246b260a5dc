//! How long single rows take to read while other work goes on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use mysql::Conn;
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
        for (name, percent) in [("median", 50), ("p99", 99), ("slowest", 100)] {
            let latency = self.0[(self.0.len() * percent / 100).min(self.0.len() - 1)];
            column.note(&format!("{work}, {name}"), Figure::time(latency));
        }
    }
}

/// Reads of random rows by their primary key, which is the table's first column.
pub struct PointReads<'a> {
    pub table: &'a str,
    pub key_column: &'a str,
    pub keys: &'a [u32],
}

impl PointReads<'_> {
    pub fn during<T>(
        &self,
        server: &Server,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(Latencies, T)> {
        let (db, finished) = (server.connect()?, AtomicBool::new(false));
        thread::scope(|scope| {
            let reader = scope.spawn(|| self.sample(db, |_| finished.load(Ordering::Relaxed)));
            let outcome = {
                let _end = SetOnDrop(&finished);
                work()
            };
            Ok((reader.join().map_err(|_| anyhow!("a panic"))??, outcome?))
        })
    }

    pub fn idle(&self, server: &Server) -> Result<Latencies> {
        self.sample(server.connect()?, |reads| reads == IDLE_READS)
    }

    /// Reads the row that was written last.
    pub fn read_last(&self, server: &Server) -> Result<Duration> {
        self.read(&mut server.connect()?, self.keys[self.keys.len() - 1])
    }

    fn sample(&self, mut db: Conn, is_enough: impl Fn(usize) -> bool) -> Result<Latencies> {
        let (mut rng, mut latencies) = (ChaCha8Rng::seed_from_u64(2), Vec::new());
        while latencies.is_empty() || !is_enough(latencies.len()) {
            latencies.push(self.read(&mut db, self.keys[rng.random_range(0..self.keys.len())])?);
            thread::sleep(PAUSE);
        }
        latencies.sort();
        Ok(Latencies(latencies))
    }

    fn read(&self, db: &mut Conn, key: u32) -> Result<Duration> {
        let (Self { table, key_column, .. }, key) = (self, key.to_string());
        let read = db.run(&format!("select * from {table} where {key_column} = {key}"))?;
        ensure!(read.answer.len() == 1 && read.answer[0][0] == key, "{key} is {:?}", read.answer);
        Ok(read.elapsed)
    }
}

/// Ends the reader even if the work panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
