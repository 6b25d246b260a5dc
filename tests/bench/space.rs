//! What old versions cost: a table rewritten ten times, a drained queue, and a much-written key.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mysql::Conn;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::Options;
use crate::loans;
use crate::report::{Column, Figure, median};
use crate::server::Server;
use crate::session::{Session, in_parallel};

const REWRITES: u64 = 10;
const MILLION: usize = 1_000_000;
const ROWS_PER_STATEMENT: usize = 5_000;
/// Scans are short, so more of them are timed.
const SCANS_PER_RUN: u32 = 5;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let db = &mut server.connect()?;
    // First, while the default history keeps every version.
    hot_key(server, db, column, options)?;
    db.run_all(["set global gc_life_time = '0s'", "vacuum full"])?;
    rewrites(server, db, column, options)?;
    queue(db, column, options)
}

fn hot_key(server: &Server, db: &mut Conn, column: &mut Column, options: &Options) -> Result<()> {
    db.run(
        "create table gauge (id int not null, n int, attrs jsonb) \
         with (uniquemode = true) order by (id)",
    )?;
    // Each statement is a transaction, and so a version.
    let write = |n| format!("insert into gauge values (1, {n}, '{{\"k{}\": {n}}}')", n % 8);
    let writes: Vec<_> = (1..MILLION).map(write).collect();
    column.record("Write one key a million times", median(1, |_| in_parallel(server, 64, &writes)));
    db.run(&write(MILLION))?;
    for (work, filter) in [("Read that key", "where id = 1"), ("Scan its table", "")] {
        let mut read = |_| {
            let timed = db.run(&format!("select n, json_length(attrs) from gauge {filter}"))?;
            ensure!(timed.answer == [[MILLION.to_string(), "8".to_owned()]], "{:?}", timed.answer);
            Ok(timed)
        };
        column.record(&format!("{work}, first time"), median(1, &mut read));
        column.record(work, median(options.runs, read));
    }
    Ok(())
}

fn rewrites(server: &Server, db: &mut Conn, column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, options.rows);
    loans::load(db, &mut rng, &keys)?;
    let (rows, sum) = loans::totals(db)?;
    let measure = |db: &mut Conn, column: &mut Column, when: &str| {
        let bytes = server.bytes_in("runs").map(|bytes| Figure::Bytes(bytes).into());
        column.record(&format!("Runs on disk {when}"), bytes);
        let scan =
            "select count(*), sum(businesssum), max(serialno), max(length(name)) from tmp_loan";
        column.record(
            &format!("Scan {when}"),
            median(options.runs * SCANS_PER_RUN, |_| db.run(scan)),
        );
    };
    db.run("vacuum full tmp_loan")?;
    measure(db, column, "after a fresh load");
    let rewrite = |_| db.run("update tmp_loan set businesssum = businesssum + 1");
    column.record("Rewrite every row, ten times over", median(REWRITES as u32, rewrite));
    measure(db, column, "after the rewrites");
    column.record("VACUUM FULL", median(1, |_| db.run("vacuum full tmp_loan")));
    measure(db, column, "after VACUUM FULL");
    for what in ["Runs on disk", "Scan"] {
        let (after, fresh) =
            (format!("{what} after VACUUM FULL"), format!("{what} after a fresh load"));
        column.record_ratio(&format!("{what}, over a fresh load"), &after, &fresh);
    }
    let whole = server.bytes_in("data").map(|bytes| Figure::Bytes(bytes).into());
    column.record("Data directory, with the Raft log", whole);
    ensure!(loans::totals(db)? == (rows, sum + REWRITES * rows), "a rewrite was lost");
    Ok(())
}

fn queue(db: &mut Conn, column: &mut Column, options: &Options) -> Result<()> {
    db.run("create table queue (id int primary key, payload varchar(40))")?;
    let ids: Vec<_> = (0..MILLION + ROWS_PER_STATEMENT).collect();
    db.run_all(ids.chunks(ROWS_PER_STATEMENT).map(|ids| {
        let rows: Vec<_> = ids.iter().map(|id| format!("({id},'job number {id}')")).collect();
        format!("insert into queue values {}", rows.join(","))
    }))?;
    db.run_all(ids[..MILLION].chunks(ROWS_PER_STATEMENT).map(|ids| {
        format!("delete from queue where id between {} and {}", ids[0], ids[ids.len() - 1])
    }))?;
    let deleted = Instant::now();
    let head = |db: &mut Conn| {
        let timed = db.run("select * from queue order by id limit 1")?;
        ensure!(timed.answer[0][0] == MILLION.to_string(), "the head is {:?}", timed.answer);
        Ok(timed)
    };
    column.record("Head of a queue after a million deletes", median(1, |_| head(db)));

    let stored = "select sum(`rows`) from information_schema.copra_runs \
        where table_name = 'queue' group by node_id order by 1 desc limit 1";
    while db.run(stored)?.answer[0][0].parse::<usize>()? > MILLION / 20 {
        ensure!(deleted.elapsed().as_secs() < options.timeout_seconds, "the queue is not vacuumed");
        sleep(POLL_INTERVAL);
    }
    let waited = Figure::Seconds(deleted.elapsed().as_secs_f64());
    column.record("Until it is vacuumed automatically", Ok(waited.into()));
    column.record("Head of the queue then, first time", median(1, |_| head(db)));
    column.record("Head of the queue then", median(options.runs, |_| head(db)));
    Ok(())
}
