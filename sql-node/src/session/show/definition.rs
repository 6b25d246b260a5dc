//! Spells definitions as MySQL does. Clients parse this text, so its details matter.

use copra_compute::{Collation, SqlMode, TimeZone, TypeKind, Value};

pub use crate::catalog::quote_name;
use crate::catalog::{Column, ColumnDefault, Database, Index, KeyRole, Table, View};
use crate::ddl::syntax::STORAGE_OPTIONS;

/// A definition as it is shown under `mode`, where ANSI_QUOTES puts names in double quotes.
pub fn for_mode(definition: String, mode: SqlMode) -> String {
    if !mode.contains(SqlMode::ANSI_QUOTES) {
        return definition;
    }
    let (mut text, mut open) = (String::new(), None);
    let mut chars = definition.chars().peekable();
    while let Some(next) = chars.next() {
        match (open, next) {
            (Some('\''), '\\') => text.extend([next].into_iter().chain(chars.next())),
            (Some('`'), '`') if chars.next_if_eq(&'`').is_some() => text.push('`'),
            (Some('`'), '"') => text.push_str("\"\""),
            (None, '`' | '\'') | (Some('`'), '`') | (Some('\''), '\'') => {
                open = open.xor(Some(next));
                text.push(if next == '`' { '"' } else { next });
            }
            _ => text.push(next),
        }
    }
    text
}

fn quote_text(text: &str) -> String {
    let escapes = [('\\', "\\\\"), ('\'', "''"), ('\n', "\\n"), ('\r', "\\r"), ('\0', "\\0")];
    format!(
        "'{}'",
        escapes
            .iter()
            .fold(text.to_owned(), |text, (special, escaped)| text.replace(*special, escaped))
    )
}

/// MySQL leaves out a character set's default collation, except for utf8mb4, where it has changed.
fn is_named(collation: Collation) -> bool {
    !collation.is_default() || collation == Collation::DEFAULT
}

pub fn create_database(database: &Database, if_not_exists: bool) -> String {
    let (name, collation) = (quote_name(&database.name), database.collation);
    let guard = if if_not_exists { "/*!32312 IF NOT EXISTS*/ " } else { "" };
    let collate =
        if is_named(collation) { format!(" COLLATE {}", collation.name()) } else { String::new() };
    format!(
        "CREATE DATABASE {guard}{name} /*!40100 DEFAULT CHARACTER SET {}{collate} */ /*!80016 DEFAULT ENCRYPTION='N' */",
        collation.charset()
    )
}

/// Names are short if the view is in `database`, the session's.
pub fn create_view(view: &View, database: Option<&str>) -> String {
    let is_current = database == Some(&*view.database);
    let mut name = quote_name(&view.name);
    if !is_current {
        name = format!("{}.{name}", quote_name(&view.database));
    }
    if view.lists_columns {
        let columns: Vec<_> = view.columns.iter().map(|name| quote_name(name)).collect();
        name += &format!(" ({})", columns.join(","));
    }
    let check = view.check_option.map(|option| format!(" WITH {} CHECK OPTION", option.name()));
    format!(
        "CREATE ALGORITHM={} DEFINER={}@{} SQL SECURITY {} VIEW {name} AS {}{}",
        view.algorithm,
        quote_name(&view.definer.user),
        quote_name(&view.definer.host),
        if view.invoker_rights { "INVOKER" } else { "DEFINER" },
        view.short_query.as_ref().filter(|_| is_current).unwrap_or(&view.query),
        check.unwrap_or_default()
    )
}

pub fn create_table(table: &Table, next_auto_increment: Option<u64>, zone: &TimeZone) -> String {
    let columns = table.visible_columns().iter().map(|column| column_line(column, table, zone));
    let keys = table.declared_keys().map(|index| key_line(index, table));
    let checks = table.checks.iter().map(|check| {
        let enforcement = if check.enforced { "" } else { " /*!80016 NOT ENFORCED */" };
        format!("CONSTRAINT {} CHECK ({}){enforcement}", quote_name(&check.name), check.condition)
    });
    let foreign_keys = table.foreign_keys.iter().map(|key| key.definition(table));
    let lines: Vec<_> = columns.chain(keys).chain(foreign_keys).chain(checks).collect();
    let mut text = format!(
        "CREATE {}TABLE {} (\n  {}\n) ENGINE=InnoDB",
        if table.is_private() { "TEMPORARY " } else { "" },
        quote_name(&table.name),
        lines.join(",\n  ")
    );
    if let Some(next @ 2..) = next_auto_increment {
        text += &format!(" AUTO_INCREMENT={next}");
    }
    text += &format!(" DEFAULT CHARSET={}", table.collation.charset());
    if is_named(table.collation) {
        text += &format!(" COLLATE={}", table.collation.name());
    }
    for name in STORAGE_OPTIONS {
        text.extend(table.storage_options.get(name).map(|value| format!(" {name}={value}")));
    }
    if !table.comment.is_empty() {
        text += &format!(" COMMENT={}", quote_text(&table.comment));
    }
    text + &mars3_options(table)
}

fn mars3_options(table: &Table) -> String {
    let options = [
        table.unique_mode.then(|| "uniquemode=true".to_owned()),
        table.keep_on_null.then(|| "keep_on_null=true".to_owned()),
        table.max_runsize_mib.map(|mib| format!("max_runsize={mib}")),
    ];
    let options: Vec<_> = options.into_iter().flatten().collect();
    let mut text = String::new();
    if !options.is_empty() {
        text += &format!(" USING MARS3 WITH ({})", options.join(", "));
    }
    if table.unique_mode {
        text += &format!(" ORDER BY {}", key_parts(&table.primary_key, table));
    }
    text
}

fn column_line(column: &Column, table: &Table, zone: &TimeZone) -> String {
    let data_type = &column.data_type;
    let mut words = vec![quote_name(&column.name), data_type.to_string()];
    if let Some(collation) = text_collation(column) {
        let is_own = column.names_collation || collation != table.collation;
        if is_own {
            words.push(format!("CHARACTER SET {}", collation.charset()));
        }
        if is_own || !collation.is_default() {
            words.push(format!("COLLATE {}", collation.name()));
        }
    }
    if let Some(text) = &column.generated {
        words.push(format!("GENERATED ALWAYS AS ({text}) {}", storage(column)));
    }
    if !data_type.nullable {
        words.push("NOT NULL".into());
    } else if data_type.kind == TypeKind::Timestamp {
        words.push("NULL".into());
    }
    let default = match &column.default {
        _ if column.generated.is_some() => None,
        ColumnDefault::Value(Value::Null) => {
            (data_type.kind != TypeKind::Text).then(|| "NULL".into())
        }
        ColumnDefault::Value(value) => Some(match unquoted_literal(value, column) {
            Some(literal) => literal,
            None => quote_text(&value.to_text(data_type, zone)),
        }),
        ColumnDefault::Expression(text) => Some(format!("({text})")),
        ColumnDefault::None | ColumnDefault::CurrentTimestamp => default_text(column, zone),
    };
    words.extend(default.map(|default| format!("DEFAULT {default}")));
    words.extend(column.on_update_now.then(|| format!("ON UPDATE {}", current_timestamp(column))));
    words.extend(column.auto_increment.then(|| "AUTO_INCREMENT".into()));
    words.extend(comment(&column.comment));
    words.join(" ")
}

fn key_parts(index: &Index, table: &Table) -> String {
    let parts = index.parts.iter().map(|part| {
        let prefix = part.prefix.map(|chars| format!("({chars})")).unwrap_or_default();
        format!(
            "{}{prefix}{}",
            quote_name(&table.columns[part.column].name),
            if part.descending { " DESC" } else { "" }
        )
    });
    format!("({})", parts.collect::<Vec<_>>().join(","))
}

fn key_line(index: &Index, table: &Table) -> String {
    let head = match (index.is_primary(), index.unique) {
        (true, _) => "PRIMARY KEY".into(),
        (_, true) => format!("UNIQUE KEY {}", quote_name(&index.name)),
        (_, false) => format!("KEY {}", quote_name(&index.name)),
    };
    let mut words = vec![head, key_parts(index, table)];
    words.extend(index.names_btree.then(|| "USING BTREE".into()));
    words.extend(comment(&index.comment));
    words.extend(index.invisible.then(|| "/*!80000 INVISIBLE */".into()));
    words.join(" ")
}

fn storage(column: &Column) -> &'static str {
    if column.declared_stored { "STORED" } else { "VIRTUAL" }
}

fn comment(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| format!("COMMENT {}", quote_text(text)))
}

fn current_timestamp(column: &Column) -> String {
    match column.data_type.scale {
        0 => "CURRENT_TIMESTAMP".into(),
        digits => format!("CURRENT_TIMESTAMP({digits})"),
    }
}

/// The spelling of the values that a quoted string cannot hold.
fn unquoted_literal(value: &Value, column: &Column) -> Option<String> {
    match value {
        Value::UInt(bits) if column.data_type.kind == TypeKind::Bit => Some(format!("b'{bits:b}'")),
        Value::Bytes(bytes) if value.as_str().is_none() => {
            Some(format!("0x{}", hex::encode_upper(bytes)))
        }
        _ => None,
    }
}

/// The collation of a column that holds text, as opposed to bytes or numbers.
pub fn text_collation(column: &Column) -> Option<Collation> {
    Some(column.data_type.collation)
        .filter(|&found| column.data_type.has_collation() && found != Collation::Binary)
}

/// The `Default` column of DESCRIBE.
pub fn default_text(column: &Column, zone: &TimeZone) -> Option<String> {
    match &column.default {
        ColumnDefault::None | ColumnDefault::Value(Value::Null) => None,
        ColumnDefault::Value(value) => {
            unquoted_literal(value, column).or_else(|| Some(value.to_text(&column.data_type, zone)))
        }
        ColumnDefault::CurrentTimestamp => Some(current_timestamp(column)),
        ColumnDefault::Expression(text) => Some(text.clone()),
    }
}

/// The `Extra` column of DESCRIBE.
pub fn extra(column: &Column) -> String {
    let generated =
        matches!(column.default, ColumnDefault::CurrentTimestamp | ColumnDefault::Expression(_));
    let words = [
        column.auto_increment.then(|| "auto_increment".to_owned()),
        generated.then(|| "DEFAULT_GENERATED".to_owned()),
        column.generated.as_ref().map(|_| format!("{} GENERATED", storage(column))),
        column.on_update_now.then(|| format!("on update {}", current_timestamp(column))),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn key_role(role: KeyRole) -> &'static str {
    match role {
        KeyRole::None => "",
        KeyRole::Primary => "PRI",
        KeyRole::Unique => "UNI",
        KeyRole::Multiple => "MUL",
    }
}

pub fn yes_or_no(flag: bool) -> &'static str {
    if flag { "YES" } else { "NO" }
}
