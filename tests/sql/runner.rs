//! Feeds script files to a server through the `sqllogictest` crate.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use sqllogictest::{
    DB, DBOutput, DefaultColumnType, ExpectedError, QueryExpect, Record, Runner, StatementExpect,
    default_column_validator, default_normalizer, default_validator,
};

use super::layout::{Arranger, Layout};
use crate::support::{Client, Cluster, REAL_MYSQL};

const DATABASE: &str = "slt";
const FAILURES_SHOWN_PER_FILE: usize = 8;
const REGIONS_PER_CLUSTER: usize = 150;

pub struct Suite {
    files: Vec<PathBuf>,
    update: bool,
    on_mysql: bool,
}

impl Suite {
    pub fn from_environment() -> Suite {
        let wanted = env::var("COPRA_SLT").unwrap_or_default();
        let mut files = scripts_under(Path::new("tests/sql"));
        files.retain(|file| file.to_string_lossy().contains(&wanted));
        assert!(!files.is_empty(), "no script's path contains {wanted:?}");
        let update = env::var_os("COPRA_SLT_UPDATE").is_some();
        Suite { files, update, on_mysql: env::var_os(REAL_MYSQL).is_some() }
    }

    /// Returns a report for each record that fails.
    pub fn run(&self, layout: Layout) -> Vec<String> {
        let is_plain = layout == Layout::PLAIN;
        if !is_plain && (self.update || self.on_mysql) {
            return Vec::new();
        }
        let mut failures = Vec::new();
        let mut cluster: Option<Cluster> = None;
        let mut regions_made = 0;
        for file in &self.files {
            let holds_plans = file.starts_with("tests/sql/plans");
            if holds_plans && (!is_plain || self.on_mysql) {
                continue;
            }
            // Shown if the harness itself fails, or a server dies.
            println!("{} under {layout:?}", file.display());
            let reports = if self.on_mysql {
                self.run_on_mysql(file)
            } else {
                if regions_made > REGIONS_PER_CLUSTER {
                    (cluster, regions_made) = (None, 0);
                }
                let cluster = cluster.get_or_insert_with(|| layout.start());
                cluster.connect().run(&recreate_database());
                let mut arranger = Arranger::new(layout, cluster, DATABASE, 0);
                let connect = || layout.connect(cluster, DATABASE);
                let label = if is_plain { "plain" } else { "arranged" };
                let reports =
                    self.run_file(file, label, &connect, (!is_plain).then_some(&mut arranger));
                regions_made += arranger.regions_made;
                reports
            };
            failures.extend(reports.into_iter().map(|report| format!("{layout:?}\n{report}")));
        }
        failures
    }

    fn run_on_mysql(&self, file: &Path) -> Vec<String> {
        Client::to_real_mysql().unwrap().run(&recreate_database());
        let connect = || {
            let mut client = Client::to_real_mysql().unwrap();
            client.run(&format!("USE {DATABASE}"));
            client
        };
        self.run_file(file, "mysql", &connect, None)
    }

    fn run_file(
        &self,
        file: &Path,
        label: &str,
        connect: &dyn Fn() -> Client,
        mut arranger: Option<&mut Arranger>,
    ) -> Vec<String> {
        let mut runner = Runner::new(|| std::future::ready(Ok(Connection(connect()))));
        runner.add_label(label);
        if self.update {
            let update = runner.update_test_file(
                file,
                " ",
                default_validator,
                default_normalizer,
                default_column_validator,
            );
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(update).unwrap();
            return Vec::new();
        }

        let mut failures = Vec::new();
        for mut record in sqllogictest::parse_file(file).unwrap_or_else(|error| panic!("{error}")) {
            if matches!(record, Record::Halt { .. }) || failures.len() == FAILURES_SHOWN_PER_FILE {
                break;
            }
            anchor_error_number(&mut record);
            let result = match (&record, &mut arranger) {
                (Record::Statement { sql, .. } | Record::Query { sql, .. }, Some(arranger)) => {
                    arranger.around(sql, || runner.run(record.clone()))
                }
                _ => runner.run(record),
            };
            failures.extend(result.err().map(|error| error.display(false).to_string()));
        }
        failures
    }
}

fn recreate_database() -> String {
    format!("DROP DATABASE IF EXISTS {DATABASE}; CREATE DATABASE {DATABASE}")
}

fn scripts_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(scripts_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "slt") {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// The crate reads `error 1062` as a pattern, which those digits in any message would match.
fn anchor_error_number(record: &mut Record<DefaultColumnType>) {
    if let Record::Statement { expected: StatementExpect::Error(expected), .. }
    | Record::Query { expected: QueryExpect::Error(expected), .. } = record
        && let ExpectedError::Inline(pattern) = expected
        && let Ok(number) = pattern.as_str().parse::<u16>()
    {
        *expected = ExpectedError::from_actual_error(None, &format!("ERROR {number} ("));
    }
}

struct Connection(Client);

impl DB for Connection {
    type Error = io::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> io::Result<DBOutput<DefaultColumnType>> {
        let reply = match self.0.try_run(sql) {
            Ok(reply) => reply,
            Err(mysql::Error::MySqlError(error)) => return Err(io::Error::other(error)),
            Err(error) => panic!("{sql:.500}\nlost the connection: {error}"),
        };
        if reply.columns.is_empty() {
            return Ok(DBOutput::StatementComplete(reply.affected_rows));
        }
        let shown = |cell: String| match cell.as_str() {
            "" => "(empty)".to_owned(),
            _ => cell.replace('\n', " "),
        };
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Text; reply.columns.len()],
            rows: reply.rows.into_iter().map(|row| row.into_iter().map(shown).collect()).collect(),
        })
    }
}
