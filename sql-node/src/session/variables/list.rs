//! Every system variable. One whose value could change a result is either honoured or fixed.

use copra_proto::transport::HANDSHAKE_TIMEOUT;

use super::super::{MAX_ALLOWED_PACKET, MAX_PREPARED_STATEMENTS, SERVER_VERSION};

pub(in crate::session) struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub access: Access,
}

/// What values a variable takes, and its default.
#[derive(Clone, Copy)]
pub(in crate::session) enum Kind {
    Flag(bool),
    Number {
        default: u64,
        min: u64,
        max: u64,
    },
    /// A time in seconds, to the microsecond.
    Seconds {
        default_micros: u64,
    },
    Text(&'static str),
    /// The first is the default.
    Choice(&'static [&'static str]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::session) enum Access {
    /// Can be set for a session or for the cluster.
    Settable,
    /// Copra has only the default's behaviour, so any other value is refused.
    Fixed,
    /// Describes the server.
    ReadOnly,
    /// Describes the session, which supplies the value.
    Computed,
}

const fn settable(name: &'static str, kind: Kind) -> Definition {
    Definition { name, kind, access: Access::Settable }
}

const fn fixed(name: &'static str, kind: Kind) -> Definition {
    Definition { name, kind, access: Access::Fixed }
}

const fn read_only(name: &'static str, kind: Kind) -> Definition {
    Definition { name, kind, access: Access::ReadOnly }
}

const fn computed(name: &'static str, kind: Kind) -> Definition {
    Definition { name, kind, access: Access::Computed }
}

const fn number(default: u64) -> Kind {
    Kind::Number { default, min: 0, max: u64::MAX }
}

const fn seconds(default: u64) -> Kind {
    Kind::Number { default, min: 1, max: 365 * 24 * 3600 }
}

const ON: Kind = Kind::Flag(true);
const OFF: Kind = Kind::Flag(false);
const CHARSET: Kind = Kind::Text("utf8mb4");
const COLLATION: Kind = Kind::Text("utf8mb4_0900_ai_ci");
const SQL_MODE: Kind = Kind::Text(
    "ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO,\
     NO_ENGINE_SUBSTITUTION",
);
const ISOLATION: Kind =
    Kind::Choice(&["REPEATABLE-READ", "READ-COMMITTED", "READ-UNCOMMITTED", "SERIALIZABLE"]);

/// In order of name. The settable ones that `Config` does not read tune parts of MySQL that Copra
/// lacks, and cannot change a result.
pub(in crate::session) const VARIABLES: &[Definition] = &[
    fixed("auto_increment_increment", number(1)),
    fixed("auto_increment_offset", number(1)),
    settable("autocommit", ON),
    settable("batch_concurrency", Kind::Number { default: 4, min: 1, max: 256 }),
    settable("big_tables", OFF),
    settable("bulk_insert_buffer_size", number(8 << 20)),
    settable("character_set_client", CHARSET),
    settable("character_set_connection", CHARSET),
    settable("character_set_database", CHARSET),
    fixed("character_set_filesystem", Kind::Text("binary")),
    settable("character_set_results", CHARSET),
    settable("character_set_server", CHARSET),
    read_only("character_set_system", Kind::Text("utf8mb3")),
    settable("collation_connection", COLLATION),
    settable("collation_database", COLLATION),
    settable("collation_server", COLLATION),
    fixed("completion_type", Kind::Text("NO_CHAIN")),
    read_only("connect_timeout", number(HANDSHAKE_TIMEOUT.as_secs())),
    settable("copra_auto_analyze", ON),
    settable("copra_plan_cache", ON),
    computed("copra_plan_cache_bytes", number(0)),
    settable("copra_pushdown", ON),
    settable("copra_query_memory", Kind::Number { default: 1 << 30, min: 1 << 16, max: u64::MAX }),
    settable(
        "copra_transaction_memory",
        Kind::Number { default: copra_kv_client::DEFAULT_SPILL_BYTES as u64, min: 0, max: 2 << 30 },
    ),
    settable(
        "cte_max_recursion_depth",
        Kind::Number { default: 1000, min: 0, max: u32::MAX as u64 },
    ),
    fixed("default_collation_for_utf8mb4", COLLATION),
    settable("default_storage_engine", Kind::Choice(&["InnoDB"])),
    fixed("default_table_encryption", OFF),
    settable("default_tmp_storage_engine", Kind::Choice(&["InnoDB"])),
    fixed("default_week_format", number(0)),
    fixed("div_precision_increment", number(4)),
    read_only("enforce_gtid_consistency", Kind::Text("OFF")),
    settable("eq_range_index_dive_limit", number(200)),
    computed("error_count", number(0)),
    read_only("event_scheduler", Kind::Text("DISABLED")),
    fixed("explicit_defaults_for_timestamp", ON),
    settable("foreign_key_checks", ON),
    settable("gc_life_time", Kind::Text("10m")),
    fixed("general_log", OFF),
    settable("group_concat_max_len", Kind::Number { default: 1024, min: 4, max: u64::MAX }),
    read_only("gtid_executed", Kind::Text("")),
    read_only("gtid_mode", Kind::Text("OFF")),
    settable("gtid_purged", Kind::Text("")),
    read_only("have_geometry", Kind::Text("NO")),
    read_only("have_profiling", Kind::Text("NO")),
    read_only("have_query_cache", Kind::Text("NO")),
    read_only("have_statement_timeout", Kind::Text("YES")),
    computed("identity", number(0)),
    settable("information_schema_stats_expiry", number(86400)),
    read_only("init_connect", Kind::Text("")),
    read_only("innodb_autoinc_lock_mode", number(2)),
    fixed("innodb_flush_log_at_trx_commit", number(1)),
    settable("innodb_lock_wait_timeout", Kind::Number { default: 50, min: 1, max: 1 << 30 }),
    read_only("innodb_rollback_on_timeout", OFF),
    settable("innodb_stats_auto_recalc", ON),
    settable("innodb_stats_on_metadata", OFF),
    settable("innodb_strict_mode", ON),
    fixed("innodb_table_locks", ON),
    settable("interactive_timeout", seconds(28800)),
    settable("join_buffer_size", number(262144)),
    computed("last_insert_id", number(0)),
    computed("last_plan_from_cache", OFF),
    fixed("lc_messages", Kind::Text("en_US")),
    fixed("lc_time_names", Kind::Text("en_US")),
    read_only("license", Kind::Text("Apache-2.0")),
    read_only("local_infile", ON),
    settable("lock_wait_timeout", seconds(365 * 24 * 3600)),
    read_only("log_bin", OFF),
    settable("long_query_time", Kind::Seconds { default_micros: 1_000_000 }),
    settable("low_priority_updates", OFF),
    read_only("lower_case_file_system", OFF),
    read_only("lower_case_table_names", number(0)),
    fixed("max_allowed_packet", number(MAX_ALLOWED_PACKET as u64)),
    read_only("max_connections", number(0)),
    fixed("max_error_count", number(1024)),
    settable("max_execution_time", Kind::Number { default: 0, min: 0, max: u32::MAX as u64 }),
    settable("max_heap_table_size", number(16 << 20)),
    fixed("max_join_size", number(u64::MAX)),
    read_only("max_prepared_stmt_count", number(MAX_PREPARED_STATEMENTS as u64)),
    settable("max_seeks_for_key", number(u64::MAX)),
    settable("max_sort_length", number(1024)),
    read_only("max_user_connections", number(0)),
    settable("myisam_sort_buffer_size", number(8 << 20)),
    fixed("net_buffer_length", number(16384)),
    settable("net_read_timeout", seconds(30)),
    settable("net_write_timeout", seconds(60)),
    settable("optimizer_prune_level", number(1)),
    settable("optimizer_search_depth", number(62)),
    settable("optimizer_switch", Kind::Text("")),
    read_only("performance_schema", OFF),
    read_only("port", number(0)),
    fixed("profiling", OFF),
    read_only("protocol_version", number(10)),
    settable("range_optimizer_max_mem_size", number(8 << 20)),
    settable("read_buffer_size", number(131072)),
    read_only("read_only", OFF),
    settable("read_rnd_buffer_size", number(262144)),
    read_only("require_secure_transport", ON),
    settable("session_track_gtids", Kind::Choice(&["OFF", "OWN_GTID", "ALL_GTIDS"])),
    settable("session_track_schema", ON),
    settable("session_track_state_change", OFF),
    settable("session_track_system_variables", Kind::Text("")),
    settable("session_track_transaction_info", Kind::Choice(&["OFF", "STATE", "CHARACTERISTICS"])),
    settable("show_create_table_skip_secondary_engine", OFF),
    read_only("skip_name_resolve", ON),
    read_only("skip_networking", OFF),
    settable("slow_query_log", ON),
    read_only("socket", Kind::Text("")),
    settable("sort_buffer_size", number(262144)),
    fixed("sql_auto_is_null", OFF),
    settable("sql_big_selects", ON),
    settable("sql_buffer_result", OFF),
    fixed("sql_generate_invisible_primary_key", OFF),
    settable("sql_log_bin", ON),
    settable("sql_log_off", OFF),
    settable("sql_mode", SQL_MODE),
    settable("sql_notes", ON),
    fixed("sql_quote_show_create", ON),
    fixed("sql_require_primary_key", OFF),
    fixed("sql_safe_updates", OFF),
    settable("sql_select_limit", number(u64::MAX)),
    settable("sql_warnings", OFF),
    read_only("super_read_only", OFF),
    read_only("system_time_zone", Kind::Text("UTC")),
    settable("terminology_use_previous", Kind::Choice(&["NONE", "BEFORE_8_0_26", "BEFORE_8_2_0"])),
    settable("time_zone", Kind::Text("SYSTEM")),
    read_only("tls_version", Kind::Text("")),
    settable("tmp_table_size", number(16 << 20)),
    settable("transaction_isolation", ISOLATION),
    settable("transaction_read_only", OFF),
    // OFF only permits a server to skip the check.
    settable("unique_checks", ON),
    read_only("version", Kind::Text(SERVER_VERSION)),
    read_only("version_comment", Kind::Text("Copra distributed SQL")),
    read_only("version_compile_machine", Kind::Text(std::env::consts::ARCH)),
    read_only("version_compile_os", Kind::Text(std::env::consts::OS)),
    settable("wait_timeout", seconds(28800)),
    computed("warning_count", number(0)),
];

#[cfg(test)]
mod tests {
    use copra_compute::SqlMode;

    use super::*;

    #[test]
    fn the_list_can_be_searched_by_name() {
        assert!(VARIABLES.is_sorted_by(|a, b| a.name < b.name));
    }

    #[test]
    fn the_default_sql_mode_is_computes() {
        assert!(matches!(SQL_MODE, Kind::Text(text) if text == SqlMode::default().to_string()));
    }
}
