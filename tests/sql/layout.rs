//! The ways to store and read the same tables, and how to bring each about.
//!
//! An [`Arranger`] watches a script's statements and, over a connection of its own, splits and
//! flushes the tables that they write. In a cluster it uses another SQL node, so the script's node
//! learns of each split only by running into it.

use std::collections::{BTreeMap, BTreeSet};

use mysql::prelude::Queryable;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Client, Cluster, Topology};

/// Bounds the regions that a table written by hundreds of statements is cut into.
const SPLIT_ROUNDS_PER_TABLE: usize = 3;
const RACING_SPLITS_PER_TABLE: usize = 5;
const KEYS_PER_ROUND: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub nodes: Nodes,
    pub regions: Regions,
    pub rows: Rows,
    pub pushdown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nodes {
    Serve,
    Three,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Regions {
    One,
    /// Split when created, so that writes span regions, and again among the rows.
    Many,
    /// Split at the same moment as statements read them.
    Splitting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rows {
    /// Left in the row store, unless a split flushes them.
    Unflushed,
    Flushed,
    Compacted,
    /// Any of those after each write, so that the row store and several runs overlap.
    Mixed,
}

impl Layout {
    pub const PLAIN: Layout = Layout {
        nodes: Nodes::Serve,
        regions: Regions::One,
        rows: Rows::Unflushed,
        pushdown: true,
    };

    pub fn all() -> impl Iterator<Item = Layout> {
        let mut all = Vec::new();
        for nodes in [Nodes::Serve, Nodes::Three] {
            for regions in [Regions::One, Regions::Many, Regions::Splitting] {
                for rows in [Rows::Unflushed, Rows::Flushed, Rows::Compacted, Rows::Mixed] {
                    all.extend([true, false].map(|pushdown| Layout {
                        nodes,
                        regions,
                        rows,
                        pushdown,
                    }));
                }
            }
        }
        all.into_iter()
    }

    pub fn start(self) -> Cluster {
        match self.nodes {
            Nodes::Serve => Cluster::serve(),
            Nodes::Three => Cluster::start(Topology { sql_nodes: 2, ..Topology::default() }),
        }
    }

    /// A connection for the script itself.
    pub fn connect(self, cluster: &Cluster, database: &str) -> Client {
        let mut client = cluster.connect();
        client.run(&format!("USE {database}"));
        if !self.pushdown {
            client.run("SET copra_pushdown = OFF");
        }
        client
    }
}

pub struct Arranger {
    layout: Layout,
    admin: Client,
    database: String,
    random: ChaCha8Rng,
    /// The database's tables, and how often each has been split.
    splits: BTreeMap<String, usize>,
    /// Tables written since they were last arranged.
    written: BTreeSet<String>,
    /// Regions made so far. They never merge, so a long run should move to a fresh cluster.
    pub regions_made: usize,
    /// The script may hold table locks, for which `admin` would wait.
    is_locked_out: bool,
}

impl Arranger {
    pub fn new(layout: Layout, cluster: &Cluster, database: &str, seed: u64) -> Arranger {
        Arranger {
            layout,
            admin: cluster.connect_to(cluster.sql_nodes() - 1),
            database: database.to_owned(),
            random: ChaCha8Rng::seed_from_u64(seed),
            splits: BTreeMap::new(),
            written: BTreeSet::new(),
            regions_made: 0,
            is_locked_out: false,
        }
    }

    /// Lays out the tables that `sql` names, then calls `execute`, which must run it.
    pub fn around<T>(&mut self, sql: &str, execute: impl FnOnce() -> T) -> T {
        let words: Vec<String> = sql
            .split(|c: char| !(c.is_alphanumeric() || c == '_' || c == '$'))
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect();
        let verb = words.first().map_or("", String::as_str);
        let is_named = |table: &&String| words.contains(&table.to_lowercase());
        let named: Vec<String> = self.splits.keys().filter(is_named).cloned().collect();

        // Runs of plain inserts stay together, or a script would spend its time flushing.
        let only_adds =
            verb == "insert" && !words.iter().any(|w| w == "select" || w == "duplicate");
        let mut racing = Vec::new();
        if !only_adds && !self.is_locked_out {
            // A table can also be read through a view or a prepared statement.
            for table in std::mem::take(&mut self.written) {
                self.arrange(&table);
            }
            if self.layout.regions == Regions::Splitting && !is_ddl(verb) {
                for table in &named {
                    racing.extend(self.splits_among_rows(table, RACING_SPLITS_PER_TABLE, 1));
                }
            }
        }
        let result = std::thread::scope(|scope| {
            if !racing.is_empty() {
                scope.spawn(|| racing.iter().for_each(|split| drop(self.admin.run(split))));
            }
            execute()
        });

        match verb {
            "lock" => self.is_locked_out = true,
            "flush" => self.is_locked_out |= words.iter().any(|word| word == "lock"),
            "unlock" => self.is_locked_out = false,
            _ if is_ddl(verb) => {
                self.list_tables();
                self.written.extend(self.splits.keys().filter(is_named).cloned());
            }
            "commit" | "execute" => self.written.extend(self.splits.keys().cloned()),
            "select" | "explain" | "show" => {}
            _ => self.written.extend(named),
        }
        result
    }

    fn list_tables(&mut self) {
        let show = format!("SHOW FULL TABLES FROM {}", self.database);
        // The script may have dropped its database.
        let rows = self.admin.try_run(&show).map(|reply| reply.rows).unwrap_or_default();
        let known = std::mem::take(&mut self.splits);
        for row in rows.into_iter().filter(|row| row[1] == "BASE TABLE") {
            let table = &row[0];
            if !known.contains_key(table) && self.layout.regions == Regions::Many {
                self.split_ahead(table);
            }
            self.splits.insert(table.clone(), known.get(table).copied().unwrap_or(0));
        }
        self.written.retain(|table| self.splits.contains_key(table));
    }

    /// Splits a new table where small test keys tend to fall, if its key can take such a value.
    fn split_ahead(&mut self, table: &str) {
        let name = self.qualified(table);
        let splits =
            ["(2), (4)", "('b'), ('m')"].map(|keys| format!("SPLIT TABLE {name} BY {keys}"));
        if splits.iter().any(|split| self.admin.try_run(split).is_ok()) {
            self.regions_made += 2;
        }
    }

    fn arrange(&mut self, table: &str) {
        if self.layout.regions == Regions::Many {
            for split in self.splits_among_rows(table, SPLIT_ROUNDS_PER_TABLE, KEYS_PER_ROUND) {
                self.admin.run(&split);
            }
        }
        let rows = match self.layout.rows {
            Rows::Mixed => {
                let choices = [Rows::Unflushed, Rows::Flushed, Rows::Flushed, Rows::Compacted];
                choices[self.random.random_range(0..choices.len())]
            }
            rows => rows,
        };
        let name = self.qualified(table);
        if rows != Rows::Unflushed {
            self.admin.run(&format!("ADMIN FLUSH TABLE {name}"));
        }
        if rows == Rows::Compacted {
            self.admin.run(&format!("ADMIN COMPACT TABLE {name}"));
        }
    }

    /// Statements that split the table and each of its indexes at the keys of `count` of its rows.
    fn splits_among_rows(&mut self, table: &str, max_rounds: usize, count: usize) -> Vec<String> {
        if self.splits[table] >= max_rounds {
            return Vec::new();
        }
        let name = self.qualified(table);
        let row_count: u64 = self.admin.value(&format!("SELECT COUNT(*) FROM {name}"));
        if row_count == 0 {
            return Vec::new();
        }
        *self.splits.entry(table.to_owned()).or_default() += 1;

        let mut indexes = BTreeMap::from([("PRIMARY".to_owned(), Vec::new())]);
        for row in self.admin.rows(&format!("SHOW INDEX FROM {name}")) {
            indexes.entry(row[2].clone()).or_default().push(quoted(&row[4]));
        }
        let mut statements = Vec::new();
        for (index, columns) in indexes {
            let keys: Vec<String> =
                (0..count).filter_map(|_| self.some_key(&name, &columns, row_count)).collect();
            let target = match index.as_str() {
                "PRIMARY" => name.clone(),
                _ => format!("{name} INDEX {}", quoted(&index)),
            };
            if !keys.is_empty() {
                self.regions_made += keys.len();
                statements.push(format!("SPLIT TABLE {target} BY {}", keys.join(", ")));
            }
        }
        statements
    }

    fn some_key(&mut self, table: &str, columns: &[String], row_count: u64) -> Option<String> {
        let position = self.random.random_range(0..row_count);
        if columns.is_empty() {
            // Without a primary key, rows are numbered from one.
            return Some(format!("({})", position + 1));
        }
        let select = format!("SELECT {} FROM {table} LIMIT {position}, 1", columns.join(", "));
        let values = self.admin.conn.query_first::<mysql::Row, _>(select).unwrap()?.unwrap();
        let literals: Vec<String> = values.iter().map(|value| value.as_sql(false)).collect();
        (!values.contains(&mysql::Value::NULL)).then(|| format!("({})", literals.join(", ")))
    }

    fn qualified(&self, table: &str) -> String {
        format!("{}.{}", self.database, quoted(table))
    }
}

fn is_ddl(verb: &str) -> bool {
    matches!(verb, "create" | "drop" | "alter" | "rename" | "truncate")
}

fn quoted(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}
