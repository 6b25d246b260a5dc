//! The plan cache: when it is used, and that using it changes nothing.

mod differential;
mod statements;

use mysql::prelude::Queryable;

use crate::support::{Client, Cluster, error_code};

fn was_cached(client: &mut Client) -> bool {
    client.value::<u8>("select @@last_plan_from_cache") == 1
}

/// Runs a statement until the cache has it, and returns its last rows.
#[track_caller]
fn warmed(client: &mut Client, sql: &str) -> Vec<Vec<String>> {
    let rows = (0..4).map(|_| client.rows(sql)).last().unwrap();
    assert!(was_cached(client), "{sql} is not cached");
    rows
}

fn with_table() -> (Cluster, Client) {
    let cluster = Cluster::serve();
    let mut client = cluster.connect();
    client.run("create table t (id int primary key, k int, c varchar(20), key (k))");
    client.run("insert into t values (1, 10, 'a'), (2, 20, 'b'), (3, 30, 'c')");
    (cluster, client)
}

#[test]
fn statements_over_one_table_are_cached_within_a_bound() {
    let (_cluster, mut client) = with_table();
    for sql in [
        "select c from t where id = ?",
        "select * from t where id in (?, 2, 3) for update",
        "select distinct c from t where id between ? and 100 order by c limit 5",
        "select k, sum(id) from t where k > ? and now() > '2000-01-01' group by k having k > 5",
        "update t set k = k + ?, c = concat(c, 'x') where id = 1",
        "delete from t where k = ? order by id limit 1",
        "insert into t values (?, -5, null) on duplicate key update k = values(k) + 1",
        "replace into t (id, c) values (?, connection_id())",
    ] {
        let prepared = client.conn.prep(sql).unwrap();
        for value in 1..5 {
            client.conn.exec_drop(&prepared, (value,)).unwrap();
            assert_eq!(was_cached(&mut client), value > 1, "{sql}");
            client.run(&sql.replace('?', &(value * 7).to_string()));
            assert_eq!(was_cached(&mut client), value > 2, "{sql} as text");
        }
    }
    for sql in [
        "select now(6), c from t where id = 1",
        "select cast(time '10:00:00' as datetime) from t where id = 1",
        "select @v, last_insert_id() from t where id = 1",
        "select rand(1) from t where id = 1",
        "select c from t where id = (select 1)",
        "select t.c from t join t u using (id) where id = 1",
    ] {
        (0..4).for_each(|_| drop(client.run(sql)));
        assert!(!was_cached(&mut client), "{sql}");
    }

    let mut most = 0;
    for alias in 0..150 {
        let sql = format!("select c a{alias} from t where c in ('{}')", "x".repeat(8000));
        (0..2).for_each(|_| drop(client.run(&sql)));
        most = client.value::<u64>("select @@copra_plan_cache_bytes").max(most);
    }
    assert!((1 << 20..=2 << 20).contains(&most), "{most}");
    client.run("set copra_plan_cache = off");
    (0..4).for_each(|_| drop(client.run("select c from t where id = 1")));
    assert_eq!(
        client.rows("select @@last_plan_from_cache, @@copra_plan_cache_bytes"),
        [["0", "0"]]
    );
}

#[test]
fn a_cached_plan_follows_what_other_sessions_change() {
    let (cluster, mut root) = with_table();
    root.run("create user u; grant select on test.t to u");
    let options = Client::options(cluster.mysql_addr(0)).user(Some("u")).prefer_socket(false);
    let mut user = Client { conn: mysql::Conn::new(options.db_name(Some("test"))).unwrap() };
    let point = "select * from t where id = 2";
    assert_eq!(warmed(&mut user, point), [["2", "20", "b"]]);
    root.run("alter table t drop column c");
    assert_eq!(user.rows(point), [["2", "20"]]);
    warmed(&mut user, point);
    root.run("truncate t");
    assert!(user.rows(point).is_empty());
    warmed(&mut user, point);
    root.run("revoke select on test.t from u");
    assert_eq!(user.try_run(point).map_err(|error| error_code(&error)).err(), Some(Some(1142)));

    // An index that is newer than a transaction's snapshot has no entries in it.
    let (mut reader, by_value) = (cluster.connect(), "select id from v where n = 5");
    root.run("create table v (id int primary key, n int); insert into v values (1, 5)");
    reader.run("begin; select * from v");
    root.run("create index n on v (n)");
    assert_eq!(warmed(&mut reader, by_value), [["1"]]);
    reader.run("commit");
    assert_eq!(warmed(&mut reader, by_value), [["1"]]);
}
