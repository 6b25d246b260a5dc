//! Runs that are damaged or missing.

use copra_kv_client::{KvError, Vacuum};
use tokio::time::sleep;

use super::replicated::Trio;
use super::*;

/// Inside the first page's keys.
const EARLY_BYTE: usize = 20;

type Damage = fn(&MemoryFiles, FileId);

fn remove(files: &MemoryFiles, file: FileId) {
    files.remove(file).unwrap();
}

fn flip_a_bit(files: &MemoryFiles, file: FileId) {
    files.flip_bit(file, EARLY_BYTE).unwrap();
}

/// Which includes the index.
fn flip_every_byte(files: &MemoryFiles, file: FileId) {
    let mut offset = 0;
    while files.flip_bit(file, offset).is_ok() {
        offset += 1;
    }
}

fn damaged_replicas(node: &KvNode) -> usize {
    node.replicas.all().iter().filter(|replica| replica.is_damaged()).count()
}

/// Every node has a run with `a` in one region, and one with `z` in another. Node 0 leads both.
async fn flushed_trio() -> Trio {
    let trio = Trio::new().await;
    trio.client.split(vec![key("m")]).await.unwrap();
    for name in ["a", "z"] {
        trio.write(name, "1").await;
        trio.lead(name, 0).await;
    }
    trio.client.vacuum(KeyRange::all(), Vacuum::Plain).await.unwrap();
    trio
}

async fn assert_rebuilt(trio: &Trio, number: usize, damaged: FileId) {
    let (node, files) = (&trio.nodes[number], &trio.machines.files[number]);
    assert!(damaged_replicas(node) == 0 && leaks_no_file(node, files));
    assert!(matches!(runs_of(node, "a")[..], [run] if run != damaged));
    trio.lead("a", number).await;
    assert_eq!(trio.get("a").await, Some("1".into()));
}

#[tokio::test(start_paused = true)]
async fn a_node_starts_without_a_run_and_only_that_replica_is_rebuilt() {
    for damage in [remove, flip_every_byte] {
        let mut trio = flushed_trio().await;
        let (lost, sound) = (runs_of(&trio.nodes[2], "a")[0], runs_of(&trio.nodes[2], "z"));
        trio.stop(2).await;
        damage(&trio.machines.files[2], lost);
        trio.nodes[2] = trio.machines.start(2).await;
        assert_eq!(damaged_replicas(&trio.nodes[2]), 1);
        sleep(Duration::from_secs(20)).await;
        assert_eq!(runs_of(&trio.nodes[2], "z"), sound);
        assert_rebuilt(&trio, 2, lost).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_scrub_finds_damage_on_followers_that_nobody_reads() {
    let trio = flushed_trio().await;
    let damaged = [1, 2].map(|number| (number, runs_of(&trio.nodes[number], "a")[0]));
    damaged.iter().for_each(|(number, file)| flip_a_bit(&trio.machines.files[*number], *file));
    sleep(Duration::from_secs(20)).await;
    assert_eq!(trio.nodes.iter().map(damaged_replicas).sum::<usize>(), 0);
    sleep(Duration::from_secs(70)).await;
    for (number, file) in damaged {
        assert_rebuilt(&trio, number, file).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_replica_is_not_given_up_for_others_that_only_seem_sound() {
    let mut trio = flushed_trio().await;
    let runs = [0, 1, 2].map(|number| runs_of(&trio.nodes[number], "a")[0]);
    trio.stop(2).await;
    for (number, damage) in [flip_a_bit, flip_a_bit, remove].into_iter().enumerate() {
        damage(&trio.machines.files[number], runs[number]);
    }
    trio.nodes[2] = trio.machines.start(2).await;
    sleep(Duration::from_secs(20)).await;
    assert_eq!(trio.nodes.iter().map(damaged_replicas).collect::<Vec<_>>(), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn with_one_replica_only_what_needs_the_run_fails() {
    let faults: [(Damage, _); 3] = [
        (remove, "is missing"),
        (flip_a_bit, "wrong checksum"),
        (flip_every_byte, "wrong checksum"),
    ];
    for (damage, cause) in faults {
        let mut world = World::new().await;
        world.append(&["a"], 1).await;
        world.flush_only().await;
        let lost = runs_of(&world.node, "a")[0];
        // It can be folded only on to the row that is lost.
        world.append(&["a"], 2).await;
        damage(&world.files, lost);
        world.crash().await;

        for number in 0..8 {
            world.write(&[(&format!("k{number}"), "1")]).await;
            world.flush_only().await;
            sleep(Duration::from_secs(6)).await;
        }
        assert!(runs_of(&world.node, "a").len() <= 4, "the sound runs were not compacted");
        world.split(&["b"]).await;
        world.crash().await;
        assert_eq!(world.client.get_latest(&[key("k0")]).await.unwrap(), [Some("1".into())]);

        let snapshot = world.client.snapshot().await.unwrap();
        let by_key = snapshot.get(&[key("a")]).await.map(drop);
        let by_range = snapshot.scan(KeyRange::all(), usize::MAX).await.map(drop);
        for outcome in [by_key, by_range] {
            let Err(KvError::Failed(message)) = outcome else { panic!("{outcome:?}") };
            let names = [&lost.to_string(), cause, "is damaged"];
            assert!(names.iter().all(|name| message.contains(name)), "{message}");
        }

        drop(snapshot);
        world.client.drop_range(KeyRange::prefixed(&key(""))).await.unwrap();
        sleep(Duration::from_secs(120)).await;
        assert_eq!((damaged_replicas(&world.node), world.files.list().unwrap()), (0, vec![]));
    }
}
