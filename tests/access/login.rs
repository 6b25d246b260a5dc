//! Passwords, over each way in.

use std::fs;
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use copra_proto::sql::ExecuteRequest;
use copra_proto::sql::sql_client::SqlClient;
use mysql::ChangeUserOpts;
use tonic::Code;

use super::{http_status, log_in, outcome, shell};
use crate::support::{Cluster, Node, Process, copra, error_code};

fn basic(credentials: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(credentials))
}

#[test]
fn both_plugins_take_the_right_password_and_no_other() {
    let cluster = Cluster::serve();
    let (mut root, addr) = (cluster.connect(), cluster.mysql_addr(0));
    let long = "pässword: longer than the twenty bytes of a nonce";
    for plugin in ["caching_sha2_password", "mysql_native_password"] {
        root.run(&format!("create user u identified with {plugin} by '{long}'"));
        // For caching_sha2_password, the first round uses RSA and the second the cache.
        for _ in 0..2 {
            assert_eq!(["wrong", ""].map(|bad| log_in(addr, "u", bad).err()), [Some(1045); 2]);
            let mut user = log_in(addr, "u", long).unwrap();
            assert_eq!(user.rows("select user(), current_user()"), [["u@localhost", "u@%"]]);
        }
        let mut user = log_in(addr, "u", long).unwrap();
        assert!(user.value::<String>("show create user u").contains(" AS <secret> "));
        assert_eq!(user.error("alter user user() identified by 'new' replace 'wrong'"), 3891);
        user.run("set password = 'new'");
        assert_eq!(log_in(addr, "u", long).err(), Some(1045));

        let creation = root.value::<String>("show create user u");
        assert!(creation.contains(plugin), "{creation}");
        root.run(&format!("drop user u; {creation}; alter user u account lock"));
        assert_eq!(
            ["new", "wrong"].map(|given| log_in(addr, "u", given).err()),
            [Some(3118), Some(1045)]
        );
        root.run("alter user u account unlock");
        log_in(addr, "u", "new").unwrap();
        root.run("alter user u require ssl");
        assert_eq!(log_in(addr, "u", "new").err(), Some(1045));
        root.run("drop user u");
        assert_eq!(log_in(addr, "u", "new").err(), Some(1045));
    }

    root.run("create user a identified by 'pw', n identified with mysql_native_password by 'pw', far@'10.%'");
    assert_eq!(log_in(addr, "far", "").err(), Some(1045));
    let mut client = log_in(addr, "root", "").unwrap();
    let as_user = |user: &str, password: &str| {
        ChangeUserOpts::default().with_user(Some(user.into())).with_pass(Some(password.into()))
    };
    for user in ["a", "n", "a"] {
        client.run("set @kept = 1");
        client.conn.change_user(as_user(user, "pw")).unwrap();
        assert_eq!(
            client.rows("select current_user(), @kept"),
            [[format!("{user}@%"), "NULL".into()]]
        );
        assert_eq!(client.error("use test"), 1044);
    }
    let refused = client.conn.change_user(as_user("n", "wrong")).unwrap_err();
    assert_eq!(error_code(&refused), Some(1045));
    assert!(client.try_run("select 1").is_err());
}

#[tokio::test]
async fn grpc_and_the_metrics_take_the_same_accounts() {
    let cluster = Cluster::serve();
    let mut root = cluster.connect();
    root.run("create table t (n int); create user u identified by 'a:b'; grant select on t to u");
    let mut client = SqlClient::connect(format!("http://{}", cluster.grpc_addr(0))).await.unwrap();
    let mut call = async |authorization: &str, sql: &str| {
        let mut request =
            tonic::Request::new(ExecuteRequest { sql: sql.into(), ..Default::default() });
        request.metadata_mut().insert("authorization", authorization.parse().unwrap());
        let mut responses =
            client.execute(request).await.map_err(|status| status.code())?.into_inner();
        while responses.message().await.map_err(|status| status.code())?.is_some() {}
        Ok(())
    };
    assert_eq!(call(&basic("u:a:b"), "select * from t").await, Ok(()));
    assert_eq!(call(&basic("u:a:b"), "delete from t").await, Err(Code::PermissionDenied));
    for bad in
        [&basic("u:a")[..], &basic("u:"), &basic("u"), &basic("nobody:"), "Basic !", "Bearer x", ""]
    {
        assert_eq!(call(bad, "select 1").await, Err(Code::Unauthenticated), "{bad}");
    }

    let get = |path, credentials: &str| {
        let header = format!("authorization: {}\r\n", basic(credentials));
        http_status(TcpStream::connect(cluster.http_addr(Node::Serve)).unwrap(), path, &header)
    };
    assert_eq!(
        [get("/health", "u:a"), get("/metrics", "u:a"), get("/metrics", "u:a:b")],
        [200, 401, 403]
    );
    root.run("grant process on *.* to u");
    assert_eq!(get("/metrics", "u:a:b"), 200);
}

#[test]
fn the_first_root_password_comes_from_a_file_or_a_variable_and_only_once() {
    let dir = tempfile::tempdir().unwrap();
    let (file, log) = (dir.path().join("password"), dir.path().join("log"));
    fs::write(&file, "\u{FEFF}hunter2 \r\n").unwrap();
    let serve = |data: &str| {
        let mut command = copra();
        command.args(["serve", "--mysql-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"]);
        command.arg("--data-dir").arg(dir.path().join(data));
        command
    };
    let accounts = |server: &Process, password| {
        let sql = "select group_concat(host order by host) from mysql.user";
        outcome(&mut shell(server.addr("grpc"), "root", password, sql))
    };

    let server = Process::start(serve("one").arg("--root-password-file").arg(&file), &log);
    assert!(accounts(&server, "hunter2 ").unwrap().contains("%,localhost"));
    assert!(accounts(&server, "").unwrap_err().contains("ERROR 1045"));
    outcome(shell(server.addr("grpc"), "root", "", "select 1").arg("--password-file").arg(&file))
        .unwrap();
    assert_eq!(log_in(server.addr("mysql"), "root", "").err(), Some(1045));
    assert_eq!(http_status(TcpStream::connect(server.addr("http")).unwrap(), "/metrics", ""), 401);
    drop(server);

    for (data, password) in [("one", "hunter2 "), ("two", "hunter3")] {
        let server = Process::start(serve(data).env("COPRA_ROOT_PASSWORD", "hunter3"), &log);
        accounts(&server, password).unwrap();
    }
    assert!(!fs::read_to_string(&log).unwrap().contains("hunter"));
    let refused = outcome(serve("three").env("COPRA_ROOT_PASSWORD", "").arg("--exit-with-stdin"));
    assert!(refused.unwrap_err().contains("the root password is empty"));
}
