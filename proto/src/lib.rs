//! Copra's gRPC contracts and service traits.
