//! The dashboard of a node that runs SQL: a page, built into the binary, and the JSON that it draws.
//!
//! The page holds no data and is open to anyone. Everything under `/api` passes [`guard`].

mod activity;
mod cluster;
mod guard;
mod statements;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use copra_compute::{ErrorCode, SqlError};
use copra_sql_node::protocol::{Frontend, Inspector};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::activity::History;

/// An HTTP connection lasts ten seconds, and must have time left to say that the cluster is silent.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 1 << 20;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/assets/activity.js", SCRIPT, include_str!("page/activity.js")),
    ("/assets/api.js", SCRIPT, include_str!("page/api.js")),
    ("/assets/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/assets/main.js", SCRIPT, include_str!("page/main.js")),
    ("/assets/nodes.js", SCRIPT, include_str!("page/nodes.js")),
    ("/assets/plan.js", SCRIPT, include_str!("page/plan.js")),
    ("/assets/regions.js", SCRIPT, include_str!("page/regions.js")),
    ("/assets/statements.js", SCRIPT, include_str!("page/statements.js")),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const PROTECTIONS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Default)]
pub struct Dashboard {
    /// Empty until the node has joined its cluster.
    frontend: OnceLock<Arc<Frontend>>,
    history: History,
    /// A large cluster's map takes tens of megabytes to make, so one is made at a time.
    mapping: Mutex<()>,
}

/// What [`guard`] hands to each route.
type Account = Extension<Arc<Inspector>>;

impl Dashboard {
    pub fn routes(self: &Arc<Self>) -> Router {
        let mut routes = Router::new()
            .route("/api/session", get(session))
            .route("/api/cluster", get(cluster::nodes))
            .route("/api/regions", get(cluster::regions))
            .route("/api/activity/{seconds}", get(activity::series))
            .route("/api/statements/{order}", get(statements::top))
            .route("/api/slow-queries", get(statements::slow_queries))
            .route("/api/slow-queries/{id}", get(statements::slow_query))
            .route("/api/explain", post(statements::explain))
            .route_layer(from_fn_with_state(self.clone(), guard::admit))
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES));
        for (path, content_type, text) in FILES {
            let file = ([(header::CONTENT_TYPE, content_type)], text);
            routes = routes.route(path, get(move || std::future::ready(file.clone())));
        }
        routes.layer(map_response(protect)).with_state(self.clone())
    }

    pub fn watch(self: &Arc<Self>, frontend: &Arc<Frontend>) {
        if self.frontend.set(frontend.clone()).is_ok() {
            let (dashboard, frontend) = (self.clone(), frontend.clone());
            tokio::spawn(async move { dashboard.history.follow(frontend.observer()).await });
        }
    }
}

/// Where a browser on this machine finds the dashboard of the HTTP port at `addr`.
pub fn url(mut addr: SocketAddr, has_tls: bool) -> String {
    if addr.ip().is_unspecified() {
        addr.set_ip(match addr {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let scheme = if has_tls && !addr.ip().is_loopback() { "https" } else { "http" };
    format!("{scheme}://{addr}/")
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in PROTECTIONS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

async fn session(Extension(inspector): Account) -> Json<Value> {
    Json(json!({ "account": inspector.account(), "databases": inspector.databases() }))
}

async fn in_time<T>(call: impl Future<Output = Result<T, SqlError>>) -> Result<T, Failure> {
    match tokio::time::timeout(CLUSTER_PATIENCE, call).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "It gave no answer in time; a majority of the coordinators may be down.",
        )),
    }
}

struct Failure {
    status: StatusCode,
    /// MySQL's number, for an error that has one.
    code: Option<u16>,
    message: String,
}

impl Failure {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, code: None, message: message.into() }
    }
}

impl From<SqlError> for Failure {
    fn from(error: SqlError) -> Self {
        let status = match error.code {
            ErrorCode::Unavailable | ErrorCode::ServerShutdown | ErrorCode::ConCount => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            ErrorCode::Internal | ErrorCode::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, code: Some(error.number()), message: error.message }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, r#"Basic realm="Copra", charset="UTF-8""#)]);
        let body = json!({ "code": self.code, "message": self.message });
        (self.status, challenge, Json(body)).into_response()
    }
}
