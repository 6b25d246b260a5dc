//! Scenarios for whole hosts. Time is simulated, so the durations here cost nothing.

mod cluster;
mod lulls;
mod moves;
mod rest;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use copra_proto::metadata::PeerRole::{IncomingVoter, Learner, OutgoingVoter, Voter};
use futures::FutureExt;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};

use self::cluster::{CHILD, Cluster, FIRST, members, peer, until};
use crate::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_sole_voter_leads_at_once_and_replays_from_its_durable_index() {
    let cluster = Cluster::start(1, 1).await;
    for word in ["a", "flush", "b"] {
        cluster.write(0, FIRST, word).await;
    }
    sleep(SECOND).await;
    assert_eq!(cluster.0[0].group(FIRST).status().await.unwrap().truncated, INITIAL_INDEX + 3);
    cluster.crash(0).await;

    let restarted = Instant::now();
    cluster.boot(0).await;
    cluster.0[0].group(FIRST).status().await;
    assert_eq!(cluster.write(0, FIRST, "c").await, 4);
    assert_eq!(restarted.elapsed(), Duration::ZERO);
    assert_eq!(*cluster.0[0].leadership.lock(), [Some(6), None, Some(7)]);
}

#[tokio::test(start_paused = true)]
async fn proposals_are_applied_in_order_and_a_long_log_asks_for_a_flush() {
    let cluster = Cluster::start(3, 3).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    let counts = try_join_all((0..100).map(|_| group.propose(term, vec![1; 1024].into()))).await;
    assert_eq!(counts, Ok((1..=100).collect()));
    until(|| cluster.0.iter().all(|node| node.durable.lock()[&FIRST].words.len() == 100)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_acknowledged_until_a_majority_has_synced_but_reads_go_on() {
    let cluster = Cluster::start(3, 3).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    cluster.0[1..].iter().for_each(|node| node.disk.set_closed(true));
    let mut write = Box::pin(group.propose(term, "a".into()));
    assert!(timeout(5 * SECOND, &mut write).await.is_err());
    assert_eq!(group.read_barrier().now_or_never(), Some(Ok(term)));
    cluster.0[2].disk.set_closed(false);
    assert_eq!(write.await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn proposals_that_come_during_a_sync_travel_together() {
    let cluster = Cluster::start(3, 3).await;
    let (leader, group) = (&cluster.0[0], cluster.0[0].group(FIRST));
    let term = group.read_barrier().await.unwrap();
    // Between two ticks, so that no heartbeat is counted.
    sleep(SECOND / 4).await;
    let before = leader.messages_sent.load(SeqCst);
    leader.disk.set_closed(true);
    let mut writes = Vec::new();
    for _ in 0..10 {
        writes.push(group.propose(term, "a".into()));
        sleep(Duration::from_millis(1)).await;
    }
    leader.disk.set_closed(false);
    assert_eq!(try_join_all(writes).await, Ok((1..=10).collect()));
    assert_eq!(leader.messages_sent.load(SeqCst) - before, 4);
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_for_a_committed_entry_to_be_applied_unless_it_is_guarded() {
    for is_guarded in [false, true] {
        let cluster = Cluster::start(3, 3).await;
        let group = cluster.0[0].group(FIRST);
        let term = group.read_barrier().await.unwrap();
        cluster.0[0].splitting.set_closed(true);
        let _slow = match is_guarded {
            true => group.propose_guarded(term, "split".into()).boxed(),
            false => group.propose(term, "split".into()).boxed(),
        };
        until(|| cluster.0[0].words(FIRST).is_some_and(|words| !words.is_empty())).await;
        assert_eq!(group.read_barrier().now_or_never(), is_guarded.then_some(Ok(term)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_disk_hangs_hands_over_unless_all_disks_do() {
    let cluster = Cluster::start(3, 3).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    cluster.0.iter().for_each(|node| node.disk.set_closed(true));
    let mut write = Box::pin(group.propose(term, "a".into()));
    assert!(timeout(10 * SECOND, &mut write).await.is_err());
    cluster.0[1..].iter().for_each(|node| node.disk.set_closed(false));
    assert_eq!(timeout(SECOND, write).await, Ok(Err(ProposeError::Unknown)));
    let successor = cluster.leader(FIRST, &[1, 2]).await;
    assert_eq!(cluster.write(successor, FIRST, "b").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_log_longer_than_a_turn_reads_is_sent_to_a_follower() {
    let cluster = Cluster::start(3, 3).await;
    cluster.crash(2).await;
    for _ in 0..3 {
        cluster.write(0, FIRST, vec![1; 5 << 20]).await;
    }
    cluster.boot(2).await;
    cluster.0[0].group(FIRST).transfer_leader(peer(FIRST, 2, Voter).id);
    cluster.leader(FIRST, &[2]).await;
    assert_eq!(cluster.write(2, FIRST, "a").await, 4);
    assert_eq!(cluster.0[2].installs.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn a_refused_proposal_is_told_from_one_whose_outcome_is_unknown() {
    let cluster = Cluster::start(3, 3).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    assert_eq!(group.propose(term - 1, "a".into()).await, Err(ProposeError::NotLeader));
    assert_eq!(
        cluster.0[1].group(FIRST).propose(term, "a".into()).await,
        Err(ProposeError::NotLeader)
    );
    let huge = vec![0; MAX_ENTRY_BYTES + 1];
    assert_eq!(
        group.propose(term, huge.into()).await,
        Err(ProposeError::TooLarge(MAX_ENTRY_BYTES + 1))
    );

    cluster.set_connected(0, false);
    assert_eq!(group.propose(term, "lost".into()).await, Err(ProposeError::Unknown));
    assert_eq!(group.leading_term(), None);
    let successor = cluster.leader(FIRST, &[1, 2]).await;
    assert_eq!(cluster.write(successor, FIRST, "kept").await, 1);
    cluster.set_connected(0, true);
    cluster.catches_up(0, successor, FIRST).await;
    assert_eq!(group.leader(), Some(peer(FIRST, successor, Voter)));
}

#[tokio::test(start_paused = true)]
async fn no_leader_is_elected_during_a_lease_even_by_a_follower_that_restarted() {
    let cluster = Cluster::start(3, 3).await;
    // Node 2 has long been ready to campaign, and only node 1 supports the lease.
    cluster.set_connected(2, false);
    sleep(3 * SECOND).await;
    cluster.0[0].group(FIRST).read_barrier().await.unwrap();
    cluster.crash(1).await;
    cluster.boot(1).await;
    cluster.set_connected(0, false);
    let old = cluster.0[0].group(FIRST);
    assert!(matches!(old.read_barrier().now_or_never(), Some(Ok(_))));
    while old.read_barrier().now_or_never().is_some_and(|read| read.is_ok()) {
        for node in &cluster.0[1..] {
            assert!(!node.group(FIRST).status().await.unwrap().is_leader);
            node.group(FIRST).campaign();
        }
        sleep(SECOND / 100).await;
    }
    assert_eq!(old.read_barrier().await, Err(NotLeader));
    cluster.leader(FIRST, &[1, 2]).await;
}

#[tokio::test(start_paused = true)]
async fn a_split_vote_is_settled_without_another_timeout() {
    let cluster = Cluster::start(3, 3).await;
    let term = cluster.0[0].group(FIRST).read_barrier().await.unwrap();
    cluster.set_connected(0, false);
    // Their promises have run out, and neither's timeout has.
    sleep(SECOND * 95 / 100).await;
    cluster.0[1..].iter().for_each(|node| node.group(FIRST).campaign());
    let started = Instant::now();
    let winner = cluster.leader(FIRST, &[1, 2]).await;
    assert_eq!(cluster.0[winner].group(FIRST).leading_term(), Some(term + 2));
    assert!(started.elapsed() < SECOND / 2);
}

#[tokio::test(start_paused = true)]
async fn a_transfer_ends_the_lease_and_one_that_fails_gets_a_new_term() {
    let cluster = Cluster::start(3, 3).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    cluster.set_connected(2, false);
    group.transfer_leader(peer(FIRST, 2, Voter).id);
    assert_eq!(group.propose(term, "a".into()).await, Err(ProposeError::NotLeader));
    assert_eq!(group.read_barrier().now_or_never(), None);
    assert_eq!(group.read_barrier().await, Ok(term));
    until(|| group.read_barrier().now_or_never() == Some(Ok(term + 1))).await;

    let started = Instant::now();
    group.transfer_leader(peer(FIRST, 1, Voter).id);
    cluster.leader(FIRST, &[1]).await;
    assert!(started.elapsed() < SECOND / 10);
    assert_eq!(group.read_barrier().await, Err(NotLeader));
}

#[tokio::test(start_paused = true)]
async fn a_refused_snapshot_is_offered_again() {
    let cluster = Cluster::start(3, 3).await;
    cluster.set_connected(2, false);
    cluster.outrun(FIRST).await;
    cluster.0[2].refuses_snapshots.store(true, SeqCst);
    cluster.set_connected(2, true);
    sleep(3 * SECOND).await;
    assert_eq!(cluster.0[2].words(FIRST), Some(Vec::new()));
    cluster.0[2].refuses_snapshots.store(false, SeqCst);
    cluster.write(0, FIRST, "after").await;
    cluster.catches_up(2, 0, FIRST).await;
    assert_eq!(cluster.0[2].installs.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_the_machine_installs_a_snapshot_is_finished_at_start() {
    let cluster = Cluster::start(3, 3).await;
    cluster.set_connected(2, false);
    cluster.outrun(FIRST).await;
    cluster.0[2].fails_before_log.store(true, SeqCst);
    cluster.set_connected(2, true);
    assert_eq!(cluster.0[2].host().failed().await.to_string(), "group 1: planted");
    cluster.crash(2).await;
    cluster.boot(2).await;
    cluster.write(0, FIRST, "after").await;
    cluster.catches_up(2, 0, FIRST).await;
    assert_eq!(cluster.0[2].installs.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_child_is_elected_at_once_and_keeps_the_votes_cast_before_a_late_split() {
    let cluster = Cluster::start(3, 3).await;
    cluster.0[1..].iter().for_each(|node| node.splitting.set_closed(true));
    let started = Instant::now();
    cluster.write(0, FIRST, "split").await;
    sleep(SECOND / 20).await;
    cluster.0[1..].iter().for_each(|node| node.splitting.set_closed(false));
    cluster.write(0, CHILD, "a").await;
    assert!(started.elapsed() < SECOND / 10);
    for node in &cluster.0 {
        let (_, child) = node.log.groups().unwrap().pop().unwrap();
        assert_eq!((child.term, child.vote), (6, peer(CHILD, 0, Voter).id.0));
        assert_eq!(node.installs.load(SeqCst), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_split_leaves_a_child_made_from_a_snapshot_alone() {
    let cluster = Cluster::start(3, 3).await;
    cluster.0[2].splitting.set_closed(true);
    cluster.write(0, FIRST, "split").await;
    cluster.leader(CHILD, &[0]).await;
    cluster.outrun(CHILD).await;
    cluster.catches_up(2, 0, CHILD).await;
    cluster.0[2].splitting.set_closed(false);
    cluster.write(0, FIRST, "after").await;
    cluster.catches_up(2, 0, FIRST).await;
    assert_eq!(cluster.0[2].durable.lock()[&CHILD].words.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_crash_between_a_split_and_the_childs_log_is_finished_at_start() {
    let cluster = Cluster::start(1, 1).await;
    let group = cluster.0[0].group(FIRST);
    cluster.0[0].fails_before_log.store(true, SeqCst);
    let split = group.propose(group.read_barrier().await.unwrap(), "split".into());
    assert_eq!(split.await, Err(ProposeError::Unknown));
    cluster.crash(0).await;
    assert_eq!(cluster.0[0].log.groups().unwrap().len(), 1);
    cluster.boot(0).await;
    cluster.leader(CHILD, &[0]).await;
    assert_eq!(cluster.write(0, CHILD, "a").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_parent_serves_no_read_until_it_has_applied_a_split_that_others_may_have() {
    let cluster = Cluster::start(3, 3).await;
    let parent = cluster.0[0].group(FIRST);
    let term = parent.read_barrier().await.unwrap();
    cluster.0[0].splitting.set_closed(true);
    drop(parent.propose(term, "split".into()));
    let leader = cluster.leader(CHILD, &[1, 2]).await;
    cluster.write(leader, CHILD, "unseen by the parent").await;
    assert!(timeout(SECOND, parent.read_barrier()).await.is_err());
    cluster.0[0].splitting.set_closed(false);
    assert_eq!(parent.read_barrier().await, Ok(term));
}

#[tokio::test(start_paused = true)]
async fn a_replica_moves_through_a_learner_and_joint_consensus_and_leaves_a_tombstone() {
    let cluster = Cluster::start(3, 4).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    cluster.write(0, FIRST, "a").await;
    let change = |roles: &[_]| {
        group.propose_membership(term, members(&[&[(0, Voter), (1, Voter)], roles].concat()))
    };
    let (first, second) = (change(&[(2, Voter), (3, Learner)]), change(&[]));
    assert_eq!((first.await, second.await), (Ok(1), Err(ProposeError::MembershipBusy)));
    cluster.catches_up(3, 0, FIRST).await;
    change(&[(2, OutgoingVoter), (3, IncomingVoter)]).await.unwrap();
    cluster.crash(1).await;
    cluster.boot(1).await;
    change(&[(3, Voter)]).await.unwrap();

    cluster.0[2].group(FIRST).retire().await.unwrap();
    cluster.crash(2).await;
    cluster.boot(2).await;
    assert_eq!(cluster.0[2].words(FIRST), None);
    cluster.write(0, FIRST, "b").await;
    cluster.crash(0).await;
    let successor = cluster.leader(FIRST, &[1, 3]).await;
    assert_eq!(cluster.write(successor, FIRST, "c").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_fails_stops_the_host() {
    let cluster = Cluster::start(1, 1).await;
    let group = cluster.0[0].group(FIRST);
    let term = group.read_barrier().await.unwrap();
    assert_eq!(group.propose(term, "fail".into()).await, Err(ProposeError::Unknown));
    assert_eq!(cluster.0[0].host().failed().await.to_string(), "group 1: planted");
    assert_eq!(group.read_barrier().await, Err(NotLeader));
    assert_eq!(group.status().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_disk_hangs_stops_taking_entries_and_catches_up_later() {
    let cluster = Cluster::start(3, 3).await;
    cluster.0[2].disk.set_closed(true);
    let word = bytes::Bytes::from(vec![1; 1 << 20]);
    for _ in 0..48 {
        cluster.write(0, FIRST, word.clone()).await;
        sleep(SECOND / 100).await;
    }
    let last = async |node: usize| cluster.0[node].group(FIRST).status().await.unwrap().last;
    let behind = last(0).await - last(2).await;
    assert!((14..=16).contains(&behind), "it is {behind} entries behind");
    cluster.0[2].disk.set_closed(false);
    until(|| cluster.0[2].words(FIRST).unwrap().len() == 48).await;
}
