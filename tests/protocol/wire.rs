//! A MySQL client that sends whatever bytes it is given.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::{Cluster, PATIENCE};

/// Protocol 4.1 with a database, files, secure connection and plugins, but one statement at a time.
const CAPABILITIES: u32 = 1 << 3 | 1 << 7 | 1 << 9 | 1 << 15 | 1 << 19;
const SSL: u32 = 1 << 11;
pub const AUTOCOMMIT: u8 = 2;

pub struct Wire<S = TcpStream> {
    pub socket: S,
    pub connection_id: u32,
    pub last_sequence: u8,
}

impl Wire {
    pub fn greeted(addr: SocketAddr) -> Wire {
        let socket = TcpStream::connect(addr).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut wire = Wire { socket, connection_id: 0, last_sequence: 0 };
        let greeting = wire.read().unwrap();
        assert!(greeting.starts_with(b"\x0a8.4."));
        let id = &greeting[greeting.iter().position(|&byte| byte == 0).unwrap() + 1..][..4];
        Wire { connection_id: u32::from_le_bytes(id.try_into().unwrap()), ..wire }
    }

    pub fn logged_in(cluster: &Cluster) -> Wire {
        let mut wire = Wire::greeted(cluster.mysql_addr(0));
        wire.write(1, &login("caching_sha2_password"));
        assert_eq!(wire.read().unwrap(), ok(AUTOCOMMIT));
        wire
    }

    /// Asks for TLS, and goes on over what `wrap` makes of the socket.
    pub fn encrypted<S>(mut self, wrap: impl FnOnce(TcpStream) -> S) -> Wire<S> {
        self.write(1, &header(CAPABILITIES | SSL));
        Wire { socket: wrap(self.socket), connection_id: self.connection_id, last_sequence: 0 }
    }
}

impl<S: Read + Write> Wire<S> {
    /// A server that has hung up shows in the next read.
    pub fn write(&mut self, sequence: u8, payload: &[u8]) {
        let _ = self.socket.write_all(&frame(sequence, payload));
    }

    /// `None` once the server has hung up.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        let mut header = [0; 4];
        if let Err(error) = self.socket.read_exact(&mut header) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the server is silent");
            return None;
        }
        let mut payload = vec![0; u32::from_le_bytes(header) as usize & 0xFF_FFFF];
        self.socket.read_exact(&mut payload).unwrap();
        self.last_sequence = header[3];
        Some(payload)
    }

    /// Sends a command and returns the first packet of its reply.
    pub fn ask(&mut self, command: &[u8]) -> Vec<u8> {
        self.write(0, command);
        self.read().unwrap()
    }

    pub fn read_to_eof(&mut self) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.read().filter(|packet| packet[0] != 0xFE)).collect()
    }
}

pub fn frame(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..3], &[sequence], payload].concat()
}

fn header(capabilities: u32) -> Vec<u8> {
    [&capabilities.to_le_bytes()[..], &[0, 0, 0, 1, 45], &[0; 23]].concat()
}

pub fn login(plugin: &str) -> Vec<u8> {
    login_as("root", b"", plugin)
}

pub fn login_as(user: &str, scramble: &[u8], plugin: &str) -> Vec<u8> {
    let proof = [&[scramble.len() as u8][..], scramble].concat();
    [&header(CAPABILITIES)[..], user.as_bytes(), b"\0", &proof, b"test\0", plugin.as_bytes(), b"\0"]
        .concat()
}

pub fn ok(status: u8) -> Vec<u8> {
    vec![0, 0, 0, status, 0, 0, 0]
}

pub fn error_number(packet: &[u8]) -> Option<u16> {
    (packet.first() == Some(&0xFF)).then(|| u16::from_le_bytes([packet[1], packet[2]]))
}
