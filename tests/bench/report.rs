//! Collects each system's figures, compares their answers, and prints a Markdown table.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::System;
use crate::server::Usage;
use crate::session::{Answer, Timed};

#[derive(Clone, Copy)]
pub enum Figure {
    Seconds(f64),
    PerSecond(f64),
    Bytes(u64),
    /// CPU time over wall time.
    Cores(f64),
    /// One cost over another.
    Ratio(f64),
}

impl Figure {
    pub fn time(duration: Duration) -> Self {
        Self::Seconds(duration.as_secs_f64())
    }

    pub fn over(self, other: Self) -> Self {
        Self::Ratio(self.cost() / other.cost())
    }

    /// Smaller is better.
    fn cost(self) -> f64 {
        match self {
            Self::Seconds(seconds) => seconds,
            Self::PerSecond(rate) => 1.0 / rate,
            Self::Bytes(bytes) => bytes as f64,
            Self::Cores(ratio) | Self::Ratio(ratio) => ratio,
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
            Self::Cores(cores) => write!(f, "{:.1}% of a core", cores * 100.0),
            Self::Ratio(ratio) if ratio >= 10.0 => write!(f, "{ratio:.0}×"),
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

impl From<Timed> for Measurement {
    fn from(run: Timed) -> Self {
        Self { figure: Figure::time(run.elapsed), answers: vec![run.answer] }
    }
}

/// The median of one or more values.
pub fn middle(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// The median time of `runs` calls of `work`, which gets the number of the run.
pub fn median(runs: u32, work: impl FnMut(u32) -> Result<Timed>) -> Result<Measurement> {
    let runs = (0..runs).map(work).collect::<Result<Vec<_>>>()?;
    let (times, answers) =
        runs.into_iter().map(|run| (run.elapsed.as_secs_f64(), run.answer)).unzip();
    Ok(Measurement { figure: Figure::Seconds(middle(times)), answers })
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

    /// Records a figure that has no answer to compare.
    pub fn note(&mut self, work: &str, figure: Figure) {
        self.record(work, Ok(figure.into()));
    }

    /// Records the CPU time of all the server's processes for one operation, where it is known.
    pub fn note_cpu(&mut self, work: &str, each: Option<Duration>) {
        if let Some(each) = each {
            self.note(&format!("{work}, server CPU each"), Figure::time(each));
        }
    }

    /// Records an earlier figure again under another name.
    pub fn repeat(&mut self, name: &str, work: &str) {
        if let Some(figure) = self.figure(work) {
            self.note(name, figure);
        }
    }

    /// Records the cost of one piece of work over that of another, if both succeeded.
    pub fn record_ratio(&mut self, name: &str, work: &str, over: &str) {
        if let (Some(work), Some(over)) = (self.figure(work), self.figure(over)) {
            self.note(name, work.over(over));
        }
    }

    pub fn record_usage(&mut self, usage: Option<Usage>) {
        if let Some(Usage { cpu, peak_memory_bytes, .. }) = usage {
            self.note("Server CPU, whole suite", Figure::time(cpu));
            self.note("Peak memory", Figure::Bytes(peak_memory_bytes));
        }
    }

    pub fn figure(&self, work: &str) -> Option<Figure> {
        Some(self.get(work)?.as_ref().ok()?.figure)
    }

    fn get(&self, work: &str) -> Option<&Result<Measurement>> {
        self.results.iter().find(|(name, _)| name == work).map(|(_, result)| result)
    }
}

/// Returns whether everything ran and all answers agree.
pub fn print(title: &str, columns: &[Column]) -> bool {
    if columns.is_empty() {
        return true;
    }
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

    // Work that only some systems do goes after the row that it follows for them.
    let mut works: Vec<&String> = Vec::new();
    for column in columns {
        let mut next = works.len();
        for (work, _) in &column.results {
            next = 1 + works.iter().position(|known| *known == work).unwrap_or_else(|| {
                works.insert(next, work);
                next
            });
        }
    }

    let mut table = vec![header];
    let mut problems = Vec::new();
    for work in works {
        let mut row = vec![work.clone()];
        row.extend(columns.iter().map(|column| match column.get(work) {
            Some(Ok(measurement)) => measurement.figure.to_string(),
            Some(Err(_)) => "failed".to_owned(),
            None => String::new(),
        }));
        row.extend(pairs.iter().map(|(ours, peer)| match (ours.figure(work), peer.figure(work)) {
            (Some(Figure::Ratio(_)), _) | (None, _) | (_, None) => String::new(),
            (Some(ours), Some(peer)) => peer.over(ours).to_string(),
        }));
        table.push(row);
        problems.extend(problems_with(work, columns));
    }

    print_table(title, &table);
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

pub fn print_table(title: &str, table: &[Vec<String>]) {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..table[0].len()).filter_map(width).collect();
    println!("\n### {title}\n");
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
