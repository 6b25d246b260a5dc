//! A MySQL connection whose results are text.

use std::net::SocketAddr;
use std::str::FromStr;

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, Value};

use super::{PATIENCE, REAL_MYSQL};

/// Methods without `try_` fail the test on an error, and name the statement.
pub struct Client {
    /// The driver's connection, for prepared statements and the like.
    pub conn: Conn,
}

/// What a statement returned. Of several statements, the last one's.
#[derive(Debug, Default)]
pub struct Reply {
    /// Empty for a statement without a result.
    pub columns: Vec<String>,
    /// NULL reads `NULL`, and bytes that are not UTF-8 read `0x` and hex digits.
    pub rows: Vec<Vec<String>>,
    pub affected_rows: u64,
    pub info: String,
}

impl Client {
    /// Connects to database `test`.
    pub fn connect(addr: SocketAddr) -> mysql::Result<Client> {
        Client::open(Client::options(addr).db_name(Some("test")))
    }

    /// A connection to the MySQL server whose socket `COPRA_TEST_MYSQL` names, if it is set.
    pub fn to_real_mysql() -> Option<Client> {
        let options = OptsBuilder::new().socket(Some(std::env::var(REAL_MYSQL).ok()?));
        Some(Client::open(options.init(vec!["SET NAMES utf8mb4"])).unwrap())
    }

    pub fn options(addr: SocketAddr) -> OptsBuilder {
        OptsBuilder::new().ip_or_hostname(Some(addr.ip().to_string())).tcp_port(addr.port())
    }

    pub fn open(options: OptsBuilder) -> mysql::Result<Client> {
        let options = options.user(Some("root")).prefer_socket(false).read_timeout(Some(PATIENCE));
        Ok(Client { conn: Conn::new(options)? })
    }

    pub fn try_run(&mut self, sql: &str) -> mysql::Result<Reply> {
        let mut results = self.conn.query_iter(sql)?;
        let mut reply = Reply::default();
        while let Some(result) = results.iter() {
            reply = Reply {
                columns: result.columns().as_ref().iter().map(|c| c.name_str().into()).collect(),
                rows: Vec::new(),
                affected_rows: result.affected_rows(),
                info: result.info_str().into_owned(),
            };
            for row in result {
                reply.rows.push(row?.unwrap().into_iter().map(cell_text).collect());
            }
        }
        Ok(reply)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Reply {
        match self.try_run(sql) {
            Ok(reply) => reply,
            Err(error) => panic!("{sql:.500}\nfailed: {error}"),
        }
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Vec<String>> {
        self.run(sql).rows
    }

    /// The first column of every row.
    #[track_caller]
    pub fn column<T: FromStr>(&mut self, sql: &str) -> Vec<T> {
        let parse = |row: Vec<String>| match row[0].parse() {
            Ok(value) => value,
            Err(_) => panic!("{sql:.500}\nreturned the unexpected value {}", row[0]),
        };
        self.rows(sql).into_iter().map(parse).collect()
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value<T: FromStr>(&mut self, sql: &str) -> T {
        let mut values = self.column(sql);
        assert_eq!(values.len(), 1, "{sql:.500}\nshould return one row");
        values.remove(0)
    }

    /// The MySQL error number of a statement that must fail.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> u16 {
        match self.try_run(sql) {
            Ok(reply) => panic!("{sql:.500}\nshould fail, but returned {reply:?}"),
            Err(error) => error_code(&error).unwrap_or_else(|| panic!("{sql:.500}\n{error}")),
        }
    }
}

/// MySQL's number for an error that the server sent. `None` means that the connection failed.
pub fn error_code(error: &mysql::Error) -> Option<u16> {
    match error {
        mysql::Error::MySqlError(error) => Some(error.code),
        _ => None,
    }
}

fn cell_text(value: Value) -> String {
    match value {
        Value::Bytes(bytes) => String::from_utf8(bytes).unwrap_or_else(|error| {
            let digits: String = error.as_bytes().iter().map(|b| format!("{b:02X}")).collect();
            format!("0x{digits}")
        }),
        other => other.as_sql(false),
    }
}
