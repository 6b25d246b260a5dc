//! All the workloads over one database.

use futures::FutureExt;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::arrays::Arrays;
use super::connection::{Connection, Sql};
use super::defaults::Defaults;
use super::history::{LANE_WIDTH, LANES};
use super::registers::Registers;
use super::session::SqlSession;
use crate::support::{Client, Cluster, wait_for};
use crate::workloads::{ACCOUNTS, Contents, LIST_KEYS, OPENING_BALANCE, Workload, parse_numbers};

pub const TABLES: [&str; 6] = ["lists", "journals", "arrays", "accounts", "ledger", "registers"];

/// What a session does in one step.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    Bank,
    Lists,
    Registers,
    /// Never stuck behind a write, so it goes on asking a leader that has lost its majority.
    RegisterReads,
    Arrays,
    Defaults,
}

#[derive(Default)]
pub struct Load {
    transactions: Workload,
    registers: Registers,
    arrays: Arrays,
    defaults: Defaults,
}

fn block_on<T>(steps: impl Future<Output = T>) -> T {
    steps.now_or_never().expect("SQL sessions block instead of waiting")
}

impl Load {
    pub fn create_tables(client: &mut Client) {
        client.run("create table lists (id int primary key, items text not null)");
        for table in ["journals", "arrays"] {
            let options = "with (uniquemode=true) order by (id)";
            client.run(&format!("create table {table} (id int not null, items json) {options}"));
        }
        client.run("create table accounts (id int primary key, balance bigint not null)");
        client.run("create table ledger (id int primary key, payer int, payee int, amount int)");
        client.run("create table registers (id int primary key, value bigint not null)");
        client.run("create table marks (id int primary key, mark bigint not null default 0)");
        client.run("insert into marks values (0, 0)");
        Self::reset_tables(client);
    }

    pub fn reset_tables(client: &mut Client) {
        for table in TABLES {
            client.run(&format!("delete from {table}"));
        }
        let rows: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE})")).collect();
        client.run(&format!("insert into accounts values {}", rows.join(", ")));
    }

    /// Spreads the keys that are used together over regions.
    pub fn split_tables(client: &mut Client) {
        client.run(&format!("split table accounts by ({})", ACCOUNTS / 2));
        client.run(&format!("split table lists by ({})", LIST_KEYS / 2));
        let end = LANES * LANE_WIDTH;
        for table in ["registers", "arrays"] {
            client.run(&format!("split table {table} between (0) and ({end}) regions {LANES}"));
        }
    }

    /// Statements that split regions which are being written.
    pub fn splits(&self, random: &mut ChaCha8Rng) -> [String; 3] {
        let tables = [("lists", LIST_KEYS), ("journals", LIST_KEYS), ("accounts", ACCOUNTS)];
        let (table, ids) = tables[random.random_range(0..tables.len())];
        [
            (table, random.random_range(0..ids)),
            ("registers", self.registers.key_in_use(random)),
            ("arrays", self.arrays.key_in_use(random)),
        ]
        .map(|(table, id)| format!("split table {table} by ({id})"))
    }

    pub fn step(&self, work: Work, session: &mut SqlSession<impl Sql>, random: &mut ChaCha8Rng) {
        match work {
            Work::Bank => block_on(self.transactions.bank.step(session, random)),
            Work::Lists => block_on(self.transactions.lists.step(session, random)),
            Work::Registers => self.registers.step(&mut session.sql, random),
            Work::RegisterReads => self.registers.read(&mut session.sql, random),
            Work::Defaults => self.defaults.step(&mut session.sql, random),
            Work::Arrays => self.arrays.step(&mut session.sql, random),
        }
    }

    /// The acknowledged writes of each workload that writes rows.
    pub fn commits(&self) -> [usize; 4] {
        let Workload { bank, lists } = &self.transactions;
        [bank.commits(), lists.commits(), self.registers.commits(), self.arrays.commits()]
    }

    /// No session may be running, and no commit still on its way.
    pub fn check(&self, cluster: &Cluster) -> Result<(), String> {
        let mut session = SqlSession::new(Connection::new(cluster, 0));
        let contents = wait_for("the contents", || block_on(Contents::read(&mut session)).ok());
        self.transactions.check(&contents)?;
        self.defaults.check()?;
        let mut cells = |sql| {
            let rows = wait_for(sql, || session.sql.run(sql).ok()).rows.into_iter();
            rows.map(|row| (row[0].parse::<u64>().unwrap(), parse_numbers::<u64>(&row[1])))
        };
        let values = cells("select id, value from registers").map(|(id, value)| (id, value[0]));
        self.registers.check(&values.collect())?;
        self.arrays.check(&cells("select id, items from arrays").collect())
    }

    pub fn summary(&self) -> String {
        let Self { transactions: Workload { bank, lists }, registers, arrays, defaults } = self;
        let reads = [bank.snapshots(), lists.snapshots(), registers.reads(), arrays.reads()];
        let mut text = format!("{:<28}{:>8}{:>12}\n", "workload", "commits", "snapshots");
        let names = ["bank", "lists", "registers", "arrays"];
        for ((name, commits), reads) in names.into_iter().zip(self.commits()).zip(reads) {
            text += &format!("{name:<28}{commits:>8}{reads:>12}\n");
        }
        text += &format!("{:<28}{:>8}{:>12}\n", "defaults", defaults.changes(), defaults.reads());
        let in_doubt = registers.in_doubt() + arrays.in_doubt();
        text + &format!("{in_doubt} writes of registers and arrays had an unknown outcome\n")
    }
}
