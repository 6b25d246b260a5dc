//! Queries: WITH, SELECT, set operations, ORDER BY, LIMIT and locking clauses.

use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError, Value};

use super::ast::{
    CommonTable, Expr, Limit, Literal, Lock, LockWait, OrderItem, Query, QueryBody, Select,
    SelectItem, SelectOptions, SetOperation, SetOperator, TableName, TableRef, Variable, With,
};
use super::{Cursor, QUERY_DEPTH};

/// MySQL cuts the name of an unaliased select item at this many characters.
const MAX_ITEM_NAME: usize = 255;

impl Cursor<'_> {
    /// Whether a query that does not start with a parenthesis comes next.
    pub fn at_query(&self) -> bool {
        self.peek_is("SELECT")
            || self.peek_is("WITH")
            || self.peek_is("TABLE")
            || self.peek_is("VALUES ROW")
    }

    pub fn query(&mut self) -> Result<Query> {
        // A subquery's literals may be positions, or part of a column's name.
        self.lifting = None;
        self.nested(QUERY_DEPTH, |cursor| {
            let with = cursor.with_clause()?;
            cursor.query_after(with)
        })
    }

    pub(super) fn with_clause(&mut self) -> Result<Option<With>> {
        self.after("WITH", |cursor| {
            let recursive = cursor.eat("RECURSIVE");
            let tables = cursor.comma_separated(|cursor| {
                let (name, columns) = (cursor.identifier()?, cursor.column_list()?);
                cursor.expect("AS")?;
                Ok(Arc::new(CommonTable {
                    name,
                    columns,
                    query: cursor.parenthesized(Self::query)?,
                }))
            })?;
            Ok(With { recursive, tables })
        })
    }

    /// An optional `(name, ...)`.
    pub fn column_list(&mut self) -> Result<Vec<String>> {
        if !self.at_symbol(b'(') {
            return Ok(Vec::new());
        }
        self.parenthesized(|cursor| cursor.comma_separated(Self::identifier))
    }

    pub(super) fn query_after(&mut self, with: Option<With>) -> Result<Query> {
        let first = self.query_operand()?;
        self.query_from(with, first)
    }

    /// The rest of a query whose first operand has been read.
    pub(super) fn query_from(&mut self, with: Option<With>, first: QueryBody) -> Result<Query> {
        let first = self.intersections(first)?;
        let operators = [("UNION", SetOperator::Union), ("EXCEPT", SetOperator::Except)];
        let body = self.set_operations(first, &operators, |cursor| {
            let operand = cursor.query_operand()?;
            cursor.intersections(operand)
        })?;
        let (order_by, limit) = (self.order_by()?, self.limit()?);
        self.destination()?;
        let locks = self.locks()?;
        self.destination()?;
        let is_bare = with.is_none() && order_by.is_empty() && limit.is_none() && locks.is_empty();
        Ok(match body {
            QueryBody::Nested(inner) if is_bare => *inner,
            body => Query {
                with,
                body,
                order_by,
                limit,
                locks,
                into: Vec::new(),
                max_execution_ms: None,
            },
        })
    }

    /// A query that is a whole statement.
    pub(super) fn outermost_query(&mut self, with: Option<With>) -> Result<Query> {
        let max_execution_ms = self.hints().max_execution_ms;
        self.into = Some((self.depth, Vec::new()));
        let query = self.query_after(with)?;
        Ok(Query { into: self.into.take().unwrap_or_default().1, max_execution_ms, ..query })
    }

    /// `INTO @a, @b`, which the outermost query can have once, in any of three places.
    fn destination(&mut self) -> Result<()> {
        if !self.peek_is("INTO") {
            return Ok(());
        }
        if !self
            .into
            .as_ref()
            .is_some_and(|(depth, names)| *depth == self.depth && names.is_empty())
        {
            return Err(self.error());
        }
        self.advance();
        self.refuse("OUTFILE", "SELECT ... INTO OUTFILE")?;
        self.refuse("DUMPFILE", "SELECT ... INTO DUMPFILE")?;
        let names = self.comma_separated(|cursor| match cursor.variable()? {
            Some(Variable::User(name)) => Ok(name),
            _ => Err(cursor.error()),
        })?;
        self.into = Some((self.depth, names));
        Ok(())
    }

    fn intersections(&mut self, first: QueryBody) -> Result<QueryBody> {
        self.set_operations(first, &[("INTERSECT", SetOperator::Intersect)], Self::query_operand)
    }

    fn set_operations(
        &mut self,
        first: QueryBody,
        operators: &[(&str, SetOperator)],
        operand: fn(&mut Self) -> Result<QueryBody>,
    ) -> Result<QueryBody> {
        let mut rest: Vec<SetOperation> = Vec::new();
        while let Some(&(_, operator)) = operators.iter().find(|(word, _)| self.eat(word)) {
            let all = self.eat("ALL");
            _ = all || self.eat("DISTINCT");
            // A run of UNIONs becomes one operator of the plan. Anything else stacks up.
            if operator != SetOperator::Union
                || rest.last().is_none_or(|last| last.operator != operator)
            {
                self.grow(QUERY_DEPTH)?;
            }
            rest.push(SetOperation { operator, all, operand: operand(self)? });
        }
        Ok(if rest.is_empty() {
            first
        } else {
            QueryBody::SetOperations { first: Box::new(first), rest }
        })
    }

    fn query_operand(&mut self) -> Result<QueryBody> {
        if self.at_symbol(b'(') {
            Ok(QueryBody::Nested(Box::new(self.parenthesized(Self::query)?)))
        } else if self.eat("VALUES") {
            Ok(QueryBody::Values(self.comma_separated(|cursor| {
                cursor.expect("ROW")?;
                cursor.parenthesized(|cursor| cursor.comma_separated(Self::expr))
            })?))
        } else if self.eat("TABLE") {
            let from =
                Some(TableRef::Named { name: self.table_name()?, alias: None, hints: Vec::new() });
            Ok(QueryBody::Select(Box::new(Select {
                items: vec![SelectItem::Wildcard(None)],
                from,
                ..Select::default()
            })))
        } else {
            Ok(QueryBody::Select(Box::new(self.select()?)))
        }
    }

    fn select(&mut self) -> Result<Select> {
        let mut options = SelectOptions { hints: self.hints(), ..SelectOptions::default() };
        self.expect("SELECT")?;
        let distinct = self.select_options(&mut options)?;
        let mut first = true;
        let items =
            self.comma_separated(|cursor| cursor.select_item(std::mem::take(&mut first)))?;
        self.destination()?;
        let from =
            if self.eat("FROM DUAL") { None } else { self.after("FROM", Self::table_references)? };
        let filter = self.where_clause()?;
        let (group_by, rollup) = self.after("GROUP BY", Self::grouping_keys)?.unwrap_or_default();
        let having = self.after("HAVING", Self::expr)?;
        let named_window = |cursor: &mut Self| {
            let name = cursor.identifier()?;
            cursor.expect("AS")?;
            Ok((name, cursor.window_spec()?))
        };
        let windows = self
            .after("WINDOW", |cursor| cursor.comma_separated(named_window))?
            .unwrap_or_default();
        Ok(Select { options, distinct, items, from, filter, group_by, rollup, having, windows })
    }

    /// The keys, and whether they are rolled up.
    fn grouping_keys(&mut self) -> Result<(Vec<Expr>, bool)> {
        let keys = |cursor: &mut Self| cursor.comma_separated(Self::expr);
        if self.peek_is("ROLLUP (") && self.eat("ROLLUP") {
            return Ok((self.parenthesized(keys)?, true));
        }
        Ok((keys(self)?, self.eat("WITH ROLLUP")))
    }

    /// Reads the words between SELECT and its items, and says whether DISTINCT is among them.
    fn select_options(&mut self, options: &mut SelectOptions) -> Result<bool> {
        let (mut all, mut distinct) = (false, false);
        loop {
            match self.keyword().as_str() {
                "ALL" => all = true,
                "DISTINCT" | "DISTINCTROW" => distinct = true,
                "SQL_CALC_FOUND_ROWS" => options.counts_found_rows = true,
                "STRAIGHT_JOIN" => options.straight = true,
                // Advice on how to run the query, which cannot change its result.
                "HIGH_PRIORITY" | "SQL_SMALL_RESULT" | "SQL_BIG_RESULT" | "SQL_BUFFER_RESULT"
                | "SQL_NO_CACHE" => {}
                _ if all && distinct => {
                    return Err(SqlError::new(
                        ErrorCode::WrongUsage,
                        "Incorrect usage of ALL and DISTINCT",
                    ));
                }
                _ => return Ok(distinct),
            }
            self.advance();
        }
    }

    fn select_item(&mut self, first: bool) -> Result<SelectItem> {
        if first && self.eat_symbol(b'*') {
            return Ok(SelectItem::Wildcard(None));
        }
        if let Some(table) = self.qualified_wildcard() {
            return Ok(SelectItem::Wildcard(Some(table)));
        }
        let start = self.position();
        let expr = self.expr()?;
        if self.eat("AS") || self.peek_identifier() || self.peek_string() {
            return Ok(SelectItem::Expr {
                expr,
                name: self.identifier_or_string()?,
                aliased: true,
            });
        }
        let mut name = match &expr {
            Expr::Column(column) => column.name.clone(),
            Expr::Literal(Literal::Null) => "NULL".to_owned(),
            Expr::Literal(Literal::Value(Value::Bytes(bytes))) => {
                String::from_utf8_lossy(bytes).trim_start().to_owned()
            }
            Expr::Literal(Literal::Introduced { charset: _, bytes }) => {
                String::from_utf8_lossy(bytes).into_owned()
            }
            _ => self.text_since(start),
        };
        name.truncate(name.char_indices().nth(MAX_ITEM_NAME).map_or(name.len(), |(at, _)| at));
        Ok(SelectItem::Expr { expr, name, aliased: false })
    }

    /// `table.*` or `database.table.*`, if one comes next.
    fn qualified_wildcard(&mut self) -> Option<TableName> {
        if !self.peek_identifier() || self.second().1 != b"." {
            return None;
        }
        let start = self.position();
        let table = self.table_name().ok().filter(|_| self.eat(". *"));
        if table.is_none() {
            self.rewind(start);
        }
        table
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderItem>> {
        let item = |cursor: &mut Self| {
            Ok(OrderItem {
                expr: cursor.expr()?,
                descending: !cursor.eat("ASC") && cursor.eat("DESC"),
            })
        };
        Ok(self.after("ORDER BY", |cursor| cursor.comma_separated(item))?.unwrap_or_default())
    }

    fn limit(&mut self) -> Result<Option<Limit>> {
        self.after("LIMIT", |cursor| {
            let first = cursor.row_count()?;
            Ok(match cursor.after(",", Self::row_count)? {
                Some(count) => Limit { offset: Some(first), count },
                None => Limit { offset: cursor.after("OFFSET", Self::row_count)?, count: first },
            })
        })
    }

    pub(super) fn row_count(&mut self) -> Result<Expr> {
        if self.at_symbol(b'?') {
            return self.parameter();
        }
        Ok(Expr::Literal(Literal::Value(Value::UInt(self.unsigned()?))))
    }

    fn locks(&mut self) -> Result<Vec<Lock>> {
        let mut locks = Vec::new();
        loop {
            // Each clause becomes an operator of the plan.
            self.grow(locks.len().min(1))?;
            if self.eat("LOCK IN SHARE MODE") {
                locks.push(Lock { exclusive: false, of: Vec::new(), wait: LockWait::Wait });
                continue;
            }
            let exclusive = self.eat("FOR UPDATE");
            if !exclusive && !self.eat("FOR SHARE") {
                return Ok(locks);
            }
            let of = self
                .after("OF", |cursor| cursor.comma_separated(Self::table_name))?
                .unwrap_or_default();
            let waits = [("NOWAIT", LockWait::NoWait), ("SKIP LOCKED", LockWait::SkipLocked)];
            let wait = waits
                .into_iter()
                .find(|(words, _)| self.eat(words))
                .map_or(LockWait::Wait, |(_, wait)| wait);
            locks.push(Lock { exclusive, of, wait });
        }
    }
}
