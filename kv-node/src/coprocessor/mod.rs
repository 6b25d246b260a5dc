//! Runs a cop task over a pinned view.
//!
//! The scan is cut into morsels. Each runs the plan's whole pipeline on a compute pool and becomes
//! one page, so one region keeps every core busy. Pages leave in the order of the scan, and each
//! says where a new task would go on. Only a few morsels run ahead of the reader, and those that
//! have not started when it drops the stream never do.
//!
//! While a task has rows to skip, its morsels run one at a time, each told how many are left.

mod bounds;
mod morsel;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use copra_proto::coprocessor::{Page, PageStream, Task, TaskError};
use copra_proto::env::Env;
use copra_proto::kv::Reason;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use self::morsel::Program;
use crate::storage::{Morsel, Scanner, View};

/// Morsels start small, so that a short scan still uses several cores, and grow until the cost of
/// setting one up no longer shows. In uncompressed bytes.
const FIRST_MORSEL_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 512 << 10 };
const MAX_MORSEL_BYTES: u64 = 8 * FIRST_MORSEL_BYTES;
/// With a limit, the first few rows are often all that is wanted.
const FIRST_LIMITED_MORSEL_BYTES: u64 = 1;
/// Morsels in flight for each core: one running, and one queued behind it.
const MORSELS_PER_CORE: usize = 2;
/// A task within both limits is done sooner than another thread could be woken for it.
const MAX_INLINE_PLAN_BYTES: usize = 4 << 10;
const MAX_INLINE_VERSIONS: usize = 512;
/// A task of more morsels than this is a long query, which gives way to other work.
const MAX_PROMPT_MORSELS: usize = 4;

/// The caller has made sure that `view` holds every commit in the task's ranges up to its timestamp.
pub fn run(env: Env, view: View, task: Task) -> PageStream {
    let pages = stream::once(Run::start(env, view, task)).map_ok(|run| {
        stream::try_unfold(run, |mut run| async move {
            Ok(run.next_page().await?.map(|page| (page, run)))
        })
    });
    pages.try_flatten().boxed()
}

type PendingPage = BoxFuture<'static, Result<Page, TaskError>>;

struct Run {
    env: Env,
    program: Arc<Program>,
    /// `None` once no more morsels are needed.
    scanner: Option<Scanner>,
    /// In the order of the scan, each with its resume key.
    running: VecDeque<(PendingPage, Option<Bytes>)>,
    max_running: usize,
    morsel_bytes: u64,
    morsels_cut: usize,
    /// Output rows that would complete the task.
    rows_wanted: Option<u64>,
    /// Output rows that are still to be left out before those.
    rows_to_skip: u64,
    may_run_inline: bool,
    only_if_short: bool,
}

impl Run {
    async fn start(env: Env, view: View, task: Task) -> Result<Self, TaskError> {
        let (rows_to_skip, only_if_short) = (task.skip(), task.only_if_short());
        let Task { ts, ranges, reverse, plan, .. } = task;
        let small_plan = plan.len() <= MAX_INLINE_PLAN_BYTES;
        let program = if small_plan {
            Program::decode(&plan)?
        } else {
            env.compute(move || Program::decode(&plan)).await?
        };
        let rows_wanted = program.limit();
        if rows_to_skip > 0 && rows_wanted.is_none() {
            return Err(Reason::Failed("only a task with a limit can skip rows".into()).into());
        }
        let (max_running, morsel_bytes) = match rows_wanted {
            Some(_) => (1, FIRST_LIMITED_MORSEL_BYTES),
            None => (env.cores() * MORSELS_PER_CORE, FIRST_MORSEL_BYTES),
        };
        Ok(Self {
            env,
            program: Arc::new(program),
            scanner: Some(view.scanner(&ranges, ts, reverse)),
            running: VecDeque::new(),
            max_running,
            morsel_bytes,
            morsels_cut: 0,
            rows_wanted,
            rows_to_skip,
            may_run_inline: small_plan,
            only_if_short,
        })
    }

    async fn next_page(&mut self) -> Result<Option<Page>, TaskError> {
        self.start_morsels();
        let Some((page, resume)) = self.running.pop_front() else { return Ok(None) };
        let mut page = Page { resume, ..page.await? };

        if let Some(wanted) = &mut self.rows_wanted {
            let rows = page.batches.iter().map(|batch| batch.num_rows() as u64).sum();
            *wanted = wanted.saturating_sub(rows);
            if *wanted == 0 {
                page.resume = None;
                self.scanner = None;
                self.running.clear();
            }
        }
        if self.only_if_short && page.resume.is_some() {
            return Ok(None);
        }
        self.rows_to_skip -= page.skipped;
        if self.rows_to_skip == 0 {
            self.max_running = (self.max_running + 1).min(self.env.cores() * MORSELS_PER_CORE);
        }
        self.morsel_bytes = (self.morsel_bytes * 2).clamp(FIRST_MORSEL_BYTES, MAX_MORSEL_BYTES);
        Ok(Some(page))
    }

    fn start_morsels(&mut self) {
        let mut morsels = Vec::new();
        while self.running.len() + morsels.len() < self.max_running
            && let Some(scanner) = &mut self.scanner
        {
            let may_run_inline = std::mem::take(&mut self.may_run_inline);
            let wanted = self.rows_wanted.map(|wanted| wanted.saturating_add(self.rows_to_skip));
            let short = may_run_inline.then(|| short_morsel(scanner, wanted)).flatten();
            let is_short = short.is_some();
            let morsel = short.unwrap_or_else(|| scanner.next_morsel(self.morsel_bytes));
            let is_inline = is_short || (may_run_inline && morsel.is_within(MAX_INLINE_VERSIONS));
            if self.only_if_short && !is_inline {
                self.scanner = None;
                break;
            }
            let resume = scanner.resume_key();
            if resume.is_none() {
                self.scanner = None;
            }
            morsels.push((morsel, is_inline, resume));
        }
        let may_end_soon = self.scanner.is_none() || self.rows_wanted.is_some();
        self.morsels_cut += morsels.len();
        let is_prompt = may_end_soon && self.morsels_cut <= MAX_PROMPT_MORSELS;
        for (morsel, is_inline, resume) in morsels {
            let (program, skip) = (self.program.clone(), self.rows_to_skip);
            let run = move || program.run(morsel, skip);
            let page = match (is_inline, is_prompt) {
                (true, _) => future::ready(run()).boxed(),
                (false, true) => self.env.compute(run).boxed(),
                (false, false) => self.env.bulk(run).boxed(),
            };
            self.running.push_back((page, resume));
        }
    }
}

/// The whole scan if it is short, or else a start of it that is likely to have the `wanted` rows.
fn short_morsel(scanner: &mut Scanner, wanted: Option<u64>) -> Option<Morsel> {
    scanner.rest_if_within(MAX_INLINE_VERSIONS).or_else(|| {
        // Twice as many leave room for deleted and filtered rows.
        let rows = wanted?.saturating_mul(2).clamp(1, MAX_INLINE_VERSIONS as u64);
        scanner.next_rows_if_within(rows as usize, MAX_INLINE_VERSIONS)
    })
}
