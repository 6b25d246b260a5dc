//! The statements that manage accounts. Texts and error numbers are MySQL 8.4's.

use std::fs;

use super::log_in;
use crate::support::{Cluster, Node, Topology, wait_for};

#[test]
fn grants_are_shown_as_the_statements_that_would_make_them() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run(
        "create table t (a int); create table s (a int); create user u;
         grant all on d.* to u with grant option; grant insert, select on t to u;
         grant all privileges on table test.s to 'u'@'%'; grant usage on `e\\_%`.* to u with grant option;
         grant process, connection_admin on *.* to u",
    );
    let grants = root.run("show grants for u");
    assert_eq!(grants.columns, ["Grants for u@%"]);
    let lines = grants.rows.concat();
    assert_eq!(
        lines,
        [
            "GRANT PROCESS ON *.* TO `u`@`%`",
            "GRANT CONNECTION_ADMIN ON *.* TO `u`@`%`",
            "GRANT ALL PRIVILEGES ON `d`.* TO `u`@`%` WITH GRANT OPTION",
            "GRANT USAGE ON `e\\_%`.* TO `u`@`%` WITH GRANT OPTION",
            "GRANT ALL PRIVILEGES ON `test`.`s` TO `u`@`%`",
            "GRANT SELECT, INSERT ON `test`.`t` TO `u`@`%`",
        ]
    );
    root.run("revoke all privileges, grant option from u");
    assert_eq!(root.column::<String>("show grants for u"), ["GRANT USAGE ON *.* TO `u`@`%`"]);
    root.run(&lines.join(";"));
    assert_eq!(root.column::<String>("show grants for u"), lines);

    let everything =
        root.column::<String>("show grants").join(";").replace("`root`@`localhost`", "u");
    root.run(&everything);
    assert_eq!(
        root.rows("select host, user, super_priv from mysql.user order by user"),
        [["localhost", "root", "Y"], ["%", "u", "Y"]]
    );
}

#[test]
fn a_statement_that_fails_changes_no_account() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run("create table t (a int); create user u, w");
    let cases = [
        ("create user v, u", 1396),
        ("drop user u, nobody", 1396),
        ("alter user u, nobody account lock", 1396),
        ("rename user u to x, w to x", 1396),
        ("show create user nobody", 1396),
        ("show grants for nobody", 1141),
        ("set password for nobody = 'x'", 1133),
        ("grant select on t to u, nobody", 1410),
        ("grant select on absent to u", 1146),
        ("grant process on test.* to u", 1221),
        ("grant lock tables on t to u", 1144),
        ("grant connection_admin on test.* to u", 3619),
        ("grant select on information_schema.* to u", 1044),
        ("revoke select on test.* from u", 1141),
        ("revoke select on t from u", 1147),
        ("revoke all, grant option from nobody", 1269),
        ("create user aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", 1470),
        ("create user v identified with absent", 1524),
        ("create user v identified with mysql_native_password as 'x'", 1827),
        ("grant select (a) on t to u", 1235),
        ("grant a_role to u", 1235),
        ("create user v require x509", 1235),
        ("create user v password expire", 1235),
        ("create user v with max_user_connections 3", 1235),
        ("create user ''", 1235),
    ];
    for (sql, code) in cases {
        assert_eq!(root.error(sql), code, "{sql}");
    }
    root.run("create user if not exists u account lock; drop user if exists nobody");
    root.run("revoke if exists select on t from u, nobody ignore unknown user");
    let users = "select concat(user, account_locked) from mysql.user order by 1";
    assert_eq!(root.column::<String>(users), ["rootN", "uN", "wN"]);
    assert_eq!(root.rows("show grants for u").len(), 1);
}

#[test]
fn a_grant_on_a_pattern_reaches_and_passes_on_only_what_it_matches() {
    let cluster = Cluster::serve();
    cluster.connect().run("create user u, w; grant all on `app\\_%`.* to u with grant option");
    let mut user = log_in(cluster.mysql_addr(0), "u", "").unwrap();
    user.run("create database app_1; grant select on `app\\_1`.* to w");
    for sql in
        ["create database app1", "grant select on `app%`.* to w", "grant select on `app_1`.* to w"]
    {
        assert_eq!(user.error(sql), 1044, "{sql}");
    }
}

#[test]
fn every_node_sees_a_change_at_once_and_after_a_restart() {
    let cluster = Cluster::start(Topology { sql_nodes: 2, ..Topology::default() });
    let (mut root, elsewhere) = (cluster.connect_to(0), cluster.mysql_addr(1));
    root.run(
        "create table t (a int); create user u identified with mysql_native_password by 'one'",
    );
    let mut user = log_in(elsewhere, "u", "one").unwrap();
    for _ in 0..5 {
        root.run("grant select, alter on t to u");
        user.run("select * from test.t; alter table test.t comment 'x'");
        root.run("revoke alter on t from u");
        assert_eq!(user.error("alter table test.t comment 'y'"), 1142);
        root.run("revoke select on t from u");
        assert_eq!(user.error("select * from test.t"), 1142);
    }
    root.run("grant select on t to u; rename user u to w");
    user.run("select * from test.t");
    assert_eq!(log_in(elsewhere, "u", "one").err(), Some(1045));

    // The session of a dropped account gains nothing from a new one of its name.
    root.run("drop user w; create user u identified with mysql_native_password by 'two'; grant all on *.* to u");
    assert_eq!(user.error("select * from test.t"), 1142);
    assert_eq!(user.error("set password = 'mine'"), 1133);

    cluster.kill_all();
    cluster.restart_all();
    log_in(elsewhere, "u", "two").unwrap().run("select * from test.t");
}

#[test]
fn no_error_log_or_process_list_shows_a_password() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run("create user u identified by 'hunter2'");
    for sql in [
        "create user u identified by 'hunter2'",
        "create user v identified by hunter2",
        "create user v identified 'hunter2'",
        "create user v identified with 'hunter2'",
        "create user v v identified by 'hunter2'",
        "creat user v identified by 'hunter2'",
        "grant select on *.* to u identified by 'hunter2'",
        "set password = password('hunter2')",
        "set password = 'x' replace 'hunter2'",
        "selec 1; alter user u identified by 'hunter2'",
        "prepare p from 'alter user u identified by ''hunter2'' oops'",
    ] {
        let error = root.try_run(sql).unwrap_err();
        let told = format!("{error} {:?}", root.rows("show warnings"));
        assert!(!told.contains("hunter2"), "{told}");
    }

    let id = root.value::<u32>("select connection_id()");
    let sql = "do sleep(1000), 'alter user u identified by ''hunter2'''";
    let running = std::thread::spawn(move || drop(root.try_run(sql)));
    let mut watcher = cluster.connect();
    let shown = wait_for("the statement to be listed", || {
        watcher
            .rows("show full processlist")
            .concat()
            .into_iter()
            .find(|cell| cell.contains("sleep"))
    });
    assert_eq!(shown, "do sleep(1000), 'alter user <secret>");
    watcher.run(&format!("kill {id}"));
    running.join().unwrap();

    let log = cluster.data_dir(Node::Serve).with_extension("log");
    assert!(!fs::read_to_string(log).unwrap().contains("hunter2"));
}
