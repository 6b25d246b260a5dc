use std::sync::atomic::{AtomicBool, Ordering};

use super::{Plan, load_loans, region_count};
use crate::support::{Client, Cluster, Topology};

const ROWS: usize = 19_985;
const PAGE: usize = 500;
const REGIONS: usize = 7;
const WRITERS: usize = 4;
const PAGING: &str = "\
    select min(t.serialno) as start_key, max(t.serialno) as end_key, count(*) as page_size \
    from (select *, row_number () over (order by serialno) as row_num from tmp_loan) t \
    group by floor((t.row_num - 1) / 500) order by start_key";

#[test]
fn the_job_runs_on_serve() {
    run_job(&Cluster::serve());
}

#[test]
fn the_job_runs_on_three_kv_nodes() {
    run_job(&Cluster::start(Topology { sql_nodes: 2, ..Topology::default() }));
}

fn run_job(cluster: &Cluster) {
    let client = &mut cluster.connect();
    check_small_plans(client);

    let keys = load_loans(client, ROWS);
    let (first, last) = (keys[0], keys[ROWS - 1]);
    client.run(&format!("split table tmp_loan between ({first}) and ({last}) regions {REGIONS}"));
    assert!(region_count(client, "tmp_loan") >= REGIONS);

    check_pages(client, &keys);
    check_only_partial_results_cross(client);
    update_pages_at_once(cluster, &keys);
    check_pages(client, &keys);
    check_slower_recipe(client, &keys);
}

fn check_small_plans(client: &mut Client) {
    client.run("create table test (id int primary key, name varchar(20))");
    let insert = Plan(client.run("explain insert into test values(1,'a')"));
    assert_eq!(insert.operators(), ["Insert@root"]);
    assert_eq!(client.value::<u64>("select count(*) from test"), 0);

    let scan = client.run("explain select * from test");
    assert_eq!(scan.columns, ["id", "estRows", "task", "access object", "operator info"]);
    let expected = [
        "TableReader_5|10000.00|root||data:TableFullScan_4",
        "└─TableFullScan_4|10000.00|cop[kv]|table:test|keep order:false, stats:pseudo",
    ];
    assert_eq!(scan.rows.iter().map(|row| row.join("|")).collect::<Vec<_>>(), expected);
}

fn check_pages(client: &mut Client, keys: &[i64]) {
    let bounds =
        |page: &[i64]| [page[0], page[page.len() - 1], page.len() as i64].map(|n| n.to_string());
    assert_eq!(client.rows(PAGING), keys.chunks(PAGE).map(bounds).collect::<Vec<_>>());

    // The 40 pages may be sorted, but nothing between the scan and the window is.
    let plan = Plan(client.run(&format!("explain {PAGING}")));
    let operators = plan.operators();
    let window = operators.iter().position(|operator| operator == "Window@root").unwrap();
    assert!(!operators[window..].contains(&"Sort@root".to_owned()), "{plan:#?}");
    assert!(plan.cell("TableFullScan@cop[kv]", "operator info").contains("keep order:true"));

    let page = &keys[PAGE..2 * PAGE];
    let select = format!(
        "select serialno from tmp_loan where serialno between {} and {}",
        page[0],
        page[PAGE - 1]
    );
    let plan = Plan(client.run(&format!("explain analyze {select}")));
    assert_eq!(plan.cell("TableRangeScan@cop[kv]", "actRows"), PAGE.to_string());
    assert_eq!(client.column::<i64>(&format!("{select} order by serialno")), page);
}

fn check_only_partial_results_cross(client: &mut Client) {
    let mut analyze = |sql: &str| Plan(client.run(&format!("explain analyze {sql}")));
    let grouped =
        "select name, count(*), sum(businesssum) from tmp_loan where businesssum > 0 group by name";
    let pushed = analyze(grouped);
    assert!(pushed.has("Selection@cop[kv]") && pushed.has("HashAgg@cop[kv]"), "{pushed:#?}");
    assert_eq!(pushed.cell("TableFullScan@cop[kv]", "actRows"), ROWS.to_string());
    let received: usize = pushed.cell("TableReader@root", "actRows").parse().unwrap();
    assert!(received < ROWS / 100, "{pushed:#?}");

    let everything = bytes_received(&analyze("select * from tmp_loan"));
    assert!(bytes_received(&pushed) < everything / 20.0, "{pushed:#?}");
    // Of three columns, the paging query needs one.
    assert!(bytes_received(&analyze(PAGING)) < everything / 2.0);
}

fn bytes_received(plan: &Plan) -> f64 {
    let info = plan.cell("TableReader@root", "execution info");
    let Some((_, size)) = info.split_once("bytes received:") else {
        panic!("no byte count in {info:?}");
    };
    size.split([',', '}']).next().unwrap().trim().parse().unwrap()
}

/// While writers change pages, a reader must only ever see whole pages changed.
fn update_pages_at_once(cluster: &Cluster, keys: &[i64]) {
    let pages: Vec<&[i64]> = keys.chunks(PAGE).collect();
    let write = |writer: usize| {
        let mut client = cluster.connect_to(writer % cluster.sql_nodes());
        for page in pages.iter().skip(writer).step_by(WRITERS) {
            let (rows, first, last) = (page.len(), page[0], page[page.len() - 1]);
            let reply = client.run(&format!(
                "update tmp_loan set businesssum = 6666 where serialno between {first} and {last}"
            ));
            assert_eq!(reply.info, format!("Rows matched: {rows}  Changed: {rows}  Warnings: 0"));
            assert_eq!(client.value::<usize>("select row_count()"), rows);
        }
    };
    let done = AtomicBool::new(false);
    let mut reader = cluster.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let changed: usize =
                    reader.value("select count(*) from tmp_loan where businesssum = 6666");
                assert!([0, ROWS % PAGE].contains(&(changed % PAGE)), "{changed} rows had changed");
            }
        });
        let writers: Vec<_> =
            (0..WRITERS).map(|writer| scope.spawn(move || write(writer))).collect();
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.store(true, Ordering::Relaxed);
        assert!(results.iter().all(Result::is_ok), "a writer failed");
    });
    let totals = reader.rows("select count(1), sum(businesssum) from tmp_loan");
    assert_eq!(totals, [[ROWS.to_string(), (ROWS * 6666).to_string()]]);
}

fn check_slower_recipe(client: &mut Client, keys: &[i64]) {
    client.run("create table t (id int primary key, pad varchar(40))");
    client.run("insert into t select serialno, name from tmp_loan order by serialno limit 3000");
    client.run(
        "begin; \
         update t set pad='new_value' where id in (select id from t order by id limit 1000,1000); \
         commit;",
    );
    let changed: Vec<i64> = client.column("select id from t where pad = 'new_value' order by id");
    assert_eq!(changed, keys[1_000..2_000]);
}
