//! Runs `LOAD DATA LOCAL INFILE`.

use copra_compute::Result;

use super::{Outcome, Script, Session};
use crate::load::FileOffer;

impl Session {
    /// [`Session::execute`] for a client that can send files. See [`crate::load::offer_file`].
    pub async fn execute_with_file(
        &mut self,
        script: &mut Script,
        offer: FileOffer,
    ) -> Result<Outcome> {
        self.file_offer = Some(offer);
        let outcome = self.execute(script).await;
        self.file_offer = None;
        outcome
    }
}
