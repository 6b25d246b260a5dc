//! EXPLAIN and EXPLAIN ANALYZE: a plan as a table, with a row for each root operator and cop step.
//!
//! Everything made for a statement takes the next number: the statement itself, its logical
//! operators, and then the physical ones, inputs first. Columns that an operator computes are
//! called `Column#n`.

mod line;
mod outline;
mod text;

use copra_compute::Expr;
use copra_compute::operators::{
    AggregateMode, Aggregation, CopStep, Join, JoinKind, JoinSide, Window,
};

use self::line::Line;
pub use self::outline::outline;
use self::text::{conditions, frame, list, names, object, shown, sort_keys};
use super::Planned;
use super::plan::{Keys, LockWait, Operator, Plan, Reader};

const HEADERS: [&str; 5] = ["id", "estRows", "task", "access object", "operator info"];
const ANALYZE_HEADERS: [&str; 9] = [
    "id",
    "estRows",
    "actRows",
    "task",
    "access object",
    "execution info",
    "operator info",
    "memory",
    "disk",
];

/// What running one operator took.
#[derive(Clone, Debug, Default)]
pub struct Execution {
    pub rows: u64,
    pub info: String,
    /// Peak bytes.
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// For a reader, the rows out of its scan and then out of each step.
    pub cop_rows: Vec<u64>,
}

/// The headers and rows of EXPLAIN or, given each operator's execution by id, of EXPLAIN ANALYZE.
pub fn explain(
    planned: &Planned,
    executions: Option<&dyn Fn(usize) -> Option<Execution>>,
) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let (root, _) =
        Describer { executions, operators: planned.numbered, columns: 0 }.describe(&planned.plan);
    let mut rows = Vec::new();
    root.render("", "", &mut rows);
    (if executions.is_some() { ANALYZE_HEADERS.to_vec() } else { HEADERS.to_vec() }, rows)
}

/// What to call each column of an operator's output.
type Names = Vec<String>;

struct Describer<'a> {
    executions: Option<&'a dyn Fn(usize) -> Option<Execution>>,
    /// The last numbers given to an operator and to a computed column.
    operators: usize,
    columns: usize,
}

impl Describer<'_> {
    fn id(&mut self, name: &str) -> String {
        self.operators += 1;
        format!("{name}_{}", self.operators)
    }

    fn column(&mut self) -> String {
        self.columns += 1;
        format!("Column#{}", self.columns)
    }

    fn describe(&mut self, plan: &Plan) -> (Line, Names) {
        let execution = self.executions.map(|find| find(plan.id).unwrap_or_default());
        if let Operator::Reader(reader) = &plan.operator {
            return self.reader(reader, execution);
        }
        let (mut inputs, mut input_names): (Vec<Line>, Vec<Names>) =
            plan.inputs.iter().map(|input| self.describe(input)).unzip();
        let (name, info, names) = match &plan.operator {
            Operator::HashJoin(join)
            | Operator::MergeJoin { join, .. }
            | Operator::IndexJoin { join, .. }
            | Operator::Apply { join, .. } => {
                // The input that is read first is the one that builds.
                let is_left_first =
                    matches!(plan.operator, Operator::IndexJoin { .. } | Operator::Apply { .. })
                        || join.build_side() == JoinSide::Left;
                if !is_left_first {
                    inputs.reverse();
                }
                inputs
                    .iter_mut()
                    .zip(["(Build)", "(Probe)"])
                    .for_each(|(input, side)| input.id += side);
                self.join(&plan.operator, join, &input_names[0], &input_names[1])
            }
            operator => self.operator(
                operator,
                input_names.drain(..).next().unwrap_or_default(),
                plan.types.len(),
            ),
        };
        let object = match &plan.operator {
            Operator::PointGet(get) => object(&get.source, None),
            Operator::UniqueGet { get, index } => {
                object(&get.source, Some(&get.source.table.indexes[*index]))
            }
            Operator::IndexLookUp { source, .. } => object(source, None),
            Operator::Insert(insert) => format!("table:{}", insert.target.table.name),
            Operator::Update(update) => list(
                update.targets.iter().map(|target| format!("table:{}", target.table.table.name)),
            ),
            Operator::Delete(delete) => list(
                delete.targets.iter().map(|target| format!("table:{}", target.table.table.name)),
            ),
            _ => String::new(),
        };
        let line = Line { estimated_rows: plan.estimated_rows, execution, ..Line::default() };
        if matches!(plan.operator, Operator::IndexLookUp { .. }) {
            let execution = line
                .execution
                .as_ref()
                .map(|own| Execution { rows: own.rows, ..Execution::default() });
            inputs[0].id += "(Build)";
            let id = self.id("TableRowIDScan") + "(Probe)";
            inputs.push(Line {
                id,
                estimated_rows: plan.estimated_rows,
                in_cop: true,
                object,
                execution,
                ..Line::default()
            });
            return (Line { id: self.id(name), inputs, ..line }, names);
        }
        (Line { id: self.id(name), object, info, inputs, ..line }, names)
    }

    /// The name, the info and the output of an operator that is neither a reader nor a join.
    fn operator(
        &mut self,
        operator: &Operator,
        input: Names,
        width: usize,
    ) -> (&'static str, String, Names) {
        let mut fresh = || (0..width).map(|_| self.column()).collect();
        match operator {
            Operator::Values(rows) => ("TableDual", format!("rows:{}", rows.len()), fresh()),
            Operator::PointGet(get) | Operator::UniqueGet { get, .. } if get.keys.len() == 1 => {
                ("Point_Get", String::new(), names(&get.source, &get.columns))
            }
            Operator::PointGet(get) | Operator::UniqueGet { get, .. } => (
                "Batch_Point_Get",
                format!("keys:{}", get.keys.len()),
                names(&get.source, &get.columns),
            ),
            Operator::IndexLookUp { source, columns } => {
                ("IndexLookUp", String::new(), names(source, columns))
            }
            Operator::Selection(condition) => ("Selection", conditions(condition, &input), input),
            Operator::Projection(exprs) => self.projection(exprs, &input),
            Operator::Expand(copies) => (
                "Expand",
                list(copies.iter().map(|copy| format!("[{}]", shown(copy, &input)))),
                fresh(),
            ),
            Operator::Aggregate(aggregation) => self.aggregation(aggregation, &input),
            Operator::StreamAggregate(aggregation) => {
                let (_, info, names) = self.aggregation(aggregation, &input);
                ("StreamAgg", info, names)
            }
            Operator::Sort(keys) => ("Sort", sort_keys(keys, &input), input),
            Operator::TopN { order_by, offset, count } => (
                "TopN",
                format!("{}, offset:{offset}, count:{count}", sort_keys(order_by, &input)),
                input,
            ),
            Operator::Limit { offset, count } => {
                ("Limit", format!("offset:{offset}, count:{count}"), input)
            }
            Operator::CountingLimit { offset, count } => {
                ("Limit", format!("offset:{offset}, count:{count}, counts found rows"), input)
            }
            Operator::JsonTable { document, .. } => ("JsonTable", shown([document], &[]), fresh()),
            Operator::Window(window) => self.window(window, input),
            Operator::Union => ("Union", String::new(), fresh()),
            Operator::RecursiveUnion { distinct, .. } => {
                ("RecursiveUnion", format!("distinct:{distinct}"), fresh())
            }
            Operator::WorkingTable { .. } => ("WorkingTable", String::new(), fresh()),
            Operator::SelectLock(lock) => {
                let wait = match lock.wait {
                    LockWait::Wait => "",
                    LockWait::NoWait => " nowait",
                    LockWait::SkipLocked => " skip locked",
                };
                (
                    "SelectLock",
                    format!("for {}{wait}", if lock.exclusive { "update" } else { "share" }),
                    input,
                )
            }
            Operator::Insert(_) => ("Insert", String::new(), Vec::new()),
            Operator::Update(_) => ("Update", String::new(), Vec::new()),
            Operator::Delete(_) => ("Delete", String::new(), Vec::new()),
            Operator::Reader(_)
            | Operator::HashJoin(_)
            | Operator::MergeJoin { .. }
            | Operator::IndexJoin { .. }
            | Operator::Apply { .. } => {
                unreachable!("readers and joins are described apart")
            }
        }
    }

    fn reader(&mut self, reader: &Reader, execution: Option<Execution>) -> (Line, Names) {
        let cop_line = |step: usize| {
            let rows =
                execution.as_ref().and_then(|execution| execution.cop_rows.get(step).copied());
            Line {
                estimated_rows: reader.estimated_rows[step],
                in_cop: true,
                execution: execution
                    .as_ref()
                    .map(|_| Execution { rows: rows.unwrap_or_default(), ..Execution::default() }),
                uncounted: rows.is_none(),
                ..Line::default()
            }
        };
        let range = match &reader.keys {
            Keys::Ranges { text, .. } => text.clone(),
            Keys::Computed(values) => Some(format!("decided by [{}]", shown(values, &[]))),
            Keys::Joined => Some("decided by the join".to_owned()),
        };
        let (kind, label) =
            if reader.index.is_some() { ("Index", "index") } else { ("Table", "data") };
        let id = self.id(&format!("{kind}{}Scan", if range.is_some() { "Range" } else { "Full" }));
        let info = [
            range.map(|range| format!("range:{range}")),
            Some(format!("keep order:{}", reader.keep_order)),
            reader.reverse.then(|| "desc".to_owned()),
            (!reader.analyzed).then(|| "stats:pseudo".to_owned()),
        ];
        let object = object(&reader.source, reader.index.map(|_| reader.scanned_index()));
        let mut line = Line { id, object, info: list(info.into_iter().flatten()), ..cop_line(0) };
        let mut columns = names(&reader.source, &reader.columns);
        for (position, step) in reader.steps.iter().enumerate() {
            let (name, info, output) = match step {
                CopStep::Selection(condition) => {
                    ("Selection", conditions(condition, &columns), columns)
                }
                CopStep::Projection(exprs) => self.projection(exprs, &columns),
                CopStep::Aggregation(aggregation) => self.aggregation(aggregation, &columns),
                CopStep::TopN { order_by, count } => (
                    "TopN",
                    format!("{}, offset:0, count:{count}", sort_keys(order_by, &columns)),
                    columns,
                ),
                CopStep::Limit(count) => {
                    ("Limit", format!("offset:{}, count:{count}", reader.skip), columns)
                }
            };
            (line, columns) = (
                Line { id: self.id(name), info, inputs: vec![line], ..cop_line(position + 1) },
                output,
            );
        }
        let root = || Line {
            estimated_rows: reader.estimated_rows[reader.steps.len()],
            execution: execution.clone(),
            ..Line::default()
        };
        line = Line {
            id: self.id(&format!("{kind}Reader")),
            info: format!("{label}:{}", line.id),
            inputs: vec![line],
            ..root()
        };
        if reader.merges_writes {
            line = Line { id: self.id("UnionScan"), inputs: vec![line], ..root() };
        }
        (line, columns)
    }

    /// Names the result of `expr`, and says so if it is more than a column.
    fn item(&mut self, expr: &Expr, input: &[String]) -> (String, String) {
        match expr.as_column() {
            Some(position) => (input[position].clone(), input[position].clone()),
            None => {
                let name = self.column();
                (format!("{}->{name}", shown([expr], input)), name)
            }
        }
    }

    fn projection(&mut self, exprs: &[Expr], input: &[String]) -> (&'static str, String, Names) {
        let (items, names): (Vec<_>, _) = exprs.iter().map(|expr| self.item(expr, input)).unzip();
        ("Projection", list(items), names)
    }

    fn aggregation(
        &mut self,
        aggregation: &Aggregation,
        input: &[String],
    ) -> (&'static str, String, Names) {
        let (keys, mut names): (Vec<_>, Names) =
            aggregation.group_by.iter().map(|key| self.item(key, input)).unzip();
        let mut info: Vec<String> =
            (!keys.is_empty()).then(|| format!("group by:{}", list(keys))).into_iter().collect();
        let mut states = input.iter().skip(aggregation.group_by.len()).cloned();
        for call in &aggregation.calls {
            let args = match aggregation.mode {
                AggregateMode::Final => list(states.by_ref().take(call.state_types().len())),
                _ if call.args.is_empty() => "*".to_owned(),
                _ => shown(&call.args, input),
            };
            let width = if aggregation.mode == AggregateMode::Partial {
                call.state_types().len()
            } else {
                1
            };
            let results: Names = (0..width).map(|_| self.column()).collect();
            let distinct = if call.distinct { "distinct " } else { "" };
            info.push(format!(
                "funcs:{}({distinct}{args})->{}",
                call.function.name(),
                results.join("+")
            ));
            names.extend(results);
        }
        // With no keys there is nothing to hash.
        (if aggregation.group_by.is_empty() { "StreamAgg" } else { "HashAgg" }, list(info), names)
    }

    fn window(&mut self, window: &Window, mut names: Names) -> (&'static str, String, Names) {
        let mut calls = Vec::new();
        for call in &window.calls {
            let (result, frame) = (self.column(), frame(&call.frame));
            calls.push(format!(
                "{}({}){frame}->{result}",
                call.function.name(),
                shown(&call.args, &names)
            ));
            names.push(result);
        }
        let over = [
            (!window.partition_by.is_empty())
                .then(|| format!("partition by {}", shown(&window.partition_by, &names))),
            (!window.order_by.is_empty())
                .then(|| format!("order by {}", sort_keys(&window.order_by, &names))),
        ];
        (
            "Window",
            format!(
                "{} over({})",
                list(calls),
                over.into_iter().flatten().collect::<Vec<_>>().join(" ")
            ),
            names,
        )
    }

    fn join(
        &mut self,
        operator: &Operator,
        join: &Join,
        left: &[String],
        right: &[String],
    ) -> (&'static str, String, Names) {
        let kind = match join.kind {
            JoinKind::Inner
                if join.keys.is_empty() && matches!(operator, Operator::HashJoin(_)) =>
            {
                "CARTESIAN inner join"
            }
            JoinKind::Inner => "inner join",
            JoinKind::LeftOuter => "left outer join",
            JoinKind::Scalar => "scalar subquery",
            JoinKind::Semi => "semi join",
            JoinKind::Anti => "anti semi join",
            JoinKind::Mark => "left outer semi join",
        };
        let (name, outer) = match operator {
            Operator::IndexJoin { lookup, .. } => {
                ("IndexJoin", Some(format!("outer key:{}", shown(lookup, left))))
            }
            Operator::Apply { parameters, .. } => {
                let parameters =
                    parameters.iter().map(|(slot, column)| format!("?{slot}={}", left[*column]));
                ("Apply", Some(format!("parameters:[{}]", list(parameters))))
            }
            Operator::MergeJoin { .. } => ("MergeJoin", None),
            _ => ("HashJoin", join.keeps_order.then(|| "keep order:true".to_owned())),
        };
        let both = [left, right].concat();
        let keys = join.keys.iter().map(|key| {
            format!(
                "{}({}, {})",
                if key.null_safe { "nulleq" } else { "eq" },
                shown([&key.left], left),
                shown([&key.right], right)
            )
        });
        let info = [
            Some(kind.to_owned()),
            outer,
            (!join.keys.is_empty()).then(|| format!("equal:[{}]", list(keys))),
            join.condition
                .as_ref()
                .map(|condition| format!("other cond:{}", conditions(condition, &both))),
            join.membership.as_ref().map(|test| format!("member test:{}", conditions(test, &both))),
        ];
        let available =
            if join.kind == JoinKind::Mark { [left, &[self.column()]].concat() } else { both };
        (
            name,
            list(info.into_iter().flatten()),
            join.output.iter().map(|position| available[*position].clone()).collect(),
        )
    }
}
