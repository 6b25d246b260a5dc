//! ADMIN FLUSH, ADMIN COMPACT, ADMIN CHECK, CHECK TABLE, ANALYZE TABLE and OPTIMIZE TABLE.

use copra_compute::{ErrorCode, Result, SqlError};

use super::command::Maintenance;
use super::rowset::{Rowset, row};
use super::{Session, analyze, space};
use crate::SqlNode;
use crate::ddl::{find_fault, qualify};
use crate::executor::sql_error;
use crate::parser::ast::TableName;

impl Session {
    /// The ADMIN statements stop at an error. MySQL's own report on each table in rows.
    pub(super) async fn maintain(
        &mut self,
        action: Maintenance,
        tables: &[TableName],
    ) -> Result<Option<Rowset>> {
        let operation = match action {
            Maintenance::Check => Some("check"),
            Maintenance::Analyze => Some("analyze"),
            Maintenance::Optimize => Some("optimize"),
            Maintenance::Flush | Maintenance::Compact | Maintenance::Verify => None,
        };
        if operation.is_some() {
            self.commit().await?;
        }
        let mut rows = Vec::new();
        for table in tables {
            let (database, name) = qualify(table, self.state.database.as_deref())?;
            let own = self.state.temporary_tables.as_ref().map(|own| own.owner.database(&database));
            let own = own.filter(|own| self.node.catalog().cached().table(own, &name).is_some());
            let work = maintain_table(&self.node, action, own.as_ref().unwrap_or(&database), &name);
            let outcome = self.kill.guard(None, work).await;
            let Some(operation) = operation else {
                outcome?;
                continue;
            };
            let line =
                |kind: &str, text: &str| row![format!("{database}.{name}"), operation, kind, text];
            match outcome {
                Ok(warnings) => {
                    rows.extend(warnings.iter().map(|warning| line("warning", warning)));
                    rows.push(line("status", "OK"));
                }
                Err(error) => {
                    rows.extend([line("Error", &error.message), line("status", "Operation failed")])
                }
            }
        }
        Ok(operation.map(|_| Rowset::new("Table,Op,Msg_type,Msg_text", rows)))
    }
}

/// Returns its warnings.
async fn maintain_table(
    node: &SqlNode,
    action: Maintenance,
    database: &str,
    name: &str,
) -> Result<Vec<String>> {
    let snapshot = node.kv().snapshot().await.map_err(sql_error)?;
    let table =
        node.catalog().at_least(snapshot.catalog_version()).await?.require_table(database, name)?;
    let outcome = match action {
        Maintenance::Optimize => {
            drop(snapshot);
            return space::vacuum_table(node, &table, true).await;
        }
        Maintenance::Flush | Maintenance::Compact => {
            drop(snapshot);
            node.kv()
                .flush(table.key_range(), action == Maintenance::Compact)
                .await
                .map_err(sql_error)
        }
        Maintenance::Analyze => analyze::table(node, &table).await,
        Maintenance::Verify | Maintenance::Check => {
            let complete =
                table.built_indexes().filter(|index| index.complete_since <= snapshot.ts().0);
            let indexes: Vec<_> = complete.collect();
            match find_fault(snapshot.clone(), &table, &indexes).await? {
                None => Ok(()),
                Some(fault) => Err(SqlError::new(
                    ErrorCode::DataInconsistent,
                    format!("Table '{name}' is inconsistent: {fault}"),
                )),
            }
        }
    };
    outcome.map(|()| Vec::new())
}
