//! Copra's coordinator: timestamps, ids and the region map.
