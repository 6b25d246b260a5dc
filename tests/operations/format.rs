//! A data directory of format 1, which every later version must open.
//!
//! `COPRA_MAKE_SAMPLE=DIR cargo test --test main format::make -- --ignored` writes one. Once a
//! version is released its sample is never made again: a new format gets a new sample.

use std::fs;
use std::path::Path;

use super::*;

const SAMPLE: &str = "tests/operations/data-format-1";

/// All of this is in runs.
const FLUSHED: &str = r#"
    create database shop;
    create table shop.kinds (
        id int primary key, tiny tinyint, big bigint unsigned, flags bit(10), single float,
        wide double, price decimal(10, 2), huge decimal(60, 10), day date, moment datetime(6),
        stamp timestamp null, span time(3), y year, code char(4), name varchar(40),
        latin varchar(10) character set latin1, raw varbinary(10), note text, picture blob,
        size enum('S', 'M', 'L'), tags set('a', 'b', 'c'), doc json);
    insert into shop.kinds values (
        1, -128, 18446744073709551615, 513, 1.5, -2.25e100, -12345678.91,
        12345678901234567890123456789012345678901234567890.0123456789, '2024-02-29',
        '1999-12-31 23:59:59.999999', '2030-01-02 03:04:05', '-100:00:01.5', 2155, 'ab', '贷款 😀',
        'café', x'00ff00', 'a note', x'8950', 'M', 'a,c', '{"b": [1, 2.5, null], "a": "x"}');
    insert into shop.kinds (id) values (2);
    create table shop.item (
        id int auto_increment primary key, name varchar(20) not null, stock int not null,
        unique key by_name (name), key by_stock (stock desc, name));
    insert into shop.item (name, stock) values ('Tea', 5), ('Café', 7), ('Milk', 9), ('Salt', 1);
    split table shop.item by (3);
    alter table shop.item add column unit varchar(5) not null default 'kg';
    create table shop.sale (item int not null, amount int, foreign key (item) references shop.item (id));
    insert into shop.sale values (1, 10), (1, 10);
    create table shop.device (id int not null, temp double, attrs jsonb)
        with (uniquemode=true) order by (id);
    insert into shop.device values (1, 20.5, '{"fw": 1}');
    create table shop.many (id int primary key, code varchar(9), unique key (code));
    insert into shop.many with recursive n (i) as (select 0 union all select i + 1 from n where i < 39)
        select 3 * (40 * a.i + b.i), concat('c', 40 * a.i + b.i) from n a, n b;
    create view shop.scarce as select name from shop.item where stock < 7;
    create user app identified by 'secret';
    grant select on shop.scarce to app;
    set global gc_life_time = '2h';
    vacuum"#;

/// This is only in the log.
const UNFLUSHED: &str = r#"
    begin;
    update shop.item set stock = 6 where id = 2;
    delete from shop.item where id = 4;
    insert into shop.sale values (3, 30);
    commit;
    insert into shop.item (id, name, stock, unit) values (5, 'Oil', 8, 'l');
    insert into shop.device (id, attrs) values (1, '{"site": "a"}'), (2, '[1]');
    create table shop.late (id int primary key);
    insert into shop.late values (42)"#;

const FIRST_OF_KINDS: [&str; 22] = [
    "1",
    "-128",
    "18446744073709551615",
    "\u{2}\u{1}",
    "1.5",
    "-2.25e100",
    "-12345678.91",
    "12345678901234567890123456789012345678901234567890.0123456789",
    "2024-02-29",
    "1999-12-31 23:59:59.999999",
    "2030-01-02 03:04:05",
    "-100:00:01.500",
    "2155",
    "ab",
    "贷款 😀",
    "café",
    "0x00FF00",
    "a note",
    "0x8950",
    "M",
    "a,c",
    r#"{"a": "x", "b": [1, 2.5, null]}"#,
];

fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name()))).unwrap();
        if from.is_dir() {
            copy_directory(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

fn connect(cluster: &Cluster) -> Client {
    let mut client = cluster.connect();
    client.run("set time_zone = '+00:00'");
    client
}

fn check_contents(cluster: &Cluster) {
    let mut client = connect(cluster);
    client.run("use shop");
    let tables = ["device", "item", "kinds", "late", "many", "sale", "scarce"];
    assert_eq!(client.column::<String>("show tables"), tables);
    let mut nulls = ["NULL"; 22];
    nulls[0] = "2";
    assert_eq!(client.rows("select * from kinds order by id"), [FIRST_OF_KINDS, nulls]);
    assert_eq!(
        client.rows("select * from item order by id"),
        [
            ["1", "Tea", "5", "kg"],
            ["2", "Café", "6", "kg"],
            ["3", "Milk", "9", "kg"],
            ["5", "Oil", "8", "l"]
        ]
    );
    for (index, test, ids) in
        [("by_name", "name <= 'MILK'", [2, 3]), ("by_stock", "stock < 7", [1, 2])]
    {
        let query = format!("select id from item force index ({index}) where {test} order by id");
        let plan = format!("{:?}", client.rows(&format!("explain {query}")));
        assert!(plan.contains(&format!("index:{index}")), "{plan}");
        assert_eq!(client.column::<u64>(&query), ids);
    }
    assert_eq!(
        client.rows("select * from sale order by 1"),
        [["1", "10"], ["1", "10"], ["3", "30"]]
    );
    assert_eq!(
        client.rows("select * from device order by id"),
        [["1", "20.5", r#"{"fw": 1, "site": "a"}"#], ["2", "NULL", "[1]"]]
    );
    // Its rows are found by ranks, and its index entries by a Bloom filter and signposts.
    for (code, ids) in [("c0", &[0][..]), ("c1599", &[4797]), ("c999", &[2997]), ("c1600", &[])] {
        let found = client.column::<u64>(&format!("select id + 0 from many where code = '{code}'"));
        assert_eq!(found, ids);
    }
    let codes = client.column::<String>("select code from many where id in (3601, 3603)");
    assert_eq!(codes, ["c1201"]);
    assert_eq!(client.value::<u64>("select id from late"), 42);
    assert_eq!(client.value::<String>("select @@gc_life_time"), "2h");
    let regions = "select count(distinct region_id) from information_schema.copra_runs \
                   where table_name = 'item' and index_name = 'PRIMARY' and kind = 'run'";
    assert_eq!(client.value::<u64>(regions), 2);

    let log_in = |password: &str| {
        let options = Client::options(cluster.mysql_addr(0)).prefer_socket(false);
        mysql::Conn::new(options.user(Some("app")).pass(Some(password))).map(|conn| Client { conn })
    };
    assert!(log_in("wrong").is_err());
    let mut app = log_in("secret").unwrap();
    assert_eq!(app.column::<String>("select * from shop.scarce order by 1"), ["Café", "Tea"]);
    assert_eq!(app.error("select * from shop.item"), 1142);
}

fn open_copy(sample: &Path) {
    let cluster = Cluster::unstarted_serve();
    copy_directory(sample, &cluster.data_dir(Node::Serve));
    cluster.restart_all();
    check_contents(&cluster);
    // The old runs and the old log can be rewritten, and the result opened.
    cluster.connect().run("vacuum full");
    cluster.kill_all();
    cluster.restart_all();
    check_contents(&cluster);

    let mut client = cluster.connect();
    assert_eq!(client.error("insert into shop.item (name, stock) values ('cafe', 1)"), 1062);
    assert_eq!(client.error("insert into shop.sale values (4, 1)"), 1452);
    client.run("insert into shop.item (name, stock) values ('Rice', 1)");
    assert!(client.value::<u64>("select last_insert_id()") > 5);
    client
        .run("insert into shop.sale values (1, 10); insert into shop.device values (2, 1, '[2]')");
    assert_eq!(client.value::<u64>("select count(*) from shop.sale"), 4);
    assert_eq!(client.value::<String>("select attrs from shop.device where id = 2"), "[1, 2]");
}

#[test]
fn a_data_directory_of_format_1_is_opened() {
    open_copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join(SAMPLE));
}

#[test]
#[ignore = "writes the sample"]
fn make() {
    let target = std::env::var_os("COPRA_MAKE_SAMPLE").expect("COPRA_MAKE_SAMPLE is not set");
    let target = Path::new(&target);
    let is_unused = fs::read_dir(target).map_or(true, |mut entries| entries.next().is_none());
    assert!(is_unused, "{} is not empty", target.display());
    let cluster = Cluster::serve();
    let mut client = connect(&cluster);
    client.run(FLUSHED);
    client.run(UNFLUSHED);
    let kinds = "select distinct kind from information_schema.copra_runs \
                 where table_name = 'device' and `rows` > 0 order by 1";
    assert_eq!(client.column::<String>(kinds), ["row store", "run"]);
    drop(client);
    // Stopping flushes nothing.
    assert!(cluster.terminate(Node::Serve).success());
    copy_directory(&cluster.data_dir(Node::Serve), target);
    open_copy(target);
}
