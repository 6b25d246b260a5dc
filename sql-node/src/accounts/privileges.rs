//! MySQL's privileges, as a set.

use std::ops::{BitAnd, BitOr, Sub};

use serde::{Deserialize, Serialize};

/// Stored as a number, so a privilege's bit never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u64);

macro_rules! privileges {
    ($($bit:literal $constant:ident $name:literal,)*) => {
        impl Privileges {
            $(pub const $constant: Self = Self(1 << $bit);)*

            /// In the order of SHOW GRANTS.
            pub const NAMED: &[(Self, &str)] = &[$((Self::$constant, $name),)*];
            pub const EVERY: Self = Self($(1 << $bit)|*);
        }
    };
}

// Those that guard what Copra lacks can still be granted, so that MySQL's scripts run.
privileges! {
    0 SELECT "SELECT",
    1 INSERT "INSERT",
    2 UPDATE "UPDATE",
    3 DELETE "DELETE",
    4 CREATE "CREATE",
    5 DROP "DROP",
    6 RELOAD "RELOAD",
    7 SHUTDOWN "SHUTDOWN",
    8 PROCESS "PROCESS",
    9 FILE "FILE",
    10 GRANT_OPTION "GRANT",
    11 REFERENCES "REFERENCES",
    12 INDEX "INDEX",
    13 ALTER "ALTER",
    14 SHOW_DATABASES "SHOW DATABASES",
    15 SUPER "SUPER",
    16 CREATE_TEMPORARY_TABLES "CREATE TEMPORARY TABLES",
    17 LOCK_TABLES "LOCK TABLES",
    18 EXECUTE "EXECUTE",
    19 REPLICATION_SLAVE "REPLICATION SLAVE",
    20 REPLICATION_CLIENT "REPLICATION CLIENT",
    21 CREATE_VIEW "CREATE VIEW",
    22 SHOW_VIEW "SHOW VIEW",
    23 CREATE_ROUTINE "CREATE ROUTINE",
    24 ALTER_ROUTINE "ALTER ROUTINE",
    25 CREATE_USER "CREATE USER",
    26 EVENT "EVENT",
    27 TRIGGER "TRIGGER",
    28 CREATE_TABLESPACE "CREATE TABLESPACE",
    29 CREATE_ROLE "CREATE ROLE",
    30 DROP_ROLE "DROP ROLE",
    32 CONNECTION_ADMIN "CONNECTION_ADMIN",
    33 FLUSH_TABLES "FLUSH_TABLES",
    34 SET_ANY_DEFINER "SET_ANY_DEFINER",
    35 SYSTEM_USER "SYSTEM_USER",
    36 SYSTEM_VARIABLES_ADMIN "SYSTEM_VARIABLES_ADMIN",
}

impl Privileges {
    pub const NONE: Self = Self(0);
    /// What MySQL calls dynamic privileges, which SHOW GRANTS lists apart.
    pub const DYNAMIC: Self = Self(Self::EVERY.0 >> 32 << 32);
    /// Those that can be granted on a table.
    pub const OF_TABLE: Self = Self::union(&[
        Self::SELECT,
        Self::INSERT,
        Self::UPDATE,
        Self::DELETE,
        Self::CREATE,
        Self::DROP,
        Self::GRANT_OPTION,
        Self::REFERENCES,
        Self::INDEX,
        Self::ALTER,
        Self::CREATE_VIEW,
        Self::SHOW_VIEW,
        Self::TRIGGER,
    ]);
    /// Those that can be granted on a database.
    pub const OF_DATABASE: Self = Self::union(&[
        Self::OF_TABLE,
        Self::CREATE_TEMPORARY_TABLES,
        Self::LOCK_TABLES,
        Self::EXECUTE,
        Self::CREATE_ROUTINE,
        Self::ALTER_ROUTINE,
        Self::EVENT,
    ]);

    const fn union(sets: &[Self]) -> Self {
        match sets {
            [] => Self::NONE,
            [first, rest @ ..] => Self(first.0 | Self::union(rest).0),
        }
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn contains(self, all: Self) -> bool {
        self & all == all
    }

    pub fn intersects(self, any: Self) -> bool {
        !(self & any).is_empty()
    }

    pub fn names(self) -> Vec<&'static str> {
        Self::NAMED.iter().filter(|(one, _)| self.contains(*one)).map(|(_, name)| *name).collect()
    }
}

impl BitOr for Privileges {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Privileges {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Privileges {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
