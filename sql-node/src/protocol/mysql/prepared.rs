//! The commands on prepared statements.

use std::collections::HashMap;

use copra_compute::{DataType, ErrorCode, SqlError};

use super::commands::{Answered, Commands};
use super::cursor::{Cursor, MAX_CURSORS, Spool};
use super::packet::{Fields, Malformed, PacketWriter, put_lenenc_int};
use super::parameters::Parameters;
use super::reply::{self, Trailer};
use super::rows::{Format, RowEncoder};
use crate::protocol::Cells;
use crate::session::{MAX_ALLOWED_PACKET, Outcome, ResultColumn};

const READ_ONLY_CURSOR: u8 = 1;

/// What a connection keeps for its session's prepared statements, by their ids.
#[derive(Default)]
pub struct Statements {
    parameters: HashMap<u32, Parameters>,
    cursors: HashMap<u32, Cursor>,
    /// Held by all of `parameters` together, and limited like one packet.
    long_data_bytes: usize,
}

impl Commands {
    pub async fn prepare(&mut self, text: &[u8], out: &mut PacketWriter) -> Answered {
        let prepared = self.session.prepare(text).await?;
        let counts = (u16::try_from(prepared.columns.len()), u16::try_from(prepared.parameters));
        let (Ok(columns), Ok(parameters)) = counts else {
            self.session.close_prepared(prepared.id);
            let message = "Prepared statement contains too many placeholders or columns";
            return Err(SqlError::new(ErrorCode::PsManyParam, message).into());
        };
        self.statements.parameters.insert(prepared.id, Parameters::new(prepared.parameters));

        out.packet(|out| reply::put_prepared(out, prepared.id, columns, parameters));
        let trailer = Trailer::quiet(self.session.status());
        if parameters > 0 {
            let placeholder = ResultColumn::computed("?", DataType::varchar(16383));
            self.put_columns(std::iter::repeat_n(&placeholder, prepared.parameters), trailer, out);
        }
        if columns > 0 {
            self.put_columns(prepared.columns.iter(), trailer, out);
        }
        Ok(())
    }

    pub fn append_long_data(&mut self, mut fields: Fields) -> Result<(), Malformed> {
        let (id, index) = (fields.u32()?, fields.u16()?);
        let parameters = self.statements.parameters.get_mut(&id).ok_or(Malformed)?;
        let room = MAX_ALLOWED_PACKET - self.statements.long_data_bytes;
        self.statements.long_data_bytes +=
            parameters.append_long_data(index.into(), fields.rest(), room);
        Ok(())
    }

    pub fn close(&mut self, id: u32) {
        if let Some(parameters) = self.statements.parameters.remove(&id) {
            self.statements.long_data_bytes -= parameters.long_data_bytes();
            self.statements.cursors.remove(&id);
            self.session.close_prepared(id);
        }
    }

    /// Closes the statement's cursor. The caller must use up or reset its long data, which no
    /// longer counts.
    fn parameters_for_use(&mut self, id: u32, command: &str) -> Result<&mut Parameters, SqlError> {
        let parameters = self.statements.parameters.get_mut(&id).ok_or_else(|| {
            let message = format!("Unknown prepared statement handler ({id}) given to {command}");
            SqlError::new(ErrorCode::UnknownStmtHandler, message)
        })?;
        self.statements.long_data_bytes -= parameters.long_data_bytes();
        self.statements.cursors.remove(&id);
        Ok(parameters)
    }

    pub fn reset(&mut self, id: u32, out: &mut PacketWriter) -> Answered {
        self.parameters_for_use(id, "mysqld_stmt_reset")?.reset();
        self.put_ok(out);
        Ok(())
    }

    pub async fn execute(&mut self, mut fields: Fields<'_>, out: &mut PacketWriter) -> Answered {
        let id = fields.u32()?;
        let wants_cursor = fields.0.first().is_some_and(|flags| flags & READ_ONLY_CURSOR != 0);
        let values = self.parameters_for_use(id, "mysqld_stmt_execute")?.decode(fields)?;
        if wants_cursor && self.statements.cursors.len() >= MAX_CURSORS {
            let message = format!("A session can have at most {MAX_CURSORS} open cursors");
            return Err(SqlError::new(ErrorCode::CapacityExceeded, message).into());
        }
        match self.session.execute_prepared(id, values).await? {
            Outcome::Rows(columns) if wants_cursor => Box::pin(self.open(id, &columns, out)).await,
            outcome => self.put_outcome(outcome, Format::Binary, false, out).await,
        }
    }

    async fn open(
        &mut self,
        id: u32,
        columns: &[ResultColumn],
        out: &mut PacketWriter,
    ) -> Answered {
        let encoder = RowEncoder::new(Format::Binary, columns, &self.session);
        let mut spool = Spool::default();
        while let Some(chunk) = self.session.fetch().await? {
            let cells = Cells::of(&chunk);
            for row in 0..cells.row_count() {
                spool.push(|out| encoder.put_row(out, &cells, row)).await?;
            }
        }
        self.statements.cursors.insert(id, spool.finish().await?);
        out.packet(|out| put_lenenc_int(out, columns.len() as u64));
        for column in columns {
            out.packet(|out| reply::put_column(out, column, self.session.results_collation()));
        }
        self.put_eof(Trailer::new(self.session.status(), false).with_cursor(true), out);
        Ok(())
    }

    pub async fn fetch(&mut self, mut fields: Fields<'_>, out: &mut PacketWriter) -> Answered {
        let (id, wanted) = (fields.u32()?, fields.u32()?);
        let mut cursor = self.statements.cursors.remove(&id).ok_or_else(|| {
            let message = format!("The statement ({id}) has no open cursor.");
            SqlError::new(ErrorCode::StmtHasNoOpenCursor, message)
        })?;
        let trailer = Trailer::quiet(self.session.status());
        for _ in 0..wanted {
            let Some(row) = cursor.next_row().await? else {
                self.put_eof(trailer.with_cursor(false), out);
                return Ok(());
            };
            out.packet(|out| out.extend_from_slice(&row));
            if out.is_full() {
                self.send(out).await?;
            }
        }
        self.statements.cursors.insert(id, cursor);
        self.put_eof(trailer.with_cursor(true), out);
        Ok(())
    }
}
