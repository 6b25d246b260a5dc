//! Cuts the power just before and just after each step of a flush, compaction, log truncation, split
//! and snapshot. Each cut has a cluster of its own, in which nothing else could take that step.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use copra_kv_client::{KvClient, KvError, Vacuum};
use copra_proto::metadata::KeyRange;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::in_world;
use super::process::Aim;
use super::process::CrashPoint::{self, *};
use super::session::{LISTS, key};
use super::world::World;
use crate::workloads::setting;

const WRITES_PER_STAGE: u64 = 4;
/// Longer than the log takes to be truncated after a flush.
const A_MOMENT: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Flush,
    Compaction,
    Split,
    Snapshot,
}

struct Trial {
    cluster: Arc<Cluster>,
    client: KvClient,
    /// Each is a row whose value is its id.
    acknowledged: Mutex<Vec<u64>>,
}

fn value(id: u64) -> Bytes {
    id.to_string().into()
}

fn failed(error: KvError) -> String {
    error.to_string()
}

impl Trial {
    /// Each stage has keys of its own, so that no compaction falls due.
    async fn write(&self, stage: u64) -> Result<(), KvError> {
        for id in stage * WRITES_PER_STAGE..(stage + 1) * WRITES_PER_STAGE {
            let mut transaction = self.client.begin();
            transaction.insert(key(LISTS, id), value(id))?;
            transaction.commit().await?;
            self.acknowledged.lock().push(id);
        }
        Ok(())
    }

    async fn flush(&self, compact: bool) -> Result<(), KvError> {
        self.client.flush(KeyRange::all(), compact).await
    }

    /// Leaves every replica with a run, and the leader with more rows in its log or a second run.
    async fn prepare(&self, operation: Operation, victim: &str) -> Result<(), KvError> {
        self.write(0).await?;
        self.client.vacuum(KeyRange::all(), Vacuum::Plain).await?;
        sleep(A_MOMENT).await;
        if operation == Operation::Snapshot {
            self.cluster.world.process(victim).unwrap().kill();
        }
        self.write(1).await?;
        if matches!(operation, Operation::Compaction | Operation::Snapshot) {
            self.flush(false).await?;
            sleep(A_MOMENT).await;
        }
        Ok(())
    }

    /// Reads every acknowledged row from every replica.
    async fn check(&self) -> Result<(), String> {
        let ids = self.acknowledged.lock().clone();
        let keys: Vec<_> = ids.iter().map(|id| key(LISTS, *id)).collect();
        let expected: Vec<_> = ids.iter().map(|id| Some(value(*id))).collect();
        let first = KeyRange::point(keys[0].clone());
        let region = self.client.regions(first.clone()).await.map_err(failed)?.remove(0).region;
        for peer in region.peers {
            while self.client.regions(first.clone()).await.map_err(failed)?[0].leader != peer.node {
                let _ = self.client.transfer_leader(&keys[0], peer.node).await;
                sleep(A_MOMENT).await;
            }
            let found = self.client.get_latest(&keys).await.map_err(failed)?;
            if found != expected {
                return Err(format!("of the rows {ids:?}, node {} has {found:?}", peer.node));
            }
        }
        Ok(())
    }
}

async fn crash(
    world: Arc<World>,
    operation: Operation,
    aim: Aim,
    skipped: Option<CrashPoint>,
) -> Result<(), String> {
    // Only a node that has no other replica to lean on shows that it lost something.
    let kv_nodes = if operation == Operation::Snapshot { 3 } else { 1 };
    let cluster = Cluster::scripted(world.clone(), 1, kv_nodes);
    cluster.cycle_power();
    let client = cluster.connect(&cluster.boot("examiner")).await;
    // While the safe point stands still, nothing is flushed or compacted unasked.
    let _snapshot = client.snapshot().await.map_err(failed)?;
    let addr = cluster.kv_nodes[kv_nodes - 1];
    let trial = Trial { cluster: cluster.clone(), client, acknowledged: Mutex::default() };
    trial.prepare(operation, addr).await.map_err(failed)?;

    cluster.start(addr);
    let victim = world.process(addr).unwrap();
    *victim.machine.skipped.lock() = skipped;
    match operation {
        Operation::Snapshot => *victim.machine.aim_in_snapshot.lock() = Some(aim),
        _ => *victim.aim.lock() = Some(aim),
    }
    let operate = async {
        match operation {
            Operation::Flush => trial.flush(false).await,
            Operation::Compaction => trial.flush(true).await,
            Operation::Split => trial.client.split(vec![key(LISTS, 2)]).await.map(drop),
            Operation::Snapshot => Ok(()),
        }
    };
    let write_meanwhile = async {
        // These would take the step themselves, or cause a flush that does.
        let interferes = aim.point == Append || operation == Operation::Compaction;
        if interferes { Ok(()) } else { trial.write(2).await }
    };
    let restart = timeout(PATIENCE, async {
        while !victim.is_dead() {
            sleep(Duration::from_millis(20)).await;
        }
        cluster.start(addr);
    });
    // A write that was in doubt is not in the list.
    let (operated, _, restarted) = tokio::join!(operate, write_meanwhile, restart);
    if restarted.is_err() || world.counts.lock().get("crash points") != Some(&1) {
        return Err("the crash point was never reached".to_owned());
    }
    trial.check().await?;
    operated.map_err(failed)?;

    // What the crash left behind must also bear further work, and another crash.
    trial.write(3).await.map_err(failed)?;
    trial.flush(true).await.map_err(failed)?;
    cluster.cycle_power();
    trial.check().await
}

fn crash_at_each(operation: Operation, points: &[CrashPoint]) {
    let seed = setting("COPRA_SIM_FIRST", 1);
    for aim in points.iter().flat_map(|&point| [false, true].map(|after| Aim { point, after })) {
        if let Err(cause) = in_world(seed, async |world| crash(world, operation, aim, None).await) {
            panic!("{cause}\nin a {operation:?}, at {aim:?}");
        }
    }
}

#[test]
fn in_a_flush_and_the_truncation_of_the_log() {
    crash_at_each(Operation::Flush, &[RunCreate, RunWrite, RunSync, NameSync, Meta, Truncation]);
}

#[test]
fn in_a_compaction() {
    crash_at_each(
        Operation::Compaction,
        &[RunCreate, RunWrite, RunSync, NameSync, Meta, RunRemove],
    );
}

#[test]
fn in_a_split() {
    crash_at_each(Operation::Split, &[RunSync, Meta, Append, MetaOfSplit, Reset, Truncation]);
}

#[test]
fn in_the_install_of_a_snapshot() {
    let points = [RunCreate, RunWrite, RunSync, InstallNote, NameSync, Meta, RunRemove, Reset];
    crash_at_each(Operation::Snapshot, &points);
}

#[test]
fn a_flush_that_leaves_out_a_step_is_caught() {
    let aim = Aim { point: Truncation, after: true };
    for (skipped, symptom) in
        [(RunSync, "cut short"), (NameSync, "missing"), (Meta, "its log spans")]
    {
        let outcome =
            in_world(1, async |world| crash(world, Operation::Flush, aim, Some(skipped)).await);
        let cause = outcome.unwrap_err();
        assert!(cause.contains(symptom), "without {skipped:?}:\n{cause}");
    }
}
