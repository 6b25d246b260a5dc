//! `/live`, `/health` and `/ready`, which answer anyone, and `/metrics`, which does not.

use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::IncomingStream;
use copra_compute::ErrorCode;
use copra_proto::transport::{self, Origin, Port, Security, Stream};
use copra_sql_node::accounts::Peer;
use copra_sql_node::protocol::Frontend;
use futures::StreamExt;
use prometheus_client::metrics::info::Info;
use tokio_stream::wrappers::ReceiverStream;

use crate::args::HttpPort;
use crate::dashboard::{self, Dashboard};
use crate::listeners::Listener;
use crate::metrics::Page;
use crate::roles::Roles;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_CONNECTIONS: usize = 256;

/// What a server tells its HTTP port.
pub struct Monitor {
    pub addr: SocketAddr,
    pub roles: Roles,
    command: &'static str,
    security: Security,
    started: Instant,
    serving: AtomicBool,
    stopping: AtomicBool,
    frontend: OnceLock<Arc<Frontend>>,
    /// Only a node that runs SQL knows the accounts that guard it.
    dashboard: Option<Arc<Dashboard>>,
}

impl Monitor {
    /// Answers from now on, though not with health until [`Monitor::set_ready`].
    pub async fn start(
        command: &'static str,
        port: &HttpPort,
        security: &Security,
    ) -> Result<Arc<Monitor>> {
        let listener = Listener::bind(&port.http_addr, "--http-addr", security).await?;
        let monitor = Arc::new(Monitor {
            addr: listener.addr,
            command,
            security: security.clone(),
            started: Instant::now(),
            roles: Roles::default(),
            serving: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            frontend: OnceLock::new(),
            dashboard: matches!(command, "serve" | "sql-node").then(Arc::default),
        });
        let routes = Router::new()
            .route("/live", get(async || "ok\n"))
            .route("/health", get(health))
            .route("/ready", get(ready))
            .route("/metrics", get(metrics));
        let dashboard = monitor.dashboard.as_ref().map(Dashboard::routes).unwrap_or_default();
        let routes = routes.with_state(monitor.clone()).merge(dashboard);
        let routes = routes.layer(map_response(close_connection));
        let streams = transport::accept(listener.socket, Port::Http, security, MAX_CONNECTIONS);
        let service = routes.into_make_service_with_connect_info::<Visitor>();
        tokio::spawn(axum::serve(Streams(streams), service).into_future());
        Ok(monitor)
    }

    pub fn set_ready(&self, ready: bool) {
        self.stopping.store(!ready, Ordering::Relaxed);
        self.serving.store(ready, Ordering::Relaxed);
        tracing::info!("{} is {}", self.command, if ready { "ready" } else { "stopping" });
    }

    pub fn watch(&self, frontend: &Arc<Frontend>) {
        self.frontend.get_or_init(|| frontend.clone());
        if let Some(dashboard) = &self.dashboard {
            dashboard.watch(frontend);
            let url = dashboard::url(self.addr, self.security.tls.is_some());
            tracing::info!("the dashboard is at {url}");
        }
    }

    /// A node that runs no SQL knows no accounts, and so goes by address or certificate alone.
    async fn refusal(&self, origin: &Origin, headers: &HeaderMap) -> Option<Response> {
        let forbidden =
            |reason: &str| (StatusCode::FORBIDDEN, format!("{reason}\n")).into_response();
        if origin.certified {
            return None;
        }
        let Some(frontend) = self.frontend.get() else {
            let is_open = self.security.admits(origin.ip, false);
            return (!is_open).then(|| forbidden("this takes the cluster's client certificate"));
        };
        let authorization = headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
        let peer = Peer { ip: origin.ip, tls: origin.tls };
        let error = frontend.authorize_monitor(authorization, peer).await.err()?;
        if error.code != ErrorCode::AccessDenied {
            return Some(forbidden(&error.message));
        }
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Copra", charset="UTF-8""#)];
        Some((StatusCode::UNAUTHORIZED, challenge, format!("{}\n", error.message)).into_response())
    }

    fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut page = Page::default();
        let build = Info::new([("command", self.command), ("version", env!("CARGO_PKG_VERSION"))]);
        page.add("copra_build", "What this process runs", build);
        let ready = i64::from(self.is_serving());
        page.gauge("copra_ready", "Whether it has joined its cluster and is not stopping", ready);
        let uptime = self.started.elapsed().as_secs_f64();
        page.gauge("copra_uptime_seconds", "Time since it started", uptime);
        page.add_process();
        if let Some(frontend) = self.frontend.get() {
            page.add_sql(frontend);
        }
        self.roles.add_metrics(&mut page);
        page.encode()
    }

    fn is_serving(&self) -> bool {
        self.serving.load(Ordering::Relaxed)
    }

    /// Why it should not be given work now.
    async fn obstacles(&self) -> Vec<String> {
        let phase = match self.command {
            _ if self.stopping.load(Ordering::Relaxed) => "it is stopping",
            _ if self.is_serving() => {
                return self.roles.obstacles(self.frontend.get().map(Arc::as_ref)).await;
            }
            "kv-node" => "it is opening its data, or waiting for a coordinator",
            "sql-node" => "it is waiting for a coordinator, or for the KV nodes with the catalog",
            _ => "it is opening its data",
        };
        vec![phase.to_owned()]
    }
}

async fn ready(State(monitor): State<Arc<Monitor>>) -> (StatusCode, String) {
    match &monitor.obstacles().await[..] {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        obstacles => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
    }
}

async fn health(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    match monitor.is_serving() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn metrics(
    State(monitor): State<Arc<Monitor>>,
    ConnectInfo(Visitor(origin)): ConnectInfo<Visitor>,
    headers: HeaderMap,
) -> Response {
    if let Some(refusal) = monitor.refusal(&origin, &headers).await {
        return refusal;
    }
    match monitor.encode_metrics() {
        Ok(body) => ([(header::CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// A connection has only a few seconds, so none is kept for a second request.
async fn close_connection(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

struct Streams(ReceiverStream<Result<Stream, Infallible>>);

#[derive(Clone)]
pub struct Visitor(pub Origin);

impl axum::serve::Listener for Streams {
    type Io = Stream;
    type Addr = ();

    async fn accept(&mut self) -> (Stream, ()) {
        match self.0.next().await {
            Some(Ok(stream)) => (stream, ()),
            // The runtime is shutting down.
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Connected<IncomingStream<'_, Streams>> for Visitor {
    fn connect_info(incoming: IncomingStream<'_, Streams>) -> Self {
        Visitor(incoming.io().origin.clone())
    }
}
