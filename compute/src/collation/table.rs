//! The frozen weight tables. `compute/tools/collation_weights.py` made them and describes their layout.
//!
//! The `uca*` weights are those of the Unicode Collation Algorithm 4.0.0, 5.2.0 and 9.0.0, copyright Unicode, Inc.

use std::sync::LazyLock;

macro_rules! tables {
    ($($name:ident $file:literal,)*) => {$(
        pub static $name: LazyLock<Table> = LazyLock::new(|| Table::load(include_bytes!(concat!("weights/", $file))));
    )*};
}

tables! {
    GENERAL "general.bin",
    LATIN1_GENERAL "latin1_general.bin",
    LATIN1_SWEDISH "latin1_swedish.bin",
    UCA400 "uca400.bin",
    UCA520 "uca520.bin",
    UCA900_PRIMARY "uca900_primary.bin",
    UCA900_SECONDARY "uca900_secondary.bin",
    UCA900_TERTIARY "uca900_tertiary.bin",
}

/// One level of weights for every code point.
pub struct Table {
    runs: Vec<Run>,
    pool: Vec<u16>,
    /// The run of each code point in the Basic Multilingual Plane.
    run_of: Vec<u16>,
    /// An ASCII character has one weight, or none if it is ignorable.
    ascii: [Option<u16>; 128],
    /// For each byte that is an ASCII character with two bytes in a sort key, those. Otherwise zeros.
    pub key_pairs: [[u8; 2]; 256],
}

/// Code points whose weights differ only in the last, which grows by `step` from each to the next.
struct Run {
    first_point: u32,
    pool_start: u32,
    weight_count: u8,
    step: u8,
}

impl Table {
    fn load(mut bytes: &[u8]) -> Self {
        let mut number = || crate::codec::row::read_varint(&mut bytes).map(|number| number as u32);
        let mut table = Self {
            runs: Vec::new(),
            pool: Vec::new(),
            run_of: Vec::new(),
            ascii: [None; 128],
            key_pairs: [[0; 2]; 256],
        };
        let mut first_point = 0;
        while let (Some(count), Some(shape)) = (number(), number()) {
            let (weight_count, step) = ((shape / 2) as u8, (shape % 2) as u8);
            table
                .run_of
                .resize((first_point + count).min(0x10000) as usize, table.runs.len() as u16);
            table.runs.push(Run {
                first_point,
                pool_start: table.pool.len() as u32,
                weight_count,
                step,
            });
            table
                .pool
                .extend((0..weight_count).filter_map(|_| number()).map(|weight| weight as u16));
            first_point += count;
        }
        table.ascii = std::array::from_fn(|point| table.of(point as u32).next());
        for (pair, weight) in table.key_pairs.iter_mut().zip(table.ascii) {
            let mut key = Vec::new();
            weight.into_iter().for_each(|weight| super::write_weight(weight, &mut key));
            *pair = key.try_into().unwrap_or_default();
        }
        table
    }

    #[inline]
    pub fn of_ascii(&self, byte: u8) -> Option<u16> {
        self.ascii[usize::from(byte & 0x7f)]
    }

    #[inline]
    pub fn of(&self, point: u32) -> CharWeights<'_> {
        let run = match self.run_of.get(point as usize) {
            Some(run) => &self.runs[usize::from(*run)],
            None => &self.runs[self.runs.partition_point(|run| run.first_point <= point) - 1],
        };
        let rest = &self.pool[run.pool_start as usize..][..run.weight_count.into()];
        CharWeights { rest, last_offset: ((point - run.first_point) * u32::from(run.step)) as u16 }
    }

    #[inline]
    pub fn weights<'a>(&'a self, text: &'a [u8]) -> Weights<'a> {
        Weights { table: self, text, pending: CharWeights { rest: &[], last_offset: 0 } }
    }
}

pub struct CharWeights<'a> {
    rest: &'a [u16],
    last_offset: u16,
}

impl Iterator for CharWeights<'_> {
    type Item = u16;

    #[inline]
    fn next(&mut self) -> Option<u16> {
        let weight = *self.rest.split_off_first()?;
        Some(if self.rest.is_empty() { weight.wrapping_add(self.last_offset) } else { weight })
    }
}

/// The weights of a string.
pub struct Weights<'a> {
    table: &'a Table,
    text: &'a [u8],
    pending: CharWeights<'a>,
}

impl Iterator for Weights<'_> {
    type Item = u16;

    #[inline]
    fn next(&mut self) -> Option<u16> {
        loop {
            if let Some(weight) = self.pending.next() {
                return Some(weight);
            }
            match next_point(&mut self.text)? {
                point @ ..0x80 => {
                    if let Some(weight) = self.table.of_ascii(point as u8) {
                        return Some(weight);
                    }
                }
                point => self.pending = self.table.of(point),
            }
        }
    }
}

/// Takes one UTF-8 character from the front of `text`. A byte that starts none is read as U+FFFD.
#[inline]
pub fn next_point(text: &mut &[u8]) -> Option<u32> {
    let lead = *text.split_off_first()?;
    if lead < 0x80 {
        return Some(lead.into());
    }
    let length = lead.leading_ones() as usize;
    let tail = text
        .get(..length - 1)
        .filter(|tail| (2..=4).contains(&length) && tail.iter().all(|byte| byte >> 6 == 2));
    let Some(tail) = tail else { return Some(0xfffd) };
    *text = &text[tail.len()..];
    Some(tail.iter().fold(u32::from(lead & (0x7f >> length)), |point, byte| {
        point << 6 | u32::from(byte & 0x3f)
    }))
}
