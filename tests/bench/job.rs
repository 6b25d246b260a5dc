//! The batch job: load a table of loans, cut it into pages, and update it page by page.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use mysql::Conn;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::Options;
use crate::duckdb::DuckDb;
use crate::loans::{self, COUNT_AND_SUM, EVERY_COLUMN};
use crate::report::{Column, median};
use crate::server::Server;
use crate::session::{Session, Timed, in_parallel};

pub const LOAD: &str = "Load, 5,000 rows an INSERT";
pub const PAGING: &str = "Paging query";
pub const COUNT: &str = "Count and sum";
pub const SELECT_PAGE: &str = "Select a page";
pub const UPDATE_PAGE: &str = "Update a page";
pub const UPDATE_AT_OFFSET: &str = "Update a fifth of a page at OFFSET 95%";
const SCAN: &str = "Scan of every column";

const PAGES: usize = 40;
const CONNECTIONS: usize = 4;

/// The loans' keys, cut into pages.
struct Pages {
    size: usize,
    /// The condition that selects each.
    conditions: Vec<String>,
}

impl Pages {
    fn of(keys: &[u32]) -> Self {
        // 50,000 at the full size.
        let unit = if keys.len() > 100_000 { 1000 } else { 1 };
        let size = keys.len().div_ceil(PAGES).next_multiple_of(unit);
        let condition =
            |page: &[u32]| format!("serialno between {} and {}", page[0], page[page.len() - 1]);
        Self { size, conditions: keys.chunks(size).map(condition).collect() }
    }

    /// Runs the paging query, which must find these pages.
    fn query(&self, db: &mut impl Session) -> Result<Timed> {
        let timed = db.run(&format!(
            "select min(t.serialno) as start_key, max(t.serialno) as end_key, count(*) as page_size \
             from (select *, row_number () over (order by serialno) as row_num from tmp_loan) t \
             group by floor((t.row_num - 1) / {}) order by start_key",
            self.size
        ))?;
        let bounds =
            timed.answer.iter().map(|row| format!("serialno between {} and {}", row[0], row[1]));
        ensure!(bounds.eq(self.conditions.iter().cloned()), "wrong pages: {:?}", timed.answer);
        Ok(timed)
    }

    /// The reads of the fresh table, which DuckDB runs too.
    fn record_reads(&self, db: &mut impl Session, column: &mut Column, runs: u32) {
        column.record(PAGING, median(runs, |_| self.query(db)));
        column.record(COUNT, median(runs, |_| db.run(COUNT_AND_SUM)));
        let select_page = |run| {
            let page = &self.conditions[run as usize % self.conditions.len()];
            let mut timed = db.run(&format!("select serialno from tmp_loan where {page}"))?;
            timed.answer.sort();
            Ok(timed)
        };
        column.record(SELECT_PAGE, median(runs, select_page));
    }
}

pub fn run_on_duckdb(column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, options.rows);
    let dir = tempfile::TempDir::new_in(&options.data_dir)?;
    let path = dir.path().join("loans");
    let mut file = BufWriter::new(File::create(&path)?);
    for key in &keys {
        let (name, amount) = loans::draw(&mut rng);
        writeln!(file, "{key}|{name}|{amount}")?;
    }
    file.flush()?;
    let db = &mut DuckDb::start(&options.python)?;
    db.create_from("tmp_loan", "serialno int primary key, name varchar, businesssum int", &path)?;
    Pages::of(&keys).record_reads(db, column, options.runs);
    Ok(())
}

/// Scans of the fresh table, and of the same with newer versions of 1% of its rows.
fn record_scans_after_writes(db: &mut Conn, chosen: &[u32], column: &mut Column, runs: u32) {
    let update = |keys: &[u32]| {
        let list = keys.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        format!("update tmp_loan set businesssum = businesssum + 1 where serialno in ({list})")
    };
    let updates: Vec<_> = chosen.chunks(1000).map(update).collect();
    column.record(SCAN, median(runs, |_| db.run(EVERY_COLUMN)));
    for (clean, sql) in [(COUNT, COUNT_AND_SUM), (SCAN, EVERY_COLUMN)] {
        let first = format!("{clean} straight after updating 1% at random");
        column.record(&first, median(runs, |_| db.run_all(&updates).and_then(|_| db.run(sql))));
        column.record_ratio(&format!("{first}, over the clean one"), &first, clean);
        let again = format!("{clean} again");
        column.record(&again, median(runs, |_| db.run(sql)));
        column.record_ratio(&format!("{again}, over the clean one"), &again, clean);
    }
}

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, options.rows);
    let paged = Pages::of(&keys);
    let (pages, page_size) = (&paged.conditions, paged.size);
    // Every update takes another page and writes a new value, so that it changes every row.
    let mut updates = (1_000_000..)
        .zip(pages.iter().cycle())
        .map(|(value, page)| format!("update tmp_loan set businesssum = {value} where {page}"));
    let mut next_updates = |count| updates.by_ref().take(count).collect::<Vec<_>>();

    let (db, runs) = (&mut server.connect()?, options.runs);
    let (load, cpu) = server.with_cpu(|| {
        let load = median(1, |_| loans::load(db, &mut rng, &keys))?;
        server.catch_up().map(|()| load)
    });
    column.record(LOAD, Ok(load?));
    column.note_cpu(LOAD, cpu);
    paged.record_reads(db, column, runs);
    let chosen: Vec<_> = keys.choose_multiple(&mut rng, keys.len() / 100).copied().collect();
    record_scans_after_writes(db, &chosen, column, runs);

    let (update, cpu) = server.with_cpu(|| {
        let update = median(runs, |_| db.run_all(next_updates(1)))?;
        server.catch_up().map(|()| update)
    });
    column.record(UPDATE_PAGE, update);
    column.note_cpu(UPDATE_PAGE, cpu.map(|cpu| cpu / runs));
    let after_update = median(runs, |_| {
        db.run_all(next_updates(1))?;
        paged.query(db)
    });
    column.record("Paging query straight after an update", after_update);
    let after_update = median(runs, |_| {
        db.run_all(next_updates(1))?;
        db.run(COUNT_AND_SUM)
    });
    column.record("Count and sum straight after an update", after_update);

    let every_page = median(1, |_| in_parallel(server, CONNECTIONS, &next_updates(pages.len())));
    column.record("Update every page, from 4 connections", every_page);
    column.record("Count and sum straight after that", median(1, |_| db.run(COUNT_AND_SUM)));

    server.catch_up()?;
    // MySQL takes a LIMIT inside IN only through a derived table.
    let (offset, count) = (keys.len() * 95 / 100, page_size / 5);
    let by_offset = median(runs, |run| {
        let update = format!(
            "update tmp_loan set businesssum = {run} where serialno in (select serialno from \
             (select serialno from tmp_loan order by serialno limit {offset}, {count}) page)"
        );
        db.run_all(["begin", &update, "commit"])
    });
    column.record(UPDATE_AT_OFFSET, by_offset);
    for (which, offset) in [("first", 0), ("last", keys.len() - count)] {
        let select = format!("select * from tmp_loan order by serialno limit {offset}, {count}");
        column
            .record(&format!("Select the {which} OFFSET page"), median(runs, |_| db.run(&select)));
    }

    let add_one = "update tmp_loan set businesssum = businesssum + 1";
    let job: Vec<String> = match column.system.is_peer() {
        true => pages.iter().map(|page| format!("{add_one} where {page}")).collect(),
        false => vec![format!("batch on serialno limit {page_size} {add_one}")],
    };
    let reads = loans::point_reads(&keys);
    let (during, batch) = reads.during(server, || db.run_all(&job))?;
    let batch = Timed { elapsed: batch.elapsed, answer: db.run(COUNT_AND_SUM)?.answer };
    column.record("BATCH update (MySQL: the pages in turn)", Ok(batch.into()));
    during.record(column, "Point read during that");
    if !column.system.is_peer() {
        let (during, vacuum) = reads.during(server, || db.run("vacuum full tmp_loan"))?;
        column.record("VACUUM FULL, which flushes and compacts", Ok(vacuum.into()));
        during.record(column, "Point read during VACUUM FULL");
    }
    server.catch_up()?;
    reads.idle(server)?.record(column, "Point read afterwards");

    let contents = "select name, count(*), sum(businesssum), sum(serialno) from tmp_loan \
        group by name order by 4";
    column.record("Group by name", median(runs, |_| db.run(contents)));
    Ok(())
}
