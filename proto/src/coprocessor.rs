//! The coprocessor's contract (`coprocessor.proto`), and its pages as Arrow batches.

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;

use crate::kv::Reason;
use crate::service::RpcError;

tonic::include_proto!("copra.coprocessor");

/// A task's pages. The last has no `resume`; nothing follows an error.
pub type PageStream = BoxStream<'static, Result<Page, TaskError>>;

/// The whole result for the keys between the previous page and `resume`.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// All of one schema.
    pub batches: Vec<RecordBatch>,
    /// Where a new task would go on: the keys from this one up are left, or in reverse those
    /// below it. `None` on the task's last page.
    pub resume: Option<Bytes>,
    pub warnings: Vec<Condition>,
    /// What each operator did for this page, from the scan up.
    pub operators: Vec<OperatorStats>,
    /// How much of the task's `skip` this page used up.
    pub skipped: u64,
    /// Size on the network, filled in by the transport; `None` if the page crossed none.
    pub wire_bytes: Option<u64>,
}

/// Why a task stopped early.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskError {
    Refused(Reason),
    /// The plan raised an SQL error.
    Sql(Condition),
    Rpc(RpcError),
}

impl From<Reason> for TaskError {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}

impl From<ArrowError> for TaskError {
    fn from(error: ArrowError) -> Self {
        Reason::Failed(format!("malformed cop page: {error}")).into()
    }
}

impl Page {
    fn encode(self) -> Result<EncodedPage, TaskError> {
        let mut batches = Vec::new();
        if let Some(first) = self.batches.first() {
            let mut writer = StreamWriter::try_new(&mut batches, first.schema_ref())?;
            self.batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()?;
        }
        let Self { resume, warnings, operators, skipped, .. } = self;
        Ok(EncodedPage { batches: batches.into(), resume, warnings, operators, skipped })
    }

    fn decode(page: EncodedPage) -> Result<Self, TaskError> {
        let wire_bytes = Some(prost::Message::encoded_len(&page) as u64);
        let EncodedPage { batches, resume, warnings, operators, skipped } = page;
        let batches = if batches.is_empty() {
            Vec::new()
        } else {
            StreamReader::try_new(batches.reader(), None)?.collect::<Result<_, _>>()?
        };
        Ok(Self { batches, resume, warnings, operators, skipped, wire_bytes })
    }
}

impl Frame {
    pub(crate) fn encode_item(item: Result<Page, TaskError>) -> Self {
        let body = match item.and_then(Page::encode) {
            Ok(page) => frame::Body::Page(page),
            Err(TaskError::Refused(reason)) => frame::Body::Refusal(reason.into()),
            Err(TaskError::Sql(condition)) => frame::Body::Failure(condition),
            Err(TaskError::Rpc(error)) => {
                frame::Body::Refusal(Reason::Busy(error.to_string()).into())
            }
        };
        Self { body: Some(body) }
    }

    pub(crate) fn decode_item(self) -> Result<Page, TaskError> {
        match self.body {
            Some(frame::Body::Page(page)) => Page::decode(page),
            Some(frame::Body::Refusal(refusal)) => Err(refusal.into_reason().into()),
            Some(frame::Body::Failure(condition)) => Err(TaskError::Sql(condition)),
            None => Err(Reason::Failed("a cop frame of an unknown kind".into()).into()),
        }
    }
}
