//! The versions that make up a key's value for one reader: the newest put or delete, which is the
//! *base*, and the merge operands that are newer.

use std::ops::Range;

use copra_proto::ids::Timestamp;

use super::page::Stamps;
use super::version::Kind;

/// Versions may be offered in any order. `P` says where a version's value is.
#[derive(Clone)]
pub(super) struct Chain<P> {
    /// Zero until a put or delete is found.
    pub base_ts: Timestamp,
    /// `None` unless the base is a put.
    pub base: Option<P>,
    /// After [`Self::finish`], oldest first.
    pub operands: Vec<(Timestamp, P)>,
}

impl<P> Chain<P> {
    pub fn new() -> Self {
        Self { base_ts: Timestamp::ZERO, base: None, operands: Vec::new() }
    }

    /// Takes a version that the reader sees, and says whether older ones may still count.
    #[inline]
    pub fn offer(&mut self, commit_ts: Timestamp, kind: Kind, place: impl FnOnce() -> P) -> bool {
        match kind {
            _ if commit_ts <= self.base_ts => return false,
            Kind::Put | Kind::Delete => {
                self.base_ts = commit_ts;
                self.base = (kind == Kind::Put).then(place);
                return false;
            }
            Kind::Merge => self.operands.push((commit_ts, place())),
            Kind::Lock | Kind::Share => {}
        }
        true
    }

    /// Takes what a read at `ts` needs of `rows`, which are the key's versions in one page.
    #[inline]
    pub fn offer_rows(
        &mut self,
        stamps: &Stamps,
        rows: Range<usize>,
        ts: Timestamp,
        place: impl Fn(usize) -> P,
    ) {
        for row in stamps.first_committed(rows.clone(), ts)..rows.end {
            if !self.offer(stamps.commit_ts[row], stamps.kinds[row], || place(row)) {
                break;
            }
        }
    }

    /// Call once every version has been offered.
    #[inline]
    pub fn finish(&mut self) {
        if !self.operands.is_empty() {
            // A checkpoint has the timestamp of the last operand in it.
            self.operands.retain(|(commit_ts, _)| *commit_ts > self.base_ts);
            self.operands.sort_by_key(|(commit_ts, _)| *commit_ts);
            self.operands.dedup_by_key(|(commit_ts, _)| *commit_ts);
        }
    }

    pub fn has_value(&self) -> bool {
        self.base.is_some() || !self.operands.is_empty()
    }

    /// Of the newest version.
    pub fn commit_ts(&self) -> Timestamp {
        self.operands.last().map_or(self.base_ts, |(commit_ts, _)| *commit_ts)
    }

    /// The base, then the operands.
    pub fn places(&self) -> impl Iterator<Item = &P> {
        self.base.iter().chain(self.operands.iter().map(|(_, place)| place))
    }
}
