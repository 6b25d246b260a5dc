//! Seeded random statements, each answered in two ways that must agree.
//!
//! `rewrites` varies the shape of a query, to test the optimizer's rules. `access` varies types,
//! keys, writes and layout, to test how rows are found.
//!
//! | Variable | Effect |
//! |---|---|
//! | `COPRA_SEEDS=100..200` | these seeds; a failure names its seed |
//! | `COPRA_TEST_MYSQL=socket` | the second answer comes from that MySQL server |

mod access;
mod rewrites;

use std::ops::Range;

/// `query` with a hint that depends on `turn`, so that every method meets every kind of query.
fn hinted(query: &str, turn: usize) -> String {
    let hints = ["", "MERGE_JOIN() STREAM_AGG()", "", "INL_JOIN()", "HASH_JOIN() HASH_AGG()"];
    let end = query.to_ascii_lowercase().find("select").expect("a query selects") + "select".len();
    format!("{} /*+ {} */{}", &query[..end], hints[turn % hints.len()], &query[end..])
}

pub fn seeds() -> Range<u64> {
    std::env::var("COPRA_SEEDS").map_or(0..3, |range| {
        let (first, end) = range.split_once("..").expect("COPRA_SEEDS should be FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}
