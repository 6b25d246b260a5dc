//! TPC-H's data and 22 queries, with the parameters of its published answers.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen::q_and_a::{answers_sf1, queries};

use crate::duckdb::DuckDb;
use crate::latency::PointReads;
use crate::report::{self, Column, Figure, Measurement, median};
use crate::server::Server;
use crate::session::{Answer, Session};
use crate::{Options, System};

pub const MEAN: &str = "TPC-H, geometric mean";

const ROWS_PER_INSERT: usize = 5_000;

/// Name, primary key and columns. No column is nullable.
const TABLES: [(&str, &str, &str); 8] = [
    ("region", "r_regionkey", "r_regionkey int, r_name char(25), r_comment varchar(152)"),
    (
        "nation",
        "n_nationkey",
        "n_nationkey int, n_name char(25), n_regionkey int, n_comment varchar(152)",
    ),
    (
        "supplier",
        "s_suppkey",
        "s_suppkey int, s_name char(25), s_address varchar(40), s_nationkey int, s_phone char(15), \
         s_acctbal decimal(15,2), s_comment varchar(101)",
    ),
    (
        "customer",
        "c_custkey",
        "c_custkey int, c_name varchar(25), c_address varchar(40), c_nationkey int, \
         c_phone char(15), c_acctbal decimal(15,2), c_mktsegment char(10), c_comment varchar(117)",
    ),
    (
        "part",
        "p_partkey",
        "p_partkey int, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25), \
         p_size int, p_container char(10), p_retailprice decimal(15,2), p_comment varchar(23)",
    ),
    (
        "partsupp",
        "ps_partkey, ps_suppkey",
        "ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost decimal(15,2), \
         ps_comment varchar(199)",
    ),
    (
        "orders",
        "o_orderkey",
        "o_orderkey bigint, o_custkey int, o_orderstatus char(1), o_totalprice decimal(15,2), \
         o_orderdate date, o_orderpriority char(15), o_clerk char(15), o_shippriority int, \
         o_comment varchar(79)",
    ),
    (
        "lineitem",
        "l_orderkey, l_linenumber",
        "l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int, \
         l_quantity decimal(15,2), l_extendedprice decimal(15,2), l_discount decimal(15,2), \
         l_tax decimal(15,2), l_returnflag char(1), l_linestatus char(1), l_shipdate date, \
         l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10), \
         l_comment varchar(44)",
    ),
];

/// Without these MySQL takes hours over some queries. Copra has primary keys only.
const MYSQL_INDEXES: [&str; 2] = [
    "create index by_part on lineitem (l_partkey)",
    "create index by_customer on orders (o_custkey)",
];

/// Each query's parameters, and the number of rows that it returns if the specification limits it.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|{fraction}", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let db = &mut server.connect()?;
    let mut load = Duration::ZERO;
    for (table, key, columns) in TABLES {
        let definitions = columns.replace(", ", " not null, ");
        db.run(&format!("create table {table} ({definitions} not null, primary key ({key}))"))?;
        let is_number = |column: &str| column.ends_with("int") || column.contains(" decimal");
        let numbers: Vec<bool> = columns.split(", ").map(is_number).collect();
        let mut lines = lines(table, options.scale_factor).peekable();
        while lines.peek().is_some() {
            let rows =
                lines.by_ref().take(ROWS_PER_INSERT).map(|line| literal_row(&line, &numbers));
            let rows = rows.collect::<Vec<_>>().join(",");
            load += db.run(&format!("insert into {table} values {rows}"))?.elapsed;
        }
    }
    column.record("Load", Ok(Figure::Seconds(load.as_secs_f64()).into()));
    if column.system == System::Mysql {
        db.run_all(MYSQL_INDEXES)?;
    }
    let analyze = TABLES.map(|(table, ..)| format!("analyze table {table}"));
    let analyze = db.run_all(&analyze).map(|timed| Figure::Seconds(timed.elapsed.as_secs_f64()));
    column.record("Analyze", analyze.map(Measurement::from));
    // A connection of its own for each query, because one that timed out cannot be used again.
    let ((), cpu) = server.with_cpu(|| {
        run_queries(column, options, |number| measure(&mut server.connect()?, number, options));
    });
    column.note_cpu("All queries", cpu.map(|cpu| cpu / options.runs));
    if let Err(error) = record_point_reads(server, column, options) {
        column.record("Point reads during the queries", Err(error));
    }
    let mib = options.small_budget_mib;
    if !column.system.is_peer() && mib > 0 {
        db.run(&format!("set global copra_query_memory = {}", u64::from(mib) << 20))?;
        let slowest = chosen(options).try_fold(0.0, |slowest: f64, number| {
            let sql = query(number, options.scale_factor)?;
            let timed = server.connect()?.run(&sql)?;
            check(number, &timed.answer, options).with_context(|| format!("Q{number}"))?;
            Ok(slowest.max(timed.elapsed.as_secs_f64()))
        });
        let slowest = slowest.map(|seconds| Figure::Seconds(seconds).into());
        column.record(&format!("Slowest under a {mib} MiB budget"), slowest);
    }
    Ok(())
}

fn record_point_reads(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let db = &mut server.connect()?;
    let customers: u32 = db.run("select count(*) from customer")?.answer[0][0].parse()?;
    let keys: Vec<_> = (1..=customers).collect();
    let reads = PointReads { table: "customer", key_column: "c_custkey", keys: &keys };
    reads.idle(server)?.record(column, "Point read alone");
    let (during, ()) = reads.during(server, || {
        chosen(options).try_for_each(|number| {
            let timed = db.run(&query(number, options.scale_factor)?)?;
            check(number, &timed.answer, options).with_context(|| format!("Q{number}"))
        })
    })?;
    during.record(column, "Point read during the queries");
    Ok(())
}

fn chosen(options: &Options) -> impl Iterator<Item = i32> {
    (1..=22).filter(|number| options.queries.is_empty() || options.queries.contains(number))
}

pub fn run_on_duckdb(column: &mut Column, options: &Options) -> Result<()> {
    let db = &mut DuckDb::start(&options.python)?;
    let dir = tempfile::TempDir::new_in(&options.data_dir)?;
    for (table, _, columns) in TABLES {
        let path = dir.path().join(table);
        let mut file = BufWriter::new(File::create(&path)?);
        for line in lines(table, options.scale_factor) {
            writeln!(file, "{}", line.trim_end_matches('|'))?;
        }
        file.flush()?;
        db.create_from(table, columns, &path)?;
    }
    run_queries(column, options, |number| measure(db, number, options));
    Ok(())
}

fn run_queries(
    column: &mut Column,
    options: &Options,
    mut measure: impl FnMut(i32) -> Result<Measurement>,
) {
    let mut logs = Vec::new();
    for number in chosen(options) {
        let result = measure(number);
        logs.push(match result {
            Ok(Measurement { figure: Figure::Seconds(seconds), .. }) => Some(seconds.ln()),
            _ => None,
        });
        column.record(&format!("Q{number}"), result);
    }
    if let Some(sum) = logs.iter().copied().sum::<Option<f64>>() {
        let mean = Figure::Seconds((sum / logs.len() as f64).exp());
        column.note(MEAN, mean);
    }
}

fn measure(db: &mut impl Session, number: i32, options: &Options) -> Result<Measurement> {
    let sql = query(number, options.scale_factor)?;
    let measurement = median(options.runs, |_| db.run(&sql))?;
    measurement.answers.iter().try_for_each(|answer| check(number, answer, options))?;
    Ok(measurement)
}

fn check(number: i32, answer: &Answer, options: &Options) -> Result<()> {
    if options.scale_factor != 1.0 {
        return Ok(());
    }
    let mut answer = answer.clone();
    // `tpchgen`'s copy of this answer lacks each key's last two digits. The comparison between
    // systems checks those.
    if number == 11 {
        for key in answer.iter_mut().filter_map(|row| row.first_mut()) {
            key.truncate(key.len().saturating_sub(2));
        }
    }
    report::agree(&answer, &published_answer(number)?).context("not the published answer")
}

fn query(number: i32, scale_factor: f64) -> Result<String> {
    let template = queries::query(number).context("no such query")?;
    // Query 15 is given with a view, and in the specification's variant with WITH.
    let mut sql = match template.split(';').collect::<Vec<_>>()[..] {
        [view, select, _drop, _] => {
            let (name, body) = view.split_once(" as").context("no view")?;
            let name = name.replace("create view", "with");
            format!("{name} as ({body}) {select}").replace("revenue:s", "revenue")
        }
        _ => template.replace(';', "").replace("day (3)", "day"),
    };
    let (parameters, limit) = PARAMETERS[number as usize - 1];
    let parameters = parameters.replace("{fraction}", &format!("{:.10}", 0.0001 / scale_factor));
    // Last first, so that `:1` does not take the beginning of `:10`.
    for (index, value) in parameters.split('|').collect::<Vec<_>>().iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    Ok(limit.map_or(sql.clone(), |limit| format!("{sql} limit {limit}")))
}

fn published_answer(number: i32) -> Result<Answer> {
    let text = answers_sf1::answer(number).context("no such answer")?;
    let rows = text.lines().filter(|line| !line.trim().is_empty()).skip(1);
    Ok(rows.map(|row| row.split('|').map(str::to_owned).collect()).collect())
}

/// A table's rows, with a `|` after each value.
fn lines(table: &str, scale: f64) -> Box<dyn Iterator<Item = String>> {
    fn text(
        rows: impl Iterator<Item = impl ToString> + 'static,
    ) -> Box<dyn Iterator<Item = String>> {
        Box::new(rows.map(|row| row.to_string()))
    }
    match table {
        "region" => text(RegionGenerator::new(scale, 1, 1).into_iter()),
        "nation" => text(NationGenerator::new(scale, 1, 1).into_iter()),
        "supplier" => text(SupplierGenerator::new(scale, 1, 1).into_iter()),
        "customer" => text(CustomerGenerator::new(scale, 1, 1).into_iter()),
        "part" => text(PartGenerator::new(scale, 1, 1).into_iter()),
        "partsupp" => text(PartSuppGenerator::new(scale, 1, 1).into_iter()),
        "orders" => text(OrderGenerator::new(scale, 1, 1).into_iter()),
        _ => text(LineItemGenerator::new(scale, 1, 1).into_iter()),
    }
}

/// The generator's text has no quotes or backslashes.
fn literal_row(line: &str, numbers: &[bool]) -> String {
    let mut row = String::with_capacity(line.len() * 2);
    for (value, is_number) in line.split('|').zip(numbers) {
        let quote = if *is_number { "" } else { "'" };
        row.extend([if row.is_empty() { "(" } else { "," }, quote, value, quote]);
    }
    row + ")"
}
