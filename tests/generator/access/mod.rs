//! Queries and writes whose results must not depend on how the rows are stored and found.
//!
//! The subject is a database with random keys and indexes, split and flushed as it is written. The
//! reference holds the same rows with no key, no index and no pushdown, or else is a real MySQL.

mod expression;
mod query;
mod schema;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sql::layout::{Arranger, Layout, Nodes, Regions, Rows};
use crate::support::{Client, Cluster, error_code};

const STATEMENTS_PER_SEED: usize = 150;
const SEEDS_PER_CLUSTER: u64 = 4;
const DIFFERENCES_SHOWN: usize = 10;
const LAYOUT: Layout =
    Layout { nodes: Nodes::Serve, regions: Regions::Many, rows: Rows::Mixed, pushdown: true };

#[test]
fn results_do_not_depend_on_keys_plans_or_layout() {
    let seeds = super::seeds();
    let mut differences = Vec::new();
    for first in seeds.clone().step_by(SEEDS_PER_CLUSTER as usize) {
        let cluster = LAYOUT.start();
        for seed in first..seeds.end.min(first + SEEDS_PER_CLUSTER) {
            differences.extend(Trial::new(&cluster, seed).run());
        }
    }
    // The shortest are the easiest to understand.
    differences.sort_by_key(|difference| difference.statement.len());
    let shown: String =
        differences.iter().take(DIFFERENCES_SHOWN).map(Difference::describe).collect();
    assert!(differences.is_empty(), "{} statements differed:\n{shown}", differences.len());
}

struct Generator {
    random: ChaCha8Rng,
    /// Numbers table aliases, so that none hides another.
    aliases: usize,
}

impl Generator {
    fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end)
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    /// Between one and `most` items.
    fn several<T>(&mut self, most: usize, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..=self.below(most)).map(|_| item(self)).collect()
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Rows(Vec<String>),
    Affected(u64),
    Failed(String),
}

struct Difference {
    seed: u64,
    statement: String,
    expected: Outcome,
    actual: Outcome,
}

impl Difference {
    fn describe(&self) -> String {
        let (expected, actual) = match (&self.expected, &self.actual) {
            (Outcome::Rows(expected), Outcome::Rows(actual)) => {
                let same = expected.iter().zip(actual).take_while(|(a, b)| a == b).count();
                let rest = |rows: &[String]| {
                    format!("{} rows; after {same}: {:?}", rows.len(), &rows[same..])
                };
                (rest(expected), rest(actual))
            }
            (expected, actual) => (format!("{expected:?}"), format!("{actual:?}")),
        };
        let Difference { seed, statement, .. } = self;
        format!(
            "\nseed {seed}: {statement}\n  expected {expected:.300}\n  actual   {actual:.300}\n"
        )
    }
}

struct Trial {
    seed: u64,
    generator: Generator,
    subject: Client,
    arranger: Arranger,
    reference: Client,
}

impl Trial {
    fn new(cluster: &Cluster, seed: u64) -> Trial {
        let mut reference = Client::to_real_mysql().unwrap_or_else(|| {
            Layout { pushdown: false, ..Layout::PLAIN }.connect(cluster, "test")
        });
        let mut subject = cluster.connect();
        for (client, name) in [(&mut subject, "subject"), (&mut reference, "reference")] {
            client.run(&format!("drop database if exists {name}"));
            client.run(&format!("create database {name} character set utf8mb4; use {name}"));
        }
        let generator = Generator { random: ChaCha8Rng::seed_from_u64(seed), aliases: 0 };
        Trial {
            seed,
            generator,
            subject,
            arranger: Arranger::new(LAYOUT, cluster, "subject", seed),
            reference,
        }
    }

    fn run(mut self) -> Vec<Difference> {
        for table in schema::TABLES {
            let keyed = self.generator.create_with_keys(table);
            println!("seed {}: {keyed}", self.seed);
            self.arranger.around(&keyed, || self.subject.run(&keyed));
            self.reference.run(&schema::create_bare(table));
            let insert = self.generator.fill(table);
            self.arranger.around(&insert, || self.subject.run(&insert));
            self.reference.run(&insert);
        }
        let mut differences = Vec::new();
        for step in 0..STATEMENTS_PER_SEED {
            // The middle third reads its own uncommitted writes.
            if step > 0 && step % (STATEMENTS_PER_SEED / 3) == 0 {
                let boundary = if step < STATEMENTS_PER_SEED / 2 { "begin" } else { "commit" };
                differences.extend(self.compare(boundary, boundary, false));
            }
            self.generator.aliases = 0;
            match self.generator.below(12) {
                0 => {
                    let (table, write) = self.generator.write();
                    let all = format!("select * from {table}");
                    if let Some(difference) = self
                        .compare(&write, &write, false)
                        .or_else(|| self.compare(&all, &all, false))
                    {
                        // The two databases have parted, so later differences would mean nothing.
                        differences.push(Difference { statement: write, ..difference });
                        break;
                    }
                }
                1 | 2 => {
                    let (filtered, summed) = self.generator.count_two_ways();
                    differences.extend(self.compare(&filtered, &summed, false));
                }
                _ => {
                    let (query, is_ordered) = self.generator.query();
                    differences.extend(self.compare(
                        &super::hinted(&query, step),
                        &query,
                        is_ordered,
                    ));
                }
            }
        }
        differences
    }

    /// Every statement is valid, so two failures are a difference too.
    fn compare(
        &mut self,
        statement: &str,
        equivalent: &str,
        is_ordered: bool,
    ) -> Option<Difference> {
        let actual =
            self.arranger.around(statement, || outcome(&mut self.subject, statement, is_ordered));
        let expected = outcome(&mut self.reference, equivalent, is_ordered);
        let differs = actual != expected || matches!(actual, Outcome::Failed(_));
        differs.then(|| Difference {
            seed: self.seed,
            statement: statement.to_owned(),
            expected,
            actual,
        })
    }
}

fn outcome(client: &mut Client, statement: &str, is_ordered: bool) -> Outcome {
    match client.try_run(statement) {
        Ok(reply) if reply.columns.is_empty() => Outcome::Affected(reply.affected_rows),
        Ok(reply) => {
            // Of strings that differ only in case, a group or MIN may keep any. Likewise of zeros.
            let cell =
                |cell: &String| if cell == "-0" { "0".to_owned() } else { cell.to_lowercase() };
            let line = |row: &Vec<String>| row.iter().map(cell).collect::<Vec<_>>().join("|");
            let mut rows: Vec<String> = reply.rows.iter().map(line).collect();
            if !is_ordered {
                rows.sort();
            }
            Outcome::Rows(rows)
        }
        Err(error) if error_code(&error).is_some() => Outcome::Failed(error.to_string()),
        Err(error) => panic!("{statement}\nlost the connection: {error}"),
    }
}
