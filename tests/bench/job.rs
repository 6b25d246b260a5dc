//! The batch job: load a table of loans, cut it into pages, and update it page by page.

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::loans::{self, COUNT_AND_SUM};
use crate::report::{Column, median};
use crate::server::Server;
use crate::session::{Session, Timed, in_parallel};
use crate::{Options, latency};

const PAGES: usize = 40;
const CONNECTIONS: usize = 4;

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let keys = loans::keys(&mut rng, options.rows);
    // 50,000 at the full size.
    let page_size =
        keys.len().div_ceil(PAGES).next_multiple_of(if keys.len() > 100_000 { 1000 } else { 1 });
    let pages: Vec<String> = keys
        .chunks(page_size)
        .map(|page| format!("serialno between {} and {}", page[0], page[page.len() - 1]))
        .collect();
    let paging = format!(
        "select min(t.serialno) as start_key, max(t.serialno) as end_key, count(*) as page_size \
         from (select *, row_number () over (order by serialno) as row_num from tmp_loan) t \
         group by floor((t.row_num - 1) / {page_size}) order by start_key"
    );
    // Every update takes another page and writes a new value, so that it changes every row.
    let mut updates = (1_000_000..)
        .zip(pages.iter().cycle())
        .map(|(value, page)| format!("update tmp_loan set businesssum = {value} where {page}"));
    let mut next_updates = |count| updates.by_ref().take(count).collect::<Vec<_>>();

    let (db, runs) = (&mut server.connect()?, options.runs);
    let load = median(1, |_| loans::load(db, &mut rng, &keys))?;
    column.record("Load, 5,000 rows an INSERT", Ok(load));

    let checked_paging = |db: &mut mysql::Conn| {
        let timed = db.run(&paging)?;
        let bounds =
            timed.answer.iter().map(|row| format!("serialno between {} and {}", row[0], row[1]));
        ensure!(bounds.eq(pages.iter().cloned()), "wrong pages: {:?}", timed.answer);
        Ok(timed)
    };
    column.record("Paging query", median(runs, |_| checked_paging(db)));
    column.record("Count and sum", median(runs, |_| db.run(COUNT_AND_SUM)));
    let select_page = |run| {
        let page = &pages[run as usize % pages.len()];
        db.run(&format!("select serialno from tmp_loan where {page}"))
    };
    column.record("Select a page", median(runs, select_page));
    column.record("Update a page", median(runs, |_| db.run_all(next_updates(1))));

    let after_update = median(runs, |_| {
        db.run_all(next_updates(1))?;
        checked_paging(db)
    });
    column.record("Paging query straight after an update", after_update);
    let after_update = median(runs, |_| {
        db.run_all(next_updates(1))?;
        db.run(COUNT_AND_SUM)
    });
    column.record("Count and sum straight after an update", after_update);
    let after_scattered = median(runs, |_| {
        let chosen: Vec<_> = keys.choose_multiple(&mut rng, keys.len() / 100).collect();
        for chosen in chosen.chunks(1000) {
            let list = chosen.iter().map(|key| key.to_string()).collect::<Vec<_>>().join(",");
            db.run(&format!(
                "update tmp_loan set businesssum = businesssum + 1 where serialno in ({list})"
            ))?;
        }
        db.run(COUNT_AND_SUM)
    });
    column.record("Count and sum after updating 1% at random", after_scattered);

    let every_page = median(1, |_| in_parallel(server, CONNECTIONS, &next_updates(pages.len())));
    column.record("Update every page, from 4 connections", every_page);
    column.record("Count and sum straight after that", median(1, |_| db.run(COUNT_AND_SUM)));

    // MySQL takes a LIMIT inside IN only through a derived table.
    let (offset, count) = (keys.len() * 95 / 100, page_size / 5);
    let by_offset = median(runs, |run| {
        let update = format!(
            "update tmp_loan set businesssum = {run} where serialno in (select serialno from \
             (select serialno from tmp_loan order by serialno limit {offset}, {count}) page)"
        );
        db.run_all(["begin", &update, "commit"])
    });
    column.record("Update a fifth of a page at OFFSET 95%", by_offset);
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
    let mut run_job = || {
        let elapsed = db.run_all(&job)?.elapsed;
        Ok(Timed { elapsed, answer: db.run(COUNT_AND_SUM)?.answer })
    };
    column.record("BATCH update (MySQL: the pages in turn)", median(runs.min(3), |_| run_job()));
    let (reads, _) = latency::during(server, &keys, run_job)?;
    reads.record(column, "Point read during that");
    latency::idle(server, &keys)?.record(column, "Point read afterwards");

    let contents = "select name, count(*), sum(businesssum), sum(serialno) from tmp_loan \
        group by name order by 4";
    column.record("Group by name", median(runs, |_| db.run(contents)));
    Ok(())
}
