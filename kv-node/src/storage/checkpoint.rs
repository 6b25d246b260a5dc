//! Checkpoints: a flush or compaction writes a key's newest operand as the put that it folds to.
//!
//! That changes no answer. A read at the operand's timestamp or later would have folded the same
//! versions, and an earlier one still finds them in history until the safe point has passed. So
//! runs hold plain rows, and a read folds only what came since the last flush.

use std::sync::Arc;

use copra_proto::ids::Timestamp;

use super::chunk::ChunkBuilder;
use super::error::{Result, StorageError};
use super::merge;
use super::page::Summary;
use super::part::{Body, Part};
use super::version::{Kind, Version};
use super::view::View;
use super::window::Windows;

/// A larger row is written again only once its operands amount to one part in this many of it. A
/// document that grows by appends is then copied a bounded number of times for each byte.
pub(super) const OPERAND_SHARE: u64 = 8;
const SMALL_ROW_BYTES: u64 = if cfg!(test) { 64 } else { 16 << 10 };

/// A put for each key whose newest version at `settled` is an operand in `inputs`. `view` holds
/// every version up to then. At or below `regardless_of_size`, large rows are not spared.
pub(super) fn checkpoints(
    view: &View,
    inputs: &[Arc<Part>],
    settled: Timestamp,
    regardless_of_size: Timestamp,
) -> Result<Option<Arc<Part>>> {
    let has_operands = |summary: &Summary| summary.operand_bytes > 0 && summary.matters_at(settled);
    let inputs: Vec<_> = inputs.iter().filter(|p| has_operands(&p.summary)).cloned().collect();
    let mut puts = ChunkBuilder::new();
    for mut window in Windows::forward(&inputs, view.bounds()) {
        window.pages.retain(|page| has_operands(&page.info().summary));
        let pages = window.pages.iter().map(|page| page.versions()).collect::<Result<Vec<_>>>()?;
        let chains = merge::visible(&window, settled)?.chains;
        let newest = chains.iter().filter_map(|chain| chain.operands.last()).map(|(_, place)| {
            (pages[place.source].keys.get(place.row), pages[place.source].get(place.row))
        });
        let (keys, operands): (Vec<&[u8]>, Vec<Version>) = newest.unzip();
        let stored = match view.stored(&keys, settled) {
            // The rows beneath are in a damaged run. Their operands can still be written as they are.
            Err(StorageError::Corrupt { .. }) => continue,
            stored => stored?,
        };
        for ((key, operand), stored) in keys.iter().zip(operands).zip(stored) {
            let base_bytes = stored.base.as_ref().map_or(0, |base| base.len() as u64);
            let pays = base_bytes <= SMALL_ROW_BYTES + stored.operands.len() as u64 * OPERAND_SHARE;
            if stored.commit_ts != operand.commit_ts
                || !(pays || operand.commit_ts <= regardless_of_size)
            {
                continue;
            }
            match stored.into_value() {
                Ok(row) => {
                    let put = Version { kind: Kind::Put, ..operand };
                    row.iter().for_each(|row| puts.push(key, put, row));
                }
                // Its readers get the error. Every other key must still be flushed and compacted.
                Err(error) => tracing::warn!(%error, "a row's operands are left unfolded"),
            }
        }
    }
    Ok(puts.finish(Body::Chunk, &view.layers.resources))
}
