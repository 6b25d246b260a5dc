//! Turns a file that arrives in parts into chunks of rows.
//!
//! The scanner takes the end of what has arrived for the end of the file. So a row that comes near
//! that end is forgotten, and scanned again when there is more.

use bytes::{Buf, Bytes, BytesMut};
use copra_compute::{ErrorCode, EvalContext, Result, SqlError, Value};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::scanner::{Grammar, Scanner};
use super::transfer::{FileOffer, FileParts};

const CHUNK_ROWS: usize = 4096;
/// How much is gathered before it is scanned.
const BLOCK_BYTES: usize = 512 << 10;
/// Room for the largest value, with every byte of it escaped.
const MAX_LINE_BYTES: usize = 2 * crate::session::MAX_ALLOWED_PACKET;

type Rows = Vec<Vec<Value>>;

/// Asks for the file only when the first rows are wanted, so a statement that is wrong gets none.
pub fn rows(
    offer: FileOffer,
    name: Bytes,
    reader: Reader,
) -> impl Stream<Item = Result<Rows>> + Send + 'static {
    let opened = async move {
        futures::stream::try_unfold(
            (reader, offer.ask_for(name)),
            |(mut reader, mut parts)| async move {
                let rows = reader.next_chunk(&mut parts).await?;
                Ok::<_, SqlError>(rows.map(|rows| (rows, (reader, parts))))
            },
        )
    };
    futures::stream::once(opened).flatten()
}

/// Once it is first read, runs `chunks` one ahead of its reader, so that both work at once.
pub fn ahead<T: Send + 'static>(
    chunks: impl Stream<Item = Result<T>> + Send + 'static,
) -> impl Stream<Item = Result<T>> + Send + 'static {
    let started = async move {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut chunks = std::pin::pin!(chunks);
            while let Ok(room) = sender.reserve().await {
                let next = tokio::select! {
                    next = chunks.try_next() => next,
                    () = sender.closed() => return,
                };
                let is_last = !matches!(next, Ok(Some(_)));
                room.send(next);
                if is_last {
                    return;
                }
            }
        });
        // The end is a message of its own, so that a task that died is not taken for a short file.
        futures::stream::try_unfold(receiver, |mut receiver| async move {
            let next = receiver.recv().await;
            let next = next.ok_or_else(|| SqlError::internal("the file's reader stopped"))?;
            next.map(|chunk| chunk.map(|chunk| (chunk, receiver)))
        })
    };
    futures::stream::once(started).flatten()
}

pub struct Reader {
    grammar: Grammar,
    lines_to_ignore: u64,
    /// What has arrived and is not yet rows.
    text: Bytes,
    has_begun: bool,
    has_ended: bool,
    rows_read: u64,
    /// Takes the doubt about line endings, as an error if it is strict.
    eval: EvalContext,
}

impl Reader {
    pub fn new(grammar: Grammar, lines_to_ignore: u64, eval: EvalContext) -> Self {
        let text = Bytes::new();
        Self {
            grammar,
            lines_to_ignore,
            text,
            has_begun: false,
            has_ended: false,
            rows_read: 0,
            eval,
        }
    }

    async fn next_chunk(&mut self, parts: &mut FileParts) -> Result<Option<Rows>> {
        loop {
            let rows = self.scan();
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
            if self.has_ended {
                return Ok(None);
            }
            if self.text.len() >= MAX_LINE_BYTES {
                let message = format!(
                    "The line at row {} is longer than {} MiB: check the terminators and quotes",
                    self.rows_read + 1,
                    MAX_LINE_BYTES >> 20
                );
                return Err(SqlError::new(ErrorCode::NetPacketTooLarge, message));
            }
            // Doubling keeps the time for a very long line linear.
            let wanted = (2 * self.text.len()).clamp(BLOCK_BYTES, MAX_LINE_BYTES);
            let mut text = BytesMut::from(&self.text[..]);
            while text.len() < wanted && !self.has_ended {
                match parts.next().await? {
                    Some(part) => text.extend_from_slice(&part),
                    None => self.has_ended = true,
                }
            }
            self.text = text.freeze();
            if !std::mem::replace(&mut self.has_begun, true) {
                self.skip_byte_order_mark()?;
                self.check_line_ending()?;
            }
        }
    }

    fn skip_byte_order_mark(&mut self) -> Result<()> {
        if self.grammar.charset.max_char_bytes() == 1 {
            return Ok(());
        }
        match self.text[..] {
            [0xEF, 0xBB, 0xBF, ..] => self.text.advance(3),
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => {
                let message = "The file is UTF-16: save it as UTF-8, or use `copra import`";
                return Err(SqlError::new(ErrorCode::InvalidCharacterString, message));
            }
            _ => {}
        }
        Ok(())
    }

    /// MySQL silently keeps a CR in the last field, where it also stops a quote from closing.
    fn check_line_ending(&self) -> Result<()> {
        let count = |byte| memchr::memchr_iter(byte, &self.text).count();
        let ending = match memchr::memchr(b'\n', &self.text) {
            _ if self.grammar.layout.line_end != b"\n" => return Ok(()),
            Some(at) if self.text[..at].ends_with(b"\r") => "\\r\\n",
            // A file that starts with a LF has that ending, whatever its values hold.
            first if first != Some(0) && count(b'\r') > 2 * count(b'\n') => "\\r",
            _ => return Ok(()),
        };
        let message = format!("The file's lines seem to need LINES TERMINATED BY '{ending}'");
        self.eval.complain(ErrorCode::WrongFieldTerminators, message)
    }

    /// Takes the next rows off the text. It takes none only if it needs more text, or there is none.
    fn scan(&mut self) -> Rows {
        let (layout, length) = (&self.grammar.layout, self.text.len());
        let lookahead = layout.field_end.len().max(layout.line_end.len());
        let prefix = &layout.line_start;
        let mut scanner = Scanner { grammar: &self.grammar, text: &self.text, at: 0 };
        let (mut rows, mut taken) = (Vec::new(), 0);
        while rows.len() < CHUNK_ROWS && taken < length {
            let is_ignored = self.lines_to_ignore > 0;
            let row = if is_ignored && !layout.line_end.is_empty() {
                scanner.skip_line();
                Vec::new()
            } else if prefix.is_empty() {
                scanner.row()
            } else if let Some(skipped) = memchr::memmem::find(&self.text[taken..], prefix) {
                scanner.at += skipped + prefix.len();
                scanner.row()
            } else {
                taken = taken.max(length.saturating_sub(prefix.len()));
                break;
            };
            if !self.has_ended && scanner.at + lookahead >= length {
                break;
            }
            taken = scanner.at;
            if is_ignored {
                self.lines_to_ignore -= 1;
            } else if !row.is_empty() {
                rows.push(row);
            }
        }
        self.text.advance(taken);
        self.rows_read += rows.len() as u64;
        rows
    }
}

#[cfg(test)]
mod tests {
    use copra_compute::Collation;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::super::syntax::Layout;
    use super::*;

    /// Scans after every `step` bytes.
    fn read(layout: &Layout, ignored: u64, file: &[u8], step: usize) -> Rows {
        let mut reader = Reader::new(
            Grammar::new(layout.clone(), Collation::DEFAULT, 2),
            ignored,
            EvalContext::default(),
        );
        let mut rows = Vec::new();
        for part in file.chunks(step) {
            rows.extend(reader.scan());
            reader.text = [&reader.text[..], part].concat().into();
        }
        reader.has_ended = true;
        rows.extend(reader.scan());
        rows
    }

    #[test]
    fn where_a_file_is_cut_into_parts_changes_no_row() {
        let mut random = StdRng::seed_from_u64(6);
        let mut rows_compared = 0;
        for _ in 0..5_000 {
            let mut text = |most: usize| -> Vec<u8> {
                let length = random.random_range(0..=most);
                (0..length).map(|_| *b",,\n\n\"\\N".choose(&mut random).unwrap()).collect()
            };
            let layout = Layout {
                field_end: text(2),
                quote: text(1).pop(),
                escape: text(1).pop(),
                line_start: text(2),
                line_end: text(3),
            };
            let (ignored, file) = (text(2).len() as u64, text(60));
            let whole = read(&layout, ignored, &file, usize::MAX);
            rows_compared += whole.len();
            for step in [1, 2, 7] {
                assert_eq!(read(&layout, ignored, &file, step), whole, "{layout:?} {file:?}");
            }
        }
        assert!(rows_compared > 5_000, "{rows_compared}");
    }
}
