//! The public gRPC service.

use copra_proto::sql::execute_response::Part;
use copra_proto::sql::sql_client::SqlClient;
use copra_proto::sql::value::Kind;
use copra_proto::sql::{ERROR_CODE_TRAILER, ExecuteRequest, SQL_STATE_TRAILER};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::support::{Cluster, wait_until};

async fn connect(cluster: &Cluster) -> SqlClient<Channel> {
    SqlClient::connect(format!("http://{}", cluster.grpc_addr(0))).await.unwrap()
}

fn request(sql: &str, params: &[Kind]) -> ExecuteRequest {
    let params = params.iter().cloned().map(Into::into).collect();
    ExecuteRequest { sql: sql.to_owned(), params, ..Default::default() }
}

async fn execute(
    client: &mut SqlClient<Channel>,
    request: ExecuteRequest,
) -> Result<Vec<Part>, Status> {
    let mut responses = client.execute(request).await?.into_inner();
    let mut parts = Vec::new();
    while let Some(response) = responses.message().await? {
        parts.extend(response.part);
    }
    Ok(parts)
}

#[tokio::test]
async fn every_kind_of_value_goes_in_and_comes_back() {
    let cases = [
        ("int", Kind::NullValue(true)),
        ("bigint", Kind::IntValue(i64::MIN)),
        ("bigint unsigned", Kind::UintValue(u64::MAX)),
        ("float", Kind::DoubleValue(1.1)),
        ("decimal(12,3)", Kind::DecimalValue("-12.340".into())),
        ("varchar(20)", Kind::StringValue("张三".into())),
        ("enum('a','b')", Kind::StringValue("b".into())),
        ("blob", Kind::BytesValue(vec![0, 0xFF].into())),
        ("date", Kind::DateValue("2024-02-29".into())),
        ("datetime(3)", Kind::DatetimeValue("2024-02-29 13:05:00.250".into())),
        ("time", Kind::TimeValue("-838:59:59".into())),
        ("json", Kind::JsonValue("[1, \"a\"]".into())),
    ];
    let (types, values): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let cluster = Cluster::serve();
    let columns: Vec<String> =
        types.iter().enumerate().map(|(i, ty)| format!("c{i} {ty}")).collect();
    cluster.connect().run(&format!("create database d; create table d.t ({})", columns.join(",")));
    let client = &mut connect(&cluster).await;

    let insert = format!("insert into d.t values (?{})", ", ?".repeat(values.len() - 1));
    let parts = execute(client, request(&insert, &values)).await.unwrap();
    assert!(matches!(&parts[..], [Part::Summary(summary)] if summary.rows_affected == 1));

    let select = ExecuteRequest { database: "d".into(), ..request("select * from t", &[]) };
    let parts = execute(client, select).await.unwrap();
    let [Part::Columns(columns), Part::Rows(rows), Part::Summary(summary)] = &parts[..] else {
        panic!("{parts:?}");
    };
    assert_eq!(columns.columns.iter().map(|column| &column.r#type).collect::<Vec<_>>(), types);
    assert_eq!(rows.rows[0].values, request("", &values).params);
    assert_eq!(summary.rows_returned, 1);
}

#[tokio::test]
async fn a_large_result_comes_in_messages_that_default_clients_accept() {
    let cluster = Cluster::serve();
    let values: Vec<String> = (0..1_000).map(|id| format!("({id})")).collect();
    let mut mysql = cluster.connect();
    mysql.run(&format!(
        "create table t (id int primary key); insert into t values {}",
        values.join(",")
    ));

    let select = request("select repeat('x', 10000) from t", &[]);
    let parts = execute(&mut connect(&cluster).await, select).await.unwrap();
    let rows = |part: &Part| if let Part::Rows(rows) = part { rows.rows.len() } else { 0 };
    assert_eq!(parts.iter().map(rows).sum::<usize>(), 1_000);
}

#[tokio::test]
async fn a_failed_call_carries_mysqls_codes_and_commits_nothing() {
    let cluster = Cluster::serve();
    let mut mysql = cluster.connect();
    mysql.run("create table t (id int primary key)");
    let client = &mut connect(&cluster).await;

    let status = execute(client, request("insert into t values (1), (1)", &[])).await.unwrap_err();
    assert_eq!(status.code(), Code::AlreadyExists);
    assert_eq!(status.metadata().get(ERROR_CODE_TRAILER).unwrap(), "1062");
    assert_eq!(status.metadata().get(SQL_STATE_TRAILER).unwrap(), "23000");

    let one = [Kind::IntValue(1)];
    let refused = [
        (request("begin; insert into t values (1)", &[]), Code::FailedPrecondition),
        (request("insert into t values (?), (?)", &one), Code::InvalidArgument),
        (request("insert into t values (?); do 0", &one), Code::InvalidArgument),
        (request("insert into t values (?)", &[]), Code::InvalidArgument),
        (
            request("insert into t values (?)", &[Kind::DecimalValue("1x".into())]),
            Code::InvalidArgument,
        ),
    ];
    for (request, code) in refused {
        assert_eq!(execute(client, request.clone()).await.unwrap_err().code(), code, "{request:?}");
    }
    assert_eq!(mysql.value::<u64>("select count(*) from t"), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_session_holds_its_transaction_through_an_error_until_it_is_dropped() {
    let cluster = Cluster::serve();
    let mut mysql = cluster.connect();
    mysql.run("create table t (id int primary key, n int); insert into t values (1, 0)");

    let (requests, outgoing) = mpsc::channel(4);
    let call = connect(&cluster).await.session(ReceiverStream::new(outgoing)).await;
    let mut responses = call.unwrap().into_inner();
    for sql in ["begin; update t set n = 100", "selec", "select sleep(100000)"] {
        requests.send(request(sql, &[])).await.unwrap();
    }
    let mut next = async || responses.message().await.unwrap().unwrap().part.unwrap();
    assert!(matches!(next().await, Part::Summary(begun) if begun.more_results));
    assert!(
        matches!(next().await, Part::Summary(updated) if updated.in_transaction && !updated.more_results)
    );
    assert!(
        matches!(next().await, Part::Error(error) if error.code == 1064 && error.in_transaction)
    );

    drop((requests, responses));
    mysql.run("update t set n = n + 1");
    assert_eq!(mysql.value::<i32>("select n from t"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_idles_or_stops_reading_loses_its_locks() {
    let cluster = Cluster::serve();
    let mut other = cluster.connect();
    other.run(
        "create table t (id int primary key, n int); insert into t values (1, 0), (2, 0), (3, 0)",
    );
    let endless = "select repeat('x', 1000000 + a.id) from t a, t b, t c, t d";
    let stalls = ["set wait_timeout = 1", &format!("set net_write_timeout = 1; {endless}")];
    let mut open = Vec::new();
    for (id, stall) in (1..).zip(stalls) {
        let (requests, outgoing) = mpsc::channel(1);
        let call = connect(&cluster).await.session(ReceiverStream::new(outgoing)).await;
        let mut responses = call.unwrap().into_inner();
        let sql = format!("begin; update t set n = 9 where id = {id}; {stall}");
        requests.send(request(&sql, &[])).await.unwrap();
        for _ in ["begin", "update"] {
            responses.message().await.unwrap();
        }
        open.push((requests, responses));
    }
    other.run("update t set n = n + 1");
    assert_eq!(other.column::<i32>("select n from t"), [1; 3]);
    for (_requests, mut responses) in open {
        let ending = loop {
            match responses.message().await {
                Ok(Some(_)) => {}
                ending => break ending,
            }
        };
        assert_eq!(ending.unwrap_err().code(), Code::DeadlineExceeded);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_has_stopped_reading_can_be_killed() {
    let cluster = Cluster::serve();
    let mut other = cluster.connect();
    other.run("create table t (id int primary key, n int); insert into t values (1, 0), (2, 0)");
    let (requests, outgoing) = mpsc::channel(1);
    let _unread = connect(&cluster).await.session(ReceiverStream::new(outgoing)).await.unwrap();
    let sql = "set net_write_timeout = 100000; begin; update t set n = 9;
               select repeat('x', 1000000 + a.id) from t a, t b, t c, t d, t e, t f";
    requests.send(request(sql, &[])).await.unwrap();
    let stalled = "select id from information_schema.processlist \
                   where info like 'select repeat%' and time >= 2";
    wait_until("the result to stall", || !other.rows(stalled).is_empty());
    other.run(&format!("kill ({stalled}); update t set n = n + 1"));
    assert_eq!(other.column::<i32>("select n from t"), [1; 2]);
}

#[tokio::test]
async fn the_rust_example_runs() {
    let cluster = Cluster::serve();
    let mut printed = Vec::new();
    super::example::run(&cluster.grpc_addr(0).to_string(), &mut printed).await.unwrap();
    assert_eq!(
        String::from_utf8(printed).unwrap(),
        "account 1 holds 87.50\naccount 2 holds 12.50\n"
    );
}
