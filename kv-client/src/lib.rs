//! Copra's KV client: routing, transactions and cop task dispatch.
