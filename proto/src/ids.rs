//! Typed ids. Each is also the protobuf message of the same name in `metadata.proto`.

use std::fmt;

macro_rules! typed_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
        pub struct $name(#[prost(uint64, required, tag = "1")] pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

typed_id!(
    /// Drawn at random when a cluster is made. Zero means "not known yet".
    ClusterId
);
typed_id!(
    /// A KV node or coordinator, whatever its address.
    NodeId
);
typed_id!(
    /// A key range and the Raft group that replicates it.
    RegionId
);
typed_id!(
    /// One replica of one region.
    PeerId
);
typed_id!(
    /// One run of a KV client.
    ClientId
);
typed_id!(
    /// A point in the cluster's history: wall-clock milliseconds above a counter.
    Timestamp
);

impl Timestamp {
    /// Before every commit.
    pub const ZERO: Self = Self(0);
    /// After every commit: reading here gives the newest version.
    pub const MAX: Self = Self(u64::MAX);
    /// Width of the counter.
    pub const LOGICAL_BITS: u32 = 18;

    /// The first timestamp of a millisecond since the Unix epoch.
    pub const fn from_physical_ms(ms: u64) -> Self {
        Self(ms << Self::LOGICAL_BITS)
    }

    pub const fn physical_ms(self) -> u64 {
        self.0 >> Self::LOGICAL_BITS
    }
}
