//! Parses ALTER TABLE.

use copra_compute::Result;

use super::options::{table_option, text_option};
use super::table::{constraint, element, refuse_any};
use super::{Alteration, Ddl, Elements, Position, TableOptions, TextOptions, column};
use crate::catalog::PRIMARY_KEY_NAME;
use crate::parser::Cursor;

const MISSING: [(&str, &str); 3] = [
    ("PARTITION", "partitioned tables"),
    ("ADD PARTITION", "partitioned tables"),
    ("DROP PARTITION", "partitioned tables"),
];

pub(super) fn alter_table(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.table_name()?;
    let mut changes = Vec::new();
    if !cursor.at_end() {
        cursor.comma_separated(|cursor| clause(cursor, &mut changes))?;
    }
    Ok(Ddl::AlterTable { name, changes })
}

/// Skips `ALGORITHM` or `LOCK`, which say how to make a change and not what it is.
pub(super) fn skip_method(cursor: &mut Cursor) -> Result<bool> {
    let choices: &[&str] = if cursor.eat("ALGORITHM") {
        &["DEFAULT", "INSTANT", "INPLACE", "COPY"]
    } else if cursor.eat("LOCK") {
        &["DEFAULT", "NONE", "SHARED", "EXCLUSIVE"]
    } else {
        return Ok(false);
    };
    cursor.eat("=");
    if choices.iter().any(|choice| cursor.eat(choice)) { Ok(true) } else { Err(cursor.error()) }
}

fn clause(cursor: &mut Cursor, changes: &mut Vec<Alteration>) -> Result<()> {
    refuse_any(cursor, &MISSING)?;
    let mut elements = Elements::default();
    if cursor.eat("ADD") {
        add(cursor, changes, &mut elements)?;
    } else if cursor.eat("DROP") {
        changes.push(drop(cursor)?);
    } else if cursor.peek_is("MODIFY") || cursor.peek_is("CHANGE") {
        let renames = !cursor.eat("MODIFY") && cursor.eat("CHANGE");
        cursor.eat("COLUMN");
        let old_name = if renames { Some(cursor.identifier()?) } else { None };
        let column = column::definition(cursor, &mut elements)?;
        let old_name = old_name.unwrap_or_else(|| column.name.clone());
        changes.push(Alteration::ChangeColumn { old_name, column, position: position(cursor)? });
    } else if cursor.eat("ALTER INDEX") {
        let name = cursor.identifier()?;
        let visible = cursor.eat("VISIBLE") || cursor.expect("INVISIBLE").map(|()| false)?;
        changes.push(Alteration::SetKeyVisible { name, visible });
    } else if cursor.eat("ALTER CHECK") || cursor.eat("ALTER CONSTRAINT") {
        let (name, enforced) = (cursor.identifier()?, !cursor.eat("NOT"));
        cursor.expect("ENFORCED")?;
        changes.push(Alteration::EnforceCheck { name, enforced });
    } else if cursor.eat("CONVERT TO") {
        let mut text = TextOptions::default();
        while text_option(cursor, &mut text)? {}
        if text.charset.is_none() {
            return Err(cursor.error());
        }
        changes.push(Alteration::Convert(text));
    } else if cursor.eat("ALTER") {
        cursor.eat("COLUMN");
        let column = cursor.identifier()?;
        let default = if cursor.eat("DROP DEFAULT") {
            None
        } else {
            cursor.expect("SET DEFAULT")?;
            Some(column::default(cursor)?)
        };
        changes.push(Alteration::SetDefault { column, default });
    } else if cursor.eat("RENAME") {
        changes.push(rename(cursor)?);
    } else if !(skip_method(cursor)?
        || ["DISABLE KEYS", "ENABLE KEYS", "FORCE"].iter().any(|hint| cursor.eat(hint)))
    {
        let mut options = TableOptions::default();
        if !table_option(cursor, &mut options)? {
            cursor.refuse("ORDER BY", "ALTER TABLE ... ORDER BY")?;
            return Err(cursor.error());
        }
        while table_option(cursor, &mut options)? {}
        changes.push(Alteration::Options(options));
    }
    changes.extend(
        elements.columns.into_iter().map(|column| Alteration::AddColumn { column, position: None }),
    );
    changes.extend(elements.keys.into_iter().map(Alteration::AddKey));
    changes.extend(elements.checks.into_iter().map(Alteration::AddCheck));
    changes.extend(elements.foreign_keys.into_iter().map(Alteration::AddForeignKey));
    Ok(())
}

fn add(cursor: &mut Cursor, changes: &mut Vec<Alteration>, elements: &mut Elements) -> Result<()> {
    if !cursor.eat("COLUMN") && constraint(cursor, elements)? {
        return Ok(());
    }
    if cursor.eat("(") {
        cursor.comma_separated(|cursor| element(cursor, elements))?;
        return cursor.expect(")");
    }
    let column = column::definition(cursor, elements)?;
    changes.push(Alteration::AddColumn { column, position: position(cursor)? });
    Ok(())
}

fn drop(cursor: &mut Cursor) -> Result<Alteration> {
    Ok(if cursor.eat("PRIMARY KEY") {
        Alteration::DropKey(PRIMARY_KEY_NAME.into())
    } else if cursor.eat("INDEX") || cursor.eat("KEY") {
        Alteration::DropKey(cursor.identifier()?)
    } else if cursor.eat("FOREIGN KEY") {
        Alteration::DropForeignKey(cursor.identifier()?)
    } else if cursor.eat("CHECK") {
        Alteration::DropCheck(cursor.identifier()?)
    } else if cursor.eat("CONSTRAINT") {
        Alteration::DropConstraint(cursor.identifier()?)
    } else {
        cursor.eat("COLUMN");
        let name = cursor.identifier()?;
        let _ = cursor.eat("RESTRICT") || cursor.eat("CASCADE");
        Alteration::DropColumn(name)
    })
}

fn rename(cursor: &mut Cursor) -> Result<Alteration> {
    let is_column = cursor.eat("COLUMN");
    if !(is_column || cursor.eat("INDEX") || cursor.eat("KEY")) {
        let _ = cursor.eat("TO") || cursor.eat("AS");
        return cursor.table_name().map(Alteration::RenameTable);
    }
    let old_name = cursor.identifier()?;
    cursor.expect("TO")?;
    let new_name = cursor.identifier()?;
    Ok(if is_column {
        Alteration::RenameColumn { old_name, new_name }
    } else {
        Alteration::RenameKey { old_name, new_name }
    })
}

fn position(cursor: &mut Cursor) -> Result<Option<Position>> {
    Ok(if cursor.eat("FIRST") {
        Some(Position::First)
    } else if cursor.eat("AFTER") {
        Some(Position::After(cursor.identifier()?))
    } else {
        None
    })
}
