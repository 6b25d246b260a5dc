//! The exchange of `LOAD DATA LOCAL INFILE`: the server names a file in place of a result, and the
//! client sends it in packets, the last of them empty.
//!
//! While a statement runs, the connection's reader is watching for a hang-up. So the side that
//! answers asks it for the file.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::packet::{PacketReader, PacketWriter, ReadError};
use crate::load::FileRequest;
use crate::protocol::Failure;
use crate::session::{KillHandle, MAX_ALLOWED_PACKET};

const LOCAL_INFILE: u8 = 0xFB;

pub struct Upload {
    file: FileRequest,
    sequence: u8,
    patience: Duration,
    /// Is sent the number that the reply starts with.
    done: oneshot::Sender<Result<u8, ReadError>>,
}

/// Asks the client for a file, and returns once all of it has come. If the statement fails on the
/// way, the rest is still read, since the client will not listen until it has finished.
pub async fn fetch(
    file: FileRequest,
    uploads: &mpsc::Sender<Upload>,
    out: &mut PacketWriter,
    patience: Duration,
) -> Result<(), Failure> {
    out.packet(|out| out.extend([&[LOCAL_INFILE][..], &file.name].concat()));
    out.send(patience).await.map_err(|_| Failure::Disconnected)?;
    let (done, received) = oneshot::channel();
    let upload = Upload { file, sequence: out.sequence, patience, done };
    uploads.send(upload).await.map_err(|_| Failure::Disconnected)?;
    match received.await.map_err(|_| Failure::Disconnected)? {
        Ok(sequence) => out.sequence = sequence,
        Err(error) => return Err(error.into_failure(out)),
    }
    Ok(())
}

/// Receives the files that are asked for, and returns when the client hangs up.
pub async fn watch(
    reader: &mut PacketReader,
    uploads: &mut mpsc::Receiver<Upload>,
    session: &KillHandle,
) {
    loop {
        let upload = tokio::select! {
            biased;
            Some(upload) = uploads.recv() => upload,
            () = reader.closed() => break,
        };
        let Upload { file, sequence, patience, done } = upload;
        tokio::select! {
            received = receive(reader, file, sequence, patience) => drop(done.send(received)),
            () = session.killed() => break,
        }
    }
    // A statement that asks from now on must not wait for an answer.
    uploads.close();
    while uploads.try_recv().is_ok() {}
}

async fn receive(
    reader: &mut PacketReader,
    file: FileRequest,
    mut sequence: u8,
    patience: Duration,
) -> Result<u8, ReadError> {
    loop {
        let packet = reader.read(sequence, MAX_ALLOWED_PACKET, patience).await?;
        sequence = packet.reply_sequence;
        if packet.payload.is_empty() {
            file.finish().await;
            return Ok(sequence);
        }
        file.send(packet.payload).await;
    }
}
