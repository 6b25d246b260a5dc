//! `/health` and `/metrics`.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use copra_sql_node::protocol::Frontend;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::args::HttpPort;
use crate::listeners::Listener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What a server tells its HTTP port.
pub struct Monitor {
    pub addr: SocketAddr,
    command: &'static str,
    started: Instant,
    ready: AtomicBool,
    frontend: OnceLock<Arc<Frontend>>,
}

impl Monitor {
    /// Answers from now on, though not with health until [`Monitor::set_ready`].
    pub async fn start(command: &'static str, port: &HttpPort) -> Result<Arc<Monitor>> {
        let listener = Listener::bind(&port.http_addr, "--http-addr").await?;
        let monitor = Arc::new(Monitor {
            addr: listener.addr,
            command,
            started: Instant::now(),
            ready: AtomicBool::new(false),
            frontend: OnceLock::new(),
        });
        let routes = Router::new().route("/health", get(health)).route("/metrics", get(metrics));
        tokio::spawn(
            axum::serve(listener.socket, routes.with_state(monitor.clone())).into_future(),
        );
        Ok(monitor)
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
        tracing::info!("{} is {}", self.command, if ready { "ready" } else { "stopping" });
    }

    pub fn watch(&self, frontend: &Arc<Frontend>) {
        self.frontend.get_or_init(|| frontend.clone());
    }

    fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("copra");
        let build = Info::new([("command", self.command), ("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "What this process runs", build);
        let ready = ConstGauge::new(i64::from(self.ready.load(Ordering::Relaxed)));
        registry.register("ready", "Whether it has joined its cluster and is not stopping", ready);
        let uptime = ConstGauge::new(self.started.elapsed().as_secs_f64());
        registry.register("uptime_seconds", "Time since it started", uptime);
        if let Some(sql) = self.frontend.get().map(|frontend| frontend.statistics()) {
            let connections = ConstGauge::new(sql.open_connections as i64);
            registry.register("sql_connections", "Open client sessions", connections);
            registry.register(
                "sql_requests",
                "Requests to run SQL",
                ConstCounter::new(sql.requests),
            );
            let failed = ConstCounter::new(sql.failed_requests);
            registry.register("sql_failed_requests", "Requests that ended in an error", failed);
        }
        let mut body = String::new();
        text::encode(&mut body, &registry)?;
        Ok(body)
    }
}

async fn health(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    match monitor.ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> Result<impl IntoResponse, StatusCode> {
    let body = monitor.encode_metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], body))
}
