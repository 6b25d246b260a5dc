//! A link: one connection that carries many calls, or a node's Raft messages.
//!
//! Both ends begin with [`PREFACE`], and then send frames:
//!
//! ```text
//! length of the rest: u32 | kind: u8 | call number: u64 | protobuf message
//! ```
//!
//! Numbers are big-endian. Answers come in any order. One task does all of a link's reading and
//! writing, and whatever is waiting goes out in one write, so the cost of a call falls as the load
//! rises. Over HTTP/2 each message passed through several tasks.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use super::MAX_MESSAGE_BYTES;

/// HTTP/2's begins with another letter. The digit is the protocol's version.
pub(super) const PREFACE: [u8; 8] = *b"COPRA1\r\n";

pub(super) const PING_INTERVAL: Duration = Duration::from_millis(500);
/// A caller gives a link up after so many intervals of silence. A callee waits ten times as long.
pub(super) const SILENT_INTERVALS: u32 = 5;
/// Pings wait behind large frames, so a callee also shows life whenever it has read this much.
const BYTES_PER_PONG: usize = 256 << 10;

const HEADER_BYTES: usize = size_of::<u8>() + size_of::<u64>();
/// One write takes no more frames once it has this many bytes.
const WRITE_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 64 << 10;

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(super) enum Kind {
    /// Nothing. A callee sends it back.
    Ping = 0,
    /// The response to the call with this number.
    Answer = 1,
    /// Why the call with this number was not even begun, as a string.
    Refusal = 2,
    /// A `coordinator.Request`.
    Coordinator = 3,
    /// A `kv.Request`.
    Kv = 4,
    /// A `coprocessor.Task`. Its answer is a `coprocessor.Frame`, without a body if it is not short.
    ShortTask = 5,
    /// A `raft.RaftBatch`, which gets no answer.
    Raft = 6,
}

pub(super) struct Frame {
    /// `None` if only a later release knows it.
    pub kind: Option<Kind>,
    pub call: u64,
    pub body: Bytes,
}

/// A frame as it is sent.
pub(super) struct Encoded(BytesMut);

impl Encoded {
    pub fn new(kind: Kind, call: u64, message: &impl Message) -> Self {
        let length = HEADER_BYTES + message.encoded_len();
        let mut bytes = BytesMut::with_capacity(size_of::<u32>() + length);
        // The other end refuses a length beyond its limit.
        bytes.put_u32(length.try_into().unwrap_or(u32::MAX));
        bytes.put_u8(kind as u8);
        bytes.put_u64(call);
        message.encode(&mut bytes).expect("the buffer grows");
        Self(bytes)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn ping() -> Self {
        Self::new(Kind::Ping, 0, &())
    }
}

impl Frame {
    fn decode(mut bytes: BytesMut) -> io::Result<Self> {
        let kind = Kind::try_from(i32::from(bytes.try_get_u8()?)).ok();
        let call = bytes.try_get_u64()?;
        // A key that is kept would otherwise keep the whole buffer that it was read into.
        let is_small = bytes.len() < READ_BYTES / 2;
        let body = if is_small { Bytes::copy_from_slice(&bytes) } else { bytes.freeze() };
        Ok(Self { kind, call, body })
    }
}

/// Hands frames to a link's task.
#[derive(Clone)]
pub(super) struct Sender {
    frames: mpsc::UnboundedSender<Encoded>,
    queued_bytes: Arc<AtomicUsize>,
}

pub(super) struct Queue {
    frames: mpsc::UnboundedReceiver<Encoded>,
    queued_bytes: Arc<AtomicUsize>,
}

pub(super) fn queue() -> (Sender, Queue) {
    let ((sender, frames), queued_bytes) = (mpsc::unbounded_channel(), Arc::default());
    (
        Sender { frames: sender, queued_bytes: Arc::clone(&queued_bytes) },
        Queue { frames, queued_bytes },
    )
}

impl Sender {
    /// False if the link has ended.
    pub fn send(&self, frame: Encoded) -> bool {
        self.queued_bytes.fetch_add(frame.len(), Relaxed);
        self.frames.send(frame).is_ok()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes.load(Relaxed)
    }

    pub fn is_open(&self) -> bool {
        !self.frames.is_closed()
    }

    pub async fn closed(&self) {
        self.frames.closed().await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Caller,
    /// A caller whose frames are batches already.
    RaftCaller,
    Callee,
}

#[derive(Default)]
struct Output {
    bytes: BytesMut,
    /// TLS may still hold some of what has left `bytes`.
    unflushed: bool,
}

impl Output {
    fn push(&mut self, frame: Encoded) {
        self.bytes.unsplit(frame.0);
        self.unflushed = true;
    }

    fn take(&mut self, frame: Encoded, queue: &Queue) {
        queue.queued_bytes.fetch_sub(frame.len(), Relaxed);
        self.push(frame);
    }

    /// Cancelling it loses nothing.
    async fn write(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        writer.write_all_buf(&mut self.bytes).await?;
        writer.flush().await?;
        *self = Self::default();
        Ok(())
    }
}

/// Runs one end of a link, after the prefaces, until it breaks or all its senders have gone.
/// What `receive` returns is sent back.
pub(super) async fn run(
    io: impl AsyncRead + AsyncWrite,
    end: End,
    mut queue: Queue,
    mut receive: impl FnMut(Frame) -> io::Result<Option<Encoded>>,
) -> io::Result<Infallible> {
    let (mut reader, mut writer) = tokio::io::split(io);
    let mut codec = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_codec();
    let (mut input, mut output) = (BytesMut::with_capacity(READ_BYTES), Output::default());
    let mut ticker = interval(PING_INTERVAL * if end == End::Callee { 10 } else { 1 });
    // After a stall of our own, a burst of ticks would be taken for the other end's silence.
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut silent_intervals, mut bytes_since_pong) = (0, 0);
    loop {
        tokio::select! {
            biased;
            _ = ticker.tick() => {
                if silent_intervals > SILENT_INTERVALS {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                silent_intervals += 1;
                if end != End::Callee {
                    output.push(Encoded::ping());
                }
            }
            written = output.write(&mut writer), if output.unflushed => written?,
            read = reader.read_buf(&mut input) => {
                let read = Some(read?).filter(|bytes| *bytes > 0);
                bytes_since_pong += read.ok_or(io::ErrorKind::UnexpectedEof)?;
                silent_intervals = 0;
                let mut owes_pong = bytes_since_pong >= BYTES_PER_PONG;
                while let Some(bytes) = codec.decode(&mut input)? {
                    match Frame::decode(bytes)? {
                        Frame { kind: Some(Kind::Ping), .. } => owes_pong = true,
                        frame => receive(frame)?.into_iter().for_each(|reply| output.push(reply)),
                    }
                }
                if owes_pong {
                    bytes_since_pong = 0;
                    if end == End::Callee {
                        output.push(Encoded::ping());
                    }
                }
                make_room(&mut input);
            }
            frame = queue.frames.recv(), if output.bytes.len() < WRITE_BYTES => {
                output.take(frame.ok_or(io::ErrorKind::NotConnected)?, &queue);
                if end != End::RaftCaller {
                    // A woken task runs next, ahead of the others that are about to add to the write.
                    tokio::task::yield_now().await;
                }
            }
        }
        while output.bytes.len() < WRITE_BYTES
            && let Ok(frame) = queue.frames.try_recv()
        {
            output.take(frame, &queue);
        }
    }
}

/// Between frames, rewinds the buffer, or lets go of one that a large frame has grown.
fn make_room(input: &mut BytesMut) {
    if input.is_empty() && (input.try_reclaim(4 * READ_BYTES) || !input.try_reclaim(READ_BYTES)) {
        *input = BytesMut::with_capacity(READ_BYTES);
    }
}
