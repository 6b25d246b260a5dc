//! One transaction that updates a whole large table, and `kill -9` in the middle of another.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::Options;
use crate::loans::{self, COUNT_AND_SUM};
use crate::report::{Column, Figure, median};
use crate::server::Server;
use crate::session::Session;

const UPDATE: &str = "update tmp_loan set businesssum = businesssum + 1";

pub fn run(server: &mut Server, column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, options.large_rows);
    let db = &mut server.connect()?;
    column.record("Load", Ok(median(1, |_| loans::load(db, &mut rng, &keys))?));
    column.record("Count and sum", median(options.runs, |_| db.run(COUNT_AND_SUM)));
    loans::point_reads(&keys).idle(server)?.record(column, "Point read");

    let (rows, sum) = loans::totals(db)?;
    let (reads, update) = loans::point_reads(&keys).during(server, || db.run(UPDATE))?;
    let took = update.elapsed;
    column.record(
        "Update every row in one transaction",
        Ok(Figure::Seconds(took.as_secs_f64()).into()),
    );
    reads.record(column, "Point read during that");
    ensure!(loans::totals(db)? == (rows, sum + rows), "the update missed rows");

    let usage = thread::scope(|scope| {
        let doomed = scope.spawn(|| db.run(UPDATE));
        thread::sleep(took / 2);
        let usage = server.usage().context("memory is measured on Linux only")?;
        server.kill()?;
        let outcome = doomed.join().map_err(|_| anyhow!("a panic"))?;
        ensure!(outcome.is_err(), "the update ended before the kill");
        Ok(usage)
    })?;
    let peak = Figure::Bytes(usage.largest_process_bytes);
    column.record("Peak memory of the largest process", Ok(peak.into()));

    let killed = Instant::now();
    server.restart(options)?;
    let restart = Figure::Seconds(killed.elapsed().as_secs_f64());
    column.record("Restart after kill -9 halfway through another", Ok(restart.into()));
    let db = &mut server.connect()?;
    let found = loans::totals(db)?;
    ensure!(
        [1, 2].map(|n| (rows, sum + n * rows)).contains(&found),
        "a part of the update is left"
    );
    let write = format!("{UPDATE} where serialno = {}", keys[0]);
    column.record("First write to one of its rows", median(1, |_| db.run(&write)));
    Ok(())
}
