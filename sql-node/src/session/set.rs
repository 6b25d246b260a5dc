//! SET. Every value is worked out and checked before any is stored.

use copra_compute::{Collation, DataType, ErrorCode, Expr, Result, SqlError, Value};

use super::command::{Setting, SettingScope};
use super::variables::{self, Variables};
use super::{Session, space};
use crate::catalog::Entry;
use crate::ddl::syntax::TextOptions;
use crate::executor::sql_error;

type Assignment = (SettingScope, &'static str, Value);
type UserAssignment<'a> = (&'a String, (&'a Value, &'a DataType));

impl Session {
    pub(super) async fn set(&mut self, settings: &[Setting], parameters: &[Expr]) -> Result<()> {
        let exprs = settings.iter().filter_map(|setting| match setting {
            Setting::User { value, .. } | Setting::System { value: Some(value), .. } => {
                Some(value.clone())
            }
            _ => None,
        });
        let exprs: Vec<_> = exprs.collect();
        let values =
            if exprs.is_empty() { Vec::new() } else { self.evaluate(&exprs, parameters).await? };
        let (user, system) = self.check_settings(settings, &values)?;
        self.store_system(system).await?;
        user.into_iter().try_for_each(|(name, (value, ty))| {
            self.state.set_user_variable(name, value, ty, &self.eval)
        })
    }

    /// Pairs the settings with their values, which are literals in the same order.
    fn check_settings<'a>(
        &self,
        settings: &'a [Setting],
        values: &'a [Expr],
    ) -> Result<(Vec<UserAssignment<'a>>, Vec<Assignment>)> {
        let mut values =
            values.iter().filter_map(|literal| Some((literal.as_literal()?, literal.ty())));
        let mut next_value =
            || values.next().ok_or_else(|| SqlError::internal("a setting has no value"));
        let (mut user, mut system) = (Vec::new(), Vec::new());
        for setting in settings {
            match setting {
                Setting::User { name, .. } => user.push((name, next_value()?)),
                Setting::System { scope, name, value } => {
                    let given = value.as_ref().map(|_| next_value()).transpose()?;
                    system.extend(self.check_system(
                        *scope,
                        name,
                        given.map(|(value, _)| value),
                    )?);
                }
                Setting::Names { charset, collation, follows_database } => {
                    let chosen =
                        TextOptions { charset: charset.clone(), collation: collation.clone() };
                    let mut names = variables::names(chosen.resolve(Collation::DEFAULT)?);
                    if *follows_database {
                        let catalog = self.node.catalog().cached();
                        let collation = self.context(&catalog).database_collation();
                        names.extend(variables::connection_pair(collation));
                    }
                    system.extend(
                        names.into_iter().map(|(name, value)| (SettingScope::Session, name, value)),
                    );
                }
            }
        }
        Ok((user, system))
    }

    /// A `given` of `None` is DEFAULT: the cluster's value for a session, and Copra's for the cluster.
    fn check_system(
        &self,
        scope: SettingScope,
        name: &str,
        given: Option<&Value>,
    ) -> Result<Vec<Assignment>> {
        let definition = variables::find(name)?;
        if scope == SettingScope::NextTransaction && self.transaction.is_some() {
            let message =
                "Transaction characteristics can't be changed while a transaction is in progress";
            return Err(SqlError::new(ErrorCode::CantChangeTxCharacteristics, message));
        }
        let default = match scope {
            SettingScope::Global => definition.default(),
            _ => Variables::initial(&self.node.catalog().cached(), &[]).get(definition),
        };
        if variables::is_global_only(name) && scope != SettingScope::Global {
            let message =
                format!("Variable '{name}' is a GLOBAL variable and should be set with SET GLOBAL");
            return Err(SqlError::new(ErrorCode::GlobalVariable, message));
        }
        let accepted = definition.accept(given.unwrap_or(&default), &self.eval)?;
        Ok(accepted.into_iter().map(|(name, value)| (scope, name, value)).collect())
    }

    async fn store_system(&mut self, assignments: Vec<Assignment>) -> Result<()> {
        if assignments.is_empty() {
            return Ok(());
        }
        let (mut variables, mut next, mut global) =
            (self.state.variables.clone(), self.next_transaction, Vec::new());
        for (scope, name, value) in assignments {
            match (scope, name) {
                (SettingScope::Session, _) => variables.set(name, value),
                (SettingScope::Global, _) => global.push(Entry::Variable(name.into(), value)),
                (SettingScope::NextTransaction, "transaction_read_only") => {
                    next.read_only = Some(value.is_true())
                }
                (SettingScope::NextTransaction, _) => {
                    next.read_committed = Some(variables::is_read_committed(&value))
                }
            }
        }
        let config = variables.config()?;
        if config.autocommit && !self.state.config.autocommit {
            self.commit().await?;
        }
        if !global.is_empty() {
            let mut edit = self.node.catalog().edit().await?;
            for entry in global {
                if let Entry::Variable(name, value) = &entry
                    && name == "gc_life_time"
                {
                    let history = space::life_time(value.as_str().unwrap_or_default())?;
                    self.node.kv().set_history(history).await.map_err(sql_error)?;
                }
                edit.put(entry)?;
            }
            edit.commit().await?;
        }
        (self.state.variables, self.state.config, self.next_transaction) =
            (variables, config, next);
        Ok(())
    }
}
