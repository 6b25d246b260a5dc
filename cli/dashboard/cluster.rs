//! The nodes and the map of regions, as the leading coordinator last heard of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use copra_proto::coordinator::RegionStatus;
use copra_proto::ids::NodeId;
use copra_proto::metadata::{KeyRange, PeerRole};
use copra_proto::placement::{ClusterStatus, Health};
use copra_sql_node::protocol::TableKeys;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Account, Dashboard, Failure, in_time};
use crate::cluster::health_name;

const MAX_REGIONS: usize = 1 << 17;

pub(super) async fn nodes(Extension(inspector): Account) -> Result<Json<Value>, Failure> {
    let status = in_time(inspector.cluster()).await?;
    let coordinators = status
        .coordinators
        .iter()
        .map(|node| json!({ "addr": node.addr, "leads": node.id == status.leader }));
    let nodes = status.nodes.iter().map(|summary| {
        json!({
            "id": summary.node.id.0,
            "addr": summary.node.addr,
            "zone": summary.zone,
            "health": health_name(summary.health()),
            "draining": summary.draining,
            "replicas": summary.replicas,
            "leaders": summary.leaders,
            "size_bytes": summary.size_bytes,
            "free_bytes": summary.free_bytes,
        })
    });
    Ok(Json(json!({
        "coordinators": Value::from_iter(coordinators),
        "nodes": Value::from_iter(nodes),
        "regions": status.regions,
        "replicas": status.replicas,
        "under_replicated": status.under_replicated,
        "moving": status.moving,
    })))
}

pub(super) async fn regions(
    State(dashboard): State<Arc<Dashboard>>,
    Extension(inspector): Account,
) -> Result<Response, Failure> {
    in_time(async {
        let _turn = dashboard.mapping.lock().await;
        let (status, reported) =
            (inspector.cluster().await?, inspector.regions(MAX_REGIONS).await?);
        Ok(Json(Map::new(&status, &reported, inspector.tables())).into_response())
    })
    .await
}

#[derive(Serialize)]
struct Map {
    /// How many each region should have.
    replicas: u32,
    nodes: Vec<u64>,
    /// In key order.
    regions: Vec<Region>,
    /// Together they cover `regions`. Neighbours overlap where tables share a region.
    spans: Vec<Span>,
    truncated: bool,
}

#[derive(Serialize)]
struct Region {
    id: u64,
    state: Condition,
    /// Absent if none has reported, or the one that did has gone silent.
    leader: Option<u64>,
    voters: Vec<u64>,
    learners: Vec<u64>,
    /// Voters that are undamaged and on nodes that are up.
    sound: u32,
    size_bytes: u64,
    rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    Sound,
    UnderReplicated,
    NoQuorum,
    Sealed,
}

/// Consecutive regions, and the tables whose keys are in exactly those.
#[derive(Debug, PartialEq, Serialize)]
struct Span {
    first: usize,
    count: usize,
    tables: Vec<String>,
}

impl Map {
    fn new(status: &ClusterStatus, reported: &[RegionStatus], tables: Vec<TableKeys>) -> Self {
        let health: HashMap<_, _> =
            status.nodes.iter().map(|summary| (summary.node.id, summary.health())).collect();
        let is_heard = |node: &NodeId| {
            health.get(node).is_some_and(|health| !matches!(health, Health::Down | Health::Lost))
        };
        // Only the coordinator knows of damaged replicas, and it lists a hundred regions at most.
        let listed: HashMap<_, _> =
            status.shortfalls.iter().map(|short| (short.region.id, short.sound_voters)).collect();

        let describe = |RegionStatus { region, leader, size_bytes, rows }: &RegionStatus| {
            let voters: Vec<_> = region.voters().map(|peer| peer.node).collect();
            let learners = region.peers.iter().filter(|peer| peer.role() == PeerRole::Learner);
            let up = voters.iter().filter(|node| health.get(*node) == Some(&Health::Up)).count();
            let sound = listed.get(&region.id).copied().unwrap_or(up as u32);
            let state = if region.sealed {
                Condition::Sealed
            } else if voters.iter().filter(|node| is_heard(node)).count() * 2 <= voters.len() {
                Condition::NoQuorum
            } else if sound < status.replicas {
                Condition::UnderReplicated
            } else {
                Condition::Sound
            };
            Region {
                id: region.id.0,
                state,
                leader: leader
                    .filter(|node| is_heard(node) && state != Condition::NoQuorum)
                    .map(|node| node.0),
                voters: voters.iter().map(|node| node.0).collect(),
                learners: learners.map(|peer| peer.node.0).collect(),
                sound,
                size_bytes: *size_bytes,
                rows: *rows,
            }
        };
        let ranges: Vec<_> = reported.iter().map(|status| &status.region.range).collect();
        Self {
            replicas: status.replicas,
            nodes: status.nodes.iter().map(|summary| summary.node.id.0).collect(),
            regions: reported.iter().map(describe).collect(),
            spans: spans(&ranges, tables),
            truncated: reported.len() == MAX_REGIONS && status.regions > MAX_REGIONS as u64,
        }
    }
}

fn spans(regions: &[&KeyRange], tables: Vec<TableKeys>) -> Vec<Span> {
    let mut by_extent: BTreeMap<(usize, usize), Vec<String>> = BTreeMap::new();
    for TableKeys { name, range } in tables {
        let first = regions.partition_point(|region| !region.ends_after(&range.start));
        let end = regions.partition_point(|region| range.ends_after(&region.start));
        if first < end {
            by_extent.entry((first, end)).or_default().push(name);
        }
    }
    // The catalog, temporary tables and dropped ones have regions too.
    let unnamed = |first, end: usize| {
        (first < end).then(|| Span { first, count: end - first, tables: Vec::new() })
    };
    let (mut spans, mut covered) = (Vec::new(), 0);
    for ((first, end), mut tables) in by_extent {
        tables.sort();
        spans.extend(unnamed(covered, first));
        spans.push(Span { first, count: end - first, tables });
        covered = covered.max(end);
    }
    spans.extend(unnamed(covered, regions.len()));
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_may_share_a_region_and_every_region_is_in_a_span() {
        let cuts = ["", "a", "c5", "d", "x", ""];
        let regions: Vec<_> = cuts.windows(2).map(|cut| KeyRange::new(cut[0], cut[1])).collect();
        let tables = ["c", "b", "a", "d"].map(|name| TableKeys {
            name: name.to_owned(),
            range: KeyRange::prefixed(name.as_bytes()),
        });
        let span = |first, count, tables: &[&str]| Span {
            first,
            count,
            tables: tables.iter().map(ToString::to_string).collect(),
        };
        assert_eq!(
            spans(&Vec::from_iter(&regions), tables.into()),
            [
                span(0, 1, &[]),
                span(1, 1, &["a", "b"]),
                span(1, 2, &["c"]),
                span(3, 1, &["d"]),
                span(4, 1, &[]),
            ]
        );
    }
}
