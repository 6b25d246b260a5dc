//! The rules for names of new things, and the names of character sets and collations.

use copra_compute::{Collation, ErrorCode, Result, SqlError};

use super::syntax::TextOptions;

const MAX_NAME_CHARS: usize = 64;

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
