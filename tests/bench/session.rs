//! Timed statements.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use mysql::prelude::Queryable;
use mysql::{Conn, Row, Value};

use crate::server::Server;

/// Rows as text.
pub type Answer = Vec<Vec<String>>;

pub struct Timed {
    pub elapsed: Duration,
    pub answer: Answer,
}

pub trait Session {
    /// Runs one statement and receives all of its rows. A write answers with its affected rows.
    fn run(&mut self, sql: &str) -> Result<Timed>;

    /// Runs statements in turn, and adds up their times and answers.
    fn run_all(&mut self, statements: impl IntoIterator<Item: AsRef<str>>) -> Result<Timed> {
        let mut total = Timed { elapsed: Duration::ZERO, answer: Vec::new() };
        for sql in statements {
            let Timed { elapsed, answer } = self.run(sql.as_ref())?;
            total.elapsed += elapsed;
            total.answer.extend(answer);
        }
        Ok(total)
    }
}

impl Session for Conn {
    fn run(&mut self, sql: &str) -> Result<Timed> {
        let started = Instant::now();
        let context = || sql.split_whitespace().take(12).collect::<Vec<_>>().join(" ");
        let rows: Vec<Row> = self.query(sql).with_context(context)?;
        let elapsed = started.elapsed();
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            value => value.as_sql(false),
        };
        let mut answer: Answer =
            rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect();
        if self.affected_rows() > 0 {
            answer.push(vec![self.affected_rows().to_string()]);
        }
        Ok(Timed { elapsed, answer })
    }
}

/// Shares the statements out among connections. Answers with the total of affected rows.
pub fn in_parallel(server: &Server, connections: usize, statements: &[String]) -> Result<Timed> {
    let connections = (0..connections).map(|_| server.connect()).collect::<Result<Vec<_>>>()?;
    let next = AtomicUsize::new(0);
    let work = |mut db: Conn| -> Result<u64> {
        let mut affected = 0;
        while let Some(sql) = statements.get(next.fetch_add(1, Ordering::Relaxed)) {
            db.run(sql)?;
            affected += db.affected_rows();
        }
        Ok(affected)
    };
    let started = Instant::now();
    let affected = std::thread::scope(|scope| {
        let workers: Vec<_> = connections.into_iter().map(|db| scope.spawn(|| work(db))).collect();
        let join =
            workers.into_iter().map(|worker| worker.join().map_err(|_| anyhow!("a panic"))?);
        join.sum::<Result<u64>>()
    })?;
    Ok(Timed { elapsed: started.elapsed(), answer: vec![vec![affected.to_string()]] })
}
