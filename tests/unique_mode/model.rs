//! Seeded statements against a plain in-memory table. `COPRA_MODEL_SEEDS=n` runs `n` longer rounds.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Client, Cluster};

const KEYS: i32 = 12;
const DEFAULT_A: i32 = 7;
const MOST_SNAPSHOTS: usize = 3;

type Object = BTreeMap<char, i32>;

#[derive(Clone, Debug)]
enum Json {
    Object(Object),
    /// The text of each element.
    Array(Vec<String>),
}

impl Json {
    fn text(&self) -> String {
        match self {
            Self::Object(members) => {
                let members: Vec<_> =
                    members.iter().map(|(key, n)| format!("\"{key}\": {n}")).collect();
                format!("{{{}}}", members.join(", "))
            }
            Self::Array(elements) => format!("[{}]", elements.join(", ")),
        }
    }

    fn concat(self, right: Self) -> Self {
        let elements = |json: Self| match json {
            Self::Array(elements) => elements,
            object => vec![object.text()],
        };
        match (self, right) {
            (Self::Object(left), Self::Object(right)) => {
                Self::Object(left.into_iter().chain(right).collect())
            }
            (left, right) => Self::Array([elements(left), elements(right)].concat()),
        }
    }
}

#[derive(Clone, Debug)]
struct Row {
    a: Option<i32>,
    j: Option<Json>,
}

type Table = BTreeMap<i32, Row>;

fn shown(value: Option<impl ToString>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

struct Round {
    random: ChaCha8Rng,
    keep_on_null: bool,
    cluster: Cluster,
    writer: Client,
    committed: Table,
    /// What the writer's open transaction sees.
    pending: Option<Table>,
    snapshots: Vec<(Client, Table)>,
}

impl Round {
    fn table(&mut self) -> &mut Table {
        self.pending.as_mut().unwrap_or(&mut self.committed)
    }

    fn run(&mut self, sql: &str) -> u64 {
        // Shown if the test fails.
        println!("{sql}");
        self.writer.run(sql).affected_rows
    }

    fn key(&mut self) -> i32 {
        self.random.random_range(0..KEYS)
    }

    fn some_row(&mut self) -> Row {
        let n = self.random.random_range(0..100);
        let j = match self.random.random_range(0..8) {
            0 => None,
            1 | 2 => Some(Json::Array(vec![n.to_string()])),
            _ => Some(Json::Object([(self.random.random_range('a'..='c'), n)].into())),
        };
        Row { a: self.random.random_ratio(3, 4).then_some(n), j }
    }

    fn insert(&mut self) {
        let (has_a, has_j) = (self.random.random(), self.random.random_ratio(3, 4));
        let list = |k: String, a: String, j: String| {
            let given = [(k, true), (a, has_a), (j, has_j)].into_iter().filter(|item| item.1);
            format!("({})", given.map(|item| item.0).collect::<Vec<_>>().join(", "))
        };
        let mut values = Vec::new();
        for _ in 0..self.random.random_range(1..6) {
            let (key, Row { a, j }, keep_on_null) =
                (self.key(), self.some_row(), self.keep_on_null);
            let json = shown(j.as_ref().map(|json| format!("'{}'", json.text())));
            values.push(list(key.to_string(), shown(a), json));
            let fresh = Row { a: if has_a { a } else { Some(DEFAULT_A) }, j: None };
            let row = self.table().entry(key).or_insert(fresh);
            if has_a && (a.is_some() || !keep_on_null) {
                row.a = a;
            }
            if has_j && (j.is_some() || !keep_on_null) {
                row.j = match (row.j.take(), j) {
                    (Some(old), Some(new)) => Some(old.concat(new)),
                    (_, new) => new,
                };
            }
        }
        let columns = list("k".into(), "a".into(), "j".into());
        self.run(&format!("INSERT INTO t {columns} VALUES {}", values.join(", ")));
    }

    fn update(&mut self) {
        let from = self.key();
        let rows = self.table().range_mut(from..from + 4).filter_map(|(_, row)| row.a.as_mut());
        let changed = rows.filter(|a| **a < 60).map(|a| *a += 9).count() as u64;
        let sql = format!("UPDATE t SET a = a + 9 WHERE k >= {from} AND k < {from} + 4 AND a < 60");
        assert_eq!(self.run(&sql), changed);
    }

    fn delete(&mut self) {
        let key = self.key();
        let deleted = self.table().remove(&key).is_some();
        assert_eq!(self.run(&format!("DELETE FROM t WHERE k = {key}")), u64::from(deleted));
    }

    fn begin_or_end(&mut self) {
        match self.pending.take() {
            None => {
                self.pending = Some(self.committed.clone());
                // Half of the transactions spill after a few statements.
                let memory = if self.random.random() { "4096" } else { "DEFAULT" };
                self.run(&format!("SET copra_transaction_memory = {memory}; BEGIN"))
            }
            Some(_) if self.random.random_ratio(1, 4) => self.run("ROLLBACK"),
            Some(table) => {
                self.committed = table;
                self.run("COMMIT")
            }
        };
    }

    fn open_snapshot(&mut self) {
        if self.snapshots.len() == MOST_SNAPSHOTS {
            self.snapshots.swap_remove(self.random.random_range(0..MOST_SNAPSHOTS));
        }
        let mut client = self.cluster.connect();
        client.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
        self.snapshots.push((client, self.committed.clone()));
    }

    fn rearrange(&mut self) {
        let sql = match self.random.random_range(0..8) {
            0..=3 => "ADMIN FLUSH TABLE t".into(),
            4 => "VACUUM t".into(),
            5 | 6 => "VACUUM FULL t".into(),
            _ => format!("SPLIT TABLE t BY ({})", self.key()),
        };
        println!("{sql}");
        self.cluster.connect().run(&sql);
    }

    fn restart(&mut self) {
        println!("restart");
        self.cluster.kill_all();
        self.cluster.restart_all();
        (self.writer, self.pending) = (self.cluster.connect(), None);
        self.snapshots.clear();
    }

    fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..50 => self.insert(),
            50..60 => self.update(),
            60..70 => self.delete(),
            70..78 => self.begin_or_end(),
            78..84 => self.open_snapshot(),
            _ => self.rearrange(),
        }
        let table = self.pending.as_ref().unwrap_or(&self.committed);
        check(&mut self.writer, table, &mut self.random);
        for (client, table) in &mut self.snapshots {
            check(client, table, &mut self.random);
        }
    }
}

fn check(client: &mut Client, table: &Table, random: &mut ChaCha8Rng) {
    let (key, least) = (random.random_range(0..KEYS), random.random_range(0..100));
    let mut rows: Vec<_> = table.iter().collect();
    let clauses = match random.random_range(0..4) {
        0 => {
            rows.retain(|(k, _)| **k == key);
            format!("WHERE k = {key}")
        }
        1 => {
            rows.retain(|(_, row)| row.a > Some(least));
            format!("WHERE a > {least} ORDER BY k")
        }
        2 => {
            rows.reverse();
            "ORDER BY k DESC".into()
        }
        _ => "ORDER BY k".into(),
    };
    let text = |(k, row): (&i32, &Row)| {
        [k.to_string(), shown(row.a), shown(row.j.as_ref().map(Json::text))]
    };
    let expected: Vec<_> = rows.into_iter().map(text).collect();
    assert_eq!(client.rows(&format!("SELECT * FROM t {clauses}")), expected, "{clauses}");
}

fn round(seed: u64, steps: usize) {
    println!("seed {seed}");
    let cluster = Cluster::serve();
    let (keep_on_null, index) = (seed % 2 == 1, if seed % 3 == 2 { ", KEY (a)" } else { "" });
    let mut round = Round {
        random: ChaCha8Rng::seed_from_u64(seed),
        keep_on_null,
        writer: cluster.connect(),
        cluster,
        committed: Table::new(),
        pending: None,
        snapshots: Vec::new(),
    };
    round.run("SET GLOBAL gc_life_time = '0s'");
    round.run(&format!(
        "CREATE TABLE t (k INT NOT NULL, a INT DEFAULT {DEFAULT_A}, j JSON{index}) \
         WITH (uniquemode=true, keep_on_null={keep_on_null}) ORDER BY (k)"
    ));
    for step in 1..=steps {
        round.step();
        if step % 70 == 0 {
            round.restart();
        }
    }
    round.run("COMMIT; ADMIN CHECK TABLE t");
}

#[test]
fn every_read_matches_the_model() {
    let long = std::env::var("COPRA_MODEL_SEEDS").ok().map(|seeds| seeds.parse().unwrap());
    let (seeds, steps) = long.map_or((3, 120), |seeds| (seeds, 600));
    (0..seeds).for_each(|seed| round(seed, steps));
}
