//! Changes of membership that race with other work.

use super::cluster::Image;
use super::*;

const WITH_LEARNER: [(usize, copra_proto::metadata::PeerRole); 4] =
    [(0, Voter), (1, Voter), (2, Voter), (3, Learner)];

#[tokio::test(start_paused = true)]
async fn the_driver_may_hear_of_a_change_before_the_applied_index_shows_it() {
    let cluster = Cluster::start(3, 4).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    group.propose_membership(term, members(&WITH_LEARNER)).await.unwrap();
    // What the driver sees if the apply task's thread stops between those two steps.
    group.shared.applied.fetch_sub(1, SeqCst);
    sleep(SECOND).await;
    group.shared.applied.fetch_add(1, SeqCst);
    assert_eq!(cluster.write(0, FIRST, "a").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_learner_gets_no_snapshot_from_after_its_removal() {
    let cluster = Cluster::start(3, 4).await;
    let (leader, learner) = (&cluster.0[0], &cluster.0[3]);
    let group = leader.group(FIRST);
    let term = group.read_barrier().await.unwrap();
    learner.refuses_snapshots.store(true, SeqCst);
    group.propose_membership(term, members(&WITH_LEARNER)).await.unwrap();
    // The removal is committed, and waits behind a split. Then the learner's snapshot is due.
    cluster.set_connected(3, false);
    sleep(2 * SECOND).await;
    leader.splitting.set_closed(true);
    let entries = (
        group.propose(term, "split".into()),
        group.propose_membership(term, members(&WITH_LEARNER[..3])),
        group.propose(term, "flush".into()),
    );
    learner.refuses_snapshots.store(false, SeqCst);
    sleep(SECOND).await;
    cluster.set_connected(3, true);
    sleep(3 * SECOND).await;
    leader.splitting.set_closed(false);
    tokio::try_join!(entries.0, entries.1, entries.2).unwrap();
    sleep(3 * SECOND).await;
    assert_eq!(learner.words(FIRST), None);
}

#[tokio::test(start_paused = true)]
async fn a_replica_may_be_retired_before_its_machine_is_opened() {
    let cluster = Cluster::start(1, 1).await;
    let node = &cluster.0[0];
    let only = peer(CHILD, 0, Voter);
    let vacancy = node.host().reserve(CHILD, only.id).await.unwrap().unwrap();
    let image = Image { applied: INITIAL_INDEX, peers: vec![only], words: Vec::new() };
    let machine = node.machine(vacancy.group(), image).unwrap();
    vacancy.group().retire().await.unwrap();
    let child = vacancy.open(machine, INITIAL_INDEX);
    assert_eq!(child.status().await.map(|status| status.is_leader), Some(false));
    assert_eq!(cluster.write(0, FIRST, "a").await, 1);
}
