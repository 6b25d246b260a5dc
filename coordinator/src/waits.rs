//! The graph of transactions that wait for each other's locks, kept free of cycles.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use copra_proto::ids::Timestamp;
use tokio::time::Instant;

/// An edge that is not reported again ends after this.
const EDGE_LIFETIME: Duration = Duration::from_secs(1);

/// For each waiter, the holders that it waits for and when each edge ends.
#[derive(Default)]
pub(crate) struct WaitGraph(BTreeMap<Timestamp, BTreeMap<Timestamp, Instant>>);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Deadlock;

impl WaitGraph {
    /// Adds an edge. If that would close a cycle, the waiter is the victim and stops waiting.
    pub fn add(
        &mut self,
        now: Instant,
        waiter: Timestamp,
        holder: Timestamp,
    ) -> Result<(), Deadlock> {
        if self.leads_to(now, holder, waiter) {
            self.remove(waiter);
            return Err(Deadlock);
        }
        if waiter != holder {
            self.0.entry(waiter).or_default().insert(holder, now + EDGE_LIFETIME);
        }
        Ok(())
    }

    pub fn remove(&mut self, waiter: Timestamp) {
        self.0.remove(&waiter);
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, edges| {
            edges.retain(|_, end| now < *end);
            !edges.is_empty()
        });
    }

    fn leads_to(&self, now: Instant, from: Timestamp, to: Timestamp) -> bool {
        let (mut seen, mut frontier) = (BTreeSet::from([from]), vec![from]);
        while let Some(waiter) = frontier.pop() {
            for (holder, end) in self.0.get(&waiter).into_iter().flatten() {
                if now < *end && seen.insert(*holder) {
                    if *holder == to {
                        return true;
                    }
                    frontier.push(*holder);
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_edge_that_closes_a_cycle_is_a_deadlock() {
        let (now, mut graph) = (Instant::now(), WaitGraph::default());
        let mut add = |waiter, holder| graph.add(now, Timestamp(waiter), Timestamp(holder));
        for (waiter, holder) in [(1, 2), (1, 3), (2, 4), (3, 4), (4, 5), (1, 2)] {
            assert_eq!(add(waiter, holder), Ok(()));
        }
        assert_eq!(add(4, 1), Err(Deadlock));
        // The victim no longer waits for 5, so there is no second one.
        assert_eq!(add(5, 1), Ok(()));
    }

    #[test]
    fn an_edge_that_is_not_renewed_ends() {
        let (now, mut graph) = (Instant::now(), WaitGraph::default());
        assert_eq!(graph.add(now, Timestamp(1), Timestamp(2)), Ok(()));
        assert_eq!(graph.add(now + EDGE_LIFETIME, Timestamp(2), Timestamp(1)), Ok(()));
        graph.expire(now + EDGE_LIFETIME);
        assert!(graph.0.keys().eq([&Timestamp(2)]));
    }
}
