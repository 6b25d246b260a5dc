//! Groups that have nothing to do.

use super::*;

fn sent(cluster: &Cluster) -> u64 {
    cluster.0.iter().map(|node| node.messages_sent.load(SeqCst)).sum()
}

async fn is_silent(cluster: &Cluster) -> bool {
    let before = sent(cluster);
    sleep(10 * SECOND).await;
    sent(cluster) == before
}

async fn resting() -> Cluster {
    let cluster = Cluster::start(3, 3).await;
    cluster.write(0, FIRST, "a").await;
    sleep(3 * SECOND).await;
    assert!(is_silent(&cluster).await);
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_resting_group_keeps_its_leader_and_a_read_costs_one_round() {
    let cluster = resting().await;
    let before = sent(&cluster);
    assert_eq!(cluster.0[0].group(FIRST).read_barrier().await, Ok(6));
    sleep(5 * SECOND).await;
    assert_eq!(sent(&cluster) - before, 4);
    assert_eq!(cluster.write(0, FIRST, "b").await, 2);
    cluster.catches_up(2, 0, FIRST).await;
    assert_eq!(*cluster.0[0].leadership.lock(), [Some(6)]);
}

#[tokio::test(start_paused = true)]
async fn a_resting_leader_is_replaced_as_soon_as_any_other() {
    for restarts in [false, true] {
        let cluster = resting().await;
        let crashed = Instant::now();
        cluster.crash(0).await;
        if restarts {
            cluster.boot(0).await;
        }
        let leader = cluster.leader(FIRST, &[0, 1, 2]).await;
        assert!(crashed.elapsed() < SECOND * 5 / 2);
        assert_eq!(cluster.write(leader, FIRST, "b").await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_deposed_while_it_rests_serves_no_read() {
    let cluster = resting().await;
    cluster.set_connected(0, false);
    let leader = cluster.leader(FIRST, &[1, 2]).await;
    cluster.write(leader, FIRST, "b").await;
    assert_eq!(cluster.0[0].group(FIRST).read_barrier().await, Err(NotLeader));
}

#[tokio::test(start_paused = true)]
async fn a_group_rests_without_a_dead_follower_and_feeds_it_when_it_returns() {
    let cluster = resting().await;
    cluster.crash(2).await;
    cluster.write(0, FIRST, "b").await;
    sleep(3 * SECOND).await;
    assert!(is_silent(&cluster).await);
    cluster.boot(2).await;
    cluster.catches_up(2, 0, FIRST).await;
    assert_eq!(*cluster.0[0].leadership.lock(), [Some(6)]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_with_a_full_disk_catches_up_when_there_is_room() {
    let cluster = resting().await;
    cluster.0[2].host().set_disk_full(true);
    cluster.write(0, FIRST, "b").await;
    sleep(10 * SECOND).await;
    assert_eq!(cluster.0[2].words(FIRST).unwrap().len(), 1);
    cluster.0[2].host().set_disk_full(false);
    cluster.catches_up(2, 0, FIRST).await;
}

#[tokio::test(start_paused = true)]
async fn a_resting_group_finds_the_follower_that_missed_its_split() {
    let cluster = resting().await;
    cluster.crash(2).await;
    cluster.write(0, FIRST, "split").await;
    cluster.leader(CHILD, &[0]).await;
    cluster.write(0, CHILD, "a").await;
    cluster.outrun(FIRST).await;
    sleep(15 * SECOND).await;
    cluster.boot(2).await;
    cluster.catches_up(2, 0, FIRST).await;
    assert_eq!(cluster.0[2].words(CHILD), None);
    sleep(15 * SECOND).await;
    cluster.catches_up(2, 0, CHILD).await;
}
