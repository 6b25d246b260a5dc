//! The figures that have a target, in the form of the first table of `docs/performance.md`.

use crate::System::{self, Cluster, Duckdb, Group, Mysql, Serve};
use crate::report::{self, Column};
use crate::{job, tpch};

/// How many times as fast as its peer `serve` is meant to be, and the cluster.
const TARGETS: [(&str, [f64; 2]); 11] = [
    ("point_select", [1.0, 0.6]),
    ("read_write", [1.0, 1.2]),
    ("write_only", [1.2, 2.0]),
    ("update_index", [1.2, 2.0]),
    (job::LOAD, [2.0, 3.0]),
    (job::PAGING, [20.0, 15.0]),
    (job::COUNT, [20.0, 15.0]),
    (job::SELECT_PAGE, [1.0, 1.0]),
    (job::UPDATE_PAGE, [1.0, 1.5]),
    (job::UPDATE_AT_OFFSET, [20.0, 15.0]),
    (tpch::MEAN, [1.0 / 4.0, 1.0 / 6.0]),
];

/// Prints a row for each target whose work ran.
pub fn print(columns: &[Column]) {
    let figure = |system: System, work: &str| {
        let mut own = columns.iter().filter(|column| column.system == system);
        own.find_map(|column| column.figure(work))
    };
    let header = "Work|MySQL|`serve`|Ratio|Target|Group Replication|Cluster|Ratio|Target";
    let mut table = vec![header.split('|').map(str::to_owned).collect::<Vec<_>>()];
    for (work, targets) in TARGETS {
        let (name, peers) = match work {
            tpch::MEAN => (format!("{work}, against DuckDB"), [Duckdb, Duckdb]),
            _ => (work.to_owned(), [Mysql, Group]),
        };
        let (mut row, mut compared) = (vec![name], false);
        for ((peer, ours), target) in peers.into_iter().zip([Serve, Cluster]).zip(targets) {
            let (peer, ours) = (figure(peer, work), figure(ours, work));
            let ratio = peer.zip(ours).map(|(peer, ours)| peer.over(ours));
            let cells = [peer, ours, ratio, Some(report::Figure::Ratio(target))];
            row.extend(cells.map(|cell| cell.map(|cell| cell.to_string()).unwrap_or_default()));
            compared |= ratio.is_some();
        }
        table.extend(compared.then_some(row));
    }
    if table.len() > 1 {
        report::print_table("targets", &table);
    }
}
