//! A disk that is known to be full, and one that turns out to be halfway through a file.

use copra_kv_client::KvError;
use copra_proto::kv::SchemaVersion;
use futures::FutureExt;
use tokio::time::sleep;

use super::large::spill;
use super::replicated::Trio;
use super::*;

/// Every piece of background work is tried again within this.
const A_WHILE: Duration = Duration::from_secs(8);

impl World {
    /// Runs `work` on a disk that is full for a while.
    async fn while_full<T>(&self, work: impl Future<Output = T>) -> T {
        self.files.fill_up_at(Some(100));
        let make_room = async {
            sleep(A_WHILE).await;
            assert!(leaks_no_file(&self.node, &self.files));
            self.files.fill_up_at(None);
            sleep(A_WHILE).await;
        };
        let (outcome, ()) = tokio::join!(work, make_room);
        assert_eq!(self.node.failed().now_or_never(), None);
        assert!(leaks_no_file(&self.node, &self.files));
        outcome
    }
}

#[tokio::test(start_paused = true)]
async fn writes_are_refused_under_the_reserve_and_resume_above_it() {
    let world = World::new().await;
    let start_ts = world.now().await;
    let schemas = vec![SchemaVersion { table: TABLE, version: 1 }];
    let write = Prewrite { one_phase: true, schemas, ..prewrite(start_ts, "a", &[("a", "1")]) };
    world.files.report_free_bytes(Some(world.config.disk_reserve_bytes - 1));
    sleep(A_WHILE).await;
    let refusal = world.send("a", write.clone()).await.unwrap_err();
    assert!(matches!(&refusal, Reason::Failed(why) if why.ends_with("is full")), "{refusal:?}");
    world.files.report_free_bytes(Some(world.config.disk_reserve_bytes));
    sleep(A_WHILE).await;
    world.send("a", write).await.unwrap();
    assert_eq!(world.contents().await, "a=1");
}

#[tokio::test(start_paused = true)]
async fn a_flush_and_a_compaction_that_run_out_of_space_are_done_later() {
    let mut world = World::new().await;
    world.write(&[("a", "1")]).await;
    let refused = world.while_full(world.client.flush(KeyRange::all(), false)).await;
    assert!(matches!(refused, Err(KvError::Failed(_))), "{refused:?}");
    for name in ["b", "c", "d", "e"] {
        world.write(&[(name, "1")]).await;
        world.flush_only().await;
    }
    let count_later = async {
        sleep(A_WHILE / 2).await;
        runs_of(&world.node, "a").len()
    };
    assert_eq!(world.while_full(count_later).await, 4);
    assert_eq!(runs_of(&world.node, "a").len(), 1);
    world.crash().await;
    assert_eq!(world.contents().await, "a=1 b=1 c=1 d=1 e=1");
}

#[tokio::test(start_paused = true)]
async fn a_large_transaction_undoes_and_commits_on_a_full_disk() {
    let mut world = World::new().await;
    let mut txn = world.begin_large();
    spill(&mut txn, &[("a", "1")]).await;
    let savepoint = txn.savepoint();
    spill(&mut txn, &[("b", "undone")]).await;
    world.flush_only().await;
    txn.rollback_to(savepoint);
    txn.release(savepoint);
    world.while_full(spill(&mut txn, &[("c", "1")])).await;

    let commit = async {
        txn.commit().await.unwrap();
        assert_eq!(world.contents().await, "a=1 c=1");
        assert!(world.node.replicas.all()[0].owes_flush());
    };
    world.while_full(commit).await;
    assert!(!world.node.replicas.all()[0].owes_flush());
    world.crash().await;
    assert_eq!(world.contents().await, "a=1 c=1");
}

#[tokio::test(start_paused = true)]
async fn a_follower_applies_a_split_once_it_has_room() {
    let trio = Trio::new().await;
    trio.lead("a", 0).await;
    let (node, files) = (&trio.nodes[2], &trio.machines.files[2]);
    files.fill_up_at(Some(100));
    trio.write("z", "1").await;
    trio.client.split(vec![key("m")]).await.unwrap();
    sleep(A_WHILE).await;
    assert_eq!((node.replicas.all().len(), files.list().unwrap()), (1, vec![]));
    files.fill_up_at(None);
    sleep(A_WHILE).await;
    assert_eq!((node.replicas.all().len(), node.failed().now_or_never()), (2, None));
    trio.lead("z", 2).await;
    assert_eq!(trio.get("z").await, Some("1".into()));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_runs_out_of_space_leaves_nothing_and_is_sent_again() {
    let mut trio = Trio::new().await;
    trio.lead("a", 0).await;
    trio.stop(2).await;
    for name in ["a", "b", "c"] {
        trio.write(name, "1").await;
    }
    trio.client.flush(KeyRange::all(), false).await.unwrap();
    sleep(A_WHILE).await;
    trio.machines.files[2].fill_up_at(Some(100));
    trio.nodes[2] = trio.machines.start(2).await;
    sleep(A_WHILE).await;
    let (node, files) = (&trio.nodes[2], &trio.machines.files[2]);
    assert_eq!((files.list().unwrap(), node.failed().now_or_never()), (vec![], None));
    files.fill_up_at(None);
    sleep(A_WHILE).await;
    // Each failed try used up a file's id.
    assert!(runs_of(node, "a")[0] > FileId(1) && leaks_no_file(node, files));
    trio.lead("a", 2).await;
    assert_eq!(trio.get("c").await, Some("1".into()));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_apply_an_entry_lets_another_lead() {
    let trio = Trio::new().await;
    trio.lead("a", 0).await;
    let mut txn = trio.client.begin();
    txn.set_spill_bytes(0);
    spill(&mut txn, &[("a", "1")]).await;
    let savepoint = txn.savepoint();
    spill(&mut txn, &[("b", "undone")]).await;
    trio.machines.files[0].fill_up_at(Some(100));
    txn.rollback_to(savepoint);
    txn.release(savepoint);
    txn.commit().await.unwrap();
    assert_eq!([trio.get("a").await, trio.get("b").await], [Some("1".into()), None]);
}
