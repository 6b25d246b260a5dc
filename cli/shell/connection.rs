//! One `Session` stream to a SQL node.

use std::fmt;

use anyhow::{Result, anyhow};
use copra_proto::sql::execute_request::FollowUp;
use copra_proto::sql::execute_response::Part;
use copra_proto::sql::value::Kind;
use copra_proto::sql::{Column, ExecuteRequest, ExecuteResponse, Row, Summary};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::output::texts;
use crate::client::Client;

/// How much of a file goes in one message.
pub const FILE_PART_BYTES: usize = 256 << 10;

pub struct Connection {
    client: Client,
    requests: mpsc::Sender<ExecuteRequest>,
    responses: Streaming<ExecuteResponse>,
    /// The session as its last statement left it.
    last: Summary,
}

/// What one statement gave.
#[derive(Default)]
pub struct Answer {
    /// Empty for a statement without a result.
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub summary: Summary,
}

/// The stream has ended, for this reason.
#[derive(Debug)]
pub struct SessionLost(pub String);

impl fmt::Display for SessionLost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "lost the session: {}", self.0)
    }
}

impl std::error::Error for SessionLost {}

/// Reaches the running request while its answer is awaited.
pub struct FollowUps(mpsc::Sender<ExecuteRequest>);

impl Connection {
    /// Returns once the node has started the session.
    pub async fn open(client: Client, database: Option<String>) -> Result<Connection> {
        let (requests, outgoing) = mpsc::channel(1);
        let call = client.clone().session(ReceiverStream::new(outgoing)).await;
        let responses = call.map_err(|status| match status.message() {
            refusal if refusal.starts_with("ERROR ") => anyhow!("{refusal}"),
            cause => {
                anyhow!("cannot open a session; --addr must be a SQL node's gRPC address: {cause}")
            }
        });
        let responses = responses?.into_inner();
        let mut connection = Connection { client, requests, responses, last: Summary::default() };
        let database = database.unwrap_or_default();
        connection
            .collect(ExecuteRequest { sql: "do 0".into(), database, ..Default::default() })
            .await?;
        Ok(connection)
    }

    /// Ends the session, which interrupts its statement, and opens another in the same database.
    pub async fn reopen(self) -> Result<Connection> {
        let (client, database) = (self.client(), self.database());
        drop(self);
        Connection::open(client, database).await
    }

    /// Says so if leaving discards a transaction.
    pub async fn close(mut self) -> Result<()> {
        if self.last.in_transaction {
            self.run("rollback").await?;
            eprintln!("The open transaction was rolled back.");
        }
        Ok(())
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn database(&self) -> Option<String> {
        Some(self.last.database.clone()).filter(|name| !name.is_empty())
    }

    pub fn no_backslash_escapes(&self) -> bool {
        self.last.no_backslash_escapes
    }

    pub fn follow_ups(&self) -> FollowUps {
        FollowUps(self.requests.clone())
    }

    /// Sends a request whose answer, file requests and progress included, [`Self::next`] gives.
    pub async fn start(&mut self, sql: Vec<u8>) {
        let raw_sql = sql.into();
        let request = ExecuteRequest {
            raw_sql,
            sends_files: true,
            wants_progress: true,
            ..Default::default()
        };
        send(&self.requests, request).await;
    }

    /// Loses nothing if it is dropped before it returns.
    pub async fn next(&mut self) -> Result<Part> {
        let part = loop {
            match self.responses.message().await {
                Ok(Some(ExecuteResponse { part: Some(part) })) => break part,
                // A newer server's kind of message.
                Ok(Some(_)) => {}
                Ok(None) => return Err(SessionLost("the server ended it".into()).into()),
                Err(status) => return Err(SessionLost(status.message().into()).into()),
            }
        };
        match &part {
            Part::Summary(summary) => self.last = summary.clone(),
            Part::Error(error) => self.last.in_transaction = error.in_transaction,
            _ => {}
        }
        Ok(part)
    }

    /// Runs one statement and gathers its answer.
    pub async fn run(&mut self, sql: &str) -> Result<Answer> {
        self.collect(ExecuteRequest { sql: sql.into(), ..Default::default() }).await
    }

    /// Runs one query with text parameters, and returns its rows as text.
    pub async fn query(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Vec<String>>> {
        let params = params.iter().map(|&text| Kind::StringValue(text.into()).into()).collect();
        let request = ExecuteRequest { sql: sql.into(), params, ..Default::default() };
        Ok(self.collect(request).await?.rows.iter().map(texts).collect())
    }

    async fn collect(&mut self, request: ExecuteRequest) -> Result<Answer> {
        send(&self.requests, request).await;
        let mut answer = Answer::default();
        loop {
            match self.next().await? {
                Part::Columns(columns) => answer.columns = columns.columns,
                Part::Rows(rows) => answer.rows.extend(rows.rows),
                Part::Summary(summary) => return Ok(Answer { summary, ..answer }),
                Part::Error(error) => return Err(error.into()),
                Part::FileRequest(_) | Part::Progress(_) => {}
            }
        }
    }
}

impl FollowUps {
    pub async fn send_part(&self, part: Vec<u8>) {
        self.send(FollowUp::FilePart(part.into())).await;
    }

    pub async fn end_file(&self) {
        self.send(FollowUp::FileEnd(true)).await;
    }

    pub async fn cancel(&self) {
        self.send(FollowUp::Cancel(true)).await;
    }

    async fn send(&self, follow_up: FollowUp) {
        send(&self.0, ExecuteRequest { follow_up: Some(follow_up), ..Default::default() }).await;
    }
}

/// If the stream has ended, reading it tells why.
async fn send(requests: &mpsc::Sender<ExecuteRequest>, request: ExecuteRequest) {
    drop(requests.send(request).await);
}
