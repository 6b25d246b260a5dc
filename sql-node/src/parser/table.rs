//! Table references: names, derived tables and joins.

use copra_compute::{ErrorCode, Result, SqlError};

use super::ast::{IndexHint, Join, JoinConstraint, JoinKind, Query, QueryBody, TableRef};
use super::{Cursor, MAX_JOINED_TABLES, QUERY_DEPTH};

/// What a parenthesis in FROM turns out to hold.
enum Parenthesized {
    /// A query still waiting for its alias.
    Query(Box<Query>),
    Tables(TableRef),
}

impl TableRef {
    fn table_count(&self) -> usize {
        match self {
            Self::Join(join) => join.left.table_count() + join.right.table_count(),
            _ => 1,
        }
    }
}

/// A join with no condition takes only the first factor of `right`, of `first_tables` tables, so
/// that `a JOIN b JOIN c ON a.x = c.x` is `(a JOIN b) JOIN c`.
fn cross_join(kind: JoinKind, left: TableRef, right: TableRef, first_tables: usize) -> Join {
    let is_first_factor = right.table_count() == first_tables;
    match right {
        TableRef::Join(join) if !is_first_factor => Join {
            left: TableRef::Join(Box::new(cross_join(kind, left, join.left, first_tables))),
            ..*join
        },
        right => Join { kind, left, right, constraint: JoinConstraint::None },
    }
}

impl Cursor<'_> {
    pub(super) fn table_references(&mut self) -> Result<TableRef> {
        self.nested(1, |cursor| {
            let first = cursor.table_factor()?;
            cursor.table_references_from(first)
        })
    }

    /// The comma binds more loosely than JOIN.
    fn table_references_from(&mut self, first: TableRef) -> Result<TableRef> {
        let mut tables = self.joins(first)?;
        while self.eat_symbol(b',') {
            let next = self.table_reference()?;
            tables = self.join(Join {
                kind: JoinKind::Inner,
                left: tables,
                right: next,
                constraint: JoinConstraint::None,
            })?;
        }
        Ok(tables)
    }

    fn table_reference(&mut self) -> Result<TableRef> {
        self.nested(1, |cursor| {
            let first = cursor.table_factor()?;
            cursor.joins(first)
        })
    }

    fn join(&mut self, join: Join) -> Result<TableRef> {
        self.grow(1)?;
        let tables = TableRef::Join(Box::new(join));
        if tables.table_count() > MAX_JOINED_TABLES {
            return Err(SqlError::new(
                ErrorCode::TooManyTables,
                format!("Too many tables; a join can use only {MAX_JOINED_TABLES}"),
            ));
        }
        Ok(tables)
    }

    fn joins(&mut self, mut left: TableRef) -> Result<TableRef> {
        while let Some((kind, natural)) = self.join_operator()? {
            if natural {
                let right = self.table_factor()?;
                left =
                    self.join(Join { kind, left, right, constraint: JoinConstraint::Natural })?;
                continue;
            }
            // The right side takes the joins that follow: `a LEFT JOIN b JOIN c ON x ON y`.
            let first = self.table_factor()?;
            let first_tables = first.table_count();
            let right = self.nested(1, |cursor| cursor.joins(first))?;
            left = match self.join_constraint()? {
                Some(constraint) => self.join(Join { kind, left, right, constraint })?,
                None if matches!(kind, JoinKind::Inner | JoinKind::Straight) => {
                    self.join(cross_join(kind, left, right, first_tables))?
                }
                None => return Err(self.error()),
            };
        }
        Ok(left)
    }

    fn join_operator(&mut self) -> Result<Option<(JoinKind, bool)>> {
        if self.eat("STRAIGHT_JOIN") {
            return Ok(Some((JoinKind::Straight, false)));
        }
        let natural = self.eat("NATURAL");
        let kind = if self.eat("LEFT") {
            JoinKind::Left
        } else if self.eat("RIGHT") {
            JoinKind::Right
        } else if self.eat("INNER") || natural || self.eat("CROSS") || self.peek_is("JOIN") {
            JoinKind::Inner
        } else {
            return Ok(None);
        };
        _ = kind != JoinKind::Inner && self.eat("OUTER");
        self.expect("JOIN")?;
        Ok(Some((kind, natural)))
    }

    fn join_constraint(&mut self) -> Result<Option<JoinConstraint>> {
        if !self.peek_is("ON DUPLICATE KEY") && self.eat("ON") {
            return Ok(Some(JoinConstraint::On(self.expr()?)));
        }
        let columns = |cursor: &mut Self| {
            cursor.parenthesized(|cursor| cursor.comma_separated(Self::identifier))
        };
        Ok(self.after("USING", columns)?.map(JoinConstraint::Using))
    }

    fn table_factor(&mut self) -> Result<TableRef> {
        if self.eat("LATERAL") {
            let query = self.parenthesized(Self::query)?;
            return self.derived(query, true);
        }
        if self.at_symbol(b'(') {
            return match self.parenthesized_tables()? {
                Parenthesized::Query(query) => self.derived(*query, false),
                Parenthesized::Tables(tables) => Ok(tables),
            };
        }
        if self.eat("{ OJ") {
            let tables = self.table_reference()?;
            return self.expect("}").map(|()| tables);
        }
        if self.eat("JSON_TABLE") {
            return self.json_table();
        }
        let name = self.table_name()?;
        self.refuse("PARTITION", "partitions")?;
        // The alias may stand on either side of the time.
        let alias = if self.peek_is("AS OF") { None } else { self.table_alias()? };
        if !self.eat("AS OF") {
            return Ok(TableRef::Named { name, alias, hints: self.index_hints()? });
        }
        self.expect("TIMESTAMP")?;
        let time = Box::new(self.expr()?);
        let alias = if alias.is_none() { self.table_alias()? } else { alias };
        Ok(TableRef::Past { name, alias, hints: self.index_hints()?, time })
    }

    fn parenthesized_tables(&mut self) -> Result<Parenthesized> {
        self.parenthesized(|cursor| {
            if cursor.at_query() {
                return Ok(Parenthesized::Query(Box::new(cursor.query()?)));
            }
            cursor.nested(QUERY_DEPTH, |cursor| {
                let first = match cursor
                    .at_symbol(b'(')
                    .then(|| cursor.parenthesized_tables())
                    .transpose()?
                {
                    Some(Parenthesized::Query(query)) if !cursor.at_alias() => {
                        let whole = cursor.query_from(None, QueryBody::Nested(query))?;
                        return Ok(Parenthesized::Query(Box::new(whole)));
                    }
                    Some(Parenthesized::Query(query)) => cursor.derived(*query, false)?,
                    Some(Parenthesized::Tables(tables)) => tables,
                    None => cursor.table_factor()?,
                };
                Ok(Parenthesized::Tables(cursor.table_references_from(first)?))
            })
        })
    }

    fn derived(&mut self, query: Query, lateral: bool) -> Result<TableRef> {
        let alias = self.table_alias()?.ok_or_else(|| {
            SqlError::new(
                ErrorCode::DerivedMustHaveAlias,
                "Every derived table must have its own alias",
            )
        })?;
        Ok(TableRef::Derived {
            query: Box::new(query),
            alias,
            columns: self.column_list()?,
            lateral,
        })
    }

    fn at_alias(&self) -> bool {
        self.peek_is("AS") || self.peek_identifier()
    }

    pub(super) fn table_alias(&mut self) -> Result<Option<String>> {
        // Taking FULL as an alias would quietly turn a full outer join into an inner one.
        if self.peek_is("FULL JOIN") || !self.at_alias() {
            return Ok(None);
        }
        self.eat("AS");
        self.identifier().map(Some)
    }

    fn index_hints(&mut self) -> Result<Vec<IndexHint>> {
        let mut hints = Vec::new();
        while let word @ ("USE" | "FORCE" | "IGNORE") = self.keyword().as_str() {
            self.advance();
            if !self.eat("KEY") {
                self.expect("INDEX")?;
            }
            _ = self.eat("FOR JOIN") || self.eat("FOR ORDER BY") || self.eat("FOR GROUP BY");
            let index = |cursor: &mut Self| {
                if cursor.peek_is("PRIMARY") { cursor.word() } else { cursor.identifier() }
            };
            let indexes = match word {
                "USE" if self.eat("( )") => Vec::new(),
                _ => self.parenthesized(|cursor| cursor.comma_separated(index))?,
            };
            hints.push(IndexHint { ignore: word == "IGNORE", indexes });
        }
        Ok(hints)
    }
}
