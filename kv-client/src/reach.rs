//! The regions that a transaction has been to, and telling them all something.

use copra_proto::metadata::KeyRange;
use futures::{StreamExt, TryStreamExt, stream};

use crate::router::{KvCall, beyond};
use crate::snapshot::PARALLEL_REGIONS;
use crate::waiting::Caller;
use crate::{KvClient, Result};

/// Ascending, disjoint ranges. They are whole regions as they were when called, so there are never
/// more of them than regions, however many keys there are.
#[derive(Clone, Default)]
pub(crate) struct Reach(Vec<KeyRange>);

impl Reach {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps the ranges that reach beyond `range` whole.
    pub fn remove_within(&mut self, range: &KeyRange) {
        self.0.retain(|known| !range.covers(known));
    }

    pub fn add(&mut self, range: &KeyRange) {
        let first = self.0.partition_point(|known| !known.ends_after(&range.start));
        let count = self.0[first..].partition_point(|known| range.ends_after(&known.start));
        let mut joined = range.clone();
        if let Some(last) = self.0[first..first + count].last() {
            joined.start = joined.start.min(self.0[first].start.clone());
            if !joined.end.is_empty() && last.ends_after(&joined.end) {
                joined.end = last.end.clone();
            }
        }
        self.0.splice(first..first + count, [joined]);
    }
}

impl KvClient {
    /// Sends `call` to each region that overlaps `range`, in key order.
    pub(crate) async fn each_region<C: KvCall>(
        &self,
        range: KeyRange,
        call: C,
    ) -> Result<Vec<C::Reply>> {
        let mut caller = Caller::reader(self);
        let (mut rest, mut replies) = (Some(range).filter(|range| !range.is_empty()), Vec::new());
        while let Some(range) = rest {
            let (route, reply) = caller.call(&range.start, |_, _| call.clone()).await?;
            replies.push(reply);
            rest = beyond(range, &route.region.range);
        }
        Ok(replies)
    }

    /// Sends `call` to every region in reach, and stops at the first failure.
    pub(crate) async fn ask_all(&self, reach: &Reach, call: impl KvCall) -> Result<()> {
        let pieces = self.router().cut(&reach.0).await?.into_iter();
        let calls: Vec<_> = pieces.map(|piece| self.each_region(piece, call.clone())).collect();
        stream::iter(calls).buffer_unordered(PARALLEL_REGIONS).try_collect::<Vec<_>>().await?;
        Ok(())
    }

    /// Sends `call` to every region in reach, as far as it can.
    pub(crate) async fn tell_all(&self, reach: &Reach, call: impl KvCall) {
        let pieces = self.router().cut(&reach.0).await.unwrap_or_default().into_iter();
        let calls: Vec<_> = pieces.map(|piece| self.each_region(piece, call.clone())).collect();
        let mut outcomes = stream::iter(calls).buffer_unordered(PARALLEL_REGIONS);
        while let Some(outcome) = outcomes.next().await {
            if let Err(error) = outcome {
                tracing::debug!("locks are left for others to clear: {error}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_ranges_are_joined() {
        let mut reach = Reach::default();
        for (start, end) in [("m", "p"), ("a", "c"), ("c", "d"), ("x", ""), ("n", "y"), ("a", "b")]
        {
            reach.add(&KeyRange::new(start, end));
        }
        let expected = [("a", "c"), ("c", "d"), ("m", "")].map(|(a, b)| KeyRange::new(a, b));
        assert_eq!(reach.0, expected);
    }
}
