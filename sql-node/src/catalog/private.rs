//! Where the tables that only one session sees are kept.
//!
//! Each is an ordinary table in a *private database*, whose name is its owner's number, the real
//! database's name and a space. No real database's name can end with a space.

const OWNER_DIGITS: usize = 16;

/// A session with temporary tables, or a CREATE TABLE ... SELECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(pub u64);

impl Owner {
    /// The private database that holds the owner's tables of `database`.
    pub fn database(self, database: &str) -> String {
        format!("{:0OWNER_DIGITS$x}{database} ", self.0)
    }

    pub fn of_database(private: &str) -> Option<Self> {
        u64::from_str_radix(private.strip_suffix(' ')?.get(..OWNER_DIGITS)?, 16).ok().map(Self)
    }
}

/// The database that a private one stands for, or `None` if the name is not a private one's.
pub fn public_database(private: &str) -> Option<&str> {
    private.strip_suffix(' ')?.get(OWNER_DIGITS..)
}
