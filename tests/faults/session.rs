//! The workloads' steps as SQL over the MySQL protocol. Every method blocks.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use copra_compute::ErrorCode;

use crate::support::{Client, Cluster, Reply, error_code};
use crate::workloads::{
    ACCOUNTS, Attempt, Failure, OPENING_BALANCE, Session, Transfer, is_merged, parse_numbers,
};

/// Errors that faults and contention explain, and after which nothing was committed. Two sessions
/// may both find a list missing, and one then inserts a duplicate.
const ABORTS: [ErrorCode; 4] = [
    ErrorCode::LockDeadlock,
    ErrorCode::LockWaitTimeout,
    ErrorCode::DupEntry,
    ErrorCode::Unavailable,
];
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

pub fn create_tables(client: &mut Client) {
    client.run("create table lists (id int primary key, items text not null)");
    client.run(
        "create table journals (id int not null, items json) with (uniquemode=true) order by (id)",
    );
    client.run("create table accounts (id int primary key, balance bigint not null)");
    client.run("create table ledger (id int primary key, payer int, payee int, amount int)");
    let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE})")).collect();
    client.run(&format!("insert into accounts values {}", accounts.join(", ")));
}

fn tables_of(keys: &[u64]) -> Vec<&'static str> {
    let has = |merged| keys.iter().any(|key| is_merged(*key) == merged);
    [has(false).then_some("lists"), has(true).then_some("journals")].into_iter().flatten().collect()
}

/// Reconnects when it must. The workloads end a transaction at its first failure, so none goes on
/// over a second connection.
pub struct SqlSession<'a> {
    cluster: &'a Cluster,
    sql_node: usize,
    client: Option<Client>,
    /// Every third spills all that it writes.
    transactions: u64,
}

impl<'a> SqlSession<'a> {
    pub fn new(cluster: &'a Cluster, sql_node: usize) -> Self {
        Self { cluster, sql_node, client: None, transactions: 0 }
    }

    pub fn run(&mut self, sql: &str) -> Attempt<Reply> {
        let client = match &mut self.client {
            Some(client) => client,
            None => {
                self.client.insert(self.cluster.try_connect_to(self.sql_node).map_err(|error| {
                    std::thread::sleep(RECONNECT_PAUSE);
                    Failure { in_doubt: false, cause: error.to_string() }
                })?)
            }
        };
        client.try_run(sql).map_err(|error| {
            let in_doubt = match error_code(&error).map(ErrorCode::from_number) {
                None => {
                    self.client = None;
                    true
                }
                Some(ErrorCode::OutcomeUnknown) => true,
                Some(code) if ABORTS.contains(&code) => false,
                Some(_) => panic!("{sql}\nfailed in a way that no fault explains: {error}"),
            };
            Failure { in_doubt, cause: error.to_string() }
        })
    }

    /// One statement, so that outside a transaction both tables are read at one snapshot.
    fn lists(&mut self, tables: &[&str], condition: &str) -> Attempt<BTreeMap<u64, Vec<u64>>> {
        let select = |table: &&str| format!("select id, concat(items) from {table} {condition}");
        let rows =
            self.run(&tables.iter().map(select).collect::<Vec<_>>().join(" union all "))?.rows;
        Ok(rows.iter().map(|row| (row[0].parse().unwrap(), parse_numbers(&row[1]))).collect())
    }
}

#[async_trait]
impl Session for SqlSession<'_> {
    async fn begin(&mut self) -> Attempt<()> {
        self.transactions += 1;
        let memory = if self.transactions.is_multiple_of(3) { "0" } else { "default" };
        self.run(&format!("set copra_transaction_memory = {memory}"))?;
        self.run("begin").map(drop)
    }

    async fn commit(&mut self) -> Attempt<()> {
        self.run("commit").map(drop)
    }

    async fn rollback(&mut self) {
        if self.client.is_some() && self.run("rollback").is_err() {
            self.client = None;
        }
    }

    async fn read(&mut self, keys: &[u64]) -> Attempt<Vec<Vec<u64>>> {
        let ids: Vec<_> = keys.iter().map(u64::to_string).collect();
        let found = self.lists(&tables_of(keys), &format!("where id in ({})", ids.join(", ")))?;
        Ok(keys.iter().map(|key| found.get(key).cloned().unwrap_or_default()).collect())
    }

    async fn read_locked(&mut self, key: u64) -> Attempt<Vec<u64>> {
        Ok(self
            .lists(&tables_of(&[key]), &format!("where id = {key} for update"))?
            .remove(&key)
            .unwrap_or_default())
    }

    async fn append(&mut self, key: u64, element: u64) -> Attempt<()> {
        if is_merged(key) {
            return self
                .run(&format!("insert into journals values ({key}, '[{element}]')"))
                .map(drop);
        }
        let updated = self.run(&format!(
            "update lists set items = concat(items, '{element},') where id = {key}"
        ))?;
        if updated.affected_rows == 0 {
            self.run(&format!("insert into lists values ({key}, '{element},')"))?;
        }
        Ok(())
    }

    async fn all_lists(&mut self) -> Attempt<BTreeMap<u64, Vec<u64>>> {
        self.lists(&["lists", "journals"], "")
    }

    /// Odd amounts go by a range, which finds its rows in a snapshot before it locks them.
    async fn add(&mut self, account: u64, amount: i64) -> Attempt<()> {
        let condition =
            if amount % 2 == 0 { format!("id = {account}") } else { format!("id + 0 = {account}") };
        self.run(&format!("update accounts set balance = balance + {amount} where {condition}"))
            .map(drop)
    }

    async fn record(&mut self, Transfer { id, from, to, amount }: Transfer) -> Attempt<()> {
        self.run(&format!("insert into ledger values ({id}, {from}, {to}, {amount})")).map(drop)
    }

    async fn balances(&mut self) -> Attempt<Vec<i64>> {
        let rows = self.run("select balance from accounts order by id")?.rows;
        Ok(rows.iter().map(|row| row[0].parse().unwrap()).collect())
    }

    async fn ledger(&mut self) -> Attempt<Vec<Transfer>> {
        let rows = self.run("select id, payer, payee, amount from ledger order by id")?.rows;
        let transfer = |row: &Vec<String>| Transfer {
            id: row[0].parse().unwrap(),
            from: row[1].parse().unwrap(),
            to: row[2].parse().unwrap(),
            amount: row[3].parse().unwrap(),
        };
        Ok(rows.iter().map(transfer).collect())
    }
}
