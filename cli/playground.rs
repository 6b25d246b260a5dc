//! `copra playground`: a cluster of child processes on loopback.
//!
//! Each child reads a pipe that only this process holds, and stops when the pipe closes. So the
//! children end however this process does, `kill -9` included.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use copra_proto::sql::ERROR_CODE_TRAILER;
use copra_replication::DataDir;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use crate::announcement::Announcement;
use crate::args::{ANY_PORT, PlaygroundArgs};

use crate::client::ClientArgs;
use crate::dashboard;
use crate::listeners::{ClientListeners, Listener};
use crate::logging::{self, LogFormat};
use crate::security::ROOT_PASSWORD_VARIABLE;

const MAX_REPLICAS: u32 = 3;
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 10;

pub async fn run(args: PlaygroundArgs, stop: CancellationToken) -> Result<()> {
    // Report a port in use before anything is written.
    let security = args.security.load()?;
    drop(ClientListeners::bind(&args.clients, &security).await?);
    drop(Listener::bind(&args.http.http_addr, "--http-addr", &security).await?);
    let mut playground = Playground::new(args.data_dir.as_deref())?;
    let serve = async {
        let sql_node = playground.start(&args).await?;
        let url = dashboard::url(sql_node.addr("http")?.parse()?, security.tls.is_some());
        Announcement { command: "playground".to_owned(), ..sql_node }.print();
        tracing::info!("the dashboard is at {url}");
        tracing::info!(
            "data and logs are in {}; press Ctrl-C to stop",
            playground.dir.path().display()
        );
        // Killing a node to see the cluster carry on is what a playground is for.
        while let Some(ended) = playground.next_exit().await {
            tracing::warn!("{ended}");
        }
        bail!("every process has ended")
    };
    let result = tokio::select! {
        result = serve => result,
        () = stop.cancelled() => Ok(()),
    };
    playground.stop().await;
    result
}

pub struct Playground {
    members: Vec<Member>,
    dir: DataDir,
    _temporary: Option<TempDir>,
}

struct Member {
    name: String,
    child: Child,
    /// Kept apart from `child`, which would close it when waited for.
    lifeline: Option<tokio::process::ChildStdin>,
    log: PathBuf,
}

impl Playground {
    /// Locks `data_dir`, or makes a temporary one.
    pub fn new(data_dir: Option<&Path>) -> Result<Playground> {
        let (dir, temporary) = match data_dir {
            Some(path) => (DataDir::open(path, "playground")?, None),
            None => {
                let temporary = TempDir::with_prefix("copra-playground-")?;
                (DataDir::open(temporary.path(), "playground")?, Some(temporary))
            }
        };
        Ok(Playground { members: Vec::new(), dir, _temporary: temporary })
    }

    /// Starts every process, waits until the cluster takes statements, and returns the SQL
    /// node's addresses.
    pub async fn start(&mut self, args: &PlaygroundArgs) -> Result<Announcement> {
        let (clients, root_password) = (&args.clients, args.root_password.read()?);
        // Every node of an earlier run must start again, since it may hold replicas.
        let kept = |index: u32| self.dir.path().join(format!("kv-node-{index}")).exists();
        let kv_nodes = (1..).take_while(|&index| index <= args.kv_nodes || kept(index)).count();

        let mut command = self.stateful("coordinator", "coordinator")?;
        command.args(["--replicas", &args.kv_nodes.min(MAX_REPLICAS).to_string()]);
        let coordinator = self.spawn("coordinator", command, args).await?.addr("addr")?;

        for index in 1..=kv_nodes {
            let name = format!("kv-node-{index}");
            let mut command = self.stateful("kv-node", &name)?;
            command.args(["--coordinator", &coordinator]);
            for (flag, bytes) in [
                ("--region-size", args.storage.region_size),
                ("--row-store-budget", args.storage.row_store_budget),
                ("--cache-size", args.storage.cache_size),
                ("--disk-reserve", args.storage.disk_reserve),
            ] {
                command.args(bytes.map(|bytes| format!("{flag}={bytes}")));
            }
            self.spawn(&name, command, args).await?;
        }

        let mut command = copra("sql-node")?;
        command
            .args(["--coordinator", &coordinator, "--http-addr", &args.http.http_addr])
            .args(["--mysql-addr", &clients.mysql_addr, "--grpc-addr", &clients.grpc_addr])
            .args(["--max-connections", &clients.max_connections.to_string()]);
        if let Some(password) = root_password {
            command.env(ROOT_PASSWORD_VARIABLE, OsString::from_vec(password.0));
        }
        let sql_node = self.spawn("sql-node", command, args).await?;

        // A SQL node answers its first connection once the cluster is whole.
        let grpc_addr = sql_node.addr("grpc")?;
        tokio::select! {
            biased;
            Some(ended) = self.next_exit() => bail!("{ended}"),
            answered = answers(&grpc_addr) => answered?,
        }
        Ok(sql_node)
    }

    fn stateful(&self, role: &str, name: &str) -> Result<Command> {
        let mut command = copra(role)?;
        command.args(["--addr", ANY_PORT, "--data-dir"]).arg(self.dir.path().join(name));
        Ok(command)
    }

    async fn spawn(
        &mut self,
        name: &str,
        mut command: Command,
        PlaygroundArgs { security, log_format, .. }: &PlaygroundArgs,
    ) -> Result<Announcement> {
        if let Some(dir) = &security.certs_dir {
            command.arg("--certs-dir").arg(dir);
        }
        command.args(security.insecure.then_some("--insecure"));
        command.args((*log_format == LogFormat::Json).then_some("--log-format=json"));
        let log = self.dir.path().join(format!("{name}.log"));
        command.stderr(File::options().create(true).append(true).open(&log)?);
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let stdout = child.stdout.take().context("the child has no standard output")?;
        let (pid, lifeline) = (child.id().unwrap_or_default(), child.stdin.take());
        let mut member = Member { name: name.to_owned(), child, lifeline, log };

        let Some(line) = BufReader::new(stdout).lines().next_line().await? else {
            bail!("{}", member.wait().await);
        };
        tracing::info!("{name} (pid {pid}): {line}");
        self.members.push(member);
        line.parse()
    }

    /// Waits for a process to end and says why it did. `None` once there are none.
    async fn next_exit(&mut self) -> Option<String> {
        if self.members.is_empty() {
            return None;
        }
        let exits = self.members.iter_mut().map(|member| Box::pin(member.wait()));
        let (ended, index, _) = futures::future::select_all(exits).await;
        self.members.remove(index);
        Some(ended)
    }

    /// Stops the SQL node first and the coordinator last.
    pub async fn stop(mut self) {
        while let Some(mut member) = self.members.pop() {
            member.lifeline = None;
            if tokio::time::timeout(STOP_TIMEOUT, member.child.wait()).await.is_err() {
                tracing::warn!("{} did not stop in time; killing it", member.name);
                // This fails only if it has ended after all.
                let _ = member.child.kill().await;
            }
        }
    }
}

impl Member {
    async fn wait(&mut self) -> String {
        let status = match self.child.wait().await {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        format!("{} ended ({status}). Its log ends:\n{tail}", self.name)
    }
}

/// A refused login is an answer too.
async fn answers(grpc_addr: &str) -> Result<()> {
    let mut client = ClientArgs::at(grpc_addr).connect().await?;
    match client.session(tokio_stream::empty()).await {
        Err(status) if !status.metadata().contains_key(ERROR_CODE_TRAILER) => Err(status.into()),
        _ => Ok(()),
    }
}

fn copra(role: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // The playground has read these already; in a child they would name the same port twice.
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("COPRA_") && name != logging::FILTER_VARIABLE {
            command.env_remove(name);
        }
    }
    command.args([role, "--exit-with-stdin"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    // Its own process group keeps a child from a Ctrl-C that is meant for the shell.
    command.process_group(0).kill_on_drop(true);
    Ok(command)
}
