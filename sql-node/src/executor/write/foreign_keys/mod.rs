//! Enforces foreign keys.
//!
//! A child row takes a shared lock on its parent's key, and a parent locks a key exclusively before
//! it gives it up. Only then does it look for children, at a new snapshot. So any transaction that
//! added a child has either ended, and is seen, or is still to ask for the key, and will find it gone.
//!
//! As in InnoDB, each row is checked as soon as it is written, not when the statement ends.

mod actions;
mod children;

use std::sync::Arc;

use bytes::Bytes;
use copra_compute::{ErrorCode, Result, SqlError, Value};
use copra_kv_client::LockMode;

pub(super) use self::actions::Cascades;
use super::Writing;
use crate::catalog::{Catalog, Reference, Table, quote_name};
use crate::executor::codec::{self, Arena};

/// The foreign keys that a table has a part in.
#[derive(Default)]
pub(super) struct Links {
    /// Its own.
    parents: Vec<Reference>,
    children: Vec<Reference>,
}

/// What a change to a row obliges the statement to do.
pub(super) enum Duty {
    /// The row refers to this key of the parent, if there is a parent table.
    FindParent {
        reference: usize,
        key: Option<Bytes>,
    },
    Release(Release),
}

/// A key that a parent row has given up.
pub(super) struct Release {
    /// A position in [`Links::children`].
    reference: usize,
    /// What the children's entries start with.
    prefix: Bytes,
    /// The values of the key that the row has instead, or `None` if it was deleted.
    successor: Option<Vec<Value>>,
    /// The row was its own child, which InnoDB counts against it although it has been written.
    was_own_child: bool,
}

impl Links {
    pub fn of(table: &Arc<Table>, catalog: &Catalog) -> Self {
        Self { parents: catalog.references_from(table), children: catalog.references_to(table) }
    }

    /// Whether a change to the table's rows can change other rows.
    pub fn has_actions(&self) -> bool {
        self.children.iter().any(changes_children)
    }

    pub fn is_referenced(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn is_self_referencing(&self) -> bool {
        self.parents.iter().any(|reference| {
            reference.parent.as_ref().is_some_and(|parent| parent.table.id == reference.child.id)
        })
    }

    /// The duties of a row that goes from `old` to `new`. One that `is_moved` to another primary key
    /// must hold its parent too, which could otherwise look for it in vain under the old one.
    pub fn duties(
        &self,
        (old, new): (Option<&[Value]>, Option<&[Value]>),
        is_moved: bool,
        arena: &mut Arena,
        mut add: impl FnMut(Duty),
    ) {
        let differs = |columns: &[usize]| {
            old.zip(new).is_none_or(|(old, new)| columns.iter().any(|&at| old[at] != new[at]))
        };
        let is_whole =
            |row: &[Value], columns: &[usize]| columns.iter().all(|&at| !row[at].is_null());
        for (reference, link) in self.children.iter().enumerate() {
            let Some(columns) = link.parent.as_ref().map(|parent| &parent.columns) else {
                continue;
            };
            if let Some(old) = old.filter(|old| is_whole(old, columns) && differs(columns)) {
                let values = columns.iter().map(|&at| &old[at]);
                let prefix = codec::key_prefix(arena, &link.child, link.child_index(), values);
                let successor = new.map(|new| columns.iter().map(|&at| new[at].clone()).collect());
                let was_own_child =
                    link.parent.iter().any(|parent| parent.table.id == link.child.id)
                        && columns
                            .iter()
                            .zip(&link.key().columns)
                            .all(|(&key, &own)| old[key] == old[own]);
                add(Duty::Release(Release { reference, prefix, successor, was_own_child }));
            }
        }
        for (reference, link) in self.parents.iter().enumerate() {
            let columns = &link.key().columns;
            if let Some(new) =
                new.filter(|new| is_whole(new, columns) && (is_moved || differs(columns)))
            {
                let key = link.parent.as_ref().map(|parent| {
                    let values = columns.iter().map(|&at| &new[at]);
                    codec::key_prefix(arena, &parent.table, parent.index(), values)
                });
                add(Duty::FindParent { reference, key });
            }
        }
    }

    /// Locks the parents that `duties` need, so that [`Self::discharge`] makes no trip for them.
    pub async fn lock_parents(&self, duties: &[Duty], writing: &mut Writing<'_>) -> Result<()> {
        let mut keys = Vec::new();
        for duty in duties {
            if let Duty::FindParent { key: Some(key), .. } = duty {
                keys.push(key.clone());
            }
        }
        writing.lock_in(LockMode::Shared, &keys).await.map(drop)
    }

    /// Does the duties of rows that have just been written.
    pub async fn discharge(&self, duties: &[Duty], writing: &mut Writing<'_>) -> Result<()> {
        for (position, link) in self.children.iter().enumerate() {
            let mut released = Vec::new();
            for duty in duties {
                match duty {
                    Duty::Release(release) if release.reference == position => {
                        released.push(release)
                    }
                    _ => {}
                }
            }
            if !released.is_empty() {
                actions::act(link, &released, writing).await?;
            }
        }
        for duty in duties {
            let Duty::FindParent { reference, key } = duty else { continue };
            let found = writing.lock_in(LockMode::Shared, key.as_slice()).await?;
            if found.iter().all(|parent| parent.value.is_none()) {
                let link = &self.parents[*reference];
                return Err(failure(ErrorCode::NoReferencedRow, "add or update a child", link));
            }
        }
        Ok(())
    }
}

impl Duty {
    /// Only deletions come to the same whether they are settled a row at a time or all at once.
    pub fn is_deletion(&self) -> bool {
        matches!(self, Self::Release(Release { successor: None, .. }))
    }
}

fn changes_children(link: &Reference) -> bool {
    link.key().on_delete.changes_children() || link.key().on_update.changes_children()
}

fn failure(code: ErrorCode, what: &str, link: &Reference) -> SqlError {
    let (database, table) = (quote_name(&link.child.database), quote_name(&link.child.name));
    let definition = link.key().definition(&link.child);
    let message = format!(
        "Cannot {what} row: a foreign key constraint fails ({database}.{table}, {definition})"
    );
    SqlError::new(code, message)
}

/// The other tables in which foreign keys may make a write to `targets` lock or change rows. With
/// `only_adds`, no row gives up a key.
pub fn linked_tables(
    targets: &[Arc<Table>],
    only_adds: bool,
    catalog: &Catalog,
) -> Vec<Arc<Table>> {
    let mut linked = Vec::new();
    let mut written = targets.to_vec();
    let mut next = 0;
    while let Some(table) = written.get(next).cloned() {
        next += 1;
        let Links { parents, children } = Links::of(&table, catalog);
        linked.extend(parents.into_iter().filter_map(|link| Some(link.parent?.table)));
        for link in children.into_iter().filter(|_| !only_adds) {
            if changes_children(&link) && written.iter().all(|table| table.id != link.child.id) {
                written.push(link.child.clone());
            }
            linked.push(link.child);
        }
    }
    linked.sort_by_key(|table| table.id);
    linked.dedup_by_key(|table| table.id);
    linked
}
