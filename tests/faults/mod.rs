//! Workloads through SQL on real processes, under faults. See `docs/testing.md`.

mod arrays;
mod connection;
mod cuts;
mod defaults;
mod fault;
mod history;
mod load;
mod nemesis;
mod network;
mod planted;
mod registers;
mod session;
mod shim;
mod stage;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::connection::Connection;
use self::fault::{CLUSTER_FAULTS, Fault, SERVE_FAULTS, schedule};
use self::load::{Load, Work};
use self::nemesis::Nemesis;
use self::session::SqlSession;
use self::stage::Stage;
use crate::support::{Topology, wait_until};
use crate::workloads::setting;

/// Each has a session on each of two SQL nodes, or two on `serve`.
const SESSIONS: [Work; 7] = [
    Work::Bank,
    Work::Lists,
    Work::Lists,
    Work::Registers,
    Work::RegisterReads,
    Work::Arrays,
    Work::Defaults,
];
/// So small that regions flush, compact and split by themselves.
const SMALL_REGIONS: [&str; 4] = ["--region-size", "64KiB", "--row-store-budget", "256KiB"];
/// How much of each workload shows that the cluster has got over a fault.
const COMMITS_PER_FAULT: usize = 3;

/// A cluster under load.
struct Run<'a> {
    stage: &'a Stage,
    load: Load,
    stopping: AtomicBool,
}

/// For each kind of fault, how long writes took to resume each time.
type Outages = BTreeMap<Fault, Vec<Duration>>;

/// Ends the run when any of its threads ends, as by a panic.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Run<'_> {
    /// Runs the workloads through `count` faults, and then checks all that they saw and left.
    fn check(stage: &Stage, faults: &[Fault], count: u64) {
        let (cluster, seed) = (&stage.cluster, setting("COPRA_FAULT_SEED", 1));
        let mut client = cluster.connect();
        Load::create_tables(&mut client);
        Load::split_tables(&mut client);
        Nemesis::create_probes(&mut client);
        // So that old versions are collected during the run.
        client.run("set global gc_life_time = '2s'");
        drop(client);

        let run = &Run { stage, load: Load::default(), stopping: AtomicBool::new(false) };
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let possible = faults.iter().filter(|fault| stage.shim.is_some() || !fault.needs_shim());
        let faults = schedule(possible.copied().collect(), seed).take(count as usize);
        let outages = thread::scope(|scope| {
            let _stop = StopOnDrop(&run.stopping);
            for work in SESSIONS {
                for sql_node in [0, cluster.sql_nodes() - 1] {
                    let random = ChaCha8Rng::from_rng(&mut random);
                    scope.spawn(move || run.work(work, sql_node, random));
                }
            }
            run.inflict(faults, random)
        });

        // With every process gone, no commit that was in doubt can still be on its way.
        cluster.kill_all();
        cluster.restart_all();
        if let Err(anomaly) = run.load.check(cluster) {
            panic!("seed {seed}: {anomaly}");
        }
        stage.assert_nothing_panicked();
        run.report(&outages);
    }

    fn work(&self, work: Work, sql_node: usize, mut random: ChaCha8Rng) {
        let _stop = StopOnDrop(&self.stopping);
        let mut session = SqlSession::new(Connection::new(&self.stage.cluster, sql_node));
        let rest_micros = setting("COPRA_FAULT_REST_MS", 100) * 1000;
        while !self.stopping.load(SeqCst) {
            self.load.step(work, &mut session, &mut random);
            thread::sleep(Duration::from_micros(random.random_range(0..=2 * rest_micros)));
        }
    }

    fn inflict(&self, faults: impl Iterator<Item = Fault>, random: ChaCha8Rng) -> Outages {
        let mut nemesis = Nemesis::new(self.stage, &self.load, random);
        let (mut outages, began) = (Outages::new(), Instant::now());
        self.make_progress();
        for fault in faults {
            println!("{:.1?} {fault:?}", began.elapsed());
            let outage = nemesis.inflict(fault);
            println!("    writes resumed after {outage:.2?}");
            outages.entry(fault).or_default().push(outage);
            self.make_progress();
        }
        outages
    }

    fn make_progress(&self) {
        let before = self.load.commits();
        wait_until("more commits of each workload", || {
            assert!(!self.stopping.load(SeqCst), "a session has failed");
            self.load
                .commits()
                .iter()
                .zip(before)
                .all(|(now, then)| *now >= then + COMMITS_PER_FAULT)
        });
    }

    fn report(&self, outages: &Outages) {
        let total: usize = outages.values().map(Vec::len).sum();
        let place = if self.stage.is_serve() { "`serve`" } else { "a cluster" };
        let mut text = format!("\n{total} faults on {place}, and no anomaly\n");
        text += &format!("{:<28}{:>8}{:>12}{:>12}\n", "fault", "times", "median", "slowest");
        let mut slowest_loss = None;
        for (fault, outages) in outages {
            let mut outages = outages.clone();
            outages.sort();
            let (name, times) = (format!("{fault:?}"), outages.len());
            let (median, slowest) = (outages[times / 2], outages[times - 1]);
            text += &format!("{name:<28}{times:>8}{median:>12.2?}{slowest:>12.2?}\n");
            if fault.loses_one_process() {
                slowest_loss = slowest_loss.max(Some((slowest, fault)));
            }
        }
        println!("{text}{}", self.load.summary());
        if let Some((outage, fault)) = slowest_loss {
            println!("slowest to resume after losing one process: {outage:.2?}, by {fault:?}");
            let limit = Duration::from_millis(setting("COPRA_MAX_OUTAGE_MS", u64::MAX));
            assert!(outage <= limit, "writes must resume within {limit:?}");
        }
    }
}

#[test]
fn a_cluster_shows_no_anomaly() {
    let topology =
        Topology { coordinators: 3, kv_nodes: 4, sql_nodes: 2, kv_flags: SMALL_REGIONS.into() };
    Run::check(&Stage::cluster(topology), CLUSTER_FAULTS, setting("COPRA_FAULTS", 8));
}

#[test]
fn serve_shows_no_anomaly() {
    Run::check(&Stage::serve(&SMALL_REGIONS), SERVE_FAULTS, setting("COPRA_SERVE_FAULTS", 5));
}
