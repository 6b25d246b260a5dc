//! sysbench's OLTP workloads, with uniform keys over four tables.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::Options;
use crate::report::{Column, Figure, middle};
use crate::server::{Process, Server};
use crate::session::Session;

const WORKLOADS: [&str; 4] = ["point_select", "read_write", "write_only", "update_index"];
const TABLES: u32 = 4;
const REGIONS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Variant {
    /// As many threads as `--sysbench-threads`
    Plain,
    OneThread,
    /// Each table in 8 regions, so that commits take two phases
    Regions,
}

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let tables = Tables::prepare(server, options.sysbench_rows, column, options)?;
    let wanted = |variant| options.sysbench_variants.contains(&variant);
    let (is_peer, threads) = (column.system.is_peer(), options.sysbench_threads);
    if wanted(Variant::Plain) || is_peer && wanted(Variant::Regions) {
        WORKLOADS.iter().for_each(|workload| tables.record(column, workload, "", threads));
    }
    if wanted(Variant::OneThread) {
        WORKLOADS.iter().for_each(|workload| tables.record(column, workload, ", one thread", 1));
    }
    if wanted(Variant::Regions) {
        let suffix = format!(", {REGIONS} regions a table");
        if is_peer {
            // A peer has no regions, so its plain figures stand.
            for workload in WORKLOADS {
                column.repeat(&format!("{workload}{suffix}"), workload);
            }
        } else {
            tables.split()?;
            WORKLOADS.iter().for_each(|workload| tables.record(column, workload, &suffix, threads));
        }
    }
    Ok(())
}

pub struct Tables<'a> {
    server: &'a Server,
    options: &'a Options,
    /// Of each table.
    rows: u32,
}

struct Round {
    transactions: u64,
    per_second: f64,
}

impl<'a> Tables<'a> {
    pub fn prepare(
        server: &'a Server,
        rows: u32,
        column: &mut Column,
        options: &'a Options,
    ) -> Result<Self> {
        let (tables, started) = (Self { server, options, rows }, Instant::now());
        tables.sysbench("read_write", TABLES, "prepare")?;
        column.note("sysbench prepare", Figure::time(started.elapsed()));
        server.catch_up()?;
        Ok(tables)
    }

    fn split(&self) -> Result<()> {
        let (mut db, end) = (self.server.connect()?, self.rows + 1);
        for n in 1..=TABLES {
            db.run(&format!("split table sbtest{n} between (1) and ({end}) regions {REGIONS}"))?;
            let regions = db.run(&format!("show table sbtest{n} regions"))?.answer.len();
            ensure!(regions >= REGIONS as usize, "sbtest{n} is in {regions} regions");
        }
        Ok(())
    }

    /// Records the median rate of the rounds, and the server's CPU time for a transaction.
    pub fn record(&self, column: &mut Column, workload: &str, suffix: &str, threads: u32) {
        let name = format!("{workload}{suffix}");
        match self.measure(workload, threads) {
            Ok((rate, cpu_each)) => {
                column.note(&name, Figure::PerSecond(rate));
                column.note_cpu(&name, cpu_each);
            }
            Err(error) => column.record(&name, Err(error)),
        }
    }

    fn measure(&self, workload: &str, threads: u32) -> Result<(f64, Option<Duration>)> {
        let before = self.checked_sum_of_k()?;
        let (rounds, cpu) = self.server.with_cpu(|| {
            let rounds = (0..self.options.sysbench_rounds).map(|_| self.round(workload, threads));
            let rounds = rounds.collect::<Result<Vec<_>>>()?;
            self.server.catch_up().map(|()| rounds)
        });
        let rounds = rounds?;
        let transactions: u64 = rounds.iter().map(|round| round.transactions).sum();
        ensure!(transactions > 0, "no transaction ended");
        let added = self.checked_sum_of_k()? - before;
        // The other workloads insert rows with a random `k`.
        match workload {
            "point_select" => ensure!(added == 0, "reads added {added} to k"),
            "update_index" => {
                ensure!(added == transactions as i64, "{transactions} increments added {added}");
            }
            _ => {}
        }
        let rate = middle(rounds.iter().map(|round| round.per_second).collect());
        Ok((rate, cpu.map(|cpu| cpu.div_f64(transactions as f64))))
    }

    /// Every transaction that deletes a row puts it back, and each index must match its table.
    fn checked_sum_of_k(&self) -> Result<i64> {
        let (mut db, rows, mut sum) = (self.server.connect()?, u64::from(self.rows), 0);
        let all_ids = [rows, rows * (rows + 1) / 2].map(|figure| figure.to_string());
        for n in 1..=TABLES {
            let totals = "select count(*), sum(id), sum(k), sum(k * (id % 97))";
            let mut through = |index: &str| {
                let sql = format!("{totals} from sbtest{n} force index ({index})");
                db.run(&sql)?.answer.pop().context("no totals")
            };
            let (table, index) = (through("primary")?, through(&format!("k_{n}"))?);
            ensure!(table[..2] == all_ids, "sbtest{n} has {table:?}, not {all_ids:?}");
            ensure!(table == index, "sbtest{n} has {table:?}, and its index {index:?}");
            sum += table[2].parse::<i64>()?;
        }
        Ok(sum)
    }

    fn round(&self, workload: &str, threads: u32) -> Result<Round> {
        let report = self.sysbench(workload, threads, "run")?;
        // transactions: 1234 (56.78 per sec.)
        let round = || {
            let (count, rest) = report.split_once("transactions:")?.1.split_once('(')?;
            let per_second = rest.split(' ').next()?.parse().ok()?;
            Some(Round { transactions: count.trim().parse().ok()?, per_second })
        };
        round().with_context(|| format!("no rate in {report}"))
    }

    fn sysbench(&self, workload: &str, threads: u32, action: &str) -> Result<String> {
        let Self { server, options, rows } = self;
        let path = server.dir().join("sysbench.log");
        let output = File::create(&path)?;
        let child = Command::new("sysbench")
            .arg(format!("oltp_{workload}"))
            .args(["--db-driver=mysql", "--mysql-user=root", "--mysql-db=test"])
            .arg(format!("--mysql-host={}", server.addr.ip()))
            .arg(format!("--mysql-port={}", server.addr.port()))
            .arg(format!("--tables={TABLES}"))
            .arg(format!("--table-size={rows}"))
            .arg(format!("--threads={threads}"))
            .arg(format!("--time={}", options.sysbench_seconds))
            .args(["--rand-type=uniform", action])
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn();
        let limit = options.timeout_seconds + u64::from(options.sysbench_seconds);
        let mut process = Process(child.context("cannot run sysbench")?);
        let status = process.wait(Duration::from_secs(limit)).context("sysbench")?;
        let report = fs::read_to_string(path)?;
        let fatal = report.lines().find(|line| line.contains("FATAL"));
        ensure!(status.success() && fatal.is_none(), "{}", fatal.unwrap_or(&report));
        Ok(report)
    }
}
