//! The stored forms of keys, rows and merge operands. `docs/formats.md` gives their bytes.

pub mod key;
pub mod operand;
pub mod row;
#[cfg(test)]
mod tests;
