//! The table of loans that several suites work on.

use anyhow::Result;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::latency::PointReads;
use crate::session::{Answer, Session, Timed};

const ROWS_PER_INSERT: usize = 5_000;
const SURNAMES: [&str; 12] =
    ["王", "李", "张", "刘", "陈", "杨", "黄", "赵", "周", "吴", "徐", "欧阳"];
const GIVEN_NAMES: [&str; 12] =
    ["伟", "芳", "娜", "秀英", "敏", "静", "志强", "磊", "建军", "洋", "晓燕", "勇"];

const CREATE: &str = "create table tmp_loan (serialno int(11) not null primary key, \
    name varchar(40) not null default '', businesssum int(10) not null default 0)";
pub const COUNT_AND_SUM: &str = "select count(1), sum(businesssum) from tmp_loan";
pub const EVERY_COLUMN: &str =
    "select count(*), sum(businesssum), sum(serialno), sum(length(name)) from tmp_loan";

/// Ascending, with gaps.
pub fn keys(rng: &mut ChaCha8Rng, rows: u32) -> Vec<u32> {
    let mut key = 200_000;
    let next_key = |_| {
        key += if rng.random_ratio(1, 50) { rng.random_range(2..20) } else { 1 };
        key
    };
    (0..rows).map(next_key).collect()
}

/// A loan's name and amount.
pub fn draw(rng: &mut ChaCha8Rng) -> (String, u64) {
    let surname = SURNAMES[rng.random_range(0..SURNAMES.len())];
    let given_name = GIVEN_NAMES[rng.random_range(0..GIVEN_NAMES.len())];
    ([surname, given_name].concat(), rng.random_range(0..100_000))
}

/// Creates and fills the table. Only the INSERTs are timed.
pub fn load(db: &mut impl Session, rng: &mut ChaCha8Rng, keys: &[u32]) -> Result<Timed> {
    db.run(CREATE)?;
    let mut row = |key: &u32| {
        let (name, amount) = draw(rng);
        format!("({key},'{name}',{amount})")
    };
    db.run_all(keys.chunks(ROWS_PER_INSERT).map(|keys| {
        let rows: Vec<_> = keys.iter().map(&mut row).collect();
        format!("insert into tmp_loan values {}", rows.join(","))
    }))
}

/// The answer to `EVERY_COLUMN` after a load with this generator.
pub fn expected(mut rng: ChaCha8Rng, keys: &[u32]) -> Answer {
    let mut totals = [0; 4];
    for &key in keys {
        let (name, amount) = draw(&mut rng);
        for (total, value) in totals.iter_mut().zip([1, amount, key.into(), name.len() as u64]) {
            *total += value;
        }
    }
    vec![totals.map(|total| total.to_string()).to_vec()]
}

pub fn point_reads(keys: &[u32]) -> PointReads<'_> {
    PointReads { table: "tmp_loan", key_column: "serialno", keys }
}

/// The table's rows, and the sum of their amounts.
pub fn totals(db: &mut impl Session) -> Result<(u64, u64)> {
    let answer = db.run(COUNT_AND_SUM)?.answer;
    Ok((answer[0][0].parse()?, answer[0][1].parse()?))
}
