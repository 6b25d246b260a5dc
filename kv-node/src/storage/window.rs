//! Cuts a key range into windows that can be merged independently.
//!
//! A window ends wherever a page of any part begins. So it needs about one page of each part, a
//! key's versions are all in one window, and a page that overlaps no other is a window to itself.
//!
//! ```text
//! run      [a . . . f] [g . . . m] [n . . . t]
//! chunk                    [i . k]
//! windows  |a          |g  |i      |n
//! ```
//!
//! Only the pages' bounds are consulted; nothing is read.

use std::sync::Arc;

use copra_proto::metadata::KeyRange;
use smallvec::SmallVec;

use super::part::{Page, Part};

pub(super) struct Window<'a> {
    pub start: &'a [u8],
    /// Exclusive; `None` has no bound.
    pub end: Option<&'a [u8]>,
    /// The pages whose bounds meet the window.
    pub pages: SmallVec<[Page<'a>; 4]>,
}

pub(super) struct Windows<'a> {
    parts: &'a [Arc<Part>],
    /// What is left of the range.
    start: &'a [u8],
    end: Option<&'a [u8]>,
    reverse: bool,
    done: bool,
}

impl<'a> Windows<'a> {
    pub fn new(parts: &'a [Arc<Part>], range: &'a KeyRange, reverse: bool) -> Self {
        let end = (!range.end.is_empty()).then_some(&range.end[..]);
        Self { parts, start: &range.start, end, reverse, done: range.is_empty() }
    }

    pub fn forward(parts: &'a [Arc<Part>], range: &'a KeyRange) -> Self {
        Self::new(parts, range, false)
    }

    /// The window that begins at `start`.
    fn window_at(&self, start: &'a [u8]) -> Window<'a> {
        let mut window = Window { start, end: self.end, pages: SmallVec::new() };
        for part in self.parts.iter().filter(|part| part.last_key() >= start) {
            for page in part.pages_from(start) {
                let first_key = &page.info().first_key[..];
                if first_key > start {
                    window.end = Some(window.end.map_or(first_key, |end| end.min(first_key)));
                    break;
                }
                window.pages.push(page);
            }
        }
        window
    }

    /// Where the last window of what is left begins.
    fn last_start(&self) -> &'a [u8] {
        let last_pages = self.parts.iter().filter_map(|part| {
            let before_end = |first_key: &[u8]| self.end.is_none_or(|end| first_key < end);
            part.pages[..part.pages.partition_point(|page| before_end(&page.first_key))].last()
        });
        last_pages.map(|page| &page.first_key[..]).fold(self.start, Ord::max)
    }
}

impl<'a> Iterator for Windows<'a> {
    type Item = Window<'a>;

    fn next(&mut self) -> Option<Window<'a>> {
        while !self.done {
            let window = self.window_at(if self.reverse { self.last_start() } else { self.start });
            if self.reverse {
                self.done = window.start == self.start;
                self.end = Some(window.start);
            } else {
                self.done = window.end == self.end;
                self.start = window.end.unwrap_or(self.start);
            }
            if !window.pages.is_empty() {
                return Some(window);
            }
        }
        None
    }
}
