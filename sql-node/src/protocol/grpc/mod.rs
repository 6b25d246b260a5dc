//! `copra.sql.v1.Sql`, with reflection and health.

mod backup;
mod call;
mod convert;
mod entrance;
mod inbox;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use copra_compute::{Result, SqlError};
use copra_proto::sql::sql_server::{Sql, SqlServer};
use copra_proto::sql::{self, BackupPart, BackupRequest, ExecuteRequest, Restored};
use copra_proto::transport::{self, Port};
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use self::call::Responses;
use self::entrance::{Entrance, Opened};
use super::Frontend;
use crate::session::MAX_ALLOWED_PACKET;

/// A client that vanishes without closing its socket loses its locks within the sum of these two.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// For health and reflection, which need no login.
const MAX_ANONYMOUS_MESSAGE_BYTES: usize = 4 << 10;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
/// Connections beyond `max_connections`, so that a client of a full node can be told why.
const SPARE_CONNECTIONS: usize = 256;

pub(super) async fn serve(frontend: &Arc<Frontend>, listener: TcpListener) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<Entrance>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sql::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let methods = SqlServer::new(Methods).max_decoding_message_size(MAX_ALLOWED_PACKET);
    let v1 = reflection().build_v1().map_err(SqlError::internal)?;
    let v1alpha = reflection().build_v1alpha().map_err(SqlError::internal)?;
    let routes = Routes::new(Entrance { frontend: frontend.clone(), methods })
        .add_service(health.max_decoding_message_size(MAX_ANONYMOUS_MESSAGE_BYTES))
        .add_service(v1.max_decoding_message_size(MAX_ANONYMOUS_MESSAGE_BYTES))
        .add_service(v1alpha.max_decoding_message_size(MAX_ANONYMOUS_MESSAGE_BYTES));

    let connections = frontend.max_connections as usize + SPARE_CONNECTIONS;
    let incoming = transport::accept(listener, Port::Grpc, &frontend.security, connections);
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .add_routes(routes)
        .serve_with_incoming_shutdown(incoming, frontend.stopping.cancelled())
        .await
        .map_err(SqlError::internal)
}

struct Methods;

#[async_trait]
impl Sql for Methods {
    type ExecuteStream = Responses;
    type SessionStream = Responses;
    type BackupStream = ReceiverStream<Result<BackupPart, Status>>;
    type RestoreStream = ReceiverStream<Result<Restored, Status>>;

    async fn backup(
        &self,
        request: Request<BackupRequest>,
    ) -> Result<Response<Self::BackupStream>, Status> {
        Ok(Response::new(backup::backup(Opened::take(&request)?)))
    }

    async fn restore(
        &self,
        parts: Request<Streaming<BackupPart>>,
    ) -> Result<Response<Self::RestoreStream>, Status> {
        Ok(Response::new(backup::restore(Opened::take(&parts)?, parts.into_inner())))
    }

    async fn execute(
        &self,
        request: Request<ExecuteRequest>,
    ) -> Result<Response<Responses>, Status> {
        let Opened { call, responses, busy } = Opened::take(&request)?;
        tokio::spawn(call.execute(request.into_inner()).map(move |()| drop(busy)));
        Ok(Response::new(responses))
    }

    async fn session(
        &self,
        requests: Request<Streaming<ExecuteRequest>>,
    ) -> Result<Response<Responses>, Status> {
        let Opened { call, responses, busy } = Opened::take(&requests)?;
        tokio::spawn(call.converse(requests.into_inner()).map(move |()| drop(busy)));
        Ok(Response::new(responses))
    }
}
