//! Rewriting the state of existing devices, by unique-mode inserts and by ON DUPLICATE KEY UPDATE.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::seq::index::sample;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Options;
use crate::report::{Column, Figure, Measurement};
use crate::server::Server;
use crate::session::{Session, in_parallel};

const DEVICES: usize = 500_000;
const COLUMNS: &str = "device int not null, temp double, speed int, status varchar(16)";
const ON_DUPLICATE: &str = " as new on duplicate key update \
    temp = new.temp, speed = new.speed, status = new.status";
const STATUSES: [&str; 4] = ["idle", "moving", "charging", "offline"];

/// One round of writes. It takes no device twice, so that its result does not depend on timing.
struct Shape {
    name: &'static str,
    rows_per_statement: usize,
    statements: usize,
    connections: usize,
}

const SHAPES: [Shape; 2] = [
    Shape {
        name: "1,000 rows a statement",
        rows_per_statement: 1000,
        statements: 200,
        connections: 1,
    },
    Shape {
        name: "One row, 16 connections",
        rows_per_statement: 1,
        statements: 10_000,
        connections: 16,
    },
];

pub fn run(server: &Server, column: &mut Column, options: &Options) -> Result<()> {
    let db = &mut server.connect()?;
    db.run(&format!("create table ordinary ({COLUMNS}, primary key (device))"))?;
    let mut ways = vec![("ON DUPLICATE KEY", "ordinary", ON_DUPLICATE)];
    if !column.system.is_peer() {
        db.run(&format!(
            "create table merged ({COLUMNS}) with (uniquemode = true) order by (device)"
        ))?;
        ways.push(("unique mode", "merged", ""));
    }
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for devices in (0..DEVICES).collect::<Vec<_>>().chunks(5000) {
        let rows = rows(&mut rng, devices);
        db.run_all(ways.iter().map(|(_, table, _)| format!("insert into {table} values {rows}")))?;
    }

    for shape in SHAPES {
        let written = shape.rows_per_statement * shape.statements;
        // The ways take turns, and all rounds count, so that each pays for background work alike.
        let mut spent = vec![Duration::ZERO; ways.len()];
        for _ in 0..options.runs {
            let devices = sample(&mut rng, DEVICES, written).into_vec();
            let batches = devices.chunks(shape.rows_per_statement);
            let batches: Vec<_> = batches.map(|devices| rows(&mut rng, devices)).collect();
            for ((_, table, suffix), spent) in ways.iter().zip(&mut spent) {
                let insert = |rows| format!("insert into {table} values {rows}{suffix}");
                let statements: Vec<_> = batches.iter().map(insert).collect();
                *spent += in_parallel(server, shape.connections, &statements)?.elapsed;
            }
        }
        let (mut names, mut contents) = (Vec::new(), Vec::new());
        for ((way, table, _), spent) in ways.iter().zip(spent) {
            let summary = db.run(&format!(
                "select status, count(*), sum(speed * (device % 97)), sum(temp) from {table} \
                 group by status order by status"
            ))?;
            let rate = written as f64 * f64::from(options.runs) / spent.as_secs_f64();
            let (name, figure) = (format!("{}: {way}", shape.name), Figure::PerSecond(rate));
            column.record(&name, Ok(Measurement { figure, answers: vec![summary.answer.clone()] }));
            let scan = Figure::Seconds(summary.elapsed.as_secs_f64());
            column.record(&format!("{name}, first scan after"), Ok(scan.into()));
            names.push(name);
            contents.push(summary.answer);
        }
        if let [ordinary, merged] = &names[..] {
            ensure!(contents[0] == contents[1], "the two tables differ: {contents:?}");
            column.record_ratio(&format!("{}: unique mode's gain", shape.name), ordinary, merged);
        }
    }
    Ok(())
}

/// Temperatures are halves, whose sums are exact in any order.
fn rows(rng: &mut ChaCha8Rng, devices: &[usize]) -> String {
    let row = |device| {
        let (temp, speed) = (rng.random_range(0..90), rng.random_range(0..200));
        format!("({device},{temp}.5,{speed},'{}')", STATUSES[rng.random_range(0..STATUSES.len())])
    };
    devices.iter().map(row).collect::<Vec<_>>().join(",")
}
