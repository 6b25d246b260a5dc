//! One `Session` stream to a SQL node.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use copra_proto::sql::execute_response::Part;
use copra_proto::sql::sql_client::SqlClient;
use copra_proto::sql::{self, ExecuteRequest, ExecuteResponse, Summary};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tonic::transport::Endpoint;

use super::table::{Heading, Table};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    addr: String,
    requests: mpsc::Sender<ExecuteRequest>,
    responses: Streaming<ExecuteResponse>,
    /// Goes with the first request.
    database: Option<String>,
    in_transaction: bool,
}

/// What one statement gave.
pub struct Answer {
    pub table: Option<Table>,
    summary: Summary,
    elapsed: Duration,
}

impl Connection {
    /// Returns once the node has started the session.
    pub async fn open(addr: &str, database: Option<String>) -> Result<Connection> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            anyhow!(
                "cannot open a session at {addr}, which must be a SQL node's gRPC address: {cause}"
            )
        };
        let endpoint = Endpoint::from_shared(format!("http://{addr}"))?;
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
        let channel = channel.map_err(|error| unreachable(&Error::new(error).root_cause()))?;
        let mut client = SqlClient::new(channel).max_decoding_message_size(usize::MAX);
        let (requests, outgoing) = mpsc::channel(1);
        let call = client.session(ReceiverStream::new(outgoing)).await;
        let responses = call.map_err(|status| unreachable(&status.message()))?.into_inner();
        Ok(Connection {
            addr: addr.to_owned(),
            requests,
            responses,
            database,
            in_transaction: false,
        })
    }

    /// Runs one statement. The outer error is the connection's, and the inner the statement's.
    pub async fn run(&mut self, statement: &str) -> Result<Result<Answer, sql::Error>> {
        let started = Instant::now();
        let database = self.database.take().unwrap_or_default();
        let request = ExecuteRequest { sql: statement.to_owned(), database, ..Default::default() };
        // If the stream has ended, reading it tells why.
        let _ = self.requests.send(request).await;

        let mut table = None;
        loop {
            let response = self.responses.message().await;
            let response =
                response.map_err(|status| anyhow!("lost the session: {}", status.message()))?;
            match response.context("the server ended the session")?.part {
                Some(Part::Columns(columns)) => {
                    let headings = columns.columns.into_iter().map(heading).collect();
                    table = Some(Table { headings, rows: Vec::new() });
                }
                Some(Part::Rows(rows)) => {
                    let table = table.as_mut().context("rows came before their columns")?;
                    let cells = |row: sql::Row| row.values.iter().map(|v| v.to_string()).collect();
                    table.rows.extend(rows.rows.into_iter().map(cells));
                }
                Some(Part::Summary(summary)) if summary.more_results => table = None,
                Some(Part::Summary(summary)) => {
                    self.in_transaction = summary.in_transaction;
                    return Ok(Ok(Answer { table, summary, elapsed: started.elapsed() }));
                }
                Some(Part::Error(error)) => {
                    self.in_transaction = error.in_transaction;
                    return Ok(Err(error));
                }
                _ => {}
            }
        }
    }

    pub async fn current_database(&mut self) -> Result<Option<String>> {
        let table = self.run("select ifnull(database(), '')").await??.table;
        Ok(table.and_then(|table| table.rows.concat().pop()))
    }

    /// Ends the session, which interrupts its statement, and opens another.
    pub async fn restart(self, database: Option<String>) -> Result<Connection> {
        let addr = self.addr.clone();
        drop(self);
        Connection::open(&addr, database).await
    }

    /// Says so if leaving discards a transaction.
    pub async fn close(mut self) -> Result<()> {
        if self.in_transaction {
            self.run("rollback").await??;
            eprintln!("The open transaction was rolled back.");
        }
        Ok(())
    }
}

fn heading(column: sql::Column) -> Heading {
    let base_type = column.r#type.split(['(', ' ']).next().unwrap_or_default();
    let numeric = base_type.ends_with("int") || matches!(base_type, "decimal" | "double" | "float");
    Heading { name: column.name, numeric }
}

impl Answer {
    /// Times are for people; a script's output is the same on every run.
    pub fn write(&self, out: &mut impl Write, timed: bool) -> io::Result<()> {
        let summary = &self.summary;
        let mut line = match &self.table {
            Some(table) => {
                table.write(out)?;
                format!("{} in set", counted(summary.rows_returned, "row"))
            }
            None => format!("Query OK, {} affected", counted(summary.rows_affected, "row")),
        };
        if summary.warning_count > 0 {
            line += &format!(", {}", counted(summary.warning_count.into(), "warning"));
        }
        if timed {
            line += &format!(" ({:.3} sec)", self.elapsed.as_secs_f64());
        }
        writeln!(out, "{line}")?;
        if !summary.info.is_empty() {
            writeln!(out, "{}", summary.info)?;
        }
        if timed {
            writeln!(out)?;
        }
        out.flush()
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
