//! An accepted connection, which closes if nobody puts it to use.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep};
use tonic::transport::server::Connected;

/// A connection that has been used is closed after a whole one of these without use.
const IDLE_PERIOD: Duration = Duration::from_secs(3600);

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// What is known of the other end of a connection.
#[derive(Clone, Debug)]
pub struct Origin {
    pub ip: IpAddr,
    pub tls: bool,
    /// It showed a certificate from the cluster's authority.
    pub certified: bool,
    usage: Arc<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    in_progress: AtomicUsize,
    recent: AtomicBool,
}

/// Keeps a connection open.
pub struct Busy(Arc<Usage>);

impl Origin {
    pub(super) fn new(ip: IpAddr, tls: bool, certified: bool) -> Self {
        Self { ip, tls, certified, usage: Arc::default() }
    }

    /// For the work of a client that has logged in.
    pub fn busy(&self) -> Busy {
        self.usage.in_progress.fetch_add(1, Relaxed);
        Busy(self.usage.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.recent.store(true, Relaxed);
        self.0.in_progress.fetch_sub(1, Relaxed);
    }
}

pub struct Stream {
    io: Box<dyn Io>,
    pub origin: Origin,
    /// Of what is still to be read, after any decryption. It tells the protocol.
    pub(crate) first_byte: u8,
    next_check: Option<Pin<Box<Sleep>>>,
    _place: OwnedSemaphorePermit,
}

impl Stream {
    /// Reads and writes fail after `unused_for`, unless [`Origin::busy`] has been called.
    pub(super) fn new(
        io: Box<dyn Io>,
        origin: Origin,
        first_byte: u8,
        unused_for: Option<Duration>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        let next_check = unused_for.map(|time| Box::pin(sleep(time)));
        Self { io, origin, first_byte, next_check, _place: place }
    }

    fn while_used(&mut self, context: &mut Context) -> io::Result<Pin<&mut dyn Io>> {
        while let Some(timer) = &mut self.next_check
            && timer.as_mut().poll(context).is_ready()
        {
            let Usage { in_progress, recent } = &*self.origin.usage;
            if in_progress.load(Relaxed) == 0 && !recent.swap(false, Relaxed) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            timer.as_mut().reset(Instant::now() + IDLE_PERIOD);
        }
        Ok(Pin::new(&mut *self.io))
    }
}

impl Connected for Stream {
    type ConnectInfo = Origin;

    fn connect_info(&self) -> Origin {
        self.origin.clone()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.while_used(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.while_used(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.while_used(context)?.poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.while_used(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.while_used(context)?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::sync::Semaphore;

    use super::*;

    /// How long a silent connection lasts if it is busy for its first `busy_for`.
    async fn lifetime(busy_for: Option<Duration>) -> Duration {
        let (near, _far) = tokio::io::duplex(1);
        let origin = Origin::new([127, 0, 0, 1].into(), false, false);
        if let Some(time) = busy_for {
            let busy = origin.busy();
            tokio::spawn(async move {
                sleep(time).await;
                drop(busy);
            });
        }
        let place = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let mut stream =
            Stream::new(Box::new(near), origin, 0, Some(Duration::from_secs(60)), place);
        let started = Instant::now();
        assert_eq!(stream.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        started.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_lasts_only_while_it_is_used() {
        assert_eq!(lifetime(None).await.as_secs(), 60);
        let busy = 5 * IDLE_PERIOD;
        let idle = lifetime(Some(busy)).await - busy;
        assert!((IDLE_PERIOD..=2 * IDLE_PERIOD).contains(&idle), "{idle:?}");
    }
}
