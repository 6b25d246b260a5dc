//! Neither the borders between regions nor the choice of SQL node may show in a result.

use mysql::prelude::Queryable;

use super::{load_loans, region_count};
use crate::support::{Cluster, Topology, wait_until};

fn two_sql_nodes() -> Cluster {
    Cluster::start(Topology { sql_nodes: 2, ..Topology::default() })
}

#[test]
fn unsigned_keys_sort_on_both_sides_of_the_sign_bit() {
    const HALF: u64 = 1 << 63;
    let ascending = [0, 1, HALF - 2, HALF - 1, HALF, HALF + 1, u64::MAX - 1, u64::MAX];
    let cluster = two_sql_nodes();
    let mut client = cluster.connect();
    client.run("create table u (id bigint unsigned primary key)");
    client.run(&format!("split table u by (1), ({}), ({HALF}), ({})", HALF - 1, u64::MAX));
    assert_eq!(region_count(&mut client, "u"), 5);
    for index in [4, 0, 7, 2, 5, 1, 6, 3] {
        client.run(&format!("insert into u values ({})", ascending[index]));
    }

    for step in ["do 0", "admin flush table u", "set copra_pushdown = off"] {
        client.run(step);
        let conditions = [
            ("true".to_owned(), &ascending[..]),
            ("id > -1".to_owned(), &ascending[..]),
            (format!("id >= {HALF}"), &ascending[4..]),
            (format!("id < {HALF}"), &ascending[..4]),
            (format!("id between {} and {}", HALF - 1, HALF + 1), &ascending[3..6]),
        ];
        for (condition, expected) in conditions {
            let select = format!("select id from u where {condition} order by id");
            let descending: Vec<u64> = expected.iter().rev().copied().collect();
            assert_eq!(client.column::<u64>(&select), expected, "{select}, after {step}");
            assert_eq!(
                client.column::<u64>(&format!("{select} desc")),
                descending,
                "{select} desc"
            );
            assert_eq!(client.column::<u64>(&format!("{select} desc limit 3")), descending[..3]);
        }
        assert_eq!(client.rows("select min(id), max(id) from u"), [["0", &u64::MAX.to_string()]]);
    }
}

/// The result is larger than every buffer on its way, so its reader holds the scan in mid-table
/// while regions split behind it, under it and ahead of it, and rows change.
#[test]
fn a_stalled_scan_keeps_its_snapshot_and_order_through_splits() {
    const ROWS: usize = 40_000;
    const STALLS: usize = 4;
    let cluster = two_sql_nodes();
    let (mut reader, mut admin) = (cluster.connect_to(0), cluster.connect_to(1));
    let mut keys = load_loans(&mut admin, ROWS);

    for (amount, direction) in [(1, "asc"), (2, "desc")] {
        let select = format!(
            "select serialno, businesssum, repeat(name, 100) from tmp_loan order by serialno {direction}"
        );
        let mut seen = Vec::new();
        for (index, row) in reader.conn.query_iter(select).unwrap().enumerate() {
            let (key, businesssum, _): (i64, i64, Vec<u8>) = mysql::from_row(row.unwrap());
            assert!(businesssum <= amount, "key {key} shows a later write");
            seen.push(key);
            if index % (ROWS / STALLS) == 0 {
                let at = [index + 7, index + 3_001, ROWS - index - 11].map(|row| keys[row]);
                admin
                    .run(&format!("split table tmp_loan by ({}), ({}), ({})", at[0], at[1], at[2]));
                admin.run(&format!(
                    "update tmp_loan set businesssum = {} where serialno in ({}, {})",
                    amount + 1,
                    at[1],
                    keys[ROWS - 1]
                ));
            }
        }
        assert!(
            seen == keys,
            "the {direction} scan returned {} rows, or misplaced some",
            seen.len()
        );
        keys.reverse();
    }
    assert!(region_count(&mut admin, "tmp_loan") > 4 * STALLS);
}

#[test]
fn aggregates_count_each_row_once_while_regions_split() {
    const ROWS: usize = 20_000;
    let cluster = two_sql_nodes();
    let (mut reader, mut admin) = (cluster.connect_to(0), cluster.connect_to(1));
    let keys = load_loans(&mut admin, ROWS);
    let totals = [[ROWS.to_string(), keys.iter().sum::<i64>().to_string()]];

    std::thread::scope(|scope| {
        let splitter = scope.spawn(|| {
            for step in 1..=24 {
                admin.run(&format!("split table tmp_loan by ({})", keys[step * 7_919 % ROWS]));
            }
        });
        loop {
            let was_last = splitter.is_finished();
            assert_eq!(reader.rows("select count(*), sum(serialno) from tmp_loan"), totals);
            let middle =
                reader.column::<i64>("select serialno from tmp_loan order by 1 limit 9000, 3");
            assert_eq!(middle, keys[9_000..9_003]);
            if was_last {
                break;
            }
        }
    });
}

#[test]
fn a_growing_table_splits_by_itself_and_survives_a_kill() {
    const ROWS: usize = 20_000;
    let cluster = Cluster::serve_with(&["--region-size", "128KiB", "--row-store-budget", "256KiB"]);
    let mut client = cluster.connect();
    let keys = load_loans(&mut client, ROWS);
    wait_until("the table to split", || region_count(&mut client, "tmp_loan") >= 4);

    cluster.kill_all();
    cluster.restart_all();
    assert!(cluster.connect().column::<i64>("select serialno from tmp_loan order by 1") == keys);
}

#[test]
fn a_table_made_on_one_sql_node_is_usable_at_once_on_another() {
    let cluster = two_sql_nodes();
    let (mut here, mut there) = (cluster.connect_to(0), cluster.connect_to(1));
    for round in 0..10 {
        assert_eq!(there.error("select * from t where id = 1"), 1146);
        here.run(&format!("create table t (id int primary key, c{round} int default {round})"));
        there.run("insert into t (id) values (1)");
        assert_eq!(here.value::<i32>(&format!("select c{round} from t")), round);
        assert_eq!(there.value::<i32>(&format!("select c{round} from t where id = 1")), round);
        here.run("drop table t");
        assert_eq!(there.error("select * from t where id = 1"), 1146);
        std::mem::swap(&mut here, &mut there);
    }
}
