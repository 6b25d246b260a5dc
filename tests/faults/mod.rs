//! The workloads through SQL on real processes, under `kill -9`, pauses and splits.
//!
//! `COPRA_FAULTS` is the number of faults in each random run, and `COPRA_FAULT_SEED` chooses them.

mod session;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use self::session::{SqlSession, create_tables};
use crate::support::{Cluster, Node, Topology, wait_for, wait_until};
use crate::workloads::{ACCOUNTS, Contents, LIST_KEYS, Workload, setting};

const SESSIONS: usize = 4;
/// So small that regions flush, compact and split by themselves.
const SMALL_REGIONS: [&str; 4] = ["--region-size", "64KiB", "--row-store-budget", "256KiB"];
/// How much work shows that the cluster has got over a fault.
const COMMITS_PER_STAGE: usize = 25;
/// Longer than a lease and an election.
const PAUSE: Duration = Duration::from_millis(2500);
const MAX_OUTAGE: Duration = Duration::from_secs(5);

fn block_on<T>(steps: impl Future<Output = T>) -> T {
    steps.now_or_never().expect("SQL sessions block instead of waiting")
}

/// A cluster under load.
struct Run<'a> {
    cluster: &'a Cluster,
    workload: Workload,
    stopping: AtomicBool,
}

/// Ends the run when any of its threads ends, as by a panic.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Run<'_> {
    /// Runs the workloads while `faults` runs, and then checks what is in the database.
    fn check(cluster: &Cluster, seed: u64, faults: impl FnOnce(&Run, &mut ChaCha8Rng)) {
        create_tables(&mut cluster.connect());
        let run = &Run { cluster, workload: Workload::default(), stopping: AtomicBool::new(false) };
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        thread::scope(|scope| {
            let _stop = StopOnDrop(&run.stopping);
            for index in 0..SESSIONS {
                let random = ChaCha8Rng::from_rng(&mut random);
                scope.spawn(move || run.work(index % cluster.sql_nodes(), random));
            }
            run.make_progress();
            faults(run, &mut random);
        });

        // With every process gone, no commit that was in doubt can still be on its way.
        cluster.kill_all();
        cluster.restart_all();
        let mut session = SqlSession::new(cluster, 0);
        let contents =
            wait_for("the final contents", || block_on(Contents::read(&mut session)).ok());
        if let Err(anomaly) = run.workload.check(&contents) {
            panic!("seed {seed}: {anomaly}");
        }
        println!("{} commits were checked", run.workload.commits());
    }

    fn work(&self, sql_node: usize, mut random: ChaCha8Rng) {
        let _stop = StopOnDrop(&self.stopping);
        let mut session = SqlSession::new(self.cluster, sql_node);
        while !self.stopping.load(SeqCst) {
            block_on(self.workload.step(&mut session, &mut random));
        }
    }

    fn make_progress(&self) {
        let target = self.workload.commits() + COMMITS_PER_STAGE;
        wait_until("more commits", || {
            assert!(!self.stopping.load(SeqCst), "a session has failed");
            self.workload.commits() >= target
        });
    }

    fn split(&self, random: &mut ChaCha8Rng) {
        let (table, ids) = *[("lists", LIST_KEYS), ("journals", LIST_KEYS), ("accounts", ACCOUNTS)]
            .choose(random)
            .unwrap();
        let sql = format!(
            "split table {table} by ({}), ({})",
            random.random_range(0..ids),
            random.random_range(0..ids)
        );
        let mut session = SqlSession::new(self.cluster, 0);
        wait_for("a split", || session.run(&sql).ok());
    }

    fn random_faults(&self, random: &mut ChaCha8Rng) {
        let cluster = self.cluster;
        let nodes = cluster.nodes();
        for fault in 0..setting("COPRA_FAULTS", 4) {
            self.split(random);
            let victim = *nodes.choose(random).unwrap();
            match fault % 4 {
                1 => {
                    println!("pausing {victim:?}");
                    cluster.signal(victim, Signal::STOP);
                    thread::sleep(PAUSE);
                    cluster.signal(victim, Signal::CONT);
                }
                3 => {
                    println!("killing every process");
                    cluster.kill_all();
                }
                _ => {
                    println!("killing {victim:?}");
                    cluster.kill(victim);
                    if nodes.len() > 1 {
                        self.make_progress();
                    }
                }
            }
            cluster.restart_all();
            self.make_progress();
        }
    }

    /// Kills `victim`, and tells how long it is until every region of `probes` takes a write.
    fn outage(&self, victim: Node) -> Duration {
        let mut client = self.cluster.connect();
        client.run("update probes set writes = writes + 1");
        self.cluster.kill(victim);
        let killed = Instant::now();
        // The statement waits out the election. It does not fail.
        client.run("update probes set writes = writes + 1");
        let outage = killed.elapsed();
        println!("writes resumed {outage:.1?} after killing {victim:?}");
        self.make_progress();
        self.cluster.restart(victim);
        self.make_progress();
        outage
    }
}

#[test]
fn a_cluster_keeps_its_transactions_under_kills_pauses_and_splits() {
    let topology =
        Topology { coordinators: 3, kv_nodes: 3, sql_nodes: 2, kv_flags: SMALL_REGIONS.into() };
    Run::check(&Cluster::start(topology), setting("COPRA_FAULT_SEED", 1), |run, random| {
        run.random_faults(random)
    });
}

#[test]
fn serve_keeps_its_transactions_under_kills_pauses_and_splits() {
    let cluster = Cluster::serve_with(&SMALL_REGIONS);
    Run::check(&cluster, setting("COPRA_FAULT_SEED", 1), |run, random| run.random_faults(random));
}

#[test]
fn writes_resume_within_five_seconds_of_killing_any_kv_node() {
    let cluster = Cluster::start(Topology::default());
    let mut client = cluster.connect();
    client.run("create table probes (id int primary key, writes int not null)");
    client.run("insert into probes values (0, 0), (1, 0), (2, 0), (3, 0)");
    client.run("split table probes by (1), (2), (3)");
    Run::check(&cluster, 1, |run, random| {
        for victim in (0..3).map(Node::Kv) {
            run.split(random);
            // The simulation holds the protocol to the bound. Here a stalled test machine gets a
            // second chance.
            assert!((0..2).any(|_| run.outage(victim) <= MAX_OUTAGE), "writes resumed too late");
        }
    });
}
