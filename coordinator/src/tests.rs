//! Whole coordinators over an in-process transport.
