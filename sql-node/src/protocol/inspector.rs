//! What the dashboard may ask of a node, on behalf of an account that has PROCESS.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError, Value};
use copra_proto::coordinator::RegionStatus;
use copra_proto::metadata::KeyRange;
use copra_proto::placement::ClusterStatus;
use tokio::time::timeout;

use super::Frontend;
use crate::accounts::{Identity, Peer, Privileges};
use crate::catalog::{Catalog, Relation, Table};
use crate::executor::sql_error;
use crate::observe::{Observer, PlanNode};
use crate::parser::{self, Cursor, Options, Parsed, Statement};
use crate::session::{Chunk, Login, Script};

/// After this a login goes by the node's copy of the accounts, since an operator most needs to
/// look when the cluster does not answer.
const CATALOG_PATIENCE: Duration = Duration::from_millis(500);
/// The grammar has ANALYZE before FORMAT, so no text that follows this can ask to be run.
const PLAN_ONLY: &[u8] = b"EXPLAIN FORMAT=TRADITIONAL ";

/// Only a login makes one. It is good for one request.
pub struct Inspector {
    frontend: Arc<Frontend>,
    identity: Identity,
    catalog: Catalog,
}

pub struct TableKeys {
    /// `database.table`, or `table 257` for one that the account may not see.
    pub name: String,
    pub range: KeyRange,
}

impl Inspector {
    /// `authorization` is the value of the HTTP header.
    pub async fn log_in(
        frontend: &Arc<Frontend>,
        authorization: Option<&[u8]>,
        peer: Peer,
    ) -> Result<Self> {
        let catalogs = frontend.node.catalog();
        let catalog = match timeout(CATALOG_PATIENCE, catalogs.latest()).await {
            Ok(Ok(latest)) => latest,
            Ok(Err(_)) | Err(_) => catalogs.cached(),
        };
        let identity = frontend.identify_in(&catalog, authorization, peer).await?;
        identity.rights(&catalog).require_global(Privileges::PROCESS)?;
        Ok(Self { frontend: frontend.clone(), identity, catalog })
    }

    /// As `user@host`.
    pub fn account(&self) -> String {
        let account = self.identity.rights(&self.catalog).account;
        format!("{}@{}", account.user, account.host)
    }

    pub fn observer(&self) -> &Observer {
        self.frontend.observer()
    }

    pub fn statistics(&self) -> super::Statistics {
        self.frontend.statistics()
    }

    /// Those that SHOW DATABASES would list.
    pub fn databases(&self) -> Vec<String> {
        let rights = self.identity.rights(&self.catalog);
        let names = self.catalog.databases().map(|database| database.name.clone());
        names.filter(|name| rights.sees_database(name)).collect()
    }

    pub fn tables(&self) -> Vec<TableKeys> {
        let rights = self.identity.rights(&self.catalog);
        let describe = |table: &Arc<Table>| TableKeys {
            name: match rights.sees_table(&table.database, &table.name) {
                true => format!("{}.{}", table.database, table.name),
                false => format!("table {}", table.id.0),
            },
            range: table.key_range(),
        };
        self.catalog.relations().filter_map(Relation::as_table).map(describe).collect()
    }

    pub async fn cluster(&self) -> Result<ClusterStatus> {
        self.frontend.node.kv().describe_cluster().await.map_err(sql_error)
    }

    /// The first `limit`, in key order.
    pub async fn regions(&self, limit: usize) -> Result<Vec<RegionStatus>> {
        self.frontend.node.kv().reported_regions(limit).await.map_err(sql_error)
    }

    /// Plans one statement in a new session of the account, and does not run it.
    pub async fn explain(&self, database: Option<String>, sql: &str) -> Result<PlanNode> {
        let text = Bytes::from([PLAN_ONLY, plannable(sql.as_bytes())?].concat());
        let (_vacancy, node) = (self.frontend.admit()?, &self.frontend.node);
        let login = Login {
            connection_id: node.next_connection_id().await?,
            identity: self.identity.clone(),
            database,
            found_rows: false,
            multi_statements: false,
            collation_id: None,
        };
        let mut session = node.open_session(login).await?;
        session.execute(&mut Script::new(text)).await?;
        let mut rows = Vec::new();
        while let Some(Chunk::Rows(more)) = session.fetch().await? {
            rows.extend(more);
        }
        tree_of(&rows).ok_or_else(|| SqlError::internal("EXPLAIN gave no tree"))
    }
}

/// The statement without any EXPLAIN of its own. The refusals only improve on a syntax error.
fn plannable(sql: &[u8]) -> Result<&[u8]> {
    let mut cursor = Cursor::new(sql, Options::default());
    let sql = if cursor.eat("EXPLAIN") { &sql[cursor.offset()..] } else { sql };
    let reason = match parser::parse(sql, Options::default()) {
        _ if cursor.peek_is("ANALYZE") => {
            "ANALYZE would run the statement, which the dashboard never does"
        }
        Ok(None | Some(Parsed { statement: Statement::Command(_), .. })) => {
            "Only a SELECT, INSERT, REPLACE, UPDATE or DELETE has a plan"
        }
        _ => return Ok(sql),
    };
    Err(SqlError::new(ErrorCode::WrongArguments, reason))
}

/// Reads EXPLAIN's rows, where each level indents an id by two characters.
fn tree_of(rows: &[Vec<Value>]) -> Option<PlanNode> {
    // Read from the bottom, an operator's inputs are the deeper ones that are still waiting.
    let mut waiting: Vec<(usize, PlanNode)> = Vec::new();
    for row in rows.iter().rev() {
        let cell = |column: usize| row.get(column).and_then(Value::as_str);
        let id = cell(0)?.trim_start_matches([' ', '│', '├', '└', '─']);
        let indent = cell(0)?.chars().count() - id.chars().count();
        let inputs = std::iter::from_fn(|| waiting.pop_if(|(deeper, _)| *deeper > indent));
        let node = PlanNode {
            inputs: inputs.map(|(_, input)| input).collect(),
            id: id.to_owned(),
            estimated_rows: cell(1)?.parse().ok()?,
            task: if cell(2)? == "root" { "root" } else { "cop[kv]" },
            object: cell(3)?.to_owned(),
            info: cell(4)?.to_owned(),
        };
        waiting.push((indent, node));
    }
    waiting.pop().map(|(_, root)| root)
}
