//! Prepared statements, by the protocol's ids and by the names of PREPARE.
//!
//! Only the syntax tree is kept here. Each execution is planned for its own parameters, with the
//! help of the plan cache, so it sees every schema change and gets the key ranges that its values allow.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{ErrorCode, Expr, Result, SqlError, Value};
use foldhash::HashMap;

use super::command::Command;
use super::context::StatementContext;
use super::plan_cache::PlanCache;
use super::{
    MAX_PREPARED_STATEMENTS, Outcome, Prepared, ResultColumn, Session, Summary, syntax_error,
};
use crate::catalog::PastTables;
use crate::parser::{Digest, Statement, ast};
use crate::planner;

const MAX_PREPARED_BYTES: usize = 2 * super::MAX_ALLOWED_PACKET;

#[derive(Default)]
pub(super) struct PreparedStatements {
    by_id: HashMap<u32, Arc<Template>>,
    by_name: HashMap<String, Arc<Template>>,
    last_id: u32,
    /// Of all their texts together.
    bytes: usize,
}

struct Template {
    statement: Statement,
    text: Bytes,
    digest: Digest,
    plan_key: Option<Vec<u8>>,
    parameters: usize,
    /// Unqualified names go on meaning what they meant when the statement was prepared.
    database: Option<String>,
}

impl PreparedStatements {
    pub fn clear(&mut self) {
        self.by_id.clear();
        self.by_name.clear();
        self.bytes = 0;
    }

    /// Stops counting a statement that was taken out of either map.
    fn forget(&mut self, removed: Option<Arc<Template>>) -> Option<()> {
        removed.map(|template| self.bytes -= template.text.len())
    }
}

fn unknown_statement(name: impl std::fmt::Display, command: &str) -> SqlError {
    SqlError::new(
        ErrorCode::UnknownStmtHandler,
        format!("Unknown prepared statement handler ({name}) given to {command}"),
    )
}

impl Session {
    pub async fn prepare(&mut self, text: &[u8]) -> Result<Prepared> {
        self.begin_statement();
        let text = self.decode(text);
        let checked = self.check(&text).await;
        self.end_statement(self.state.row_count, checked.as_ref().err());
        let (template, columns) = checked?;
        let prepared = &mut self.prepared;
        let mut ids = (prepared.last_id..=u32::MAX).skip(1).chain(1..);
        let id = ids
            .find(|id| !prepared.by_id.contains_key(id))
            .expect("far fewer statements than ids are allowed");
        let parameters = template.parameters;
        prepared.last_id = id;
        prepared.bytes += template.text.len();
        prepared.by_id.insert(id, template);
        Ok(Prepared { id, parameters, columns: columns.into() })
    }

    pub async fn execute_prepared(&mut self, id: u32, values: Vec<Value>) -> Result<Outcome> {
        self.begin_statement();
        let parameters: Vec<_> = values.into_iter().map(|value| self.parameter(value)).collect();
        let outcome = match self.prepared.by_id.get(&id).cloned() {
            Some(template) => self.run_template(&template, &parameters).await,
            None => Err(unknown_statement(id, "mysqld_stmt_execute")),
        };
        self.report(outcome)
    }

    pub fn close_prepared(&mut self, id: u32) {
        let removed = self.prepared.by_id.remove(&id);
        self.prepared.forget(removed);
    }

    pub(super) async fn prepare_named(&mut self, name: &str, text: &ast::Expr) -> Result<Outcome> {
        // As in MySQL, the name's old statement goes even if the new one is refused.
        let removed = self.prepared.by_name.remove(name);
        self.prepared.forget(removed);
        let text = self.evaluate(std::slice::from_ref(text), &[]).await?;
        let text = text.first().and_then(|literal| literal.as_literal()?.as_bytes());
        let (template, _) =
            self.check(text.ok_or_else(|| syntax_error("PREPARE needs a string"))?).await?;
        self.prepared.bytes += template.text.len();
        self.prepared.by_name.insert(name.into(), template);
        Ok(Outcome::Done(Summary { info: "Statement prepared".into(), ..Summary::default() }))
    }

    pub(super) async fn execute_named(
        &mut self,
        name: &str,
        variables: &[String],
    ) -> Result<Outcome> {
        let template = self
            .prepared
            .by_name
            .get(name)
            .cloned()
            .ok_or_else(|| unknown_statement(name, "EXECUTE"))?;
        let parameters: Vec<_> =
            variables.iter().map(|variable| self.state.user_variable(variable)).collect();
        self.run_template(&template, &parameters).await
    }

    pub(super) fn deallocate(&mut self, name: &str) -> Result<()> {
        let removed = self.prepared.by_name.remove(name);
        self.prepared.forget(removed).ok_or_else(|| unknown_statement(name, "DEALLOCATE PREPARE"))
    }

    /// Parses and binds a statement, so that its errors come now and its columns are known.
    async fn check(&mut self, text: &[u8]) -> Result<(Arc<Template>, Vec<ResultColumn>)> {
        if self.prepared.by_id.len() + self.prepared.by_name.len() >= MAX_PREPARED_STATEMENTS {
            let message = format!(
                "Can't create more than max_prepared_stmt_count statements ({MAX_PREPARED_STATEMENTS})"
            );
            return Err(SqlError::new(ErrorCode::MaxPreparedStmtCountReached, message));
        }
        if self.prepared.bytes + text.len() > MAX_PREPARED_BYTES {
            let message = format!(
                "A session's prepared statements can have at most {MAX_PREPARED_BYTES} bytes of text"
            );
            return Err(SqlError::new(ErrorCode::MaxPreparedStmtCountReached, message));
        }
        let unpreparable = || {
            SqlError::new(
                ErrorCode::UnsupportedPs,
                "This command is not supported in the prepared statement protocol yet",
            )
        };
        let parsed = self.parse(text)?.ok_or_else(unpreparable)?;
        if parsed.next.is_some() {
            return Err(syntax_error("only one statement can be prepared at a time"));
        }
        let columns = match &parsed.statement {
            Statement::Command(command) => match **command {
                Command::Prepare { .. } | Command::Execute { .. } | Command::Deallocate(_) => {
                    return Err(unpreparable());
                }
                Command::Ddl(_) if parsed.parameters > 0 => {
                    return Err(syntax_error("a definition cannot hold '?'"));
                }
                // Its columns are described when it runs.
                _ => Vec::new(),
            },
            statement => self.columns_of(statement).await?,
        };
        let database = self.state.database.clone();
        let plan_key = PlanCache::key_of(&parsed.statement, text, self.parser_options());
        Ok((
            Arc::new(Template {
                statement: parsed.statement,
                text: Bytes::copy_from_slice(text),
                digest: Digest::of(text, self.state.config.parser),
                plan_key,
                parameters: parsed.parameters,
                database,
            }),
            columns,
        ))
    }

    /// The time of an `AS OF` may be unknown until the statement runs. Today's table then stands in.
    async fn columns_of(&mut self, statement: &Statement) -> Result<Vec<ResultColumn>> {
        let catalog = self.node.catalog().latest().await?;
        let (catalog, mut past) = (self.own_view(&catalog), PastTables::default());
        loop {
            let described = planner::describe(
                statement,
                &StatementContext { past: Some(&past), ..self.context(&catalog) },
            );
            if described.is_ok() {
                return described;
            }
            if !past.load_missing(self.node.kv()).await.unwrap_or(false) {
                return planner::describe(statement, &self.context(&catalog));
            }
        }
    }

    async fn run_template(&mut self, template: &Template, parameters: &[Expr]) -> Result<Outcome> {
        if parameters.len() != template.parameters {
            return Err(SqlError::new(ErrorCode::WrongArguments, "Incorrect arguments to EXECUTE"));
        }
        self.announce(&template.statement, template.text.clone(), template.digest.clone());
        let is_use = matches!(&template.statement, Statement::Command(command) if matches!(**command, Command::Use(_)));
        let moved = template.database != self.state.database && !is_use;
        let current =
            moved.then(|| std::mem::replace(&mut self.state.database, template.database.clone()));
        let key = template.plan_key.as_deref().filter(|_| self.state.config.caches_plans);
        let outcome = self.run(&template.statement, parameters, key).await;
        if let Some(current) = current {
            self.state.database = current;
        }
        outcome
    }
}
