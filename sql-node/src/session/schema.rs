//! Gives a schema change what it needs of a session: the client's, or for a resumed job the node's.

use copra_compute::Result;
use futures::FutureExt;

use super::context::{StatementContext, Stored};
use super::{Outcome, Session, Summary, variables};
use crate::SqlNode;
use crate::catalog::{Catalog, Job, PastTables, Table};
use crate::ddl::syntax::Ddl;
use crate::ddl::{self, Applied, DdlContext, Ownership, Unpublished};
use crate::parser::Statement;

enum Work<'a> {
    Execute(&'a Ddl, &'a PastTables),
    Publish(Box<Unpublished>),
    Resume(&'a Table, &'a Job),
}

impl Session {
    pub(super) async fn change_schema(&mut self, ddl: &Ddl) -> Result<Outcome> {
        if ddl.commits() {
            self.commit().await?;
            self.require_writable()?;
        } else if self.state.temporary_tables.is_none() {
            self.state.temporary_tables = Some(Ownership::new(&self.node));
        }
        // A new table takes its columns from its query, which may read tables as they once were.
        let mut past = PastTables::default();
        let Applied { affected_rows, fill } = loop {
            let applied = self.apply(Work::Execute(ddl, &past)).await;
            if applied.is_ok() || !past.load_missing(self.node.kv()).await? {
                break applied?;
            }
        };
        if let Ddl::DropDatabase { name, .. } = ddl {
            self.state.database.take_if(|current| current == name);
        }
        if let Some(table) = fill {
            return self.fill(table, ddl.commits()).await;
        }
        let warnings = self.eval.warning_count();
        let info = matches!(ddl, Ddl::AlterTable { .. })
            .then(|| format!("Records: {affected_rows}  Duplicates: 0  Warnings: {warnings}"));
        Ok(Outcome::Done(Summary {
            affected_rows,
            last_insert_id: 0,
            info: info.unwrap_or_default(),
        }))
    }

    async fn fill(&mut self, table: Unpublished, commits: bool) -> Result<Outcome> {
        let insert = Statement::Insert(Box::new(table.insert.clone()));
        let filled = self.run_planned(&insert, &[]).await;
        if commits && filled.is_ok() {
            self.commit().await?;
        } else if commits {
            self.transaction = None;
        }
        let outcome = filled?;
        self.apply(Work::Publish(Box::new(table))).await?;
        Ok(outcome)
    }

    /// The catalog with the session's temporary tables in front.
    pub(super) fn own_view(&self, catalog: &Catalog) -> Catalog {
        catalog.seen_by(self.state.temporary_tables.as_ref().map(|tables| tables.owner))
    }

    /// Shows how far the statement is, and fails if it has been killed.
    pub(super) fn reporter(&self) -> impl Fn(String) -> Result<()> + Send + Sync + use<> {
        let (process, kill) = (self.process.clone(), self.kill.clone());
        move |text| {
            process.set_progress(text);
            kill.guard(None, async { Ok(()) }).now_or_never().unwrap_or(Ok(()))
        }
    }

    async fn apply(&mut self, work: Work<'_>) -> Result<Applied> {
        self.eval.strict = self.eval.sql_mode.is_strict();
        let catalog = self.node.catalog().latest().await?;
        let own_view = self.own_view(&catalog);
        let session = self.context(&own_view);
        let isolated = StatementContext { stored_in: Some(Stored::Table), ..session };
        let view = StatementContext { stored_in: Some(Stored::View), catalog: &catalog, ..session };
        let session = match &work {
            Work::Execute(_, past) => StatementContext { past: Some(*past), ..session },
            Work::Publish(_) | Work::Resume(..) => session,
        };
        let state = &self.state;
        let value = |name: &str| Ok((name.to_owned(), state.variables.get(variables::find(name)?)));
        let variables = Job::VARIABLES.into_iter().map(value).collect::<Result<_>>()?;
        let progress = self.reporter();
        let context = DdlContext {
            node: &self.node,
            session: &session,
            isolated: &isolated,
            view: &view,
            server_collation: state.config.server_collation,
            lock_wait: state.config.table_lock_wait,
            variables: &variables,
            owner: state.temporary_tables.as_ref().map(|tables| tables.owner),
            progress: &progress,
        };
        match work {
            Work::Execute(ddl, _) => return ddl::execute(ddl, context).await,
            Work::Publish(table) => ddl::publish(context, *table).await?,
            Work::Resume(table, job) => ddl::resume(context, table, job).await?,
        }
        Ok(Applied::default())
    }
}

/// Finishes each ALTER TABLE whose node has died.
pub(crate) async fn resume_schema_jobs(node: &SqlNode) -> Result<()> {
    let mut outcome = Ok(());
    for (table, job) in ddl::abandoned_jobs(&node.catalog().cached()) {
        let mut settings = Vec::new();
        for name in Job::VARIABLES {
            settings.extend(job.variables.get(name).map(|value| (name, value.clone())));
        }
        let mut session = Session::new(node.clone(), 0, settings)?;
        session.begin_statement();
        outcome = outcome.and(session.apply(Work::Resume(&table, &job)).await.map(drop));
    }
    outcome
}
