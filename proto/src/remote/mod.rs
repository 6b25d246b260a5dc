//! The internal services between processes: [`TcpNetwork`] and [`TcpRaftTransport`] call them, and
//! [`Services`] serves them.
//!
//! One port speaks two protocols. Small and frequent messages go over [links](wire). Long cop tasks
//! and snapshots need flow control, and go over gRPC.

mod client;
mod dial;
mod link;
mod raft;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use self::client::TcpNetwork;
pub use self::dial::dial_with;
pub use self::raft::TcpRaftTransport;
pub use self::server::Services;

/// Above the largest cop page or call that we send.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Cop streams that a slow client has stalled must not use up the window that others need.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
