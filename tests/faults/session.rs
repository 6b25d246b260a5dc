//! The steps of the bank and list workloads as SQL. Every method blocks.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::connection::Sql;
use crate::workloads::{Attempt, Session, Transfer, is_merged, parse_numbers};

fn tables_of(keys: &[u64]) -> Vec<&'static str> {
    let has = |merged| keys.iter().any(|key| is_merged(*key) == merged);
    [has(false).then_some("lists"), has(true).then_some("journals")].into_iter().flatten().collect()
}

pub struct SqlSession<S> {
    pub sql: S,
    /// Every third spills all that it writes.
    transactions: u64,
}

impl<S: Sql> SqlSession<S> {
    pub fn new(sql: S) -> Self {
        Self { sql, transactions: 0 }
    }

    /// One statement, so that outside a transaction both tables are read at one snapshot.
    fn lists(&mut self, tables: &[&str], condition: &str) -> Attempt<BTreeMap<u64, Vec<u64>>> {
        let select = |table: &&str| format!("select id, concat(items) from {table} {condition}");
        let rows =
            self.sql.run(&tables.iter().map(select).collect::<Vec<_>>().join(" union all "))?.rows;
        Ok(rows.iter().map(|row| (row[0].parse().unwrap(), parse_numbers(&row[1]))).collect())
    }
}

#[async_trait]
impl<S: Sql> Session for SqlSession<S> {
    async fn begin(&mut self) -> Attempt<()> {
        self.transactions += 1;
        let memory = if self.transactions.is_multiple_of(3) { "0" } else { "default" };
        self.sql.run(&format!("set copra_transaction_memory = {memory}"))?;
        self.sql.run("begin").map(drop)
    }

    async fn commit(&mut self) -> Attempt<()> {
        self.sql.run("commit").map(drop)
    }

    async fn rollback(&mut self) {
        self.sql.rollback();
    }

    async fn read(&mut self, keys: &[u64]) -> Attempt<Vec<Vec<u64>>> {
        if let [key] = keys {
            // As plain as can be, so that outside a transaction it takes no snapshot.
            let select = format!("select items from {} where id = {key}", tables_of(keys)[0]);
            let rows = self.sql.run(&select)?.rows;
            return Ok(vec![rows.first().map_or(Vec::new(), |row| parse_numbers(&row[0]))]);
        }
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
                .sql
                .run(&format!("insert into journals values ({key}, '[{element}]')"))
                .map(drop);
        }
        let updated = self.sql.run(&format!(
            "update lists set items = concat(items, '{element},') where id = {key}"
        ))?;
        if updated.affected_rows == 0 {
            self.sql.run(&format!("insert into lists values ({key}, '{element},')"))?;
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
        self.sql
            .run(&format!("update accounts set balance = balance + {amount} where {condition}"))
            .map(drop)
    }

    async fn record(&mut self, Transfer { id, from, to, amount }: Transfer) -> Attempt<()> {
        self.sql.run(&format!("insert into ledger values ({id}, {from}, {to}, {amount})")).map(drop)
    }

    async fn balances(&mut self) -> Attempt<Vec<i64>> {
        let rows = self.sql.run("select balance from accounts order by id")?.rows;
        Ok(rows.iter().map(|row| row[0].parse().unwrap()).collect())
    }

    async fn ledger(&mut self) -> Attempt<Vec<Transfer>> {
        let rows = self.sql.run("select id, payer, payee, amount from ledger order by id")?.rows;
        let transfer = |row: &Vec<String>| Transfer {
            id: row[0].parse().unwrap(),
            from: row[1].parse().unwrap(),
            to: row[2].parse().unwrap(),
            amount: row[3].parse().unwrap(),
        };
        Ok(rows.iter().map(transfer).collect())
    }
}
