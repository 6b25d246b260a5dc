//! CREATE, ALTER and DROP VIEW.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use foldhash::HashSet;

use super::draft::duplicate_column;
use super::names::{self, Named};
use super::syntax::{CreateView, ExistingView};
use super::{DdlContext, require_free, spelling};
use crate::catalog::{Definer, Entry, Relation, View};
use crate::parser::ast::TableName;
use crate::session::ResultColumn;
use crate::{parser, planner};

fn not_a_view(database: &str, name: &str) -> SqlError {
    SqlError::new(ErrorCode::WrongObject, format!("'{database}.{name}' is not VIEW"))
}

pub(super) async fn create(context: DdlContext<'_>, create: &CreateView) -> Result<()> {
    let (database, name) = context.qualify(&create.name)?;
    let parsed = parser::parse_query(&create.query)?;
    let selected = planner::describe_query(&parsed, context.view)?;
    let columns = column_names(create, &selected)?;
    let given = create.columns.is_empty().then_some(&columns[..]);
    // A spelling is kept only if it reads back as the same columns.
    let spell = |implied: Option<&str>| spelling::view_query(&parsed, given, implied, context.view);
    let normal = spell(None).filter(|text| {
        let again =
            parser::parse_query(text).and_then(|q| planner::describe_query(&q, context.view));
        again.is_ok_and(|again| again.len() == selected.len())
    });
    let short_query = normal.as_ref().and_then(|_| spell(Some(&database)));
    let mut edit = context.node.catalog().edit().await?;
    match (create.existing, edit.catalog().require_relation(&database, &name)) {
        (ExistingView::Refuse, _) | (ExistingView::Replace, Err(_)) => {
            require_free(edit.catalog(), &database, &name)?
        }
        (_, Ok(Relation::View(_))) => {}
        (_, Ok(Relation::Table(_))) => return Err(not_a_view(&database, &name)),
        (ExistingView::Require, Err(missing)) => return Err(missing),
    }
    let default_database = context.session.database().map(String::from);
    let view = View {
        database,
        name,
        columns,
        lists_columns: normal.is_none() || !create.columns.is_empty(),
        query: normal.unwrap_or_else(|| create.query.clone()),
        short_query,
        default_database,
        definer: create.definer.clone().map_or_else(|| current_user(context), Ok)?,
        invoker_rights: create.invoker_rights,
        algorithm: create.algorithm.into(),
        check_option: create.check_option,
    };
    edit.put(Entry::Relation(Relation::View(Arc::new(view))))?;
    edit.commit().await
}

fn current_user(context: DdlContext) -> Result<Definer> {
    let account = context.session.function("current_user", &[])?;
    let parts = account.as_ref().and_then(|text| text.as_literal()?.as_str()?.rsplit_once('@'));
    let (user, host) = parts.ok_or_else(|| SqlError::internal("the session has no account"))?;
    Ok(Definer { user: user.into(), host: host.into() })
}

fn column_names(create: &CreateView, selected: &[ResultColumn]) -> Result<Vec<String>> {
    let mut columns = create.columns.clone();
    if columns.is_empty() {
        let name = |(number, name): (usize, String)| match names::validate(Named::Column, &name) {
            Ok(()) => name,
            Err(_) => format!("Name_exp_{number}"),
        };
        columns = (1..).zip(selected.iter().map(|column| column.name.clone())).map(name).collect();
    } else if columns.len() != selected.len() {
        let message = "In definition of view, derived table or common table expression, SELECT list and column \
                       names list have different column counts";
        return Err(SqlError::new(ErrorCode::ViewWrongList, message));
    }
    let mut seen = HashSet::default();
    for column in &columns {
        names::validate(Named::Column, column)?;
        if !seen.insert(column.to_lowercase()) {
            return Err(duplicate_column(column));
        }
    }
    Ok(columns)
}

pub(super) async fn drop(
    context: DdlContext<'_>,
    names: &[TableName],
    if_exists: bool,
) -> Result<()> {
    let names = context.locate_all(names)?;
    let mut edit = context.node.catalog().edit().await?;
    let mut unknown = Vec::new();
    for full_name @ (database, name) in &names {
        match edit.catalog().relation(database, name) {
            Some(view @ Relation::View(_)) => edit.remove(view.key())?,
            Some(Relation::Table(_)) => context.tolerate(not_a_view(database, name), if_exists)?,
            None => unknown.push(full_name),
        }
    }
    context.report_unknown(&unknown, if_exists)?;
    edit.commit().await
}
