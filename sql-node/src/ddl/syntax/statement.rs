//! Tells the schema statements apart, and parses those of databases and views.

use copra_compute::{Result, SqlError};

use super::{
    Alteration, CreateView, Ddl, ExistingView, KeyKind, KeySpec, TextOptions, alter, options, table,
};
use crate::catalog::{CheckOption, Definer};
use crate::parser::Cursor;
use crate::parser::ast::Variable;

/// Objects that MySQL can create, alter or drop and Copra does not have.
const MISSING_OBJECTS: [&str; 11] = [
    "TRIGGER",
    "PROCEDURE",
    "FUNCTION",
    "EVENT",
    "USER",
    "ROLE",
    "SERVER",
    "TABLESPACE",
    "FULLTEXT",
    "SPATIAL",
    "RESOURCE",
];

/// Parses a schema change, or returns `None` without moving if the statement is of another kind.
pub fn parse(cursor: &mut Cursor) -> Result<Option<Ddl>> {
    let ddl = if cursor.eat("CREATE") {
        create(cursor)?
    } else if cursor.eat("DROP") {
        drop(cursor)?
    } else if cursor.eat("ALTER") {
        alter(cursor)?
    } else if cursor.eat("TRUNCATE") {
        cursor.eat("TABLE");
        Ddl::Truncate(cursor.table_name()?)
    } else if cursor.eat("RENAME TABLE") || cursor.eat("RENAME TABLES") {
        Ddl::Rename(cursor.comma_separated(|cursor| {
            let from = cursor.table_name()?;
            cursor.expect("TO")?;
            Ok((from, cursor.table_name()?))
        })?)
    } else {
        return Ok(None);
    };
    Ok(Some(ddl))
}

fn create(cursor: &mut Cursor) -> Result<Ddl> {
    if cursor.eat("DATABASE") || cursor.eat("SCHEMA") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        return Ok(Ddl::CreateDatabase {
            name: cursor.identifier()?,
            if_not_exists,
            text: database_options(cursor)?,
        });
    }
    let temporary = cursor.eat("TEMPORARY TABLE");
    if temporary || cursor.eat("TABLE") {
        return table::create_table(cursor, temporary);
    }
    for (words, kind) in [("INDEX", KeyKind::Plain), ("UNIQUE INDEX", KeyKind::Unique)] {
        if cursor.eat(words) {
            return create_index(cursor, kind);
        }
    }
    let existing =
        if cursor.eat("OR REPLACE") { ExistingView::Replace } else { ExistingView::Refuse };
    view(cursor, "CREATE", existing)
}

fn create_index(cursor: &mut Cursor, kind: KeyKind) -> Result<Ddl> {
    let mut key = KeySpec { kind, name: Some(cursor.identifier()?), ..KeySpec::default() };
    table::index_type(cursor, &mut key);
    cursor.expect("ON")?;
    let name = cursor.table_name()?;
    let key = table::key_body(cursor, key)?;
    while alter::skip_method(cursor)? {}
    Ok(Ddl::AlterTable { name, changes: vec![Alteration::AddKey(key)] })
}

fn drop(cursor: &mut Cursor) -> Result<Ddl> {
    if cursor.eat("DATABASE") || cursor.eat("SCHEMA") {
        let if_exists = cursor.eat("IF EXISTS");
        return Ok(Ddl::DropDatabase { name: cursor.identifier()?, if_exists });
    }
    if cursor.eat("INDEX") {
        let index = cursor.identifier()?;
        cursor.expect("ON")?;
        let name = cursor.table_name()?;
        while alter::skip_method(cursor)? {}
        return Ok(Ddl::AlterTable { name, changes: vec![Alteration::DropKey(index)] });
    }
    let temporary = cursor.eat("TEMPORARY");
    let is_view = !temporary && cursor.eat("VIEW");
    if !(is_view || cursor.eat("TABLE") || cursor.eat("TABLES")) {
        return Err(unknown_object(cursor, "DROP"));
    }
    let if_exists = cursor.eat("IF EXISTS");
    let names = cursor.comma_separated(Cursor::table_name)?;
    // MySQL gives neither word a meaning.
    let _ = cursor.eat("RESTRICT") || cursor.eat("CASCADE");
    Ok(if is_view {
        Ddl::DropViews { names, if_exists }
    } else if temporary {
        Ddl::DropTemporaryTables { names, if_exists }
    } else {
        Ddl::DropTables { names, if_exists }
    })
}

fn alter(cursor: &mut Cursor) -> Result<Ddl> {
    if cursor.eat("TABLE") {
        return alter::alter_table(cursor);
    }
    if cursor.eat("DATABASE") || cursor.eat("SCHEMA") {
        let unnamed =
            ["DEFAULT", "CHARACTER", "CHARSET", "COLLATE"].iter().any(|word| cursor.peek_is(word));
        let name = if unnamed { None } else { Some(cursor.identifier()?) };
        return Ok(Ddl::AlterDatabase { name, text: database_options(cursor)? });
    }
    view(cursor, "ALTER", ExistingView::Require)
}

fn unknown_object(cursor: &mut Cursor, verb: &str) -> SqlError {
    match MISSING_OBJECTS.iter().find(|object| cursor.peek_is(object)) {
        Some(object) => SqlError::unsupported(format!("{verb} {object}")),
        None => cursor.error(),
    }
}

fn database_options(cursor: &mut Cursor) -> Result<TextOptions> {
    let mut text = TextOptions::default();
    while options::text_option(cursor, &mut text)? || options::skip_encryption(cursor)? {}
    Ok(text)
}

fn view(cursor: &mut Cursor, verb: &str, existing: ExistingView) -> Result<Ddl> {
    let mut algorithm = "UNDEFINED";
    if cursor.eat("ALGORITHM =") {
        let named = ["UNDEFINED", "MERGE", "TEMPTABLE"].into_iter().find(|word| cursor.eat(word));
        algorithm = named.ok_or_else(|| cursor.error())?;
    }
    let definer = cursor.after("DEFINER =", definer)?.flatten();
    let invoker_rights = !cursor.eat("SQL SECURITY DEFINER") && cursor.eat("SQL SECURITY INVOKER");
    if !cursor.eat("VIEW") {
        return Err(unknown_object(cursor, verb));
    }
    let name = cursor.table_name()?;
    let mut columns = Vec::new();
    if cursor.eat("(") {
        columns = cursor.comma_separated(Cursor::identifier)?;
        cursor.expect(")")?;
    }
    cursor.expect("AS")?;
    let query = table::query_text(cursor)?;
    let check_option = cursor.after("WITH", |cursor| {
        let is_local = !cursor.eat("CASCADED") && cursor.eat("LOCAL");
        cursor.expect("CHECK OPTION")?;
        Ok(if is_local { CheckOption::Local } else { CheckOption::Cascaded })
    })?;
    Ok(Ddl::CreateView(CreateView {
        name,
        existing,
        definer,
        invoker_rights,
        algorithm,
        check_option,
        columns,
        query,
    }))
}

fn definer(cursor: &mut Cursor) -> Result<Option<Definer>> {
    if cursor.eat("CURRENT_USER") {
        cursor.eat("( )");
        return Ok(None);
    }
    let user = cursor.identifier_or_string()?;
    // `@host` reads as a user variable.
    let host = match cursor.variable()? {
        Some(Variable::User(host)) => host,
        Some(Variable::System { .. }) => return Err(cursor.error()),
        None => "%".into(),
    };
    Ok(Some(Definer { user, host }))
}
