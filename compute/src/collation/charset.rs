//! Character sets: which characters each holds, and its bytes for them.

use std::borrow::Cow;

use super::Collation;

/// MySQL's latin1 is Windows-1252, which gives bytes `80` to `9f` these characters.
const LATIN1_EXTRAS: [char; 32] = [
    '€', '\u{81}', '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', '\u{8d}', 'Ž', '\u{8f}',
    '\u{90}', '‘', '’', '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', '\u{9d}', 'ž', 'Ÿ',
];

fn latin1_byte(character: char) -> Option<u8> {
    match u8::try_from(character) {
        Ok(byte @ (..0x80 | 0xa0..)) => Some(byte),
        _ => LATIN1_EXTRAS
            .iter()
            .position(|extra| *extra == character)
            .map(|position| 0x80 + position as u8),
    }
}

fn latin1_char(byte: &u8) -> char {
    LATIN1_EXTRAS.get(usize::from(*byte).wrapping_sub(0x80)).copied().unwrap_or(char::from(*byte))
}

impl Collation {
    pub fn max_char_bytes(self) -> u32 {
        match self.charset() {
            "utf8mb4" => 4,
            "utf8mb3" => 3,
            _ => 1,
        }
    }

    /// Whether the character set has this character.
    pub fn holds(self, character: char) -> bool {
        match self.charset() {
            "utf8mb3" => character.len_utf8() <= 3,
            "latin1" => latin1_byte(character).is_some(),
            "ascii" => character.is_ascii(),
            _ => true,
        }
    }

    /// The character set's own bytes for text held as UTF-8.
    pub fn encode(self, text: &[u8]) -> Cow<'_, [u8]> {
        if self.charset() != "latin1" || text.is_ascii() {
            return text.into();
        }
        String::from_utf8_lossy(text)
            .chars()
            .map(|character| latin1_byte(character).unwrap_or(b'?'))
            .collect()
    }

    /// Bytes of this character set as UTF-8. The result is not checked.
    pub fn decode(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if self.charset() != "latin1" || bytes.is_ascii() {
            return bytes.into();
        }
        bytes.iter().map(latin1_char).collect::<String>().into_bytes().into()
    }

    /// Where `text` first stops being UTF-8 that this character set holds.
    pub fn first_unfit(self, text: &[u8]) -> Option<usize> {
        if self == Self::Binary || text.is_ascii() {
            return None;
        }
        let valid = match std::str::from_utf8(text) {
            Ok(_) if self.max_char_bytes() == 4 => return None,
            Ok(valid) => valid,
            Err(_) => text.utf8_chunks().next()?.valid(),
        };
        let foreign = valid.char_indices().find(|(_, character)| !self.holds(*character));
        foreign.map(|(at, _)| at).or((valid.len() < text.len()).then_some(valid.len()))
    }

    /// `text` with a `?` for everything that this character set does not hold.
    pub fn replace_unfit(self, text: &[u8]) -> Vec<u8> {
        let mut fitted = String::with_capacity(text.len());
        for chunk in text.utf8_chunks() {
            fitted.extend(
                chunk
                    .valid()
                    .chars()
                    .map(|character| if self.holds(character) { character } else { '?' }),
            );
            fitted.extend(chunk.invalid().iter().map(|_| '?'));
        }
        fitted.into_bytes()
    }

    /// How many characters `text` has.
    #[inline]
    pub fn char_count(self, text: &[u8]) -> usize {
        if self == Self::Binary {
            text.len()
        } else {
            text.iter().filter(|byte| **byte >> 6 != 2).count()
        }
    }

    /// How many bytes the first `chars` characters of `text` take.
    #[inline]
    pub fn prefix_bytes(self, text: &[u8], chars: usize) -> usize {
        if self == Self::Binary || chars >= text.len() {
            return chars.min(text.len());
        }
        let mut starts = text.iter().enumerate().filter(|(_, byte)| **byte >> 6 != 2);
        starts.nth(chars).map_or(text.len(), |(at, _)| at)
    }
}
