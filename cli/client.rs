//! How `copra sql` and `copra import` reach a SQL node.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use clap::Args;
use copra_proto::sql::sql_client::SqlClient;
use tonic::transport::{Channel, Endpoint};

use crate::args::{GRPC_ADDR, host_port};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Client = SqlClient<Channel>;

#[derive(Args)]
pub struct ClientArgs {
    /// The gRPC address of a SQL node
    #[arg(long, env = "COPRA_GRPC_ADDR", default_value = GRPC_ADDR, value_parser = host_port)]
    pub addr: String,
}

impl ClientArgs {
    /// For a node that this process has just started.
    pub fn at(addr: &str) -> ClientArgs {
        ClientArgs { addr: addr.to_owned() }
    }

    pub async fn connect(&self) -> Result<Client> {
        let addr = &self.addr;
        let endpoint = Endpoint::from_shared(format!("http://{addr}"))?;
        let channel =
            endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
                let cause = Error::new(error).root_cause().to_string();
                anyhow!("cannot reach {addr}, which must be a SQL node's gRPC address: {cause}")
            })?;
        Ok(SqlClient::new(channel).max_decoding_message_size(usize::MAX))
    }
}
