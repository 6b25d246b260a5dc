//! Counts the entries that were handed to apply tasks and are not applied yet. A follower's only way
//! to bound them is to take no more, after which its leader keeps them in the log or sends a snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A single group may have one part in this of the node's limit.
const GROUP_SHARE: u64 = 4;

/// The bytes that wait in one group, or in all of a node's.
#[derive(Clone, Default)]
pub(crate) struct Backlog(Arc<AtomicU64>);

/// Counts towards two backlogs until it is dropped, whether its entries were applied or discarded.
pub(crate) struct Charge {
    backlogs: [Backlog; 2],
    bytes: u64,
}

impl Backlog {
    /// `self` is a group's.
    pub fn charge(&self, node: &Backlog, bytes: u64) -> Charge {
        let backlogs = [self.clone(), node.clone()];
        for backlog in &backlogs {
            backlog.0.fetch_add(bytes, Relaxed);
        }
        Charge { backlogs, bytes }
    }

    /// `self` is a group's. One that keeps up is not made to wait for the others.
    pub fn is_full(&self, node: &Backlog, node_limit: u64) -> bool {
        let own = self.0.load(Relaxed);
        own > node_limit / GROUP_SHARE || (own > 0 && node.0.load(Relaxed) > node_limit)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for backlog in &self.backlogs {
            backlog.0.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_share_one_limit() {
        let (node, groups) = (Backlog::default(), [(); 6].map(|()| Backlog::default()));
        let mut charges: Vec<_> = groups[..5].iter().map(|group| group.charge(&node, 25)).collect();
        assert!(groups[0].is_full(&node, 100) && !groups[5].is_full(&node, 100));
        charges.pop();
        assert!(!groups[0].is_full(&node, 100));
        charges.truncate(1);
        charges.push(groups[0].charge(&node, 1));
        assert!(groups[0].is_full(&node, 100));
    }
}
