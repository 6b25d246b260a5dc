//! The table that is loaded, and which of its columns a file's headings name.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use copra_proto::sql::value;

use crate::shell::{Connection, quote_name, texts};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// As SQL spells it.
    pub type_name: String,
    pub kind: Kind,
    /// NULL is stored, or is replaced by an AUTO_INCREMENT value.
    pub takes_null: bool,
    is_required: bool,
}

/// `scale` is how many digits fit after the decimal point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Decimal {
        scale: usize,
    },
    Float,
    Bit,
    Year,
    Date,
    DateTime {
        scale: usize,
    },
    Time {
        scale: usize,
    },
    Json,
    /// ENUM and SET.
    Member,
    Text,
    Binary,
}

impl Column {
    fn new(name: &str, type_name: &str, takes_null: bool, has_default: bool) -> Column {
        let mut words = type_name.split(['(', ',', ')', ' ']);
        let base = words.next().unwrap_or_default();
        let sizes: Vec<usize> = words.filter_map(|word| word.parse().ok()).collect();
        let scale = sizes.last().copied().unwrap_or(0);
        let kind = match base {
            "decimal" => Kind::Decimal { scale },
            "float" | "double" if sizes.len() == 2 => Kind::Decimal { scale },
            "float" | "double" => Kind::Float,
            "bit" => Kind::Bit,
            "year" => Kind::Year,
            "date" => Kind::Date,
            "datetime" | "timestamp" => Kind::DateTime { scale },
            "time" => Kind::Time { scale },
            "json" => Kind::Json,
            "enum" | "set" => Kind::Member,
            _ if base.ends_with("int") => Kind::Integer,
            _ if base.ends_with("blob") || base.ends_with("binary") => Kind::Binary,
            _ => Kind::Text,
        };
        Column {
            name: name.into(),
            type_name: type_name.into(),
            kind,
            takes_null,
            is_required: !takes_null && !has_default,
        }
    }
}

#[derive(Clone)]
pub struct Table {
    columns: Vec<Column>,
    /// The columns that have each [`loose`] name.
    by_loose_name: HashMap<String, Vec<usize>>,
}

/// How a file's columns fit the table.
pub struct Matched {
    /// The columns to load, each with its position in the file.
    pub columns: Vec<(usize, Column)>,
    /// What the user should know of the others.
    pub remarks: Vec<String>,
}

impl Table {
    fn new(columns: Vec<Column>) -> Table {
        let mut by_loose_name = HashMap::<_, Vec<_>>::new();
        for (position, column) in columns.iter().enumerate() {
            by_loose_name.entry(loose(&column.name)).or_default().push(position);
        }
        Table { columns, by_loose_name }
    }

    pub async fn describe(connection: &mut Connection, name: &str) -> Result<Table> {
        let sql = format!("show columns from {}", quote_name(name));
        let mut columns = Vec::new();
        for row in connection.run(&sql).await?.rows {
            let [name, type_name, null, _key, _default, extra] = &texts(&row)[..] else {
                bail!("SHOW COLUMNS gave an unexpected answer");
            };
            let takes_null = null == "YES" || extra.contains("auto_increment");
            let has_default = !matches!(row.values[4].kind, Some(value::Kind::NullValue(_)));
            columns.push(Column::new(name, type_name, takes_null, has_default));
        }
        Ok(Table::new(columns))
    }

    /// The column that a heading names, unless it could name several.
    pub fn find(&self, heading: &str) -> Option<usize> {
        let (heading, loose) = (heading.trim(), loose(heading));
        match &self.by_loose_name.get(&loose)?[..] {
            [only] if !loose.is_empty() => Some(*only),
            several => {
                let is_same =
                    |&column: &usize| self.columns[column].name.eq_ignore_ascii_case(heading);
                several.iter().copied().find(is_same)
            }
        }
    }

    pub fn names(&self) -> String {
        self.columns.iter().map(|column| &*column.name).collect::<Vec<_>>().join(", ")
    }

    /// Passes over blank headings.
    pub fn match_headings(&self, headings: &[&str], skip_unknown: bool) -> Result<Matched> {
        let (mut columns, mut unknown) = (Vec::new(), Vec::new());
        let mut named_by = vec![None; self.columns.len()];
        for (position, &heading) in headings.iter().enumerate() {
            match self.find(heading) {
                Some(column) => {
                    if let Some(other) = named_by[column].replace(heading) {
                        let name = &self.columns[column].name;
                        bail!("both {other:?} and {heading:?} name the column {name}");
                    }
                    columns.push((position, self.columns[column].clone()));
                }
                None if heading.trim().is_empty() => {}
                None => unknown.push(format!("{:?}", format!("{heading:.64}"))),
            }
        }
        unknown.truncate(20);
        let (unknown, names) = (unknown.join(", "), self.names());
        ensure!(!columns.is_empty(), "the file has none of the table's columns ({names})");
        ensure!(
            unknown.is_empty() || skip_unknown,
            "the table has no column {unknown}, only {names}; correct the name, or give \
             --skip-unknown-columns"
        );

        let mut absent = Vec::new();
        for (column, _) in self.columns.iter().zip(named_by).filter(|(_, by)| by.is_none()) {
            let name = &*column.name;
            ensure!(!column.is_required, "the file lacks the column {name}, which has no default");
            absent.push(name);
        }
        let lists =
            [("Columns left out", unknown), ("Columns given their defaults", absent.join(", "))];
        let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        Ok(Matched {
            columns,
            remarks: lists.map(|(what, list)| format!("{what}: {list}")).collect(),
        })
    }
}

/// `Order ID`, `orderId` and `order_id` are one name. `price %` is another than `price`.
fn loose(name: &str) -> String {
    let is_kept = |c: &char| !c.is_whitespace() && !"_-.\u{FEFF}\u{200B}".contains(*c);
    name.chars().filter(is_kept).flat_map(char::to_lowercase).collect()
}
