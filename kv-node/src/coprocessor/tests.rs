use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use copra_compute::codec::operand::Change;
use copra_compute::operators::{
    AggregateCall, AggregateFunction, AggregateMode, Aggregation, CopPlan, CopScan, CopStep,
};
use copra_compute::{Cell, DataType, Decimal, EvalContext, Expr, Value};
use copra_proto::coprocessor::{Page, PageStream, Task, TaskError};
use copra_proto::env::{Env, Job, Platform, Pool};
use copra_proto::ids::Timestamp;
use copra_proto::kv::Reason;
use copra_proto::metadata::KeyRange;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};

use crate::storage::Kind;
use crate::storage::tests::{Fixture, insert, int_column, key};

const ROWS: i64 = 2000;

/// Runs each job at once, and counts them.
#[derive(Default)]
struct Eager {
    jobs: AtomicUsize,
}

impl Platform for Eager {
    fn wall_ms(&self) -> u64 {
        0
    }

    fn random(&self) -> u64 {
        0
    }

    fn spawn(&self, _: BoxFuture<'static, ()>) {
        unreachable!("the coprocessor is driven by its reader");
    }

    fn run(&self, _: Pool, job: Job) {
        self.jobs.fetch_add(1, Ordering::Relaxed);
        job();
    }

    fn cores(&self) -> usize {
        2
    }
}

struct Harness {
    fixture: Fixture,
    platform: Arc<Eager>,
    skip: Option<u64>,
    only_if_short: bool,
}

impl Harness {
    /// Rows `(id, 1)` in a run, under `(id, 2)` in the row store for every tenth id below 500.
    fn new() -> Self {
        let fixture = Fixture::new();
        fixture.put(10, 0..ROWS as u64, 1);
        fixture.flush();
        fixture.put(20, (0..500).step_by(10), 2);
        Self { fixture, platform: Arc::default(), skip: None, only_if_short: false }
    }

    fn start(&self, range: KeyRange, reverse: bool, steps: Vec<CopStep>) -> PageStream {
        let scan = CopScan { columns: vec![int_column(1), int_column(2)], with_key: false };
        let plan = CopPlan::new(scan, steps, EvalContext::default()).encode().unwrap().into();
        let task = Task {
            ts: Timestamp(20),
            ranges: vec![range],
            reverse,
            plan,
            skip: self.skip,
            only_if_short: Some(self.only_if_short),
            ..Task::default()
        };
        super::run(Env::new(self.platform.clone()), self.fixture.store.view(), task)
    }

    fn pages(&self, range: KeyRange, reverse: bool, steps: Vec<CopStep>) -> Vec<Page> {
        let pages = self.start(range, reverse, steps).map(Result::unwrap).collect::<Vec<_>>();
        let pages = pages.now_or_never().unwrap();
        let last = pages.iter().position(|page| page.resume.is_none());
        assert_eq!(last, Some(pages.len() - 1));
        pages
    }

    fn jobs(&self) -> usize {
        self.platform.jobs.load(Ordering::Relaxed)
    }
}

fn first_column(pages: &[Page]) -> Vec<i64> {
    let batches = pages.iter().flat_map(|page| &page.batches);
    batches
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

fn rows_scanned(pages: &[Page]) -> u64 {
    pages.iter().map(|page| page.operators[0].rows).sum()
}

fn compare(column: usize, operator: &str, value: i64) -> Expr {
    Expr::call(operator, vec![Expr::column(column, DataType::bigint()), Expr::literal(value)])
        .unwrap()
}

#[test]
fn a_task_can_resume_after_any_page_in_either_direction() {
    let harness = Harness::new();
    for reverse in [false, true] {
        let mut expected: Vec<_> = (0..ROWS).collect();
        if reverse {
            expected.reverse();
        }
        let pages = harness.pages(KeyRange::all(), reverse, Vec::new());
        assert!(pages.len() > 3);
        assert_eq!(first_column(&pages), expected);
        for done in 1..pages.len() {
            let resume = pages[done - 1].resume.clone().unwrap();
            let rest = if reverse { KeyRange::new("", resume) } else { KeyRange::new(resume, "") };
            let rest = harness.pages(rest, reverse, Vec::new());
            assert_eq!([first_column(&pages[..done]), first_column(&rest)].concat(), expected);
        }
    }
}

#[test]
fn partial_counts_and_operator_statistics_add_up() {
    let count = AggregateCall::new(AggregateFunction::Count, Vec::new(), false).unwrap();
    let count =
        Aggregation { group_by: Vec::new(), calls: vec![count], mode: AggregateMode::Partial };
    let steps = vec![CopStep::Selection(compare(1, "ne", 1)), CopStep::Aggregation(count)];
    let pages = Harness::new().pages(KeyRange::all(), false, steps);
    assert_eq!(first_column(&pages).iter().sum::<i64>(), 50);
    assert_eq!(rows_scanned(&pages), ROWS as u64);
    assert_eq!(pages.iter().map(|page| page.operators[1].rows).sum::<u64>(), 50);
}

#[test]
fn a_limit_ends_the_task_early() {
    let harness = Harness::new();
    let pages = harness.pages(KeyRange::all(), true, vec![CopStep::Limit(2)]);
    assert_eq!(first_column(&pages), [ROWS - 1, ROWS - 2]);
    assert!(rows_scanned(&pages) <= 32);

    let steps = vec![CopStep::Selection(compare(1, "ne", 1)), CopStep::Limit(20)];
    let pages = harness.pages(KeyRange::all(), false, steps);
    assert!(first_column(&pages).into_iter().take(20).eq((0..200).step_by(10)));
    assert!(rows_scanned(&pages) < 1000);
}

#[test]
fn skipped_rows_are_counted_and_not_sent() {
    let mut harness = Harness::new();
    for (filtered, reverse) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut ids: Vec<_> =
            (0..ROWS).filter(|id| !filtered || id % 10 > 0 || *id >= 500).collect();
        if reverse {
            ids.reverse();
        }
        let filter = filtered.then(|| CopStep::Selection(compare(1, "eq", 1)));
        let steps: Vec<_> = filter.into_iter().chain([CopStep::Limit(40)]).collect();
        for skip in [1, 32, 333, 1930, 5000] {
            harness.skip = Some(skip as u64);
            let pages = harness.pages(KeyRange::all(), reverse, steps.clone());
            let found = first_column(&pages);
            assert!(found.iter().take(40).eq(ids.iter().skip(skip).take(40)), "{skip}");
            assert!(found.len() < 80);
            assert_eq!(
                pages.iter().map(|page| page.skipped as usize).sum::<usize>(),
                skip.min(ids.len())
            );
        }
    }
}

#[test]
fn clean_pages_are_skipped_without_being_decoded() {
    let mut harness = Harness::new();
    let mut decoded_bytes = |skip| {
        harness.fixture = harness.fixture.restart();
        harness.skip = Some(skip);
        let pages = harness.pages(KeyRange::all(), false, vec![CopStep::Limit(5)]);
        assert_eq!(first_column(&pages)[0], skip as i64);
        harness.fixture.storage.cache_bytes()
    };
    assert!(decoded_bytes(1900) <= 2 * decoded_bytes(1));
}

#[test]
fn operands_are_folded_before_pages_are_skipped_or_rows_filtered() {
    let harness = Harness::new();
    harness.fixture.merge(15, [1500, 1700], &insert([(2, Change::Set(Cell::Int(9)))]));
    for _ in 0..2 {
        let steps = vec![CopStep::Selection(compare(1, "eq", 9))];
        assert_eq!(first_column(&harness.pages(KeyRange::all(), false, steps)), [1500, 1700]);
        harness.fixture.flush();
    }
}

#[test]
fn work_stays_a_few_morsels_ahead_of_the_reader() {
    let harness = Harness::new();
    let mut pages = harness.start(KeyRange::all(), false, Vec::new());
    assert!(pages.next().now_or_never().unwrap().unwrap().unwrap().resume.is_some());
    drop(pages);
    assert!((2..=4).contains(&harness.jobs()));
}

#[test]
fn a_short_or_empty_range_needs_no_other_thread() {
    let harness = Harness::new();
    let pages = harness.pages(KeyRange::new(key(1, 1000), key(1, 1020)), false, Vec::new());
    assert!(first_column(&pages).into_iter().eq(1000..1020));
    let pages = harness.pages(KeyRange::new(key(2, 0), ""), false, Vec::new());
    assert_eq!((pages.len(), first_column(&pages)), (1, Vec::new()));
    let pages = harness.pages(KeyRange::new(key(1, 70), ""), false, vec![CopStep::Limit(7)]);
    assert!(first_column(&pages).into_iter().eq(70..77));
    let pages = harness.pages(KeyRange::new("", key(1, 95)), true, vec![CopStep::Limit(7)]);
    assert!(first_column(&pages).into_iter().eq((88..95).rev()));
    assert_eq!(harness.jobs(), 0);
}

#[test]
fn a_task_that_must_be_short_gives_its_whole_result_or_nothing() {
    let harness = Harness { only_if_short: true, ..Harness::new() };
    let pages = harness.pages(KeyRange::new(key(1, 1000), key(1, 1020)), false, Vec::new());
    assert!(first_column(&pages).into_iter().eq(1000..1020));
    let pages = harness.pages(KeyRange::new(key(1, 70), ""), false, vec![CopStep::Limit(7)]);
    assert!(first_column(&pages).into_iter().eq(70..77));

    let far_off = vec![CopStep::Selection(compare(0, "ge", 1500)), CopStep::Limit(7)];
    for steps in [Vec::new(), far_off] {
        let pages = harness.start(KeyRange::all(), false, steps);
        assert_eq!(pages.count().now_or_never(), Some(0));
    }
    assert_eq!(harness.jobs(), 0);
}

#[test]
fn a_short_range_caches_nothing_of_the_row_store() {
    let harness = Harness::new();
    let cached = harness.fixture.storage.cache_bytes();
    let steps = vec![CopStep::Selection(compare(1, "eq", 2))];
    let pages = harness.pages(KeyRange::new(key(1, 98), key(1, 103)), false, steps);
    assert_eq!((first_column(&pages), harness.fixture.storage.cache_bytes()), (vec![100], cached));
}

#[test]
fn hidden_rows_reach_neither_a_total_nor_an_expression() {
    let fixture = Fixture::new();
    let huge = |id: &u64| id % 8 == 3;
    (0..320).for_each(|id| fixture.put(10, [id], if huge(&id) { i64::MAX } else { 1 }));
    fixture.flush();
    fixture.put(15, (0..320).filter(huge), 2);
    fixture.write(20, [3, 4], Kind::Delete, 0);
    let harness = Harness { fixture, platform: Arc::default(), skip: None, only_if_short: false };
    let value = Expr::column(1, DataType::bigint());
    for (summand, expected) in
        [(value, 279 + 39 * 2_i64), (compare(1, "plus", 1), 279 * 2 + 39 * 3)]
    {
        let calls = [(AggregateFunction::Count, vec![]), (AggregateFunction::Sum, vec![summand])];
        let calls =
            calls.map(|(function, args)| AggregateCall::new(function, args, false).unwrap());
        let totals =
            Aggregation { group_by: Vec::new(), calls: calls.into(), mode: AggregateMode::Partial };
        let sum_type = totals.output_types().remove(1);
        let pages = harness.pages(KeyRange::all(), false, vec![CopStep::Aggregation(totals)]);
        let sums = pages
            .iter()
            .flat_map(|page| &page.batches)
            .map(|batch| Value::from_array(batch.column(1), 0, &sum_type).as_decimal().unwrap());
        assert_eq!(sums.reduce(|a, b| a.checked_add(&b).unwrap()), Some(Decimal::from(expected)));
        assert_eq!((first_column(&pages).iter().sum::<i64>(), rows_scanned(&pages)), (318, 318));
    }
}

#[test]
fn an_error_is_the_last_item() {
    let mut harness = Harness::new();
    let last = |pages: PageStream| pages.collect::<Vec<_>>().now_or_never().unwrap().pop().unwrap();

    let overflow = vec![CopStep::Projection(vec![compare(0, "plus", i64::MAX - 1000)])];
    let error = last(harness.start(KeyRange::all(), false, overflow)).unwrap_err();
    assert!(matches!(&error, TaskError::Sql(condition) if condition.code == 1690), "{error:?}");

    let task = Task { plan: "not a plan".into(), ..Task::default() };
    let pages = super::run(Env::new(harness.platform.clone()), harness.fixture.store.view(), task);
    assert!(matches!(last(pages), Err(TaskError::Sql(_))));

    harness.fixture = harness.fixture.restart();
    let run = &harness.fixture.store.runs()[0];
    for offset in 0..1000 {
        harness.fixture.files.flip_bit(run.file(), offset).unwrap();
    }
    let error = last(harness.start(KeyRange::all(), false, Vec::new())).unwrap_err();
    assert!(matches!(error, TaskError::Refused(Reason::Failed(_))), "{error:?}");
}

#[test]
fn pages_are_skipped_by_their_extremes_but_still_hide_older_versions() {
    let harness = Harness::new();
    let select =
        |condition| harness.pages(KeyRange::all(), false, vec![CopStep::Selection(condition)]);
    let pages = select(compare(0, "ge", ROWS - 40));
    assert!(first_column(&pages).into_iter().eq(ROWS - 40..ROWS));
    assert!(rows_scanned(&pages) < 200);

    harness.fixture.flush();
    let pages = select(compare(1, "eq", 1));
    assert_eq!(
        (first_column(&pages).len() as i64, rows_scanned(&pages) as i64),
        (ROWS - 50, ROWS - 50)
    );

    // 1999.5 > id, with the constant on the left and between two integers.
    let sides = vec![Expr::number("1999.5").unwrap(), Expr::column(0, DataType::bigint())];
    assert_eq!(first_column(&select(Expr::call("gt", sides).unwrap())).len() as i64, ROWS);
}
