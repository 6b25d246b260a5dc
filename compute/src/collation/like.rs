//! LIKE patterns.
//!
//! A pattern is pieces separated by `%`. The first must match at the start and the last at the end. Those between
//! are each taken at their earliest match, which never rules out a match of the rest, so nothing backtracks.

use memchr::memmem::Finder;
use smallvec::SmallVec;

use super::{Collation, next_point};

pub struct LikePattern {
    collation: Collation,
    /// Characters to match, with `None` for `_`.
    pieces: Vec<Vec<Option<u32>>>,
    /// The pieces as bytes, when the pattern is plain enough for byte searches to decide it.
    plain: Option<Vec<Finder<'static>>>,
}

impl LikePattern {
    pub fn new(mut pattern: &[u8], escape: Option<char>, collation: Collation) -> Self {
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        while let Some(point) = next_unit(&mut pattern, collation) {
            match char::from_u32(point) {
                character if character == escape && !pattern.is_empty() => {
                    piece.push(next_unit(&mut pattern, collation))
                }
                Some('%') => pieces.push(std::mem::take(&mut piece)),
                Some('_') => piece.push(None),
                _ => piece.push(Some(point)),
            }
        }
        pieces.push(piece);
        let plain_byte = |point: &Option<u32>| {
            let byte = u8::try_from((*point)?).ok().filter(|byte| (b' '..=b'~').contains(byte))?;
            Some(if collation.is_case_sensitive() { byte } else { byte.to_ascii_lowercase() })
        };
        let finder = |piece: &Vec<_>| {
            Some(
                Finder::new(&piece.iter().map(plain_byte).collect::<Option<Vec<_>>>()?)
                    .into_owned(),
            )
        };
        Self { collation, plain: pieces.iter().map(finder).collect(), pieces }
    }

    pub fn matches(&self, mut text: &[u8]) -> bool {
        match &self.plain {
            Some(finders) if self.collation.levels().is_empty() => matches_bytes(finders, text),
            Some(finders) if text.is_ascii() && self.collation.is_case_sensitive() => {
                matches_bytes(finders, text)
            }
            Some(finders) if text.is_ascii() => {
                let mut lowered = SmallVec::<[u8; 128]>::from_slice(text);
                lowered.make_ascii_lowercase();
                matches_bytes(finders, &lowered)
            }
            _ => {
                let points: SmallVec<[u32; 64]> =
                    std::iter::from_fn(|| next_unit(&mut text, self.collation)).collect();
                let equal = |piece: &Vec<Option<u32>>, window: &[u32]| {
                    let mut pairs = piece.iter().zip(window);
                    pairs.all(|(wanted, point)| {
                        wanted.is_none_or(|wanted| self.collation.points_match(wanted, *point))
                    })
                };
                let find = |piece: &Vec<_>, text: &[u32]| {
                    (0..=text.len().checked_sub(piece.len())?).find(|at| equal(piece, &text[*at..]))
                };
                matches_pieces(&self.pieces, &points, Vec::len, equal, find)
            }
        }
    }
}

fn next_unit(text: &mut &[u8], collation: Collation) -> Option<u32> {
    if collation == Collation::Binary {
        text.split_off_first().map(|byte| u32::from(*byte))
    } else {
        next_point(text)
    }
}

fn matches_bytes(finders: &[Finder<'_>], text: &[u8]) -> bool {
    matches_pieces(
        finders,
        text,
        |piece| piece.needle().len(),
        |piece, window| piece.needle() == window,
        Finder::find,
    )
}

#[inline]
fn matches_pieces<Piece, Unit>(
    pieces: &[Piece],
    mut text: &[Unit],
    len: impl Fn(&Piece) -> usize,
    equal: impl Fn(&Piece, &[Unit]) -> bool,
    find: impl Fn(&Piece, &[Unit]) -> Option<usize>,
) -> bool {
    let [first, middle @ .., last] = pieces else {
        return pieces.iter().all(|only| len(only) == text.len() && equal(only, text));
    };
    if len(first) + len(last) > text.len() {
        return false;
    }
    let last_start = text.len() - len(last);
    if !equal(first, &text[..len(first)]) || !equal(last, &text[last_start..]) {
        return false;
    }
    text = &text[len(first)..last_start];
    middle.iter().all(|piece| find(piece, text).map(|at| text = &text[at + len(piece)..]).is_some())
}
