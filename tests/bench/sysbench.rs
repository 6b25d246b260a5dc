//! sysbench's OLTP workloads, with uniform keys over four tables.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::report::{Column, Figure};
use crate::server::Server;
use crate::session::Session;

const WORKLOADS: [&str; 4] = ["point_select", "read_write", "write_only", "update_index"];
const TABLES: u32 = 4;
const SPLIT: &str = ", 8 regions a table";

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let threads = options.sysbench_threads;
    let started = Instant::now();
    sysbench(server, options, "read_write", threads, "prepare")?;
    let load = Figure::Seconds(started.elapsed().as_secs_f64());
    column.record("sysbench prepare", Ok(load.into()));
    for (variant, threads) in [("", threads), (", one thread", 1), (SPLIT, threads)] {
        // A peer runs the same again, to have a figure from the same minute of its life.
        if variant == SPLIT && !column.system.is_peer() {
            let end = options.sysbench_rows + 1;
            let split = |n| format!("split table sbtest{n} between (1) and ({end}) regions 8");
            server.connect()?.run_all((1..=TABLES).map(split))?;
        }
        for workload in WORKLOADS {
            let before = server.usage();
            let outcome = measure(server, options, workload, threads);
            let count = outcome.as_ref().ok().map(|(count, _)| *count);
            let name = format!("{workload}{variant}");
            column.record(&name, outcome.map(|(_, rate)| Figure::PerSecond(rate).into()));
            if let ("", Some(count), Some(before), Some(after)) =
                (variant, count, before, server.usage())
            {
                let each = Figure::Seconds((after.cpu - before.cpu).as_secs_f64() / count);
                column.record(&format!("{name}, server CPU each"), Ok(each.into()));
            }
        }
    }
    Ok(())
}

/// How many transactions there were, and how many a second.
fn measure(server: &Server, options: &Options, workload: &str, threads: u32) -> Result<(f64, f64)> {
    let report = sysbench(server, options, workload, threads, "run")?;
    // transactions: 1234 (56.78 per sec.)
    let figures = || {
        let (count, rest) = report.split_once("transactions:")?.1.split_once('(')?;
        Some((count.trim().parse().ok()?, rest.split(' ').next()?.parse().ok()?))
    };
    let figures = figures().with_context(|| format!("no rate in {report}"))?;
    // Every transaction that deletes a row puts it back.
    let counts: Vec<_> = (1..=TABLES).map(|n| format!("select count(*) from sbtest{n}")).collect();
    let answer = server.connect()?.run_all(&counts)?.answer;
    let complete = answer.iter().all(|row| row[0] == options.sysbench_rows.to_string());
    ensure!(complete, "the tables have {answer:?} rows");
    Ok(figures)
}

fn sysbench(
    server: &Server,
    options: &Options,
    workload: &str,
    threads: u32,
    action: &str,
) -> Result<String> {
    let output = Command::new("sysbench")
        .arg(format!("oltp_{workload}"))
        .args(["--db-driver=mysql", "--mysql-user=root", "--mysql-db=test", "--rand-type=uniform"])
        .arg(format!("--mysql-host={}", server.addr.ip()))
        .arg(format!("--mysql-port={}", server.addr.port()))
        .arg(format!("--tables={TABLES}"))
        .arg(format!("--table-size={}", options.sysbench_rows))
        .arg(format!("--threads={threads}"))
        .arg(format!("--time={}", options.sysbench_seconds))
        .arg(action)
        .output()
        .context("cannot run sysbench")?;
    let report = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !report.contains("FATAL"), "{report}{errors}");
    Ok(report)
}
