//! Answers SHOW and DESCRIBE.

pub(super) mod definition;
mod syntax;

use copra_compute::{Collation, ErrorCode, Level, Result, SqlError, Value};

use self::syntax::Filter;
pub use self::syntax::{Show, Subject, parse, parse_describe};
use super::context::StatementContext;
use super::information_schema as schema;
use super::regions;
use super::rowset::{Rowset, row};
use super::variables::VARIABLES;
use crate::catalog::{INFORMATION_SCHEMA, Relation, View};
use crate::ddl::{current_database, qualify};
use crate::parser::ast::TableName;
use crate::planner::{self, Context};

impl Show {
    /// These report on the statement before, so they leave its warnings in place.
    pub(super) fn is_diagnostic(&self) -> bool {
        matches!(self.subject, Subject::Warnings { .. } | Subject::WarningCount { .. })
    }

    pub(super) async fn run(&self, context: &StatementContext<'_>) -> Result<Rowset> {
        let mut result = rows(&self.subject, context).await?;
        match &self.filter {
            None => {}
            Some(Filter::Like(pattern)) => {
                let (header, data_type) = &mut result.columns[0];
                if matches!(self.subject, Subject::Databases | Subject::Tables { .. }) {
                    *header += &format!(" ({})", String::from_utf8_lossy(pattern));
                }
                result.rows.retain(|row| {
                    row[0].as_bytes().is_some_and(|name| data_type.collation.like(name, pattern))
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

async fn rows(subject: &Subject, context: &StatementContext<'_>) -> Result<Rowset> {
    let catalog = context.catalog;
    let relation = |name: &TableName| {
        let (database, name) = qualify(name, context.database())?;
        catalog.require_relation(&database, &name)
    };
    Ok(match subject {
        Subject::Databases => schema::schemata(context).select("=Database", &[1]),
        Subject::Tables { database, full } => tables(current_database(database.as_deref().or(context.database()))?, *full, context)?,
        Subject::TableStatus { database } => {
            let database = current_database(database.as_deref().or(context.database()))?;
            let relations = catalog.relations_in(&catalog.require_database(database)?.name);
            schema::tables(context, &relations).select(
                "=Name,Engine,#Version,Row_format,#Rows,#Avg_row_length,#Data_length,#Max_data_length,#Index_length,\
                 #Data_free,#Auto_increment,Create_time,Update_time,Check_time,Collation,#Checksum,Create_options,Comment",
                &[2].into_iter().chain(4..=20).collect::<Vec<_>>(),
            )
        }
        Subject::Triggers => Rowset::new("Trigger,Event,Table,Statement,Timing,Created,sql_mode,Definer", []),
        Subject::Columns { table, full } => columns(table, *full, context)?,
        Subject::Indexes(name) => schema::statistics(context, &[&relation(name)?]).select(
            "=Table,#Non_unique,Key_name,#Seq_in_index,Column_name,Collation,#Cardinality,#Sub_part,Packed,Null,\
             Index_type,Comment,Index_comment,Visible,Expression",
            &[2, 3].into_iter().chain(5..=17).collect::<Vec<_>>(),
        ),
        Subject::Regions(name) => {
            let (database, name) = qualify(name, context.database())?;
            regions::list(context.node, &*catalog.require_table(&database, &name)?).await?
        }
        Subject::CreateTable(name) | Subject::CreateView(name) => match relation(name)? {
            Relation::View(view) => create_view(&view),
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
                Rowset::new("Table,Create Table", [row![&*table.name, text]])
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
        Subject::Status => Rowset::new("Variable_name,Value", [row!["Uptime", context.node.uptime().as_secs().to_string()]]),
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
        Subject::Collations => {
            Rowset::new("Collation,Charset,#Id,Default,Compiled,#Sortlen,Pad_attribute", schema::collations().rows)
        }
        Subject::Charsets => schema::character_sets().select("Charset,Description,Default collation,#Maxlen", &[0, 2, 1, 3]),
        Subject::Engines => Rowset::new("Engine,Support,Comment,Transactions,XA,Savepoints", schema::engines().rows),
    })
}

fn tables(database: &str, full: bool, context: &StatementContext) -> Result<Rowset> {
    let rows: Vec<Vec<Value>> = if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
        schema::table_names().map(|name| row![name, "SYSTEM VIEW"]).collect()
    } else {
        context.catalog.require_database(database)?;
        let kind =
            |relation: &Relation| if relation.as_table().is_some() { "BASE TABLE" } else { "VIEW" };
        context
            .catalog
            .relations_in(database)
            .iter()
            .map(|&found| row![found.full_name().1, kind(found)])
            .collect()
    };
    let all = Rowset::new("=Name,Table_type", rows);
    let mut result = if full { all } else { all.select("=Name", &[0]) };
    result.columns[0].0 = format!("Tables_in_{database}");
    Ok(result)
}

fn columns(name: &TableName, full: bool, context: &StatementContext) -> Result<Rowset> {
    let (database, name) = qualify(name, context.database())?;
    let rows = match context.relation(&database, &name)? {
        planner::Relation::Table(table) => schema::column_rows(&table, context),
        planner::Relation::View(view) => {
            schema::column_rows(&schema::view_as_table(&view, context)?, context)
        }
        planner::Relation::Virtual { columns, .. } => {
            schema::column_rows(&schema::table_of(&database, &name, columns), context)
        }
    };
    let all = Rowset::new(schema::COLUMNS, rows);
    Ok(if full {
        all.select(
            "Field,Type,Collation,Null,Key,Default,Extra,Privileges,Comment",
            &[3, 15, 14, 6, 16, 5, 17, 18, 19],
        )
    } else {
        all.select("Field,Type,Null,Key,Default,Extra", &[3, 15, 6, 16, 5, 17])
    })
}

fn create_view(view: &View) -> Rowset {
    let row = row![
        &*view.name,
        definition::create_view(view),
        Collation::DEFAULT.charset(),
        Collation::DEFAULT.name()
    ];
    Rowset::new("View,Create View,character_set_client,collation_connection", [row])
}
