//! The stored forms of keys and rows. `docs/formats.md` gives their bytes.

pub mod key;
pub mod row;
#[cfg(test)]
mod tests;
