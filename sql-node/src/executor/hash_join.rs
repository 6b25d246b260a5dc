//! Hash join: builds a table of one side, and probes it with the other on all cores.
//!
//! If the build side passes the memory budget, both sides are cut into partitions on disk by their
//! keys, and each pair of partitions is joined in turn.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::{BATCH_ROWS, JoinSide, JoinTable, Joiner, KeyFilter, Probe, batch};

use super::memory::Reservation;
use super::node::{Executor, Node};
use super::pool::{self, Jobs};
use super::scope::Scope;
use super::spill::{MOST_SPILL_DEPTH, Partitions, SpillFile};
use super::statistics::Counters;

/// What the table's index is expected to spend on a row.
const INDEX_BYTES_PER_ROW: usize = 24;

pub(super) struct HashJoin {
    joiner: Arc<Joiner>,
    scope: Scope,
    /// What is still to be joined: at first the inputs, and then their spilled parts.
    pending: Vec<Sides>,
    probing: Option<Probing>,
    memory: Reservation,
    file: Option<Arc<SpillFile>>,
}

struct Sides {
    build: Node,
    probe: Node,
    /// How many times they have been partitioned.
    depth: u64,
}

/// A step's output, and the probe if it has more to do.
pub(super) type Step = Result<(Option<RecordBatch>, Option<Box<Probe>>)>;

pub(super) fn step(mut probe: Box<Probe>) -> Step {
    let output = probe.step()?;
    Ok((output, (!probe.is_done()).then_some(probe)))
}

/// The oldest step's output, if it has any, or `None` if no step is left.
pub(super) async fn next_output(steps: &mut Jobs<Step>) -> Result<Option<Option<RecordBatch>>> {
    let Some((output, unfinished)) = steps.pop().await.transpose()? else { return Ok(None) };
    if let Some(probe) = unfinished {
        steps.push_front(move || step(probe));
    }
    Ok(Some(output))
}

struct Probing {
    table: Arc<JoinTable>,
    input: Node,
    steps: Jobs<Step>,
}

impl Probing {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            while self.steps.wants_more()
                && let Some(batch) = self.input.next().await?
            {
                let table = self.table.clone();
                self.steps
                    .push(batch.num_rows(), move || step(Box::new(Probe::new(table, batch)?)));
            }
            match next_output(&mut self.steps).await? {
                Some(None) => {}
                output => return Ok(output.flatten()),
            }
        }
    }
}

impl HashJoin {
    pub fn new(joiner: Arc<Joiner>, left: Node, right: Node, scope: &Scope) -> Self {
        let (build, probe) = match joiner.build_side() {
            JoinSide::Left => (left, right),
            JoinSide::Right => (right, left),
        };
        Self {
            joiner,
            scope: scope.clone(),
            pending: vec![Sides { build, probe, depth: 0 }],
            probing: None,
            memory: scope.memory().reserve(),
            file: None,
        }
    }

    /// Forbids spilling, so that the output keeps the order of the probe side.
    pub fn keeping_order(mut self) -> Self {
        self.pending.iter_mut().for_each(|sides| sides.depth = MOST_SPILL_DEPTH);
        self
    }

    /// Reads the build side. Returns nothing if the pair has no output or has been spilled.
    async fn build(&mut self, mut sides: Sides) -> Result<Option<Probing>> {
        let can_spill = sides.depth < MOST_SPILL_DEPTH
            && !self.joiner.partition_keys(JoinSide::Left).is_empty();
        let (mut held, mut rows) = (Vec::new(), 0);
        self.memory.resize(0)?;
        while let Some(input) = sides.build.next().await? {
            self.memory
                .grow(batch::memory_bytes(&input) + INDEX_BYTES_PER_ROW * input.num_rows())?;
            rows += input.num_rows();
            held.push(input);
            if can_spill && self.memory.should_spill() {
                self.spill(held, sides).await?;
                return Ok(None);
            }
        }
        if rows == 0 && self.joiner.drops_unmatched_probes() {
            return Ok(None);
        }
        let joiner = self.joiner.clone();
        let build = move || joiner.build(held).map(|table| (table.key_filters(), table));
        let (filters, table) = pool::run(self.scope.env(), rows, build).await?;
        filters.iter().for_each(|filter| sides.probe.offer_filter(filter));
        sides.probe.open()?;
        self.memory.resize(table.memory_bytes())?;
        let steps = Jobs::parallel(self.scope.env());
        Ok(Some(Probing { table: Arc::new(table), input: sides.probe, steps }))
    }

    async fn spill(&mut self, held: Vec<RecordBatch>, mut sides: Sides) -> Result<()> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(SpillFile::create(self.scope.env()).await?).clone(),
        };
        let [mut build, mut probe] =
            [self.joiner.build_side(), self.joiner.probe_side()].map(|side| {
                Partitions::new(
                    file.clone(),
                    self.joiner.partition_keys(side),
                    sides.depth,
                    &self.scope,
                )
            });
        write_all(&mut build, held, &mut sides.build, &mut self.memory).await?;
        sides.probe.open()?;
        write_all(&mut probe, Vec::new(), &mut sides.probe, &mut self.memory).await?;
        let pairs = build.into_nodes().zip(probe.into_nodes());
        self.pending.extend(pairs.map(|(build, probe)| Sides {
            build,
            probe,
            depth: sides.depth + 1,
        }));
        Ok(())
    }
}

/// Writes `held` and the rest of `input`, gathering small batches so that parts are not tiny.
async fn write_all(
    parts: &mut Partitions,
    held: Vec<RecordBatch>,
    input: &mut Node,
    memory: &mut Reservation,
) -> Result<()> {
    let mut held = held.into_iter();
    let (mut gathered, mut rows) = (Vec::new(), 0);
    loop {
        let next = match held.next() {
            Some(batch) => Some(batch),
            None => {
                memory.resize(0)?;
                input.next().await?
            }
        };
        let is_last = next.is_none();
        rows += next.as_ref().map_or(0, RecordBatch::num_rows);
        gathered.extend(next);
        if rows >= BATCH_ROWS || is_last && rows > 0 {
            parts.write(batch::concat(&std::mem::take(&mut gathered))?).await?;
            rows = 0;
        }
        if is_last {
            return Ok(());
        }
    }
}

#[async_trait]
impl Executor for HashJoin {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        let Some(Sides { build, probe, .. }) = self.pending.first_mut() else { return };
        for (side, column) in self.joiner.sources(filter.column) {
            let input = if side == self.joiner.build_side() { &mut *build } else { &mut *probe };
            input.offer_filter(&filter.at(column));
        }
    }

    /// The probe side opens only when the build side has shown which of its rows are needed.
    fn open(&mut self) -> Result<()> {
        self.pending.iter_mut().try_for_each(|sides| sides.build.open())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(probing) = &mut self.probing {
                if let Some(output) = probing.next().await? {
                    return Ok(Some(output));
                }
                let table = probing.table.clone();
                self.probing = None;
                let rows = table.rows().num_rows();
                if let Some(rest) =
                    pool::run(self.scope.env(), rows, move || table.finish()).await?
                {
                    return Ok(Some(rest));
                }
            }
            let Some(sides) = self.pending.pop() else { return Ok(None) };
            self.probing = self.build(sides).await?;
        }
    }

    fn report(&self, counters: &mut Counters) {
        counters.peak_memory_bytes = Some(self.memory.peak_bytes());
        counters.spilled_bytes = Some(self.file.as_ref().map_or(0, |file| file.bytes()));
    }
}
