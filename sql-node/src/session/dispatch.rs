//! Runs the statements that have no plan.

use copra_compute::{Expr, Result};
use futures::future::BoxFuture;

use super::command::{Command, TransactionCommand};
use super::context::StatementContext;
use super::rowset::Rowset;
use super::{Chunk, Outcome, Session, Source, Summary, regions};

fn done(affected_rows: u64) -> Outcome {
    Outcome::Done(Summary { affected_rows, ..Summary::default() })
}

impl Session {
    /// Boxed, because EXECUTE comes back here, and so that queries do not carry this large future.
    pub(super) fn run_command<'a>(
        &'a mut self,
        command: &'a Command,
        parameters: &'a [Expr],
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(self.dispatch(command, parameters))
    }

    /// Rare commands are boxed again, so that BEGIN and COMMIT do not pay for their size.
    async fn dispatch(&mut self, command: &Command, parameters: &[Expr]) -> Result<Outcome> {
        let nothing = |()| done(0);
        self.authorize(command, parameters).await?;
        match command {
            Command::Account(command) => Box::pin(self.manage_accounts(command)).await,
            Command::Admin(admin) => Box::pin(self.administer(admin)).await,
            Command::Batch(command) => Box::pin(self.batch(command, parameters)).await,
            Command::Transaction(command) => {
                if matches!(command, TransactionCommand::Begin { .. }) {
                    Box::pin(self.unlock_named_tables()).await?;
                }
                self.control_transaction(command).await.map(nothing)
            }
            Command::Set(settings) => self.set(settings, parameters).await.map(nothing),
            Command::Load(load) => self.load_data(load).await,
            Command::Use(database) => self.use_database(database).await.map(nothing),
            Command::Do(exprs) => self.evaluate(exprs, parameters).await.map(|_| done(0)),
            Command::Kill { connection, what } => {
                let id = self.evaluate(std::slice::from_ref(connection), parameters).await?;
                let id = id.first().and_then(|id| id.as_literal()?.as_u64());
                self.kill_connection(id.unwrap_or(0), *what).await.map(nothing)
            }
            Command::Ddl(ddl) => {
                Box::pin(self.respect_table_locks(ddl)).await?;
                Box::pin(self.change_schema(ddl)).await
            }
            Command::Show(show) => {
                // SHOW WARNINGS must work when the error was that the cluster is down.
                let catalog = if show.is_diagnostic() {
                    self.eval.add_warnings(self.state.warnings.clone());
                    self.node.catalog().cached()
                } else {
                    self.node.catalog().latest().await?
                };
                let catalog = self.own_view(&catalog);
                let rows = show
                    .run(&StatementContext {
                        parameters: Some(parameters),
                        ..self.context(&catalog)
                    })
                    .await?;
                Ok(self.respond_with(rows))
            }
            Command::Explain { analyze, statement } => {
                let rows = self.explain(statement, *analyze, parameters).await?;
                Ok(self.respond_with(rows))
            }
            Command::Prepare { name, text } => self.prepare_named(name, text).await,
            Command::Execute { name, variables } => self.execute_named(name, variables).await,
            Command::Deallocate(name) => self.deallocate(name).map(nothing),
            Command::Split { table, index, points } => {
                let catalog = self.node.catalog().latest().await?;
                let context =
                    StatementContext { parameters: Some(parameters), ..self.context(&catalog) };
                regions::split(&context, table, index.as_deref(), points).await.map(done)
            }
            Command::Vacuum { full, table } => {
                Box::pin(self.vacuum(*full, table.as_ref())).await.map(nothing)
            }
            Command::Maintain { action, tables } => {
                match Box::pin(self.maintain(*action, tables)).await? {
                    Some(report) => Ok(self.respond_with(report)),
                    None => Ok(done(0)),
                }
            }
        }
    }

    pub(super) fn respond_with(&mut self, result: Rowset) -> Outcome {
        let columns = result.result_columns();
        let chunk = (!result.rows.is_empty()).then_some(Chunk::Rows(result.rows));
        self.respond(columns, Source::Computed(chunk.into_iter().collect()), None)
    }
}
