//! sysbench's OLTP workloads, with uniform keys over four tables.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::report::{Column, Figure, Measurement};
use crate::server::Server;
use crate::session::Session;

const WORKLOADS: [&str; 4] = ["point_select", "read_write", "write_only", "update_index"];
const TABLES: u32 = 4;

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let started = Instant::now();
    sysbench(server, options, "read_write", "prepare")?;
    let load = Figure::Seconds(started.elapsed().as_secs_f64());
    column.record("sysbench prepare", Ok(load.into()));
    for workload in WORKLOADS {
        column.record(&format!("sysbench {workload}"), measure(server, options, workload));
    }
    Ok(())
}

fn measure(server: &Server, options: &Options, workload: &str) -> Result<Measurement> {
    let report = sysbench(server, options, workload, "run")?;
    // transactions: 1234 (56.78 per sec.)
    let rate = report
        .split_once("transactions:")
        .and_then(|(_, rest)| rest.split_once('(')?.1.split(' ').next()?.parse().ok())
        .with_context(|| format!("no rate in {report}"))?;
    // Every transaction that deletes a row puts it back.
    let counts: Vec<_> = (1..=TABLES).map(|n| format!("select count(*) from sbtest{n}")).collect();
    let answer = server.connect()?.run_all(&counts)?.answer;
    let complete = answer.iter().all(|row| row[0] == options.sysbench_rows.to_string());
    ensure!(complete, "the tables have {answer:?} rows");
    Ok(Figure::PerSecond(rate).into())
}

fn sysbench(server: &Server, options: &Options, workload: &str, action: &str) -> Result<String> {
    let output = Command::new("sysbench")
        .arg(format!("oltp_{workload}"))
        .args(["--db-driver=mysql", "--mysql-user=root", "--mysql-db=test", "--rand-type=uniform"])
        .arg(format!("--mysql-host={}", server.addr.ip()))
        .arg(format!("--mysql-port={}", server.addr.port()))
        .arg(format!("--tables={TABLES}"))
        .arg(format!("--table-size={}", options.sysbench_rows))
        .arg(format!("--threads={}", options.sysbench_threads))
        .arg(format!("--time={}", options.sysbench_seconds))
        .arg(action)
        .output()
        .context("cannot run sysbench")?;
    let report = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !report.contains("FATAL"), "{report}{errors}");
    Ok(report)
}
