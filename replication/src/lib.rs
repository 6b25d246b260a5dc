//! Copra's multi-Raft host.
