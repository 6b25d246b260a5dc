//! The answer to one scrape. Every value is read from its role at that moment.

use std::fmt::{self, Debug};

use copra_proto::latency::{BOUNDS_MICROS, Latencies};
use prometheus_client::encoding::{
    EncodeCounterValue, EncodeGaugeValue, EncodeMetric, MetricEncoder, NoLabelSet, text,
};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};

#[derive(Default)]
pub struct Page(Registry);

impl Page {
    pub fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    pub fn gauge<N>(&mut self, name: &str, help: &str, value: N)
    where
        N: EncodeGaugeValue + Debug + Send + Sync + 'static,
    {
        self.add(name, help, ConstGauge::new(value));
    }

    /// The name gains `_total`.
    pub fn counter<N>(&mut self, name: &str, help: &str, value: N)
    where
        N: EncodeCounterValue + Debug + Send + Sync + 'static,
    {
        self.add(name, help, ConstCounter::new(value));
    }

    pub fn histogram(&mut self, name: &str, help: &str, latencies: Latencies) {
        self.add(name, help, Histogram(latencies));
    }

    /// A series for each value of `label`. The values are not escaped, so they are never a user's.
    pub fn family<M: Metric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        series: impl IntoIterator<Item = (impl ToString, M)>,
    ) {
        let series = series.into_iter().map(|(value, metric)| (value.to_string(), metric));
        self.add(name, help, Family { label, series: series.collect() });
    }

    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut body = String::new();
        text::encode(&mut body, &self.0)?;
        Ok(body)
    }
}

/// Unlike the library's, it keeps its order and takes values that were counted elsewhere.
#[derive(Debug)]
struct Family<M> {
    label: &'static str,
    series: Vec<(String, M)>,
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Family<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (value, metric) in &self.series {
            metric.encode(encoder.encode_family(&[(self.label, value.as_str())])?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

/// In seconds.
#[derive(Debug)]
pub struct Histogram(pub Latencies);

impl TypedMetric for Histogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let seconds = |micros: u64| micros as f64 / 1e6;
        // The library writes this last bound as `+Inf`.
        let bounds = BOUNDS_MICROS.map(seconds).into_iter().chain([f64::MAX]);
        let buckets: Vec<_> = bounds.zip(self.0.buckets).collect();
        let sum = seconds(self.0.sum_micros);
        encoder.encode_histogram::<NoLabelSet>(sum, self.0.count(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
