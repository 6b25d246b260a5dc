//! MySQL's framing, and the integers and strings that payloads are made of.
//!
//! A frame is a 3-byte length, a sequence number and that many bytes. A payload of
//! [`MAX_FRAME_BYTES`] or more continues in the next frame, so an exact multiple ends with an empty
//! one. Sequence numbers count the frames of one exchange, in both directions, from zero.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

pub const MAX_FRAME_BYTES: usize = 0xFF_FFFF;
const HEADER_BYTES: usize = 4;
/// Buffers grow by what has arrived, never by what a header announces.
const MIN_READ_BYTES: usize = 4 << 10;
/// How much pipelined input is taken in while a statement runs.
const MAX_READ_AHEAD_BYTES: usize = 1 << 20;
/// Output is sent once this much has gathered, so that a small result takes one write.
const SEND_AT_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the client closed the connection")]
    Closed,
    #[error("the packet is over the size limit")]
    TooLarge { sequence: u8 },
    #[error("packets arrived out of order")]
    OutOfOrder { sequence: u8 },
    #[error("the client stopped in the middle of a packet")]
    Stalled { sequence: u8 },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Packet {
    pub payload: Bytes,
    /// The number that the first frame of the reply must carry.
    pub reply_sequence: u8,
}

/// Boxed, so that a TLS stream can take a socket's place.
pub struct PacketReader {
    source: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
}

impl PacketReader {
    pub fn new(source: impl AsyncRead + Send + Unpin + 'static) -> Self {
        PacketReader { source: Box::new(source), buffer: BytesMut::new() }
    }

    /// Gives up the connection, and what has been read of it but not used.
    pub fn take_source(&mut self) -> impl AsyncRead + Send + Unpin + use<> {
        let PacketReader { source, buffer } =
            std::mem::replace(self, Self::new(tokio::io::empty()));
        AsyncReadExt::chain(io::Cursor::new(buffer), source)
    }

    /// Completes when `read` would find something, be it the end. Dropping it loses nothing.
    pub async fn has_input(&mut self) {
        if self.buffer.is_empty() {
            drop(self.receive().await);
        }
    }

    /// Reads a payload of at most `limit` bytes whose first frame is numbered `sequence`.
    ///
    /// Fails if the client stalls for `patience`.
    pub async fn read(
        &mut self,
        mut sequence: u8,
        limit: usize,
        patience: Duration,
    ) -> Result<Packet, ReadError> {
        let mut payload = BytesMut::new();
        loop {
            self.fill(HEADER_BYTES, patience, sequence.wrapping_add(1)).await?;
            let length = self.buffer.get_uint_le(3) as usize;
            let received = self.buffer.get_u8();
            if received != sequence {
                return Err(ReadError::OutOfOrder { sequence: received.wrapping_add(1) });
            }
            sequence = sequence.wrapping_add(1);
            if payload.len() + length > limit {
                return Err(ReadError::TooLarge { sequence });
            }
            self.fill(length, patience, sequence).await?;
            payload.unsplit(self.buffer.split_to(length));
            if length < MAX_FRAME_BYTES {
                if payload.len() > MAX_READ_AHEAD_BYTES {
                    // Otherwise an idle connection would keep the memory of its largest packet.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(Packet { payload: payload.freeze(), reply_sequence: sequence });
            }
        }
    }

    /// Completes when the client hangs up. Input that arrives meanwhile is kept for `read`.
    pub async fn closed(&mut self) {
        while self.buffer.len() < MAX_READ_AHEAD_BYTES {
            if self.receive().await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Reads and drops input until the client hangs up. Closing a socket that has unread input
    /// resets it, and a client that is still sending would never see our last error.
    pub async fn discard_rest(&mut self) {
        while self.receive().await.is_ok() {
            self.buffer.clear();
        }
    }

    async fn fill(
        &mut self,
        wanted: usize,
        patience: Duration,
        sequence: u8,
    ) -> Result<(), ReadError> {
        while self.buffer.len() < wanted {
            timeout(patience, self.receive())
                .await
                .map_err(|_| ReadError::Stalled { sequence })??;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<(), ReadError> {
        if self.buffer.capacity() - self.buffer.len() < MIN_READ_BYTES {
            self.buffer.reserve(self.buffer.len().max(4 * MIN_READ_BYTES));
        }
        match self.source.read_buf(&mut self.buffer).await? {
            0 => Err(ReadError::Closed),
            _ => Ok(()),
        }
    }
}

pub struct PacketWriter {
    sink: Box<dyn AsyncWrite + Send + Unpin>,
    buffer: Vec<u8>,
    /// The end of the last whole packet. Anything after it was left by a panic.
    complete: usize,
    pub sequence: u8,
}

impl PacketWriter {
    pub fn new(sink: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        PacketWriter { sink: Box::new(sink), buffer: Vec::new(), complete: 0, sequence: 0 }
    }

    /// Queues the payload that `write` appends to the vector it is given.
    pub fn packet(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.complete;
        self.buffer.truncate(start);
        self.buffer.extend_from_slice(&[0; HEADER_BYTES]);
        write(&mut self.buffer);
        let length = self.buffer.len() - start - HEADER_BYTES;
        if length < MAX_FRAME_BYTES {
            let header = self.next_header(length);
            self.buffer[start..start + HEADER_BYTES].copy_from_slice(&header);
        } else {
            self.reframe(start);
        }
        self.complete = self.buffer.len();
    }

    #[cold]
    fn reframe(&mut self, start: usize) {
        let payload = self.buffer.split_off(start + HEADER_BYTES);
        self.buffer.truncate(start);
        let frames = payload.chunks_exact(MAX_FRAME_BYTES);
        let last = frames.remainder();
        for frame in frames.chain([last]) {
            let header = self.next_header(frame.len());
            self.buffer.extend_from_slice(&header);
            self.buffer.extend_from_slice(frame);
        }
    }

    fn next_header(&mut self, length: usize) -> [u8; HEADER_BYTES] {
        let mut header = (length as u32).to_le_bytes();
        header[3] = self.sequence;
        self.sequence = self.sequence.wrapping_add(1);
        header
    }

    /// Whether enough is queued that the caller should `send` before it adds more.
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= SEND_AT_BYTES
    }

    /// Sends what is queued. Waiting here for a slow client is what holds back its query.
    ///
    /// Fails if the client stalls for `patience`.
    pub async fn send(&mut self, patience: Duration) -> io::Result<()> {
        for piece in self.buffer[..self.complete].chunks(4 * SEND_AT_BYTES) {
            // TLS holds back some of what it is given until it is flushed.
            let write = async {
                self.sink.write_all(piece).await?;
                self.sink.flush().await
            };
            timeout(patience, write).await??;
        }
        self.complete = 0;
        self.buffer.clear();
        self.buffer.shrink_to(4 * SEND_AT_BYTES);
        Ok(())
    }

    pub async fn close(&mut self) {
        drop(self.sink.shutdown().await);
    }

    pub fn take_sink(&mut self) -> impl AsyncWrite + Send + Unpin + use<> {
        std::mem::replace(&mut self.sink, Box::new(tokio::io::sink()))
    }
}

pub fn put_lenenc_int(out: &mut Vec<u8>, value: u64) {
    let (marker, width) = match value {
        0..=250 => return out.push(value as u8),
        251..=0xFFFF => (0xFC, 2),
        0x1_0000..=0xFF_FFFF => (0xFD, 3),
        _ => (0xFE, 8),
    };
    out.push(marker);
    out.put_uint_le(value, width);
}

pub fn put_lenenc_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_lenenc_int(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Appends what `write` produces, preceded by its length.
pub fn put_lenenc_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    write(out);
    let length = out.len() - start - 1;
    if length <= 250 {
        out[start] = length as u8;
    } else {
        let mut prefix = Vec::new();
        put_lenenc_int(&mut prefix, length as u64);
        out.splice(start..=start, prefix);
    }
}

/// A payload ended early or held something that no client would send.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed packet")]
pub struct Malformed;

/// The unread part of a payload. Every read checks its bounds.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed)
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    /// A little-endian integer of up to eight bytes.
    pub fn uint(&mut self, width: usize) -> Result<u64, Malformed> {
        Ok(self.take(width)?.get_uint_le(width))
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        Ok(self.uint(1)? as u8)
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        Ok(self.uint(2)? as u16)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        Ok(self.uint(4)? as u32)
    }

    pub fn lenenc_int(&mut self) -> Result<u64, Malformed> {
        match self.u8()? {
            small @ 0..=250 => Ok(small.into()),
            0xFC => self.uint(2),
            0xFD => self.uint(3),
            0xFE => self.uint(8),
            _ => Err(Malformed),
        }
    }

    pub fn lenenc_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.lenenc_int()?;
        self.take(usize::try_from(length).map_err(|_| Malformed)?)
    }

    /// Bytes up to a zero, which is skipped. Clients leave the zero off a payload's last string.
    pub fn until_zero(&mut self) -> &'a [u8] {
        match memchr::memchr(0, self.0) {
            Some(end) => {
                let text = &self.0[..end];
                self.0 = &self.0[end + 1..];
                text
            }
            None => self.rest(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn reader_of(bytes: Vec<u8>) -> PacketReader {
        PacketReader::new(io::Cursor::new(bytes))
    }

    fn framed(payloads: &[&[u8]]) -> Vec<u8> {
        let mut writer = PacketWriter::new(tokio::io::sink());
        for payload in payloads {
            writer.sequence = 0;
            writer.packet(|out| out.extend_from_slice(payload));
        }
        writer.buffer
    }

    #[tokio::test]
    async fn payloads_survive_splitting_at_every_boundary() {
        const MAX: usize = MAX_FRAME_BYTES;
        for (length, frames) in [(0, 1), (MAX - 1, 1), (MAX, 2), (MAX + 1, 2), (2 * MAX, 3)] {
            let mut payload = b"0123456".repeat(length / 7 + 1);
            payload.truncate(length);
            let bytes = framed(&[&payload, b"next"]);
            assert_eq!(bytes.len(), length + frames * HEADER_BYTES + 8);

            let mut reader = reader_of(bytes);
            let packet = reader.read(0, usize::MAX, Duration::MAX).await.unwrap();
            assert!(packet.payload == payload, "a payload of {length} bytes changed");
            assert_eq!(usize::from(packet.reply_sequence), frames);
            assert_eq!(reader.read(0, usize::MAX, Duration::MAX).await.unwrap().payload, "next");
        }
    }

    #[tokio::test]
    async fn a_header_alone_allocates_nothing_large() {
        let mut reader = reader_of(vec![0xFE, 0xFF, 0xFF, 0, 1, 2, 3]);
        assert!(matches!(reader.read(0, usize::MAX, Duration::MAX).await, Err(ReadError::Closed)));
        assert!(reader.buffer.capacity() < 64 << 10);
    }

    #[tokio::test]
    async fn oversized_and_misnumbered_packets_are_refused() {
        let read = async |sequence, limit| {
            reader_of(framed(&[b"12345"])).read(sequence, limit, Duration::MAX).await
        };
        assert!(read(0, 5).await.is_ok());
        assert!(matches!(read(0, 4).await, Err(ReadError::TooLarge { sequence: 1 })));
        assert!(matches!(read(1, 5).await, Err(ReadError::OutOfOrder { sequence: 1 })));
    }

    #[tokio::test]
    async fn watching_for_a_hang_up_keeps_pipelined_input() {
        let mut reader = reader_of(framed(&[b"one", b"two"]));
        reader.closed().await;
        assert_eq!(reader.read(0, 10, Duration::MAX).await.unwrap().payload, "one");
        assert_eq!(reader.read(0, 10, Duration::MAX).await.unwrap().payload, "two");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_input_makes_the_reader_hold_more_than_it_was_sent(
            input in prop::collection::vec(prop_oneof![0..4u8, Just(0xFF), any::<u8>()], 0..64),
        ) {
            let mut reader = reader_of(input.clone());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
            let mut delivered = 0;
            while let Ok(packet) = runtime.block_on(reader.read(0, usize::MAX, Duration::MAX)) {
                delivered += HEADER_BYTES + packet.payload.len();
            }
            prop_assert!(delivered <= input.len() && reader.buffer.capacity() < 64 << 10);
        }
    }

    #[test]
    fn length_encoded_values_round_trip() {
        for value in [0, 250, 251, 0xFFFF, 0x1_0000, 0xFF_FFFF, 0x100_0000, u64::MAX] {
            let mut out = Vec::new();
            put_lenenc_int(&mut out, value);
            assert_eq!(Fields(&out).lenenc_int(), Ok(value));
            assert_eq!(Fields(&out[..out.len() - 1]).lenenc_int(), Err(Malformed));
        }
        for length in [0, 250, 251, 70_000] {
            let (bytes, mut out) = (vec![7; length], Vec::new());
            put_lenenc_with(&mut out, |out| out.extend_from_slice(&bytes));
            assert_eq!(Fields(&out).lenenc_bytes(), Ok(&bytes[..]));
        }
    }
}
