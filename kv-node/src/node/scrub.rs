//! Slowly reads every run and tests its checksum. Followers read nothing otherwise, so their damage
//! would show only once they were needed. A replica with a damaged run is reported, and rebuilt.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Context;
use crate::storage::Export;

/// A node that has just started has better things to do.
const FIRST_PASS_AFTER: Duration = Duration::from_secs(60);
const REST_BETWEEN_PASSES: Duration = Duration::from_secs(6 * 3600);
const CHUNK_BYTES: usize = 1 << 20;
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// However small a run is.
const MIN_PAUSE: Duration = Duration::from_millis(20);

pub(super) async fn run(context: Arc<Context>) {
    sleep(FIRST_PASS_AFTER).await;
    loop {
        for file in context.storage.listed_files() {
            if let Some(export) = context.storage.export_file(file) {
                read_through(&context, export).await;
            }
        }
        sleep(REST_BETWEEN_PASSES).await;
    }
}

async fn read_through(context: &Context, mut export: Export) {
    loop {
        let read;
        (read, export) = context.env.blocking(move || (export.read(CHUNK_BYTES), export)).await;
        let bytes = match read {
            Ok(Some(chunk)) => chunk.len(),
            Ok(None) => return,
            Err(error) => return tracing::warn!("the scrub found that {error}"),
        };
        sleep(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND).max(MIN_PAUSE)).await;
    }
}
