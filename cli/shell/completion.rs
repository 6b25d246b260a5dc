//! Completes keywords, and the names of databases, tables and columns.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use tokio::runtime::Handle;

use super::connection::Connection;
use super::table::harmless;
use crate::client::Client;

/// After this long, Tab offers keywords alone.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const KEYWORDS: &str = "add all alter analyze and asc auto_increment batch begin between bigint \
    binary blob by cascade case cast char character check coalesce collate column columns commit \
    concat constraint count create cross current_timestamp data database databases date datetime \
    decimal default delete delimiter desc describe distinct double drop duplicate else enclosed \
    end enum except exists explain false fields float for foreign from full grant grants group \
    having identified ignore index infile inner insert int intersect interval into join json key \
    kill left like limit lines load local lock not null offset order outer over partition primary \
    privileges processlist recursive references rename replace revoke right rollback savepoint \
    select set show source start status table tables terminated text then timestamp transaction \
    true truncate union unique unsigned update use user using vacuum values varchar variables view \
    warnings when where window with";
const BEFORE_A_TABLE: [&str; 7] = ["from", "join", "into", "update", "table", "desc", "describe"];

/// Looks names up when Tab is pressed, so that they are never stale. It uses a session of its own,
/// which leaves the user's warnings and transaction alone.
pub struct Completion {
    pub client: Client,
    pub database: Option<String>,
    pub runtime: Handle,
}

impl Helper for Completion {}
impl Highlighter for Completion {}
impl Validator for Completion {}
impl Hinter for Completion {
    type Hint = String;
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (before, prefix) = split_last_word(&line[..cursor]);
        let before =
            before.strip_suffix('`').filter(|b| b.matches('`').count() % 2 == 0).unwrap_or(before);
        let previous = split_last_word(before.trim_end()).1.to_lowercase();
        let wanted = match before.strip_suffix('.') {
            Some(qualified) => Wanted::Within(split_last_word(qualified.trim_end_matches('`')).1),
            None if previous == "use" => Wanted::Database,
            None if BEFORE_A_TABLE.contains(&previous.as_str()) => Wanted::Table,
            None => Wanted::Anything,
        };
        let lookup = async { tokio::time::timeout(LOOKUP_TIMEOUT, self.names(wanted)).await };
        let names = self.runtime.block_on(lookup).ok().and_then(Result::ok).unwrap_or_default();

        let lower = prefix.to_lowercase();
        let names = names.iter().filter(|name| name.to_lowercase().starts_with(&lower));
        let mut candidates: BTreeSet<String> =
            names.filter(|name| harmless(name) == **name).map(|name| as_identifier(name)).collect();
        if matches!(wanted, Wanted::Anything) {
            let is_upper = prefix != lower;
            let keywords = KEYWORDS.split(' ').filter(|keyword| keyword.starts_with(&lower));
            candidates.extend(keywords.map(|k| if is_upper { k.to_uppercase() } else { k.into() }));
        }
        Ok((before.len(), candidates.into_iter().collect()))
    }
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Database,
    Table,
    /// What may follow this name and a dot.
    Within(&'a str),
    Anything,
}

impl Completion {
    async fn names(&self, wanted: Wanted<'_>) -> Result<Vec<String>> {
        const TABLES: &str =
            "select table_name from information_schema.tables where table_schema = ?";
        const COLUMNS: &str =
            "select distinct column_name from information_schema.columns where table_schema = ?";
        let mut connection = Connection::open(self.client.clone(), None).await?;
        let mut list = async |sql: &str, params: &[&str]| {
            anyhow::Ok(connection.query(sql, params).await?.concat())
        };
        let database = self.database.as_deref().unwrap_or_default();
        Ok(match wanted {
            Wanted::Database => list("show databases", &[]).await?,
            Wanted::Table => list(TABLES, &[database]).await?,
            Wanted::Anything => {
                [list(TABLES, &[database]).await?, list(COLUMNS, &[database]).await?].concat()
            }
            Wanted::Within(name) => {
                let of_table = format!("{COLUMNS} and table_name = ?");
                let names =
                    [list(&of_table, &[database, name]).await?, list(TABLES, &[name]).await?];
                match names.concat() {
                    // It is an alias, which may stand for any table.
                    none if none.is_empty() => list(COLUMNS, &[database]).await?,
                    names => names,
                }
            }
        })
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn split_last_word(text: &str) -> (&str, &str) {
    text.split_at(text.trim_end_matches(is_word).len())
}

fn as_identifier(name: &str) -> String {
    let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(name));
    if name.chars().all(is_word) && !name.starts_with(char::is_numeric) && !is_keyword {
        name.to_owned()
    } else {
        super::quote_name(name)
    }
}
