//! A context that notes what the binder asks of the session.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use copra_compute::{EvalContext, Expr, Result, SqlError};

use super::with_own_strings;
use crate::accounts::Rights;
use crate::catalog::{Index, Statistics, Table, View};
use crate::parser::ast::Variable;
use crate::planner::{Context, Relation, Settings};

pub struct Recorder<'a> {
    session: &'a dyn Context,
    /// Keeps its warnings from the statement.
    eval: EvalContext,
    asked: RefCell<Asked>,
}

#[derive(Default)]
pub struct Asked {
    pub parameters: BTreeSet<usize>,
    /// How many variables and functions such as `LAST_INSERT_ID()` were read.
    pub session_values: usize,
    pub warnings: u64,
}

impl<'a> Recorder<'a> {
    pub fn new(session: &'a dyn Context) -> Self {
        Self { session, eval: session.eval().detached(), asked: RefCell::default() }
    }

    /// What has been asked since the last call.
    pub fn take(&self) -> Asked {
        Asked { warnings: self.eval.take_warnings().count, ..self.asked.take() }
    }
}

impl Context for Recorder<'_> {
    fn database(&self) -> Option<&str> {
        self.session.database()
    }

    fn relation(&self, database: &str, name: &str) -> Result<Relation> {
        match self.session.relation(database, name)? {
            table @ Relation::Table(_) => Ok(table),
            _ => Err(SqlError::unsupported("keeping a plan that reads more than tables")),
        }
    }

    fn rights_within(&self, views: &[Arc<View>]) -> Result<Rights<'_>> {
        self.session.rights_within(views)
    }

    /// Each execution looks them up for itself.
    fn statistics(&self, _: &Table) -> Option<Arc<Statistics>> {
        None
    }

    fn can_read(&self, index: &Index) -> bool {
        self.session.can_read(index)
    }

    fn has_written(&self, table: &Table) -> bool {
        self.session.has_written(table)
    }

    fn variable(&self, variable: &Variable) -> Result<Expr> {
        self.asked.borrow_mut().session_values += 1;
        self.session.variable(variable)
    }

    fn function(&self, name: &str, args: &[Expr]) -> Result<Option<Expr>> {
        let value = self.session.function(name, args)?;
        self.asked.borrow_mut().session_values += usize::from(value.is_some());
        Ok(value)
    }

    fn parameter(&self, index: usize) -> Option<Expr> {
        self.asked.borrow_mut().parameters.insert(index);
        self.session.parameter(index).as_ref().map(with_own_strings)
    }

    fn eval(&self) -> &EvalContext {
        &self.eval
    }

    fn settings(&self) -> Settings {
        self.session.settings()
    }
}
