//! Who may read the dashboard's data: an account with PROCESS, and never another web site.
//!
//! A browser on the node's machine is `root` with no password until root has one, so a login is not
//! enough. Another site can make that browser call us in two ways. It can name our address, and
//! then `Origin` or `Sec-Fetch-Site` gives it away. Or it can point its own DNS name at our address,
//! and then `Host` does.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use copra_compute::ErrorCode;
use copra_sql_node::accounts::Peer;
use copra_sql_node::protocol::Inspector;

use super::{Dashboard, Failure};
use crate::http::Visitor;

pub(super) async fn admit(
    State(dashboard): State<Arc<Dashboard>>,
    ConnectInfo(Visitor(origin)): ConnectInfo<Visitor>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let (mut head, body) = request.into_parts();
    check_site(&head.headers, origin.tls)
        .map_err(|reason| Failure::new(StatusCode::FORBIDDEN, reason))?;
    let frontend = dashboard.frontend.get().ok_or_else(|| {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, "This SQL node is still waiting to join it.")
    })?;

    let authorization = head.headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
    let peer = Peer { ip: origin.ip, tls: origin.tls };
    let inspector = Inspector::log_in(frontend, authorization, peer).await.map_err(|error| {
        let status = match error.code {
            ErrorCode::AccessDenied => StatusCode::UNAUTHORIZED,
            _ => StatusCode::FORBIDDEN,
        };
        Failure { status, ..error.into() }
    })?;
    head.extensions.insert(Arc::new(inspector));
    Ok(next.run(Request::from_parts(head, body)).await)
}

fn check_site(headers: &HeaderMap, tls: bool) -> Result<(), &'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // Under TLS the browser has checked the name against our certificate.
    if !tls && !needs_no_dns(host) {
        return Err("Without TLS, the dashboard answers only to an IP address or to localhost.");
    }
    let own_origin = format!("{}://{host}", if tls { "https" } else { "http" });
    let is_absent_or = |name: &str, allowed: &[&str]| {
        headers.get_all(name).iter().all(|value| allowed.iter().any(|allowed| value == allowed))
    };
    // `none` is an address that the user typed.
    if is_absent_or("origin", &[&own_origin])
        && is_absent_or("sec-fetch-site", &["same-origin", "none"])
    {
        return Ok(());
    }
    Err("The dashboard does not answer other web sites.")
}

fn needs_no_dns(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(tls: bool, headers: &[(&'static str, &str)]) -> bool {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.append(*name, value.parse().unwrap());
        }
        check_site(&map, tls).is_ok()
    }

    #[test]
    fn a_name_that_dns_could_move_needs_tls() {
        for host in ["localhost", "LocalHost:80", "127.0.0.1:4080", "[::1]:4080", "192.0.2.1"] {
            assert!(admits(false, &[("host", host)]), "{host}");
        }
        for host in ["db.example", "localhost.example", "127.0.0.1.example:4080"] {
            assert!(!admits(false, &[("host", host)]) && admits(true, &[("host", host)]), "{host}");
        }
        assert!(!admits(false, &[]));
    }

    #[test]
    fn an_origin_must_match_in_scheme_name_and_port() {
        let from = |origin| admits(true, &[("host", "db.example:4080"), ("origin", origin)]);
        assert!(from("https://db.example:4080"));
        for origin in ["http://db.example:4080", "https://db.example", "https://a.example", "null"]
        {
            assert!(!from(origin), "{origin}");
        }
    }
}
