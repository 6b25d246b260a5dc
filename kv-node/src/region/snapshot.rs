//! Raft snapshots: the durable manifest and its runs, as one stream of bytes.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use copra_proto::env::Env;
use copra_proto::ids::RegionId;
use copra_proto::metadata::Region;
use copra_replication::{Application, Fatal, Group, Snapshot, SnapshotError};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;

use super::replicas::Claim;
use super::{Machine, Manifest, Replica, Replicas};
use crate::storage::{Export, Import};

const CHUNK_BYTES: usize = 1 << 20;

/// Comes before the chunks, which hold the manifest and then the runs.
#[derive(Clone, PartialEq, prost::Message)]
struct Descriptor {
    #[prost(message, required, tag = "1")]
    region: Region,
    #[prost(uint64, required, tag = "2")]
    manifest_bytes: u64,
}

/// A snapshot on this node's disk that no manifest lists yet.
pub(crate) struct Staged {
    manifest: Manifest,
    import: Import,
    _claim: Claim,
}

impl Replica {
    pub(super) async fn snapshot(&self, at_least: u64) -> Result<Snapshot, SnapshotError> {
        let mut durable = self.durable.lock().await;
        if durable.applied < at_least || self.owes_flush() {
            self.flush_holding(&mut durable).await.map_err(SnapshotError::new)?;
        }
        let manifest = Bytes::from(durable.encode_to_vec());
        let descriptor =
            Descriptor { region: self.region.clone(), manifest_bytes: manifest.len() as u64 };
        let head: Vec<_> =
            manifest.chunks(CHUNK_BYTES).map(|chunk| Ok(manifest.slice_ref(chunk))).collect();

        // A store that has runs changes them only under the lock that is held here.
        let exports: Vec<_> = self.stores().iter().map(|(_, store)| store.export()).collect();
        let env = self.context.env.clone();
        let runs = stream::iter(exports).flat_map(move |export| chunks_of(export, env.clone()));
        Ok(Snapshot {
            index: durable.applied,
            descriptor: descriptor.encode_to_vec().into(),
            chunks: stream::iter(head).chain(runs).boxed(),
        })
    }
}

fn chunks_of(export: Export, env: Env) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(export, move |mut export| {
        let read = env.blocking(move || (export.read(CHUNK_BYTES), export));
        async move {
            let (chunk, export) = read.await;
            Ok(chunk.map_err(io::Error::other)?.map(|chunk| (chunk, export)))
        }
    })
}

/// The node's side of receiving snapshots.
pub(crate) struct Receiver(pub Arc<Replicas>);

#[async_trait]
impl Application for Receiver {
    type Machine = Machine;
    type Staged = Staged;

    /// Leaders refuse writes at the budget, so only a node that lags behind them gets to twice that.
    fn has_room(&self) -> bool {
        let context = &self.0.context;
        let has_room = context.storage.row_store_bytes() / 2 <= context.config.row_store_bytes;
        if !has_room {
            context.flush_wanted.notify_one();
        }
        has_room
    }

    async fn stage(&self, _: RegionId, snapshot: Snapshot) -> Result<Staged, SnapshotError> {
        let Snapshot { descriptor, mut chunks, .. } = snapshot;
        let descriptor = Descriptor::decode(descriptor).map_err(SnapshotError::new)?;
        if !self.0.context.disk.takes_writes() {
            return Err(SnapshotError::new("the disk is full"));
        }
        // The overlapping replica is behind: its own log or snapshot will shrink it.
        let overlap = || SnapshotError::new("its range overlaps another replica on this node");
        let claim = self.0.claim(&descriptor.region).ok_or_else(overlap)?;

        let mut manifest = BytesMut::new();
        while (manifest.len() as u64) < descriptor.manifest_bytes {
            let cut_short = || SnapshotError::new("it ends inside its manifest");
            manifest.extend_from_slice(&chunks.try_next().await?.ok_or_else(cut_short)?);
        }
        let manifest = Manifest::parse(manifest.freeze()).map_err(SnapshotError::new)?;
        let context = &self.0.context;
        let mut import = context.storage.import(manifest.all_runs().cloned().collect());
        while let Some(chunk) = chunks.try_next().await? {
            let write = context.env.blocking(move || import.write(&chunk).map(|()| import));
            import = write.await.map_err(SnapshotError::new)?;
        }
        Ok(Staged { manifest, import, _claim: claim })
    }

    async fn install(
        &self,
        group: Group<Machine>,
        staged: Staged,
        old: Option<Machine>,
    ) -> Result<Machine, Fatal> {
        let Staged { mut manifest, import, _claim } = staged;
        let context = &self.0.context;
        if let Some(Machine { replica: old, .. }) = &old {
            // Once retired under this lock, it writes no further manifest.
            let _durable = old.durable.lock().await;
            old.retire(&mut old.state.lock());
        }
        let local = context.env.blocking(|| import.finish()).await.map_err(Fatal::new)?;
        manifest.all_runs_mut().zip(local).for_each(|(listed, local)| *listed = local);
        Manifest::save_all(context, &[&manifest]).await?;
        if let Some(old) = old {
            old.replica.destroy_stores();
        }
        tracing::info!("region {} was installed from a snapshot", manifest.region.id);
        self.0.open(group, manifest).await
    }
}
