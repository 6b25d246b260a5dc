//! The one line that a server prints on standard output, for scripts to read its addresses from:
//!
//! ```text
//! copra serve listening: mysql=127.0.0.1:4000 grpc=127.0.0.1:4001 http=127.0.0.1:38291
//! ```

use std::io::Write;
use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

pub struct Announcement {
    pub command: String,
    pub addrs: Vec<(String, SocketAddr)>,
}

impl Announcement {
    pub fn new(command: &str, addrs: &[(&str, SocketAddr)]) -> Announcement {
        let addrs = addrs.iter().map(|&(name, addr)| (name.to_owned(), addr)).collect();
        Announcement { command: command.to_owned(), addrs }
    }

    pub fn print(&self) {
        let addrs: String =
            self.addrs.iter().map(|(name, addr)| format!(" {name}={addr}")).collect();
        // A server whose standard output is closed should still serve.
        let _ = writeln!(std::io::stdout(), "copra {} listening:{addrs}", self.command);
    }

    pub fn addr(&self, name: &str) -> Result<String> {
        let found = self.addrs.iter().find(|(candidate, _)| candidate == name);
        Ok(found.with_context(|| format!("{} has no {name} address", self.command))?.1.to_string())
    }
}

impl FromStr for Announcement {
    type Err = Error;

    fn from_str(line: &str) -> Result<Announcement> {
        let command = line.split(' ').nth(1).context("a server announced nothing")?.to_owned();
        let pairs = line.split(' ').filter_map(|word| word.split_once('='));
        let addrs = pairs.map(|(name, addr)| Ok((name.to_owned(), addr.parse()?)));
        Ok(Announcement { command, addrs: addrs.collect::<Result<_>>()? })
    }
}
