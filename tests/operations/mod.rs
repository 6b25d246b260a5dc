//! Running a cluster: growing, shrinking, restarting and repairing it.

mod backup;
mod format;
mod placement;
mod quorum;
mod repairs;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::support::{Client, Cluster, Node, Topology, copra, wait_for};

const ROWS: u64 = 2400;
const REGIONS: u64 = 12;
const WRITERS: u64 = 2;

/// What `copra cluster status` printed.
struct Status {
    is_whole: bool,
    text: String,
}

struct NodeLine {
    state: String,
    replicas: u64,
    leaders: u64,
}

impl Status {
    fn of(cluster: &Cluster) -> Self {
        let coordinators = cluster.coordinator_addrs();
        let arguments = ["cluster", "status", "--check", "--coordinator", &coordinators];
        let output = copra().args(arguments).output().unwrap();
        Self { is_whole: output.status.success(), text: String::from_utf8(output.stdout).unwrap() }
    }

    /// Waits until every region has its replicas, none moves, and `condition` holds.
    fn when(cluster: &Cluster, what: &str, condition: impl Fn(&Self) -> bool) -> Self {
        wait_for(what, || {
            let status = Self::of(cluster);
            (status.is_whole && status.text.contains(" 0 moving") && condition(&status))
                .then_some(status)
        })
    }

    /// The lines for the address of one KV node, oldest node first.
    fn lines(&self, cluster: &Cluster, kv_node: usize) -> Vec<NodeLine> {
        let addr = cluster.addr(Node::Kv(kv_node)).to_string();
        let rows = self.text.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
        let line = |cells: Vec<&str>| NodeLine {
            state: cells[4].to_owned(),
            replicas: cells[5].parse().unwrap(),
            leaders: cells[6].parse().unwrap(),
        };
        rows.filter(|cells| cells.get(2) == Some(&&*addr)).map(line).collect()
    }

    fn replicas_on(&self, cluster: &Cluster, kv_node: usize) -> u64 {
        self.lines(cluster, kv_node).last().map_or(0, |line| line.replicas)
    }

    fn regions(&self) -> u64 {
        let summary = self.text.lines().find(|line| line.contains(" regions of ")).unwrap();
        summary.split(' ').next().unwrap().parse().unwrap()
    }
}

/// Starts all but the KV nodes after the third, and fills the table.
fn three_of(topology: Topology, prepare: impl FnOnce(&Cluster)) -> Cluster {
    let cluster = Cluster::plan(topology);
    prepare(&cluster);
    let early = cluster.nodes().into_iter().filter(|node| !matches!(node, Node::Kv(3..)));
    early.for_each(|node| cluster.restart(node));
    fill(&mut cluster.connect(), "counters");
    cluster
}

fn fill(client: &mut Client, table: &str) {
    client.run(&format!("create table {table} (id int primary key, n int not null, pad char(32))"));
    client.run(&format!("split table {table} between (0) and ({ROWS}) regions {REGIONS}"));
    let rows: Vec<_> = (0..ROWS).map(|id| format!("({id}, 0, md5({id}))")).collect();
    client.run(&format!("insert into {table} values {}", rows.join(",")));
}

fn assert_total(client: &mut Client, total: u64) {
    let found = client.rows("select count(*), sum(n), sum(pad = md5(id)) from counters");
    assert_eq!(found, [[ROWS, total, ROWS].map(|figure| figure.to_string())]);
}

/// Runs `work` beside transactions over several regions, of which none may fail or be lost.
/// Returns what they added to the table.
fn under_load(cluster: &Cluster, work: impl FnOnce()) -> u64 {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let finished = AtomicBool::new(false);
    let write = |writer: u64| {
        let (mut client, mut added) = (cluster.connect(), 0);
        while added == 0 || !finished.load(SeqCst) {
            // The writers contend for the last row.
            let own = (added * 101 + writer * 7) % (ROWS - 1);
            client.run("begin");
            for id in [own, ROWS - 1] {
                client.run(&format!("update counters set n = n + 1 where id = {id}"));
            }
            assert_eq!(client.value::<u64>("select count(*) from counters"), ROWS);
            client.run("commit");
            added += 2;
        }
        added
    };
    let before: u64 = cluster.connect().value("select sum(n) from counters");
    let added = thread::scope(|scope| {
        let finish = Finish(&finished);
        let writers: Vec<_> = (0..WRITERS).map(|n| scope.spawn(move || write(n))).collect();
        work();
        drop(finish);
        writers.into_iter().map(|writer| writer.join().unwrap()).sum::<u64>()
    });
    assert_total(&mut cluster.connect(), before + added);
    added
}
