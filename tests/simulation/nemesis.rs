//! Breaks the simulated cluster, one random fault after another. Faults overlap until a repair.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::sleep;

use super::cluster::{Cluster, PACE_MS};
use super::process::{Aim, CrashPoint};
use super::world::Weather;

/// Keeps a long fault cheap to simulate.
const SLOW_PACE_MS: u64 = 3000;

pub async fn run(cluster: &Arc<Cluster>, duration: Duration) {
    let world = &cluster.world;
    let mut end = world.elapsed() + duration;
    // With calm coordinators the safe point moves, so that history is collected under the faults.
    let mut targets = [cluster.kv_nodes, cluster.kv_nodes, cluster.clients].concat();
    if world.chance(0.5) {
        targets.extend(cluster.coordinators);
    }
    while world.elapsed() < end && world.failure.lock().is_none() {
        strike(cluster, &targets);
        world.count("faults");
        sleep(world.millis(0..3000)).await;
        if world.chance(0.02) {
            // Long enough for clients to give up, and for their leases to end.
            let neglect = world.millis(20_000..90_000);
            cluster.pace_ms.store(SLOW_PACE_MS, SeqCst);
            sleep(neglect).await;
            cluster.pace_ms.store(PACE_MS, SeqCst);
            end += neglect;
        }
        if world.chance(0.7) {
            restore(cluster);
            sleep(world.millis(0..2000)).await;
        }
    }
}

fn strike(cluster: &Cluster, targets: &[&'static str]) {
    let world = &cluster.world;
    let addr = world.choose(targets);
    let Some(victim) = world.process(addr) else { return };
    match world.pick(0..22) {
        0..4 => victim.kill(),
        4 => {
            targets.iter().filter_map(|addr| world.process(addr)).for_each(|process| process.kill())
        }
        5..10 => {
            use CrashPoint::*;
            let point = if cluster.clients.contains(&addr) {
                world.choose(&[Prewrite, Commit])
            } else if cluster.kv_nodes.contains(&addr) && world.chance(0.4) {
                let in_runs = [RunCreate, RunWrite, RunSync, NameSync, RunRemove];
                world.choose(&[&in_runs[..], &[MetaOfSplit, InstallNote]].concat())
            } else {
                world.choose(&[Meta, Meta, Meta, Append, Truncation, Reset, Reset])
            };
            world.note(format_args!("{addr} is to die at its next {point:?}"));
            *victim.aim.lock() = Some(Aim { point, after: world.chance(0.5) });
        }
        10..12 => {
            let duration = world.millis(200..6000);
            world.note(format_args!("{addr} pauses for {duration:?}"));
            victim.pause(duration);
        }
        12..16 => {
            // The hard case is a leader that some clients still reach, but its followers do not.
            let is_cut = |other: &&str| {
                *other != addr && world.chance(if other[..1] == addr[..1] { 0.85 } else { 0.35 })
            };
            let others: Vec<_> = cluster.everyone().into_iter().filter(is_cut).collect();
            let (outward, inward) =
                world.choose(&[(true, true), (true, true), (true, false), (false, true)]);
            world.note(format_args!(
                "{addr} is cut from {others:?}: outward {outward}, inward {inward}"
            ));
            let cuts = &mut world.weather.lock().cuts;
            for other in others {
                cuts.extend(outward.then(|| (addr.to_owned(), other.to_owned())));
                cuts.extend(inward.then(|| (other.to_owned(), addr.to_owned())));
            }
        }
        16..19 => {
            let (loss, stalls) =
                (world.choose(&[0.01, 0.04, 0.15]), world.choose(&[0.0, 0.05, 0.3]));
            world.note(format_args!("messages suffer at a rate of {loss}, and disks at {stalls}"));
            let mut weather = world.weather.lock();
            (weather.loss, weather.stalls) = (loss, stalls);
        }
        19..21 => {
            let (addr, bytes) = (world.choose(cluster.kv_nodes), world.pick(0..2000) as usize);
            world.note(format_args!("the disk of {addr} is full for runs over {bytes} bytes"));
            world.processes.lock()[addr].machine.files.lock().fill_up_at(Some(bytes));
        }
        _ => {
            let addr = world.choose(&cluster.servers());
            let error_ms = world.pick(0..40_000).cast_signed() - 20_000;
            world.note(format_args!("the wall clock of {addr} is off by {error_ms} ms"));
            world.processes.lock()[addr].machine.clock_error_ms.store(error_ms, SeqCst);
        }
    }
}

/// Restarts the dead, makes room on the disks, and mends the network, which is never quite reliable.
fn restore(cluster: &Arc<Cluster>) {
    cluster.world.note(format_args!("repair"));
    *cluster.world.weather.lock() = Weather { loss: 0.002, stalls: 0.005, ..Weather::default() };
    for process in cluster.world.processes.lock().values() {
        process.machine.files.lock().fill_up_at(None);
    }
    for addr in cluster.everyone() {
        cluster.start(addr);
    }
}

/// Ends every fault.
pub fn retire(cluster: &Arc<Cluster>) {
    for process in cluster.world.processes.lock().values() {
        process.aim.lock().take();
    }
    restore(cluster);
    *cluster.world.weather.lock() = Weather::default();
}
