//! Moving replicas and leaders (`placement.proto`).

tonic::include_proto!("copra.placement");
