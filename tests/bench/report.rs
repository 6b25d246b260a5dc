//! Collects each system's figures, compares their answers, and prints a Markdown table.

use std::fmt;

use anyhow::{Result, bail};

use crate::System;
use crate::server::Usage;
use crate::session::{Answer, Timed};

#[derive(Clone, Copy)]
pub enum Figure {
    Seconds(f64),
    PerSecond(f64),
    Bytes(u64),
    /// One figure of a system over another of the same system.
    Ratio(f64),
}

impl Figure {
    /// Smaller is better.
    fn cost(self) -> f64 {
        match self {
            Self::Seconds(seconds) => seconds,
            Self::PerSecond(rate) => 1.0 / rate,
            Self::Bytes(bytes) => bytes as f64,
            Self::Ratio(ratio) => ratio,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Seconds(seconds) if seconds < 0.001 => write!(f, "{:.0} µs", seconds * 1e6),
            Self::Seconds(seconds) if seconds < 0.01 => write!(f, "{:.2} ms", seconds * 1e3),
            Self::Seconds(seconds) if seconds < 1.0 => write!(f, "{:.1} ms", seconds * 1e3),
            Self::Seconds(seconds) => write!(f, "{seconds:.2} s"),
            Self::PerSecond(rate) => write!(f, "{rate:.0}/s"),
            Self::Bytes(bytes) => write!(f, "{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
            Self::Ratio(ratio) => write!(f, "{ratio:.2}×"),
        }
    }
}

pub struct Measurement {
    pub figure: Figure,
    /// One for each run.
    pub answers: Vec<Answer>,
}

impl From<Figure> for Measurement {
    fn from(figure: Figure) -> Self {
        Self { figure, answers: Vec::new() }
    }
}

/// The median time of `runs` calls of `work`, which gets the number of the run.
pub fn median(runs: u32, work: impl FnMut(u32) -> Result<Timed>) -> Result<Measurement> {
    let runs = (0..runs).map(work).collect::<Result<Vec<_>>>()?;
    let (mut times, answers): (Vec<_>, _) =
        runs.into_iter().map(|run| (run.elapsed, run.answer)).unzip();
    times.sort();
    let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
    Ok(Measurement { figure: Figure::Seconds(median.as_secs_f64()), answers })
}

/// One system's results for one suite.
pub struct Column {
    pub system: System,
    results: Vec<(String, Result<Measurement>)>,
}

impl Column {
    pub fn new(system: System) -> Self {
        Self { system, results: Vec::new() }
    }

    /// Also shows the result at once, as progress.
    pub fn record(&mut self, work: &str, result: Result<Measurement>) {
        match &result {
            Ok(measurement) => eprintln!("{}: {work}: {}", self.system.name(), measurement.figure),
            Err(error) => eprintln!("{}: {work} FAILED: {error:#}", self.system.name()),
        }
        self.results.push((work.to_owned(), result));
    }

    /// Records the cost of one piece of work over that of another, if both succeeded.
    pub fn record_ratio(&mut self, name: &str, work: &str, over: &str) {
        if let (Some(Ok(work)), Some(Ok(over))) = (self.get(work), self.get(over)) {
            self.record(name, Ok(Figure::Ratio(work.figure.cost() / over.figure.cost()).into()));
        }
    }

    pub fn record_usage(&mut self, usage: Option<Usage>) {
        if let Some(Usage { cpu, peak_memory_bytes, .. }) = usage {
            self.record("Server CPU, whole suite", Ok(Figure::Seconds(cpu.as_secs_f64()).into()));
            self.record("Peak memory", Ok(Figure::Bytes(peak_memory_bytes).into()));
        }
    }

    fn get(&self, work: &str) -> Option<&Result<Measurement>> {
        self.results.iter().find(|(name, _)| name == work).map(|(_, result)| result)
    }
}

/// Returns whether everything ran and all answers agree.
pub fn print(columns: &[Column]) -> bool {
    let (peers, ours): (Vec<_>, Vec<_>) =
        columns.iter().partition(|column| column.system.is_peer());
    let mut pairs: Vec<_> = ours.iter().flat_map(|a| peers.iter().map(move |b| (*a, *b))).collect();
    // Where both ran, each is set against the MySQL that keeps as many copies.
    if peers.iter().any(|peer| peer.system == System::Group) {
        let unlike = [(System::Serve, System::Group), (System::Cluster, System::Mysql)];
        pairs.retain(|(ours, peer)| !unlike.contains(&(ours.system, peer.system)));
    }
    let mut header = vec!["Work".to_owned()];
    header.extend(columns.iter().map(|column| column.system.name().to_owned()));
    header.extend(pairs.iter().map(|(a, b)| format!("{} vs {}", a.system.name(), b.system.name())));

    let mut table = vec![header];
    let mut problems = Vec::new();
    for (work, _) in columns.iter().flat_map(|column| &column.results) {
        if table.iter().any(|row| row[0] == *work) {
            continue;
        }
        let mut row = vec![work.clone()];
        row.extend(columns.iter().map(|column| match column.get(work) {
            Some(Ok(measurement)) => measurement.figure.to_string(),
            Some(Err(_)) => "failed".to_owned(),
            None => String::new(),
        }));
        row.extend(pairs.iter().map(|(ours, peer)| match (ours.get(work), peer.get(work)) {
            (Some(Ok(ours)), Some(Ok(peer))) => {
                format!("{:.2}×", peer.figure.cost() / ours.figure.cost())
            }
            _ => String::new(),
        }));
        table.push(row);
        problems.extend(problems_with(work, columns));
    }

    print_table(&table);
    problems.iter().for_each(|problem| println!("- {problem}"));
    problems.is_empty()
}

fn problems_with(work: &str, columns: &[Column]) -> Vec<String> {
    let mut problems = Vec::new();
    let mut reference: Option<(System, &Measurement)> = None;
    for column in columns {
        let name = column.system.name();
        match column.get(work) {
            Some(Ok(measurement)) => {
                let (system, expected) = *reference.get_or_insert((column.system, measurement));
                let mut runs = measurement.answers.iter().zip(&expected.answers);
                if let Err(error) = runs.try_for_each(|(found, expected)| agree(found, expected)) {
                    problems
                        .push(format!("{work}: {name} disagrees with {}: {error}", system.name()));
                }
            }
            Some(Err(error)) => problems.push(format!("{work} failed on {name}: {error:#}")),
            None => {}
        }
    }
    problems
}

fn print_table(table: &[Vec<String>]) {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..table[0].len()).filter_map(width).collect();
    println!();
    for (line, row) in table.iter().enumerate() {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column == 0 { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        });
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
        if line == 0 {
            let rules = widths[1..].iter().map(|width| format!("{}:|", "-".repeat(width + 1)));
            println!("|{}|{}", "-".repeat(widths[0] + 2), rules.collect::<String>());
        }
    }
    println!();
}

/// Integers and text must be equal, but for padding. Fractions may differ by rounding, since
/// systems and the published TPC-H answers give different numbers of digits.
pub fn agree(found: &Answer, expected: &Answer) -> Result<()> {
    let same = |(a, b): (&String, &String)| match (a.trim().parse::<f64>(), b.trim().parse::<f64>())
    {
        (Ok(x), Ok(y)) if a.contains('.') || b.contains('.') => {
            (x - y).abs() <= f64::max(0.0051, y.abs() * 1e-7)
        }
        _ => a.trim() == b.trim(),
    };
    if found.len() != expected.len() {
        bail!("{} rows, not {}", found.len(), expected.len());
    }
    match found
        .iter()
        .zip(expected)
        .find(|(a, b)| a.len() != b.len() || !a.iter().zip(*b).all(same))
    {
        Some((found, expected)) => bail!("{found:?}, not {expected:?}"),
        None => Ok(()),
    }
}
