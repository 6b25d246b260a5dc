//! One gRPC call and the session behind it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_proto::sql::execute_response::Part;
use copra_proto::sql::{self, ExecuteRequest, ExecuteResponse};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::convert;
use super::inbox::{Inbox, Running};
use crate::accounts::{Identity, Peer};
use crate::load::offer_file;
use crate::protocol::{Cells, Failure, Frontend, shutting_down, supervise};
use crate::session::{Login, Outcome, ResultColumn, Script, Session, Summary};

const DEFAULT_DATABASE: &str = "test";
/// Well under the 4 MiB that clients accept by default.
const ROW_BYTES_PER_MESSAGE: usize = 256 << 10;
/// A client that reads slowly holds its statement back once this many are waiting.
const QUEUED_MESSAGES: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub type Responses = ReceiverStream<Result<ExecuteResponse, Status>>;

pub struct Call {
    pub(super) frontend: Arc<Frontend>,
    pub(super) identity: Identity,
    pub(super) session: Session,
    responses: mpsc::Sender<Result<ExecuteResponse, Status>>,
    /// Room for the status, since a client that has stalled would never make any.
    last_word: mpsc::OwnedPermit<Result<ExecuteResponse, Status>>,
    _vacancy: OwnedSemaphorePermit,
}

impl Call {
    pub async fn open(
        frontend: Arc<Frontend>,
        authorization: Option<&[u8]>,
        peer: Peer,
    ) -> Result<(Call, Responses)> {
        let vacancy = frontend.admit()?;
        let login = Login {
            connection_id: frontend.node.next_connection_id().await?,
            identity: frontend.identify(authorization, peer).await?,
            database: None,
            found_rows: false,
            multi_statements: true,
            collation_id: None,
        };
        let identity = login.identity.clone();
        let mut session = frontend.node.open_session(login).await?;
        match session.use_database(DEFAULT_DATABASE).await {
            Err(error) if !matches!(error.code, ErrorCode::BadDb | ErrorCode::DbAccessDenied) => {
                return Err(error);
            }
            _ => {}
        }
        let (responses, stream) = mpsc::channel(QUEUED_MESSAGES + 1);
        let last_word = responses.clone().try_reserve_owned().map_err(SqlError::internal)?;
        Ok((
            Call { frontend, identity, session, responses, last_word, _vacancy: vacancy },
            stream.into(),
        ))
    }

    /// The `Execute` method.
    pub async fn execute(mut self, request: ExecuteRequest) {
        let request = ExecuteRequest { sends_files: false, wants_progress: false, ..request };
        let status = match self.answer(request, &Running::default()).await {
            Ok(()) if self.session.status().in_transaction => Status::failed_precondition(
                "the request left a transaction open, so it was rolled back; \
                 end it with COMMIT, or use the Session method",
            ),
            Ok(()) => return,
            Err(failure) => failure.into(),
        };
        self.end_with(status);
    }

    /// The `Session` method.
    pub async fn converse(mut self, requests: Streaming<ExecuteRequest>) {
        let mut inbox = Inbox::new(requests);
        let kill_handle = self.session.kill_handle();
        let ended = |code, message| convert::status(&SqlError::new(code, message));
        let status = loop {
            let in_transaction = self.session.status().in_transaction;
            let request = tokio::select! {
                biased;
                () = kill_handle.killed() => break ended(ErrorCode::QueryInterrupted, "The session was killed"),
                () = self.frontend.stopping.cancelled(), if !in_transaction => {
                    break convert::status(&shutting_down());
                }
                request = inbox.next_request() => match request {
                    Ok(Some(request)) => request,
                    Ok(None) => return,
                    Err(status) => break status,
                },
                () = sleep(self.session.wait_timeout()) => {
                    break ended(ErrorCode::ClientInteractionTimeout, "The session was idle for too long");
                }
            };
            let (running, patience) = (Running::default(), self.session.wait_timeout());
            let wants_progress = request.wants_progress;
            let (process, responses) = (self.session.process.clone(), self.responses.clone());
            let answered = tokio::select! {
                biased;
                answered = self.answer(request, &running) => answered,
                never = inbox.follow(&running, &kill_handle, patience) => match never {},
                never = report_progress(|| process.progress(), &responses), if wants_progress => {
                    match never {}
                }
            };
            let answered = match answered {
                Err(Failure::Statement(error)) => {
                    let in_transaction = self.session.status().in_transaction;
                    self.send(Part::Error(convert::error(&error, in_transaction))).await
                }
                answered => answered,
            };
            if let Err(failure) = answered {
                break failure.into();
            }
        };
        self.end_with(status);
    }

    /// Frees the session first, so that a client that is told can count on its locks being gone.
    fn end_with(self, status: Status) {
        let Call { session, last_word, _vacancy: vacancy, .. } = self;
        drop((session, vacancy));
        last_word.send(Err(status));
    }

    async fn answer(&mut self, request: ExecuteRequest, running: &Running) -> Result<(), Failure> {
        let (responses, kill_handle) = (self.responses.clone(), self.session.kill_handle());
        let answered =
            supervise(self.run(request, running), responses.closed(), &kill_handle).await;
        self.frontend.count_request(answered.is_err());
        answered
    }

    async fn run(&mut self, request: ExecuteRequest, running: &Running) -> Result<(), Failure> {
        if !request.database.is_empty() {
            self.session.use_database(&request.database).await?;
        }
        if !request.sql.is_empty() && !request.raw_sql.is_empty() {
            let message = "A request takes sql or raw_sql, but not both";
            return Err(SqlError::new(ErrorCode::WrongArguments, message).into());
        }
        let text = if request.raw_sql.is_empty() { request.sql.into() } else { request.raw_sql };
        if request.params.is_empty() {
            let mut script = Script::new(text);
            loop {
                running.check()?;
                let outcome = if request.sends_files {
                    self.execute_with_file(&mut script, running).await?
                } else {
                    self.session.execute(&mut script).await?
                };
                self.send_outcome(outcome, script.has_more()).await?;
                if !script.has_more() {
                    return Ok(());
                }
            }
        }

        let values =
            request.params.into_iter().map(convert::parameter).collect::<Result<Vec<_>>>()?;
        let prepared = self.session.prepare(&text).await?;
        let answered = async {
            if prepared.parameters != values.len() {
                let (wanted, given) = (prepared.parameters, values.len());
                let message =
                    format!("The statement takes {wanted} parameters, but {given} were given");
                return Err(SqlError::new(ErrorCode::WrongArguments, message).into());
            }
            running.check()?;
            let outcome = self.session.execute_prepared(prepared.id, values).await?;
            self.send_outcome(outcome, false).await
        };
        let answered = answered.await;
        self.session.close_prepared(prepared.id);
        answered
    }

    async fn execute_with_file(
        &mut self,
        script: &mut Script,
        running: &Running,
    ) -> Result<Outcome> {
        let (offer, wanted) = offer_file();
        let (responses, patience) = (&self.responses, self.session.net_write_timeout());
        let session = self.session.kill_handle();
        let ask = async {
            let Some(file) = wanted.request().await else { return };
            let room = tokio::select! {
                room = timeout(patience, responses.reserve()) => room,
                () = session.killed() => return,
            };
            if let Ok(Ok(room)) = room {
                let request = Part::FileRequest(sql::FileRequest { name: file.name.clone() });
                running.expect_file(file);
                room.send(Ok(ExecuteResponse { part: Some(request) }));
            }
        };
        tokio::join!(self.session.execute_with_file(script, offer), ask).0
    }

    async fn send_outcome(&mut self, outcome: Outcome, more_results: bool) -> Result<(), Failure> {
        let (summary, rows_returned) = match outcome {
            Outcome::Done(summary) => (summary, 0),
            Outcome::Rows(columns) => (Summary::default(), self.send_result(&columns).await?),
        };
        let status = self.session.status();
        self.send(Part::Summary(sql::Summary {
            rows_returned,
            rows_affected: summary.affected_rows,
            last_insert_id: summary.last_insert_id,
            info: summary.info,
            warning_count: status.warnings.into(),
            in_transaction: status.in_transaction,
            more_results,
            database: self.session.current_database().unwrap_or_default().to_owned(),
            no_backslash_escapes: status.no_backslash_escapes,
        }))
        .await
    }

    /// Returns how many rows there were.
    async fn send_result(&mut self, columns: &[ResultColumn]) -> Result<u64, Failure> {
        let described = columns.iter().map(convert::column).collect();
        self.send(Part::Columns(sql::Columns { columns: described })).await?;
        let zone = self.session.time_zone().clone();
        let mut row_count = 0;
        while let Some(chunk) = self.session.fetch().await? {
            let cells = Cells::of(&chunk);
            let (mut rows, mut bytes) = (Vec::new(), 0);
            for index in 0..cells.row_count() {
                let row = convert::row(&cells, index, columns, &zone);
                bytes += prost::Message::encoded_len(&row);
                rows.push(row);
                if bytes >= ROW_BYTES_PER_MESSAGE || index + 1 == cells.row_count() {
                    bytes = 0;
                    self.send(Part::Rows(sql::Rows { rows: std::mem::take(&mut rows) })).await?;
                }
            }
            row_count += cells.row_count() as u64;
        }
        Ok(row_count)
    }

    async fn send(&mut self, part: Part) -> Result<(), Failure> {
        let sent = self.responses.send(Ok(ExecuteResponse { part: Some(part) }));
        let (patience, session) = (self.session.net_write_timeout(), self.session.kill_handle());
        tokio::select! {
            biased;
            sent = timeout(patience, sent) => match sent {
                Ok(Ok(())) => Ok(()),
                _ => Err(Failure::Disconnected),
            },
            // A client that has stopped reading must not keep its locks once it is killed.
            () = session.killed() => Err(Failure::Disconnected),
        }
    }
}

/// A client that is behind in its reading misses some reports.
async fn report_progress(
    progress: impl Fn() -> String,
    responses: &mpsc::Sender<Result<ExecuteResponse, Status>>,
) -> Infallible {
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let text = progress();
        if !text.is_empty() {
            let part = Some(Part::Progress(sql::Progress { text }));
            drop(responses.try_send(Ok(ExecuteResponse { part })));
        }
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Status {
        match failure {
            Failure::Statement(error) | Failure::Fatal(error) => convert::status(&error),
            // Should it read on after all, it must not take its result for a whole one.
            Failure::Disconnected => Status::deadline_exceeded("the client stopped reading"),
        }
    }
}
