//! What a region's Raft entries hold. This is stored format.

use bytes::Bytes;
use copra_proto::ids::Timestamp;
use copra_proto::kv::{
    Commit, DropRange, Lock, NewRegions, Prewrite, Rollback, SchemaVersion, Seal, Undo,
};
use copra_proto::metadata::{Empty, Region};
use prost::Message;

/// The protobuf key of [`Command::writes`].
const WRITES_KEY: u8 = (2 << 3) | 2;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Command {
    /// The region version that it was checked against. Under any other it is skipped.
    #[prost(uint64, required, tag = "1")]
    pub version: u64,
    /// For `Prewrite`, `OnePhase` and `Stage`.
    #[prost(message, optional, tag = "2")]
    pub writes: Option<Prewrite>,
    #[prost(oneof = "Action", tags = "3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14")]
    pub action: Option<Action>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Action {
    #[prost(message, tag = "3")]
    Prewrite(Empty),
    /// The commit timestamp.
    #[prost(message, tag = "4")]
    OnePhase(Timestamp),
    #[prost(message, tag = "5")]
    Commit(Commit),
    #[prost(message, tag = "6")]
    Rollback(Rollback),
    #[prost(message, tag = "7")]
    Fence(SchemaVersion),
    /// The regions that replace this one, in key order. The last has its id.
    #[prost(message, tag = "8")]
    Split(NewRegions),
    /// The step.
    #[prost(uint32, tag = "9")]
    Stage(u32),
    #[prost(message, tag = "10")]
    Undo(Undo),
    #[prost(message, tag = "11")]
    Seal(Seal),
    #[prost(message, tag = "12")]
    DropRange(DropRange),
    #[prost(message, tag = "13")]
    HandOver(HandOver),
    #[prost(message, tag = "14")]
    Reshape(Reshape),
}

/// The region's next descriptor, and the proposer's safe point.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Reshape {
    #[prost(message, required, tag = "1")]
    pub region: Region,
    #[prost(message, required, tag = "2")]
    pub safe_point: Timestamp,
}

/// Some of the row locks of the leader of `term`, for the leader of the next.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct HandOver {
    #[prost(uint64, required, tag = "1")]
    pub term: u64,
    #[prost(message, repeated, tag = "2")]
    pub locks: Vec<Lock>,
    /// It adds to the entry before it. Otherwise it replaces whatever was handed over earlier.
    #[prost(bool, required, tag = "3")]
    pub continues: bool,
}

impl Command {
    /// The bytes of a command, made without cloning its mutations.
    pub fn entry(version: u64, action: Action, writes: Option<&Prewrite>) -> Bytes {
        let mut bytes = Self { version, writes: None, action: Some(action) }.encode_to_vec();
        if let Some(writes) = writes {
            let length = writes.encoded_len();
            bytes.reserve_exact(1 + prost::length_delimiter_len(length) + length);
            bytes.push(WRITES_KEY);
            prost::encoding::encode_varint(length as u64, &mut bytes);
            writes.encode_raw(&mut bytes);
        }
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use copra_proto::ids::ClientId;
    use copra_proto::kv::{Mutation, Op};
    use copra_proto::metadata::Owner;

    use super::*;

    #[test]
    fn a_one_phase_entry_keeps_its_bytes() {
        let mutation = Mutation {
            key: "k".into(),
            op: Op::Put.into(),
            value: "v".into(),
            unchanged_since: Some(4),
            must_not_exist: None,
        };
        let writes = Prewrite {
            start_ts: Timestamp(5),
            owner: Owner { client: ClientId(6), serial: 7 },
            primary: "k".into(),
            mutations: vec![mutation],
            schemas: vec![SchemaVersion { table: 8, version: 9 }],
            one_phase: true,
            wait_ms: 0,
        };
        let golden: &[&[u8]] = &[
            &[0x08, 3, 0x22, 2, 0x08, 10, 0x12, 37],
            &[0x0a, 2, 0x08, 5],
            &[0x12, 6, 0x0a, 2, 0x08, 6, 0x10, 7],
            &[0x1a, 1, b'k'],
            &[0x22, 10, 0x0a, 1, b'k', 0x10, 0, 0x1a, 1, b'v', 0x20, 4],
            &[0x2a, 4, 0x08, 8, 0x10, 9, 0x30, 1, 0x38, 0],
        ];
        let entry = Command::entry(3, Action::OnePhase(Timestamp(10)), Some(&writes));
        assert_eq!(entry, golden.concat());
        assert_eq!(Command::decode(entry).unwrap().writes, Some(writes));
    }
}
