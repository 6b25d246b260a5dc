//! `copra.sql.v1.Sql`, with reflection and health.

mod call;
mod convert;
mod inbox;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use copra_compute::{Result, SqlError};
use copra_proto::sql::sql_server::{Sql, SqlServer};
use copra_proto::sql::{self, ExecuteRequest};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use self::call::{Call, Responses};
use super::Frontend;
use crate::accounts::Peer;
use crate::session::MAX_ALLOWED_PACKET;

/// A client that vanishes without closing its socket loses its locks within the sum of these two.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn serve(frontend: &Arc<Frontend>, listener: TcpListener) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<SqlServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sql::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service = SqlServer::new(Service(frontend.clone()));
    let routes = Routes::new(service.max_decoding_message_size(MAX_ALLOWED_PACKET))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(SqlError::internal)?)
        .add_service(reflection().build_v1alpha().map_err(SqlError::internal)?);

    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .add_routes(routes)
        .serve_with_incoming_shutdown(incoming, frontend.stopping.cancelled())
        .await
        .map_err(SqlError::internal)
}

struct Service(Arc<Frontend>);

impl Service {
    fn open<T>(
        &self,
        request: &Request<T>,
    ) -> impl Future<Output = Result<(Call, Responses), Status>> + use<T> {
        let frontend = self.0.clone();
        let authorization = request.metadata().get("authorization").cloned();
        let ip = request.remote_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |addr| addr.ip());
        let peer = Peer { ip: ip.to_canonical(), tls: false };
        async move {
            let authorization = authorization.as_ref().map(|header| header.as_bytes());
            Call::open(frontend, authorization, peer).await.map_err(|error| convert::status(&error))
        }
    }
}

#[async_trait]
impl Sql for Service {
    type ExecuteStream = Responses;
    type SessionStream = Responses;

    async fn execute(
        &self,
        request: Request<ExecuteRequest>,
    ) -> Result<Response<Responses>, Status> {
        let (call, responses) = self.open(&request).await?;
        tokio::spawn(call.execute(request.into_inner()));
        Ok(Response::new(responses))
    }

    async fn session(
        &self,
        requests: Request<Streaming<ExecuteRequest>>,
    ) -> Result<Response<Responses>, Status> {
        let (call, responses) = self.open(&requests).await?;
        tokio::spawn(call.converse(requests.into_inner()));
        Ok(Response::new(responses))
    }
}
