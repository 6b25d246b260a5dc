//! Times each statement of a client, and tells the node's [`Observer`](crate::observe::Observer).

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{ErrorCode, SqlError};
use tokio::time::Instant;

use super::{Session, process, variables};
use crate::observe::{Execution, SlowQuery, StatementKind, digest_id};
use crate::parser::{Digest, Statement};
use crate::planner::{self, Planned};

pub(super) struct Watch {
    /// Before parsing.
    started: Instant,
    running: Option<Running>,
}

struct Running {
    kind: StatementKind,
    text: Bytes,
    digest: Digest,
    /// Described only if the statement turns out slow.
    plan: Option<Arc<Planned>>,
    may_open_view: bool,
}

impl Default for Watch {
    fn default() -> Self {
        Self { started: Instant::now(), running: None }
    }
}

impl Watch {
    pub fn keep_plan(&mut self, planned: &Arc<Planned>, may_open_view: bool) {
        if let Some(running) = &mut self.running {
            (running.plan, running.may_open_view) = (Some(planned.clone()), may_open_view);
        }
    }
}

impl Session {
    pub(super) fn start_watch(&mut self) {
        self.abandon_watch();
        self.watch.started = Instant::now();
    }

    /// Says what is about to run, to the process list too.
    pub(super) fn announce(&mut self, statement: &Statement, text: Bytes, digest: Digest) {
        self.process.begin(statement, text.clone());
        let kind = StatementKind::of(statement);
        self.watch.running = Some(Running { kind, text, digest, plan: None, may_open_view: false });
    }

    /// Counts a statement whose client did not wait for all of its rows.
    pub(super) fn abandon_watch(&mut self) {
        if self.watch.running.is_some() {
            self.stop_watch(0, Some(&SqlError::new(ErrorCode::QueryInterrupted, "")));
        }
    }

    /// `row_count` is for a statement that returns no rows.
    pub(super) fn stop_watch(&mut self, row_count: i64, error: Option<&SqlError>) {
        let (time, error) = (self.watch.started.elapsed(), error.map(SqlError::number));
        let observer = self.node.observer();
        let Some(running) = self.watch.running.take() else {
            // Text that does not parse is never kept: any word of it could be a password.
            if error.is_some() {
                observer.count(StatementKind::Other, time, error);
            }
            return;
        };
        observer.count(running.kind, time, error);
        let rows = self.result.as_ref().map_or(row_count, |result| result.fetched);
        let execution = Execution {
            digest: &running.digest,
            user: self.identity.user(),
            database: self.state.database.as_deref(),
            kind: running.kind,
            started_micros: self.eval.now_micros,
            micros: time.as_micros() as u64,
            rows: rows.try_into().unwrap_or(0),
            failed: error.is_some(),
        };
        observer.summaries.record(&execution);
        if time >= self.state.config.long_query_time
            && variables::logs_slow_queries(&self.node.catalog().cached())
        {
            observer.slow.record(self.slow_query(&running, &execution, error));
        }
    }

    #[cold]
    fn slow_query(&self, running: &Running, run: &Execution, error: Option<u16>) -> SlowQuery {
        let has_password = crate::accounts::may_hold_password(&running.text);
        SlowQuery {
            id: 0,
            started_micros: run.started_micros,
            micros: run.micros,
            connection_id: self.state.connection_id,
            user: run.user.into(),
            host: self.identity.host().into(),
            database: run.database.map(Into::into),
            text: process::listed(&running.text),
            digest: digest_id(run.digest),
            rows: run.rows,
            error,
            plan: running.plan.as_ref().map(|planned| planner::outline(planned, !has_password)),
            may_open_view: running.may_open_view,
        }
    }
}
