//! A session's system variables: which values are accepted, and what they mean.

mod list;

use std::collections::BTreeMap;
use std::time::Duration;

use copra_compute::{
    Collation, DataType, Decimal, ErrorCode, EvalContext, Result, SqlError, SqlMode, TimeZone,
    Value,
};

pub(super) use self::list::{Access, Definition, Kind, VARIABLES};
use crate::catalog::Catalog;
use crate::ddl::{charset_named, collation_named};
use crate::{parser, planner};

/// A year, as in MySQL.
const MAX_SECONDS: f64 = 31_536_000.0;

/// The variables that differ from their defaults.
#[derive(Clone, Default)]
pub(super) struct Variables(BTreeMap<String, Value>);

/// The variables that statements consult, decoded once whenever one is set.
#[derive(Clone)]
pub(super) struct Config {
    pub autocommit: bool,
    pub read_committed: bool,
    pub read_only: bool,
    pub foreign_key_checks: bool,
    pub sql_mode: SqlMode,
    pub time_zone: TimeZone,
    pub parser: parser::Options,
    pub planner: planner::Settings,
    pub server_collation: Collation,
    pub results_collation: Option<Collation>,
    pub row_lock_wait: Duration,
    pub table_lock_wait: Duration,
    pub max_execution_time: Option<Duration>,
    pub long_query_time: Duration,
    pub query_memory_bytes: usize,
    pub transaction_memory_bytes: usize,
    pub wait_timeout: Duration,
    pub net_read_timeout: Duration,
    pub net_write_timeout: Duration,
    pub records_notes: bool,
    pub caches_plans: bool,
}

pub(super) fn find(name: &str) -> Result<&'static Definition> {
    let position = VARIABLES.binary_search_by_key(&name, |definition| definition.name);
    let unknown = |_| {
        SqlError::new(ErrorCode::UnknownSystemVariable, format!("Unknown system variable '{name}'"))
    };
    position.map(|position| &VARIABLES[position]).map_err(unknown)
}

/// Whether a variable has only the cluster's value, which sessions follow at once.
pub(super) fn is_global_only(name: &str) -> bool {
    matches!(name, "gc_life_time" | "slow_query_log")
}

pub(super) fn logs_slow_queries(catalog: &Catalog) -> bool {
    catalog.variables().get("slow_query_log").is_none_or(Value::is_true)
}

fn micros(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

fn seconds(micros: u64) -> Value {
    Decimal::from_i128(micros.into(), 6).into()
}

impl From<BTreeMap<String, Value>> for Variables {
    fn from(changed: BTreeMap<String, Value>) -> Self {
        Self(changed)
    }
}

impl Variables {
    pub fn changed(&self) -> &BTreeMap<String, Value> {
        &self.0
    }

    /// The cluster's values, with some replaced.
    pub fn initial(catalog: &Catalog, overrides: &[(&'static str, Value)]) -> Self {
        let mut variables = Self(catalog.variables().clone());
        overrides.iter().for_each(|(name, value)| variables.set(name, value.clone()));
        variables
    }

    pub fn get(&self, definition: &Definition) -> Value {
        self.0.get(definition.name).cloned().unwrap_or_else(|| definition.default())
    }

    /// Stores what [`Definition::accept`] returned.
    pub fn set(&mut self, name: &str, value: Value) {
        self.0.insert(name.into(), value);
    }

    /// What SET has put in the place of the current database's collation. LOAD DATA reads files in it.
    pub fn database_collation(&self) -> Option<Collation> {
        collation_named(self.0.get("collation_database")?.as_str()?).ok()
    }

    pub fn forget_database_collation(&mut self) {
        self.0.retain(|name, _| name != "collation_database" && name != "character_set_database");
    }

    pub fn config(&self) -> Result<Config> {
        let value = |name| find(name).map(|definition| self.get(definition));
        let flag = |name| value(name).map(|value| value.is_true());
        let number = |name| value(name).map(|value| value.as_u64().unwrap_or(0));
        let text = |name| value(name).map(|value| value.as_str().unwrap_or_default().to_owned());
        let sql_mode = SqlMode::parse(&text("sql_mode")?)?;
        let collation = collation_named(&text("collation_connection")?)?;
        let results = Collation::default_for_charset(&text("character_set_results")?);
        Ok(Config {
            autocommit: flag("autocommit")?,
            read_committed: is_read_committed(&value("transaction_isolation")?),
            read_only: flag("transaction_read_only")?,
            foreign_key_checks: flag("foreign_key_checks")?,
            sql_mode,
            time_zone: TimeZone::parse(&text("time_zone")?)?,
            parser: parser::Options {
                ansi_quotes: sql_mode.contains(SqlMode::ANSI_QUOTES),
                no_backslash_escapes: sql_mode.contains(SqlMode::NO_BACKSLASH_ESCAPES),
                pipes_as_concat: sql_mode.contains(SqlMode::PIPES_AS_CONCAT),
                from_latin1: text("character_set_client")? == "latin1",
            },
            planner: planner::Settings {
                pushdown: flag("copra_pushdown")?,
                group_concat_max_len: number("group_concat_max_len")?,
                cte_max_recursion_depth: number("cte_max_recursion_depth")?,
                select_limit: Some(number("sql_select_limit")?).filter(|&limit| limit < u64::MAX),
                collation,
            },
            server_collation: collation_named(&text("collation_server")?)?,
            results_collation: results.map(|results| {
                if results.charset() == collation.charset() { collation } else { results }
            }),
            row_lock_wait: Duration::from_secs(number("innodb_lock_wait_timeout")?),
            table_lock_wait: Duration::from_secs(number("lock_wait_timeout")?),
            max_execution_time: Some(number("max_execution_time")?)
                .filter(|&ms| ms > 0)
                .map(Duration::from_millis),
            long_query_time: Duration::from_micros(micros(
                value("long_query_time")?.as_f64().unwrap_or_default(),
            )),
            query_memory_bytes: number("copra_query_memory")?.try_into().unwrap_or(usize::MAX),
            transaction_memory_bytes: number("copra_transaction_memory")? as usize,
            wait_timeout: Duration::from_secs(number("wait_timeout")?),
            net_read_timeout: Duration::from_secs(number("net_read_timeout")?),
            net_write_timeout: Duration::from_secs(number("net_write_timeout")?),
            records_notes: flag("sql_notes")?,
            caches_plans: flag("copra_plan_cache")?,
        })
    }
}

impl Definition {
    pub fn default(&self) -> Value {
        match self.kind {
            Kind::Flag(default) => default.into(),
            Kind::Number { default, .. } => default.into(),
            Kind::Seconds { default_micros } => seconds(default_micros),
            Kind::Text(default) => default.into(),
            Kind::Choice(choices) => choices[0].into(),
        }
    }

    /// A value as SHOW VARIABLES prints it.
    pub fn show(&self, value: &Value) -> String {
        match (self.kind, value.as_i128()) {
            (Kind::Flag(_), _) => if value.is_true() { "ON" } else { "OFF" }.into(),
            (Kind::Seconds { .. }, _) => format!("{:.6}", value.as_f64().unwrap_or_default()),
            (_, Some(number)) => number.to_string(),
            _ => value.as_str().unwrap_or_default().into(),
        }
    }

    /// The assignments that setting this variable to `given` amounts to, in their usual spelling.
    /// There are two where a character set and a collation must agree.
    pub fn accept(&self, given: &Value, eval: &EvalContext) -> Result<Vec<(&'static str, Value)>> {
        let name = self.name;
        if self.access == Access::ReadOnly || self.access == Access::Computed {
            let message = format!("Variable '{name}' is a read only variable");
            return Err(SqlError::new(ErrorCode::IncorrectGlobalLocalVar, message));
        }
        if name == "character_set_results" && given.is_null() {
            return Ok(vec![(name, Value::Null)]);
        }
        let value = self.convert(given, eval)?;
        let text = value.as_str().unwrap_or_default();
        let unsupported = || SqlError::unsupported(format!("{name} = {}", self.show(&value)));
        let value = match name {
            _ if self.access == Access::Fixed
                && !self.show(&value).eq_ignore_ascii_case(&self.show(&self.default())) =>
            {
                return Err(unsupported());
            }
            "transaction_isolation" if text == "SERIALIZABLE" => return Err(unsupported()),
            "sql_mode" => SqlMode::parse(text)?.to_string().into(),
            "gc_life_time" => super::space::life_time(text).map(|_| value.clone())?,
            "time_zone" => TimeZone::parse(text).map(|_| value.clone())?,
            "character_set_client" | "character_set_results" => {
                charset_named(text)?.charset().into()
            }
            "character_set_connection" => {
                return Ok(connection_pair(charset_named(text)?));
            }
            "collation_connection" => return Ok(connection_pair(collation_named(text)?)),
            "character_set_database" => return Ok(database_pair(charset_named(text)?)),
            "collation_database" => return Ok(database_pair(collation_named(text)?)),
            "character_set_server" => return Ok(server_pair(charset_named(text)?)),
            "collation_server" => return Ok(server_pair(collation_named(text)?)),
            _ => value.clone(),
        };
        Ok(vec![(name, value)])
    }

    fn convert(&self, given: &Value, eval: &EvalContext) -> Result<Value> {
        let name = self.name;
        let shown = given.to_text(&DataType::of(given), &eval.time_zone);
        let wrong_value = || {
            SqlError::new(
                ErrorCode::WrongValueForVar,
                format!("Variable '{name}' can't be set to the value of '{shown}'"),
            )
        };
        let warn_truncated = || {
            let message = format!("Truncated incorrect {name} value: '{shown}'");
            eval.warn(ErrorCode::TruncatedWrongValue, message);
        };
        match (self.kind, given, given.as_i128()) {
            (Kind::Seconds { .. }, ..) if !matches!(given, Value::Null | Value::Bytes(_)) => {
                let wanted = given.as_f64().unwrap_or_default();
                if !(0.0..=MAX_SECONDS).contains(&wanted) {
                    warn_truncated();
                }
                Ok(seconds(micros(wanted.clamp(0.0, MAX_SECONDS))))
            }
            (Kind::Number { min, max, .. }, _, Some(number)) => {
                let clamped = number.clamp(min.into(), max.into());
                if clamped != number {
                    warn_truncated();
                }
                Ok(Value::UInt(clamped as u64))
            }
            (Kind::Number { .. } | Kind::Seconds { .. }, ..)
            | (_, Value::Double(_) | Value::Decimal(_), _) => Err(SqlError::new(
                ErrorCode::WrongTypeForVar,
                format!("Incorrect argument type to variable '{name}'"),
            )),
            (Kind::Flag(_), _, Some(number @ (0 | 1))) => Ok((number == 1).into()),
            (Kind::Flag(_), Value::Bytes(_), _) => match shown.to_ascii_uppercase().as_str() {
                "ON" | "TRUE" => Ok(true.into()),
                "OFF" | "FALSE" => Ok(false.into()),
                _ => Err(wrong_value()),
            },
            (Kind::Choice(choices), Value::Bytes(_), _) => {
                let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&shown));
                choice.map(|&choice| choice.into()).ok_or_else(wrong_value)
            }
            (Kind::Text(_), Value::Bytes(_), _) => Ok(shown.as_str().into()),
            _ => Err(wrong_value()),
        }
    }
}

/// READ UNCOMMITTED permits dirty reads without promising any, so it is READ COMMITTED too.
pub(super) fn is_read_committed(isolation: &Value) -> bool {
    isolation.as_str().is_some_and(|level| level.starts_with("READ-"))
}

/// The assignments of SET NAMES.
pub(super) fn names(collation: Collation) -> Vec<(&'static str, Value)> {
    let sides = ["character_set_client", "character_set_results"]
        .map(|name| (name, collation.charset().into()));
    sides.into_iter().chain(connection_pair(collation)).collect()
}

pub(super) fn connection_pair(collation: Collation) -> Vec<(&'static str, Value)> {
    vec![
        ("character_set_connection", collation.charset().into()),
        ("collation_connection", collation.name().into()),
    ]
}

fn database_pair(collation: Collation) -> Vec<(&'static str, Value)> {
    vec![
        ("character_set_database", collation.charset().into()),
        ("collation_database", collation.name().into()),
    ]
}

fn server_pair(collation: Collation) -> Vec<(&'static str, Value)> {
    vec![
        ("character_set_server", collation.charset().into()),
        ("collation_server", collation.name().into()),
    ]
}
