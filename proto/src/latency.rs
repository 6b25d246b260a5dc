//! Counts of how long something took, cheap enough for every statement and every sync.

use std::iter::Sum;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The longest time that each bucket takes. One more bucket takes the rest.
pub const BOUNDS_MICROS: [u64; 20] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];
const BUCKETS: usize = BOUNDS_MICROS.len() + 1;

/// Written by any thread without a lock.
#[derive(Debug, Default)]
pub struct LatencyRecorder {
    buckets: [AtomicU64; BUCKETS],
    sum_micros: AtomicU64,
}

/// What a [`LatencyRecorder`] has seen. Each time is in one bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    pub buckets: [u64; BUCKETS],
    pub sum_micros: u64,
}

impl LatencyRecorder {
    pub fn record(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        let bucket = BOUNDS_MICROS.partition_point(|&bound| bound < micros);
        self.buckets[bucket].fetch_add(1, Ordering::Relaxed);
        self.sum_micros.fetch_add(micros, Ordering::Relaxed);
    }

    pub fn read(&self) -> Latencies {
        Latencies {
            buckets: self.buckets.each_ref().map(|bucket| bucket.load(Ordering::Relaxed)),
            sum_micros: self.sum_micros.load(Ordering::Relaxed),
        }
    }
}

impl Latencies {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl Sum for Latencies {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |total, part| Self {
            buckets: std::array::from_fn(|bucket| total.buckets[bucket] + part.buckets[bucket]),
            sum_micros: total.sum_micros + part.sum_micros,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        let recorder = LatencyRecorder::default();
        for micros in [0, 25, 26, 60_000_000, 60_000_001] {
            recorder.record(Duration::from_micros(micros));
        }
        let seen = recorder.read();
        assert_eq!((&seen.buckets[..3], &seen.buckets[19..]), (&[2, 1, 0][..], &[1, 1][..]));
        assert_eq!((seen.count(), seen.sum_micros), (5, 120_000_052));
    }
}
