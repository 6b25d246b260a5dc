//! LOCK TABLES, FLUSH, CHECKSUM TABLE and REPAIR TABLE: their syntax, and all but the locks.

use copra_compute::{Result, SqlError, TypeKind, Value};

use super::rowset::{Rowset, row};
use super::{Outcome, Session, Summary};
use crate::catalog::{Column, Table, quote_name};
use crate::ddl::qualify;
use crate::parser::Cursor;
use crate::parser::ast::TableName;

/// What FLUSH can name besides tables. Copra has no such cache, log or resettable counter.
const NOTHING_TO_FLUSH: [&str; 11] = [
    "BINARY LOGS",
    "ENGINE LOGS",
    "ERROR LOGS",
    "GENERAL LOGS",
    "RELAY LOGS",
    "SLOW LOGS",
    "LOGS",
    "HOSTS",
    "OPTIMIZER_COSTS",
    "STATUS",
    "USER_RESOURCES",
];

#[derive(Clone, Debug)]
pub enum Admin {
    Lock(Vec<LockItem>),
    /// FLUSH TABLES WITH READ LOCK, which locks every table if it names none.
    FlushAndLock(Vec<LockItem>),
    Unlock,
    Flush,
    Checksum {
        tables: Vec<TableName>,
        quick: bool,
    },
    Repair(Vec<TableName>),
}

#[derive(Clone, Debug)]
pub struct LockItem {
    pub table: TableName,
    pub write: bool,
}

pub fn parse(cursor: &mut Cursor) -> Result<Option<Admin>> {
    let tables = |cursor: &mut Cursor| {
        if !cursor.eat("TABLES") {
            cursor.expect("TABLE")?;
        }
        cursor.comma_separated(Cursor::table_name)
    };
    Ok(Some(if cursor.eat("LOCK TABLES") || cursor.eat("LOCK TABLE") {
        Admin::Lock(cursor.comma_separated(lock_item)?)
    } else if cursor.eat("UNLOCK TABLES") || cursor.eat("UNLOCK TABLE") {
        Admin::Unlock
    } else if cursor.eat("FLUSH") {
        flush(cursor)?
    } else if cursor.eat("CHECKSUM") {
        Admin::Checksum {
            tables: tables(cursor)?,
            quick: !cursor.eat("EXTENDED") && cursor.eat("QUICK"),
        }
    } else if cursor.eat("REPAIR") {
        skip_logging(cursor);
        let tables = tables(cursor)?;
        while cursor.eat("QUICK") || cursor.eat("EXTENDED") || cursor.eat("USE_FRM") {}
        Admin::Repair(tables)
    } else {
        return Ok(None);
    }))
}

fn skip_logging(cursor: &mut Cursor) {
    _ = cursor.eat("NO_WRITE_TO_BINLOG") || cursor.eat("LOCAL");
}

fn lock_item(cursor: &mut Cursor) -> Result<LockItem> {
    let table = cursor.table_name()?;
    // A lock holds under any alias.
    if cursor.eat("AS") || cursor.peek_identifier() {
        cursor.identifier()?;
    }
    let write = !(cursor.eat("READ LOCAL") || cursor.eat("READ"));
    if write {
        cursor.eat("LOW_PRIORITY");
        cursor.expect("WRITE")?;
    }
    Ok(LockItem { table, write })
}

fn flush(cursor: &mut Cursor) -> Result<Admin> {
    skip_logging(cursor);
    if !(cursor.eat("TABLES") || cursor.eat("TABLE")) {
        cursor.comma_separated(|cursor| {
            let known =
                cursor.eat("PRIVILEGES") || NOTHING_TO_FLUSH.iter().any(|what| cursor.eat(what));
            if known { Ok(()) } else { Err(cursor.error()) }
        })?;
        return Ok(Admin::Flush);
    }
    let names_any = cursor.peek_identifier();
    let tables = if names_any { cursor.comma_separated(Cursor::table_name)? } else { Vec::new() };
    cursor.refuse("FOR EXPORT", "FLUSH TABLES ... FOR EXPORT")?;
    if !cursor.eat("WITH READ LOCK") {
        return Ok(Admin::Flush);
    }
    let items = tables.into_iter().map(|table| LockItem { table, write: false });
    Ok(Admin::FlushAndLock(items.collect()))
}

impl Session {
    pub(super) async fn administer(&mut self, admin: &Admin) -> Result<Outcome> {
        match admin {
            Admin::Lock(items) | Admin::FlushAndLock(items) => self.lock_tables(items).await?,
            Admin::Unlock => self.unlock_tables().await?,
            Admin::Flush => self.commit().await?,
            Admin::Checksum { tables, quick } => {
                let mut rows = Vec::new();
                for table in tables {
                    rows.push(self.checksum(table, *quick).await?);
                }
                return Ok(self.respond_with(Rowset::new("Table,#Checksum", rows)));
            }
            Admin::Repair(tables) => {
                self.commit().await?;
                let (catalog, mut rows) = (self.node.catalog().latest().await?, Vec::new());
                for table in tables {
                    let (database, name) = qualify(table, self.state.database.as_deref())?;
                    let (kind, text) = match catalog.require_table(&database, &name) {
                        Ok(_) => ("note", NO_REPAIR.to_owned()),
                        Err(error) => ("Error", error.message),
                    };
                    rows.push(row![format!("{database}.{name}"), "repair", kind, text]);
                }
                return Ok(self.respond_with(Rowset::new("Table,Op,Msg_type,Msg_text", rows)));
            }
        }
        Ok(Outcome::Done(Summary::default()))
    }

    /// As in MySQL, the sum is NULL for what is no table, and for QUICK, since none is kept.
    async fn checksum(&mut self, table: &TableName, quick: bool) -> Result<Vec<Value>> {
        let (database, name) = qualify(table, self.state.database.as_deref())?;
        let sum = match self.node.catalog().latest().await?.require_table(&database, &name) {
            Ok(_) if quick => None,
            Ok(table) => {
                let rows = self.query_all(&checksum_query(&table)).await?;
                let sum = rows.first().and_then(|row| row.first()?.as_u64());
                Some(sum.ok_or_else(|| SqlError::internal("a checksum is no number"))?)
            }
            Err(error) => {
                self.eval.warn(error.code, error.message);
                None
            }
        };
        Ok(row![format!("{database}.{name}"), sum])
    }
}

/// What InnoDB answers too.
const NO_REPAIR: &str = "The storage engine for the table doesn't support repair";

/// Sums a hash of each row, which neither their order nor the session's time zone changes.
fn checksum_query(table: &Table) -> String {
    let cell = |column: &Column| {
        let name = quote_name(&column.name);
        let value = match column.data_type.kind {
            TypeKind::Timestamp => format!("UNIX_TIMESTAMP({name})"),
            TypeKind::Float => format!("{name} + 0e0"),
            _ => name,
        };
        format!("IFNULL(CRC32({value}), -1)")
    };
    let cells: Vec<_> = table.visible_columns().iter().map(cell).collect();
    format!(
        "SELECT CAST(IFNULL(SUM(CRC32(CONCAT_WS(',', {}))), 0) % 4294967296 AS UNSIGNED) FROM {}.{} LIMIT 1",
        cells.join(", "),
        quote_name(&table.database),
        quote_name(&table.name)
    )
}
