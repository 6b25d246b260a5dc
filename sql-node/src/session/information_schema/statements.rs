//! The slow queries and the statement summaries of this SQL node.

use copra_compute::{DateTime, TypeKind};

use super::{Row, Rows, Source, SystemTable};
use crate::accounts::Privileges;
use crate::observe::{SlowQuery, StatementSummary};
use crate::session::rowset::row;

pub const COPRA_SLOW_QUERIES: SystemTable = SystemTable {
    name: "COPRA_SLOW_QUERIES",
    columns: "#ID,@STARTED,#TIME_US,#CONNECTION_ID,=USER,HOST,=DB,DIGEST,SQL_TEXT,#ROW_COUNT,\
        #ERROR_NUMBER,PLAN",
    rows: Rows::Computed(slow_queries),
};

pub const COPRA_STATEMENTS: SystemTable = SystemTable {
    name: "COPRA_STATEMENTS",
    columns: "DIGEST,DIGEST_TEXT,=USER,=DB,KIND,#EXECUTIONS,#ERRORS,#ROW_COUNT,#TOTAL_US,#AVG_US,\
        #MAX_US,@FIRST_SEEN,@LAST_SEEN",
    rows: Rows::Computed(summaries),
};

fn slow_queries(source: &Source) -> Vec<Row> {
    let rights = source.context.rights();
    let sees_all = rights.has(Privileges::PROCESS);
    let describe = |query: &SlowQuery| {
        let plan = query.plan.as_ref().filter(|_| sees_all || !query.may_open_view);
        row![
            query.id,
            local_time(source, query.started_micros),
            query.micros,
            u64::from(query.connection_id),
            query.user.as_str(),
            query.host.as_str(),
            query.database.as_deref(),
            query.digest.as_str(),
            query.text.as_str(),
            query.rows,
            query.error.map(u64::from),
            plan.map(ToString::to_string),
        ]
    };
    let all = source.context.node.observer().slow_queries();
    let visible = all.iter().filter(|query| rights.sees_sessions_of(&query.user));
    visible.map(|query| describe(query)).collect()
}

fn summaries(source: &Source) -> Vec<Row> {
    let rights = source.context.rights();
    let describe = |summary: StatementSummary| {
        row![
            summary.digest,
            summary.text,
            summary.user,
            summary.database,
            summary.kind,
            summary.count,
            summary.errors,
            summary.rows,
            summary.total_micros,
            summary.total_micros / summary.count,
            summary.max_micros,
            local_time(source, summary.first_seen_micros),
            local_time(source, summary.last_seen_micros),
        ]
    };
    let all = source.context.node.observer().summaries();
    all.into_iter().filter(|summary| rights.sees_sessions_of(&summary.user)).map(describe).collect()
}

/// To the second, in the session's time zone.
fn local_time(source: &Source, unix_micros: i64) -> Option<i64> {
    let utc = DateTime::from_unix_micros(unix_micros - unix_micros % 1_000_000)?;
    Some(source.context.eval.time_zone.to_local(utc).pack(TypeKind::DateTime))
}
