//! Runs the statements about accounts, and says whose privileges count where.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};

use super::authorize::view_not_explained;
use super::context::StatementContext;
use super::rowset::{Rowset, row};
use super::{Outcome, Session, Summary};
use crate::accounts::{AccountCommand, AccountContext, AccountName, Privileges, Rights};
use crate::catalog::{Catalog, View};
use crate::planner::Relation;

impl Session {
    pub(super) async fn manage_accounts(&mut self, command: &AccountCommand) -> Result<Outcome> {
        let catalog = self.node.catalog().cached();
        if let Some(description) = command.describe(self.identity.rights(&catalog), &catalog)? {
            let mut result =
                Rowset::new("text", description.lines.into_iter().map(|line| row![line]));
            result.columns[0].0 = description.header;
            return Ok(self.respond_with(result));
        }
        self.commit().await?;
        self.require_writable()?;
        let (node, identity, database) =
            (&self.node, &self.identity, self.state.database.as_deref());
        AccountContext { node, identity, database, eval: &self.eval }.change(command).await?;
        Ok(Outcome::Done(Summary::default()))
    }
}

impl<'a> StatementContext<'a> {
    /// The session's own.
    pub fn rights(&self) -> Rights<'a> {
        self.identity.rights(self.catalog)
    }

    /// Those of the innermost view that runs as its definer, or else the session's.
    pub(super) fn rights_of_views(&self, views: &[Arc<View>]) -> Result<Rights<'a>> {
        // The columns of a view are shown to whoever may see the view.
        if self.within_view {
            return Ok(Rights::unrestricted());
        }
        let own = self.rights();
        if self.opens_views {
            let may_open = |view: &Arc<View>| {
                own.on_table(&view.database, &view.name).contains(Privileges::SHOW_VIEW)
            };
            return if views.iter().all(may_open) { Ok(own) } else { Err(view_not_explained()) };
        }
        let Some(view) = views.iter().rfind(|view| !view.invoker_rights) else { return Ok(own) };
        let definer = AccountName::new(&view.definer.user, &view.definer.host);
        match self.catalog.account(&definer) {
            Some(account) => Ok(Rights::of(account)),
            None => {
                let message = format!("The user specified as a definer ({definer}) does not exist");
                Err(SqlError::new(ErrorCode::NoSuchUser, message))
            }
        }
    }
}

/// `mysql.user`, by which people and tools list accounts. It shows no hashes and cannot be changed.
pub(super) fn user_table(catalog: &Catalog) -> Relation {
    let flag = |is_set| if is_set { "Y" } else { "N" };
    let rows = catalog.accounts().map(|account| {
        let (AccountName { user, host }, global) = (&account.name, account.grants.global);
        row![
            &**host,
            &**user,
            flag(global.contains(Privileges::GRANT_OPTION)),
            flag(global.contains(Privileges::SUPER)),
            if account.requires_tls { "ANY" } else { "" },
            account.plugin.name(),
            flag(false),
            flag(account.locked),
        ]
    });
    let headers =
        "Host,=User,Grant_priv,Super_priv,ssl_type,plugin,password_expired,account_locked";
    let Rowset { columns, rows } = Rowset::new(headers, rows);
    Relation::Virtual { columns, rows }
}
