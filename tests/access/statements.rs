//! Every kind of statement is refused to an account that lacks any one of the privileges that it
//! takes, and runs with exactly those.

use std::io::Write;

use mysql::LocalInfileHandler;
use mysql::prelude::Queryable;

use super::log_in;
use crate::support::{Client, Cluster, error_code};

const SETUP: &str = "
    create database d; use d;
    create table t (id int primary key, n int, key (n)); insert into t values (1, 1), (2, 2);
    create table s (id int primary key); insert into s values (1);
    create view v as select * from s;
    create user other";

/// Run in order. A privilege is on the table that is named, on `*` for the database, or on `*.*`.
const CASES: &[(&str, &[&str])] = &[
    ("select * from t", &["select on t"]),
    ("table t", &["select on t"]),
    ("select count(*) from t join s using (id)", &["select on t", "select on s"]),
    ("select 1 union select id from t", &["select on t"]),
    ("select (select max(id) from t)", &["select on t"]),
    ("select 1 from s where exists (select 1 from t) limit 0", &["select on s", "select on t"]),
    (
        "select * from s, lateral (select n from t where t.id = s.id) x",
        &["select on s", "select on t"],
    ),
    ("with t as (select * from s) select * from t", &["select on s"]),
    ("with recursive r as (select id from s union select id from r) table r", &["select on s"]),
    ("select * from t as of timestamp now(6)", &["select on t"]),
    ("select * from t for share", &["select on t"]),
    ("select * from t for update", &["select on t", "update on t"]),
    ("select * from v", &["select on v"]),
    ("select id from t limit 1 into @x", &["select on t"]),
    ("set @x = (select max(id) from t)", &["select on t"]),
    ("do (select max(id) from t)", &["select on t"]),
    ("prepare p from 'select * from t'; execute p", &["select on t"]),
    ("explain select * from t", &["select on t"]),
    ("explain analyze select * from t", &["select on t"]),
    ("explain delete from t", &["delete on t"]),
    ("explain select * from v", &["select on v", "show view on v", "select on s"]),
    ("insert into t values (3, 3)", &["insert on t"]),
    ("insert into t select id + 10, 0 from s", &["insert on t", "select on s"]),
    ("insert into t values (4, (select max(id) from s))", &["insert on t", "select on s"]),
    (
        "insert into t values (1, 5) as x on duplicate key update n = x.n",
        &["insert on t", "update on t"],
    ),
    (
        "insert into t values (1, 5) on duplicate key update n = n + 1",
        &["insert on t", "update on t", "select on t"],
    ),
    ("replace into t values (1, 1)", &["insert on t", "delete on t"]),
    ("load data local infile 'f' into table t", &["insert on t"]),
    ("load data local infile 'f' replace into table t", &["insert on t", "delete on t"]),
    ("update t set n = 1 + 1", &["update on t"]),
    ("update t set n = n + 1", &["update on t", "select on t"]),
    ("update t set n = 1 where id = 1", &["update on t", "select on t"]),
    ("update t set n = 1 order by n limit 1", &["update on t", "select on t"]),
    ("update t, s set n = 7 where t.id = s.id", &["update on t", "select on t", "select on s"]),
    (
        "delete from t where id in (select id from s)",
        &["delete on t", "select on t", "select on s"],
    ),
    ("delete t from t join s using (id)", &["delete on t", "select on t", "select on s"]),
    ("batch on id limit 2 update t set n = 0", &["update on t", "select on t"]),
    ("batch on id limit 2 dry run delete from t", &["delete on t", "select on t"]),
    (
        "batch on s.id limit 2 insert into t select id + 70, 0 from s",
        &["insert on t", "select on s"],
    ),
    ("delete from t", &["delete on t"]),
    ("insert into v values (2)", &["insert on v"]),
    ("update v set id = 3 where id = 2", &["update on v", "select on v"]),
    ("delete from v where id = 3", &["delete on v", "select on v"]),
    ("show columns from t", &["insert on t"]),
    ("describe v", &["select on v"]),
    ("show index from t", &["insert on t"]),
    ("show create table t", &["insert on t"]),
    ("show create table v", &["select on v", "show view on v"]),
    ("show create view v", &["select on v", "show view on v"]),
    ("show table t regions", &["select on t"]),
    ("show tables", &["insert on t"]),
    ("show table status", &["insert on t"]),
    ("show create database d", &["insert on t"]),
    ("use d", &["insert on t"]),
    ("lock tables t write; unlock tables", &["lock tables on *", "select on t"]),
    ("flush tables", &["reload on *.*"]),
    ("flush tables with read lock; unlock tables", &["reload on *.*"]),
    ("checksum table t", &["select on t"]),
    ("check table t", &["select on t"]),
    ("admin check table t", &["select on t"]),
    ("repair table t", &["select on t", "insert on t"]),
    ("analyze table t", &["select on t", "insert on t"]),
    ("optimize table t", &["select on t", "insert on t"]),
    ("vacuum t", &["select on t", "insert on t"]),
    ("vacuum", &["super on *.*"]),
    ("admin flush table t", &["select on t", "insert on t"]),
    ("admin compact table t", &["select on t", "insert on t"]),
    ("vacuum full t", &["select on t", "insert on t"]),
    ("optimize table t", &["select on t", "insert on t"]),
    ("vacuum", &["super on *.*"]),
    ("batch limit 1 update t set n = 1", &["update on t", "select on t"]),
    ("create temporary table x (id int)", &["create temporary tables on *"]),
    (
        "create table k (id int, foreign key (id) references t (id))",
        &["create on k", "references on t"],
    ),
    ("alter table k add foreign key (id) references t (id)", &["alter on k", "references on t"]),
    ("drop table k", &["drop on k"]),
    ("split table t by (100)", &["alter on t"]),
    ("set global wait_timeout = 1000", &["system_variables_admin on *.*"]),
    ("set @x = 1, @@global.wait_timeout = default", &["super on *.*"]),
    ("set global transaction read write", &["super on *.*"]),
    ("create database e", &["create on e.*"]),
    ("alter database e collate utf8mb4_bin", &["alter on e.*"]),
    ("drop database e", &["drop on e.*"]),
    ("create table a (id int)", &["create on a"]),
    ("create table b like t", &["create on b", "select on t"]),
    ("create table c as select * from s", &["create on c", "insert on *", "select on s"]),
    (
        "create temporary table m as select * from s",
        &["create temporary tables on *", "select on s"],
    ),
    (
        "insert into m values (9); update m set id = id + 10; alter table m add n int; desc m; truncate m; drop table m",
        &[],
    ),
    (
        "create table f (id int, foreign key (id) references s (id))",
        &["create on f", "references on s"],
    ),
    ("alter table f add foreign key (id) references t (id)", &["alter on f", "references on t"]),
    ("drop table f", &["drop on f"]),
    ("alter table a add n int", &["alter on a"]),
    ("create index i on a (n)", &["index on a"]),
    ("drop index i on a", &["index on a"]),
    ("truncate a", &["drop on a"]),
    ("rename table a to a2", &["alter on a", "drop on a", "create on *", "insert on *"]),
    ("alter table a2 rename a", &["alter on a2", "drop on a2", "create on *", "insert on *"]),
    ("drop table a, b", &["drop on a", "drop on b"]),
    ("create view w as select * from t", &["create view on *", "select on t"]),
    ("alter view w as select 1", &["create view on w", "drop on w"]),
    (
        "create or replace definer = other view w as select 2",
        &["create view on w", "drop on w", "set_any_definer on *.*"],
    ),
    ("drop view w", &["drop on w"]),
    ("create user x", &["create user on *.*"]),
    ("alter user x account lock", &["create user on *.*"]),
    ("alter user u require none", &["create user on *.*"]),
    ("alter user root@localhost account unlock", &["create user on *.*", "system_user on *.*"]),
    ("set password for x = ''", &["create user on *.*"]),
    ("rename user x to y", &["create user on *.*"]),
    ("show grants for y", &["select on mysql.*"]),
    ("show create user y", &["create user on *.*"]),
    ("select user from mysql.user", &["select on mysql.*"]),
    ("grant process on *.* to y", &["process on *.*", "grant option on *.*"]),
    ("grant select on d.* to y", &["select on *", "grant option on *"]),
    ("grant update on t to y", &["update on t", "grant option on t"]),
    ("revoke update on t from y", &["update on t", "grant option on t"]),
    ("revoke all, grant option from y", &["create user on *.*"]),
    ("drop user y", &["create user on *.*"]),
    ("flush privileges", &["reload on *.*"]),
];

const REFUSALS: [u16; 6] = [1044, 1045, 1142, 1143, 1227, 1345];

/// Leaves `u` with exactly these.
fn hold(root: &mut Client, grants: &[&str]) {
    let grants: String = grants.iter().map(|grant| format!("; grant {grant} to u")).collect();
    root.run(&format!("revoke all, grant option from u{grants}"));
}

#[test]
fn each_statement_takes_its_privileges() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(SETUP);
    root.run("create user u; grant select on d.* to u");
    let mut user = log_in(cluster.mysql_addr(0), "u", "").unwrap();
    user.run("use d");
    let file = LocalInfileHandler::new(|_, file| file.write_all(b"50\t50\n"));
    user.conn.set_local_infile_handler(Some(file));

    let mut faults = Vec::new();
    for &(sql, needed) in CASES {
        for lacking in needed {
            let others: Vec<_> = needed.iter().copied().filter(|grant| grant != lacking).collect();
            hold(&mut root, &others);
            match user.try_run(sql) {
                Err(error) if error_code(&error).is_some_and(|code| REFUSALS.contains(&code)) => {}
                other => faults.push(format!("{sql}\n    without {lacking}: {other:?}")),
            }
        }
        hold(&mut root, needed);
        if let Err(error) = user.try_run(sql) {
            faults.push(format!("{sql}\n    with {needed:?}: {error}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_refusal_does_not_tell_what_exists() {
    let cluster = Cluster::serve();
    cluster.connect().run(SETUP);
    let mut other = log_in(cluster.mysql_addr(0), "other", "").unwrap();
    for name in ["d.t", "d.absent", "absent.t"] {
        for sql in ["select nope from", "delete from", "drop table if exists", "describe"] {
            assert_eq!(other.error(&format!("{sql} {name}")), 1142, "{sql} {name}");
        }
    }
    assert_eq!([other.error("use d"), other.error("use absent")], [1044; 2]);
}

#[test]
fn a_statement_without_privileges_pays_for_one_password_hash_at_most() {
    let cluster = Cluster::serve();
    cluster.connect().run("create user u");
    let mut user = log_in(cluster.mysql_addr(0), "u", "").unwrap();
    assert_eq!(user.error("alter user u identified by 'a', u identified by 'b'"), 1227);
    user.run("alter user u identified by 'a'");
}

#[test]
fn a_prepared_statement_is_checked_each_time_it_runs() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(SETUP);
    let mut other = log_in(cluster.mysql_addr(0), "other", "").unwrap();
    let texts = ["select n from d.t where id = 1", "update d.t set n = 1", "truncate d.s"];
    assert_eq!(other.conn.prep(texts[0]).err().as_ref().and_then(error_code), Some(1142));

    root.run("grant select, update, drop on d.* to other");
    let prepared = texts.map(|text| other.conn.prep(text).unwrap());
    let mut run =
        || prepared.each_ref().map(|one| other.conn.exec_drop(one, ()).map_err(|e| error_code(&e)));
    assert_eq!(run(), [Ok(()); 3]);
    root.run("revoke all on d.* from other");
    assert_eq!(run(), [Err(Some(1142)); 3]);
}

#[test]
fn an_account_sees_only_its_own_tables_and_sessions() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(SETUP);
    root.run("grant insert on d.s to other");
    let connect = || log_in(cluster.mysql_addr(0), "other", "").unwrap();
    let (mut other, mut twin) = (connect(), connect());
    assert_eq!(other.column::<String>("show databases"), ["d", "information_schema"]);
    assert_eq!(other.column::<String>("show tables from d"), ["s"]);
    for table in
        ["tables", "columns", "statistics", "key_column_usage", "table_constraints", "partitions"]
    {
        let sql = format!(
            "select distinct table_name from information_schema.{table} where table_schema = 'd'"
        );
        assert_eq!(other.column::<String>(&sql), ["s"], "{table}");
    }
    assert_eq!(other.value::<u32>("select count(*) from information_schema.views"), 0);
    let grantees = "select distinct grantee from information_schema.user_privileges";
    assert_eq!(other.column::<String>(grantees), ["'other'@'%'"]);

    let users = "select distinct user from information_schema.processlist order by 1";
    let kill_root = format!("kill query {}", root.value::<u32>("select connection_id()"));
    assert_eq!(other.column::<String>(users), ["other"]);
    assert_eq!(other.error(&kill_root), 1095);
    other.run(&format!("kill {}", twin.value::<u32>("select connection_id()")));
    root.run("grant process, connection_admin on *.* to other");
    assert_eq!(other.column::<String>(users), ["other", "root"]);
    other.run(&kill_root);
}

#[test]
fn a_batch_job_is_its_users_own() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(SETUP);
    root.run("grant all on d.* to other");
    root.error("batch on id limit 1 update t set n = 1 / (id - 2)");
    let id = root.value::<u64>("show batch jobs");
    let mut other = log_in(cluster.mysql_addr(0), "other", "").unwrap();
    assert!(other.rows("show batch jobs").is_empty());
    assert_eq!(
        ["resume", "cancel"].map(|verb| other.error(&format!("{verb} batch {id}"))),
        [1227; 2]
    );
    root.run("grant super on *.* to other");
    other.run(&format!("cancel batch {id}"));
}

#[test]
fn a_resumed_job_runs_as_the_account_that_started_it() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(SETUP);
    root.run("grant select, update on d.* to other");
    let mut other = log_in(cluster.mysql_addr(0), "other", "").unwrap();
    other.run("use d");
    other.error("batch limit 1 update t set n = 10 / (select id - 1 from s)");
    let resume = format!("resume batch {}", root.value::<u64>("show batch jobs"));
    root.run("update s set id = 2; revoke select on d.* from other");
    assert_eq!(root.error(&resume), 1142);

    root.run("create user other@localhost");
    assert_eq!(log_in(cluster.mysql_addr(0), "other", "").unwrap().error(&resume), 1227);

    root.run("create temporary table s (id int); insert into s values (3)");
    root.run(&format!("grant select on d.* to other; {resume}"));
    assert_eq!(root.column::<i32>("select n from t"), [10, 10]);
}
