//! Parses foreign keys.

use copra_compute::Result;

use super::{Elements, ForeignKeySpec, KeyPartSpec, KeySpec};
use crate::catalog::ReferentialAction;
use crate::parser::Cursor;

/// What follows `FOREIGN KEY`. It also asks for an index, in case no other serves.
pub(super) fn constraint(
    cursor: &mut Cursor,
    name: Option<String>,
    elements: &mut Elements,
) -> Result<()> {
    let index_name = (!cursor.peek_is("(")).then(|| cursor.identifier()).transpose()?;
    let columns = column_list(cursor)?;
    elements.keys.push(KeySpec {
        name: name.clone().or(index_name),
        parts: columns.iter().cloned().map(KeyPartSpec::whole).collect(),
        implicit: true,
        ..KeySpec::default()
    });
    elements.foreign_keys.push(reference(cursor, name, columns)?);
    Ok(())
}

/// `REFERENCES` and what follows.
pub(super) fn reference(
    cursor: &mut Cursor,
    name: Option<String>,
    columns: Vec<String>,
) -> Result<ForeignKeySpec> {
    cursor.expect("REFERENCES")?;
    let parent = cursor.table_name()?;
    let parent_columns = if cursor.peek_is("(") { column_list(cursor)? } else { Vec::new() };
    // InnoDB matches simply, whichever is asked for.
    let _ = cursor.eat("MATCH FULL") || cursor.eat("MATCH PARTIAL") || cursor.eat("MATCH SIMPLE");
    let on_delete = cursor.after("ON DELETE", action)?;
    let on_update = cursor.after("ON UPDATE", action)?.unwrap_or_default();
    let on_delete = match on_delete {
        Some(action) => action,
        None => cursor.after("ON DELETE", action)?.unwrap_or_default(),
    };
    Ok(ForeignKeySpec { name, columns, parent, parent_columns, on_delete, on_update })
}

fn column_list(cursor: &mut Cursor) -> Result<Vec<String>> {
    cursor.parenthesized(|cursor| {
        cursor.comma_separated(|cursor| {
            let column = cursor.identifier()?;
            cursor.eat("ASC");
            Ok(column)
        })
    })
}

fn action(cursor: &mut Cursor) -> Result<ReferentialAction> {
    let found = ReferentialAction::ALL.into_iter().find(|action| cursor.eat(action.name()));
    found.ok_or_else(|| cursor.error())
}
