//! Applies the clauses of ALTER TABLE to a definition. Nothing here touches stored rows.

use copra_compute::{Collation, DataType, ErrorCode, Result, SqlError, TypeKind, Value};

use super::draft::Draft;
use super::names::{self, Named};
use super::syntax::{Alteration, ColumnSpec, KeyKind, Position};
use super::{check, column, foreign_key, generated};
use crate::catalog::{ColumnDefault, ColumnId, PRIMARY_KEY_NAME, Table, same_name};
use crate::planner::Context;

/// The definition that `old` has after `changes`, and the names of its new foreign keys. A new
/// name for the table comes apart, as `renamed`.
///
/// As in MySQL, a clause names a column by what it was called before the statement, and drops
/// come first. So one statement can swap two names, or drop a key and add another of its name.
pub(super) fn apply(
    old: &Table,
    changes: &[Alteration],
    renamed: Option<(String, String)>,
    context: &dyn Context,
) -> Result<(Table, Vec<String>)> {
    let mut editor = Editor { old, draft: Draft::of(old), context };
    changes.iter().try_for_each(|change| editor.remove(change))?;
    if editor.draft.table.columns.is_empty()
        && !changes.iter().any(|c| matches!(c, Alteration::AddColumn { .. }))
    {
        let message = "You can't delete all columns with ALTER TABLE; use DROP TABLE instead";
        return Err(SqlError::new(ErrorCode::CantRemoveAllFields, message));
    }
    changes.iter().try_for_each(|change| editor.edit(change))?;
    for change in changes {
        if let Alteration::Convert(text) = change {
            editor.convert(text.resolve(old.collation)?)?;
        }
    }
    generated::require_inputs(old, &editor.draft.table, context)?;
    editor.follow_columns()?;
    foreign_key::follow_columns(old, &mut editor.draft.table)?;
    if let Some((database, name)) = renamed {
        names::rename_table(&mut editor.draft.table, database, name);
    }
    for change in changes {
        match change {
            Alteration::AddKey(key) => editor.draft.add_key(key)?,
            Alteration::AddForeignKey(key) => {
                let mut key = key.clone();
                let database = key.parent.database.get_or_insert_with(|| old.database.clone());
                if *database == old.database && key.parent.name == old.name {
                    *database = editor.draft.table.database.clone();
                    key.parent.name = editor.draft.table.name.clone();
                }
                editor.draft.new_foreign_keys.push(key);
            }
            _ => {}
        }
    }
    editor.draft.finish(context)
}

struct Editor<'a> {
    old: &'a Table,
    draft: Draft,
    context: &'a dyn Context,
}

fn cannot_drop(name: &str) -> SqlError {
    SqlError::new(
        ErrorCode::CantDropFieldOrKey,
        format!("Can't DROP '{name}'; check that column/key exists"),
    )
}

fn no_such_check(name: &str) -> SqlError {
    let message = format!("Check constraint '{name}' is not found in the table.");
    SqlError::new(ErrorCode::CheckConstraintNotFound, message)
}

impl Editor<'_> {
    /// The clauses that others may depend on: drops, and the table's default collation.
    fn remove(&mut self, change: &Alteration) -> Result<()> {
        match change {
            Alteration::DropColumn(name) => {
                let position =
                    self.draft.table.column_position(name).ok_or_else(|| cannot_drop(name))?;
                self.draft.table.columns.remove(position);
            }
            Alteration::DropKey(name) => {
                self.draft.keys.remove(self.key_position(name).ok_or_else(|| cannot_drop(name))?);
            }
            Alteration::DropCheck(name) if !self.drop_check(name) => {
                return Err(no_such_check(name));
            }
            Alteration::DropForeignKey(name) if !self.drop_foreign_key(name) => {
                return Err(cannot_drop(name));
            }
            Alteration::DropConstraint(name)
                if !self.drop_check(name) && !self.drop_foreign_key(name) =>
            {
                let unique = self
                    .key_position(name)
                    .filter(|&key| self.draft.keys[key].spec.kind != KeyKind::Plain);
                let missing = || {
                    SqlError::new(
                        ErrorCode::ConstraintNotFound,
                        format!("Constraint '{name}' does not exist."),
                    )
                };
                self.draft.keys.remove(unique.ok_or_else(missing)?);
            }
            Alteration::Options(options) => self.draft.set_options(options, self.context.eval())?,
            _ => {}
        }
        Ok(())
    }

    fn edit(&mut self, change: &Alteration) -> Result<()> {
        match change {
            Alteration::AddColumn { column, position } => {
                let id = self.draft.new_column_id();
                self.place(column, id, position, self.draft.table.columns.len())?;
            }
            Alteration::ChangeColumn { old_name, column, position } => {
                let at = self.old_column(old_name)?;
                let replaced = self.draft.table.columns.remove(at);
                self.place(column, replaced.id, position, at)?;
            }
            Alteration::RenameColumn { old_name, new_name } => {
                names::validate(Named::Column, new_name)?;
                let at = self.old_column(old_name)?;
                self.draft.table.columns[at].name = new_name.clone();
            }
            Alteration::SetDefault { column, default } => {
                let at = self.old_column(column).or_else(|_| self.present_column(column))?;
                let column = &mut self.draft.table.columns[at];
                column.default = match default {
                    Some(spec) => column::default(spec, column, self.context)?,
                    None => ColumnDefault::None,
                };
            }
            Alteration::RenameKey { old_name, new_name } => {
                let at = self
                    .key_position(old_name)
                    .filter(|_| !same_name(old_name, PRIMARY_KEY_NAME))
                    .ok_or_else(|| self.unknown_key(old_name))?;
                let key = &mut self.draft.keys[at].spec;
                (key.name, key.implicit) = (Some(new_name.clone()), false);
            }
            Alteration::SetKeyVisible { name, visible } => {
                let at = self.key_position(name).ok_or_else(|| self.unknown_key(name))?;
                self.draft.keys[at].spec.invisible = !visible;
            }
            Alteration::AddCheck(check) => self.draft.new_checks.push(check.clone()),
            Alteration::EnforceCheck { name, enforced } => {
                let mut checks = self.draft.table.checks.iter_mut();
                let check = checks.find(|check| same_name(&check.name, name));
                check.ok_or_else(|| no_such_check(name))?.enforced = *enforced;
            }
            _ => {}
        }
        Ok(())
    }

    fn place(
        &mut self,
        spec: &ColumnSpec,
        id: ColumnId,
        position: &Option<Position>,
        otherwise: usize,
    ) -> Result<()> {
        let mut column = self.draft.define_column(spec, id, self.context)?;
        let previous = self.old.columns.iter().find(|column| column.id == id);
        column.original_default =
            previous.map_or(Value::Null, |column| column.original_default.clone());
        let at = match position {
            None => otherwise,
            Some(Position::First) => 0,
            Some(Position::After(name)) => self.present_column(name)? + 1,
        };
        self.draft.insert_column(at, column)
    }

    /// Gives the table and every column that holds text a collation.
    fn convert(&mut self, collation: Collation) -> Result<()> {
        self.draft.table.collation = collation;
        for column in &mut self.draft.table.columns {
            let data_type = &mut column.data_type;
            if !data_type.has_collation() || data_type.collation == Collation::Binary {
                continue;
            }
            let chars = data_type.length / data_type.collation.max_char_bytes();
            let bytes = chars.saturating_mul(collation.max_char_bytes());
            // The column must still hold as many characters.
            if data_type.kind == TypeKind::Text {
                data_type.length = DataType::text(bytes).length;
            } else if data_type.kind == TypeKind::VarChar {
                let bytes = data_type.length * collation.max_char_bytes();
                if bytes > DataType::TEXT_BYTES {
                    *data_type = DataType::text(bytes).with_nullable(data_type.nullable);
                }
            }
            data_type.collation = collation;
            data_type.validate(&column.name)?;
        }
        Ok(())
    }

    /// Makes the old keys and checks follow the columns that were renamed, changed or dropped.
    fn follow_columns(&mut self) -> Result<()> {
        let (old, table) = (self.old, &self.draft.table);
        let now = |position: usize| {
            table.columns.iter().find(|column| column.id == old.columns[position].id)
        };
        for key in &mut self.draft.keys {
            key.spec.parts.retain_mut(|part| {
                let Some(column) = old.column_position(&part.column).and_then(now) else {
                    key.built = None;
                    return false;
                };
                part.column = column.name.clone();
                let data_type = &column.data_type;
                part.prefix = part
                    .prefix
                    .filter(|&chars| data_type.is_string() && chars < u64::from(data_type.length));
                true
            });
        }
        self.draft.keys.retain(|key| !key.spec.parts.is_empty());
        let mut kept = Vec::new();
        for check in &table.checks {
            let mut used = Vec::new();
            check::bind(check, old, self.context)?
                .for_each_column(&mut |position| used.push(position));
            // A check that is about one column alone goes when that column does.
            if !used.is_empty()
                && used.iter().all(|&position| position == used[0] && now(position).is_none())
            {
                continue;
            }
            let lost = |&&at: &&usize| {
                now(at).is_none_or(|column| !same_name(&column.name, &old.columns[at].name))
            };
            if let Some(&position) = used.iter().find(lost) {
                let message = format!(
                    "Check constraint '{}' uses column '{}', hence column cannot be dropped or renamed.",
                    check.name, old.columns[position].name
                );
                return Err(SqlError::new(ErrorCode::DependentByCheckConstraint, message));
            }
            kept.push(check.clone());
        }
        self.draft.table.checks = kept;
        Ok(())
    }

    /// Where the draft has the column that had this name before the statement.
    fn old_column(&self, name: &str) -> Result<usize> {
        let id = self.old.column_position(name).map(|position| self.old.columns[position].id);
        self.draft
            .table
            .columns
            .iter()
            .position(|column| Some(column.id) == id)
            .ok_or_else(|| self.unknown_column(name))
    }

    fn present_column(&self, name: &str) -> Result<usize> {
        self.draft.table.column_position(name).ok_or_else(|| self.unknown_column(name))
    }

    fn unknown_column(&self, name: &str) -> SqlError {
        SqlError::new(
            ErrorCode::BadField,
            format!("Unknown column '{name}' in '{}'", self.old.name),
        )
    }

    fn unknown_key(&self, name: &str) -> SqlError {
        let message = format!("Key '{name}' doesn't exist in table '{}'", self.old.name);
        SqlError::new(ErrorCode::KeyDoesNotExist, message)
    }

    fn drop_foreign_key(&mut self, name: &str) -> bool {
        let keys = &mut self.draft.table.foreign_keys;
        keys.iter().position(|key| same_name(&key.name, name)).map(|at| keys.remove(at)).is_some()
    }

    fn key_position(&self, name: &str) -> Option<usize> {
        self.draft
            .keys
            .iter()
            .position(|key| key.built.as_ref().is_some_and(|index| same_name(&index.name, name)))
    }

    fn drop_check(&mut self, name: &str) -> bool {
        let checks = &mut self.draft.table.checks;
        checks
            .iter()
            .position(|check| same_name(&check.name, name))
            .map(|at| checks.remove(at))
            .is_some()
    }
}
