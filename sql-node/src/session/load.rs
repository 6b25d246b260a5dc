//! Runs `LOAD DATA LOCAL INFILE`.

use std::sync::Arc;

use copra_compute::{ErrorCode, EvalContext, Result, SqlError};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::{Outcome, Script, Session};
use crate::executor::RowStream;
use crate::load::FileOffer;
use crate::load::mapping::Mapping;
use crate::load::reader::{self, Reader};
use crate::load::scanner::Grammar;
use crate::load::syntax::{Load, OnFault};
use crate::parser::Statement;
use crate::parser::ast::{ColumnName, Insert, InsertSource};
use crate::planner::{Context, Relation};

impl Session {
    /// [`Session::execute`] for a client that can send files. See [`crate::load::offer_file`].
    pub async fn execute_with_file(
        &mut self,
        script: &mut Script,
        offer: FileOffer,
    ) -> Result<Outcome> {
        self.file_offer = Some(offer);
        let outcome = self.execute(script).await;
        self.file_offer = None;
        outcome
    }

    pub(super) async fn load_data(&mut self, load: &Load) -> Result<Outcome> {
        let offer = self.file_offer.take().ok_or_else(|| {
            let message = "Loading local data is disabled; this must be enabled on the client \
                           side, and not run as a prepared statement";
            SqlError::new(ErrorCode::ClientLocalFilesDisabled, message)
        })?;
        let mapping = Arc::new(self.map_fields(load).await?);
        let field_type = mapping.field_type().clone();
        let (columns, types) = mapping
            .inserted_columns()
            .map(|column| {
                (ColumnName { table: None, name: column.name.clone() }, column.data_type.clone())
            })
            .unzip();

        let grammar = Grammar::new(load.layout.clone(), field_type.collation, mapping.width());
        let eval = EvalContext { strict: load.on_fault == OnFault::Strict, ..self.eval.clone() };
        let reader = Reader::new(grammar, load.ignored_lines, eval);
        let lines = reader::rows(offer, load.file.clone(), reader);
        let variables = Arc::new(Mutex::new(Vec::new()));
        let (env, latest, mut next_row) = (self.node.env().clone(), variables.clone(), 1);
        let rows = lines.and_then(move |lines| {
            let (mapping, latest, first) = (mapping.clone(), latest.clone(), next_row);
            next_row += lines.len() as u64;
            env.compute(move || {
                let mapped = mapping.map(lines, first)?;
                *latest.lock() = mapped.variables;
                Ok(mapped.rows)
            })
        });

        let insert = Insert {
            table: load.table.clone(),
            columns: Some(columns),
            source: InsertSource::Stream(RowStream::new(types, reader::ahead(rows))),
            replace: load.on_fault == OnFault::Replace,
            ignore: load.on_fault == OnFault::Ignore,
            row_alias: None,
            on_duplicate: Vec::new(),
        };
        let outcome = self.run_planned(&Statement::Insert(Box::new(insert)), &[]).await?;
        for (name, value) in variables.lock().iter() {
            self.state.set_user_variable(name, value, &field_type, &self.eval.detached())?;
        }
        Ok(outcome)
    }

    async fn map_fields(&mut self, load: &Load) -> Result<Mapping> {
        let shared = self.node.catalog().latest().await?;
        let catalog = self.own_view(&shared);
        let current = self.state.database.as_deref();
        let database = load.table.database.as_deref().or(current);
        let database =
            database.ok_or_else(|| SqlError::new(ErrorCode::NoDb, "No database selected"))?;
        let context = self.context(&catalog);
        let Relation::Table(table) = context.relation(database, &load.table.name)? else {
            return Err(SqlError::unsupported("LOAD DATA into a view"));
        };
        let default_charset = context.database_collation();
        let strict = match load.on_fault {
            OnFault::Ignore => false,
            OnFault::Replace => self.eval.sql_mode.is_strict(),
            OnFault::Strict => true,
        };
        let eval = EvalContext { strict, ..self.eval.clone() };
        let charset = load.charset.unwrap_or(default_charset);
        Mapping::new(load, &table, charset, &context, eval)
    }
}
