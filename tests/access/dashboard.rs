//! The dashboard's routes: who may read them, and what they say. `tests/clients/test_dashboard.py`
//! drives the page.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Cluster, Node, PATIENCE, Topology, wait_for, wait_until};

const DATA_ROUTES: [&str; 7] = [
    "session",
    "cluster",
    "regions",
    "activity/300",
    "statements/total",
    "slow-queries",
    "slow-queries/1",
];

/// Sends the same headers, which are whole lines, with each request.
struct Browser {
    addr: SocketAddr,
    headers: String,
}

impl Browser {
    fn at(addr: SocketAddr) -> Self {
        Self { addr, headers: format!("host: {addr}\r\n") }
    }

    fn with(self, header: &str) -> Self {
        Self { headers: format!("{}{header}\r\n", self.headers), ..self }
    }

    fn signed_in(addr: SocketAddr, credentials: &str) -> Self {
        Self::at(addr)
            .with(&format!("authorization: Basic {}", BASE64_STANDARD.encode(credentials)))
    }

    fn send(&self, line: &str, content_type: &str, body: &str) -> String {
        let mut socket = TcpStream::connect(self.addr).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let content = format!("content-type: {content_type}\r\ncontent-length: {}", body.len());
        let request = format!("{line} HTTP/1.1\r\n{}{content}\r\n\r\n{body}", self.headers);
        socket.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    fn call(&self, line: &str, body: &str) -> (u16, Value) {
        let response = self.send(line, "application/json", body);
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap())
    }

    fn try_get(&self, route: &str) -> (u16, Value) {
        self.call(&format!("GET /api/{route}"), "")
    }

    fn get(&self, route: &str) -> Value {
        let (status, answer) = self.try_get(route);
        assert_eq!(status, 200, "{route}: {answer}");
        answer
    }

    fn explain(&self, sql: &str) -> (u16, Value) {
        self.call("POST /api/explain", &json!({ "sql": sql, "database": "test" }).to_string())
    }

    #[track_caller]
    fn assert_every_route_gives(&self, status: u16) {
        for route in DATA_ROUTES {
            assert_eq!(self.try_get(route).0, status, "{route} with {}", self.headers);
        }
        assert_eq!(self.explain("select 1").0, status, "{}", self.headers);
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Each operator's depth, name and task, in the order of EXPLAIN.
fn flatten(plan: &Value, depth: usize) -> Vec<String> {
    let own =
        format!("{depth} {} {}", plan["id"].as_str().unwrap(), plan["task"].as_str().unwrap());
    let inputs = list(&plan["inputs"]).iter().flat_map(|input| flatten(input, depth + 1));
    [own].into_iter().chain(inputs).collect()
}

#[test]
fn the_dashboard_takes_an_account_with_process_and_refuses_other_sites() {
    let cluster = Cluster::serve();
    let (mut root, addr) = (cluster.connect(), cluster.http_addr(Node::Serve));
    root.run("create table open (n int); create table secret (n int); create database private");
    root.run("create user ops identified by 'pw', app identified by 'pw'");
    root.run("grant process on *.* to ops; grant select on test.open to ops");
    root.run("grant all on test.* to app; set long_query_time = 0; select 1");

    Browser::at(addr).assert_every_route_gives(200);
    Browser::at(addr).with(&format!("origin: http://{addr}")).assert_every_route_gives(200);
    for header in [
        "origin: http://a.example",
        "origin: null",
        "origin: http://127.0.0.1",
        "sec-fetch-site: same-site",
    ] {
        Browser::at(addr).with(header).assert_every_route_gives(403);
    }
    let rebound = Browser { addr, headers: "host: a.example\r\n".to_owned() };
    rebound.with("origin: http://a.example").assert_every_route_gives(403);
    let as_form =
        Browser::at(addr).send("POST /api/explain", "text/plain", r#"{"sql":"select 1"}"#);
    assert!(as_form.starts_with("HTTP/1.1 415"), "{as_form}");

    root.run("set password = 'secret'");
    Browser::at(addr).assert_every_route_gives(401);
    assert_eq!(Browser::signed_in(addr, "ops:wrong").try_get("cluster").0, 401);
    Browser::signed_in(addr, "app:pw").assert_every_route_gives(403);
    let page = Browser::at(addr).send("GET /", "text/plain", "");
    assert!(page.starts_with("HTTP/1.1 200"), "{page}");
    assert!(page.contains("content-security-policy: default-src 'none'"), "{page}");

    let ops = Browser::signed_in(addr, "ops:pw");
    ops.assert_every_route_gives(200);
    assert_eq!(ops.get("session"), json!({ "account": "ops@%", "databases": ["test"] }));
    let map = ops.get("regions").to_string();
    assert!(map.contains("test.open") && !map.contains("secret"), "{map}");
    assert_eq!(ops.explain("select * from open").0, 200);
    assert_eq!(ops.explain("select * from secret").1["code"], 1142);
    root.run("revoke process on *.* from ops");
    ops.assert_every_route_gives(403);
}

#[test]
fn the_dashboard_shows_plans_and_runs_nothing() {
    let cluster = Cluster::serve();
    let (mut root, browser) = (cluster.connect(), Browser::at(cluster.http_addr(Node::Serve)));
    root.run("create table t (id int primary key, n int); insert into t values (1, 1)");

    let join = "select count(*) from t a join t b on a.n = b.n where b.n > 0";
    let explained = root.rows(&format!("explain {join}"));
    let expected = Vec::from_iter(explained.iter().map(|row| {
        let indent = row[0].chars().position(|c| c.is_ascii_alphabetic()).unwrap();
        format!("{} {} {}", indent / 2, String::from_iter(row[0].chars().skip(indent)), row[2])
    }));
    assert!(expected[0].ends_with("root") && expected.last().unwrap().ends_with("cop[kv]"));
    for sql in [join, &format!("/* mine */ EXPLAIN {join};")] {
        assert_eq!(flatten(&browser.explain(sql).1, 0), expected);
    }

    for sql in
        ["delete from t", "update t set n = 2", "insert into t values (2, 2)", "select sleep(1000)"]
    {
        assert_eq!(browser.explain(sql).0, 200, "{sql}");
    }
    for sql in [
        "analyze delete from t",
        "explain analyze delete from t",
        "/*! analyze */ delete from t",
        "explain explain analyze delete from t",
        "select 1; delete from t",
        "drop table t",
        "explain",
        "",
    ] {
        assert_eq!(browser.explain(sql).0, 400, "{sql}");
    }
    assert_eq!(root.rows("select * from t"), [["1", "1"]]);

    root.run("set long_query_time = 0");
    root.run(join);
    let listed = wait_for("the slow query", || {
        list(&browser.get("slow-queries")).iter().find(|query| query["text"] == join).cloned()
    });
    let slow = browser.get(&format!("slow-queries/{}", listed["id"]));
    assert_eq!(flatten(&slow["plan"], 0), expected);
    assert_eq!(browser.try_get("slow-queries/999").0, 404);

    (0..30).for_each(|id| drop(root.run(&format!("select n from t where id = {id}"))));
    assert_eq!(browser.get("statements/count")[0]["count"], 30);
    wait_until("a rate and a latency", || {
        let is_busy = |point: &Value| {
            point["reads"].as_f64() > Some(0.0) && point["p99_micros"].as_f64() > Some(0.0)
        };
        list(&browser.get("activity/300")["points"]).iter().any(is_busy)
    });
}

#[test]
fn the_dashboard_follows_a_cluster_as_it_fails() {
    let cluster = Cluster::start(Topology::default());
    let (mut root, browser) = (cluster.connect(), Browser::at(cluster.http_addr(Node::Sql(0))));
    root.run("create table t (id int primary key); split table t between (0) and (100) regions 4");
    let wait_for_state = |state: &str| {
        wait_for(state, || {
            let map = browser.get("regions");
            let regions = list(&map["regions"]);
            let is_so = |region: &Value| {
                region["state"] == state && region["leader"].is_null() == (state == "no_quorum")
            };
            (regions.len() == 4 && regions.iter().all(is_so)).then_some(map)
        })
    };
    let map = wait_for_state("sound");
    assert_eq!(map["spans"], json!([{ "first": 0, "count": 4, "tables": ["test.t"] }]));

    cluster.kill(Node::Kv(0));
    wait_for_state("under_replicated");
    let status = browser.get("cluster");
    let down = Vec::from_iter(list(&status["nodes"]).iter().filter(|node| node["health"] != "up"));
    assert_eq!((down.len(), &status["under_replicated"]), (1, &json!(4)));
    assert_eq!(down[0]["addr"], cluster.addr(Node::Kv(0)).to_string());

    cluster.kill(Node::Kv(1));
    wait_for_state("no_quorum");
    cluster.kill(Node::Coordinator(0));
    assert_eq!(browser.try_get("cluster").0, 503);
    assert!(!list(&browser.get("statements/total")).is_empty());
}
