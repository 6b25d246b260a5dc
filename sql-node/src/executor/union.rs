//! UNION ALL.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use copra_compute::Result;
use copra_compute::operators::KeyFilter;

use super::node::{Executor, Node};

/// Reads its inputs in turn, opening each only when it is reached.
pub(super) struct Union {
    inputs: VecDeque<Node>,
}

impl Union {
    pub fn new(inputs: VecDeque<Node>) -> Self {
        Self { inputs }
    }
}

#[async_trait]
impl Executor for Union {
    fn offer_filter(&mut self, filter: &KeyFilter) {
        self.inputs.iter_mut().for_each(|input| input.offer_filter(filter));
    }

    fn open(&mut self) -> Result<()> {
        self.inputs.front_mut().map_or(Ok(()), Node::open)
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(input) = self.inputs.front_mut() {
            if let Some(batch) = input.next().await? {
                return Ok(Some(batch));
            }
            self.inputs.pop_front();
            self.open()?;
        }
        Ok(None)
    }
}
