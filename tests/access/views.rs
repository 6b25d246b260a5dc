//! Whose privileges a view runs with.

use super::log_in;
use crate::support::Cluster;

#[test]
fn a_view_lends_its_definers_privileges_and_no_more() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(
        "create table secret (id int primary key, n int); insert into secret values (1, 10), (2, 20);
         create user owner, reader; grant select on secret to owner;
         create definer = owner view lent as select * from secret where id = 1;
         create sql security invoker view plain as select * from secret;
         create definer = owner view around as select * from plain;
         grant all on lent to reader; grant select on plain to reader; grant select on around to reader",
    );
    let mut reader = log_in(cluster.mysql_addr(0), "reader", "").unwrap();
    reader.run("use test");
    assert_eq!(reader.column::<i32>("select n from lent"), [10]);
    assert_eq!(reader.error("select * from lent, secret"), 1142);
    assert_eq!(reader.error("select * from lent where n in (select n from secret)"), 1142);
    assert_eq!(reader.error("explain select * from lent"), 1345);
    assert_eq!(reader.error("select * from plain"), 1356);
    assert_eq!(reader.column::<String>("describe plain"), ["id", "n"]);

    // Inside a definer's view, the definer is the invoker.
    assert_eq!(reader.error("select * from around"), 1356);
    root.run("grant select on plain to owner");
    assert_eq!(reader.column::<i32>("select n from around order by n"), [10, 20]);

    let writes = ["update lent set n = 11", "insert into lent values (3, 30)", "delete from lent"];
    assert_eq!(writes.map(|sql| reader.error(sql)), [1356; 3]);
    assert_eq!(reader.error("select * from lent for update"), 1142);
    root.run("grant insert, update, delete on secret to owner");
    assert_eq!(writes.map(|sql| reader.run(sql).affected_rows), [1; 3]);

    root.run("revoke select on secret from owner");
    assert_eq!(reader.error("select * from lent"), 1356);
    root.run("drop user owner");
    assert_eq!(reader.error("select * from lent"), 1449);
}

#[test]
fn a_view_belongs_to_the_account_that_made_it() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run("create table t (n int); create user maker; grant all on test.* to maker");
    let mut maker = log_in(cluster.mysql_addr(0), "maker", "").unwrap();
    assert_eq!(maker.error("create definer = root@localhost view test.v as select 1"), 1227);
    maker.run("create view test.v as select * from test.t");
    assert_eq!(root.value::<String>("select definer from information_schema.views"), "maker@%");
    maker.run("create view test.who as select current_user() as runs_as, user() as reader");
    assert_eq!(root.rows("select * from who"), [["maker@%", "root@localhost"]]);
    root.run("revoke select on test.* from maker");
    assert_eq!(root.error("select * from v"), 1356);
}

#[test]
fn a_temporary_table_gives_nothing_on_the_table_that_it_hides() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(
        "create table t (n int); insert into t values (1); create view v as select n from t;
         create user u; grant create temporary tables on test.* to u; grant select on v to u",
    );
    let mut user = log_in(cluster.mysql_addr(0), "u", "").unwrap();
    user.run("use test; create temporary table t (n int); insert into t values (2)");
    assert_eq!(user.rows("select t.n, v.n from t, v"), [["2", "1"]]);
    for sql in [
        "rename table t to s",
        "drop view t",
        "grant select on t to u",
        "create view t as select 1",
    ] {
        assert_eq!(user.error(sql), 1142, "{sql}");
    }
    assert_eq!(user.error("select n from t as of timestamp now(6)"), 1142);
    assert_eq!(user.error("alter table t rename elsewhere.t"), 1142);
    user.run("lock tables t write");
    assert!(root.rows("show open tables").is_empty());
    user.run("alter table t add m int; truncate t; drop table t; unlock tables");
    assert_eq!([user.error("select * from t"), user.error("drop table t")], [1142; 2]);
    assert_eq!(root.rows("table t"), [["1"]]);
}

#[test]
fn a_view_locks_only_what_its_user_or_definer_could() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(
        "create table t (n int); create database own; create view own.lent as select n from t;
         create user u; grant all on own.* to u; grant select on t to u",
    );
    let mut user = log_in(cluster.mysql_addr(0), "u", "").unwrap();
    user.run("use own; create view v as select n from test.t");
    assert_eq!([user.error("lock tables v write"), user.error("lock tables v read")], [1356; 2]);
    user.run("lock tables lent write; unlock tables");
    root.run("grant lock tables on test.* to u");
    user.run("lock tables v write");
}
