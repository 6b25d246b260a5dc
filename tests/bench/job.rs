//! The batch job: load a table of loans, cut it into pages, and update it page by page.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Options;
use crate::report::{Column, median};
use crate::server::Server;
use crate::session::{Session, Timed};

const ROWS_PER_INSERT: usize = 5_000;
const PAGES: usize = 40;
const CONNECTIONS: usize = 4;
const SURNAMES: [&str; 12] =
    ["王", "李", "张", "刘", "陈", "杨", "黄", "赵", "周", "吴", "徐", "欧阳"];
const GIVEN_NAMES: [&str; 12] =
    ["伟", "芳", "娜", "秀英", "敏", "静", "志强", "磊", "建军", "洋", "晓燕", "勇"];

const CREATE: &str = "create table tmp_loan (serialno int(11) not null primary key, \
    name varchar(40) not null default '', businesssum int(10) not null default 0)";
const COUNT_AND_SUM: &str = "select count(1), sum(businesssum) from tmp_loan";

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let (keys, inserts) = loans(&mut rng, options.rows);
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
    db.run(CREATE)?;
    let load = median(1, |_| db.run_all(&inserts))?;
    column.record("Load, 5,000 rows an INSERT", Ok(load));
    drop(inserts);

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
    column.record("Update a page", median(runs, |_| db.run_all(&next_updates(1))));

    let after_update = median(runs, |_| {
        db.run_all(&next_updates(1))?;
        checked_paging(db)
    });
    column.record("Paging query straight after an update", after_update);
    let after_update = median(runs, |_| {
        db.run_all(&next_updates(1))?;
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

    let every_page = median(1, |_| in_parallel(server, &next_updates(pages.len())));
    column.record("Update every page, from 4 connections", every_page);
    column.record("Count and sum straight after that", median(1, |_| db.run(COUNT_AND_SUM)));

    // MySQL takes a LIMIT inside IN only through a derived table.
    let (offset, count) = (keys.len() * 95 / 100, page_size / 5);
    let by_offset = median(runs, |run| {
        let update = format!(
            "update tmp_loan set businesssum = {run} where serialno in (select serialno from \
             (select serialno from tmp_loan order by serialno limit {offset}, {count}) page)"
        );
        db.run_all(&["begin", &update, "commit"])
    });
    column.record("Update a fifth of a page at OFFSET 95%", by_offset);
    let contents = "select name, count(*), sum(businesssum), sum(serialno) from tmp_loan \
        group by name order by 4";
    column.record("Group by name", median(runs, |_| db.run(contents)));
    Ok(())
}

/// The keys, which have gaps, and the statements that insert them.
fn loans(rng: &mut ChaCha8Rng, rows: u32) -> (Vec<u32>, Vec<String>) {
    let mut key = 200_000;
    let mut next_key = |_| {
        key += if rng.random_ratio(1, 50) { rng.random_range(2..20) } else { 1 };
        key
    };
    let keys: Vec<u32> = (0..rows).map(&mut next_key).collect();
    let mut row = |key: &u32| {
        let surname = SURNAMES[rng.random_range(0..SURNAMES.len())];
        let given_name = GIVEN_NAMES[rng.random_range(0..GIVEN_NAMES.len())];
        format!("({key},'{surname}{given_name}',{})", rng.random_range(0..100_000))
    };
    let insert = |keys: &[u32]| {
        let rows: Vec<_> = keys.iter().map(&mut row).collect();
        format!("insert into tmp_loan values {}", rows.join(","))
    };
    let inserts = keys.chunks(ROWS_PER_INSERT).map(insert).collect();
    (keys, inserts)
}

/// Answers with the total of affected rows.
fn in_parallel(server: &Server, statements: &[String]) -> Result<Timed> {
    let connections = (0..CONNECTIONS).map(|_| server.connect()).collect::<Result<Vec<_>>>()?;
    let next = AtomicUsize::new(0);
    let work = |mut db: mysql::Conn| -> Result<u64> {
        let mut affected = 0;
        while let Some(sql) = statements.get(next.fetch_add(1, Ordering::Relaxed)) {
            db.run(sql)?;
            affected += db.affected_rows();
        }
        Ok(affected)
    };
    let started = Instant::now();
    let affected = std::thread::scope(|scope| {
        let workers: Vec<_> = connections.into_iter().map(|db| scope.spawn(|| work(db))).collect();
        let join =
            workers.into_iter().map(|worker| worker.join().map_err(|_| anyhow!("a panic"))?);
        join.sum::<Result<u64>>()
    })?;
    Ok(Timed { elapsed: started.elapsed(), answer: vec![vec![affected.to_string()]] })
}
