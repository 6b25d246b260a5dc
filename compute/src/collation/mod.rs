//! Collations: how strings compare, sort and match.
//!
//! Text of every character set is held as UTF-8. A collation maps it to weights, in up to three levels (letters,
//! accents, case), or uses its bytes. A sort key is those weights written so that keys compare as bytes.
//!
//! A PAD SPACE collation compares as if both strings went on with spaces for ever, so `'a' = 'a '` and `'a\t' < 'a'`.
//! Dropping trailing spaces is not enough for the second. In a key, each space is therefore followed by a mark
//! saying whether the next other weight is below or above a space, and the end is a space with a mark in between.

mod charset;
mod like;
mod table;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;
use std::sync::LazyLock;

pub use like::LikePattern;
use serde::{Deserialize, Serialize};
pub(crate) use table::next_point;
use table::*;

type Levels = &'static [&'static LazyLock<Table>];

macro_rules! collations {
    ($($variant:ident $id:literal $name:literal $charset:literal [$($level:ident),*],)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Collation {
            $(#[serde(rename = $name)] $variant = $id,)*
        }

        impl Collation {
            /// Each character set's default comes first among its collations.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn charset(self) -> &'static str {
                match self {
                    $(Self::$variant => $charset,)*
                }
            }

            /// Empty for a collation that goes by bytes.
            #[inline]
            fn levels(self) -> Levels {
                match self {
                    $(Self::$variant => {
                        static LEVELS: Levels = &[$(&$level),*];
                        LEVELS
                    })*
                }
            }
        }
    };
}

collations! {
    Utf8mb4AiCi 255 "utf8mb4_0900_ai_ci" "utf8mb4" [UCA900_PRIMARY],
    Utf8mb4AsCi 305 "utf8mb4_0900_as_ci" "utf8mb4" [UCA900_PRIMARY, UCA900_SECONDARY],
    Utf8mb4AsCs 278 "utf8mb4_0900_as_cs" "utf8mb4" [UCA900_PRIMARY, UCA900_SECONDARY, UCA900_TERTIARY],
    Utf8mb4NoPadBin 309 "utf8mb4_0900_bin" "utf8mb4" [],
    Utf8mb4Bin 46 "utf8mb4_bin" "utf8mb4" [],
    Utf8mb4GeneralCi 45 "utf8mb4_general_ci" "utf8mb4" [GENERAL],
    Utf8mb4UnicodeCi 224 "utf8mb4_unicode_ci" "utf8mb4" [UCA400],
    Utf8mb4Unicode520Ci 246 "utf8mb4_unicode_520_ci" "utf8mb4" [UCA520],
    Utf8mb3GeneralCi 33 "utf8mb3_general_ci" "utf8mb3" [GENERAL],
    Utf8mb3Bin 83 "utf8mb3_bin" "utf8mb3" [],
    Utf8mb3UnicodeCi 192 "utf8mb3_unicode_ci" "utf8mb3" [UCA400],
    Utf8mb3Unicode520Ci 214 "utf8mb3_unicode_520_ci" "utf8mb3" [UCA520],
    Latin1SwedishCi 8 "latin1_swedish_ci" "latin1" [LATIN1_SWEDISH],
    Latin1GeneralCi 48 "latin1_general_ci" "latin1" [LATIN1_GENERAL],
    Latin1Bin 47 "latin1_bin" "latin1" [],
    AsciiGeneralCi 11 "ascii_general_ci" "ascii" [GENERAL],
    AsciiBin 65 "ascii_bin" "ascii" [],
    Binary 63 "binary" "binary" [],
}

/// What follows a space in a PAD SPACE sort key.
const BEFORE_LOWER: u8 = 1;
const BEFORE_END: u8 = 2;
const BEFORE_HIGHER: u8 = 3;

impl Collation {
    pub const DEFAULT: Self = Self::Utf8mb4AiCi;

    pub fn id(self) -> u16 {
        self as u16
    }

    pub fn from_id(id: u16) -> Option<Self> {
        Self::ALL.iter().copied().find(|collation| collation.id() == id)
    }

    /// `utf8_` stands for `utf8mb3_`.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replacen("utf8_", "utf8mb3_", 1);
        Self::ALL.iter().copied().find(|collation| collation.name() == name)
    }

    pub fn default_for_charset(charset: &str) -> Option<Self> {
        let charset = if charset.eq_ignore_ascii_case("utf8") { "utf8mb3" } else { charset };
        Self::ALL
            .iter()
            .copied()
            .find(|collation| collation.charset().eq_ignore_ascii_case(charset))
    }

    /// Whether this is its character set's default.
    pub fn is_default(self) -> bool {
        Self::default_for_charset(self.charset()) == Some(self)
    }

    /// The `_bin` collation of the same character set.
    pub fn binary_sibling(self) -> Self {
        Self::from_name(&format!("{}_bin", self.charset())).unwrap_or(Self::Binary)
    }

    #[inline]
    pub fn pads_spaces(self) -> bool {
        use Collation::*;
        !matches!(self, Utf8mb4AiCi | Utf8mb4AsCi | Utf8mb4AsCs | Utf8mb4NoPadBin | Binary)
    }

    pub fn is_case_sensitive(self) -> bool {
        self.levels().is_empty() || self == Self::Utf8mb4AsCs
    }

    /// Whether strings are equal only when their bytes are.
    #[inline]
    pub fn is_bytewise(self) -> bool {
        matches!(self, Self::Binary | Self::Utf8mb4NoPadBin)
    }

    #[inline]
    pub fn compare(self, left: &[u8], right: &[u8]) -> Ordering {
        if self.is_bytewise() {
            return left.cmp(right);
        }
        // No collation here joins characters, so a shared ASCII prefix has no say.
        let shared = left
            .iter()
            .zip(right)
            .take_while(|(left, right)| left == right && left.is_ascii())
            .count();
        let (left, right) = (&left[shared..], &right[shared..]);
        if let (Some(letters), [left @ ..0x80, ..], [right @ ..0x80, ..]) =
            (self.levels().first(), left, right)
            && let (Some(left), Some(right)) = (letters.of_ascii(*left), letters.of_ascii(*right))
            && left != right
        {
            return left.cmp(&right);
        }
        match self.levels() {
            _ if left.is_empty() && right.is_empty() => Ordering::Equal,
            [] => compare_padded(byte_weights(left), byte_weights(right), b' '.into()),
            [table] if self.pads_spaces() => {
                compare_padded(table.weights(left), table.weights(right), space(table))
            }
            levels => {
                let mut orders =
                    levels.iter().map(|table| table.weights(left).cmp(table.weights(right)));
                orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            }
        }
    }

    /// Appends bytes that compare as the string does, and are equal exactly when strings are.
    #[inline]
    pub fn sort_key(self, text: &[u8], out: &mut Vec<u8>) {
        match self.levels() {
            _ if self.is_bytewise() => out.extend_from_slice(text),
            [] => {
                write_padded(byte_weights(text), b' '.into(), |byte, out| out.push(byte as u8), out)
            }
            [table] if self.pads_spaces() => {
                write_padded(table.weights(text), space(table), write_weight, out)
            }
            [table] if write_pairs(table, text, out) => {}
            levels => {
                out.reserve(2 * text.len());
                for (level, table) in levels.iter().enumerate() {
                    if level > 0 {
                        out.push(0);
                    }
                    table.weights(text).for_each(|weight| write_weight(weight, out));
                }
            }
        }
    }

    /// What MySQL's `WEIGHT_STRING` returns.
    pub fn weight_string(self, text: &[u8]) -> Vec<u8> {
        let single_byte = self.max_char_bytes() == 1;
        let weight_bytes = |weight: u16| weight.to_be_bytes().into_iter().skip(single_byte.into());
        match self.levels() {
            [] if single_byte || self.is_bytewise() => self.encode(text).into_owned(),
            [] => {
                let (mut text, skipped) = (text, 5 - self.max_char_bytes() as usize);
                let points = std::iter::from_fn(|| next_point(&mut text));
                points.flat_map(|point| point.to_be_bytes().into_iter().skip(skipped)).collect()
            }
            levels => {
                let level =
                    |table: &&LazyLock<Table>| table.weights(text).flat_map(weight_bytes).collect();
                levels.iter().map(level).collect::<Vec<Vec<u8>>>().join(&[0, 0][..])
            }
        }
    }

    /// Whether two characters match in a pattern or a search.
    #[inline]
    pub(crate) fn points_match(self, left: u32, right: u32) -> bool {
        let levels = self.levels();
        left == right
            || (!levels.is_empty() && levels.iter().all(|table| table.of(left).eq(table.of(right))))
    }

    /// `text LIKE pattern`. To match many strings, make a [`LikePattern`].
    pub fn like(self, text: &[u8], pattern: &[u8]) -> bool {
        LikePattern::new(pattern, Some('\\'), self).matches(text)
    }
}

impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn byte_weights(text: &[u8]) -> impl Iterator<Item = u16> {
    text.iter().map(|byte| u16::from(*byte))
}

fn space(table: &Table) -> u16 {
    table.of_ascii(b' ').unwrap_or_default()
}

fn compare_padded<I: Iterator<Item = u16>>(mut left: I, mut right: I, space: u16) -> Ordering {
    loop {
        match (left.next(), right.next()) {
            (None, None) => return Ordering::Equal,
            (left, right) => match left.unwrap_or(space).cmp(&right.unwrap_or(space)) {
                Ordering::Equal => {}
                order => return order,
            },
        }
    }
}

/// One to three bytes, in the weights' order.
#[inline]
fn write_weight(weight: u16, out: &mut Vec<u8>) {
    let [high, low] = weight.to_be_bytes();
    match weight {
        ..0x80 => out.push(low),
        0x80..0x7f00 => out.extend_from_slice(&[high | 0x80, low]),
        0x7f00.. => out.extend_from_slice(&[0xff, high, low]),
    }
}

/// Writes the key of text whose characters are all in `key_pairs`, as printable ASCII is in the
/// default collation. For any other text it writes nothing, and returns false.
#[inline]
fn write_pairs(table: &Table, text: &[u8], out: &mut Vec<u8>) -> bool {
    if !text.is_ascii() {
        return false;
    }
    let start = out.len();
    out.resize(start + 2 * text.len(), 0);
    // The first byte of every real pair has its top bit set.
    let mut marks = 0x80;
    for (place, byte) in out[start..].chunks_exact_mut(2).zip(text) {
        let pair = table.key_pairs[usize::from(*byte)];
        place.copy_from_slice(&pair);
        marks &= pair[0];
    }
    if marks == 0 {
        out.truncate(start);
    }
    marks != 0
}

fn write_padded(
    weights: impl Iterator<Item = u16>,
    space: u16,
    write: impl Fn(u16, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    let mut waiting_spaces = 0;
    for weight in weights {
        if weight == space {
            waiting_spaces += 1;
            continue;
        }
        for _ in 0..std::mem::take(&mut waiting_spaces) {
            write(space, out);
            out.push(if weight < space { BEFORE_LOWER } else { BEFORE_HIGHER });
        }
        write(weight, out);
    }
    write(space, out);
    out.push(BEFORE_END);
}
