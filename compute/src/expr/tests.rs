use arrow_array::RecordBatch;
use rand::prelude::*;

use crate::{
    Cell, ColumnBuilder, ColumnView, DataType, Decimal, ErrorCode, EvalContext, Expr, Located,
    Result, TimeZone, TypeKind, Value, batch_of, functions, locate, samples,
};

/// Random rows of every sample type, as values and as arrays.
struct Table {
    types: Vec<DataType>,
    rows: Vec<Vec<Value>>,
    batch: RecordBatch,
}

impl Table {
    fn new(types: Vec<DataType>, rows: Vec<Vec<Value>>) -> Self {
        let column = |(position, ty): (usize, &DataType)| {
            let mut builder = ColumnBuilder::new(ty.physical(), rows.len());
            rows.iter().for_each(|row| builder.push(&row[position]));
            builder.finish().unwrap()
        };
        let batch = batch_of(types.iter().enumerate().map(column).collect(), rows.len());
        Self { types, rows, batch }
    }

    fn random(rng: &mut impl Rng) -> Self {
        let types: Vec<_> =
            samples::types().into_iter().map(|ty| ty.with_nullable(rng.random())).collect();
        let rows =
            (0..3).map(|_| types.iter().map(|ty| samples::value(ty, rng)).collect()).collect();
        Self::new(types, rows)
    }

    fn random_expr(&self, names: &[&str], depth: u32, rng: &mut impl Rng) -> Result<Expr> {
        let position = rng.random_range(0..self.types.len());
        let ty = self.types[position].clone();
        match rng.random_range(0..8) {
            0..5 if depth == 0 => Ok(Expr::column(position, ty)),
            5 if depth == 0 => Ok(Expr::literal(samples::value(&DataType::varchar(40), rng))),
            _ if depth == 0 => Ok(Expr::typed_literal(samples::value(&ty, rng), ty)),
            0 => self.random_expr(names, depth - 1, rng)?.cast(ty),
            _ => {
                let name = names.choose(rng).unwrap();
                let arity = &functions::find(name).unwrap().arity;
                let count = rng.random_range(*arity.start()..=*arity.end().min(&5));
                Expr::call(
                    name,
                    (0..count)
                        .map(|_| self.random_expr(names, rng.random_range(0..depth), rng))
                        .collect::<Result<_>>()?,
                )
            }
        }
    }

    /// Checks that rows and batches agree, and that results keep the promises of their type.
    fn check(&self, expr: &Expr, ctx: &EvalContext) {
        let ty = expr.ty();
        let by_row: Result<Vec<_>> = self.rows.iter().map(|row| expr.eval_row(row, ctx)).collect();
        let row_warnings = ctx.take_warnings();
        let sent: Expr = rmp_serde::from_slice(&rmp_serde::to_vec_named(expr).unwrap()).unwrap();
        let by_batch = sent.eval(&self.batch, ctx).map(|array| {
            assert_eq!(array.data_type(), &ty.arrow(), "{expr}");
            (0..array.len()).map(|row| ColumnView::new(&array).value(row, ty)).collect::<Vec<_>>()
        });
        let batch_warnings = ctx.take_warnings();
        assert_eq!(by_row.as_ref().ok(), by_batch.as_ref().ok(), "{expr} on {:?}", self.rows);
        assert!(by_row.is_err() || row_warnings.is_empty() == batch_warnings.is_empty(), "{expr}");
        for value in by_row.unwrap_or_default() {
            assert!(ty.nullable || !value.is_null(), "{expr} is NULL");
            assert!(
                value
                    .as_decimal()
                    .is_none_or(|exact| ty.kind != TypeKind::Decimal || exact.fits(ty.length)),
                "{expr} is {value:?}, no {ty}"
            );
            assert!(
                value.as_i128().is_none_or(
                    |int| !ty.is_integer() || Decimal::from_i128(int, 0).fits(ty.precision())
                ),
                "{expr} is {value:?}, no {ty:?}"
            );
            let chars = value
                .as_bytes()
                .filter(|text| ty.collation.first_unfit(text).is_none())
                .map_or(0, |text| ty.collation.char_count(text));
            assert!(chars <= ty.length as usize, "{expr} is {value:?}, no {ty}");
        }
    }
}

fn check_random_expressions(names: &[&str], depth: u32, tables: u64) {
    for seed in 0..tables {
        let mut rng = samples::rng(seed);
        let table = Table::random(&mut rng);
        let time_zone =
            TimeZone::parse(["SYSTEM", "Europe/Paris", "-08:00"][seed as usize % 3]).unwrap();
        let ctx = EvalContext {
            strict: seed % 4 == 0,
            time_zone,
            now_micros: 1_700_000_000_000_000,
            ..EvalContext::default()
        };
        for _ in 0..100 {
            if let Ok(expr) = table.random_expr(names, depth, &mut rng) {
                table.check(&expr, &ctx);
            }
        }
    }
}

const TABLES: u64 = 40;

#[test]
fn operators_agree_on_rows_and_batches() {
    let names = "plus minus mul div intdiv mod unaryminus abs floor ceiling round truncate eq ne lt ge nulleq between in \
        and or not isnull istrue isfalse if case coalesce nullif greatest like substring left year day";
    check_random_expressions(&names.split_whitespace().collect::<Vec<_>>(), 3, TABLES);
}

#[test]
fn every_function_takes_any_argument() {
    // These would spend the test's time on building huge strings.
    let skipped = ["repeat", "space", "lpad", "rpad"];
    let tested = functions::public()
        .filter(|function| !function.volatile && !skipped.contains(&function.name));
    check_random_expressions(
        &tested.map(|function| function.name).collect::<Vec<_>>(),
        2,
        2 * TABLES,
    );
}

#[test]
fn a_located_constant_splits_a_column_as_comparison_does() {
    let (mut rng, ctx) = (
        samples::rng(5),
        EvalContext { time_zone: TimeZone::parse("+02:00").unwrap(), ..EvalContext::default() },
    );
    let (types, mut usable) = (samples::types(), 0);
    for _ in 0..6000 {
        let [column_ty, constant_ty] =
            [(); 2].map(|()| types.choose(&mut rng).unwrap().clone().not_null());
        let constant = Expr::typed_literal(samples::value(&constant_ty, &mut rng), constant_ty);
        let Ok(less) = Expr::call("lt", vec![Expr::column(0, column_ty.clone()), constant]) else {
            continue;
        };
        let (Some(_), Ok(constant)) =
            (less.args()[0].as_ordered_column(), less.args()[1].eval_row(&[], &ctx))
        else {
            continue;
        };
        let least_not_less = match locate(&constant, less.args()[1].ty(), &column_ty, &ctx) {
            Located::Exact(value) => Some(value),
            Located::Between { above, .. } => above,
            Located::Null | Located::Unusable => continue,
        };
        let value = samples::value(&column_ty, &mut rng);
        let expected = least_not_less.is_none_or(|bound| value.compare(&bound, &column_ty).is_lt());
        assert_eq!(
            less.eval_row(std::slice::from_ref(&value), &ctx).unwrap(),
            expected.into(),
            "{less} on {column_ty} {value:?}"
        );
        usable += 1;
    }
    assert!(usable > 1000);
}

fn call(name: &str, args: &[&Expr]) -> Expr {
    Expr::call(name, args.iter().copied().cloned().collect()).unwrap()
}

fn integers(values: &[i64]) -> (Table, Expr) {
    let rows = values.iter().map(|value| vec![Value::Int(*value)]).collect();
    (Table::new(vec![DataType::bigint()], rows), Expr::column(0, DataType::bigint()))
}

fn texts(expr: &Expr, table: &Table, ctx: &EvalContext) -> Vec<String> {
    let array = expr.eval(&table.batch, ctx).unwrap();
    (0..array.len())
        .map(|row| Value::from_array(&array, row, expr.ty()).to_text(expr.ty(), &ctx.time_zone))
        .collect()
}

#[test]
fn a_quotient_keeps_hidden_digits_for_its_parent() {
    let ((table, column), ctx) = (integers(&[49_999, 50_000, -1]), EvalContext::default());
    let quotient = call("div", &[&column, &Expr::literal(50_000)]);
    assert_eq!(texts(&quotient, &table, &ctx), ["1.0000", "1.0000", "0.0000"]);
    assert_eq!(texts(&call("floor", &[&quotient]), &table, &ctx), ["0", "1", "-1"]);
    assert_eq!(
        texts(&call("mul", &[&quotient, &Expr::literal(10)]), &table, &ctx),
        ["9.9998", "10.0000", "-0.0002"]
    );
}

#[test]
fn a_branch_not_taken_raises_nothing() {
    let ((table, column), strict) =
        (integers(&[0, 2, i64::MAX]), EvalContext { strict: true, ..EvalContext::default() });
    let is_two = call("eq", &[&column, &Expr::literal(2)]);
    let risky = call("intdiv", &[&call("plus", &[&column, &column]), &column]);
    assert!(risky.eval(&table.batch, &strict).is_err());
    assert_eq!(
        texts(&call("if", &[&is_two, &risky, &Expr::literal(9)]), &table, &strict),
        ["9", "2", "9"]
    );
    assert_eq!(texts(&call("and", &[&is_two, &risky]), &table, &strict), ["0", "1", "0"]);
}

#[test]
fn long_lists_stay_flat() {
    let ((table, column), ctx) = (integers(&[-1, 4_998, 99_999]), EvalContext::default());
    let list = Expr::call(
        "in",
        [column.clone()].into_iter().chain((0..100_000).map(Expr::literal)).collect(),
    )
    .unwrap();
    assert_eq!(texts(&list, &table, &ctx), ["0", "1", "1"]);
    let chain =
        Expr::or((0..5_000).map(|value| call("eq", &[&column, &Expr::literal(value)])).collect())
            .unwrap();
    assert_eq!(
        (chain.depth(), texts(&chain, &table, &ctx)),
        (3, ["0", "1", "0"].map(String::from).to_vec())
    );
}

#[test]
fn the_deepest_expression_works_and_a_deeper_one_is_refused() {
    let ((table, mut expr), ctx) = (integers(&[1]), EvalContext::default());
    let refusal = loop {
        match Expr::call(
            ["plus", "coalesce"][expr.depth() as usize % 2],
            vec![expr.clone(), Expr::literal(0)],
        ) {
            Ok(deeper) => expr = deeper,
            Err(error) => break error,
        }
    };
    assert_eq!((refusal.code, expr.depth()), (ErrorCode::StackOverrun, Expr::MAX_DEPTH));
    table.check(&expr.fold(&ctx).remap(&|index| index), &ctx);
    assert!(expr.to_string().ends_with(", 0)"));
}

#[test]
fn parameters_are_substituted_and_plans_read_as_tidbs_do() {
    let column = Expr::column(0, DataType::decimal(15, 2));
    let filter = call("gt", &[&column, &Expr::param(0, DataType::of_parameter(&Value::Int(0)))]);
    let bound = filter.substitute(&[Value::Int(1)]);
    assert_eq!(bound.display(&|_| "test.t.a".to_owned()), "gt(test.t.a, 1.00)");
    assert_eq!(bound.args()[0].as_ordered_column(), Some((0, column.ty())));
}

#[test]
fn join_keys_of_mixed_signs_share_a_form() {
    let (left, right) = Expr::comparable(
        Expr::column(0, DataType::bigint()),
        Expr::column(1, DataType::unsigned_bigint()),
    )
    .unwrap();
    let row = [Value::Int(-1), Value::UInt(u64::MAX)];
    let [left, right] =
        [left, right].map(|side| side.eval_row(&row, &EvalContext::default()).unwrap());
    assert_eq!(left.cell(crate::PhysicalType::Decimal128), Cell::Decimal128(-1));
    assert_eq!(right.cell(crate::PhysicalType::Decimal128), Cell::Decimal128(u64::MAX.into()));
}

#[test]
fn a_call_turns_nullable_with_its_column() {
    let sum = call("plus", &[&Expr::column(0, DataType::bigint().not_null()), &Expr::literal(1)]);
    let padded =
        sum.map_columns(&mut |index, ty| Expr::column(index, ty.clone().with_nullable(true)));
    assert_eq!((sum.ty().nullable, padded.ty().nullable), (false, true));
}
