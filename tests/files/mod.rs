//! Getting files in: LOAD DATA and `copra import`.

mod import;
mod load;
mod parquet;

use std::io::Write;
use std::process::Command;

use crate::cli::{Finished, finish};
use crate::support::{Client, Cluster, copra};

/// A server with a table `t`.
struct Importer {
    cluster: Cluster,
    client: Client,
}

impl Importer {
    fn new(columns: &str) -> Importer {
        let cluster = Cluster::serve();
        let mut client = cluster.connect();
        client.run(&format!("create table t ({columns})"));
        Importer { cluster, client }
    }

    fn command(&self) -> Command {
        let mut command = copra();
        command.args(["import", "--database", "test", "--table", "t", "--addr"]);
        command.arg(self.cluster.grpc_addr(0).to_string());
        command
    }

    fn import(&self, contents: &[u8], flags: &[&str]) -> Finished {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(contents).unwrap();
        finish(self.command().args(flags).arg(file.path()), "")
    }

    /// The table's rows in order, which it then deletes.
    fn take_rows(&mut self) -> Vec<String> {
        let rows = self.client.rows("select * from t order by 1");
        self.client.run("delete from t");
        rows.iter().map(|row| row.join("|")).collect()
    }

    #[track_caller]
    fn assert_loads(&mut self, contents: impl AsRef<[u8]>, flags: &[&str], rows: &[&str]) {
        let finished = self.import(contents.as_ref(), flags);
        let shown = String::from_utf8_lossy(contents.as_ref());
        assert_eq!(finished.code, Some(0), "{shown:.500}\n{finished:#?}");
        assert_eq!(self.take_rows(), rows, "{shown:.500}");
    }

    #[track_caller]
    fn assert_refuses(&mut self, contents: impl AsRef<[u8]>, flags: &[&str], words: &[&str]) {
        let finished = self.import(contents.as_ref(), flags);
        let shown = String::from_utf8_lossy(contents.as_ref());
        let says = |words: &&str| finished.stderr.contains(words);
        let is_explained = words.iter().chain(&["(nothing was loaded)"]).all(says);
        assert!(finished.code == Some(1) && is_explained, "{shown:.500}\n{words:?}\n{finished:#?}");
        assert_eq!(self.take_rows(), [""; 0], "{shown:.500}");
    }
}
