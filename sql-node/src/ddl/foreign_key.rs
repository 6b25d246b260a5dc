//! The rules of foreign keys: within one table's definition, and between it and the catalog.

use std::sync::Arc;

use copra_compute::{DataType, ErrorCode, Result, SqlError, TypeKind};

use super::alter::{find_column, widens};
use super::names::{self, Generated, Named};
use super::syntax::ForeignKeySpec;
use crate::catalog::{Catalog, Column, ForeignKey, ReferentialAction, Table, same_name};

const MAX_FOREIGN_KEYS: usize = 1024;

/// Adds the new keys, checks all against the table's columns and indexes, and returns the new names.
pub(super) fn add_all(table: &mut Table, specs: &[ForeignKeySpec]) -> Result<Vec<String>> {
    if table.foreign_keys.len() + specs.len() > MAX_FOREIGN_KEYS {
        let what = format!("more than {MAX_FOREIGN_KEYS} foreign keys on a table");
        return Err(SqlError::unsupported(what));
    }
    let existing = table.foreign_keys.iter().map(|key| &*key.name);
    let mut generated = Generated::after(&table.name, names::FOREIGN_KEY_INFIX, existing);
    let mut added = Vec::new();
    for spec in specs {
        let name = spec.name.clone().unwrap_or_else(|| generated.next_name());
        names::validate(Named::Check, &name)?;
        if table.foreign_keys.iter().any(|key| same_name(&key.name, &name)) {
            return Err(duplicate_name(&name));
        }
        added.push(name.clone());
        table.foreign_keys.push(define(spec, name, table)?);
    }
    table.foreign_keys.sort_by_key(|key| key.name.to_lowercase());
    for key in &table.foreign_keys {
        let sets_null = [key.on_delete, key.on_update].contains(&ReferentialAction::SetNull);
        let mut columns = key.columns.iter().map(|&position| &table.columns[position]);
        if sets_null && let Some(column) = columns.find(|column| !column.data_type.nullable) {
            let message = format!(
                "Column '{}' cannot be NOT NULL: needed in a foreign key constraint '{}' SET NULL",
                column.name, key.name
            );
            return Err(SqlError::new(ErrorCode::FkColumnNotNull, message));
        }
    }
    Ok(added)
}

fn define(spec: &ForeignKeySpec, name: String, table: &Table) -> Result<ForeignKey> {
    if spec.columns.len() != spec.parent_columns.len() {
        let message = format!(
            "Incorrect foreign key definition for '{}': Key reference and table reference don't match",
            spec.name.as_deref().unwrap_or("foreign key without name")
        );
        return Err(SqlError::new(ErrorCode::WrongFkDef, message));
    }
    let position = |column: &String| {
        table.column_position(column).ok_or_else(|| {
            let message = format!("Key column '{column}' doesn't exist in table");
            SqlError::new(ErrorCode::KeyColumnDoesNotExist, message)
        })
    };
    let parent_database = spec.parent.database.as_ref().unwrap_or(&table.database).clone();
    if table.is_private() {
        return Err(SqlError::new(
            ErrorCode::CannotAddForeign,
            "Cannot add foreign key constraint",
        ));
    }
    names::validate(Named::Database, &parent_database)?;
    names::validate(Named::Table, &spec.parent.name)?;
    Ok(ForeignKey {
        name,
        columns: spec.columns.iter().map(position).collect::<Result<_>>()?,
        parent_database,
        parent_table: spec.parent.name.clone(),
        parent_columns: spec.parent_columns.clone(),
        on_delete: spec.on_delete,
        on_update: spec.on_update,
    })
}

fn duplicate_name(name: &str) -> SqlError {
    SqlError::new(ErrorCode::FkDupName, format!("Duplicate foreign key constraint name '{name}'"))
}

fn refers_to(key: &ForeignKey, table: &Table) -> bool {
    key.parent() == (&*table.database, &*table.name)
}

/// Makes the keys that `new` keeps from `old` follow the columns that were moved or renamed.
pub(super) fn follow_columns(old: &Table, new: &mut Table) -> Result<()> {
    let mut keys = std::mem::take(&mut new.foreign_keys);
    for key in &mut keys {
        for position in &mut key.columns {
            let column = &old.columns[*position];
            *position = find_column(new, column.id).ok_or_else(|| {
                let message = format!(
                    "Cannot drop column '{}': needed in a foreign key constraint '{}'",
                    column.name, key.name
                );
                SqlError::new(ErrorCode::FkColumnCannotDrop, message)
            })?;
        }
        if refers_to(key, old) {
            follow_parent(key, &old.name, old, new)?;
        }
    }
    new.foreign_keys = keys;
    Ok(())
}

/// Gives a key to `old` the names of `new` and of its columns.
fn follow_parent(key: &mut ForeignKey, child: &str, old: &Table, new: &Table) -> Result<()> {
    for name in &mut key.parent_columns {
        let position =
            old.column_position(name).and_then(|at| find_column(new, old.columns[at].id));
        let dropped = || {
            let message = format!(
                "Cannot drop column '{name}': needed in a foreign key constraint '{}' of table '{child}'",
                key.name
            );
            SqlError::new(ErrorCode::FkColumnCannotDropChild, message)
        };
        *name = new.columns[position.ok_or_else(dropped)?].name.clone();
    }
    (key.parent_database, key.parent_table) = (new.database.clone(), new.name.clone());
    Ok(())
}

/// A table that is about to be stored, in the place of `old` or of nothing.
#[derive(Clone, Copy)]
pub(super) struct Linking<'a> {
    pub old: Option<&'a Table>,
    /// The names of its foreign keys that are new.
    pub added_keys: &'a [String],
    /// `foreign_key_checks`.
    pub checks: bool,
}

impl Linking<'_> {
    /// Checks the keys from and to `new` against a catalog that still holds the old table. Returns
    /// the children whose definitions must change with it.
    pub fn link(&self, catalog: &Catalog, new: &mut Table) -> Result<Vec<Table>> {
        if new.is_private() {
            return Ok(Vec::new());
        }
        self.require_free_names(catalog, new)?;
        let mut keys = new.foreign_keys.clone();
        keys.iter_mut().try_for_each(|key| self.link_own(catalog, key, new))?;
        new.foreign_keys = keys;

        let mut children = catalog.children(&new.database, &new.name);
        children.extend(self.old.iter().flat_map(|old| catalog.children(&old.database, &old.name)));
        children.retain(|child| !self.is_old(child));
        children.sort_by_key(|child| child.id);
        children.dedup_by_key(|child| child.id);
        let mut changed = Vec::new();
        for child in children {
            let mut foreign_keys = child.foreign_keys.clone();
            for key in &mut foreign_keys {
                if let Some(old) = self.old.filter(|old| refers_to(key, old)) {
                    follow_parent(key, &child.name, old, new)?;
                    self.relink(key, child, new)?;
                } else if refers_to(key, new) {
                    match_parent(key, child, new)?;
                }
            }
            if foreign_keys != child.foreign_keys {
                changed.push(Table { foreign_keys, ..Table::clone(child) });
            }
        }
        Ok(changed)
    }

    /// The other tables that the new keys refer to. Their writers must learn of the keys.
    pub fn new_parents(&self, catalog: &Catalog, new: &Table) -> Vec<Arc<Table>> {
        let keys = new.foreign_keys.iter().filter(|key| self.is_added(key) && !refers_to(key, new));
        let mut parents: Vec<_> =
            keys.filter_map(|key| catalog.table(&key.parent_database, &key.parent_table)).collect();
        parents.sort_by_key(|parent| parent.id);
        parents.dedup_by_key(|parent| parent.id);
        parents
    }

    pub fn is_added(&self, key: &ForeignKey) -> bool {
        self.added_keys.contains(&key.name)
    }

    fn is_old(&self, table: &Table) -> bool {
        self.old.is_some_and(|old| old.id == table.id)
    }

    /// A foreign key's name is unique in its database.
    fn require_free_names(&self, catalog: &Catalog, new: &Table) -> Result<()> {
        if new.foreign_keys.is_empty() {
            return Ok(());
        }
        let tables = catalog.relations().filter_map(|relation| relation.as_table());
        let others = tables.filter(|table| table.database == new.database && !self.is_old(table));
        let is_taken =
            |key: &&ForeignKey| new.foreign_keys.iter().any(|own| same_name(&own.name, &key.name));
        let taken = others.flat_map(|table| &table.foreign_keys).find(is_taken);
        taken.map_or(Ok(()), |key| Err(duplicate_name(&key.name)))
    }

    fn link_own(&self, catalog: &Catalog, key: &mut ForeignKey, new: &Table) -> Result<()> {
        if new.key_starting_with(&key.columns).is_none() {
            return Err(self.needed_index(new, &key.columns));
        }
        let stored = catalog.table(&key.parent_database, &key.parent_table);
        match if refers_to(key, new) { Some(new) } else { stored.as_deref() } {
            Some(parent) if refers_to(key, new) && !self.is_added(key) => {
                self.relink(key, new, parent)?
            }
            Some(parent) => match_parent(key, new, parent)?,
            None if self.checks && self.is_added(key) => {
                let message = format!("Failed to open the referenced table '{}'", key.parent_table);
                return Err(SqlError::new(ErrorCode::FkCannotOpenParent, message));
            }
            None => {}
        }
        let mut columns = key.columns.iter().map(|&position| &new.columns[position]);
        match columns.find(|column| !self.is_added(key) && self.forbids_change(column)) {
            Some(column) => {
                let message = format!(
                    "Cannot change column '{}': used in a foreign key constraint '{}'",
                    column.name, key.name
                );
                Err(SqlError::new(ErrorCode::FkColumnCannotChange, message))
            }
            None => Ok(()),
        }
    }

    /// Checks a key that referred to the old table against the new one.
    fn relink(&self, key: &mut ForeignKey, child: &Table, new: &Table) -> Result<()> {
        let columns: Vec<_> =
            key.parent_columns.iter().filter_map(|name| new.column_position(name)).collect();
        if new.unique_key_on(&columns).is_none() {
            return Err(self.needed_index(new, &columns));
        }
        match_parent(key, child, new)?;
        let mut columns = columns.iter().map(|&position| &new.columns[position]);
        let Some(column) = columns.find(|column| self.forbids_change(column)) else {
            return Ok(());
        };
        let message = format!(
            "Cannot change column '{}': used in a foreign key constraint '{}' of table '{}.{}'",
            column.name, key.name, child.database, child.name
        );
        Err(SqlError::new(ErrorCode::FkColumnCannotChangeChild, message))
    }

    /// Whether checks are on and the column's values could change.
    fn forbids_change(&self, column: &Column) -> bool {
        let before = self.old.and_then(|old| Some(&old.columns[find_column(old, column.id)?]));
        self.checks
            && before.is_some_and(|before| {
                !widens(&before.data_type.clone().not_null(), &column.data_type)
                    || (column.auto_increment && !before.auto_increment)
            })
    }

    /// The error for dropping the index that the old table has on these of `new`'s columns.
    fn needed_index(&self, new: &Table, columns: &[usize]) -> SqlError {
        let dropped = self.old.and_then(|old| {
            let in_old = columns.iter().filter_map(|&at| find_column(old, new.columns[at].id));
            let in_old: Vec<_> = in_old.collect();
            old.unique_key_on(&in_old).or_else(|| old.key_starting_with(&in_old))
        });
        let name = dropped.map_or("", |index| &index.name);
        let message = format!("Cannot drop index '{name}': needed in a foreign key constraint");
        SqlError::new(ErrorCode::DropIndexFk, message)
    }
}

/// Checks that a key can refer to `parent`, and spells its columns as `parent` does.
fn match_parent(key: &mut ForeignKey, child: &Table, parent: &Table) -> Result<()> {
    let constraint = &key.name;
    let lacks = |code, what: &str| {
        let message = format!(
            "Failed to add the foreign key constraint. Missing {what} for constraint \
             '{constraint}' in the referenced table '{}'",
            parent.name
        );
        SqlError::new(code, message)
    };
    let mut positions = Vec::new();
    for (name, &own) in key.parent_columns.iter_mut().zip(&key.columns) {
        let missing = || lacks(ErrorCode::FkNoColumnParent, &format!("column '{name}'"));
        let position = parent.column_position(name).ok_or_else(missing)?;
        let (own, referenced) = (&child.columns[own], &parent.columns[position]);
        if !is_compatible(&own.data_type, &referenced.data_type) {
            let message = format!(
                "Referencing column '{}' and referenced column '{}' in foreign key constraint \
                 '{constraint}' are incompatible.",
                own.name, referenced.name
            );
            return Err(SqlError::new(ErrorCode::FkIncompatibleColumns, message));
        }
        name.clone_from(&referenced.name);
        positions.push(position);
    }
    match parent.unique_key_on(&positions) {
        Some(_) => Ok(()),
        None => Err(lacks(ErrorCode::FkNoUniqueIndexParent, "unique key")),
    }
}

/// Whether equal values of the two types are stored alike.
fn is_compatible(a: &DataType, b: &DataType) -> bool {
    let same_kind = a.kind == b.kind || (a.is_string() && b.is_string());
    same_kind
        && (a.physical(), a.collation) == (b.physical(), b.collation)
        && (a.kind != TypeKind::Decimal || a.scale == b.scale)
}

/// The first key that refers to one of `tables` from a table outside them.
pub(super) fn find_outside_child<'a>(
    catalog: &'a Catalog,
    tables: &[Arc<Table>],
) -> Option<(&'a Table, &'a ForeignKey)> {
    let inside: foldhash::HashSet<_> = tables.iter().map(|table| table.id).collect();
    tables.iter().find_map(|table| {
        let children = catalog.children(&table.database, &table.name);
        let child = children.into_iter().find(|child| !inside.contains(&child.id))?;
        Some((&**child, child.foreign_keys.iter().find(|key| refers_to(key, table))?))
    })
}

pub(super) fn require_droppable(catalog: &Catalog, tables: &[Arc<Table>]) -> Result<()> {
    let Some((child, key)) = find_outside_child(catalog, tables) else { return Ok(()) };
    let message = format!(
        "Cannot drop table '{}' referenced by a foreign key constraint '{}' on table '{}'.",
        key.parent_table, key.name, child.name
    );
    Err(SqlError::new(ErrorCode::FkCannotDropParent, message))
}
