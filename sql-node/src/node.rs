//! What the sessions of one SQL node share, and the work that it does in the background.

use std::sync::{Arc, Weak};
use std::time::Duration;

use copra_compute::{Collation, ErrorCode, Result};
use copra_kv_client::KvClient;
use copra_proto::env::Env;
use copra_proto::ids::ClientId;
use tokio::time::{Instant, sleep};

use crate::catalog::{CatalogCache, Database, Entry, IdAllocator};
use crate::ddl::{self, OpenWriters, Owners};
use crate::observe::Observer;
use crate::session::{self, Activity, Connections, Login, PlanMemory, Session};

/// How long an unpublished or abandoned schema change can go unnoticed.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Unless it finds `mysql`, `mysqldump --all-databases` dumps nothing and reports success.
pub(crate) const FIRST_DATABASES: [&str; 2] = ["mysql", "test"];

/// The system variables that show how this node was started.
type Flags = std::sync::OnceLock<std::collections::BTreeMap<&'static str, copra_compute::Value>>;

/// A SQL node. Cheap to clone. Its background work ends when the last clone is dropped.
#[derive(Clone)]
pub struct SqlNode(Arc<Shared>);

struct Shared {
    kv: KvClient,
    env: Env,
    catalog: CatalogCache,
    ids: IdAllocator,
    open_writers: OpenWriters,
    owners: Owners,
    activity: Activity,
    plan_memory: PlanMemory,
    connections: Arc<Connections>,
    observer: Observer,
    flags: Flags,
    started: Instant,
}

impl SqlNode {
    /// Loads the catalog, waiting for as long as the cluster is unavailable.
    pub async fn start(kv: KvClient, env: Env) -> Result<Self> {
        let node = Self(Arc::new(Shared {
            catalog: CatalogCache::new(kv.clone()),
            ids: IdAllocator::new(kv.clone()),
            open_writers: OpenWriters::default(),
            owners: Owners::default(),
            activity: Activity::default(),
            plan_memory: PlanMemory::default(),
            connections: Connections::new(ClientId(env.random())),
            observer: Observer::default(),
            flags: Flags::new(),
            started: Instant::now(),
            kv,
            env,
        }));
        while let Err(error) = node.load_catalog().await {
            if error.code == ErrorCode::Internal {
                return Err(error);
            }
            tracing::info!("waiting for the catalog: {}", error.message);
            sleep(UPKEEP_INTERVAL).await;
        }
        node.env().spawn(repeat(Arc::downgrade(&node.0), "catalog upkeep", |node| async move {
            ddl::recover_abandoned(&node, &node.catalog().refresh().await?).await
        }));
        node.env().spawn(repeat(
            Arc::downgrade(&node.0),
            "automatic analysis",
            |node| async move { session::analyze_changed_tables(&node).await },
        ));
        node.env().spawn(repeat(Arc::downgrade(&node.0), "a schema change", |node| async move {
            session::resume_schema_jobs(&node).await
        }));
        node.env().spawn(repeat(Arc::downgrade(&node.0), "reclaiming space", |node| async move {
            ddl::tend_private_tables(&node).await?;
            node.catalog().reclaim().await
        }));
        node.env().spawn(node.0.connections.answer_others(node.kv().clone()));
        Ok(node)
    }

    /// The first node to find the catalog without any change makes its first one.
    async fn load_catalog(&self) -> Result<()> {
        if self.catalog().refresh().await?.head().sequence > 0 {
            return Ok(());
        }
        let mut edit = self.catalog().edit().await?;
        if edit.catalog().head().sequence == 0 {
            for name in FIRST_DATABASES {
                let database = Database { name: name.into(), collation: Collation::DEFAULT };
                edit.put(Entry::Database(Arc::new(database)))?;
            }
            edit.put(crate::accounts::first_account())?;
        }
        edit.commit().await
    }

    /// An id that no other connection to the cluster has.
    pub async fn next_connection_id(&self) -> Result<u32> {
        self.ids().connection_id().await
    }

    pub async fn open_session(&self, login: Login) -> Result<Session> {
        Session::open(self.clone(), login).await
    }

    pub(crate) fn kv(&self) -> &KvClient {
        &self.0.kv
    }

    pub(crate) fn env(&self) -> &Env {
        &self.0.env
    }

    pub(crate) fn catalog(&self) -> &CatalogCache {
        &self.0.catalog
    }

    pub(crate) fn ids(&self) -> &IdAllocator {
        &self.0.ids
    }

    pub(crate) fn open_writers(&self) -> &OpenWriters {
        &self.0.open_writers
    }

    pub(crate) fn owners(&self) -> &Owners {
        &self.0.owners
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.0.activity
    }

    pub(crate) fn plan_memory(&self) -> &PlanMemory {
        &self.0.plan_memory
    }

    pub(crate) fn connections(&self) -> &Connections {
        &self.0.connections
    }

    pub fn observer(&self) -> &Observer {
        &self.0.observer
    }

    pub(crate) fn flags(&self) -> &Flags {
        &self.0.flags
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }
}

async fn repeat<F>(node: Weak<Shared>, name: &'static str, work: impl Fn(SqlNode) -> F)
where
    F: Future<Output = Result<()>>,
{
    loop {
        sleep(UPKEEP_INTERVAL).await;
        let Some(node) = node.upgrade() else { return };
        if let Err(error) = work(SqlNode(node)).await {
            tracing::warn!("{name} failed: {error}");
        }
    }
}
