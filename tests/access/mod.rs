//! Accounts, privileges and TLS.

mod accounts;
mod dashboard;
mod login;
mod statements;
mod tls;
mod views;

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::{Command, Output};

use mysql::Conn;

use crate::support::{Client, PATIENCE, copra, error_code};

/// A connection with no database, or the number of the error that refused it.
fn log_in(addr: SocketAddr, user: &str, password: &str) -> Result<Client, u16> {
    let options = Client::options(addr).prefer_socket(false).read_timeout(Some(PATIENCE));
    match Conn::new(options.user(Some(user)).pass(Some(password))) {
        Ok(conn) => Ok(Client { conn }),
        Err(error) => Err(error_code(&error).unwrap_or_else(|| panic!("{error}"))),
    }
}

fn shell(grpc: SocketAddr, user: &str, password: &str, sql: &str) -> Command {
    let mut command = copra();
    command.args(["sql", "--addr", &grpc.to_string(), "--user", user, "-e", sql]);
    command.env("COPRA_PASSWORD", password);
    command
}

/// What a command printed, or if it failed, its message.
fn outcome(command: &mut Command) -> Result<String, String> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

/// The status of an HTTP request. `headers` are whole lines.
fn http_status(mut socket: impl Read + Write, path: &str, headers: &str) -> u16 {
    write!(socket, "GET {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n").unwrap();
    let mut start = [0; 12];
    socket.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}
