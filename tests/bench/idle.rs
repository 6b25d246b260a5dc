//! What a server costs while nobody uses it, and how soon it is ready.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::loans::{self, EVERY_COLUMN};
use crate::report::{Column, Figure};
use crate::server::Server;
use crate::session::Session;
use crate::{Options, System};

/// For what a start sets off to end.
const AFTER_A_START: Duration = Duration::from_secs(2);

pub fn run(server: &mut Server, column: &mut Column, options: &Options) -> Result<()> {
    column.note("Start, empty", Figure::time(server.startup));
    sleep(AFTER_A_START);
    record_memory(server, "empty", column)?;
    match column.system {
        System::Cluster => many_regions(server, column, options),
        _ => on_data(server, column, options),
    }
}

fn on_data(server: &mut Server, column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, options.rows);
    let expected = loans::expected(rng.clone(), &keys);
    let check = |server: &Server| {
        let found = server.connect()?.run(EVERY_COLUMN)?.answer;
        ensure!(found == expected, "{found:?}, not {expected:?}");
        Ok(())
    };
    loans::load(&mut server.connect()?, &mut rng, &keys)?;
    check(server)?;
    record_memory(server, "straight after loading and scanning the loans", column)?;
    sleep(Duration::from_secs(options.long_idle_seconds.saturating_sub(2 * options.idle_seconds)));
    let when = format!("{} s later", options.long_idle_seconds.max(2 * options.idle_seconds));
    record_rest(server, &when, column, options)?;

    server.restart(options)?;
    column.note("Start on the loans", Figure::time(server.startup));
    let connected = Instant::now();
    loans::point_reads(&keys).read_last(server)?;
    column.note("First read after that", Figure::time(connected.elapsed()));
    sleep(AFTER_A_START);
    record_memory(server, "restarted on the loans", column)?;
    check(server)
}

fn many_regions(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let (db, regions) = (&mut server.connect()?, options.idle_regions);
    let rows: Vec<_> = (0..regions).map(|id| format!("({id})")).collect();
    db.run("create table spread (id int primary key)")?;
    let split = format!("split table spread between (0) and ({regions}) regions {regions}");
    column.note(&format!("Split into {regions} regions"), Figure::time(db.run(&split)?.elapsed));
    db.run(&format!("insert into spread values {}", rows.join(",")))?;
    record_rest(server, &format!("with {regions} regions"), column, options)?;

    let found = db.run("show table spread regions")?.answer.len();
    ensure!(found >= regions as usize, "the table is in {found} regions");
    let count = db.run("select count(*) from spread")?;
    ensure!(count.answer == [[regions.to_string()]], "{:?} rows", count.answer);
    column.note("First scan of them all", Figure::time(count.elapsed));
    Ok(())
}

/// Leaves the server alone for two periods, and measures the second.
fn record_rest(server: &Server, when: &str, column: &mut Column, options: &Options) -> Result<()> {
    let period = Duration::from_secs(options.idle_seconds);
    sleep(period);
    let ((), cpu) = server.with_cpu(|| sleep(period));
    let cores = cpu.context("CPU time is measured on Linux only")?.div_duration_f64(period);
    column.note(&format!("Idle CPU, {when}"), Figure::Cores(cores));
    record_memory(server, when, column)
}

fn record_memory(server: &Server, when: &str, column: &mut Column) -> Result<()> {
    let usage = server.usage().context("memory is measured on Linux only")?;
    column.note(&format!("Idle memory, {when}"), Figure::Bytes(usage.memory_bytes));
    Ok(())
}
