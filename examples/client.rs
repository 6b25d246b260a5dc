//! Talks to Copra over gRPC: `cargo run --example client -- 127.0.0.1:4001`.

use anyhow::Result;
use copra_proto::sql::execute_response::Part;
use copra_proto::sql::sql_client::SqlClient;
use copra_proto::sql::value::Kind;
use copra_proto::sql::{ExecuteRequest, Value};

#[tokio::main]
pub async fn main() -> Result<()> {
    let addr = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:4001".to_owned());
    run(&addr, &mut std::io::stdout()).await
}

/// Moves money between two accounts. One `Session` call holds the transaction.
pub async fn run(addr: &str, out: &mut impl std::io::Write) -> Result<()> {
    let amount = || vec![Value::from(Kind::DecimalValue("12.50".to_owned()))];
    let requests = [
        ("create table rs_accounts (id int primary key, balance decimal(10,2))", vec![]),
        ("insert into rs_accounts values (1, 100), (2, 0)", vec![]),
        ("begin", vec![]),
        ("update rs_accounts set balance = balance - ? where id = 1", amount()),
        ("update rs_accounts set balance = balance + ? where id = 2", amount()),
        ("commit", vec![]),
        ("select id, balance from rs_accounts order by id", vec![]),
        ("drop table rs_accounts", vec![]),
    ];

    let mut client = SqlClient::connect(format!("http://{addr}")).await?;
    let (sender, outgoing) = tokio::sync::mpsc::channel(1);
    let outgoing = tokio_stream::wrappers::ReceiverStream::new(outgoing);
    let mut responses = client.session(outgoing).await?.into_inner();
    for (sql, params) in requests {
        sender.send(ExecuteRequest { sql: sql.to_owned(), params, ..Default::default() }).await?;
        // Each answer is awaited, so that COMMIT is never sent after a failure.
        loop {
            let Some(response) = responses.message().await? else {
                anyhow::bail!("the server ended the session");
            };
            match response.part {
                Some(Part::Rows(rows)) => {
                    for row in rows.rows {
                        writeln!(out, "account {} holds {}", row.values[0], row.values[1])?;
                    }
                }
                Some(Part::Summary(_)) => break,
                Some(Part::Error(error)) => return Err(error.into()),
                _ => {}
            }
        }
    }
    Ok(())
}
