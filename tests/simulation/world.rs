//! What the simulated processes share: one source of randomness, the weather, and the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::Instant;

use super::process::Process;

/// How badly the network and the disks behave.
#[derive(Default)]
pub struct Weather {
    /// The share of messages that are lost. As many are repeated, and as many come very late.
    pub loss: f64,
    /// The share of disk jobs that stall.
    pub stalls: f64,
    /// Links that carry nothing, by sender and receiver.
    pub cuts: BTreeSet<(String, String)>,
}

pub struct World {
    random: Mutex<ChaCha8Rng>,
    start: Instant,
    pub weather: Mutex<Weather>,
    /// The latest process at each address.
    pub processes: Mutex<BTreeMap<String, Arc<Process>>>,
    /// The faults so far.
    pub events: Mutex<Vec<String>>,
    /// How often things happened that a run is meant to exercise.
    pub counts: Mutex<BTreeMap<&'static str, usize>>,
    /// The highest that any KV node has been told.
    pub safe_point: AtomicU64,
    /// The highest that any client has seen published.
    pub catalog_version: AtomicU64,
    pub failure: Mutex<Option<String>>,
    /// No node is asked for a flush that the test has not asked for.
    pub is_scripted: AtomicBool,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self {
            random: Mutex::new(ChaCha8Rng::seed_from_u64(seed)),
            start: Instant::now(),
            weather: Mutex::default(),
            processes: Mutex::default(),
            events: Mutex::default(),
            counts: Mutex::default(),
            safe_point: AtomicU64::default(),
            catalog_version: AtomicU64::default(),
            failure: Mutex::default(),
            is_scripted: AtomicBool::new(false),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        self.random.lock().random_range(range)
    }

    pub fn choose<T: Copy>(&self, options: &[T]) -> T {
        options[self.pick(0..options.len() as u64) as usize]
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.random.lock().random_bool(probability)
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.pick(range))
    }

    /// A generator of its own for one actor.
    pub fn fork_random(&self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.pick(0..u64::MAX))
    }

    pub fn disk_delay(&self) -> Duration {
        let stalls = self.weather.lock().stalls;
        self.millis(if self.chance(stalls) { 20..600 } else { 0..4 })
    }

    pub fn is_cut(&self, from: &str, to: &str) -> bool {
        let cuts = &self.weather.lock().cuts;
        !cuts.is_empty() && cuts.contains(&(from.to_owned(), to.to_owned()))
    }

    /// Whether one of the network's mishaps befalls a message.
    pub fn mishap(&self) -> bool {
        let loss = self.weather.lock().loss;
        self.chance(loss)
    }

    /// The process that is running at `addr`.
    pub fn process(&self, addr: &str) -> Option<Arc<Process>> {
        self.processes.lock().get(addr).filter(|process| !process.is_dead()).cloned()
    }

    pub fn note(&self, event: Arguments) {
        tracing::info!("{event}");
        self.events.lock().push(format!("{:>8.3?} {event}", self.elapsed()));
    }

    pub fn count(&self, what: &'static str) {
        *self.counts.lock().entry(what).or_default() += 1;
    }

    /// Fails the run. The first cause is kept.
    pub fn fail(&self, cause: String) {
        self.note(format_args!("FAILURE: {cause}"));
        self.failure.lock().get_or_insert(cause);
    }
}
