//! What an operator can see: metrics, readiness, logs, slow queries and statement summaries.

mod metrics;
mod probes;
mod statements;

use std::collections::BTreeMap;

use crate::cli::http_get;
use crate::support::{Cluster, Node};

/// The status and the body.
fn get(cluster: &Cluster, node: Node, path: &str) -> (u16, String) {
    let response = http_get(cluster.http_addr(node), path);
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}

/// Each series by its name and labels, as the server writes them.
fn scrape(cluster: &Cluster, node: Node) -> BTreeMap<String, f64> {
    let (status, body) = get(cluster, node, "/metrics");
    assert!(status == 200 && body.ends_with("# EOF\n"), "{status} {body}");
    let mut all = BTreeMap::new();
    for line in body.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let earlier = all.insert(series.to_owned(), value.parse().unwrap());
        assert_eq!(earlier, None, "{series} comes twice");
    }
    all
}
