//! The two ways in: MySQL's wire protocol and the public gRPC service. Both only translate
//! between their clients and a [`Session`](crate::session::Session).

mod grpc;
mod inspector;
mod mysql;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use copra_compute::{Cell, ColumnView, DataType, ErrorCode, Result, SqlError, Value};
use copra_proto::transport::Security;
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

pub use self::inspector::{Inspector, TableKeys};
use crate::SqlNode;
use crate::accounts::{Gate, Identity, Peer, Privileges, ROOT, Secret};
use crate::catalog::Catalog;
use crate::observe::Observer;
use crate::session::{Chunk, KillHandle};

/// What a SQL node's clients share, whichever protocol they speak.
pub struct Frontend {
    node: SqlNode,
    security: Security,
    gate: Gate,
    password_key: OnceCell<Arc<mysql::PasswordKey>>,
    max_connections: u32,
    /// A permit for each client that may still connect.
    vacancies: Arc<Semaphore>,
    started: Instant,
    requests: AtomicU64,
    failed_requests: AtomicU64,
    stopping: CancellationToken,
}

/// Counts since the node started.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub uptime: Duration,
    pub open_connections: usize,
    pub max_connections: u32,
    pub requests: u64,
    pub failed_requests: u64,
}

impl Frontend {
    pub fn new(node: SqlNode, max_connections: u32, security: Security) -> Arc<Frontend> {
        Arc::new(Frontend {
            security,
            gate: Gate::new(node.clone()),
            password_key: OnceCell::new(),
            node,
            max_connections,
            vacancies: Arc::new(Semaphore::new(max_connections as usize)),
            started: Instant::now(),
            requests: AtomicU64::new(0),
            failed_requests: AtomicU64::new(0),
            stopping: CancellationToken::new(),
        })
    }

    /// Serves both protocols until [`Frontend::drain`] is called and their clients have left.
    pub async fn serve(self: Arc<Self>, mysql: TcpListener, grpc: TcpListener) -> Result<()> {
        let port = mysql.local_addr().map_err(SqlError::internal)?.port();
        let tls_versions = if self.security.tls.is_some() { "TLSv1.2,TLSv1.3" } else { "" };
        let flags: [(_, Value); 4] = [
            ("max_connections", u64::from(self.max_connections).into()),
            ("port", u64::from(port).into()),
            ("require_secure_transport", (!self.security.insecure).into()),
            ("tls_version", tls_versions.into()),
        ];
        self.node.flags().get_or_init(|| flags.into());
        let ((), served) = tokio::join!(mysql::serve(&self, mysql), grpc::serve(&self, grpc));
        served
    }

    /// Takes no more clients, ends each session once it is outside a statement and a
    /// transaction, and returns when none is left.
    pub async fn drain(&self) {
        self.stopping.cancel();
        drop(self.vacancies.acquire_many(self.max_connections).await);
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            uptime: self.started.elapsed(),
            open_connections: self.max_connections as usize - self.vacancies.available_permits(),
            max_connections: self.max_connections,
            requests: self.requests.load(Ordering::Relaxed),
            failed_requests: self.failed_requests.load(Ordering::Relaxed),
        }
    }

    pub fn observer(&self) -> &Observer {
        self.node.observer()
    }

    pub async fn reaches_coordinator(&self) -> bool {
        self.node.kv().timestamp().await.is_ok()
    }

    /// Checks a request for the metrics, which take PROCESS. It goes by the node's copy of the
    /// accounts, because metrics matter most when the cluster does not answer.
    pub async fn authorize_monitor(&self, authorization: Option<&[u8]>, peer: Peer) -> Result<()> {
        let catalog = self.node.catalog().cached();
        let identity = self.identify_in(&catalog, authorization, peer).await?;
        identity.rights(&catalog).require_global(Privileges::PROCESS)
    }

    async fn identify(&self, authorization: Option<&[u8]>, peer: Peer) -> Result<Identity> {
        self.identify_in(&self.node.catalog().latest().await?, authorization, peer).await
    }

    /// Logs in by the value of an HTTP `authorization` header. Having none is to be `root` with no
    /// password.
    async fn identify_in(
        &self,
        catalog: &Catalog,
        authorization: Option<&[u8]>,
        peer: Peer,
    ) -> Result<Identity> {
        self.require_secure(peer)?;
        let (user, password) = match authorization {
            None => (ROOT.to_owned(), Secret::default()),
            Some(header) => basic_credentials(header).ok_or_else(|| {
                let message =
                    "Access denied: expected 'authorization: Basic BASE64(USER:PASSWORD)'";
                SqlError::new(ErrorCode::AccessDenied, message)
            })?,
        };
        self.gate.attempt(catalog, &user, peer).by_password(&self.gate, password).await
    }

    fn require_secure(&self, peer: Peer) -> Result<()> {
        if self.security.admits(peer.ip, peer.tls) {
            return Ok(());
        }
        let message =
            "Connections using insecure transport are prohibited beyond loopback: use TLS";
        Err(SqlError::new(ErrorCode::SecureTransportRequired, message))
    }

    fn admit(&self) -> Result<OwnedSemaphorePermit> {
        if self.stopping.is_cancelled() {
            return Err(shutting_down());
        }
        let permit = self.vacancies.clone().try_acquire_owned();
        permit.map_err(|_| SqlError::new(ErrorCode::ConCount, "Too many connections"))
    }

    fn count_request(&self, failed: bool) {
        self.requests.fetch_add(1, Ordering::Relaxed);
        if failed {
            self.failed_requests.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn basic_credentials(header: &[u8]) -> Option<(String, Secret)> {
    let (scheme, encoded) = str::from_utf8(header).ok()?.split_once(' ')?;
    let text = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = memchr::memchr(b':', &text).filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((String::from_utf8_lossy(&text[..colon]).into_owned(), Secret(text[colon + 1..].to_vec())))
}

fn shutting_down() -> SqlError {
    SqlError::new(ErrorCode::ServerShutdown, "Server shutdown in progress")
}

/// Why a request did not get its whole answer.
enum Failure {
    /// The client is told, and the session goes on.
    Statement(SqlError),
    /// The client is told, and the session ends.
    Fatal(SqlError),
    /// There is nobody left to tell.
    Disconnected,
}

impl From<SqlError> for Failure {
    fn from(error: SqlError) -> Self {
        Failure::Statement(error)
    }
}

/// Runs a request, which is interrupted if the client goes and costs only its session if it panics.
///
/// An interrupted request is still awaited, so that a commit or a schema change is never
/// abandoned halfway.
async fn supervise(
    request: impl Future<Output = Result<(), Failure>>,
    client_gone: impl Future<Output = ()>,
    session: &KillHandle,
) -> Result<(), Failure> {
    let mut request = std::pin::pin!(AssertUnwindSafe(request).catch_unwind());
    tokio::select! {
        biased;
        result = &mut request => result.unwrap_or_else(|_| {
            let message = "the statement hit a bug, which the server's log shows; the session has ended";
            Err(Failure::Fatal(SqlError::internal(message)))
        }),
        () = client_gone => {
            session.kill();
            drop(request.await);
            Err(Failure::Disconnected)
        }
    }
}

/// Reads either form of a [`Chunk`] cell by cell, without copying.
enum Cells<'a> {
    Columns { columns: Vec<ColumnView<'a>>, rows: usize },
    Rows(&'a [Vec<Value>]),
}

impl<'a> Cells<'a> {
    fn of(chunk: &'a Chunk) -> Cells<'a> {
        match chunk {
            Chunk::Batch(batch) => Cells::Columns {
                columns: batch.columns().iter().map(|array| ColumnView::new(array)).collect(),
                rows: batch.num_rows(),
            },
            Chunk::Rows(rows) => Cells::Rows(rows),
        }
    }

    fn row_count(&self) -> usize {
        match self {
            Cells::Columns { rows, .. } => *rows,
            Cells::Rows(rows) => rows.len(),
        }
    }

    #[inline]
    fn get(&self, row: usize, column: usize, ty: &DataType) -> Cell<'a> {
        match self {
            Cells::Columns { columns, .. } => columns[column].cell(row),
            Cells::Rows(rows) => rows[row][column].cell(ty.physical()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn a_panic_ends_only_its_own_session() {
        let request = async { panic!("a planted bug") };
        let result = supervise(request, pending(), &KillHandle::default()).await;
        assert!(matches!(result, Err(Failure::Fatal(error)) if error.code == ErrorCode::Internal));
    }

    #[tokio::test]
    async fn a_request_whose_client_has_gone_is_interrupted_but_finishes() {
        let (session, mut finished) = (KillHandle::default(), false);
        let request = async {
            session.killed().await;
            finished = true;
            Ok(())
        };
        let result = supervise(request, ready(()), &session).await;
        assert!(finished && matches!(result, Err(Failure::Disconnected)));
    }
}
