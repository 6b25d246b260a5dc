//! What plans cannot show as text: result metadata, preparing, and the limits. The plans
//! themselves are in `tests/sql/plans`.

use bytes::Bytes;
use copra_compute::{Collation, DataType, ErrorCode, EvalContext, TypeKind, Value};

use super::plan::Keys;
use super::*;
use crate::catalog::{Column, Index, KeyPart, KeyRole, Statistics, TableId};
use crate::parser::{Options, STACK_BYTES, parse};

/// Every table is `(id INT PRIMARY KEY, v INT)`.
#[derive(Default)]
struct AnyTable {
    eval: EvalContext,
    parameters: Vec<Value>,
}

impl Context for AnyTable {
    fn database(&self) -> Option<&str> {
        Some("db")
    }

    fn relation(&self, database: &str, name: &str) -> Result<Relation> {
        let column = |id, name: &str| {
            Column::new(id, name.to_owned(), DataType::new(TypeKind::Int).with_nullable(id > 0))
        };
        let mut table = Table::blank(database.to_owned(), name.to_owned(), Collation::DEFAULT);
        (table.id, table.columns) = (TableId(300), vec![column(0, "id"), column(1, "v")]);
        table.primary_key.parts.push(KeyPart { column: 0, prefix: None, descending: false });
        Ok(Relation::Table(Arc::new(table)))
    }

    fn rights_within(
        &self,
        _: &[Arc<crate::catalog::View>],
    ) -> Result<crate::accounts::Rights<'_>> {
        Ok(crate::accounts::Rights::unrestricted())
    }

    fn statistics(&self, _: &Table) -> Option<Arc<Statistics>> {
        None
    }

    fn can_read(&self, _: &Index) -> bool {
        true
    }

    fn has_written(&self, _: &Table) -> bool {
        false
    }

    fn variable(&self, _: &ast::Variable) -> Result<Expr> {
        Ok(Expr::null())
    }

    fn function(&self, _: &str, _: &[Expr]) -> Result<Option<Expr>> {
        Ok(None)
    }

    fn parameter(&self, index: usize) -> Option<Expr> {
        self.parameters.get(index).cloned().map(Expr::literal)
    }

    fn eval(&self) -> &EvalContext {
        &self.eval
    }

    fn settings(&self) -> Settings {
        Settings::default()
    }
}

fn statement(sql: &str) -> Result<Statement> {
    Ok(parse(sql.as_bytes(), Options::default())?.expect("a statement").statement)
}

/// Plans and explains `sql` on a stack of the size that servers have.
fn planned(sql: &str) -> Result<Planned> {
    let run = || {
        let planned = plan(&statement(sql)?, &AnyTable::default())?;
        explain(&planned, None);
        Ok(planned)
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, run)
            .unwrap()
            .join()
            .unwrap()
    })
}

fn operators(plan: &Plan) -> Vec<&Operator> {
    std::iter::once(&plan.operator).chain(plan.inputs.iter().flat_map(operators)).collect()
}

fn repeated(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[test]
fn result_columns_say_where_they_come_from() {
    let columns = planned(
        "SELECT a.id AS k, b.id, a.id + 1 FROM t a LEFT JOIN (SELECT id FROM u) b ON a.v = b.id",
    )
    .unwrap()
    .columns;
    let names: Vec<_> = columns
        .iter()
        .map(|c| [&c.name, &c.original_name, &c.table, &c.original_table, &c.database])
        .collect();
    assert_eq!(
        names,
        [["k", "id", "a", "t", "db"], ["id", "id", "b", "u", "db"], ["a.id + 1", "", "", "", ""]]
    );
    assert_eq!(
        columns.iter().map(|column| column.data_type.nullable).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert_eq!((columns[0].key, columns[2].key), (KeyRole::Primary, KeyRole::None));
}

#[test]
fn a_statement_is_described_before_its_parameters_are_known() {
    let sql = "SELECT v, ?, NTILE(?) OVER (ORDER BY id ROWS ? PRECEDING) FROM t WHERE id IN (?, ?) AND v + ? > 0 LIMIT ?, ?";
    let columns = describe(&statement(sql).unwrap(), &AnyTable::default()).unwrap();
    let kinds: Vec<_> = columns.iter().map(|column| column.data_type.kind).collect();
    assert_eq!(kinds, [TypeKind::Int, TypeKind::VarChar, TypeKind::BigInt]);
    let unknown = describe(&statement("UPDATE t SET nope = ?").unwrap(), &AnyTable::default());
    assert_eq!(unknown.unwrap_err().code, ErrorCode::BadField);
}

#[test]
fn a_limit_parameter_must_be_a_count() {
    let limit = |value| {
        plan(
            &statement("SELECT v FROM t LIMIT ?").unwrap(),
            &AnyTable { parameters: vec![value], ..AnyTable::default() },
        )
    };
    assert!(matches!(
        limit(Value::from("3")).unwrap().plan.operator,
        Operator::Limit { offset: 0, count: 3 }
    ));
    assert_eq!(limit(Value::Int(-1)).unwrap_err().code, ErrorCode::WrongArguments);
}

#[test]
fn a_kept_plan_holds_no_longer_string_than_it_counts() {
    let long = Bytes::from(vec![b'x'; 100_000]);
    for sql in ["SELECT v, ? FROM t", "INSERT INTO t VALUES (1, 2) ON DUPLICATE KEY UPDATE v = ?"] {
        let context = AnyTable { parameters: vec![long.slice(..3).into()], ..AnyTable::default() };
        let _kept = Reusable::new(&statement(sql).unwrap(), &context).unwrap();
        drop(context);
        assert!(long.is_unique(), "{sql}");
    }

    let query = statement("SELECT LEFT(REPEAT('x', 100000), 3) FROM t WHERE id = 1").unwrap();
    let context = AnyTable::default();
    let plan = Reusable::new(&query, &context).unwrap().plan(&query, &context).unwrap().plan;
    let Operator::Projection(items) = plan.operator else { panic!("no projection") };
    let Some(Value::Bytes(folded)) = items[0].as_literal().cloned() else { panic!("not folded") };
    drop(items);
    assert_eq!(folded.try_into_mut().unwrap().capacity(), 3);
}

#[test]
fn no_compiled_regular_expression_is_kept() {
    let is_kept = |sql| Reusable::new(&statement(sql).unwrap(), &AnyTable::default()).is_some();
    assert!(is_kept("UPDATE t SET v = v REGEXP '1' WHERE v REGEXP '2'"));
    assert!(!is_kept("INSERT INTO t VALUES (1, 2) ON DUPLICATE KEY UPDATE v = v REGEXP '1'"));
    assert!(!is_kept("SELECT REGEXP_INSTR(RAND(), '1') FROM t"));
}

#[test]
fn long_lists_become_keys() {
    let list = planned(&format!(
        "SELECT v FROM t WHERE id IN ({})",
        repeated(100_000, ",", |n| n.to_string())
    ))
    .unwrap();
    assert!(matches!(list.plan.operator, Operator::PointGet(get) if get.keys.len() == 100_000));
    let chain = repeated(5000, " OR ", |n| format!("id BETWEEN {n}0 AND {n}5"));
    let Operator::Reader(reader) =
        planned(&format!("SELECT v FROM t WHERE {chain}")).unwrap().plan.operator
    else {
        panic!("no reader")
    };
    assert!(
        matches!(reader.keys, Keys::Ranges { ranges, .. } if ranges.len() == 5000)
            && reader.steps.is_empty()
    );
}

#[test]
fn many_tables_are_joined_without_a_cross_product() {
    // Neighbours in FROM are never neighbours in the chain.
    let tables = repeated(64, ", ", |n| format!("t{}", n * 5 % 64));
    let chain = repeated(63, " AND ", |n| format!("t{n}.v = t{}.id", n + 1));
    let plan =
        planned(&format!("SELECT 1 FROM {tables} WHERE {chain} AND t0.id = 1")).unwrap().plan;
    let lookups = operators(&plan)
        .into_iter()
        .filter(|operator| matches!(operator, Operator::IndexJoin { .. }));
    assert_eq!(lookups.count(), 63);
}

#[test]
fn stacked_projections_do_not_double_at_each_level() {
    let sql = (0..60).fold("SELECT v FROM t".to_owned(), |inner, _| {
        format!("SELECT v | v AS v FROM ({inner}) d WHERE v > 0")
    });
    assert_eq!(planned(&sql).unwrap().columns.len(), 1);
}

#[test]
fn the_tallest_statements_fit_the_stack() {
    for sql in [
        format!("SELECT v{} FROM t", " + v".repeat(480)),
        format!(
            "SELECT {} FROM t",
            repeated(300, ", ", |n| format!("(SELECT v FROM u WHERE id = t.v + {n})"))
        ),
        (0..60).fold("SELECT 1".to_owned(), |inner, n| {
            format!("SELECT ({inner}) FROM t{n} WHERE v = t59.id")
        }),
        repeated(2000, " UNION ", |n| format!("SELECT {n}")),
    ] {
        assert!(!planned(&sql).unwrap().columns.is_empty());
    }
}

#[test]
fn statements_that_expand_too_far_are_refused() {
    let chain = |count, from: fn(usize) -> String| {
        format!(
            "WITH c0 AS (SELECT 1), {} SELECT 1 FROM c{count}",
            repeated(count, ", ", |n| format!("c{} AS (SELECT 1 FROM {})", n + 1, from(n)))
        )
    };
    for sql in [
        chain(5000, |n| format!("c{n}")),
        chain(40, |n| format!("c{n} a, c{n} b")),
        format!(
            "SELECT 1 FROM t WHERE {}",
            repeated(5000, " OR ", |_| "EXISTS (SELECT 1)".to_owned())
        ),
    ] {
        assert_eq!(planned(&sql).unwrap_err().code, ErrorCode::TooHighLevelOfNesting, "{sql:.60}");
    }
}
