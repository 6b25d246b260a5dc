//! Answers SHOW and DESCRIBE.

pub(super) mod definition;
mod status;
mod syntax;

use std::collections::BTreeMap;

use copra_compute::{Collation, ErrorCode, Level, Result, SqlError};

use self::syntax::Filter;
pub use self::syntax::{Show, Subject, parse, parse_describe};
use super::context::StatementContext;
use super::information_schema::{
    self as schema, Source, SystemTable, columns, keys, server, tables,
};
use super::rowset::{Rowset, row};
use super::variables::VARIABLES;
use super::{processes, regions};
use crate::catalog::{INFORMATION_SCHEMA, Relation, View};
use crate::ddl::{current_database, qualify};
use crate::parser::ast::TableName;
use crate::planner::{self, Context};

/// How much of a statement PROCESSLIST shows without FULL.
const BRIEF_CHARS: usize = 100;

impl Show {
    /// These report on the statement before, so they leave its warnings in place.
    pub(super) fn is_diagnostic(&self) -> bool {
        matches!(self.subject, Subject::Warnings { .. } | Subject::WarningCount { .. })
    }

    pub(super) async fn run(&self, context: &StatementContext<'_>) -> Result<Rowset> {
        let mut result = rows(self, context).await?;
        match &self.filter {
            None => {}
            Some(Filter::Like(pattern)) => {
                let (header, data_type) = &mut result.columns[0];
                if matches!(self.subject, Subject::Databases | Subject::Tables { .. }) {
                    *header += &format!(" ({})", String::from_utf8_lossy(pattern));
                }
                // This list starts with a database, and the pattern is for what is in it.
                let at = usize::from(matches!(self.subject, Subject::OpenTables { .. }));
                result.rows.retain(|row| {
                    row[at].as_bytes().is_some_and(|name| data_type.collation.like(name, pattern))
                });
            }
            Some(Filter::Where(condition)) => {
                let shape = schema::table_of("", "", result.columns.iter().cloned());
                let condition = planner::bind_table_expr(condition, &shape, context)?;
                let condition = copra_compute::Expr::call("istrue", vec![condition])?;
                for row in std::mem::take(&mut result.rows) {
                    if condition.eval_row(&row, context.eval)?.is_true() {
                        result.rows.push(row);
                    }
                }
            }
        }
        Ok(result)
    }
}

async fn read(
    table: &SystemTable,
    relations: Vec<&Relation>,
    context: &StatementContext<'_>,
) -> Result<Rowset> {
    table.read(&Source { context, relations }).await
}

async fn rows(show: &Show, context: &StatementContext<'_>) -> Result<Rowset> {
    let (subject, catalog) = (&show.subject, context.catalog);
    let relation = |name: &TableName| relation(name, context);
    Ok(match subject {
        Subject::Databases => read(&tables::SCHEMATA, Vec::new(), context).await?.select("=Database", &[1]),
        Subject::Tables { database, full } => {
            let (database, relations) = relations_in(database.as_deref(), show, context)?;
            let rows = relations.iter().map(|found| row![found.full_name().1, tables::kind(found)]);
            let all = Rowset::new("=Name,Table_type", rows);
            let mut result = if *full { all } else { all.select("=Name", &[0]) };
            result.columns[0].0 = format!("Tables_in_{database}");
            result
        }
        Subject::TableStatus { database } => {
            let (_, relations) = relations_in(database.as_deref(), show, context)?;
            read(&tables::TABLES, relations, context).await?.select(
                "=Name,Engine,#Version,Row_format,#Rows,#Avg_row_length,#Data_length,#Max_data_length,#Index_length,\
                 #Data_free,#Auto_increment,@Create_time,@Update_time,@Check_time,Collation,#Checksum,Create_options,Comment",
                &[2].into_iter().chain(4..=20).collect::<Vec<_>>(),
            )
        }
        Subject::OpenTables { database } => locked_tables(database.as_deref(), context),
        Subject::Absent(headers) => Rowset::new(headers, []),
        Subject::Processes { full } => {
            let mut rows = read(&processes::PROCESSLIST, Vec::new(), context).await?.rows;
            for info in rows.iter_mut().filter_map(|row| row.last_mut()).filter(|_| !full) {
                *info = info.as_str().map(|text| text.chars().take(BRIEF_CHARS).collect::<String>()).into();
            }
            Rowset::new("#Id,User,Host,db,Command,#Time,State,Info", rows)
        }
        Subject::Plugins => read(&server::PLUGINS, Vec::new(), context)
            .await?
            .select("Name,Status,Type,Library,License", &[0, 2, 3, 5, 9]),
        Subject::Columns { table, full } => {
            let all = Rowset::new(columns::COLUMNS.columns, columns::of_relation(&relation(table)?, context)?);
            match full {
                true => all.select(
                    "Field,Type,Collation,Null,Key,Default,Extra,Privileges,Comment",
                    &[3, 15, 14, 6, 16, 5, 17, 18, 19],
                ),
                false => all.select("Field,Type,Null,Key,Default,Extra", &[3, 15, 6, 16, 5, 17]),
            }
        }
        Subject::Indexes(name) => read(&keys::STATISTICS, vec![&relation(name)?], context).await?.select(
            "=Table,#Non_unique,Key_name,#Seq_in_index,Column_name,Collation,#Cardinality,#Sub_part,Packed,Null,\
             Index_type,Comment,Index_comment,Visible,Expression",
            &[2, 3].into_iter().chain(5..=17).collect::<Vec<_>>(),
        ),
        Subject::Regions(name) => {
            let (database, name) = qualify(name, context.database())?;
            regions::list(context.node, &*catalog.require_table(&database, &name)?).await?
        }
        Subject::CreateTable(name) | Subject::CreateView(name) => match relation(name)? {
            Relation::View(view) => create_view(&view, context),
            Relation::Table(table) if matches!(subject, Subject::CreateView(_)) => {
                let message = format!("'{}.{}' is not VIEW", table.database, table.name);
                return Err(SqlError::new(ErrorCode::WrongObject, message));
            }
            Relation::Table(table) => {
                let next_id = match table.auto_increment_column() {
                    Some(_) => Some(context.node.ids().next_auto_increment(&table).await?),
                    None => None,
                };
                let text = definition::create_table(&table, next_id, &context.eval.time_zone);
                Rowset::new("Table,Create Table", [row![&*table.name, definition::for_mode(text, context.eval.sql_mode)]])
            }
        },
        Subject::CreateDatabase { name, if_not_exists } => {
            let text = definition::create_database(catalog.require_database(name)?, *if_not_exists);
            Rowset::new("Database,Create Database", [row![&**name, text]])
        }
        Subject::Variables { global } => Rowset::new(
            "Variable_name,Value",
            VARIABLES.iter().map(|variable| row![variable.name, variable.show(&context.system_variable(variable, *global))]),
        ),
        Subject::Status { global } => status::rows(*global, context),
        Subject::Warnings { errors_only, offset, limit } => {
            let listed = context.state.warnings.list.iter().filter(|warning| !errors_only || warning.level == Level::Error);
            let page = listed.skip(*offset as usize).take(*limit as usize);
            let rows = page.map(|warning| row![warning.level.name(), u64::from(warning.code.number()), &*warning.message]);
            Rowset::new("Level,#Code,Message", rows)
        }
        Subject::WarningCount { errors_only: true } => {
            Rowset::new("#@@session.error_count", [row![context.state.error_count()]])
        }
        Subject::WarningCount { errors_only: false } => {
            Rowset::new("#@@session.warning_count", [row![context.state.warnings.count]])
        }
        Subject::Collations => Rowset::new(
            "Collation,Charset,#Id,Default,Compiled,#Sortlen,Pad_attribute",
            read(&server::COLLATIONS, Vec::new(), context).await?.rows,
        ),
        Subject::Charsets => read(&server::CHARACTER_SETS, Vec::new(), context)
            .await?
            .select("Charset,Description,Default collation,#Maxlen", &[0, 2, 1, 3]),
        Subject::Engines => Rowset::new(
            "Engine,Support,Comment,Transactions,XA,Savepoints",
            read(&server::ENGINES, Vec::new(), context).await?.rows,
        ),
    })
}

fn relation(name: &TableName, context: &StatementContext) -> Result<Relation> {
    let (database, name) = qualify(name, context.database())?;
    if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
        return Ok(schema::find(&name)?.relation());
    }
    context.catalog.require_relation(&database, &name)
}

/// The name of the database, and its relations that the statement's pattern leaves.
fn relations_in<'a>(
    named: Option<&str>,
    show: &Show,
    context: &StatementContext<'a>,
) -> Result<(String, Vec<&'a Relation>)> {
    let database = match current_database(named.or(context.database()))? {
        system if system.eq_ignore_ascii_case(INFORMATION_SCHEMA) => INFORMATION_SCHEMA,
        stored => context.catalog.require_database(stored)?.name.as_str(),
    };
    let matches = |name: &str| match &show.filter {
        Some(Filter::Like(pattern)) => Collation::Utf8mb4Bin.like(name.as_bytes(), pattern),
        _ => true,
    };
    let relations = schema::visible(context, |other, name| other == database && matches(name));
    Ok((database.to_owned(), relations))
}

/// No table is kept open, so these are the ones under LOCK TABLES.
fn locked_tables(only: Option<&str>, context: &StatementContext) -> Rowset {
    let mut holders = BTreeMap::<&(String, String), u64>::new();
    for name in context.catalog.table_locks().flat_map(|lock| lock.read.iter().chain(&lock.write)) {
        *holders.entry(name).or_default() += 1;
    }
    holders.retain(|(database, name), _| {
        only.is_none_or(|only| only == database) && context.rights().sees_table(database, name)
    });
    let describe = |(name, count): (&(String, String), u64)| row![&*name.0, &*name.1, count, 0u64];
    Rowset::new("=Database,=Table,#In_use,#Name_locked", holders.into_iter().map(describe))
}

fn create_view(view: &View, context: &StatementContext) -> Rowset {
    let row = row![
        &*view.name,
        definition::for_mode(
            definition::create_view(view, context.database()),
            context.eval.sql_mode
        ),
        Collation::DEFAULT.charset(),
        Collation::DEFAULT.name()
    ];
    Rowset::new("View,Create View,character_set_client,collation_connection", [row])
}
