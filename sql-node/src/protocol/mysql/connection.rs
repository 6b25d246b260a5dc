//! One client, from the greeting to the hang-up.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use copra_compute::{ErrorCode, SqlError};
use copra_proto::transport::HANDSHAKE_TIMEOUT;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::rustls::ServerConnection;

use super::commands::{self, Commands};
use super::handshake::{self, Capabilities, Credentials, HandshakeResponse, Nonce};
use super::packet::{Packet, PacketReader, PacketWriter, ReadError};
use super::reply::{self, Trailer};
use super::upload;
use crate::accounts::Peer;
use crate::protocol::{Failure, Frontend, shutting_down, supervise};
use crate::session::{Login, MAX_ALLOWED_PACKET, Session, Summary, Tls};

/// Room for the 64 KiB of connection attributes that MySQL allows.
const MAX_LOGIN_PACKET_BYTES: usize = 80 << 10;

pub struct Connection {
    pub frontend: Arc<Frontend>,
    reader: PacketReader,
    pub writer: PacketWriter,
    pub peer: Peer,
    tls: Option<Tls>,
    pub nonce: Nonce,
}

pub async fn run(frontend: Arc<Frontend>, socket: TcpStream, ip: IpAddr) {
    let (source, sink) = socket.into_split();
    let (reader, writer) = (PacketReader::new(source), PacketWriter::new(sink));
    let (peer, nonce) = (Peer { ip, tls: false }, Nonce::random());
    let mut connection = Connection { frontend, reader, writer, peer, tls: None, nonce };

    let admission = async {
        let vacancy = connection.frontend.admit()?;
        Ok((vacancy, connection.frontend.node.next_connection_id().await?))
    };
    match admission.await {
        Ok((_vacancy, id)) => {
            if let Err(Failure::Fatal(error) | Failure::Statement(error)) =
                connection.converse(id).await
            {
                connection.close_with(error).await;
            }
        }
        Err(error) => {
            connection.writer.packet(|out| reply::put_refusal(out, &error));
            drop(connection.send().await);
        }
    }
}

impl Connection {
    async fn converse(&mut self, id: u32) -> Result<(), Failure> {
        let mut next_user = Some(Box::pin(self.greet(id)).await?);
        while let Some(credentials) = next_user {
            let capabilities = credentials.capabilities;
            let session = Box::pin(self.log_in(id, credentials)).await?;
            next_user = self.serve(session, capabilities).await?;
        }
        Ok(())
    }

    async fn greet(&mut self, id: u32) -> Result<Credentials, Failure> {
        let tls = self.frontend.security.tls.clone();
        let status =
            if Session::autocommits_at_first(&self.frontend.node) { reply::AUTOCOMMIT } else { 0 };
        let offered = Capabilities::offered(tls.is_some());
        self.writer.packet(|out| handshake::put_greeting(out, id, &self.nonce, offered, status));
        let refuse = |message| Err(Failure::Fatal(SqlError::new(ErrorCode::Handshake, message)));
        loop {
            match (HandshakeResponse::parse(&self.ask().await?.payload), &tls) {
                (Ok(HandshakeResponse::Credentials(credentials)), _) => {
                    self.frontend.require_secure(self.peer)?;
                    return Ok(credentials);
                }
                (Ok(HandshakeResponse::StartTls), Some(tls)) if !self.peer.tls => {
                    let socket =
                        tokio::io::join(self.reader.take_source(), self.writer.take_sink());
                    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.mysql.accept(socket)).await
                    else {
                        return Err(Failure::Disconnected);
                    };
                    self.tls = Some(describe(stream.get_ref().1));
                    let ((source, sink), sequence) =
                        (tokio::io::split(stream), self.writer.sequence);
                    (self.reader, self.writer) =
                        (PacketReader::new(source), PacketWriter::new(sink));
                    (self.writer.sequence, self.peer.tls) = (sequence, true);
                }
                (Ok(HandshakeResponse::StartTls), None) => {
                    return refuse("This server does not offer TLS");
                }
                _ => return refuse("Bad handshake"),
            }
        }
    }

    async fn log_in(&mut self, id: u32, credentials: Credentials) -> Result<Session, Failure> {
        let client = credentials.capabilities;
        let login = Login {
            connection_id: id,
            identity: self.authenticate(&credentials).await?,
            database: credentials.database,
            found_rows: client.has(Capabilities::FOUND_ROWS),
            multi_statements: client.has(Capabilities::MULTI_STATEMENTS),
            collation_id: Some(credentials.collation_id),
        };
        let mut session = self.frontend.node.open_session(login).await?;
        session.tls = self.tls.clone();
        if client.has(Capabilities::INTERACTIVE) {
            session.become_interactive()?;
        }
        let trailer = Trailer::quiet(session.status());
        self.writer.packet(|out| reply::put_ok(out, &Summary::default(), trailer));
        self.send().await?;
        Ok(session)
    }

    /// Answers commands until the client leaves, or asks to become another user.
    async fn serve(
        &mut self,
        session: Session,
        capabilities: Capabilities,
    ) -> Result<Option<Credentials>, Failure> {
        let (uploads, mut wanted_uploads) = mpsc::channel(1);
        let kill_handle = session.kill_handle();
        let mut commands = Commands::new(self.frontend.clone(), session, capabilities, uploads);
        // These outlive the loop, so that waiting for a command registers nothing anew.
        let mut killed = pin!(kill_handle.killed());
        let mut stopping = pin!(self.frontend.stopping.child_token().cancelled_owned());
        let mut idle = pin!(sleep(Duration::ZERO));
        loop {
            idle.as_mut().reset(Instant::now() + commands.session.wait_timeout());
            self.writer.sequence = 0;
            tokio::select! {
                biased;
                () = &mut killed => return Ok(None),
                () = &mut stopping, if !commands.session.status().in_transaction => {
                    return Err(Failure::Fatal(shutting_down()));
                }
                () = self.reader.has_input() => {}
                () = &mut idle => {
                    let message = "The client was disconnected by the server because of inactivity";
                    return Err(Failure::Fatal(SqlError::new(ErrorCode::ClientInteractionTimeout, message)));
                }
            }
            let read = tokio::select! {
                biased;
                read = self.reader.read(0, MAX_ALLOWED_PACKET, commands.session.net_read_timeout()) => read,
                () = &mut killed => return Ok(None),
            };
            let payload = self.received(read)?.payload;
            match payload.split_first() {
                Some((&commands::QUIT, _)) => return Ok(None),
                Some((&commands::CHANGE_USER, body)) => {
                    let credentials = Credentials::parse_change(body, commands.capabilities);
                    return credentials.map(Some).map_err(|error| Failure::Fatal(error.into()));
                }
                _ => {}
            }
            let answer = pin!(commands.answer(payload, &mut self.writer));
            let client_gone = upload::watch(&mut self.reader, &mut wanted_uploads, &kill_handle);
            supervise(answer, client_gone, &kill_handle).await?;
        }
    }

    /// Sends what is queued and reads the client's next step of the login.
    pub async fn ask(&mut self) -> Result<Packet, Failure> {
        self.send().await?;
        let read = self.reader.read(self.writer.sequence, MAX_LOGIN_PACKET_BYTES, Duration::MAX);
        let read = timeout(HANDSHAKE_TIMEOUT, read).await.map_err(|_| Failure::Disconnected)?;
        self.received(read)
    }

    /// Numbers the reply to follow what was read.
    fn received(&mut self, read: Result<Packet, ReadError>) -> Result<Packet, Failure> {
        let packet = read.map_err(|error| error.into_failure(&mut self.writer))?;
        self.writer.sequence = packet.reply_sequence;
        Ok(packet)
    }

    async fn send(&mut self) -> Result<(), Failure> {
        self.writer.send(HANDSHAKE_TIMEOUT).await.map_err(|_| Failure::Disconnected)
    }

    async fn close_with(mut self, error: SqlError) {
        self.writer.packet(|out| reply::put_error(out, &error, None));
        if self.send().await.is_ok() {
            let linger = async {
                self.writer.close().await;
                if error.code == ErrorCode::NetPacketTooLarge {
                    self.reader.discard_rest().await;
                }
            };
            drop(timeout(HANDSHAKE_TIMEOUT, linger).await);
        }
    }
}

fn describe(connection: &ServerConnection) -> Tls {
    let version = connection.protocol_version().and_then(|version| version.as_str());
    let cipher = connection.negotiated_cipher_suite().and_then(|cipher| cipher.suite().as_str());
    Tls {
        version: version.unwrap_or_default().replace('_', "."),
        cipher: cipher.unwrap_or_default().replace("TLS13_", "TLS_"),
    }
}

impl ReadError {
    /// Numbers the error that `out` will send.
    pub fn into_failure(self, out: &mut PacketWriter) -> Failure {
        let (sequence, code, message) = match self {
            ReadError::Closed | ReadError::Io(_) => return Failure::Disconnected,
            ReadError::TooLarge { sequence } => {
                let message = "Got a packet bigger than 'max_allowed_packet' bytes";
                (sequence, ErrorCode::NetPacketTooLarge, message)
            }
            ReadError::OutOfOrder { sequence } => {
                (sequence, ErrorCode::NetPacketsOutOfOrder, "Got packets out of order")
            }
            ReadError::Stalled { sequence } => (
                sequence,
                ErrorCode::NetReadInterrupted,
                "Got timeout reading communication packets",
            ),
        };
        out.sequence = sequence;
        Failure::Fatal(SqlError::new(code, message))
    }
}
