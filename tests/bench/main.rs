//! Runs the same work on Copra and its peers, one after another, checks that their answers agree,
//! and prints medians and ratios. `docs/performance.md` describes the method.

mod duckdb;
mod growth;
mod idle;
mod job;
mod large;
mod latency;
mod loans;
mod mysqld;
mod report;
mod server;
mod session;
mod space;
mod sysbench;
mod targets;
mod tpch;
mod upserts;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clap::{Parser, ValueEnum};

use report::Column;
use server::Server;

#[derive(Parser)]
#[command(name = "cargo bench --bench compare --")]
struct Options {
    /// What to run
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "sysbench,job,tpch,growth,idle"
    )]
    suites: Vec<Suite>,
    /// Where to run it; ratios are against the peers among these [default: the suite's usual ones]
    #[arg(long, value_enum, value_delimiter = ',')]
    systems: Vec<System>,
    /// Times that each statement is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Rows of the job's table
    #[arg(long, default_value_t = 1_998_985, value_parser = clap::value_parser!(u32).range(1000..=100_000_000))]
    rows: u32,
    /// Rows of the large table in the suites `growth` and `large`
    #[arg(long, default_value_t = 20_000_000, value_parser = clap::value_parser!(u32).range(1000..=1_000_000_000))]
    large_rows: u32,
    /// TPC-H's scale factor; the published answers are for 1
    #[arg(long, default_value_t = 1.0)]
    scale_factor: f64,
    /// The TPC-H queries to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..=22))]
    queries: Vec<i32>,
    /// Also run TPC-H's queries on Copra under this memory budget, in MiB; 0 to skip that
    #[arg(long, default_value_t = 64)]
    small_budget_mib: u32,
    /// Rows of each of sysbench's four tables
    #[arg(long, default_value_t = 100_000)]
    sysbench_rows: u32,
    /// The same in the suite `growth`
    #[arg(long, default_value_t = 1_000_000)]
    large_sysbench_rows: u32,
    /// Length of each sysbench round
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    sysbench_seconds: u32,
    /// Rounds of each sysbench workload
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    sysbench_rounds: u32,
    /// The ways to run sysbench
    #[arg(long, value_enum, value_delimiter = ',', default_value = "plain,one-thread,regions")]
    sysbench_variants: Vec<sysbench::Variant>,
    /// Connections that sysbench uses
    #[arg(long, default_value_t = 16)]
    sysbench_threads: u32,
    /// Regions of the idle cluster
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(2..=1000))]
    idle_regions: u32,
    /// An idle server is left alone for this long, and then measured for as long
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..))]
    idle_seconds: u64,
    /// How long `serve` is left alone after work, in all; it keeps its caches for a minute
    #[arg(long, default_value_t = 80)]
    long_idle_seconds: u64,
    /// A statement fails after this many seconds
    #[arg(long, default_value_t = 300)]
    timeout_seconds: u64,
    /// MySQL 8.4's server
    #[arg(long, env = "MYSQLD", default_value = "mysqld")]
    mysqld: PathBuf,
    /// A Python that has the `duckdb` package
    #[arg(long, env = "PYTHON", default_value = "python3")]
    python: PathBuf,
    /// The build of Copra to measure
    #[arg(long, env = "COPRA_BIN", default_value = env!("CARGO_BIN_EXE_copra"))]
    copra: PathBuf,
    /// Where the servers keep their data; it should be on a real disk
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    data_dir: PathBuf,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Load, page through and update a table of loans
    Job,
    Tpch,
    /// Needs `sysbench` on the path
    Sysbench,
    /// Unique mode beside ON DUPLICATE KEY UPDATE
    Upserts,
    /// Copra only: disk and reads after many rewrites and deletes
    Space,
    /// Copra only: one transaction over a large table, and a crash inside it
    Large,
    /// Copra only: ten times the data
    Growth,
    /// Copra only: starting, and doing nothing
    Idle,
}

impl Suite {
    /// Those of `chosen` that it can run on, or else its usual ones.
    fn systems(self, chosen: &[System]) -> Vec<System> {
        use System::{Cluster, Duckdb, Group, Mysql, Serve};
        let (usual, others): (&[System], &[System]) = match self {
            Self::Job => (&[Mysql, Serve, Group, Cluster, Duckdb], &[]),
            Self::Sysbench => (&[Mysql, Serve, Group, Cluster], &[]),
            Self::Tpch => (&[Duckdb, Serve, Cluster], &[Mysql]),
            Self::Upserts => (&[Mysql, Serve], &[Cluster]),
            Self::Space | Self::Large | Self::Growth => (&[Serve], &[Cluster]),
            Self::Idle => (&[Serve, Cluster], &[]),
        };
        let can_run = |system: &System| usual.contains(system) || others.contains(system);
        match chosen {
            [] => usual.to_vec(),
            _ => chosen.iter().copied().filter(can_run).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum System {
    Mysql,
    /// Three MySQL servers under Group Replication
    Group,
    /// For TPC-H and the job's reads
    Duckdb,
    /// `copra serve`
    Serve,
    /// `copra playground` with three KV nodes
    Cluster,
}

impl System {
    fn name(self) -> &'static str {
        match self {
            Self::Mysql => "MySQL",
            Self::Group => "Group Replication",
            Self::Duckdb => "DuckDB",
            Self::Serve => "serve",
            Self::Cluster => "cluster",
        }
    }

    fn is_peer(self) -> bool {
        matches!(self, Self::Mysql | Self::Group | Self::Duckdb)
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (mut sound, mut measured) = (true, Vec::new());
    for &suite in &options.suites {
        let started = Instant::now();
        let measure = |system| {
            let mut column = Column::new(system);
            // An answer of the wrong shape panics, which must not lose the other figures.
            let outcome = catch_unwind(AssertUnwindSafe(|| run(suite, &mut column, &options)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a panic"))) {
                column.record("The suite", Err(error));
            }
            column
        };
        let mut columns: Vec<_> =
            suite.systems(&options.systems).into_iter().map(measure).collect();
        let title = format!("{suite:?}, in {} s", started.elapsed().as_secs()).to_lowercase();
        sound &= report::print(&title, &columns);
        measured.append(&mut columns);
    }
    targets::print(&measured);
    if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each suite gets a new server, which runs alone.
fn run(suite: Suite, column: &mut Column, options: &Options) -> Result<()> {
    std::fs::create_dir_all(&options.data_dir)?;
    let system = column.system;
    let start = || Server::start(system, options);
    let work: fn(&Server, &mut Column, &Options) -> Result<()> = match suite {
        Suite::Job if system == System::Duckdb => return job::run_on_duckdb(column, options),
        Suite::Tpch if system == System::Duckdb => return tpch::run_on_duckdb(column, options),
        Suite::Growth => return growth::run(column, options),
        Suite::Idle => return idle::run(&mut start()?, column, options),
        Suite::Large => return large::run(&mut start()?, column, options),
        Suite::Job => job::run,
        Suite::Tpch => tpch::run,
        Suite::Sysbench => sysbench::run,
        Suite::Upserts => upserts::run,
        Suite::Space => space::run,
    };
    let server = start()?;
    let outcome = work(&server, column, options);
    column.record_usage(server.usage());
    outcome
}
