//! Work that is held back because nobody waits for it.

use super::*;

const STEP: Duration = Duration::from_millis(1);

/// Writes on node 0 as transactions do, a step apart. Gives the longest wait for an answer.
async fn keep_busy(cluster: &Cluster, writes: usize) -> Duration {
    let (group, mut longest) = (cluster.0[0].group(FIRST), Duration::ZERO);
    for number in 0..writes {
        let (started, term) = (Instant::now(), group.leading_term().unwrap());
        group.propose_guarded(term, number.to_string().into()).await.unwrap();
        longest = longest.max(started.elapsed());
        sleep(STEP).await;
    }
    longest
}

fn answers(cluster: &Cluster) -> Vec<u64> {
    cluster.0[1..].iter().map(|node| node.messages_sent.swap(0, SeqCst)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_busy_leader_troubles_only_a_majority_with_each_entry() {
    for voters in [3, 5] {
        let cluster = Cluster::start(voters, voters).await;
        keep_busy(&cluster, 10).await;
        answers(&cluster);
        assert_eq!(keep_busy(&cluster, 100).await, Duration::ZERO);
        let mut answers = answers(&cluster);
        answers.sort();
        let (spares, needed) = answers.split_at(voters / 2);
        assert!(spares.iter().all(|count| (5..20).contains(count)), "{answers:?}");
        assert!(needed.iter().all(|count| *count >= 100), "{answers:?}");
        for follower in 1..voters {
            cluster.catches_up(follower, 0, FIRST).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_spare_stands_in_for_a_stalled_follower_within_a_lull() {
    let (cluster, lull) = (Cluster::start(3, 3).await, Tuning::default().lull());
    keep_busy(&cluster, 20).await;
    let answers = answers(&cluster);
    let needed = if answers[0] > answers[1] { 1 } else { 2 };
    cluster.0[needed].disk.set_closed(true);
    let delay = keep_busy(&cluster, 1).await;
    assert!(Duration::ZERO < delay && delay <= lull + STEP, "{delay:?}");
    assert_eq!(keep_busy(&cluster, 20).await, Duration::ZERO);

    // With no majority nothing is answered, held back or not.
    cluster.0[3 - needed].disk.set_closed(true);
    assert!(timeout(SECOND / 2, keep_busy(&cluster, 1)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_spare_counts_as_keeping_up_however_many_entries_it_is_spared() {
    let cluster = Cluster::start(3, 3).await;
    keep_busy(&cluster, 3).await;
    let (group, term) = (cluster.0[0].group(FIRST), cluster.0[0].group(FIRST).leading_term());
    try_join_all((0..500).map(|_| group.propose_guarded(term.unwrap(), "a".into()))).await.unwrap();
    let status = group.status().await.unwrap();
    assert!(status.matched.iter().any(|(_, matched)| matched + 500 <= status.committed));
    assert!((1..3).all(|node| status.keeps_up(peer(FIRST, node, Voter).id)), "{status:?}");
}

#[tokio::test(start_paused = true)]
async fn a_deferred_proposal_goes_with_the_next_one_or_when_hurried_or_after_a_lull() {
    let cluster = Cluster::start(3, 3).await;
    let group = cluster.0[0].group(FIRST);
    let defer = || Box::pin(group.propose_deferred(group.leading_term().unwrap(), "late".into()));

    let mut deferred = defer();
    assert!(timeout(2 * STEP, &mut deferred).await.is_err());
    assert_eq!(cluster.write(0, FIRST, "next").await, 2);
    assert_eq!(deferred.now_or_never(), Some(Ok(1)));

    let deferred = defer();
    group.hurry();
    assert_eq!(timeout(STEP, deferred).await, Ok(Ok(3)));
    assert_eq!(timeout(Tuning::default().lull() + STEP, defer()).await, Ok(Ok(4)));
}
