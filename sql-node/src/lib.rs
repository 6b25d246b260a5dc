//! Copra's stateless SQL node.
