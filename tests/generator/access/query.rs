//! Whole statements. Each has one right answer: a LIMIT or a numbering always has a total order.

use super::Generator;
use super::expression::Scope;
use super::schema::{COLUMNS, FIRST_NULLABLE, TABLES, TYPES, Type};

type Columns = Vec<(String, Type)>;

fn columns_of(qualifier: &str) -> Columns {
    COLUMNS.iter().map(|(name, ty, _)| (format!("{qualifier}.{name}"), *ty)).collect()
}

impl Generator {
    /// A query, and whether the order of its rows is defined.
    pub fn query(&mut self) -> (String, bool) {
        let types = self.several(3, |generator| generator.pick(&TYPES));
        let mut query = self.select(&types, 2);
        if self.one_in(6) {
            let operator = self.pick(&["union", "union all", "intersect", "except"]);
            query = format!("{query} {operator} {}", self.select(&types, 1));
        }
        let is_ordered = self.one_in(2);
        if is_ordered {
            query += &self.total_order(types.len());
        }
        (query, is_ordered)
    }

    /// A count of the rows that meet a condition, and the same where no rule can use the condition.
    pub fn count_two_ways(&mut self) -> (String, String) {
        let (scope, from) = self.joined_tables(1);
        let condition = self.condition(&scope, 3);
        (
            format!("select count(*) from {from} where {condition}"),
            format!("select count(case when {condition} then 1 end) from {from}"),
        )
    }

    /// An UPDATE or DELETE, and its table.
    pub fn write(&mut self) -> (&'static str, String) {
        let table = self.pick(&TABLES);
        let scope = columns_of(table);
        // At this depth there is no subquery, which MySQL would refuse on the same table.
        let condition = self.condition(&scope, 1);
        let statement = if self.one_in(5) {
            format!("delete from {table} where {condition} order by id limit 2")
        } else {
            let position = 1 + self.below(COLUMNS.len() - 1);
            let (name, ty, _) = COLUMNS[position];
            let value = match position >= FIRST_NULLABLE && self.one_in(2) {
                true => self.column(&scope, ty),
                false => self.value(ty),
            };
            format!("update {table} set {name} = {value} where {condition}")
        };
        (table, statement)
    }

    fn total_order(&mut self, width: usize) -> String {
        let keys: Vec<String> =
            (1..=width).map(|key| format!("{key}{}", self.pick(&["", " desc"]))).collect();
        let limit = match self.below(3) {
            0 => format!(" limit {}", 1 + self.below(8)),
            1 => format!(" limit {}, {}", self.below(4), self.below(6)),
            _ => String::new(),
        };
        format!(" order by {}{limit}", keys.join(", "))
    }

    /// A SELECT whose columns `c0`, `c1` and so on have the given types.
    fn select(&mut self, types: &[Type], depth: usize) -> String {
        let (scope, from) = self.joined_tables(depth);
        let filter = match self.one_in(5) {
            true => String::new(),
            false => format!(" where {}", self.condition(&scope, depth)),
        };
        let (items, grouping) = match self.one_in(3) {
            true => self.grouped_items(&scope, types),
            false => {
                (types.iter().map(|&ty| self.item(&scope, ty, depth)).collect(), String::new())
            }
        };
        let items: Vec<String> =
            items.iter().enumerate().map(|(i, item)| format!("{item} as c{i}")).collect();
        let distinct = if self.one_in(6) { "distinct " } else { "" };
        format!("select {distinct}{} from {from}{filter}{grouping}", items.join(", "))
    }

    fn item(&mut self, scope: &Scope, ty: Type, depth: usize) -> String {
        match self.below(10) {
            0 if depth > 0 => {
                let (inner, source) = self.subquery_source(scope, 1);
                format!("(select {} {source})", self.aggregate(&inner, ty, true))
            }
            1 => {
                // Peers of the ordering column share their value, so ties do not matter.
                let function = match ty == Type::Int && self.one_in(2) {
                    true => self.pick(&["rank()", "dense_rank()"]).to_owned(),
                    false => self.aggregate(scope, ty, false),
                };
                let (partition, order) = (self.pick(scope).0, self.pick(scope).0);
                let window = match self.below(3) {
                    0 => format!("partition by {partition}"),
                    1 => format!("order by {order} desc"),
                    _ => format!("partition by {partition} order by {order}"),
                };
                // Ranks are unsigned, and subtracting from one could fail.
                match ty {
                    Type::Int => format!("cast({function} over ({window}) as signed)"),
                    _ => format!("{function} over ({window})"),
                }
            }
            2 if ty == Type::Int => self.condition(scope, depth),
            _ => self.expression(scope, ty, depth),
        }
    }

    fn grouped_items(&mut self, scope: &Scope, types: &[Type]) -> (Vec<String>, String) {
        let keys = if self.one_in(4) {
            Vec::new()
        } else {
            self.several(2, |generator| generator.pick(scope))
        };
        let mut item = |ty: &Type| match keys.iter().find(|key| key.1 == *ty) {
            Some((key, _)) if !self.one_in(3) => key.clone(),
            _ => self.aggregate(scope, *ty, true),
        };
        let items = types.iter().map(&mut item).collect();
        let mut clauses = String::new();
        if !keys.is_empty() {
            clauses = format!(
                " group by {}",
                keys.iter().map(|key| &*key.0).collect::<Vec<_>>().join(", ")
            );
        }
        if self.one_in(4) {
            clauses +=
                &format!(" having {} > {}", self.aggregate(scope, Type::Int, true), self.below(3));
        }
        (items, clauses)
    }

    fn aggregate(&mut self, scope: &Scope, ty: Type, may_be_distinct: bool) -> String {
        let distinct = if may_be_distinct && self.one_in(4) { "distinct " } else { "" };
        match (self.below(4), ty) {
            (0, Type::Int) => "count(*)".to_owned(),
            (1, Type::Int) => format!("count({distinct}{})", self.pick(scope).0),
            (0 | 1, Type::Decimal | Type::Double) => {
                format!("sum({distinct}{})", self.column(scope, ty))
            }
            _ => format!("{}({})", self.pick(&["min", "max"]), self.expression(scope, ty, 1)),
        }
    }

    fn joined_tables(&mut self, depth: usize) -> (Columns, String) {
        let (mut scope, mut from) = self.source(depth);
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]) {
            let (added, source) = self.source(depth);
            let ty = self.pick(&TYPES);
            let link = format!("{} = {}", self.column(&scope, ty), self.column(&added, ty));
            scope.extend(added);
            let on = match self.below(5) {
                0 => self.condition(&scope, 1),
                1 => format!("{link} and {}", self.condition(&scope, 1)),
                _ => link,
            };
            from += &format!(
                " {} {source} on {on}",
                self.pick(&["join", "join", "left join", "right join"])
            );
        }
        (scope, from)
    }

    fn source(&mut self, depth: usize) -> (Columns, String) {
        if depth == 0 || !self.one_in(5) {
            return self.table();
        }
        let types = self.several(4, |generator| generator.pick(&TYPES));
        let mut query = self.select(&types, depth - 1);
        if self.one_in(3) {
            query += &self.total_order(types.len());
        }
        let alias = self.alias();
        let columns =
            types.iter().enumerate().map(|(i, &ty)| (format!("{alias}.c{i}"), ty)).collect();
        (columns, format!("({query}) {alias}"))
    }

    pub fn table(&mut self) -> (Columns, String) {
        let alias = self.alias();
        (columns_of(&alias), format!("{} {alias}", self.pick(&TABLES)))
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("x{}", self.aliases)
    }
}
