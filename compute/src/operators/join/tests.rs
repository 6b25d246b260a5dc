use super::*;
use crate::operators::testing::*;
use crate::{ErrorCode, Value};

const WIDTH: usize = SERIAL + 1;

fn key(index: usize, null_safe: bool) -> JoinKey {
    JoinKey { left: column(index), right: column(index), null_safe }
}

/// `name(left, right)` of one column of both sides.
fn across(name: &str, index: usize) -> Expr {
    Expr::call(name, vec![column(index), column(index).remap(&|at| at + WIDTH)]).unwrap()
}

fn join_of(kind: JoinKind, build: JoinSide) -> Join {
    let output = match kind {
        JoinKind::Semi | JoinKind::Anti => vec![SERIAL],
        JoinKind::Mark => vec![SERIAL, WIDTH],
        _ => vec![SERIAL, WIDTH + SERIAL],
    };
    Join {
        kind,
        keys: Vec::new(),
        condition: None,
        membership: None,
        build,
        keeps_order: false,
        output,
    }
}

/// The output as pairs of numbers, with -1 for NULL, in the order that it came.
fn hashed(join: &Join, left: &[Row], right: &[Row], size: usize) -> Result<Vec<Vec<i64>>> {
    let joiner = Joiner::new(join, &types(), &types(), &EvalContext::default())?;
    let (build, probe) =
        if joiner.build_side() == JoinSide::Left { (left, right) } else { (right, left) };
    let table = Arc::new(joiner.build(batches(build, &types(), size))?);
    let mut output = Vec::new();
    for batch in batches(probe, &types(), size) {
        let mut probe = Probe::new(table.clone(), batch)?;
        while !probe.is_done() {
            output.extend(probe.step()?);
        }
    }
    output.extend(table.finish()?);
    let rows = rows_of(&output, &[DataType::bigint(), DataType::bigint()]);
    Ok(rows
        .iter()
        .map(|row| row.iter().map(|value| value.as_i64().unwrap_or(-1)).collect())
        .collect())
}

fn nested_loops(join: &Join, left: &[Row], right: &[Row]) -> Vec<Vec<i64>> {
    let context = EvalContext::default();
    let mut output = Vec::new();
    for (serial, left) in (0..).zip(left) {
        let mut matches = Vec::new();
        let mut truth = 0;
        for (other, right) in (0..).zip(right) {
            let pair = [left.clone(), right.clone()].concat();
            let is_equal = |key: &JoinKey| {
                let at = key.left.as_column().unwrap();
                (key.null_safe || !left[at].is_null())
                    && left[at].compare(&right[at], key.left.ty()).is_eq()
            };
            let passes = |test: &Expr| test.eval_condition(&pair, &context).unwrap();
            if join.keys.iter().all(is_equal) && join.condition.iter().all(passes) {
                matches.push(other);
                match join.membership.as_ref().map(|test| test.eval_row(&pair, &context).unwrap()) {
                    None | Some(Value::Int(1)) => truth = 1,
                    Some(Value::Null) if truth == 0 => truth = -1,
                    _ => {}
                }
            }
        }
        match join.kind {
            JoinKind::Mark => output.push(vec![serial, truth]),
            JoinKind::Semi => output.extend((truth == 1).then(|| vec![serial])),
            JoinKind::Anti => output.extend((truth == 0).then(|| vec![serial])),
            JoinKind::LeftOuter if matches.is_empty() => output.push(vec![serial, -1]),
            _ => output.extend(matches.into_iter().map(|other| vec![serial, other])),
        }
    }
    output
}

fn check(join: &Join, left: &[Row], right: &[Row], sizes: &[usize]) {
    let expected = nested_loops(join, left, right);
    for &size in sizes {
        let mut found = hashed(join, left, right, size).unwrap();
        if join.build_side() == JoinSide::Left {
            found.sort();
        }
        assert_eq!(found, expected, "{join:?} by {size}");
    }
}

const KINDS: [JoinKind; 5] =
    [JoinKind::Inner, JoinKind::LeftOuter, JoinKind::Semi, JoinKind::Anti, JoinKind::Mark];

#[test]
fn every_kind_matches_nested_loops_whichever_side_is_built() {
    let key_sets = [
        vec![],
        vec![key(SMALL, false)],
        vec![key(SERIAL, false)],
        vec![key(NAME, true)],
        vec![key(RATIO, true), key(PRICE, false)],
    ];
    let (left, right) = (rows(1, 30), rows(2, 20));
    for (kind, build) in
        KINDS.into_iter().flat_map(|kind| [(kind, JoinSide::Left), (kind, JoinSide::Right)])
    {
        for keys in &key_sets {
            for condition in [None, Some(across("lt", PRICE))] {
                let join = Join { keys: keys.clone(), condition, ..join_of(kind, build) };
                check(&join, &left, &right, &[7]);
                check(&join, &left, &[], &[7]);
                check(&join, &[], &right, &[7]);
            }
        }
    }
}

#[test]
fn one_batch_may_take_many_steps() {
    let (left, right) = (rows(3, 130), rows(4, 130));
    for kind in [JoinKind::LeftOuter, JoinKind::Anti] {
        for build in [JoinSide::Left, JoinSide::Right] {
            let join = Join { condition: Some(across("lt", SMALL)), ..join_of(kind, build) };
            check(&join, &left, &right, &[usize::MAX]);
        }
    }
}

#[test]
fn membership_is_three_valued_whether_hashed_or_not() {
    let both = Expr::and(vec![across("eq", SMALL), across("eq", NAME)]).unwrap();
    for seed in 0..6 {
        let (left, right) = (rows(seed, 25), rows(seed + 100, 3 * seed as usize));
        for kind in [JoinKind::Semi, JoinKind::Anti, JoinKind::Mark] {
            for membership in [across("eq", SMALL), across("gt", SMALL), both.clone()] {
                for (keys, condition) in
                    [(vec![], None), (vec![key(RATIO, false)], Some(across("ne", PRICE)))]
                {
                    let membership = Some(membership.clone());
                    let join =
                        Join { keys, condition, membership, ..join_of(kind, JoinSide::Left) };
                    check(&join, &left, &right, &[10]);
                }
            }
        }
    }
}

#[test]
fn a_scalar_subquery_may_match_only_once() {
    let (left, right) = (rows(1, 3), rows(2, 2));
    let mut join =
        Join { keys: vec![key(SERIAL, false)], ..join_of(JoinKind::Scalar, JoinSide::Left) };
    assert_eq!(hashed(&join, &left, &right, 2).unwrap(), [[0, 0], [1, 1], [2, -1]]);
    join.keys.clear();
    assert_eq!(hashed(&join, &left, &right, 2).unwrap_err().code, ErrorCode::SubqueryNo1Row);
}
