//! Sends a request's cop tasks, one a region, and gathers their pages.
//!
//! A page is complete up to its resume key, so a task that is cut off is sent again for the keys
//! that remain, to whichever regions and leaders hold them by then. No row is lost or repeated.

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use copra_proto::coprocessor::{Condition, OperatorStats, Page, Task, TaskError};
use copra_proto::ids::NodeId;
use copra_proto::metadata::KeyRange;
use copra_proto::service::RpcError;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::retry::Retry;
use crate::router::{Failure, Router};
use crate::routes::Route;
use crate::waiting::Caller;
use crate::{KvError, Result, Snapshot};

/// How far a task runs ahead of its reader.
const PAGES_AHEAD: usize = 2;
/// MySQL's default for `max_error_count`.
const MAX_WARNINGS: usize = 1024;

/// A plan to run over key ranges.
#[derive(Clone, Debug)]
pub struct CopRequest {
    /// Ascending and disjoint, also when `reverse` is set.
    pub ranges: Vec<KeyRange>,
    pub plan: Bytes,
    pub reverse: bool,
    /// Deliver the tasks' results in scan order, not as they come.
    pub keep_order: bool,
    /// How many tasks run at a time.
    pub concurrency: usize,
    /// How many of the first output rows, in scan order, the KV nodes count and leave out. The
    /// plan must then end in a limit, which does not include them.
    pub skip: u64,
}

/// What the pages received so far cost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopStats {
    pub tasks: u64,
    pub pages: u64,
    /// Their size on the network, or in memory if they crossed none.
    pub bytes: u64,
    /// Rows left out for [`CopRequest::skip`].
    pub skipped: u64,
    /// Totals for each operator, from the scan up.
    pub operators: Vec<OperatorStats>,
}

/// A page, and whether it is the first of its task.
type Delivery = Result<(Page, bool)>;
/// Pages that are read to their end before the next lane's: one task's, or in any order all.
type Lane = mpsc::Receiver<Delivery>;

/// The results of a request. Dropping it stops the tasks.
pub struct CopStream {
    lanes: mpsc::Receiver<Option<Lane>>,
    lane: Option<Lane>,
    finished: bool,
    batches: std::vec::IntoIter<RecordBatch>,
    stats: CopStats,
    warnings: Vec<Condition>,
}

impl CopStream {
    pub(crate) fn start(snapshot: Snapshot, request: CopRequest) -> Self {
        let (sender, lanes) = mpsc::channel(request.concurrency.max(1));
        snapshot.client.env().clone().spawn(async move {
            let dispatch = Dispatch { snapshot, request };
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = dispatch.run(&sender) => {}
            }
        });
        let batches = Vec::new().into_iter();
        Self {
            lanes,
            lane: None,
            finished: false,
            batches,
            stats: CopStats::default(),
            warnings: Vec::new(),
        }
    }

    /// The next batch, or `None` at the end. Cancelling the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while !self.finished {
            if let Some(batch) = self.batches.next() {
                return Ok(Some(batch));
            }
            match &mut self.lane {
                Some(lane) => match lane.recv().await {
                    Some(delivery) => self.accept(delivery?),
                    None => self.lane = None,
                },
                None => {
                    // The end is announced, so that a dispatcher that died is not taken for it.
                    let stopped = || KvError::Failed("the cop tasks stopped unexpectedly".into());
                    self.lane = self.lanes.recv().await.ok_or_else(stopped)?;
                    self.finished = self.lane.is_none();
                }
            }
        }
        Ok(None)
    }

    pub fn stats(&self) -> &CopStats {
        &self.stats
    }

    /// The warnings received since the last call.
    pub fn take_warnings(&mut self) -> Vec<Condition> {
        std::mem::take(&mut self.warnings)
    }

    fn accept(&mut self, (page, first): (Page, bool)) {
        let stats = &mut self.stats;
        stats.tasks += u64::from(first);
        stats.pages += 1;
        stats.skipped += page.skipped;
        stats.bytes += page.wire_bytes.unwrap_or_else(|| bytes_in_memory(&page.batches));
        let operators = stats.operators.len().max(page.operators.len());
        stats.operators.resize(operators, OperatorStats::default());
        for (total, operator) in stats.operators.iter_mut().zip(page.operators) {
            total.rows += operator.rows;
            total.nanos += operator.nanos;
        }
        self.warnings.extend(page.warnings);
        self.warnings.truncate(MAX_WARNINGS);
        self.batches = page.batches.into_iter();
    }
}

fn bytes_in_memory(batches: &[RecordBatch]) -> u64 {
    let columns = batches.iter().flat_map(RecordBatch::columns);
    columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) as u64).sum()
}

/// The ranges that fall in one region.
struct Piece {
    route: Arc<Route>,
    ranges: Vec<KeyRange>,
}

struct Dispatch {
    snapshot: Snapshot,
    request: CopRequest,
}

impl Dispatch {
    fn router(&self) -> &Router {
        self.snapshot.client.router()
    }

    async fn run(&self, lanes: &mpsc::Sender<Option<Lane>>) {
        let concurrency = self.request.concurrency.max(1);
        let open_lane = async |capacity| {
            let (pages, lane) = mpsc::channel(capacity);
            // A failure means that the reader has gone, which also ends this task.
            let _ = lanes.send(Some(lane)).await;
            pages
        };
        match self.cut(self.request.ranges.clone()).await {
            Ok(pieces) => {
                // What is left to skip in a region is known only once those before it are counted.
                let (mut pieces, mut skip) = (pieces.into_iter(), self.request.skip);
                while skip > 0
                    && let Some(piece) = pieces.next()
                {
                    let pages = open_lane(PAGES_AHEAD).await;
                    if let Err(error) = self.complete(piece, &mut skip, &pages).await {
                        let _ = pages.send(Err(error)).await;
                        return;
                    }
                }
                let shared = match self.request.keep_order {
                    true => None,
                    false => Some(open_lane(PAGES_AHEAD * concurrency).await),
                };
                let with_lane = |piece| async {
                    match &shared {
                        Some(pages) => (piece, pages.clone()),
                        None => (piece, open_lane(PAGES_AHEAD).await),
                    }
                };
                let run = |(piece, pages): (Piece, mpsc::Sender<Delivery>)| async move {
                    if let Err(error) = self.complete(piece, &mut 0, &pages).await {
                        let _ = pages.send(Err(error)).await;
                    }
                };
                stream::iter(pieces).then(with_lane).for_each_concurrent(concurrency, run).await;
            }
            Err(error) => drop(open_lane(1).await.send(Err(error)).await),
        }
        let _ = lanes.send(None).await;
    }

    /// Cuts ranges at region boundaries, into pieces in scan order.
    async fn cut(&self, ranges: Vec<KeyRange>) -> Result<Vec<Piece>> {
        let mut pieces: Vec<Piece> = Vec::new();
        for mut range in ranges {
            while !range.is_empty() {
                if !pieces.last().is_some_and(|last| last.route.region.range.contains(&range.start))
                {
                    let route = self.router().locate(&range.start).await?;
                    pieces.push(Piece { route, ranges: Vec::new() });
                }
                let piece = pieces.last_mut().expect("one was just found or added");
                let region = &piece.route.region.range;
                piece.ranges.extend(range.intersect(region));
                if region.end.is_empty() {
                    break;
                }
                range.start = region.end.clone();
            }
        }
        if self.request.reverse {
            pieces.reverse();
        }
        Ok(pieces)
    }

    /// Delivers all of a piece, through however many tasks that takes, and counts `skip` down.
    async fn complete(
        &self,
        piece: Piece,
        skip: &mut u64,
        pages: &mpsc::Sender<Delivery>,
    ) -> Result<()> {
        let mut pending = vec![piece];
        let mut retry = Retry::default();
        while let Some(mut piece) = pending.pop() {
            let node = piece.route.leader();
            let failure = match self.run_task(&mut piece, skip, node, pages, &mut retry).await {
                Ok(()) => continue,
                Err(TaskError::Sql(Condition { code, message })) => {
                    return Err(KvError::Coprocessor { code, message });
                }
                Err(TaskError::Refused(reason)) => Failure::Refused(reason),
                Err(TaskError::Rpc(error)) => Failure::Rpc(error),
            };
            let recovery = Box::pin(self.router().recover(&piece.route, node, failure, &mut retry));
            if let Some(holders) = recovery.await? {
                retry = Retry::default();
                Box::pin(Caller::reader(&self.snapshot.client).wait_for(holders)).await?;
            }
            pending.extend(self.cut(piece.ranges).await?.into_iter().rev());
        }
        Ok(())
    }

    /// Runs one task. On an error, `piece` holds the ranges that are left.
    async fn run_task(
        &self,
        piece: &mut Piece,
        skip: &mut u64,
        node: NodeId,
        pages: &mpsc::Sender<Delivery>,
        retry: &mut Retry,
    ) -> std::result::Result<(), TaskError> {
        let mut task = self.router().service(node).map_err(TaskError::Rpc)?.coprocess(Task {
            target: self.router().target(&piece.route.region),
            ts: self.snapshot.ts(),
            ranges: piece.ranges.clone(),
            reverse: self.request.reverse,
            plan: self.request.plan.clone(),
            skip: Some(*skip),
            own: self.snapshot.own,
            only_if_short: None,
        });
        let mut first = true;
        while let Some(page) = task.next().await {
            let page = page?;
            let resume = page.resume.clone();
            *skip = skip.saturating_sub(page.skipped);
            *retry = Retry::default();
            let abandoned = pages.send(Ok((page, std::mem::take(&mut first)))).await.is_err();
            match resume {
                Some(key) if !abandoned => {
                    keep_unread(&mut piece.ranges, key, self.request.reverse)
                }
                _ => return Ok(()),
            }
        }
        Err(TaskError::Rpc(RpcError::NoAnswer(format!("node {node}"))))
    }
}

/// Keeps the keys from `resume` up, or in reverse those below it.
fn keep_unread(ranges: &mut Vec<KeyRange>, resume: Bytes, reverse: bool) {
    if reverse {
        ranges.truncate(ranges.partition_point(|range| range.start < resume));
        if let Some(last) = ranges.last_mut().filter(|last| last.ends_after(&resume)) {
            last.end = resume;
        }
    } else {
        ranges.drain(..ranges.partition_point(|range| !range.ends_after(&resume)));
        if let Some(first) = ranges.first_mut().filter(|first| first.start < resume) {
            first.start = resume;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unread(resume: &'static str, reverse: bool) -> String {
        let mut ranges = vec![KeyRange::new("b", "d"), KeyRange::new("f", "")];
        keep_unread(&mut ranges, resume.into(), reverse);
        let shown =
            ranges.iter().map(|r| format!("{}..{}", r.start.escape_ascii(), r.end.escape_ascii()));
        shown.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_resume_key_is_unread_going_forward() {
        assert_eq!(unread("a", false), "b..d f..");
        assert_eq!(unread("c", false), "c..d f..");
        assert_eq!(unread("d", false), "f..");
        assert_eq!(unread("x", false), "x..");
    }

    #[test]
    fn a_resume_key_is_read_going_backward() {
        assert_eq!(unread("x", true), "b..d f..x");
        assert_eq!(unread("f", true), "b..d");
        assert_eq!(unread("c", true), "b..c");
        assert_eq!(unread("b", true), "");
    }
}
