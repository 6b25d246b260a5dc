//! The settings by which the protocols time a session's client.

use std::time::Duration;

use copra_compute::Result;

use super::Session;
use super::variables::{self, Variables};
use crate::SqlNode;

impl Session {
    pub fn net_read_timeout(&self) -> Duration {
        self.state.config.net_read_timeout
    }

    /// Gives a client that a person types at `interactive_timeout` for its idle time.
    pub fn become_interactive(&mut self) -> Result<()> {
        let seconds = self.state.variables.get(variables::find("interactive_timeout")?);
        self.state.variables.set("wait_timeout", seconds.clone());
        self.state.config = self.state.variables.config()?;
        self.login_variables.push(("wait_timeout", seconds));
        Ok(())
    }

    /// What a greeting announces, before there is a session to ask.
    pub fn autocommits_at_first(node: &SqlNode) -> bool {
        let initial = Variables::initial(&node.catalog().cached(), &[]);
        variables::find("autocommit").is_ok_and(|autocommit| initial.get(autocommit).is_true())
    }
}
