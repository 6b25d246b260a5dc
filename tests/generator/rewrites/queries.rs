//! Makes up tables and queries whose results SQL fully determines.
//!
//! Values are few and often NULL, so that joins match, groups have several rows and three-valued
//! logic matters. Two generators with one seed make the same queries, whatever their styles.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const TABLES: [&str; 3] = ["t0", "t1", "t2"];
const NUMBERS: [&str; 4] = ["id", "a", "b", "d"];
const COMPARISONS: [&str; 8] = ["=", "=", "=", "<>", "<", "<=", ">", ">="];
const WORDS: [&str; 5] = ["'a'", "'ab'", "'b'", "'ba'", "''"];
/// A LIMIT that drops nothing, but that nothing can be moved across.
const FENCE: &str = "LIMIT 1000000000";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Natural,
    /// Conditions are hidden in a function and queries behind a LIMIT, so that no rule applies.
    Opaque,
}

pub struct Generator {
    random: ChaCha8Rng,
    style: Style,
    aliases: usize,
    /// How many more subqueries and derived tables the current query may get.
    budget: u32,
}

/// The aliases in scope. Every table, stored or derived, has the columns `id, a, b, d, s`.
type Scope = [String];

impl Generator {
    pub fn new(seed: u64, style: Style) -> Self {
        Self { random: ChaCha8Rng::seed_from_u64(seed), style, aliases: 0, budget: 0 }
    }

    /// Statements that create and fill the tables.
    pub fn tables(&mut self) -> Vec<String> {
        let keys = [
            "PRIMARY KEY (id), KEY (a), KEY (s, d)",
            "PRIMARY KEY (b, id), KEY (d DESC, a), UNIQUE (id)",
            "KEY (a, b), KEY (s)",
        ];
        let mut statements = Vec::new();
        for (table, keys) in TABLES.iter().zip(keys) {
            statements.push(format!("CREATE TABLE {table} (id INT NOT NULL, a INT, b BIGINT NOT NULL, d DECIMAL(4,1), s VARCHAR(4), {keys})"));
            let rows: Vec<String> =
                (0..self.random.random_range(1..12)).map(|id| self.row(id)).collect();
            statements.push(format!("INSERT INTO {table} VALUES {}", rows.join(", ")));
        }
        statements
    }

    fn row(&mut self, id: u32) -> String {
        let a = self.pick(&["NULL", "-1", "0", "1", "2", "2", "3"]);
        let d = self.pick(&["NULL", "0", "1", "1.5", "2", "2.5"]);
        let s = if self.chance(0.2) { "NULL" } else { self.pick(&WORDS) };
        format!("({id}, {a}, {}, {d}, {s})", self.random.random_range(0..5))
    }

    pub fn query(&mut self) -> String {
        (self.aliases, self.budget) = (0, self.random.random_range(0..4));
        self.relation(&[])
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn spend(&mut self, probability: f64) -> bool {
        let spends = self.budget > 0 && self.chance(probability);
        self.budget -= u32::from(spends);
        spends
    }

    fn fenced(&self, query: String) -> String {
        if self.style == Style::Opaque { format!("({query}) {FENCE}") } else { query }
    }

    /// A query with the columns of a table.
    fn relation(&mut self, outer: &Scope) -> String {
        if self.spend(0.15) {
            let operator = self.pick(&[
                "UNION",
                "UNION ALL",
                "UNION ALL",
                "INTERSECT",
                "EXCEPT",
                "EXCEPT ALL",
            ]);
            return format!("({}) {operator} ({})", self.relation(outer), self.relation(outer));
        }
        let (source, own) = self.source(outer);
        let scope = [outer, &own].concat();
        let (key, word) = (self.column(&own), self.word_column(&own));
        let mut query = match self.random.random_range(0..10) {
            0..2 => {
                let [a, b, d] = [(); 3].map(|()| self.aggregate(&own));
                let having = if self.chance(0.3) {
                    format!(" HAVING {} > 1", self.aggregate(&own))
                } else {
                    String::new()
                };
                let (id, group_by) = if self.chance(0.75) {
                    (key.clone(), format!(" GROUP BY {key}"))
                } else {
                    ("0".to_owned(), String::new())
                };
                format!(
                    "SELECT {id} AS id, {a} AS a, {b} AS b, {d} AS d, MAX({word}) AS s {source}{group_by}{having}"
                )
            }
            2 => {
                let [id, value, order] = [(); 3].map(|()| self.column(&own));
                let window = format!("OVER (PARTITION BY {key} ORDER BY {order})");
                format!(
                    "SELECT {id} AS id, {key} AS a, RANK() {window} + 0.0 AS b, SUM({value}) {window} AS d, {word} AS s {source}"
                )
            }
            _ => {
                let distinct = self.pick(&["", "", "DISTINCT "]);
                let [a, b, d] = [(); 3].map(|()| self.number(&scope));
                format!(
                    "SELECT {distinct}{key} AS id, {a} AS a, {b} AS b, {d} AS d, {word} AS s {source}"
                )
            }
        };
        if self.chance(0.3) {
            let direction = self.pick(&["", " DESC"]);
            let (offset, count) = (self.random.random_range(0..3), self.random.random_range(1..6));
            query +=
                &format!(" ORDER BY 1{direction}, 2{direction}, 3, 4, 5 LIMIT {offset}, {count}");
        }
        query
    }

    /// FROM and WHERE, and the aliases that they bring.
    fn source(&mut self, outer: &Scope) -> (String, Vec<String>) {
        let (mut text, mut own) = (String::from("FROM "), Vec::new());
        text += &self.table(&mut own);
        while own.len() < 3 && self.chance(if outer.is_empty() { 0.45 } else { 0.15 }) {
            let (kind, earlier) =
                (self.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN"]), own.len());
            let table = self.table(&mut own);
            let link = self.link(&own[..earlier], &own[earlier..]);
            text += &format!(" {kind} {table} ON {}", self.conditions(link, &own));
        }
        let link = if outer.is_empty() { None } else { self.link(outer, &own) };
        if link.is_some() || self.chance(0.7) {
            let scope = if self.chance(0.3) { [outer, &own].concat() } else { own.clone() };
            text += &format!(" WHERE {}", self.conditions(link, &scope));
        }
        (text, own)
    }

    fn table(&mut self, scope: &mut Vec<String>) -> String {
        let table = if self.spend(0.25) {
            let query = self.relation(&[]);
            format!("({})", self.fenced(query))
        } else {
            let name = self.pick(&TABLES);
            if self.style == Style::Opaque {
                format!("(SELECT * FROM {name} USE INDEX () {FENCE})")
            } else {
                name.to_owned()
            }
        };
        self.aliases += 1;
        scope.push(format!("r{}", self.aliases));
        format!("{table} r{}", self.aliases)
    }

    /// Usually, an equality between two sets of tables.
    fn link(&mut self, left: &Scope, right: &Scope) -> Option<String> {
        match self.random.random_range(0..10) {
            0 | 1 => None,
            2 => Some(format!("{} = {}", self.word_column(left), self.word_column(right))),
            _ => Some(format!("{} = {}", self.column(left), self.column(right))),
        }
    }

    fn conditions(&mut self, first: Option<String>, scope: &Scope) -> String {
        let mut terms = Vec::from_iter(first);
        while terms.is_empty() || self.chance(0.3) {
            terms.push(self.condition(scope));
        }
        if self.style == Style::Opaque {
            format!("IF({}, 1, 0)", terms.join(" AND "))
        } else {
            terms.join(" AND ")
        }
    }

    fn condition(&mut self, scope: &Scope) -> String {
        let (not, op) = (self.pick(&["", "", "NOT "]), self.pick(&COMPARISONS));
        let column = self.column(scope);
        if self.spend(0.5) {
            return match self.random.random_range(0..7) {
                0 | 1 => format!("{not}EXISTS ({})", self.column_subquery(scope)),
                2..5 => format!("{column} {not}IN ({})", self.column_subquery(scope)),
                5 => format!(
                    "{column} {op} {} ({})",
                    self.pick(&["ANY", "ALL"]),
                    self.column_subquery(scope)
                ),
                _ => format!("{column} {op} {}", self.scalar_subquery(scope)),
            };
        }
        match self.random.random_range(0..14) {
            0..4 => format!("{column} {op} {}", self.constant()),
            4 | 5 => format!("{} {op} {}", self.number(scope), self.number(scope)),
            6 => format!("{column} IS {not}NULL"),
            7 => format!("{column} {not}BETWEEN {} AND {}", self.constant(), self.number(scope)),
            8 => format!(
                "{column} {not}IN ({}, {}, {})",
                self.constant(),
                self.constant(),
                self.constant()
            ),
            9 => format!("{} {op} {}", self.word_column(scope), self.pick(&WORDS)),
            10 => format!(
                "{} {not}LIKE {}",
                self.word_column(scope),
                self.pick(&["'a%'", "'B_'", "'%a'"])
            ),
            11 => format!(
                "({column}, {}) {op} ({}, {})",
                self.column(scope),
                self.constant(),
                self.constant()
            ),
            12 => format!("({not}({} OR {}))", self.condition(scope), self.condition(scope)),
            _ => format!(
                "(({column} <=> {} AND {}) OR {})",
                self.constant(),
                self.condition(scope),
                self.condition(scope)
            ),
        }
    }

    fn column_subquery(&mut self, outer: &Scope) -> String {
        let (source, own) = self.source(outer);
        let query = match self.random.random_range(0..6) {
            0 => format!("SELECT {} {source} GROUP BY {}", self.aggregate(&own), self.column(&own)),
            1 => format!("SELECT {} {source}", self.number(&[outer, &own].concat())),
            _ => format!("SELECT {} {source}", self.column(&own)),
        };
        self.fenced(query)
    }

    fn scalar_subquery(&mut self, outer: &Scope) -> String {
        let (source, own) = self.source(outer);
        let query = if self.chance(0.8) {
            format!("SELECT {} {source}", self.aggregate(&own))
        } else {
            format!("SELECT {} {source} ORDER BY 1 DESC LIMIT 1", self.column(&own))
        };
        format!("({})", self.fenced(query))
    }

    fn aggregate(&mut self, scope: &Scope) -> String {
        match self.pick(&["*", "COUNT(", "COUNT(DISTINCT ", "SUM(", "MIN(", "MAX("]) {
            "*" => "COUNT(*)".to_owned(),
            call => format!("{call}{})", self.column(scope)),
        }
    }

    fn number(&mut self, scope: &Scope) -> String {
        if self.spend(0.15) {
            return self.scalar_subquery(scope);
        }
        match self.random.random_range(0..14) {
            0 => self.random.random_range(0..4).to_string(),
            1 => format!(
                "({} {} {})",
                self.column(scope),
                self.pick(&["+", "-", "*"]),
                self.number(scope)
            ),
            2 => format!("COALESCE({}, {})", self.column(scope), self.number(scope)),
            3 => format!("({})", self.condition(scope)),
            _ => self.column(scope),
        }
    }

    fn constant(&mut self) -> &'static str {
        self.pick(&["0", "1", "1", "2", "2", "3", "5", "-1", "1.5", "2.25", "2e0", "NULL"])
    }

    fn column(&mut self, scope: &Scope) -> String {
        format!("{}.{}", scope.choose(&mut self.random).unwrap(), self.pick(&NUMBERS))
    }

    fn word_column(&mut self, scope: &Scope) -> String {
        format!("{}.s", scope.choose(&mut self.random).unwrap())
    }
}
