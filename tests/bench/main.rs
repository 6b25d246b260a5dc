//! Runs the same work on Copra and its peers, one after another, checks that their answers agree,
//! and prints medians and ratios. `docs/performance.md` describes the method.

mod duckdb;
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
mod tpch;
mod upserts;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use report::{Column, Figure};
use server::Server;

#[derive(Parser)]
#[command(name = "cargo bench --bench compare --")]
struct Options {
    /// What to run
    #[arg(long, value_enum, value_delimiter = ',', default_value = "job")]
    suites: Vec<Suite>,
    /// Where to run it; ratios are against the peers among these
    #[arg(long, value_enum, value_delimiter = ',', default_value = "mysql,serve")]
    systems: Vec<System>,
    /// Times that each statement is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Rows of the job's table
    #[arg(long, default_value_t = 1_998_985, value_parser = clap::value_parser!(u32).range(1000..=100_000_000))]
    rows: u32,
    /// Rows of the table in the suite `large`
    #[arg(long, default_value_t = 20_000_000, value_parser = clap::value_parser!(u32).range(1000..=1_000_000_000))]
    large_rows: u32,
    /// TPC-H's scale factor; the published answers are for 1
    #[arg(long, default_value_t = 1.0)]
    scale_factor: f64,
    /// The TPC-H queries to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..=22))]
    queries: Vec<i32>,
    /// Also run TPC-H's queries on Copra under this memory budget, in MiB
    #[arg(long, default_value_t = 64)]
    small_budget_mib: u32,
    /// Rows of each of sysbench's four tables
    #[arg(long, default_value_t = 100_000)]
    sysbench_rows: u32,
    /// Length of each sysbench workload
    #[arg(long, default_value_t = 10)]
    sysbench_seconds: u32,
    /// Connections that sysbench uses
    #[arg(long, default_value_t = 16)]
    sysbench_threads: u32,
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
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
}

impl Suite {
    fn runs_on(self, system: System) -> bool {
        match system {
            System::Duckdb => self == Self::Tpch,
            System::Mysql => !matches!(self, Self::Space | Self::Large),
            System::Group => matches!(self, Self::Job | Self::Sysbench),
            System::Serve | System::Cluster => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum System {
    Mysql,
    /// Three MySQL servers under Group Replication
    Group,
    /// For TPC-H only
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
    let mut sound = true;
    for &suite in &options.suites {
        let systems = options.systems.iter().copied();
        let systems = systems.filter(|system| suite.runs_on(*system));
        let measure = |system| {
            let mut column = Column::new(system);
            if let Err(error) = run(suite, &mut column, &options) {
                column.record("The suite", Err(error));
            }
            column
        };
        sound &= report::print(&systems.map(measure).collect::<Vec<_>>());
    }
    if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each suite gets a new server, which runs alone.
fn run(suite: Suite, column: &mut Column, options: &Options) -> Result<()> {
    std::fs::create_dir_all(&options.data_dir)?;
    let server = match column.system {
        System::Duckdb => return tpch::run_on_duckdb(column, options),
        System::Mysql => Server::mysql(1, options)?,
        System::Group => Server::mysql(3, options)?,
        System::Serve => Server::copra(&["serve"], options)?,
        System::Cluster => Server::copra(&["playground", "--kv-nodes", "3"], options)?,
    };
    if let (Some(startup), Some(usage)) = (server.startup, server.usage()) {
        column.record("Start", Ok(Figure::Seconds(startup.as_secs_f64()).into()));
        column.record("Memory after the start", Ok(Figure::Bytes(usage.peak_memory_bytes).into()));
    }
    let outcome = match suite {
        Suite::Job => job::run(&server, column, options),
        Suite::Tpch => tpch::run(&server, column, options),
        Suite::Sysbench => sysbench::run(&server, column, options),
        Suite::Upserts => upserts::run(&server, column, options),
        Suite::Space => space::run(&server, column, options),
        Suite::Large => return large::run(server, column, options),
    };
    column.record_usage(server.usage());
    outcome
}
