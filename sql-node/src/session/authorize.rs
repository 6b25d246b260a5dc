//! The privileges that each statement needs.
//!
//! Every [`Command`] passes through [`Guard::command`], whose matches have no catch-all arm: a new
//! kind of statement does not compile until it has a rule here. Queries and DML are checked by the
//! binder, which meets each table as it is named, wherever that is.

use std::cell::Cell;

use copra_compute::{ErrorCode, Expr, Result, SqlError};

use super::Session;
use super::admin::Admin;
use super::command::{Command, Maintenance, Setting, SettingScope};
use super::context::StatementContext;
use super::information_schema::tables::tables_beneath;
use super::show::Subject;
use crate::accounts::{AccountName, Privileges, Rights};
use crate::catalog::{Catalog, PRIMARY_KEY_NAME, Relation, same_name};
use crate::ddl::syntax::{
    Alteration, CreateView, Ddl, Elements, ExistingView, ForeignKeySpec, KeyKind,
};
use crate::ddl::{current_database, qualify};
use crate::parser::Statement;
use crate::parser::ast::TableName;
use crate::planner::{self, Context};

impl Session {
    /// A statement that needs no privilege, such as COMMIT, costs no call to the cluster.
    pub(super) async fn authorize(&mut self, command: &Command, parameters: &[Expr]) -> Result<()> {
        if let (verdict, false) = self.judge(command, parameters, &self.node.catalog().cached()) {
            return verdict;
        }
        let latest = self.node.catalog().latest().await?;
        self.judge(command, parameters, &latest).0
    }

    /// Also says whether the verdict depended on the catalog.
    fn judge(
        &self,
        command: &Command,
        parameters: &[Expr],
        catalog: &Catalog,
    ) -> (Result<()>, bool) {
        let (eval, catalog) = (self.eval.detached(), &self.own_view(catalog));
        let context =
            StatementContext { parameters: Some(parameters), eval: &eval, ..self.context(catalog) };
        let guard = Guard { context, consulted: Cell::new(false) };
        (guard.command(command), guard.consulted.get())
    }
}

struct Guard<'a> {
    context: StatementContext<'a>,
    consulted: Cell<bool>,
}

impl Guard<'_> {
    fn command(&self, command: &Command) -> Result<()> {
        match command {
            // What these read or run is checked when it is bound.
            Command::Do(_) | Command::Prepare { .. } | Command::Execute { .. } => Ok(()),
            Command::Transaction(_) | Command::Deallocate(_) => Ok(()),
            // `use_database` checks, since logins and the protocols call it too.
            Command::Use(_) => Ok(()),
            // Only the node of the other session knows whose it is.
            Command::Kill { .. } => Ok(()),
            Command::Set(settings) => settings.iter().try_for_each(|setting| match setting {
                Setting::System { scope: SettingScope::Global, .. } => {
                    self.global(Privileges::SUPER | Privileges::SYSTEM_VARIABLES_ADMIN)
                }
                Setting::System { .. } | Setting::User { .. } | Setting::Names { .. } => Ok(()),
            }),
            Command::Account(command) => command.authorize(self.rights(), self.context.database()),
            Command::Admin(admin) => self.admin(admin),
            // Its statement is checked when it is bound, and only a job's record tells whose it is.
            Command::Batch(_) => Ok(()),
            Command::Ddl(ddl) => self.ddl(ddl),
            Command::Show(show) => self.show(&show.subject),
            Command::Explain { statement, .. } => self.explain(statement),
            // The INSERT that it runs checks the rest.
            Command::Load(load) => self.table_or_own(Privileges::INSERT, &load.table),
            Command::Split { table, .. } => self.table(Privileges::ALTER, table),
            Command::Vacuum { table: None, .. } => self.global(Privileges::SUPER),
            Command::Vacuum { table: Some(table), .. } => {
                self.table(Privileges::SELECT | Privileges::INSERT, table)
            }
            Command::Maintain { action, tables } => {
                let needed = match action {
                    Maintenance::Check | Maintenance::Verify => Privileges::SELECT,
                    Maintenance::Optimize
                    | Maintenance::Analyze
                    | Maintenance::Flush
                    | Maintenance::Compact => Privileges::SELECT | Privileges::INSERT,
                };
                self.tables(needed, tables)
            }
        }
    }

    fn admin(&self, admin: &Admin) -> Result<()> {
        let flush = || self.global(Privileges::RELOAD | Privileges::FLUSH_TABLES);
        match admin {
            Admin::Lock(items) => items.iter().try_for_each(|item| self.lock(&item.table)),
            Admin::FlushAndLock(items) => {
                flush().and_then(|()| self.admin(&Admin::Lock(items.clone())))
            }
            Admin::Flush => flush(),
            Admin::Unlock => Ok(()),
            Admin::Checksum { tables, .. } => self.tables(Privileges::SELECT, tables),
            Admin::Repair(tables) => self.tables(Privileges::SELECT | Privileges::INSERT, tables),
        }
    }

    /// Locking a view locks the tables beneath it, which its user or its definer must be free to do.
    fn lock(&self, name: &TableName) -> Result<()> {
        if self.is_own(name) {
            return Ok(());
        }
        self.database(Privileges::LOCK_TABLES, self.named_database(name.database.as_deref())?)?;
        self.table(Privileges::SELECT, name)?;
        let Some(Relation::View(view)) = self.relation(name)? else { return Ok(()) };
        let lent = self.context.rights_of_views(std::slice::from_ref(&view))?;
        let may_lock = |(database, _): &(String, String)| {
            let held = self.rights().on_database(database) | lent.on_database(database);
            held.contains(Privileges::LOCK_TABLES)
        };
        if tables_beneath(&view, &self.context)?.iter().all(may_lock) {
            return Ok(());
        }
        let message = format!(
            "View '{}.{}' references tables that its definer and invoker lack rights to lock",
            view.database, view.name
        );
        Err(SqlError::new(ErrorCode::ViewInvalid, message))
    }

    fn show(&self, subject: &Subject) -> Result<()> {
        match subject {
            // These list only what the account may see, or are no secret.
            Subject::Databases
            | Subject::Absent(_)
            | Subject::Processes { .. }
            | Subject::Plugins
            | Subject::OpenTables { .. }
            | Subject::Variables { .. }
            | Subject::Status { .. }
            | Subject::Warnings { .. }
            | Subject::WarningCount { .. }
            | Subject::Collations
            | Subject::Charsets
            | Subject::Engines => Ok(()),
            Subject::Tables { database, .. } | Subject::TableStatus { database } => {
                self.rights().require_use(self.named_database(database.as_deref())?)
            }
            Subject::CreateDatabase { name, .. } => self.rights().require_use(name),
            Subject::Columns { table, .. } | Subject::Indexes(table) => self.sees("SELECT", table),
            // The bounds of regions are values of keys.
            Subject::Regions(table) => self.table(Privileges::SELECT, table),
            Subject::CreateView(name) => {
                self.table(Privileges::SELECT | Privileges::SHOW_VIEW, name)
            }
            Subject::CreateTable(name) => {
                self.sees("SHOW", name)?;
                match self.relation(name)? {
                    Some(Relation::View(_)) => self.show(&Subject::CreateView(name.clone())),
                    Some(Relation::Table(_)) | None => Ok(()),
                }
            }
        }
    }

    fn ddl(&self, ddl: &Ddl) -> Result<()> {
        match ddl {
            Ddl::CreateDatabase { name, .. } => self.database(Privileges::CREATE, name),
            Ddl::AlterDatabase { name, .. } => {
                self.database(Privileges::ALTER, self.named_database(name.as_deref())?)
            }
            Ddl::DropDatabase { name, .. } => self.database(Privileges::DROP, name),
            Ddl::CreateTable(create) => {
                let fills =
                    if create.query.is_some() { Privileges::INSERT } else { Privileges::NONE };
                let needed = if create.temporary { creates(true) } else { creates(false) | fills };
                self.table(needed, &create.name)?;
                let Elements { columns: _, keys: _, checks: _, foreign_keys } = &create.elements;
                foreign_keys.iter().try_for_each(|key| self.references(&create.name, key))
            }
            Ddl::CreateTableLike { name, source, temporary, .. } => {
                self.table(creates(*temporary), name)?;
                self.table_or_own(Privileges::SELECT, source)
            }
            // These are the session's own.
            Ddl::DropTemporaryTables { .. } => Ok(()),
            Ddl::DropTables { names, .. } => {
                names.iter().try_for_each(|name| self.table_or_own(Privileges::DROP, name))
            }
            Ddl::DropViews { names, .. } => self.tables(Privileges::DROP, names),
            Ddl::Truncate(name) => self.table_or_own(Privileges::DROP, name),
            Ddl::Rename(pairs) => pairs.iter().try_for_each(|(from, to)| self.rename(from, to)),
            Ddl::AlterTable { name, changes } if self.is_own(name) => {
                changes.iter().try_for_each(|change| match change {
                    Alteration::RenameTable(to) => self.table(creates(true), to),
                    _ => Ok(()),
                })
            }
            Ddl::AlterTable { name, changes } if changes.is_empty() => {
                self.table(Privileges::ALTER, name)
            }
            Ddl::AlterTable { name, changes } => {
                changes.iter().try_for_each(|change| self.alteration(name, change))
            }
            Ddl::CreateView(create) => self.view(create),
        }
    }

    fn alteration(&self, table: &TableName, change: &Alteration) -> Result<()> {
        match change {
            // CREATE INDEX and DROP INDEX are the same changes, and need only INDEX.
            Alteration::AddKey(key) if key.kind != KeyKind::Primary => self.index(table),
            Alteration::DropKey(name) if !same_name(name, PRIMARY_KEY_NAME) => self.index(table),
            Alteration::RenameTable(to) => self.rename(table, to),
            Alteration::AddForeignKey(key) => {
                self.table(Privileges::ALTER, table)?;
                self.references(table, key)
            }
            Alteration::AddKey(_)
            | Alteration::SetKeyVisible { .. }
            | Alteration::EnforceCheck { .. }
            | Alteration::DropForeignKey(_)
            | Alteration::Convert(_)
            | Alteration::DropKey(_)
            | Alteration::AddColumn { .. }
            | Alteration::ChangeColumn { .. }
            | Alteration::RenameColumn { .. }
            | Alteration::DropColumn(_)
            | Alteration::SetDefault { .. }
            | Alteration::RenameKey { .. }
            | Alteration::AddCheck(_)
            | Alteration::DropCheck(_)
            | Alteration::DropConstraint(_)
            | Alteration::Options(_) => self.table(Privileges::ALTER, table),
        }
    }

    fn references(&self, child: &TableName, key: &ForeignKeySpec) -> Result<()> {
        let (database, name) = key.parent_name(&qualify(child, self.context.database())?.0);
        self.rights().require_on_table(Privileges::REFERENCES, &database, &name)
    }

    fn index(&self, table: &TableName) -> Result<()> {
        self.table(Privileges::ALTER, table).or_else(|_| self.table(Privileges::INDEX, table))
    }

    fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.table(Privileges::ALTER | Privileges::DROP, from)?;
        self.table(Privileges::CREATE | Privileges::INSERT, to)
    }

    /// The binder checks that its creator can read what it reads.
    fn view(&self, create: &CreateView) -> Result<()> {
        let drops = match create.existing {
            ExistingView::Refuse => Privileges::NONE,
            ExistingView::Replace | ExistingView::Require => Privileges::DROP,
        };
        self.table(Privileges::CREATE_VIEW | drops, &create.name)?;
        let rights = self.rights();
        match create.definer.as_ref().map(|named| AccountName::new(&named.user, &named.host)) {
            Some(definer) if definer != *rights.account => {
                self.global(Privileges::SUPER | Privileges::SET_ANY_DEFINER)?;
                let account = self.context.catalog.account(&definer);
                account.map_or(Ok(()), |account| rights.require_over(account))
            }
            _ => Ok(()),
        }
    }

    /// A plan shows what is behind a view, so the definer's privileges do not count.
    fn explain(&self, statement: &Statement) -> Result<()> {
        if self.rights().has(Privileges::SELECT) && self.rights().has(Privileges::SHOW_VIEW) {
            return Ok(());
        }
        let context = StatementContext { opens_views: true, ..self.context };
        planner::describe(statement, &context).map(drop).map_err(|error| match error.code {
            ErrorCode::ViewInvalid => view_not_explained(),
            _ => error,
        })
    }

    fn rights(&self) -> Rights<'_> {
        self.consulted.set(true);
        self.context.rights()
    }

    /// Any one of these.
    fn global(&self, any: Privileges) -> Result<()> {
        self.rights().require_global(any)
    }

    fn database(&self, all: Privileges, name: &str) -> Result<()> {
        self.rights().require_on_database(all, name)
    }

    fn table(&self, all: Privileges, table: &TableName) -> Result<()> {
        let (database, name) = qualify(table, self.context.database())?;
        self.rights().require_on_table(all, &database, &name)
    }

    /// Only for a statement in which the name means the session's temporary table, if it has one.
    fn table_or_own(&self, all: Privileges, table: &TableName) -> Result<()> {
        if self.is_own(table) { Ok(()) } else { self.table(all, table) }
    }

    fn is_own(&self, table: &TableName) -> bool {
        self.consulted.set(true);
        matches!(self.relation(table), Ok(Some(Relation::Table(table))) if table.is_private())
    }

    fn tables(&self, all: Privileges, tables: &[TableName]) -> Result<()> {
        tables.iter().try_for_each(|table| self.table(all, table))
    }

    /// Any privilege on the table will do.
    fn sees(&self, command: &str, table: &TableName) -> Result<()> {
        let ((database, name), rights) = (qualify(table, self.context.database())?, self.rights());
        if rights.sees_table(&database, &name) || self.is_own(table) {
            Ok(())
        } else {
            Err(rights.denied_table(command, &name))
        }
    }

    fn relation(&self, table: &TableName) -> Result<Option<Relation>> {
        let (database, name) = qualify(table, self.context.database())?;
        Ok(self.context.catalog.relation(&database, &name))
    }

    fn named_database<'n>(&'n self, name: Option<&'n str>) -> Result<&'n str> {
        current_database(name.or(self.context.database()))
    }
}

fn creates(temporary: bool) -> Privileges {
    if temporary { Privileges::CREATE_TEMPORARY_TABLES } else { Privileges::CREATE }
}

pub(super) fn view_not_explained() -> SqlError {
    let message = "EXPLAIN/SHOW can not be issued; lacking privileges for underlying table";
    SqlError::new(ErrorCode::ViewNoExplain, message)
}
