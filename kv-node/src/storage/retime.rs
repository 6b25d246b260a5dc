//! Parts seen at other timestamps than they were written with. No data is copied.
//!
//! A large transaction writes into a side store of its own, with its steps 1, 2, 3… for commit
//! timestamps. Its commit shifts those parts to timestamps that it has reserved, and until then
//! its own reads see them shifted above everything that is committed.

use std::sync::Arc;

use copra_proto::ids::Timestamp;

use super::page::{PageInfo, Summary};
use super::part::{Body, Part};
use super::view::{Layers, View};

/// No clock reaches this.
const OWN_WRITES: Timestamp = Timestamp(1 << 63);

/// Each keeps the order of timestamps, so a part stays sorted.
#[derive(Clone, Copy)]
pub(super) enum Retime {
    /// The transaction has committed, and this is added to its steps.
    Committed(Timestamp),
    /// A transaction's steps, for itself.
    Own,
    /// What was committed after this is out of the reader's sight.
    Until(Timestamp),
}

impl Retime {
    #[inline]
    pub fn apply(self, ts: Timestamp) -> Timestamp {
        match self {
            Self::Committed(base) => Timestamp(ts.0.saturating_add(base.0)),
            Self::Own => Timestamp(ts.0.saturating_add(OWN_WRITES.0)),
            Self::Until(last) if ts > last => Timestamp::MAX,
            Self::Until(_) => ts,
        }
    }

    pub fn part(self, part: Arc<Part>) -> Arc<Part> {
        let pages = part.pages.iter().map(|page| {
            let summary = Summary {
                min_ts: self.apply(page.summary.min_ts),
                max_ts: self.apply(page.summary.max_ts),
                hidden_from: page.summary.hidden_from.map(|ts| self.apply(ts)),
                ..page.summary
            };
            PageInfo { summary, ..page.clone() }
        });
        let (pages, resources) = (pages.collect(), part.resources.clone());
        Arc::new(Part::new(resources.next_part_id(), pages, Body::Retimed(part, self), resources))
    }
}

impl View {
    /// This view as of `ts`, under the steps of `side` up to `step`, and the timestamp to read that
    /// at. The versions from `side` have commit timestamps of 2^63 or more.
    pub fn with_own(&self, ts: Timestamp, side: &View, step: Timestamp) -> (View, Timestamp) {
        let as_of_ts = |part: &Arc<Part>| {
            let changes_later = part.summary.max_ts > ts
                || part.pages.iter().any(|page| page.summary.hidden_from > Some(ts));
            part.summary.matters_at(ts).then(|| match changes_later {
                true => Retime::Until(ts).part(part.clone()),
                false => part.clone(),
            })
        };
        let Layers { recent, frozen, chunks, runs, resources, .. } = &*self.layers;
        // The map of recent writes cannot be retimed, and a read of the newest has no need to.
        let (watermark, sealed) = match ts {
            Timestamp::MAX => (self.watermark, None),
            _ => (0, recent.chunk(self.watermark, resources)),
        };
        let committed = frozen.iter().chain(chunks).chain(&sealed).filter_map(as_of_ts);

        let own = &*side.layers;
        let own_recent = own.recent.chunk(side.watermark, resources);
        let own = own.runs.iter().rev().chain(&own.frozen).chain(&own.chunks).chain(&own_recent);
        let own = own.filter(|part| part.summary.matters_at(step));

        let newest = Retime::Own.apply(step);
        let layers = Layers {
            bounds: self.bounds().clone(),
            recent: recent.clone(),
            chunks: committed.chain(own.map(|part| Retime::Own.part(part.clone()))).collect(),
            frozen: Vec::new(),
            runs: runs.iter().filter_map(as_of_ts).collect(),
            newest,
            rows_folded: Arc::default(),
            resources: resources.clone(),
        };
        (View { layers: Arc::new(layers), watermark }, newest)
    }
}
