//! Queries whose results must not depend on what the optimizer makes of them.
//!
//! One side runs the query as generated, over indexed tables in many regions. The other runs it in
//! a form that the optimizer cannot improve, with pushdown off; or runs it on a real MySQL.

mod queries;

use self::queries::{Generator, Style, TABLES};
use super::{hinted, seeds};
use crate::sql::layout::Layout;
use crate::support::{Client, Cluster, error_code};

const QUERIES_PER_SEED: usize = 100;

/// The rows in a fixed order, or the error's number.
fn answer(client: &mut Client, sql: &str) -> Result<Vec<Vec<String>>, u16> {
    let reply = client.try_run(sql);
    let mut rows =
        reply.map_err(|error| error_code(&error).unwrap_or_else(|| panic!("{sql}\n{error}")))?.rows;
    rows.sort();
    Ok(rows)
}

#[test]
fn every_plan_gives_the_same_rows() {
    let cluster = Cluster::serve();
    let mut optimized = cluster.connect();
    let (mut reference, style) = match Client::to_real_mysql() {
        Some(mysql) => (mysql, Style::Natural),
        None => {
            (Layout { pushdown: false, ..Layout::PLAIN }.connect(&cluster, "test"), Style::Opaque)
        }
    };

    let (mut disagreements, mut answered) = (Vec::new(), 0);
    for seed in seeds() {
        let mut generators = [Generator::new(seed, Style::Natural), Generator::new(seed, style)];
        for ((client, database), generator) in
            [(&mut optimized, "optimized"), (&mut reference, "unoptimized")]
                .into_iter()
                .zip(&mut generators)
        {
            client.run(&format!(
                "DROP DATABASE IF EXISTS {database}; CREATE DATABASE {database}; USE {database}"
            ));
            generator.tables().iter().for_each(|statement| drop(client.run(statement)));
        }
        match seed % 3 {
            0 => TABLES
                .iter()
                .for_each(|table| drop(optimized.run(&format!("SPLIT TABLE {table} BY (2), (5)")))),
            1 => drop(optimized.run(&format!("ANALYZE TABLE {}", TABLES.join(", ")))),
            _ => {}
        }
        for turn in 0..QUERIES_PER_SEED {
            let [sql, reference_sql] = generators.each_mut().map(Generator::query);
            let sql = hinted(&sql, turn);
            let (got, expected) =
                (answer(&mut optimized, &sql), answer(&mut reference, &reference_sql));
            answered += usize::from(expected.as_ref().is_ok_and(|rows| !rows.is_empty()));
            if got != expected {
                disagreements
                    .push(format!("seed {seed}: {sql}\n     got {got:?}\nexpected {expected:?}"));
            }
        }
    }
    assert!(
        disagreements.is_empty(),
        "{} queries disagree:\n\n{}",
        disagreements.len(),
        disagreements[..disagreements.len().min(10)].join("\n\n")
    );
    assert!(
        answered * 3 > seeds().count() * QUERIES_PER_SEED,
        "only {answered} queries returned rows"
    );
}
