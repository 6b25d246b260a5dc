//! A MySQL connection that expects faults, and tells a refusal from an unknown outcome.

use std::time::Duration;

use copra_compute::ErrorCode;
use mysql::Value;
use mysql::prelude::Queryable;

use crate::support::{Client, Cluster, Reply, error_code};
use crate::workloads::{Attempt, Failure};

/// Errors that faults and contention explain, and after which nothing was committed. Two sessions
/// may both find a list missing, and one then inserts a duplicate. A SQL node that was cut off may
/// find that the history of its snapshots has gone.
const ABORTS: [ErrorCode; 5] = [
    ErrorCode::LockDeadlock,
    ErrorCode::LockWaitTimeout,
    ErrorCode::DupEntry,
    ErrorCode::Unavailable,
    ErrorCode::SnapshotTooOld,
];
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// Where a workload sends its statements.
pub trait Sql: Send {
    fn run(&mut self, sql: &str) -> Attempt<Reply>;

    fn run_prepared(&mut self, sql: &str, parameters: &[Value]) -> Attempt<Reply>;

    /// Ends the open transaction, one way or another.
    fn rollback(&mut self);

    /// Runs a statement that has a `?` for each parameter.
    fn run_with(&mut self, prepared: bool, sql: &str, parameters: &[Value]) -> Attempt<Reply> {
        if prepared { self.run_prepared(sql, parameters) } else { self.run(&text(sql, parameters)) }
    }
}

pub fn text(sql: &str, parameters: &[Value]) -> String {
    parameters.iter().fold(sql.to_owned(), |sql, value| sql.replacen('?', &value.as_sql(false), 1))
}

/// Reconnects when it must. The workloads end a transaction at its first failure, so none goes on
/// over a second connection.
pub struct Connection<'a> {
    cluster: &'a Cluster,
    sql_node: usize,
    client: Option<Client>,
}

impl<'a> Connection<'a> {
    pub fn new(cluster: &'a Cluster, sql_node: usize) -> Self {
        Self { cluster, sql_node, client: None }
    }

    fn attempt(
        &mut self,
        sql: &str,
        send: impl FnOnce(&mut Client) -> mysql::Result<Reply>,
    ) -> Attempt<Reply> {
        let client = match &mut self.client {
            Some(client) => client,
            None => {
                self.client.insert(self.cluster.try_connect_to(self.sql_node).map_err(|error| {
                    std::thread::sleep(RECONNECT_PAUSE);
                    Failure { in_doubt: false, cause: error.to_string() }
                })?)
            }
        };
        send(client).map_err(|error| {
            let in_doubt = match error_code(&error).map(ErrorCode::from_number) {
                None | Some(ErrorCode::ServerShutdown) => {
                    self.client = None;
                    true
                }
                Some(ErrorCode::OutcomeUnknown) => true,
                Some(code) if ABORTS.contains(&code) => false,
                Some(_) => panic!("{sql}\nfailed in a way that no fault explains: {error}"),
            };
            Failure { in_doubt, cause: error.to_string() }
        })
    }
}

impl Sql for Connection<'_> {
    fn run(&mut self, sql: &str) -> Attempt<Reply> {
        self.attempt(sql, |client| client.try_run(sql))
    }

    fn run_prepared(&mut self, sql: &str, parameters: &[Value]) -> Attempt<Reply> {
        let cell = |value| match value {
            Value::Bytes(bytes) => String::from_utf8(bytes).unwrap(),
            other => other.as_sql(false),
        };
        self.attempt(sql, |client| {
            let result = client.conn.exec_iter(sql, parameters.to_vec())?;
            let mut reply = Reply { affected_rows: result.affected_rows(), ..Reply::default() };
            for row in result {
                reply.rows.push(row?.unwrap().into_iter().map(cell).collect());
            }
            Ok(reply)
        })
    }

    fn rollback(&mut self) {
        if self.client.is_some() && self.run("rollback").is_err() {
            self.client = None;
        }
    }
}
