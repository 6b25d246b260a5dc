//! The two client protocols, through drivers and byte by byte.

mod driver;
mod grpc;
mod http2;
mod limits;
mod packets;
pub mod wire;

#[path = "../../examples/client.rs"]
pub mod example;
