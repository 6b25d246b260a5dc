//! The rules for names of new things, and the names of character sets and collations.

use copra_compute::{Collation, ErrorCode, Result, SqlError};

use super::syntax::TextOptions;
use crate::catalog::Table;

const MAX_NAME_CHARS: usize = 64;
pub(super) const CHECK_INFIX: &str = "_chk_";
pub(super) const FOREIGN_KEY_INFIX: &str = "_ibfk_";

#[derive(Clone, Copy)]
pub(super) enum Named {
    Database,
    Table,
    Column,
    Index,
    Check,
}

pub(super) fn validate(kind: Named, name: &str) -> Result<()> {
    if name.chars().count() > MAX_NAME_CHARS {
        let shown: String = name.chars().take(100).collect();
        return Err(SqlError::new(
            ErrorCode::TooLongIdent,
            format!("Identifier name '{shown}' is too long"),
        ));
    }
    if !(name.is_empty() || name.ends_with(' ') || name.contains('\0')) {
        return Ok(());
    }
    let (code, noun) = match kind {
        Named::Database => (ErrorCode::WrongDbName, "database"),
        Named::Table => (ErrorCode::WrongTableName, "table"),
        Named::Column => (ErrorCode::WrongColumnName, "column"),
        Named::Index => (ErrorCode::WrongNameForIndex, "index"),
        Named::Check => (ErrorCode::WrongNameForIndex, "constraint"),
    };
    Err(SqlError::new(code, format!("Incorrect {noun} name '{name}'")))
}

/// Names a table's unnamed constraints: `t_chk_1`, `t_chk_2` and so on.
pub(super) struct Generated {
    stem: String,
    last: u64,
}

impl Generated {
    /// Goes on from the highest number among the `existing` names.
    pub fn after<'a>(table: &str, infix: &str, existing: impl Iterator<Item = &'a str>) -> Self {
        let stem = format!("{table}{infix}");
        let numbers = existing.filter_map(|name| name.strip_prefix(&stem)?.parse::<u32>().ok());
        Self { last: numbers.max().unwrap_or(0).into(), stem }
    }

    pub fn next_name(&mut self) -> String {
        self.last += 1;
        format!("{}{}", self.stem, self.last)
    }
}

/// Renames a table, and with it the constraints that were named after it and its keys to itself.
pub(super) fn rename_table(table: &mut Table, database: String, name: String) {
    let follow = |constraint: &mut String, infix: &str| {
        if let Some(number) = constraint.strip_prefix(&format!("{}{infix}", table.name)) {
            *constraint = format!("{name}{infix}{number}");
        }
    };
    table.checks.iter_mut().for_each(|check| follow(&mut check.name, CHECK_INFIX));
    for key in &mut table.foreign_keys {
        follow(&mut key.name, FOREIGN_KEY_INFIX);
        if key.parent() == (&*table.database, &*table.name) {
            (key.parent_database, key.parent_table) = (database.clone(), name.clone());
        }
    }
    table.checks.sort_by_key(|check| check.name.to_lowercase());
    table.foreign_keys.sort_by_key(|key| key.name.to_lowercase());
    (table.database, table.name) = (database, name);
}

/// A character set's default collation.
pub fn charset_named(name: &str) -> Result<Collation> {
    Collation::default_for_charset(name).ok_or_else(|| {
        SqlError::new(ErrorCode::UnknownCharacterSet, format!("Unknown character set: '{name}'"))
    })
}

pub fn collation_named(name: &str) -> Result<Collation> {
    Collation::from_name(name).ok_or_else(|| {
        SqlError::new(ErrorCode::UnknownCollation, format!("Unknown collation: '{name}'"))
    })
}

impl TextOptions {
    /// The collation that the options choose, or `inherited` if they are silent.
    pub fn resolve(&self, inherited: Collation) -> Result<Collation> {
        let charset = self.charset.as_deref().map(charset_named).transpose()?;
        let collation = self.collation.as_deref().map(collation_named).transpose()?;
        if let (Some(charset), Some(collation)) = (charset.map(Collation::charset), collation)
            && charset != collation.charset()
        {
            let message = format!(
                "COLLATION '{}' is not valid for CHARACTER SET '{charset}'",
                collation.name()
            );
            return Err(SqlError::new(ErrorCode::CollationCharsetMismatch, message));
        }
        Ok(collation.or(charset).unwrap_or(inherited))
    }
}
