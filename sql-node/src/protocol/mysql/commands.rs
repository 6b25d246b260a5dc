//! Answers the commands of a client that has logged in.

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{Collation, ErrorCode, SqlError};
use tokio::sync::mpsc;

use super::handshake::Capabilities;
use super::packet::{Fields, Malformed, PacketWriter, put_lenenc_int};
use super::prepared::Statements;
use super::reply::{self, Trailer};
use super::rows::{self, Format, RowEncoder};
use super::upload::{self, Upload};
use crate::load::offer_file;
use crate::protocol::{Cells, Failure, Frontend};
use crate::session::{KillHandle, Outcome, ResultColumn, Script, Session, Summary};

pub const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PROCESS_INFO: u8 = 0x0A;
const PROCESS_KILL: u8 = 0x0C;
const PING: u8 = 0x0E;
pub const CHANGE_USER: u8 = 0x11;
const STMT_PREPARE: u8 = 0x16;
const STMT_EXECUTE: u8 = 0x17;
const STMT_SEND_LONG_DATA: u8 = 0x18;
const STMT_CLOSE: u8 = 0x19;
const STMT_RESET: u8 = 0x1A;
const SET_OPTION: u8 = 0x1B;
const STMT_FETCH: u8 = 0x1C;
const RESET_CONNECTION: u8 = 0x1F;

pub type Answered = Result<(), Failure>;

impl From<Malformed> for Failure {
    fn from(error: Malformed) -> Failure {
        Failure::Statement(error.into())
    }
}

pub struct Commands {
    frontend: Arc<Frontend>,
    pub session: Session,
    kill_handle: KillHandle,
    pub capabilities: Capabilities,
    uploads: mpsc::Sender<Upload>,
    pub statements: Statements,
}

impl Commands {
    pub fn new(
        frontend: Arc<Frontend>,
        session: Session,
        capabilities: Capabilities,
        uploads: mpsc::Sender<Upload>,
    ) -> Commands {
        Commands {
            frontend,
            kill_handle: session.kill_handle(),
            session,
            capabilities,
            uploads,
            statements: Statements::default(),
        }
    }

    /// Sends the whole reply to one command, be it an error. Fails only if the connection must end.
    pub async fn answer(&mut self, payload: Bytes, out: &mut PacketWriter) -> Answered {
        let answered = self.dispatch(&payload, out).await;
        if matches!(payload.first(), Some(&(QUERY | STMT_EXECUTE))) {
            self.frontend.count_request(answered.is_err());
        }
        match answered {
            Err(Failure::Statement(error)) => {
                out.packet(|out| reply::put_error(out, &error, self.session.results_collation()))
            }
            other => other?,
        }
        self.send(out).await
    }

    async fn dispatch(&mut self, payload: &Bytes, out: &mut PacketWriter) -> Answered {
        let mut fields = Fields(payload);
        match fields.u8()? {
            QUERY => return self.query(payload.slice(1..), out).await,
            STMT_EXECUTE => return self.execute(fields, out).await,
            STMT_PREPARE => return Box::pin(self.prepare(fields.rest(), out)).await,
            FIELD_LIST => return Box::pin(self.list_fields(fields, out)).await,
            PROCESS_INFO => return Box::pin(self.query("SHOW PROCESSLIST".into(), out)).await,
            PROCESS_KILL => {
                let text = format!("KILL {}", fields.u32()?);
                return Box::pin(self.query(text.into(), out)).await;
            }
            // The client expects no reply to these two, so a fault in one cannot be reported.
            STMT_SEND_LONG_DATA => drop(self.append_long_data(fields)),
            STMT_CLOSE => drop(fields.u32().map(|id| self.close(id))),
            STMT_RESET => self.reset(fields.u32()?, out)?,
            STMT_FETCH => return Box::pin(self.fetch(fields, out)).await,
            INIT_DB => {
                let name = self.session.decode(fields.rest());
                Box::pin(self.session.use_database(&String::from_utf8_lossy(&name))).await?;
                self.put_ok(out);
            }
            RESET_CONNECTION => {
                self.session.reset();
                self.statements = Statements::default();
                self.put_ok(out);
            }
            SET_OPTION => {
                let multi_statements = match fields.u16()? {
                    option @ (0 | 1) => option == 0,
                    _ => return Err(unknown_command()),
                };
                self.session.set_multi_statements(multi_statements);
                self.capabilities.set(Capabilities::MULTI_STATEMENTS, multi_statements);
                self.put_eof(Trailer::quiet(self.session.status()), out);
            }
            STATISTICS => out.packet(|out| out.extend_from_slice(self.statistics().as_bytes())),
            PING => self.put_ok(out),
            _ => return Err(unknown_command()),
        }
        Ok(())
    }

    async fn query(&mut self, text: Bytes, out: &mut PacketWriter) -> Answered {
        let mut script = Script::new(text);
        loop {
            let outcome = self.execute_next(&mut script, out).await?;
            self.put_outcome(outcome, Format::Text, script.has_more(), out).await?;
            if !script.has_more() {
                return Ok(());
            }
            if out.is_full() {
                self.send(out).await?;
            }
        }
    }

    async fn execute_next(
        &mut self,
        script: &mut Script,
        out: &mut PacketWriter,
    ) -> Result<Outcome, Failure> {
        let ((offer, wanted), patience) = (offer_file(), self.session.net_read_timeout());
        let offer = self.capabilities.has(Capabilities::LOCAL_FILES).then_some(offer);
        let transfer = async {
            match wanted.request().await {
                Some(file) => Box::pin(upload::fetch(file, &self.uploads, out, patience)).await,
                None => Ok(()),
            }
        };
        let execution = async {
            match offer {
                Some(offer) => self.session.execute_with_file(script, offer).await,
                None => self.session.execute(script).await,
            }
        };
        let (outcome, transferred) = tokio::join!(execution, transfer);
        transferred?;
        Ok(outcome?)
    }

    pub async fn put_outcome(
        &mut self,
        outcome: Outcome,
        format: Format,
        more_results: bool,
        out: &mut PacketWriter,
    ) -> Answered {
        let columns = match outcome {
            Outcome::Rows(columns) => columns,
            Outcome::Done(summary) => {
                let trailer = Trailer::new(self.session.status(), more_results);
                out.packet(|out| reply::put_ok(out, &summary, trailer));
                return Ok(());
            }
        };
        // Many clients handle an error best before any columns, and most errors come at once.
        let mut next = self.session.fetch().await?;
        out.packet(|out| put_lenenc_int(out, columns.len() as u64));
        self.put_columns(columns.iter(), Trailer::new(self.session.status(), more_results), out);

        let encoder = RowEncoder::new(format, &columns, &self.session);
        while let Some(chunk) = next {
            let cells = Cells::of(&chunk);
            for row in 0..cells.row_count() {
                out.packet(|out| encoder.put_row(out, &cells, row));
                if out.is_full() {
                    self.send(out).await?;
                }
            }
            next = self.session.fetch().await?;
        }
        self.put_eof(Trailer::new(self.session.status(), more_results), out);
        Ok(())
    }

    async fn list_fields(&mut self, mut fields: Fields<'_>, out: &mut PacketWriter) -> Answered {
        let table = String::from_utf8_lossy(fields.until_zero()).replace('`', "``");
        let pattern = fields.until_zero();
        let prepared = self.session.prepare(format!("SELECT * FROM `{table}`").as_bytes()).await?;
        self.session.close_prepared(prepared.id);
        for column in prepared.columns.iter() {
            if pattern.is_empty() || Collation::DEFAULT.like(column.name.as_bytes(), pattern) {
                out.packet(|out| {
                    reply::put_column(out, column, self.session.results_collation());
                    // The column's default, which clients use only through SHOW COLUMNS.
                    out.push(rows::NULL);
                });
            }
        }
        self.put_eof(Trailer::quiet(self.session.status()), out);
        Ok(())
    }

    fn statistics(&self) -> String {
        let statistics = self.frontend.statistics();
        let (seconds, questions) = (statistics.uptime.as_secs(), statistics.requests);
        format!(
            "Uptime: {seconds}  Threads: {}  Questions: {questions}  Queries per second avg: {:.3}",
            statistics.open_connections,
            questions as f64 / seconds.max(1) as f64,
        )
    }

    pub fn put_columns<'a>(
        &self,
        columns: impl Iterator<Item = &'a ResultColumn>,
        trailer: Trailer,
        out: &mut PacketWriter,
    ) {
        let results = self.session.results_collation();
        for column in columns {
            out.packet(|out| reply::put_column(out, column, results));
        }
        if !self.capabilities.has(Capabilities::DEPRECATE_EOF) {
            self.put_eof(trailer, out);
        }
    }

    pub fn put_ok(&self, out: &mut PacketWriter) {
        out.packet(|out| {
            reply::put_ok(out, &Summary::default(), Trailer::quiet(self.session.status()))
        });
    }

    pub fn put_eof(&self, trailer: Trailer, out: &mut PacketWriter) {
        out.packet(|out| reply::put_eof(out, self.capabilities, trailer));
    }

    pub async fn send(&mut self, out: &mut PacketWriter) -> Answered {
        let (patience, session) = (self.session.net_write_timeout(), &self.kill_handle);
        tokio::select! {
            biased;
            sent = out.send(patience) => sent.map_err(|_| Failure::Disconnected),
            // A client that has stopped reading must not keep its locks once it is killed.
            () = session.killed() => Err(Failure::Disconnected),
        }
    }
}

fn unknown_command() -> Failure {
    SqlError::new(ErrorCode::UnknownCom, "Unknown command").into()
}
