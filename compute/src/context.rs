//! What an expression may know about its statement.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::{DateTime, Effects, ErrorCode, Level, Result, SqlError, TimeZone, Warnings};

/// The `sql_mode` variable: a set of flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SqlMode(u32);

/// In the order that MySQL prints them. A mode's bit is its position here.
const MODE_NAMES: [&str; 21] = [
    "REAL_AS_FLOAT",
    "PIPES_AS_CONCAT",
    "ANSI_QUOTES",
    "IGNORE_SPACE",
    "ONLY_FULL_GROUP_BY",
    "NO_UNSIGNED_SUBTRACTION",
    "NO_DIR_IN_CREATE",
    "ANSI",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_BACKSLASH_ESCAPES",
    "STRICT_TRANS_TABLES",
    "STRICT_ALL_TABLES",
    "NO_ZERO_IN_DATE",
    "NO_ZERO_DATE",
    "ALLOW_INVALID_DATES",
    "ERROR_FOR_DIVISION_BY_ZERO",
    "TRADITIONAL",
    "HIGH_NOT_PRECEDENCE",
    "NO_ENGINE_SUBSTITUTION",
    "PAD_CHAR_TO_FULL_LENGTH",
    "TIME_TRUNCATE_FRACTIONAL",
];

impl SqlMode {
    pub const EMPTY: Self = Self(0);
    pub const REAL_AS_FLOAT: Self = Self(1);
    pub const PIPES_AS_CONCAT: Self = Self(1 << 1);
    pub const ANSI_QUOTES: Self = Self(1 << 2);
    pub const IGNORE_SPACE: Self = Self(1 << 3);
    pub const ONLY_FULL_GROUP_BY: Self = Self(1 << 4);
    pub const NO_AUTO_VALUE_ON_ZERO: Self = Self(1 << 8);
    pub const NO_BACKSLASH_ESCAPES: Self = Self(1 << 9);
    pub const STRICT_TRANS_TABLES: Self = Self(1 << 10);
    pub const STRICT_ALL_TABLES: Self = Self(1 << 11);
    pub const NO_ZERO_IN_DATE: Self = Self(1 << 12);
    pub const NO_ZERO_DATE: Self = Self(1 << 13);
    pub const ERROR_FOR_DIVISION_BY_ZERO: Self = Self(1 << 15);
    pub const NO_ENGINE_SUBSTITUTION: Self = Self(1 << 18);

    /// Reads a comma-separated list. Modes that would change results in ways Copra lacks are refused.
    pub fn parse(list: &str) -> Result<Self> {
        let mut mode = Self::EMPTY;
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let Some(bit) = MODE_NAMES.iter().position(|known| known.eq_ignore_ascii_case(name))
            else {
                let message = format!("Variable 'sql_mode' can't be set to the value of '{name}'");
                return Err(SqlError::new(ErrorCode::WrongValueForVar, message));
            };
            let implied = match MODE_NAMES[bit] {
                "ANSI" => {
                    "REAL_AS_FLOAT,PIPES_AS_CONCAT,ANSI_QUOTES,IGNORE_SPACE,ONLY_FULL_GROUP_BY"
                }
                "TRADITIONAL" => {
                    "STRICT_TRANS_TABLES,STRICT_ALL_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,\
                     ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION"
                }
                name @ ("NO_UNSIGNED_SUBTRACTION"
                | "ALLOW_INVALID_DATES"
                | "HIGH_NOT_PRECEDENCE"
                | "PAD_CHAR_TO_FULL_LENGTH"
                | "TIME_TRUNCATE_FRACTIONAL") => {
                    return Err(SqlError::unsupported(format!("sql_mode {name}")));
                }
                _ => "",
            };
            mode.0 |= 1 << bit | Self::parse(implied)?.0;
        }
        Ok(mode)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn is_strict(self) -> bool {
        self.contains(Self::STRICT_TRANS_TABLES) || self.contains(Self::STRICT_ALL_TABLES)
    }
}

impl Default for SqlMode {
    fn default() -> Self {
        let modes = [
            Self::ONLY_FULL_GROUP_BY,
            Self::STRICT_TRANS_TABLES,
            Self::NO_ZERO_IN_DATE,
            Self::NO_ZERO_DATE,
            Self::ERROR_FOR_DIVISION_BY_ZERO,
            Self::NO_ENGINE_SUBSTITUTION,
        ];
        Self(modes.iter().map(|mode| mode.0).sum())
    }
}

impl fmt::Display for SqlMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = MODE_NAMES.iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1);
        f.write_str(&names.map(|(_, name)| *name).collect::<Vec<_>>().join(","))
    }
}

/// The settings of one statement, and its warnings and effects so far, which clones share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EvalContext {
    pub sql_mode: SqlMode,
    /// Whether bad data is an error instead of a warning: in a statement that writes, in strict mode, without IGNORE.
    pub strict: bool,
    pub time_zone: TimeZone,
    /// When the statement started, in microseconds since the Unix epoch.
    pub now_micros: i64,
    #[serde(skip)]
    pub warnings: Arc<Mutex<Warnings>>,
    #[serde(skip)]
    pub effects: Arc<Mutex<Effects>>,
}

impl EvalContext {
    fn lock_warnings(&self) -> MutexGuard<'_, Warnings> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same settings, for a trial that leaves no warning and no effect here.
    pub fn detached(&self) -> Self {
        let effects = Arc::new(Mutex::new(self.effects().clone()));
        Self { warnings: Arc::default(), effects, ..self.clone() }
    }

    /// Takes over what a [detached](Self::detached) trial did.
    pub fn adopt(&self, trial: &Self) {
        self.add_warnings(trial.take_warnings());
        let effects = std::mem::take(&mut *trial.effects());
        *self.effects() = effects;
    }

    pub fn effects(&self) -> MutexGuard<'_, Effects> {
        self.effects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn warn(&self, code: ErrorCode, message: impl Into<String>) {
        self.lock_warnings().push(Level::Warning, code, message);
    }

    pub fn note(&self, code: ErrorCode, message: impl Into<String>) {
        self.lock_warnings().push(Level::Note, code, message);
    }

    /// Reports bad data: an error in a strict statement, and otherwise a warning.
    pub fn complain(&self, code: ErrorCode, message: impl Into<String>) -> Result<()> {
        if self.strict {
            return Err(SqlError::new(code, message));
        }
        self.warn(code, message);
        Ok(())
    }

    pub fn warning_count(&self) -> u64 {
        self.lock_warnings().count
    }

    pub fn take_warnings(&self) -> Warnings {
        std::mem::take(&mut self.lock_warnings())
    }

    pub fn add_warnings(&self, warnings: Warnings) {
        self.lock_warnings().append(warnings);
    }

    pub fn utc_now(&self) -> DateTime {
        DateTime::from_unix_micros(self.now_micros).unwrap_or_default()
    }

    pub fn local_now(&self) -> DateTime {
        self.time_zone.to_local(self.utc_now())
    }
}
