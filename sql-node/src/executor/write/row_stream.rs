//! Rows that reach an INSERT from outside its text, as those of LOAD DATA do.

use std::fmt;
use std::sync::Arc;

use copra_compute::{DataType, Result, SqlError, Value};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

/// A value for each of the INSERT's columns. `None` is DEFAULT.
pub type StreamedRow = Vec<Option<Value>>;

type Chunks = BoxStream<'static, Result<Vec<StreamedRow>>>;

/// Can be read once, so a statement that has begun to read it is never run again. Clones share it.
#[derive(Clone)]
pub struct RowStream {
    /// The type of each column's values, before they are converted for the table.
    pub types: Arc<[DataType]>,
    chunks: Arc<Mutex<Option<Chunks>>>,
}

impl RowStream {
    /// An error among the `chunks` fails the statement. A few thousand rows make a good chunk.
    pub fn new(
        types: Vec<DataType>,
        chunks: impl Stream<Item = Result<Vec<StreamedRow>>> + Send + 'static,
    ) -> Self {
        Self { types: types.into(), chunks: Arc::new(Mutex::new(Some(chunks.boxed()))) }
    }

    pub(super) fn take(&self) -> Result<Chunks> {
        self.chunks.lock().take().ok_or_else(|| SqlError::internal("the rows were read already"))
    }
}

impl fmt::Debug for RowStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("RowStream").field("types", &self.types).finish_non_exhaustive()
    }
}

impl PartialEq for RowStream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.chunks, &other.chunks)
    }
}
