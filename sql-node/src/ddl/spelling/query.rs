//! Spells a view's query, with `*` expanded and every column named by its table.
//!
//! The binder has accepted the query, so a name is never ambiguous here.

use copra_compute::Value;

use super::{MAX_SELECTS, Speller};
use crate::catalog::{quote_name, same_name};
use crate::parser::ast::{
    ColumnName, CommonTable, Expr, Join, JoinConstraint, JoinKind, Literal, OrderItem, Query,
    QueryBody, Select, SelectItem, SelectOptions, SetOperator, TableName, TableRef,
};
use crate::planner::Relation;

/// Which select items are given an alias.
#[derive(Clone, Copy)]
pub(super) enum Naming<'a> {
    /// Those that were written with one.
    Aliased,
    All,
    Given(&'a [String]),
}

pub(super) struct Spelled {
    pub text: String,
    columns: Vec<String>,
}

/// What the names in one SELECT can mean.
#[derive(Clone, Default)]
pub(super) struct Block {
    /// The columns of every table.
    all: Vec<Source>,
    /// Those that `*` lists and an unqualified name can mean.
    visible: Vec<Source>,
    /// After WHERE: the select items that are not just the column of their name.
    aliases: Vec<String>,
}

#[derive(Clone)]
struct Source {
    table: TableName,
    name: String,
    text: String,
}

impl Source {
    fn is_of(&self, table: &TableName) -> bool {
        self.table.name == table.name
            && (table.database.is_none() || table.database == self.table.database)
    }
}

impl Block {
    /// The columns of one table, which are written after `qualifier`.
    fn of(table: &TableName, qualifier: &str, columns: Vec<String>) -> Self {
        let source = |name: String| Source {
            table: table.clone(),
            text: format!("{qualifier}.{}", quote_name(&name)),
            name,
        };
        let all: Vec<_> = columns.into_iter().map(source).collect();
        Self { visible: all.clone(), all, aliases: Vec::new() }
    }

    fn append(&mut self, other: Block) {
        self.all.extend(other.all);
        self.visible.extend(other.visible);
    }

    fn find(&self, column: &ColumnName) -> Option<&Source> {
        let is_named = |source: &&Source| same_name(&source.name, &column.name);
        match &column.table {
            Some(table) => self.all.iter().filter(is_named).find(|source| source.is_of(table)),
            None => self.visible.iter().find(is_named),
        }
    }
}

/// A select item's text, its name, and whether it is a column.
struct Item {
    text: String,
    name: String,
    aliased: bool,
    is_column: bool,
}

fn name_list(names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| quote_name(name)).collect();
    if names.is_empty() { String::new() } else { format!(" ({})", quoted.join(",")) }
}

impl Speller<'_> {
    pub(super) fn column(&self, column: &ColumnName) -> String {
        for block in self.blocks.iter().rev() {
            let is_alias = |alias: &String| same_name(alias, &column.name);
            if column.table.is_none() && block.aliases.iter().any(is_alias) {
                break;
            }
            if let Some(source) = block.find(column) {
                return source.text.clone();
            }
        }
        quote_name(&column.name)
    }

    fn within<T>(&mut self, block: Block, spell: impl FnOnce(&mut Self) -> T) -> T {
        self.blocks.push(block);
        let spelled = spell(self);
        self.blocks.pop();
        spelled
    }

    pub(super) fn query(&mut self, query: &Query, naming: Naming) -> Option<Spelled> {
        if self.context.is_none() || !query.locks.is_empty() {
            return None;
        }
        let (outer_tables, mut text) = (self.common_tables.len(), String::new());
        if let Some(with) = &query.with {
            let tables = with.tables.iter().map(|table| self.common_table(table, with.recursive));
            let tables = tables.collect::<Option<Vec<_>>>()?.join(", ");
            text = format!("with {}{tables} ", if with.recursive { "recursive " } else { "" });
        }
        let body = self.body(&query.body, &query.order_by, naming)?;
        text += &body.text;
        if let Some(limit) = &query.limit {
            let numbers: Vec<_> = limit.offset.iter().chain([&limit.count]).cloned().collect();
            text += &format!(" limit {}", self.list(&numbers)?);
        }
        self.common_tables.truncate(outer_tables);
        Some(Spelled { text, columns: body.columns })
    }

    /// Also brings the table into scope.
    fn common_table(&mut self, table: &CommonTable, recursive: bool) -> Option<String> {
        let or_declared =
            |found| if table.columns.is_empty() { found } else { table.columns.clone() };
        let outer_tables = self.common_tables.len();
        if recursive && let QueryBody::SetOperations { first, .. } = &table.query.body {
            let columns = self.body(first, &[], Naming::All)?.columns;
            self.common_tables.push((table.name.clone(), or_declared(columns)));
        }
        let query = self.query(&table.query, Naming::All)?;
        self.common_tables.truncate(outer_tables);
        self.common_tables.push((table.name.clone(), or_declared(query.columns)));
        Some(format!(
            "{}{} as ({})",
            quote_name(&table.name),
            name_list(&table.columns),
            query.text
        ))
    }

    fn body(&mut self, body: &QueryBody, order: &[OrderItem], naming: Naming) -> Option<Spelled> {
        // The ORDER BY of a set operation names its columns.
        let naming = match naming {
            Naming::Aliased if !order.is_empty() && !matches!(body, QueryBody::Select(_)) => {
                Naming::All
            }
            _ => naming,
        };
        let mut spelled = match body {
            QueryBody::Select(select) => return self.select(select, order, naming),
            QueryBody::Values(_) => return None,
            QueryBody::Nested(query) => {
                let inner = self.query(query, naming)?;
                Spelled { text: format!("({})", inner.text), ..inner }
            }
            QueryBody::SetOperations { first, rest } => {
                let mut spelled = self.operand(first, naming)?;
                let naming = if let Naming::Given(_) = naming { Naming::All } else { naming };
                for operation in rest {
                    spelled.text += match operation.operator {
                        SetOperator::Union => " union ",
                        SetOperator::Intersect => " intersect ",
                        SetOperator::Except => " except ",
                    };
                    spelled.text += if operation.all { "all " } else { "" };
                    spelled.text += &self.operand(&operation.operand, naming)?.text;
                }
                spelled
            }
        };
        let block = Block { aliases: spelled.columns.clone(), ..Block::default() };
        spelled.text += &self.within(block, |speller| speller.order_by(order, &[]))?;
        Some(spelled)
    }

    fn operand(&mut self, body: &QueryBody, naming: Naming) -> Option<Spelled> {
        let spelled = self.body(body, &[], naming)?;
        Some(match body {
            QueryBody::SetOperations { .. } => {
                Spelled { text: format!("({})", spelled.text), ..spelled }
            }
            _ => spelled,
        })
    }

    fn select(&mut self, select: &Select, order: &[OrderItem], naming: Naming) -> Option<Spelled> {
        self.selects += 1;
        if self.selects > MAX_SELECTS || select.options != SelectOptions::default() {
            return None;
        }
        let (mut clauses, mut block) = (String::new(), Block::default());
        if let Some(from) = &select.from {
            (clauses, block) = self.table_ref(from, &Block::default())?;
            clauses.insert_str(0, " from ");
        }
        self.blocks.push(block.clone());
        let items = self.items(select, &block)?;
        if let Some(filter) = &select.filter {
            clauses += &format!(" where {}", self.condition(filter, false)?);
        }
        self.blocks.pop();
        for item in &items {
            let column = ColumnName { table: None, name: item.name.clone() };
            let mut namesakes = block.visible.iter().filter(|s| same_name(&s.name, &item.name));
            let is_plain = block.find(&column).is_some_and(|source| source.text == item.text);
            if !is_plain || namesakes.nth(1).is_some() {
                block.aliases.push(item.name.clone());
            }
        }
        clauses += &self.within(block, |speller| speller.late_clauses(select, order, &items))?;

        let mut texts = Vec::new();
        for (position, item) in items.iter().enumerate() {
            let alias = match naming {
                Naming::Aliased if !item.aliased => None,
                Naming::Given(names) => Some(names.get(position)?),
                _ => Some(&item.name),
            };
            let alias = alias.map(|name| format!(" AS {}", quote_name(name))).unwrap_or_default();
            texts.push(format!("{}{alias}", item.text));
        }
        let distinct = if select.distinct { "distinct " } else { "" };
        let text = format!("select {distinct}{}{clauses}", texts.join(","));
        Some(Spelled { text, columns: items.into_iter().map(|item| item.name).collect() })
    }

    fn items(&mut self, select: &Select, block: &Block) -> Option<Vec<Item>> {
        let listed = |source: &Source| Item {
            text: source.text.clone(),
            name: source.name.clone(),
            aliased: false,
            is_column: true,
        };
        let mut items = Vec::new();
        for item in &select.items {
            match item {
                SelectItem::Wildcard(None) => items.extend(block.visible.iter().map(listed)),
                SelectItem::Wildcard(Some(table)) => {
                    items.extend(block.all.iter().filter(|source| source.is_of(table)).map(listed))
                }
                SelectItem::Expr { expr, name, aliased } => items.push(Item {
                    text: self.expr(expr)?,
                    name: name.clone(),
                    aliased: *aliased,
                    is_column: matches!(expr, Expr::Column(_)),
                }),
            }
        }
        Some(items)
    }

    /// The clauses that can name select items.
    fn late_clauses(
        &mut self,
        select: &Select,
        order: &[OrderItem],
        items: &[Item],
    ) -> Option<String> {
        let mut text = String::new();
        if !select.group_by.is_empty() {
            let keys = select.group_by.iter().map(|key| self.key(key, items));
            text += &format!(" group by {}", keys.collect::<Option<Vec<_>>>()?.join(","));
            text += if select.rollup { " with rollup" } else { "" };
        }
        if let Some(having) = &select.having {
            text += &format!(" having {}", self.condition(having, false)?);
        }
        for (position, (name, window)) in select.windows.iter().enumerate() {
            let separator = if position == 0 { " window " } else { ", " };
            text += &format!("{separator}{} AS {}", quote_name(name), self.window(window)?);
        }
        Some(text + &self.order_by(order, items)?)
    }

    fn order_by(&mut self, order: &[OrderItem], items: &[Item]) -> Option<String> {
        let mut text = String::new();
        for (position, key) in order.iter().enumerate() {
            text += if position == 0 { " order by " } else { "," };
            text += &self.key(&key.expr, items)?;
            text += if key.descending { " desc" } else { "" };
        }
        Some(text)
    }

    /// A key of GROUP BY or ORDER BY, where a number is the position of an item.
    fn key(&mut self, key: &Expr, items: &[Item]) -> Option<String> {
        if let Expr::Literal(Literal::Value(Value::Int(number @ 1..))) = key
            && let Some(item) = items.get(*number as usize - 1).filter(|item| item.is_column)
        {
            return Some(item.text.clone());
        }
        self.expr(key)
    }

    /// `earlier` holds the tables that a LATERAL derived table may use.
    fn table_ref(&mut self, from: &TableRef, earlier: &Block) -> Option<(String, Block)> {
        match from {
            TableRef::Named { name, alias, hints } if hints.is_empty() => {
                self.named_table(name, alias.as_ref().filter(|alias| **alias != name.name))
            }
            TableRef::Derived { query, alias, columns, lateral } => {
                let sees = if *lateral { earlier.clone() } else { Block::default() };
                let query = self.within(sees, |speller| speller.query(query, Naming::All))?;
                let (lateral, quoted) = (if *lateral { "lateral " } else { "" }, quote_name(alias));
                let text = format!("{lateral}({}) {quoted}{}", query.text, name_list(columns));
                let columns = if columns.is_empty() { query.columns } else { columns.clone() };
                let table = TableName { database: None, name: alias.clone() };
                Some((text, Block::of(&table, &quoted, columns)))
            }
            TableRef::Join(join) => self.join(join, earlier),
            _ => None,
        }
    }

    fn named_table(&mut self, name: &TableName, alias: Option<&String>) -> Option<(String, Block)> {
        let mut text = quote_name(&name.name);
        let mut table = TableName { database: None, name: alias.unwrap_or(&name.name).clone() };
        let common = self.common_tables.iter().rev().find(|(common, _)| *common == name.name);
        let columns = match common.filter(|_| name.database.is_none()) {
            Some((_, columns)) => columns.clone(),
            None => {
                let context = self.context?;
                let database = name.database.as_deref().or(context.database())?;
                // A CTE of the same name would hide the table.
                if self.implied_database != Some(database) || common.is_some() {
                    self.met_other_database = true;
                    text = format!("{}.{text}", quote_name(database));
                }
                table.database = Some(database.into());
                match context.relation(database, &name.name).ok()? {
                    Relation::Table(table) => {
                        table.visible_columns().iter().map(|column| column.name.clone()).collect()
                    }
                    Relation::View(view) => view.columns.clone(),
                    _ => return None,
                }
            }
        };
        Some(match alias.map(|alias| quote_name(alias)) {
            Some(alias) => (format!("{text} {alias}"), Block::of(&table, &alias, columns)),
            None => (text.clone(), Block::of(&table, &text, columns)),
        })
    }

    fn join(&mut self, join: &Join, earlier: &Block) -> Option<(String, Block)> {
        let (mut left_text, mut left) = self.table_ref(&join.left, earlier)?;
        let mut before_right = earlier.clone();
        before_right.append(left.clone());
        let (mut right_text, mut right) = self.table_ref(&join.right, &before_right)?;
        let common = match &join.constraint {
            JoinConstraint::Using(names) => Some(names.clone()),
            JoinConstraint::Natural => Some(right.visible.iter().map(|s| s.name.clone()).collect()),
            _ => None,
        };
        // MySQL shows a right join as a left one, whose first table gives the common columns.
        if join.kind == JoinKind::Right {
            std::mem::swap(&mut left_text, &mut right_text);
            if common.is_some() {
                std::mem::swap(&mut left, &mut right);
            }
        }
        let mut condition = common.and_then(|names| merge_common(&names, &mut left, &mut right));
        left.append(right);
        if let JoinConstraint::On(on) = &join.constraint {
            condition = Some(self.within(left.clone(), |speller| speller.condition(on, false))?);
        }
        let (words, condition) = match join.kind {
            JoinKind::Inner => ("join", condition),
            JoinKind::Straight => ("straight_join", condition),
            JoinKind::Left | JoinKind::Right => ("left join", condition.or(Some("true".into()))),
        };
        let on = condition.map(|condition| format!(" on({condition})")).unwrap_or_default();
        Some((format!("({left_text} {words} {right_text}{on})"), left))
    }
}

/// Lists the columns that both sides have under these names once and first, and returns the
/// condition that equates them.
fn merge_common(names: &[String], left: &mut Block, right: &mut Block) -> Option<String> {
    let (mut common, mut rest, mut terms) = (Vec::new(), Vec::new(), Vec::new());
    for source in left.visible.drain(..) {
        let other = right.visible.iter().position(|other| same_name(&other.name, &source.name));
        match other.filter(|_| names.iter().any(|name| same_name(name, &source.name))) {
            Some(at) => {
                terms.push(format!("({} = {})", source.text, right.visible.remove(at).text));
                common.push(source);
            }
            None => rest.push(source),
        }
    }
    left.visible = [common, rest].concat();
    if terms.len() > 1 { Some(format!("({})", terms.join(" and "))) } else { terms.pop() }
}
