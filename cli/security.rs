//! The servers' flags for TLS and for the first root password.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::FalseyValueParser;
use copra_proto::transport::{Security, Tls};
use copra_sql_node::accounts::Secret;

pub const ROOT_PASSWORD_VARIABLE: &str = "COPRA_ROOT_PASSWORD";

#[derive(Args, Clone, Default)]
pub struct SecurityArgs {
    /// Use TLS, with the certificates that `copra certs` wrote here
    #[arg(long, env = "COPRA_CERTS_DIR", value_name = "DIR")]
    pub certs_dir: Option<PathBuf>,
    /// Allow connections without TLS from beyond loopback. Anyone who can reach an internal port
    /// that has no TLS can read and change all data
    #[arg(long, env = "COPRA_INSECURE", value_parser = FalseyValueParser::new())]
    pub insecure: bool,
}

impl SecurityArgs {
    /// Also makes this process show its certificate to the nodes that it calls.
    pub fn load(&self) -> Result<Security> {
        let tls = self.certs_dir.as_deref().map(Tls::load).transpose()?.map(Arc::new);
        if let Some(tls) = &tls {
            copra_proto::remote::dial_with(tls);
        }
        Ok(Security { tls, insecure: self.insecure })
    }
}

// The default asks for no password, whatever the environment holds.
#[derive(Args, Default)]
pub struct RootPasswordArgs {
    /// If root has no password yet, give it the one in this file, or else in COPRA_ROOT_PASSWORD
    #[arg(long, env = "COPRA_ROOT_PASSWORD_FILE", value_name = "FILE")]
    root_password_file: Option<PathBuf>,
    #[arg(skip = true)]
    reads_variable: bool,
}

impl RootPasswordArgs {
    pub fn read(&self) -> Result<Option<Secret>> {
        let password = match &self.root_password_file {
            Some(path) => Some(read_password(path)?),
            None => password_variable(ROOT_PASSWORD_VARIABLE).filter(|_| self.reads_variable),
        };
        // An unset variable in a deployment's template must not leave root open unnoticed.
        ensure!(
            password.as_ref().is_none_or(|given| !given.0.is_empty()),
            "the root password is empty"
        );
        Ok(password)
    }
}

/// There is no flag that takes a password, because any user of the machine could read it.
pub fn password_variable(name: &str) -> Option<Secret> {
    std::env::var_os(name).map(|value| Secret(value.into_vec()))
}

/// The file's one line, without the byte order mark or line ending that an editor adds.
pub fn read_password(path: &Path) -> Result<Secret> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read a password from {}", path.display()))?;
    let line = text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']);
    ensure!(!line.contains(['\n', '\0']), "{} must hold one line of UTF-8", path.display());
    Ok(Secret(line.into()))
}
