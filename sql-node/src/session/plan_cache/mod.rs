//! Spares a statement that the session has run before most of its parsing and planning.
//!
//! A prepared statement is known by its text, and any other by its [`Shape`]. An entry holds the
//! [`Reusable`] part of the plan, and for a shape the syntax tree too. Whatever does not fit is
//! parsed and planned as if there were no cache.

mod store;

use std::sync::Arc;

use copra_compute::{Expr, SqlMode, TimeZone, Value};
use parking_lot::Mutex;

pub(crate) use self::store::PlanMemory;
use self::store::Store;
use super::Session;
use super::context::StatementContext;
use crate::catalog::Owner;
use crate::parser::{self, Digest, Lifted, Shape, Statement};
use crate::planner::{self, Planned, Reusable, Settings};

/// Longer statements seldom repeat, and their time goes to their rows.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// Sets the key of a prepared statement apart from that of any shape.
const PREPARED: u8 = 0x80;
/// A statement that never fits is tried again once in 2 to this power executions.
const MAX_BACKOFF_POWER: u32 = 10;

pub(super) struct PlanCache(Mutex<Contents>);

struct Contents {
    entries: Store<Entry>,
    /// Whether the running statement's plan came from here.
    was_hit: bool,
}

#[derive(Clone, Default)]
struct Entry {
    text: Option<Arc<Text>>,
    plan: Option<Arc<KeptPlan>>,
    text_backoff: Backoff,
    plan_backoff: Backoff,
}

pub(super) struct Text {
    pub lifted: Lifted,
    pub digest: Digest,
}

/// A plan, and all that it took for granted. The catalog has the tables, statistics and accounts.
struct KeptPlan {
    reusable: Reusable,
    catalog_sequence: u64,
    temporary_tables: Option<Owner>,
    database: Option<String>,
    sql_mode: SqlMode,
    time_zone: TimeZone,
    settings: Settings,
}

/// Spaces out the attempts to cache something for as long as they lead to no hit.
#[derive(Clone, Copy, Default)]
struct Backoff {
    attempts: u32,
    skips: u32,
}

impl Backoff {
    fn is_due(&mut self) -> bool {
        let is_due = self.skips == 0;
        if is_due {
            self.skips = (1 << self.attempts) - 1;
            self.attempts = MAX_BACKOFF_POWER.min(self.attempts + 1);
        } else {
            self.skips -= 1;
        }
        is_due
    }
}

impl Contents {
    fn put(&mut self, key: &[u8], entry: Entry) {
        let text = entry.text.as_ref().map_or(0, |text| size_of::<Text>() + text.lifted.bytes());
        let plan =
            entry.plan.as_ref().map_or(0, |plan| size_of::<KeptPlan>() + plan.reusable.bytes());
        self.entries.put(key, entry, text + plan);
    }
}

impl KeptPlan {
    fn new(reusable: Reusable, context: &StatementContext) -> Self {
        let state = context.state;
        Self {
            reusable,
            catalog_sequence: context.catalog.head().sequence,
            temporary_tables: state.temporary_tables.as_ref().map(|tables| tables.owner),
            database: state.database.clone(),
            sql_mode: context.eval.sql_mode,
            time_zone: context.eval.time_zone.clone(),
            settings: state.config.planner,
        }
    }

    fn holds_in(&self, context: &StatementContext) -> bool {
        let state = context.state;
        self.catalog_sequence == context.catalog.head().sequence
            && self.temporary_tables == state.temporary_tables.as_ref().map(|tables| tables.owner)
            && self.database == state.database
            && self.sql_mode == context.eval.sql_mode
            && self.time_zone == context.eval.time_zone
            && self.settings == state.config.planner
    }
}

impl PlanCache {
    pub fn new(memory: PlanMemory) -> Self {
        Self(Mutex::new(Contents { entries: Store::new(memory), was_hit: false }))
    }

    /// The key of a prepared statement, if its plan may be worth keeping.
    pub fn key_of(statement: &Statement, text: &[u8], options: parser::Options) -> Option<Vec<u8>> {
        (text.len() <= MAX_TEXT_BYTES && Reusable::suits(statement))
            .then(|| [&[PREPARED | options.bits()][..], text].concat())
    }

    /// Notes that a statement of this shape has run, so that the next one is worth a tree.
    pub fn note(&mut self, shape: &Shape, statement: &Statement) {
        let contents = self.0.get_mut();
        if Reusable::suits(statement) && contents.entries.get(shape.key()).is_none() {
            contents.put(shape.key(), Entry::default());
        }
    }

    /// Plans the statement that has this key from what is kept. Failing that, it keeps what it can
    /// for the next time, and leaves the planning to the caller.
    pub fn plan(
        &self,
        key: &[u8],
        statement: &Statement,
        context: &StatementContext,
    ) -> Option<Planned> {
        let mut contents = self.0.lock();
        let Contents { entries, was_hit } = &mut *contents;
        *was_hit = false;
        let mut entry = match entries.get(key) {
            Some(entry) => {
                if let Some(kept) = entry.plan.as_ref().filter(|kept| kept.holds_in(context)) {
                    if let Some(planned) = kept.reusable.plan(statement, context) {
                        if let Some(lookups) = context.lookups {
                            lookups.lock().tables.push(kept.reusable.table().clone());
                        }
                        (entry.plan_backoff, *was_hit) = (Backoff::default(), true);
                        return Some(planned);
                    }
                    context.eval.take_warnings();
                }
                entry.plan_backoff.is_due().then(|| entry.clone())?
            }
            None if key[0] & PREPARED != 0 => Entry::default(),
            // Its tree did not fit, and a plan is right only for the tree that it was made from.
            None => return None,
        };
        let context = &StatementContext { lookups: None, ..*context };
        if let Some(reusable) = Reusable::new(statement, context) {
            entry.plan = Some(Arc::new(KeptPlan::new(reusable, context)));
        }
        contents.put(key, entry);
        None
    }
}

impl Session {
    pub(super) fn shape_of<'a>(&self, text: &'a [u8]) -> Option<Shape<'a>> {
        if !self.state.config.caches_plans || text.len() > MAX_TEXT_BYTES {
            return None;
        }
        Shape::of(text, self.parser_options())
    }

    /// The tree for a statement whose shape has been seen, and the values of its lifted literals.
    pub(super) fn recall(&mut self, shape: &Shape, text: &[u8]) -> Option<(Arc<Text>, Vec<Value>)> {
        let contents = self.plans.0.get_mut();
        let entry = contents.entries.get(shape.key())?;
        if let Some(known) = &entry.text
            && let Some(values) = known.lifted.values(shape)
        {
            let known = known.clone();
            entry.text_backoff = Backoff::default();
            return Some((known, values));
        }
        let text_backoff = entry.text_backoff.is_due().then_some(entry.text_backoff)?;
        let (lifted, digest) = (shape.lift()?, Digest::of(text, self.state.config.parser));
        let values = lifted.values(shape)?;
        let new = Arc::new(Text { lifted, digest });
        contents
            .put(shape.key(), Entry { text: Some(new.clone()), text_backoff, ..Entry::default() });
        // If it was too large to keep, the entry may still hold another tree and that tree's plan.
        let kept = contents.entries.get(shape.key())?.text.as_ref()?;
        Arc::ptr_eq(kept, &new).then_some((new, values))
    }

    /// A lifted literal has the type that it would have had in its place.
    pub(super) fn lifted_parameter(&self, value: Value) -> Expr {
        planner::written_literal(value, self.state.config.planner.collation)
    }

    /// Sets the variables that describe the cache, once a statement has ended.
    pub(super) fn account_for_plans(&mut self) {
        let Contents { entries, was_hit } = self.plans.0.get_mut();
        if !self.state.config.caches_plans {
            entries.clear();
        }
        self.state.last_plan_from_cache = std::mem::take(was_hit);
        self.state.plan_cache_bytes = entries.bytes() as u64;
    }
}
