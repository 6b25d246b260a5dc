//! What a region's Raft entries hold. This is stored format.

use copra_proto::ids::Timestamp;
use copra_proto::kv::{Commit, NewRegions, Prewrite, Rollback, SchemaVersion};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Command {
    /// The region version that it was checked against. Under any other it is skipped.
    #[prost(uint64, required, tag = "1")]
    pub version: u64,
    #[prost(oneof = "Action", tags = "2, 3, 4, 5, 6, 7")]
    pub action: Option<Action>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Action {
    #[prost(message, tag = "2")]
    Prewrite(Prewrite),
    #[prost(message, tag = "3")]
    OnePhase(OnePhase),
    #[prost(message, tag = "4")]
    Commit(Commit),
    #[prost(message, tag = "5")]
    Rollback(Rollback),
    #[prost(message, tag = "6")]
    Fence(SchemaVersion),
    /// The regions that replace this one, in key order. The last has its id.
    #[prost(message, tag = "7")]
    Split(NewRegions),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct OnePhase {
    #[prost(message, required, tag = "1")]
    pub writes: Prewrite,
    #[prost(message, required, tag = "2")]
    pub commit_ts: Timestamp,
}

#[cfg(test)]
mod tests {
    use copra_proto::ids::ClientId;
    use copra_proto::kv::{Mutation, Op};
    use copra_proto::metadata::Owner;
    use prost::Message;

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
        let action = Action::OnePhase(OnePhase { writes, commit_ts: Timestamp(10) });
        let golden: &[&[u8]] = &[
            &[0x08, 3, 0x1a, 43, 0x0a, 37],
            &[0x0a, 2, 0x08, 5],
            &[0x12, 6, 0x0a, 2, 0x08, 6, 0x10, 7],
            &[0x1a, 1, b'k'],
            &[0x22, 10, 0x0a, 1, b'k', 0x10, 0, 0x1a, 1, b'v', 0x20, 4],
            &[0x2a, 4, 0x08, 8, 0x10, 9, 0x30, 1, 0x38, 0],
            &[0x12, 2, 0x08, 10],
        ];
        assert_eq!(Command { version: 3, action: Some(action) }.encode_to_vec(), golden.concat());
    }
}
