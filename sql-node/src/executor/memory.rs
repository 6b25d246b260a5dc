//! A statement's memory budget, shared by its operators.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use copra_compute::{ErrorCode, Result, SqlError};

/// An operator spills only if it holds at least this fraction of the budget: one that holds less
/// would free too little to help.
const LEAST_SPILLED_SHARE: usize = 8;
/// What cannot spill, such as one window partition, may pass the budget by the budget again or by
/// this much, whichever is more. Beyond that the statement fails rather than endanger the node.
const LEAST_OVERDRAFT_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(super) struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0, peak: 0 }
    }
}

/// One operator's share, returned on drop.
pub(super) struct Reservation {
    budget: Budget,
    bytes: usize,
    peak: usize,
}

impl Reservation {
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let Budget { limit, used } = &self.budget;
        let change = bytes.wrapping_sub(self.bytes);
        let total = used.fetch_add(change, Ordering::Relaxed).wrapping_add(change);
        self.bytes = bytes;
        self.peak = self.peak.max(bytes);
        if total > limit.saturating_add(LEAST_OVERDRAFT_BYTES.max(*limit)) {
            let message = format!(
                "The statement needs far more than its memory budget of {limit} bytes, \
                 for work that cannot spill to disk"
            );
            return Err(SqlError::new(ErrorCode::CapacityExceeded, message));
        }
        Ok(())
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.resize(self.bytes + bytes)
    }

    pub fn should_spill(&self) -> bool {
        let Budget { limit, used } = &self.budget;
        used.load(Ordering::Relaxed) > *limit && self.bytes > limit / LEAST_SPILLED_SHARE
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak as u64
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
