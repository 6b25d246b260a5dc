//! A seeded simulation of the real coordinator, KV node and KV client.
//!
//! Everything runs on one thread with a paused clock, and every choice comes from one generator, so
//! a seed replays exactly. A run loads the cluster with the workloads under random faults, and then
//! checks that:
//!
//! - no node failed or panicked, and no client met an error that faults cannot explain;
//! - the history is valid and nothing acknowledged is lost;
//! - every region gets all its replicas back, and the regions come to rest;
//! - after a power cut of all nodes, and with each KV node away in turn, the contents are the same;
//! - writes resume within five seconds of losing any one node that has a replacement.
//!
//! `COPRA_SIM_SEEDS` is the number of seeds, and `COPRA_SIM_FIRST` the first. `COPRA_SIM_LOG` takes
//! a log filter such as `debug`.

mod catalog;
mod cluster;
mod crash_points;
mod disk;
mod nemesis;
mod network;
mod operator;
mod process;
mod quorum;
mod session;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing_subscriber::EnvFilter;

use self::cluster::Cluster;
use self::session::KvSession;
use self::world::World;
use crate::workloads::{ACCOUNTS, Contents, Session, setting};

const FAULTY_PERIOD: Duration = Duration::from_secs(40);
const MAX_OUTAGE: Duration = Duration::from_secs(5);
/// A run that takes this much simulated time is stuck.
const RUN_LIMIT: Duration = Duration::from_secs(1000);

/// All that two runs of one seed must have in common.
#[derive(PartialEq)]
struct Trace {
    events: Vec<String>,
    history: String,
    counts: BTreeMap<&'static str, usize>,
    next_random: u64,
}

/// Runs a scenario in a new world. A failure comes with the events that led to it.
fn in_world<T>(
    seed: u64,
    scenario: impl AsyncFnOnce(Arc<World>) -> Result<T, String>,
) -> Result<T, String> {
    let logger = std::env::var("COPRA_SIM_LOG").ok().map(|filter| {
        tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(filter))
            .without_time()
            .with_test_writer()
            .finish()
    });
    let _logging = logger.map(tracing::subscriber::set_default);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let world = World::new(seed);
        let verdict = timeout(RUN_LIMIT, scenario(world.clone())).await;
        let verdict = verdict.unwrap_or_else(|_| Err("stuck".to_owned()));
        let processes = std::mem::take(&mut *world.processes.lock());
        let events = world.events.lock().join("\n");
        processes.values().for_each(|process| process.kill());
        let failure = world.failure.lock().take();
        failure.map_or(verdict, Err).map_err(|cause| format!("{events}\n{cause}"))
    })
}

fn simulate(seed: u64) -> Result<Trace, String> {
    let traced = in_world(seed, async |world| {
        let cluster = Cluster::new(world.clone());
        scenario(&cluster).await?;
        let (events, mut counts) = (world.events.lock().clone(), world.counts.lock().clone());
        counts.insert("commits", cluster.workload.commits());
        let history = cluster.workload.history();
        Ok(Trace { events, history, counts, next_random: world.pick(0..u64::MAX) })
    });
    traced.map_err(|cause| format!("{cause}\nreplay with COPRA_SIM_FIRST={seed} COPRA_SIM_SEEDS=1"))
}

async fn scenario(cluster: &Arc<Cluster>) -> Result<(), String> {
    let world = &cluster.world;
    cluster.servers().into_iter().for_each(|addr| cluster.start(addr));
    let mut examiner =
        KvSession::new(world.clone(), cluster.connect(&cluster.boot("examiner")).await);
    examiner.open_accounts().await.map_err(|failure| failure.cause)?;
    cluster.clients.iter().for_each(|addr| cluster.start(addr));

    nemesis::run(cluster, FAULTY_PERIOD).await;
    nemesis::retire(cluster);
    if world.failure.lock().is_some() {
        return Ok(());
    }
    cluster.stop_workload().await;
    // A commit that is still in the network may yet take effect.
    sleep(Duration::from_millis(2 * network::MAX_DELAY_MS)).await;
    world.note(format_args!("the workload has ended"));
    let contents = Contents::read(&mut examiner).await.map_err(|failure| failure.cause)?;
    cluster.workload.check(&contents)?;
    operator::expect_order(cluster).await?;

    cluster.cycle_power();
    expect_contents(&mut examiner, &contents).await?;
    let replicated =
        [cluster.kv_nodes, cluster.coordinators].into_iter().filter(|role| role.len() > 1);
    for addr in replicated.flatten() {
        // The node that was last away catches up.
        sleep(MAX_OUTAGE / 2).await;
        world.process(addr).inspect(|process| process.kill());
        expect_writes(&mut examiner).await?;
        expect_contents(&mut examiner, &contents).await?;
        cluster.start(addr);
    }
    Ok(())
}

async fn expect_contents(examiner: &mut KvSession, expected: &Contents) -> Result<(), String> {
    let found = Contents::read(examiner).await.map_err(|failure| failure.cause)?;
    if found == *expected {
        Ok(())
    } else {
        Err(format!("the contents changed from\n{expected:?}\nto\n{found:?}"))
    }
}

/// Rewrites every account, as soon as that is possible.
async fn expect_writes(examiner: &mut KvSession) -> Result<(), String> {
    let start = Instant::now();
    let rewrite = async {
        examiner.begin().await?;
        for account in 0..ACCOUNTS {
            examiner.add(account, 0).await?;
        }
        examiner.commit().await
    };
    rewrite.await.map_err(|failure| failure.cause)?;
    if start.elapsed() <= MAX_OUTAGE {
        Ok(())
    } else {
        Err(format!("writes resumed after {:?}", start.elapsed()))
    }
}

#[test]
fn nothing_is_lost_or_misread_under_faults() {
    let (first, seeds) = (setting("COPRA_SIM_FIRST", 1), setting("COPRA_SIM_SEEDS", 4));
    let next = AtomicU64::new(first);
    let (totals, failed) = (Mutex::new(BTreeMap::<_, usize>::new()), Mutex::new(Vec::new()));
    let work = || {
        let drawn = std::iter::repeat_with(|| next.fetch_add(1, SeqCst));
        for seed in drawn.take_while(|seed| *seed < first + seeds) {
            match simulate(seed) {
                Ok(Trace { counts, .. }) => {
                    println!("seed {seed}: {counts:?}");
                    for (what, count) in counts {
                        *totals.lock().entry(what).or_default() += count;
                    }
                }
                Err(cause) => {
                    println!("seed {seed} FAILED:\n{cause}");
                    failed.lock().push(seed);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (totals, failed) = (totals.into_inner(), failed.into_inner());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("in all: {totals:?}");
    if seeds >= 4 {
        for what in [
            "commits",
            "splits",
            "flushes",
            "snapshots",
            "crash points",
            "safe points",
            "merges",
            "spilled commits",
            "transfers",
            "vacuums",
            "drains",
            "catalog versions",
            "drops",
            "runs that met a full disk",
        ] {
            assert!(totals.get(what).is_some_and(|count| *count > 0), "the runs had no {what}");
        }
    }
}

#[test]
fn a_seed_replays_the_same_history() {
    let seed = setting("COPRA_SIM_FIRST", 0);
    let [first, second] = [seed; 2].map(|seed| simulate(seed).unwrap_or_else(|e| panic!("{e}")));
    assert_eq!(first.events, second.events);
    assert!(first == second, "seed {seed} gave two different histories");
}
