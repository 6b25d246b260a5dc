//! Respells checks, defaults and views in MySQL's normal form, which is what the catalog stores.
//!
//! Tools compare and parse that text, and in a view it fixes what `*` and each name meant when the
//! view was made. Whatever has no spelling here gives `None`, and is stored as it was written.

mod expr;
mod query;

use self::query::Block;
use crate::parser::{self, ast};
use crate::planner::Context;

/// Bounds the work on a view whose recursive CTEs nest, since each is read twice.
const MAX_SELECTS: usize = 10_000;

#[derive(Default)]
struct Speller<'a> {
    /// `None` in a table's definition, where a column is named alone.
    context: Option<&'a dyn Context>,
    /// A database whose name is left out.
    implied_database: Option<&'a str>,
    /// A table in another database than the implied one has been met.
    met_other_database: bool,
    /// From the outermost query inwards.
    blocks: Vec<Block>,
    /// The CTEs in scope, with the names of their columns.
    common_tables: Vec<(String, Vec<String>)>,
    selects: usize,
}

/// A check's condition or a default's expression.
pub(super) fn stored_expr(text: &str) -> String {
    let spelled = parser::parse_expr(text).ok().and_then(|expr| Speller::default().expr(&expr));
    // The added parentheses can make it too deep to read back.
    spelled.filter(|spelled| parser::parse_expr(spelled).is_ok()).unwrap_or_else(|| text.into())
}

/// A view's query. `names` replace those of its items, and `implied_database` is left out of
/// names if every table is in it.
pub(super) fn view_query(
    query: &ast::Query,
    names: Option<&[String]>,
    implied_database: Option<&str>,
    context: &dyn Context,
) -> Option<String> {
    let mut speller = Speller { context: Some(context), implied_database, ..Speller::default() };
    let naming = names.map_or(query::Naming::All, query::Naming::Given);
    let text = speller.query(query, naming)?.text;
    (implied_database.is_none() || !speller.met_other_database).then_some(text)
}
