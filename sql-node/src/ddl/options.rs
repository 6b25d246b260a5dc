//! What table options do to a draft, and the rules of unique mode.

use copra_compute::{ErrorCode, EvalContext, Result, SqlError, SqlMode};

use super::draft::Draft;
use super::key;
use super::syntax::{KeyKind, KeySpec, TableOptions};

const INNODB: [&str; 2] = ["InnoDB", "MARS3"];
/// MySQL's other engines that simply store rows. They have no foreign keys.
const PLAIN_ENGINES: [&str; 3] = ["MyISAM", "MEMORY", "HEAP"];
const MISSING_ENGINES: [&str; 6] =
    ["BLACKHOLE", "CSV", "ARCHIVE", "MERGE", "MRG_MYISAM", "FEDERATED"];
/// The storage options for which zero is a choice and not the default.
const SWITCHES: [&str; 3] = ["PACK_KEYS", "STATS_PERSISTENT", "STATS_AUTO_RECALC"];

impl TableOptions {
    fn engine_is(&self, names: &[&str]) -> bool {
        let is_given =
            |name: &&str| self.engine.as_ref().is_some_and(|e| e.eq_ignore_ascii_case(name));
        names.iter().any(is_given)
    }

    pub fn names_plain_engine(&self) -> bool {
        self.engine_is(&PLAIN_ENGINES)
    }

    fn check_engine(&self, eval: &EvalContext) -> Result<()> {
        let Some(engine) = &self.engine else { return Ok(()) };
        if self.engine_is(&MISSING_ENGINES) {
            return Err(SqlError::unsupported(format!("ENGINE={engine}")));
        }
        if !self.engine_is(&INNODB) && !self.names_plain_engine() {
            let message = format!("Unknown storage engine '{engine}'");
            if eval.sql_mode.contains(SqlMode::NO_ENGINE_SUBSTITUTION) {
                return Err(SqlError::new(ErrorCode::UnknownStorageEngine, message));
            }
            eval.warn(ErrorCode::UnknownStorageEngine, message);
            eval.warn(ErrorCode::UsingOtherHandler, "Using storage engine InnoDB");
        }
        Ok(())
    }
}

fn illegal(message: &str) -> SqlError {
    SqlError::new(ErrorCode::IllegalCreateOption, message)
}

impl Draft {
    pub fn set_options(&mut self, options: &TableOptions, eval: &EvalContext) -> Result<()> {
        options.check_engine(eval)?;
        let table = &mut self.table;
        table.collation = options.text.resolve(table.collation)?;
        table.auto_increment_start =
            options.auto_increment.unwrap_or(table.auto_increment_start).max(1);
        if let Some(comment) = &options.comment {
            table.comment = comment.clone();
        }
        // The table is shown as InnoDB, which would refuse another engine's options in a dump.
        let is_innodb = options.engine.is_none() || options.engine_is(&INNODB);
        for (name, value) in options.storage.iter().filter(|_| is_innodb) {
            if value == "DEFAULT" || (value == "0" && !SWITCHES.contains(name)) {
                table.storage_options.remove(*name);
            } else {
                table.storage_options.insert((*name).into(), value.clone());
            }
        }
        table.unique_mode = options.unique_mode.unwrap_or(table.unique_mode);
        table.keep_on_null =
            options.keep_on_null.unwrap_or(table.keep_on_null && table.unique_mode);
        table.max_runsize_mib = options.max_runsize_mib.or(table.max_runsize_mib);
        self.sort_key = options.sort_key.clone().or(self.sort_key.take());
        Ok(())
    }

    /// In unique mode the sort key is the primary key. Otherwise it has no effect.
    pub(super) fn apply_sort_key(&mut self) -> Result<()> {
        let Some(parts) = self.sort_key.take() else { return Ok(()) };
        let sort_key = KeySpec { kind: KeyKind::Primary, parts, ..KeySpec::default() };
        if !self.table.unique_mode {
            return key::parts(&sort_key, &self.table).map(drop);
        }
        match self.keys.iter().find(|key| key.spec.kind == KeyKind::Primary) {
            None => self.add_key(&sort_key),
            Some(key) if key::serves(&key.spec, &sort_key) && key::serves(&sort_key, &key.spec) => {
                Ok(())
            }
            Some(_) => Err(illegal("In unique mode, ORDER BY and PRIMARY KEY must be the same")),
        }
    }

    pub(super) fn validate_unique_mode(&self) -> Result<()> {
        let table = &self.table;
        if !table.unique_mode && table.keep_on_null {
            Err(illegal("Table option 'keep_on_null' needs uniquemode=true"))
        } else if !table.unique_mode {
            Ok(())
        } else if table.row_id_column().is_some() {
            Err(illegal("Unique mode needs ORDER BY (...), or a primary key, of whole columns"))
        } else if table.indexes.iter().any(|index| index.unique) {
            Err(SqlError::unsupported("a second unique key in unique mode"))
        } else if !table.foreign_keys.is_empty() {
            Err(SqlError::unsupported("a foreign key on a table in unique mode"))
        } else {
            Ok(())
        }
    }
}
