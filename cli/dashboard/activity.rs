//! Rates and latency over the last hour.
//!
//! The history holds running totals, so the activity between any two samples is their difference.
//! A long period skips samples and so loses no statement, and its quantiles are not averages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use copra_proto::latency::{BOUNDS_MICROS, Latencies};
use copra_sql_node::observe::{Observer, Totals};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::{Account, Dashboard};

const SAMPLE_SECONDS: u64 = 2;
const MAX_INTERVALS: usize = 3600 / SAMPLE_SECONDS as usize;
const MAX_POINTS: usize = 150;

#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Sample>>);

struct Sample {
    number: usize,
    taken: Instant,
    reads: u64,
    writes: u64,
    errors: u64,
    latency: Latencies,
}

/// The time up to `at_ms`. Rates are per second, and an idle time has no quantiles.
#[derive(Debug, Serialize)]
struct Point {
    at_ms: i64,
    reads: f64,
    writes: f64,
    others: f64,
    errors: f64,
    p50_micros: Option<f64>,
    p95_micros: Option<f64>,
    p99_micros: Option<f64>,
}

pub(super) async fn series(
    State(dashboard): State<Arc<Dashboard>>,
    Extension(inspector): Account,
    Path(seconds): Path<u32>,
) -> Json<Value> {
    let intervals = seconds as usize / SAMPLE_SECONDS as usize;
    let samples = dashboard.history.0.lock().await;
    let statistics = inspector.statistics();
    Json(json!({
        "sessions": statistics.open_connections,
        "uptime_seconds": statistics.uptime.as_secs(),
        "points": points(&samples, intervals),
    }))
}

impl History {
    /// Never returns.
    pub async fn follow(&self, observer: &Observer) {
        for number in 0.. {
            let mut samples = self.0.lock().await;
            if samples.len() > MAX_INTERVALS {
                samples.pop_front();
            }
            samples.push_back(Sample::of(number, &observer.totals()));
            drop(samples);
            sleep(Duration::from_secs(SAMPLE_SECONDS)).await;
        }
    }
}

impl Sample {
    fn of(number: usize, totals: &Totals) -> Self {
        let count = |kinds: &[&str]| -> u64 {
            let wanted = totals.kinds.iter().filter(|of| kinds.contains(&of.kind));
            wanted.map(|of| of.latency.count()).sum()
        };
        Self {
            number,
            taken: Instant::now(),
            reads: count(&["select"]),
            writes: count(&["insert", "update", "delete"]),
            errors: totals.kinds.iter().map(|of| of.errors).sum(),
            latency: totals.latency(),
        }
    }

    fn since(&self, earlier: &Self, now_ms: i64) -> Point {
        let buckets = self.latency.buckets.iter().zip(earlier.latency.buckets);
        let buckets: Vec<u64> = buckets.map(|(now, then)| now - then).collect();
        let (reads, writes) = (self.reads - earlier.reads, self.writes - earlier.writes);
        let rate = |count: u64| count as f64 / (self.taken - earlier.taken).as_secs_f64();
        Point {
            at_ms: now_ms - self.taken.elapsed().as_millis() as i64,
            reads: rate(reads),
            writes: rate(writes),
            others: rate(buckets.iter().sum::<u64>() - reads - writes),
            errors: rate(self.errors - earlier.errors),
            p50_micros: quantile(&buckets, 0.5),
            p95_micros: quantile(&buckets, 0.95),
            p99_micros: quantile(&buckets, 0.99),
        }
    }
}

fn points(samples: &VecDeque<Sample>, intervals: usize) -> Vec<Point> {
    let recent = samples.range(samples.len().saturating_sub(intervals + 1)..);
    let stride = recent.len().saturating_sub(1).div_ceil(MAX_POINTS).max(1);
    let newest = samples.back().map(|sample| sample.number);
    // Going by number keeps a point the same from one request to the next.
    let kept: Vec<_> =
        recent.filter(|at| at.number.is_multiple_of(stride) || Some(at.number) == newest).collect();
    let now_ms = jiff::Timestamp::now().as_millisecond();
    kept.windows(2).map(|pair| pair[1].since(pair[0], now_ms)).collect()
}

/// Takes a bucket's times to be spread evenly, and those past the last bound to be at it.
fn quantile(buckets: &[u64], fraction: f64) -> Option<f64> {
    let mut rank = buckets.iter().sum::<u64>() as f64 * fraction;
    let mut low = 0.0;
    for (bucket, &count) in buckets.iter().enumerate() {
        let high = BOUNDS_MICROS.get(bucket).map_or(low, |&bound| bound as f64);
        if count > 0 && rank <= count as f64 {
            return Some((low + (high - low) * rank / count as f64).round());
        }
        (rank, low) = (rank - count as f64, high);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_interpolated_within_its_bucket() {
        let mut buckets = Latencies::default().buckets;
        assert_eq!(quantile(&buckets, 0.5), None);
        // 80 took from 50 to 100 µs, and 20 over a minute.
        (buckets[2], buckets[BOUNDS_MICROS.len()]) = (80, 20);
        assert_eq!((quantile(&buckets, 0.4), quantile(&buckets, 0.99)), (Some(75.0), Some(60e6)));
    }

    #[test]
    fn a_long_period_has_fewer_points_and_the_same_rate() {
        let start = Instant::now();
        let sample = |number: usize| {
            let (reads, mut latency) = (10 * number as u64, Latencies::default());
            latency.buckets[0] = reads;
            let taken = start + Duration::from_secs(SAMPLE_SECONDS * number as u64);
            Sample { number, taken, reads, writes: 0, errors: 0, latency }
        };
        let samples = (7..=7 + MAX_INTERVALS).map(sample).collect();
        for (intervals, expected) in [(0, 0), (30, 30), (MAX_INTERVALS, 150), (1 << 30, 150)] {
            let points = points(&samples, intervals);
            assert_eq!(points.len(), expected);
            assert!(points.iter().all(|point| (point.reads, point.others) == (5.0, 0.0)));
        }
    }
}
