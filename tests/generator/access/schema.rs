//! Tables and their rows. Values come from small pools, so that joins and filters find matches.

use rand::seq::SliceRandom;

use super::Generator;

pub const TABLES: [&str; 3] = ["t1", "t2", "t3"];
const MOST_ROWS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Int,
    /// Only compared, since arithmetic on it would overflow on some plans and not on others.
    Unsigned,
    Decimal,
    /// Multiples of a quarter, whose sums do not depend on their order.
    Double,
    Text,
    Date,
}

pub const TYPES: [Type; 9] = {
    use Type::*;
    [Int, Int, Int, Text, Text, Unsigned, Decimal, Double, Date]
};

/// Every table has these. `id` is unique, and it and `k` and `w` are never NULL.
pub const COLUMNS: [(&str, Type, &str); 10] = [
    ("id", Type::Int, "int not null"),
    ("k", Type::Int, "tinyint not null"),
    ("w", Type::Text, "char(8) not null"),
    ("a", Type::Int, "int"),
    ("b", Type::Int, "bigint"),
    ("u", Type::Unsigned, "bigint unsigned"),
    ("m", Type::Decimal, "decimal(9,2)"),
    ("f", Type::Double, "double"),
    ("s", Type::Text, "varchar(12)"),
    ("d", Type::Date, "date"),
];
pub const FIRST_NULLABLE: usize = 3;

pub fn create_bare(table: &str) -> String {
    create(table, Vec::new())
}

fn create(table: &str, keys: Vec<String>) -> String {
    let columns = COLUMNS.iter().map(|(name, _, declared)| format!("{name} {declared}"));
    format!("create table {table} ({})", columns.chain(keys).collect::<Vec<_>>().join(", "))
}

impl Generator {
    pub fn create_with_keys(&mut self, table: &str) -> String {
        let mut keys = self.several(4, |generator| {
            let mut names = COLUMNS.map(|column| column.0).to_vec();
            names.shuffle(&mut generator.random);
            names.truncate(1 + generator.below(3));
            let part = |name: &str| match generator.below(4) {
                0 => format!("{name} desc"),
                1 if name == "s" => "s(1)".to_owned(),
                _ => name.to_owned(),
            };
            format!("key ({})", names.into_iter().map(part).collect::<Vec<_>>().join(", "))
        });
        let identity = [
            "primary key (id)",
            "primary key (id)",
            "primary key (k, id)",
            "primary key (w, id desc)",
            "unique key (id)",
            "unique key (a, id)",
        ];
        keys.push(self.pick(&identity).to_owned());
        create(table, keys)
    }

    pub fn fill(&mut self, table: &str) -> String {
        let mut id = -4;
        let rows = self.several(MOST_ROWS, |generator| {
            id += 1 + generator.below(2) as i64;
            let mut values = vec![id.to_string()];
            for (position, (_, ty, _)) in COLUMNS.iter().enumerate().skip(1) {
                let is_null = position >= FIRST_NULLABLE && generator.one_in(5);
                values.push(if is_null { "null".to_owned() } else { generator.value(*ty) });
            }
            format!("({})", values.join(", "))
        });
        format!("insert into {table} values {}", rows.join(", "))
    }

    pub fn value(&mut self, ty: Type) -> String {
        let pool: &[&str] = match ty {
            Type::Int => &["-3", "-1", "0", "1", "1", "2", "3", "4", "5", "7", "10"],
            Type::Unsigned => &[
                "0",
                "1",
                "5",
                "9223372036854775807",
                "9223372036854775808",
                "18446744073709551615",
            ],
            Type::Decimal => &["-2.50", "0.00", "0.01", "1.00", "1.50", "3.00", "99.99"],
            Type::Double => &["-1.5e0", "0e0", "0.25e0", "1e0", "2e0", "1000e0"],
            Type::Text => &[
                "''", "'a'", "'A'", "'ab'", "'aB'", "'abc'", "'b'", "'b c'", "'é'", "'张三'",
                "'a%'",
            ],
            Type::Date => &[
                "date '1999-12-31'",
                "date '2024-01-31'",
                "date '2024-02-29'",
                "date '2024-03-01'",
            ],
        };
        self.pick(pool).to_owned()
    }
}
