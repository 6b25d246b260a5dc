//! Runs every `.slt` file in this directory under several layouts, which must not change a result.
//!
//! Each file starts in an empty database named `slt`. A result is one row to a line, in the
//! server's own text, and `statement error 1062` expects that error number. `onlyif plain` marks a
//! record that depends on the layout; files under `plans/` run only on the plain one.
//!
//! | Variable | Effect |
//! |---|---|
//! | `COPRA_SLT=text` | only files whose path contains `text` |
//! | `COPRA_LAYOUTS=all` | every layout, where the default is a sample |
//! | `COPRA_SLT_UPDATE=1` | `sql::plain` rewrites the expected results |
//! | `COPRA_TEST_MYSQL=socket` | `sql::plain` runs on that MySQL server; see `skipif mysql` |

pub mod layout;
mod runner;

use layout::{Layout, Nodes, Regions, Rows};
use runner::Suite;

/// Between them these take each value of each choice, on `serve` and on three KV nodes.
const SAMPLE: [Layout; 6] = [
    Layout::PLAIN,
    Layout { nodes: Nodes::Serve, regions: Regions::Many, rows: Rows::Flushed, pushdown: true },
    Layout { nodes: Nodes::Serve, regions: Regions::One, rows: Rows::Compacted, pushdown: false },
    Layout { nodes: Nodes::Serve, regions: Regions::Splitting, rows: Rows::Mixed, pushdown: false },
    Layout { nodes: Nodes::Three, regions: Regions::Many, rows: Rows::Unflushed, pushdown: true },
    Layout { nodes: Nodes::Three, regions: Regions::Splitting, rows: Rows::Mixed, pushdown: true },
];

/// Runs one sampled layout and, if all are wanted, an equal share of the others.
fn check(sample: usize) {
    let mut layouts = vec![SAMPLE[sample]];
    if std::env::var("COPRA_LAYOUTS").is_ok_and(|wanted| wanted == "all") {
        let others = Layout::all().filter(|layout| !SAMPLE.contains(layout));
        layouts.extend(others.skip(sample).step_by(SAMPLE.len()));
    }
    let suite = Suite::from_environment();
    let failures: Vec<String> = layouts.into_iter().flat_map(|layout| suite.run(layout)).collect();
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn plain() {
    check(0);
}

#[test]
fn flushed_in_many_regions() {
    check(1);
}

#[test]
fn compacted_without_pushdown() {
    check(2);
}

#[test]
fn splitting_without_pushdown() {
    check(3);
}

#[test]
fn three_nodes_with_many_regions() {
    check(4);
}

#[test]
fn three_nodes_splitting() {
    check(5);
}
