//! Builds `shim.c` and preloads it into a cluster's processes. Linux only.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Cluster, Node};

/// Must outlive the cluster's processes.
pub struct Shim {
    dir: TempDir,
}

impl Shim {
    /// Takes effect as the nodes start. `None` on a system that cannot preload it.
    pub fn install(cluster: &Cluster) -> Option<Self> {
        if !cfg!(target_os = "linux") {
            println!("partitions and clock jumps need Linux, and are skipped");
            return None;
        }
        // The system's temporary directory may forbid running code.
        fs::create_dir_all(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let shim = Self { dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap() };
        let (source, library) = (shim.dir.path().join("shim.c"), shim.dir.path().join("shim.so"));
        fs::write(&source, include_str!("shim.c")).unwrap();
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(&source).arg("-ldl");
        assert!(compile.status().expect("a C compiler").success(), "{compile:?} failed");
        for node in cluster.nodes() {
            shim.set_clock(node, 0);
            cluster.set_env(node, "LD_PRELOAD", &library);
            cluster.set_env(node, "SHIM_CLOCK_FILE", shim.clock_file(node));
            cluster.set_env(node, "SHIM_SOURCE_IP", source_ip(node).to_string());
        }
        Some(shim)
    }

    /// Puts a node's wall clock this many seconds ahead of the true time, at once.
    pub fn set_clock(&self, node: Node, seconds_ahead: i64) {
        let draft = self.dir.path().join("draft");
        fs::write(&draft, seconds_ahead.to_ne_bytes()).unwrap();
        fs::rename(draft, self.clock_file(node)).unwrap();
    }

    fn clock_file(&self, node: Node) -> PathBuf {
        self.dir.path().join(format!("clock-{node:?}"))
    }
}

/// The loopback address that a node's connections come from.
pub fn source_ip(node: Node) -> Ipv4Addr {
    let (role, index) = match node {
        Node::Serve => (1, 0),
        Node::Coordinator(index) => (2, index),
        Node::Kv(index) => (3, index),
        Node::Sql(index) => (4, index),
    };
    Ipv4Addr::new(127, 0, role, index as u8 + 1)
}
