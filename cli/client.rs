//! How `copra sql` and `copra import` reach a SQL node and log in.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use clap::builder::FalseyValueParser;
use console::Term;
use copra_proto::sql::sql_client::SqlClient;
use copra_sql_node::accounts::{ROOT, Secret};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::args::{GRPC_ADDR, host_port};
use crate::security::{password_variable, read_password};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Client = SqlClient<InterceptedService<Channel, Authorization>>;

#[derive(Args, Default)]
pub struct ClientArgs {
    /// The gRPC address of a SQL node
    #[arg(long, env = "COPRA_GRPC_ADDR", default_value = GRPC_ADDR, value_parser = host_port)]
    pub addr: String,
    /// The account to log in as
    #[arg(short, long, env = "COPRA_USER", value_name = "NAME", default_value = ROOT)]
    user: String,
    /// Ask for the password [default: the variable COPRA_PASSWORD, or none]
    #[arg(short = 'p', long)]
    ask_password: bool,
    /// Read the password from this file
    #[arg(long, env = "COPRA_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Use TLS, and trust the authority in this file, such as the ca.crt of `copra certs`
    #[arg(long, env = "COPRA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Allow a password to go beyond loopback without TLS
    #[arg(long, env = "COPRA_INSECURE", value_parser = FalseyValueParser::new())]
    insecure: bool,
    /// False for [`ClientArgs::at`].
    #[arg(skip = true)]
    reads_variable: bool,
}

#[derive(Clone)]
pub struct Authorization(AsciiMetadataValue);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

impl ClientArgs {
    /// For a node that this process has just started.
    pub fn at(addr: &str) -> ClientArgs {
        ClientArgs { addr: addr.to_owned(), user: ROOT.to_owned(), ..ClientArgs::default() }
    }

    /// May ask at the terminal for the password. The login itself happens with each call.
    pub async fn connect(&self) -> Result<Client> {
        let authorization = self.authorization()?;
        let endpoint = self.endpoint()?.connect_timeout(CONNECT_TIMEOUT);
        let channel = endpoint.connect().await.map_err(|error| {
            let (addr, cause) = (&self.addr, Error::new(error).root_cause().to_string());
            anyhow!("cannot reach {addr}, which must be a SQL node's gRPC address: {cause}")
        })?;
        Ok(SqlClient::with_interceptor(channel, authorization)
            .max_decoding_message_size(usize::MAX))
    }

    fn host(&self) -> &str {
        self.addr.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']'])
    }

    fn authorization(&self) -> Result<Authorization> {
        ensure!(!self.user.contains(':'), "a user whose name has a colon cannot log in over gRPC");
        let password = match &self.password_file {
            _ if self.ask_password => ask_password()?,
            Some(path) => read_password(path)?,
            None => password_variable("COPRA_PASSWORD")
                .filter(|_| self.reads_variable)
                .unwrap_or_default(),
        };
        let host = self.host();
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        ensure!(
            password.0.is_empty() || self.tls_ca.is_some() || is_local || self.insecure,
            "the password would go to {host} unencrypted: give --tls-ca, or --insecure"
        );
        let credentials =
            BASE64_STANDARD.encode([self.user.as_bytes(), b":", &password.0[..]].concat());
        let mut header: AsciiMetadataValue = format!("Basic {credentials}").parse()?;
        header.set_sensitive(true);
        Ok(Authorization(header))
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let Some(path) = &self.tls_ca else {
            return Ok(Endpoint::from_shared(format!("http://{}", self.addr))?);
        };
        let authority = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} (--tls-ca)", path.display()))?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority.trim_start_matches('\u{FEFF}')))
            .domain_name(self.host())
            .timeout(CONNECT_TIMEOUT);
        Ok(Endpoint::from_shared(format!("https://{}", self.addr))?.tls_config(tls)?)
    }
}

fn ask_password() -> Result<Secret> {
    let terminal = Term::stderr();
    ensure!(
        terminal.is_term(),
        "there is no terminal to ask for a password at: use --password-file"
    );
    terminal.write_str("Password: ")?;
    Ok(Secret(terminal.read_secure_line()?.into()))
}
