//! What ten times the data costs: the same steps on a small and a large table, each on a new server.

use std::time::Instant;

use anyhow::{Result, ensure};
use copra_kv_node::KvNodeConfig;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::loans::{self, COUNT_AND_SUM, EVERY_COLUMN};
use crate::report::{Column, Figure, median};
use crate::server::Server;
use crate::session::Session;
use crate::{Options, sysbench};

const LOAD: &str = "Load";
const FIRST_SCAN: &str = "First scan of every column";
const SCAN: &str = "Scan of every column";
const COUNT: &str = "Count and sum";
const KILL: &str = "From kill -9 to the first read";
const RESTART: &str = "Start after SIGTERM, to the first read";
const PEAK: &str = "Peak memory of the largest process";

pub fn run(column: &mut Column, options: &Options) -> Result<()> {
    let [small, large] = [options.rows, options.large_rows].map(|rows| format!("{rows} loans"));
    loans_of(options.rows, &small, column, options)?;
    loans_of(options.large_rows, &large, column, options)?;
    let reads = ["Point read, median", "Point read, p99"];
    for work in [LOAD, FIRST_SCAN, SCAN, COUNT, KILL, RESTART, PEAK].iter().chain(&reads) {
        let (large, small) = (format!("{large}: {work}"), format!("{small}: {work}"));
        column.record_ratio(&format!("Large over small: {work}"), &large, &small);
    }

    let server = Server::start(column.system, options)?;
    let rows = options.large_sysbench_rows;
    let tables = sysbench::Tables::prepare(&server, rows, column, options)?;
    for workload in ["point_select", "read_write"] {
        let suffix = format!(", {rows} rows a table");
        tables.record(column, workload, &suffix, options.sysbench_threads);
    }
    record_peak(&server, "sysbench", column);
    Ok(())
}

fn loans_of(rows: u32, size: &str, column: &mut Column, options: &Options) -> Result<()> {
    let name = |work: &str| format!("{size}: {work}");
    let mut server = Server::start(column.system, options)?;
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, rows);
    let expected = loans::expected(rng.clone(), &keys);
    let db = &mut server.connect()?;
    column.record(&name(LOAD), Ok(median(1, |_| loans::load(db, &mut rng, &keys))?));
    let scan = |db: &mut mysql::Conn| {
        let timed = db.run(EVERY_COLUMN)?;
        ensure!(timed.answer == expected, "{:?}, not {expected:?}", timed.answer);
        Ok(timed)
    };
    column.record(&name(FIRST_SCAN), median(1, |_| scan(db)));
    column.record(&name(SCAN), median(options.runs, |_| scan(db)));
    let count = |_| {
        let timed = db.run(COUNT_AND_SUM)?;
        ensure!(timed.answer[0] == expected[0][..2], "{:?}, not {expected:?}", timed.answer);
        Ok(timed)
    };
    column.record(&name(COUNT), median(options.runs, count));
    let reads = loans::point_reads(&keys);
    reads.idle(&server)?.record(column, &name("Point read"));
    record_peak(&server, size, column);

    server.kill()?;
    for work in [KILL, RESTART] {
        server.stop();
        let started = Instant::now();
        server.restart(options)?;
        reads.read_last(&server)?;
        column.note(&name(work), Figure::time(started.elapsed()));
    }
    scan(&mut server.connect()?).map(drop)
}

fn record_peak(server: &Server, size: &str, column: &mut Column) {
    let Some(usage) = server.usage() else { return };
    let KvNodeConfig { cache_bytes, row_store_bytes, .. } = KvNodeConfig::default();
    let (peak, budget) = (usage.largest_process_bytes, cache_bytes + row_store_bytes);
    column.note(&format!("{size}: {PEAK}"), Figure::Bytes(peak));
    let name = format!("{size}: That over the {} MiB of cache and row store", budget >> 20);
    column.note(&name, Figure::Ratio(peak as f64 / budget as f64));
}
