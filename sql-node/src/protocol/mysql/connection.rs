//! One client, from the greeting to the hang-up.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use copra_compute::{ErrorCode, SqlError};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::commands::{self, Commands};
use super::handshake::{self, Capabilities, Credentials, HandshakeResponse, Nonce};
use super::packet::{Packet, PacketReader, PacketWriter, ReadError};
use super::reply::{self, Trailer};
use crate::accounts::Peer;
use crate::protocol::{Failure, Frontend, shutting_down, supervise};
use crate::session::{Login, MAX_ALLOWED_PACKET, Session, Summary};

/// For each packet of the login, in either direction.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for the 64 KiB of connection attributes that MySQL allows.
const MAX_LOGIN_PACKET_BYTES: usize = 80 << 10;

pub struct Connection {
    pub frontend: Arc<Frontend>,
    reader: PacketReader,
    pub writer: PacketWriter,
    pub peer: Peer,
    pub nonce: Nonce,
}

pub async fn run(frontend: Arc<Frontend>, socket: TcpStream, peer: SocketAddr) {
    if socket.set_nodelay(true).is_err() {
        return;
    }
    let (source, sink) = socket.into_split();
    let (reader, writer) = (PacketReader::new(source), PacketWriter::new(sink));
    let (peer, nonce) = (Peer { ip: peer.ip().to_canonical(), tls: false }, Nonce::random());
    let mut connection = Connection { frontend, reader, writer, peer, nonce };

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
        let mut next_user = Some(self.greet(id).await?);
        while let Some(credentials) = next_user {
            let capabilities = credentials.capabilities;
            let session = self.log_in(id, credentials).await?;
            next_user =
                self.serve(Commands::new(self.frontend.clone(), session, capabilities)).await?;
        }
        Ok(())
    }

    async fn greet(&mut self, id: u32) -> Result<Credentials, Failure> {
        self.writer.packet(|out| handshake::put_greeting(out, id, &self.nonce, reply::AUTOCOMMIT));
        let refuse = |message| Err(Failure::Fatal(SqlError::new(ErrorCode::Handshake, message)));
        match HandshakeResponse::parse(&self.ask().await?.payload) {
            Ok(HandshakeResponse::Credentials(credentials)) => Ok(credentials),
            Ok(HandshakeResponse::StartTls) => refuse("This server does not offer TLS"),
            Err(_) => refuse("Bad handshake"),
        }
    }

    async fn log_in(&mut self, id: u32, credentials: Credentials) -> Result<Session, Failure> {
        let login = Login {
            connection_id: id,
            identity: self.authenticate(&credentials).await?,
            database: credentials.database,
            found_rows: credentials.capabilities.has(Capabilities::FOUND_ROWS),
            multi_statements: credentials.capabilities.has(Capabilities::MULTI_STATEMENTS),
            collation_id: Some(credentials.collation_id),
        };
        let session = self.frontend.node.open_session(login).await.map_err(Failure::Fatal)?;
        let trailer = Trailer::quiet(session.status());
        self.writer.packet(|out| reply::put_ok(out, &Summary::default(), trailer));
        self.send().await?;
        Ok(session)
    }

    /// Answers commands until the client leaves, or asks to become another user.
    async fn serve(&mut self, mut commands: Commands) -> Result<Option<Credentials>, Failure> {
        let kill_handle = commands.session.kill_handle();
        // These outlive the loop, so that waiting for a command registers nothing anew.
        let mut killed = pin!(kill_handle.killed());
        let mut stopping = pin!(self.frontend.stopping.child_token().cancelled_owned());
        let mut idle = pin!(sleep(Duration::ZERO));
        loop {
            idle.as_mut().reset(Instant::now() + commands.session.wait_timeout());
            self.writer.sequence = 0;
            let read = tokio::select! {
                biased;
                () = &mut killed => return Ok(None),
                () = &mut stopping, if !commands.session.status().in_transaction => {
                    return Err(Failure::Fatal(shutting_down()));
                }
                read = self.reader.read(0, MAX_ALLOWED_PACKET) => read,
                () = &mut idle => {
                    let message = "The client was disconnected by the server because of inactivity";
                    return Err(Failure::Fatal(SqlError::new(ErrorCode::ClientInteractionTimeout, message)));
                }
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
            let answer = commands.answer(payload, &mut self.writer);
            supervise(answer, self.reader.closed(), &kill_handle).await?;
        }
    }

    /// Sends what is queued and reads the client's next step of the login.
    pub async fn ask(&mut self) -> Result<Packet, Failure> {
        self.send().await?;
        let read = self.reader.read(self.writer.sequence, MAX_LOGIN_PACKET_BYTES);
        let read = timeout(LOGIN_TIMEOUT, read).await.map_err(|_| Failure::Disconnected)?;
        self.received(read)
    }

    /// Numbers the reply to follow what was read.
    fn received(&mut self, read: Result<Packet, ReadError>) -> Result<Packet, Failure> {
        let (sequence, code, message) = match read {
            Ok(packet) => {
                self.writer.sequence = packet.reply_sequence;
                return Ok(packet);
            }
            Err(ReadError::Closed | ReadError::Io(_)) => return Err(Failure::Disconnected),
            Err(ReadError::TooLarge { sequence }) => {
                let message = "Got a packet bigger than 'max_allowed_packet' bytes";
                (sequence, ErrorCode::NetPacketTooLarge, message)
            }
            Err(ReadError::OutOfOrder { sequence }) => {
                (sequence, ErrorCode::NetPacketsOutOfOrder, "Got packets out of order")
            }
        };
        self.writer.sequence = sequence;
        Err(Failure::Fatal(SqlError::new(code, message)))
    }

    async fn send(&mut self) -> Result<(), Failure> {
        self.writer.send(LOGIN_TIMEOUT).await.map_err(|_| Failure::Disconnected)
    }

    async fn close_with(mut self, error: SqlError) {
        self.writer.packet(|out| reply::put_error(out, &error));
        if self.send().await.is_ok() && error.code == ErrorCode::NetPacketTooLarge {
            drop(self.writer);
            drop(timeout(LOGIN_TIMEOUT, self.reader.discard_rest()).await);
        }
    }
}
