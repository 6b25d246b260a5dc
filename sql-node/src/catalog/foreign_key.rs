//! Foreign keys, and how they are resolved against a catalog.
//!
//! A key names its parent, as in MySQL, so the parent can be created later, or dropped and made
//! again, while `foreign_key_checks` is off. Schema changes keep these true of any parent that
//! exists: it has a unique key on exactly the referenced columns, and each of them has the physical
//! type, scale and collation of the child's column.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, Index, Relation, Table, quote_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    /// Positions in the child's [`Table::columns`].
    pub columns: Vec<usize>,
    pub parent_database: String,
    pub parent_table: String,
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// `NoAction`, `Restrict` and, as in InnoDB, `SetDefault` all refuse at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReferentialAction {
    #[default]
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

impl ReferentialAction {
    pub const ALL: [Self; 5] =
        [Self::NoAction, Self::Restrict, Self::Cascade, Self::SetNull, Self::SetDefault];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoAction => "NO ACTION",
            Self::Restrict => "RESTRICT",
            Self::Cascade => "CASCADE",
            Self::SetNull => "SET NULL",
            Self::SetDefault => "SET DEFAULT",
        }
    }

    /// Whether the action writes the child's rows.
    pub fn changes_children(self) -> bool {
        matches!(self, Self::Cascade | Self::SetNull)
    }
}

impl ForeignKey {
    /// The parent's database and name.
    pub fn parent(&self) -> (&str, &str) {
        (&self.parent_database, &self.parent_table)
    }

    /// `CONSTRAINT ... FOREIGN KEY ...`, as SHOW CREATE TABLE and errors 1451 and 1452 spell it.
    pub fn definition(&self, child: &Table) -> String {
        let own = self.columns.iter().map(|&column| quote_name(&child.columns[column].name));
        let referenced = self.parent_columns.iter().map(|name| quote_name(name));
        let mut parent = quote_name(&self.parent_table);
        if self.parent_database != child.database {
            parent = format!("{}.{parent}", quote_name(&self.parent_database));
        }
        let mut text = format!(
            "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {parent} ({})",
            quote_name(&self.name),
            own.collect::<Vec<_>>().join(", "),
            referenced.collect::<Vec<_>>().join(", ")
        );
        for (event, action) in [("DELETE", self.on_delete), ("UPDATE", self.on_update)] {
            if action != ReferentialAction::NoAction {
                text += &format!(" ON {event} {}", action.name());
            }
        }
        text
    }
}

impl Index {
    /// Whether the key starts with the whole of these columns, in this order.
    pub fn starts_with(&self, columns: &[usize]) -> bool {
        let whole = self.parts.iter().map(|part| part.prefix.is_none().then_some(part.column));
        whole.take(columns.len()).eq(columns.iter().copied().map(Some))
    }
}

impl Table {
    /// A key that finds the rows with given values in these columns.
    pub fn key_starting_with(&self, columns: &[usize]) -> Option<&Index> {
        self.declared_keys().find(|index| index.starts_with(columns))
    }

    /// A unique key on exactly these columns.
    pub fn unique_key_on(&self, columns: &[usize]) -> Option<&Index> {
        self.declared_keys().find(|index| {
            index.unique && index.parts.len() == columns.len() && index.starts_with(columns)
        })
    }
}

/// A foreign key with the tables at its two ends.
#[derive(Clone, Debug)]
pub struct Reference {
    pub child: Arc<Table>,
    position: usize,
    /// `None` while no table has the parent's name.
    pub parent: Option<Parent>,
}

#[derive(Clone, Debug)]
pub struct Parent {
    pub table: Arc<Table>,
    /// Positions in the parent's columns, one for each of [`ForeignKey::columns`].
    pub columns: Vec<usize>,
}

impl Reference {
    pub fn key(&self) -> &ForeignKey {
        &self.child.foreign_keys[self.position]
    }

    /// The child's key, perhaps its primary key, that starts with the foreign key's columns.
    pub fn child_index(&self) -> &Index {
        self.child.key_starting_with(&self.key().columns).expect("a foreign key keeps its index")
    }
}

impl Parent {
    /// `None` if the table lacks the columns that `key` names, or a unique key on them.
    pub fn of(key: &ForeignKey, table: Arc<Table>) -> Option<Self> {
        let columns = key.parent_columns.iter().map(|name| table.column_position(name));
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        table.unique_key_on(&columns)?;
        Some(Self { table, columns })
    }

    /// The unique key, perhaps the primary key, on exactly the referenced columns.
    pub fn index(&self) -> &Index {
        self.table.unique_key_on(&self.columns).expect("a parent is made only if it has the key")
    }
}

impl Catalog {
    /// The table's own foreign keys.
    pub fn references_from(&self, child: &Arc<Table>) -> Vec<Reference> {
        (0..child.foreign_keys.len()).map(|position| self.resolve(child, position)).collect()
    }

    /// The foreign keys that refer to the table, its own included.
    pub fn references_to(&self, parent: &Table) -> Vec<Reference> {
        let name = (parent.database.as_str(), parent.name.as_str());
        let mut references = Vec::new();
        for child in self.children(name.0, name.1).into_iter().filter(|_| !parent.is_private()) {
            let keys = child.foreign_keys.iter().enumerate();
            let to_parent = keys.filter(|(_, key)| key.parent() == name);
            references.extend(to_parent.map(|(position, _)| self.resolve(child, position)));
        }
        references
    }

    fn resolve(&self, child: &Arc<Table>, position: usize) -> Reference {
        let key = &child.foreign_keys[position];
        let relation = self.stored_relation(&key.parent_database, &key.parent_table);
        let table = relation.as_ref().and_then(Relation::as_table).cloned();
        let parent = table.and_then(|table| Parent::of(key, table));
        Reference { child: child.clone(), position, parent }
    }
}
