//! A backup is one moment of the whole database, and a restore loads all of it or nothing.

use std::fs;
use std::path::Path;

use copra_proto::sql::sql_client::SqlClient;
use copra_proto::sql::{BackupPart, BackupRequest};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

use super::*;

const ACCOUNTS: u64 = 40;

/// What `copra cluster ARGUMENTS DIR` printed, on success or on failure.
fn command(cluster: &Cluster, arguments: &[&str], dir: &Path) -> Result<String, String> {
    let addr = cluster.grpc_addr(0).to_string();
    let mut command = copra();
    let output = command.arg("cluster").args(arguments).arg(dir).args(["--addr", &addr]).output();
    let output = output.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn back_up(cluster: &Cluster, dir: &Path) -> Result<String, String> {
    command(cluster, &["backup", "--to"], dir)
}

fn restore(cluster: &Cluster, dir: &Path) -> Result<String, String> {
    command(cluster, &["restore", "--from"], dir)
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, reason: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(reason)), "{outcome:?}");
}

/// Runs `work` while money moves between regions, each transfer with a line in the ledger.
fn during_transfers(cluster: &Cluster, work: impl FnOnce() + Send) {
    let mut client = cluster.connect();
    client.run("create table bank (id int primary key, balance int not null, key (balance))");
    client.run("create table ledger (id int auto_increment primary key, payer int, payee int)");
    client.run(&format!("split table bank between (0) and ({ACCOUNTS}) regions 4"));
    let rows: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 100)")).collect();
    client.run(&format!("insert into bank values {}", rows.join(",")));
    let mut transfer = |n: u64| {
        let (payer, payee) = (n * 7 % ACCOUNTS, (n * n + 21) % ACCOUNTS);
        client.run("begin");
        client.run(&format!("update bank set balance = balance - 1 where id = {payer}"));
        client.run(&format!("update bank set balance = balance + 1 where id = {payee}"));
        client.run(&format!("insert into ledger (payer, payee) values ({payer}, {payee})"));
        client.run("commit");
    };
    (0..5).for_each(&mut transfer);
    thread::scope(|scope| {
        let work = scope.spawn(work);
        (5..).take_while(|_| !work.is_finished()).for_each(transfer);
    });
}

#[test]
fn a_backup_under_load_restores_into_one_process_and_into_three_nodes() {
    let (source, dir) = (Cluster::start(Topology::default()), tempfile::tempdir().unwrap());
    let mut client = source.connect();
    for statement in [
        "create database shop",
        "create table shop.parent (id int auto_increment primary key, name varchar(9) unique)",
        "insert into shop.parent (name) values ('Ä'), ('b'), ('gone')",
        "delete from shop.parent where name = 'gone'",
        "alter table shop.parent add column added int default 7",
        "create table shop.child (parent int, foreign key (parent) references shop.parent (id))",
        "insert into shop.child values (1), (1), (2)",
        "create table shop.merged (k int, a int, b int) with (uniquemode=true) order by (k)",
        "insert into shop.merged (k, a) values (1, 2)",
        "insert into shop.merged (k, b) values (1, 3)",
        "create view shop.names as select name from shop.parent",
        "analyze table shop.parent",
        "create table shop.dropped select 1 as id",
        "drop table shop.dropped",
        "create temporary table shop.own select 1 as id",
        "create user app identified by 'secret'",
        "grant select on shop.* to app",
        "set global gc_life_time = '3h'",
        "create table shop.paged (id int primary key, n int, constraint small check (n < 9))",
        "insert into shop.paged values (1, 0), (2, 0), (3, 8), (4, 0)",
    ] {
        client.run(statement);
    }
    client.error("batch on id limit 1 update shop.paged set n = n + 1");
    let same = [
        "select * from shop.parent",
        "select id from shop.parent where name = 'a'",
        "select * from shop.child",
        "select * from shop.merged",
        "select * from shop.names order by 1",
        "select * from shop.paged",
        "show create table shop.parent",
        "show create table shop.child",
        "show create user app",
        "show grants for app",
        "select @@gc_life_time",
    ];
    let expected = same.map(|query| client.rows(query));
    client.run("lock tables shop.child write");
    during_transfers(&source, || drop(back_up(&source, dir.path()).unwrap()));
    drop((client, source));

    for topology in [None, Some(Topology { sql_nodes: 2, ..Topology::default() })] {
        let target = topology.map_or_else(Cluster::serve, Cluster::start);
        let mut client = target.connect_to(target.sql_nodes() - 1);
        // The first table ids are then fenced and dropped here.
        target.connect().run("create table earlier select 1 as id");
        assert_refused(restore(&target, dir.path()), "this has 'test.earlier'");
        client.run("drop table earlier");
        let report = restore(&target, dir.path()).unwrap();
        assert!(report.contains("6 tables, 2 accounts"), "{report}");

        assert_eq!(same.map(|query| client.rows(query)), expected);
        assert!(client.value::<u64>("select count(*) from ledger") >= 5);
        let agreeing = "select count(*) from bank b where balance = 100 \
            + (select count(*) from ledger where payee = b.id) \
            - (select count(*) from ledger where payer = b.id)";
        assert_eq!(client.value::<u64>(agreeing), ACCOUNTS);
        assert_eq!(client.rows("check table bank")[0][3], "OK");

        client.run("insert into shop.parent (name) values ('new')");
        assert_eq!(client.value::<u64>("select last_insert_id()"), 4);
        client.run("insert into shop.child values (4)");
        assert_eq!(client.value::<u64>("select count(*) from shop.child"), 4);
        assert_eq!(client.error("insert into shop.child values (3)"), 1452);
        assert_eq!(client.error("insert into shop.parent (name) values ('a')"), 1062);
        client.run("alter table shop.paged drop check small");
        client.run("resume batch 1");
        assert_eq!(client.column::<u64>("select n from shop.paged order by id"), [1, 1, 9, 1]);
    }
}

#[test]
fn a_backup_that_is_not_whole_changes_nothing() {
    let (cluster, dir) = (Cluster::serve(), tempfile::tempdir().unwrap());
    let (mut client, dir) = (cluster.connect(), dir.path());
    fill(&mut client, "counters");
    client.run("create user reader");
    client.run("grant select on *.* to reader");
    assert_refused(command(&cluster, &["backup", "-u", "reader", "--to"], dir), "SUPER");
    back_up(&cluster, dir).unwrap();
    assert_refused(back_up(&cluster, dir), "is not empty");
    client.run("drop table counters");
    assert_refused(command(&cluster, &["restore", "-u", "reader", "--from"], dir), "Access denied");
    assert_refused(restore(&cluster, dir), "the account 'reader'");
    client.run("drop user reader");

    let (data, manifest) = (dir.join("000001.parquet"), dir.join("manifest.json"));
    let (bytes, text) = (fs::read(&data).unwrap(), fs::read_to_string(&manifest).unwrap());
    let mut flipped = bytes.clone();
    flipped[bytes.len() / 2] ^= 1;
    let edited = |from, to| Some(text.replace(from, to).into_bytes());
    for (path, contents, reason) in [
        (&data, Some(flipped), "000001.parquet is damaged: its checksum"),
        (&data, Some(bytes[..bytes.len() - 1].to_vec()), "000001.parquet is damaged: it has"),
        (&data, None, "000001.parquet: No such file"),
        (&manifest, None, "unfinished backup"),
        (&manifest, Some(text[..text.len() / 2].into()), "manifest.json is damaged"),
        (&manifest, edited("\"pairs\": ", "\"pairs\": 1"), "manifest.json is damaged"),
        (&manifest, edited("\"format\": 1", "\"format\": 2"), "has format 2"),
    ] {
        let sound = fs::read(path).unwrap();
        contents.map_or_else(|| fs::remove_file(path), |bad| fs::write(path, bad)).unwrap();
        assert_refused(restore(&cluster, dir), reason);
        assert!(client.rows("show tables").is_empty());
        fs::write(path, sound).unwrap();
    }
    restore(&cluster, dir).unwrap();
    assert_total(&mut client, 0);
}

#[test]
fn a_slow_backup_keeps_its_history_and_a_restore_cut_short_can_be_repeated() {
    let (cluster, runtime) = (Cluster::serve(), Runtime::new().unwrap());
    let connect = || {
        let client = SqlClient::connect(format!("http://{}", cluster.grpc_addr(0)));
        runtime.block_on(client).unwrap().max_decoding_message_size(usize::MAX)
    };
    let mut client = cluster.connect();
    // More than fits between the node and a client that is not reading.
    client.run("create table wide (id int primary key, body longblob)");
    for id in 0..12 {
        client.run(&format!("insert into wide values ({id}, repeat('x', 1 << 20))"));
    }
    fill(&mut client, "counters");
    client.run("set global gc_life_time = '0s'");

    let mut backup = runtime.block_on(connect().backup(BackupRequest {})).unwrap().into_inner();
    let mut parts = vec![runtime.block_on(backup.message()).unwrap().unwrap()];
    client.run("update counters set n = 1");
    client.run("drop table counters, wide");
    client.run("vacuum full");
    parts.extend(runtime.block_on(backup.try_collect::<Vec<_>>()).unwrap());

    let restore = |parts: &[BackupPart]| {
        let (mut client, parts) = (connect(), stream::iter(parts.to_vec()));
        runtime.block_on(async { client.restore(parts).await?.into_inner().message().await })
    };
    let unfinished = &parts[..parts.len() - 1];
    assert!(restore(unfinished).unwrap_err().message().contains("cut short"));
    let gapped = [&parts[..2], &parts[3..]].concat();
    assert!(restore(&gapped).unwrap_err().message().contains("a part is missing"));

    // The node dies with the rows loaded.
    let (sent, all_sent) = std::sync::mpsc::channel();
    let stalled = stream::iter(unfinished.to_vec()).chain(stream::once(async move {
        sent.send(()).unwrap();
        std::future::pending().await
    }));
    let call = runtime.block_on(connect().restore(stalled)).unwrap();
    all_sent.recv().unwrap();
    assert!(client.rows("show tables").is_empty());
    cluster.kill(Node::Serve);
    drop(call);
    cluster.restart_all();
    let mut client = cluster.connect();
    assert!(client.rows("show tables").is_empty());

    assert_eq!(restore(&parts).unwrap().unwrap().tables, 2);
    assert_total(&mut client, 0);
    assert_eq!(client.value::<u64>("select sum(length(body)) from wide"), 12 << 20);
}

/// The sample must never be made again. It is from a cluster whose clock was 60 years ahead.
#[test]
fn a_backup_of_format_1_from_a_later_clock_is_restored() {
    let cluster = Cluster::serve();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/operations/backup-format-1");
    restore(&cluster, &sample).unwrap();
    let mut client = cluster.connect();
    client.run("insert into item (name, price) values ('Milk', 1)");
    assert_eq!(
        client.rows("select * from item order by id"),
        [["1", "Tea", "1.50"], ["2", "Café", "2.25"], ["3", "Milk", "1.00"]]
    );
    assert_eq!(client.rows("select * from cheap order by 1"), [["Milk"], ["Tea"]]);
    let plan = format!("{:?}", client.rows("explain select id from item where name = 'cafe'"));
    assert!(plan.contains("index:name"), "{plan}");
    assert_eq!(client.value::<u64>("select id from item where name = 'cafe'"), 2);
    assert_eq!(client.value::<String>("select @@gc_life_time"), "2h");

    let addr = cluster.grpc_addr(0).to_string();
    let mut shell = copra();
    shell.args(["sql", "--addr", &addr, "-u", "app", "-e", "select * from item"]);
    assert!(!shell.output().unwrap().status.success());
    assert!(shell.env("COPRA_PASSWORD", "secret").output().unwrap().status.success());
}

#[test]
fn a_restored_counter_is_past_an_explicit_id_from_the_backing_nodes_reserve() {
    let cluster = Cluster::start(Topology { sql_nodes: 2, ..Topology::default() });
    let (mut busy, dir) = (cluster.connect_to(0), tempfile::tempdir().unwrap());
    busy.run("create table t (id int auto_increment primary key)");
    busy.run(&format!("begin; {} commit", "insert into t values (null);".repeat(110)));
    cluster.connect_to(1).run("insert into t values (150)");
    back_up(&cluster, dir.path()).unwrap();
    busy.run("drop table t");
    restore(&cluster, dir.path()).unwrap();
    busy.run("insert into t values (null)");
    assert!(busy.value::<u64>("select last_insert_id()") > 150);
}

#[test]
fn a_table_whose_counter_is_used_up_is_backed_up() {
    let (cluster, dir) = (Cluster::serve(), tempfile::tempdir().unwrap());
    let mut client = cluster.connect();
    client.run("create table t (id bigint unsigned auto_increment primary key)");
    client.run(&format!("insert into t values ({})", u64::MAX));
    assert_eq!(client.error("insert into t values (null)"), 1467);
    let definition = client.rows("show create table t");
    back_up(&cluster, dir.path()).unwrap();
    client.run("drop table t");
    restore(&cluster, dir.path()).unwrap();
    assert_eq!(client.rows("show create table t"), definition);
    assert_eq!(client.error("insert into t values (null)"), 1467);
    client.run("insert into t values (7)");
    assert_eq!(client.column::<u64>("select id from t order by id"), [7, u64::MAX]);
}

#[test]
fn a_merged_row_that_is_larger_than_any_write_is_restored() {
    let (cluster, dir) = (Cluster::serve(), tempfile::tempdir().unwrap());
    let mut client = cluster.connect();
    client.run("create table t (k int, n int, events json) with (uniquemode=true) order by (k)");
    client.run("insert into t values (1, 1, '[1]'), (2, 2, null), (3, 3, '{}')");
    for letter in ['a', 'b', 'c', 'd', 'e'] {
        let event = format!("json_object('{letter}', repeat('{letter}', 5 << 20))");
        client.run(&format!("insert into t (k, events) values (2, {event})"));
    }
    client.run("insert into t (k, events) values (2, '[4, 5]')");
    let contents = "select k, n, length(events), crc32(events) from t order by k";
    let expected = client.rows(contents);
    assert!(expected[1][2].parse::<usize>().unwrap() > 25 << 20);
    back_up(&cluster, dir.path()).unwrap();
    client.run("drop table t");
    restore(&cluster, dir.path()).unwrap();
    assert_eq!(client.rows(contents), expected);
}

#[test]
fn the_address_of_another_kind_of_port_is_named_as_the_mistake() {
    let cluster = Cluster::start(Topology::default());
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/operations/backup-format-1");
    let dir = tempfile::tempdir().unwrap();
    for addr in [cluster.addr(Node::Coordinator(0)), cluster.mysql_addr(0)] {
        for (arguments, dir) in
            [(["backup", "--to"], dir.path()), (["restore", "--from"], &*sample)]
        {
            let mut command = copra();
            command.arg("cluster").args(arguments).arg(dir).args(["--addr", &addr.to_string()]);
            let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
            assert!(error.contains("gRPC address"), "{error}");
        }
    }
}
