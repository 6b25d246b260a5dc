//! The work Copra is built for, at a small scale: cut a table into pages and update them.
//! `tests/clients/test_job.py` runs it at full size through stock clients.

mod paging;
mod regions;

use crate::support::{Client, Reply};

const ROWS_PER_INSERT: usize = 2_000;

/// Creates `tmp_loan` with `rows` rows whose `businesssum` is 1, and returns its keys in order.
fn load_loans(client: &mut Client, rows: usize) -> Vec<i64> {
    client.run(
        "create table tmp_loan (serialno int(11) not null primary key, \
         name varchar(40) not null default '', businesssum int(10) not null default 0)",
    );
    let keys: Vec<i64> = (0..rows as i64).map(|row| 1_000 + row * 3 + row % 3).collect();
    for keys in keys.chunks(ROWS_PER_INSERT) {
        let row =
            |key: &i64| format!("({key},'{}',1)", ["张三", "李四", "王小五"][*key as usize % 3]);
        let values: Vec<String> = keys.iter().map(row).collect();
        client.run(&format!("insert into tmp_loan values {}", values.join(",")));
    }
    keys
}

fn region_count(client: &mut Client, table: &str) -> usize {
    client.rows(&format!("show table {table} regions")).len()
}

/// The output of EXPLAIN or EXPLAIN ANALYZE.
#[derive(Debug)]
struct Plan(Reply);

impl Plan {
    /// Each operator as `Name@task`, from the top.
    fn operators(&self) -> Vec<String> {
        let task = self.column("task");
        let named = |row: &Vec<String>| {
            let name = row[0].trim_start_matches(|c: char| !c.is_ascii_alphabetic());
            format!("{}@{}", name.split('_').next().unwrap(), row[task])
        };
        self.0.rows.iter().map(named).collect()
    }

    fn has(&self, operator: &str) -> bool {
        self.operators().iter().any(|candidate| candidate == operator)
    }

    #[track_caller]
    fn cell(&self, operator: &str, column: &str) -> &str {
        let Some(row) = self.operators().iter().position(|candidate| candidate == operator) else {
            panic!("no {operator} in {self:#?}");
        };
        &self.0.rows[row][self.column(column)]
    }

    fn column(&self, name: &str) -> usize {
        self.0.columns.iter().position(|column| column == name).unwrap()
    }
}
