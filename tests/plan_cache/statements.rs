//! Random statements with `?` for their values, and values that suit their columns or do not.

use mysql::Value;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const COLUMNS: &str = "id int not null, k tinyint not null default 0, u bigint unsigned, \
    m decimal(7,2), f double, s varchar(6), b varbinary(6), l char(4) collate utf8mb4_bin, \
    d date, ts timestamp null, y year, e enum('x','y','7'), g int as (k + 1), check (m <> 13)";
const NAMES: [&str; 12] = ["id", "k", "u", "m", "f", "s", "b", "l", "d", "ts", "y", "e"];

/// A statement, and for each `?` the column that its value is meant for.
pub struct Form {
    pub sql: String,
    pub holes: Vec<&'static str>,
}

pub struct Generator {
    random: ChaCha8Rng,
    holes: Vec<&'static str>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: ChaCha8Rng::seed_from_u64(seed), holes: Vec::new() }
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    pub fn keys(&mut self) -> String {
        let primary = self.pick(&["id", "id", "id desc", "id, k"]);
        let other =
            self.pick(&["key (k, s)", "unique (u)", "key (s(2)), key (e)", "key (ts), key (m)"]);
        format!("primary key ({primary}), {other}")
    }

    /// `#` stands for `column`, and each `?` for a value of it.
    fn about(&mut self, column: &'static str, patterns: &[&str]) -> String {
        let pattern = self.pick(patterns);
        self.holes.extend(pattern.matches('?').map(|_| column));
        pattern.replace('#', column)
    }

    fn column(&mut self) -> &'static str {
        if self.below(3) == 0 { "id" } else { self.pick(&NAMES) }
    }

    fn condition(&mut self, depth: usize) -> String {
        if depth > 0 && self.below(3) == 0 {
            let (left, right) = (self.condition(depth - 1), self.condition(depth - 1));
            return format!("({left} {} {right})", self.pick(&["and", "and", "or"]));
        }
        let column = self.column();
        let patterns = [
            "# = ?",
            "# = ?",
            "? = #",
            "# <=> ?",
            "# > ?",
            "# <= ?",
            "# <> ?",
            "# between ? and ?",
            "# in (?, ?, ?)",
            "# not in (?, ?)",
            "# like ?",
            "# = ? + 1",
            "# = -?",
            "# = @v",
            "(? is null or # = ?)",
            "(# = ? and k > 0 or # = ? and k < 9)",
            "(#, k) > (?, 1)",
            "coalesce(#, ?) = ?",
            "cast(# as char(3)) = ?",
            "# = 'a' 'b'",
            "# < date '2024-01-02'",
            "? = ? and # is not null",
        ];
        self.about(column, &patterns)
    }

    fn filter(&mut self) -> String {
        match self.below(8) {
            0 => String::new(),
            1 | 2 => self.about("id", &["where id = ?", "where id = ? and k = 1"]),
            _ => format!("where {}", self.condition(2)),
        }
    }

    fn limit(&mut self) -> String {
        self.about("limit", &["", "", "limit 3", "limit ?"])
    }

    fn query(&mut self) -> String {
        let column = self.column();
        let (items, tail) = self.pick(&[
            ("*", ""),
            ("#", ""),
            ("#, id", "order by 1 desc, 2"),
            ("distinct #", "order by #"),
            ("count(*), sum(k)", ""),
            ("min(#)", ""),
            ("#, count(*)", "group by # having count(*) < 5"),
            ("#, max(s)", ""),
            ("k, #", "group by k"),
            ("# + 1.50, 'a', 1 / 3", "order by id"),
            ("concat(#, ?), id", ""),
            ("@v, #", ""),
            ("# x", "having x > 2"),
            ("unix_timestamp(ts), timestamp '2024-01-02 00:00:00' < ts", ""),
        ]);
        let items = self.about(column, &[items]);
        let (filter, tail, limit) = (self.filter(), tail.replace('#', column), self.limit());
        let lock = self.pick(&["", "", "", "for update", "for share"]);
        format!("select {items} from t {filter} {tail} {limit} {lock}")
    }

    fn assignment(&mut self) -> String {
        let column = self.pick(&NAMES);
        self.about(column, &["# = ?", "# = ?", "# = # + ?", "# = default", "# = ifnull(?, @v)"])
    }

    fn insert(&mut self) -> String {
        let (column, verb) =
            (self.pick(&NAMES[1..]), self.pick(&["insert", "insert ignore", "replace"]));
        let rows: Vec<_> = (0..=self.below(2))
            .map(|_| {
                let id = self.about("id", &["?"]);
                let value = self.about(column, &["?", "?", "?", "null", "default", "id + ?", "+?"]);
                format!("({id}, {value})")
            })
            .collect();
        let update = match verb == "insert" && self.below(2) == 0 {
            true => format!("on duplicate key update {}", self.assignment()),
            false => String::new(),
        };
        format!("{verb} into t (id, {column}) values {} {update}", rows.join(", "))
    }

    pub fn form(&mut self) -> Form {
        let sql = match self.below(10) {
            0 | 1 => self.insert(),
            2 | 3 => {
                let (ignore, first) = (self.pick(&["", "ignore"]), self.assignment());
                let (second, filter) = (self.assignment(), self.filter());
                format!("update {ignore} t set {first}, {second} {filter} {}", self.limit())
            }
            4 => format!("delete from t where {} order by id limit 1", self.condition(1)),
            _ => self.query(),
        };
        Form { sql, holes: std::mem::take(&mut self.holes) }
    }

    /// Rows that suit the columns.
    pub fn fill(&mut self) -> String {
        let row = |id: usize| {
            let values = NAMES[1..].iter().map(|name| self.fitting(name).as_sql(false));
            format!("({id}, {})", values.collect::<Vec<_>>().join(", "))
        };
        let rows: Vec<_> = (0..24).map(row).collect();
        format!("insert ignore into t ({}) values {}", NAMES.join(", "), rows.join(", "))
    }

    fn fitting(&mut self, column: &str) -> Value {
        match column {
            "limit" => self.pick(&[2, 2, 2, 2, 0, 7]).into(),
            "s" | "b" | "l" => self.pick(&["a", "A", "ab", "b%", "é", "", "a "]).into(),
            "d" | "ts" => self.pick(&["2024-01-01", "2024-01-02", "2024-01-02 03:00:00"]).into(),
            "y" => self.pick(&[2024, 24, 1999]).into(),
            "e" => self.pick(&["x", "Y", "7"]).into(),
            _ => self.below(30).into(),
        }
    }

    pub fn value(&mut self, column: &str) -> Value {
        if column == "limit" || self.below(5) > 0 {
            return self.fitting(column);
        }
        self.pick(&[
            Value::NULL,
            Value::Int(-3),
            Value::Int(300),
            Value::Int(20240102),
            Value::Int(i64::MIN),
            Value::UInt(u64::MAX),
            Value::Double(2.5),
            Value::Double(4.0),
            Value::Double(1e30),
            "3".into(),
            "4x".into(),
            "it's\\".into(),
            "too long to fit".into(),
            "2024-13-45".into(),
            "2024-01-02 03:00:00+05:00".into(),
            vec![0xff_u8, 1].into(),
        ])
    }

    /// Something that a kept plan may have taken for granted changes.
    pub fn event(&mut self) -> String {
        let event = self.pick(&[
            "begin",
            "begin",
            "commit",
            "rollback",
            "set sql_mode = ''",
            "set sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
            "set sql_mode = default",
            "set time_zone = '+05:00'",
            "set time_zone = default",
            "set names utf8mb4 collate utf8mb4_bin",
            "set names utf8mb4",
            "set sql_select_limit = 2",
            "set sql_select_limit = default",
            "set copra_pushdown = not @@copra_pushdown",
            "set @v = 3",
            "set @v = 'a'",
            "use $_a",
            "use $_b",
            "analyze table t",
            "create index extra on t (f, d)",
            "drop index extra on t",
            "alter table t modify s varchar(9)",
            "alter table t alter k set default 1",
            "create temporary table t as select * from t where id < 9",
            "drop temporary table t",
            "",
            "",
        ]);
        if event.is_empty() { self.fill() } else { event.to_owned() }
    }
}
