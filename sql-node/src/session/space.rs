//! VACUUM, `gc_life_time` and `information_schema.copra_runs`.

use std::collections::BTreeSet;
use std::time::Duration;

use copra_compute::{ErrorCode, Result, SqlError};
use copra_kv_client::{Unreachable, Vacuum};
use copra_proto::metadata::KeyRange;

use super::Session;
use super::information_schema::{Row, Rows, Source, SystemTable};
use super::rowset::row;
use crate::SqlNode;
use crate::catalog::{IndexId, Table};
use crate::ddl::qualify;
use crate::executor::sql_error;
use crate::parser::ast::TableName;

pub(super) const COPRA_RUNS: SystemTable = SystemTable {
    name: "COPRA_RUNS",
    columns: "=TABLE_SCHEMA,=TABLE_NAME,INDEX_NAME,#REGION_ID,#NODE_ID,KIND,#RUN_ID,#ROWS,\
              #DEAD_ROWS,#BYTES",
    rows: Rows::Fetched(|source| Box::pin(runs(source))),
};

impl Session {
    /// Like a schema change, it commits first: the session's own snapshot would hold history back.
    pub(super) async fn vacuum(&mut self, full: bool, table: Option<&TableName>) -> Result<()> {
        self.commit().await?;
        let catalog = self.node.catalog().latest().await?;
        let catalog = self.own_view(&catalog);
        let node = &self.node;
        let warnings = match table {
            Some(table) => {
                let (database, name) = qualify(table, self.state.database.as_deref())?;
                let table = catalog.require_table(&database, &name)?;
                self.kill.guard(None, vacuum_table(node, &table, full)).await?
            }
            None => self.kill.guard(None, vacuum_all(node, full)).await?,
        };
        warnings.into_iter().for_each(|text| self.eval.warn(ErrorCode::ReplicaUnreachable, text));
        Ok(())
    }
}

/// Returns a warning for each node that did not answer.
pub(super) async fn vacuum_table(node: &SqlNode, table: &Table, full: bool) -> Result<Vec<String>> {
    node.catalog().reclaim().await?;
    let how = if full { full_vacuum(table) } else { Vacuum::Plain };
    let unreachable = node.kv().vacuum(table.key_range(), how).await.map_err(sql_error)?;
    Ok(unreachable.iter().map(left_out).collect())
}

async fn vacuum_all(node: &SqlNode, full: bool) -> Result<Vec<String>> {
    node.catalog().reclaim().await?;
    let catalog = node.catalog().cached();
    let tables = catalog.relations().filter_map(|found| found.as_table()).filter(|_| full);
    let mut work: Vec<_> = tables.map(|table| (table.key_range(), full_vacuum(table))).collect();
    work.push((KeyRange::default(), Vacuum::Plain));
    let unreachable = node.kv().vacuum_each(work).await.map_err(sql_error)?;
    Ok(unreachable.iter().map(left_out).collect())
}

fn full_vacuum(table: &Table) -> Vacuum {
    Vacuum::Full {
        max_run_bytes: table.max_runsize_mib.map_or(u64::MAX, |mib| u64::from(mib) << 20),
    }
}

fn left_out(node: &Unreachable) -> String {
    format!(
        "KV node {} at {} did not answer, so its replicas were left out",
        node.node.0, node.addr
    )
}

async fn runs(source: &Source<'_>) -> Result<Vec<Row>> {
    let (mut rows, mut warnings) = (Vec::new(), BTreeSet::new());
    let tables: Vec<_> = source.tables().collect();
    for table in tables {
        let statistics = source.context.node.kv().run_statistics(table.key_range()).await;
        let (replicas, unreachable) = statistics.map_err(sql_error)?;
        warnings.extend(unreachable.iter().map(left_out));
        for replica in &replicas {
            for run in &replica.runs {
                let mut keys = table.indexes.iter().chain([&table.primary_key]);
                // A dropped index has no name, and takes space until its history has passed.
                let index = keys.find(|index| index.id == IndexId(run.index));
                let kind = match run.file {
                    None => "row store",
                    Some(_) if run.provisional => "provisional run",
                    Some(_) => "run",
                };
                rows.push(row![
                    &*table.database,
                    &*table.name,
                    index.map(|index| &*index.name),
                    replica.region.0,
                    replica.node.0,
                    kind,
                    run.file,
                    run.rows,
                    run.dead_rows,
                    run.bytes
                ]);
            }
        }
    }
    for text in warnings {
        source.context.eval.warn(ErrorCode::ReplicaUnreachable, text);
    }
    Ok(rows)
}

/// A value of `gc_life_time`, such as `10m` or `1h30m`.
pub(super) fn life_time(text: &str) -> Result<Duration> {
    parse_duration(text).ok_or_else(|| {
        let message = format!(
            "Variable 'gc_life_time' can't be set to the value of '{text}'; give a time such as \
             '0s', '10m' or '1h30m'"
        );
        SqlError::new(ErrorCode::WrongValueForVar, message)
    })
}

fn parse_duration(text: &str) -> Option<Duration> {
    let (mut rest, mut millis) = (text, 0_u64);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
        let (unit, scale) = units.into_iter().find(|(unit, _)| tail.starts_with(unit))?;
        millis = millis.checked_add(number.parse::<u64>().ok()?.checked_mul(scale)?)?;
        rest = &tail[unit.len()..];
    }
    (!text.is_empty()).then(|| Duration::from_millis(millis))
}
