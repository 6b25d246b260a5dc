//! Decides whether a client is who it says, whichever protocol it speaks.

use std::net::IpAddr;
use std::sync::Arc;

use copra_compute::{ErrorCode, Result, SqlError};
use foldhash::HashMap;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::account::{Account, AccountId};
use super::password::PasswordHash;
use super::rights::host_of;
use super::{Identity, Plugin, ROOT, Secret, pattern};
use crate::SqlNode;
use crate::catalog::Catalog;

/// Where a client is, and whether its connection is encrypted.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub ip: IpAddr,
    pub tls: bool,
}

/// For each slow hash that a client has matched, a fast verifier. Kept only in memory.
type Verifiers = Mutex<HashMap<AccountId, (PasswordHash, Vec<u8>)>>;

/// What the logins of one node share.
pub struct Gate {
    node: SqlNode,
    verifiers: Verifiers,
    /// Wrong passwords can keep at most half of the cores busy.
    slow_jobs: Arc<Semaphore>,
}

/// A login in progress. A name that has no account goes through the same steps as a wrong password.
pub struct Attempt<'a> {
    verifiers: &'a Verifiers,
    user: &'a str,
    peer: Peer,
    account: Option<Arc<Account>>,
}

impl Gate {
    pub fn new(node: SqlNode) -> Self {
        let slow_jobs = Arc::new(Semaphore::new(node.env().cores().div_ceil(2)));
        Self { node, verifiers: Mutex::default(), slow_jobs }
    }

    pub fn attempt<'a>(&'a self, catalog: &Catalog, user: &'a str, peer: Peer) -> Attempt<'a> {
        Attempt::new(&self.verifiers, catalog, user, peer)
    }

    /// Runs slow arithmetic for a client that has not logged in, in its turn and off the network's
    /// threads.
    pub async fn slowly<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.slow_jobs.clone().acquire_owned().await;
        self.node.env().blocking(move || (job(), turn).0).await
    }
}

impl<'a> Attempt<'a> {
    /// Finds the account of `user` whose host fits the client most narrowly.
    fn new(verifiers: &'a Verifiers, catalog: &Catalog, user: &'a str, peer: Peer) -> Self {
        let admitting =
            catalog.accounts().filter(|account| account.name.user == user).filter_map(|account| {
                Some((pattern::host_rank(&account.name.host, peer.ip)?, account))
            });
        let account = admitting.max_by_key(|(rank, _)| *rank).map(|(_, account)| account.clone());
        Attempt { verifiers, user, peer, account }
    }

    pub fn plugin(&self) -> Plugin {
        self.account.as_ref().map_or(Plugin::DEFAULT, |account| account.plugin)
    }

    /// Judges the plugin's answer to `nonce`. `None` means that only the password itself can tell.
    pub fn by_scramble(&self, scramble: &[u8], nonce: &[u8]) -> Option<Result<Identity>> {
        // Both plugins send nothing for an empty password; some clients send one zero.
        if matches!(scramble, [] | [0]) {
            return Some(self.conclude(self.hash().is_none(), false));
        }
        let plugin = self.plugin();
        let matches =
            self.verifier().is_some_and(|known| plugin.is_scramble(scramble, nonce, &known));
        (matches || plugin == Plugin::Native).then(|| self.conclude(matches, true))
    }

    pub async fn by_password(&self, gate: &Gate, password: Secret) -> Result<Identity> {
        if password.0.is_empty() {
            return self.conclude(self.hash().is_none(), false);
        }
        let verifier = self.plugin().verifier(&password);
        let is_known = || self.verifier().is_some_and(|known| known[..].ct_eq(&verifier).into());
        if is_known() {
            return self.conclude(true, true);
        }
        let turn = gate.slow_jobs.clone().acquire_owned().await;
        // Of a pool of connections that open together, only the first pays for the hash.
        if is_known() {
            return self.conclude(true, true);
        }
        let hash = self.hash().cloned().unwrap_or_else(PasswordHash::decoy);
        let job = move || (hash.matches(&password).then_some(hash), turn);
        let (matched, _turn) = gate.node.env().blocking(job).await;
        let matches = matched.is_some();
        if let (Some(hash), Some(account)) = (matched, &self.account) {
            self.verifiers.lock().insert(account.id, (hash, verifier));
        }
        self.conclude(matches, true)
    }

    pub fn denied(&self, used_password: bool) -> SqlError {
        let used = if used_password { "YES" } else { "NO" };
        self.refusal(ErrorCode::AccessDenied, &format!(" (using password: {used})"))
    }

    fn refusal(&self, code: ErrorCode, reason: &str) -> SqlError {
        let (user, host) = (self.user, host_of(self.peer.ip));
        SqlError::new(code, format!("Access denied for user '{user}'@'{host}'{reason}"))
    }

    fn hash(&self) -> Option<&PasswordHash> {
        self.account.as_ref()?.password.as_ref()
    }

    /// A remembered verifier counts only while the account has the hash that it was checked against.
    fn verifier(&self) -> Option<Vec<u8>> {
        match self.hash()? {
            PasswordHash::Native { verifier } => Some(verifier.clone()),
            hash => {
                let verifiers = self.verifiers.lock();
                let (checked, verifier) = verifiers.get(&self.account.as_ref()?.id)?;
                (checked == hash).then(|| verifier.clone())
            }
        }
    }

    fn conclude(&self, password_matches: bool, used_password: bool) -> Result<Identity> {
        let is_exposed_root = self.user == ROOT && !used_password && !self.peer.ip.is_loopback();
        let admitted = self.account.as_ref().filter(|account| {
            password_matches && !is_exposed_root && (self.peer.tls || !account.requires_tls)
        });
        match admitted {
            None => Err(self.denied(used_password)),
            Some(account) if account.locked => {
                Err(self.refusal(ErrorCode::AccountHasBeenLocked, ". Account is locked."))
            }
            Some(account) => Ok(Identity::of(account, self.peer.ip)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounts::AccountName;
    use crate::catalog::Entry;

    /// The host of the account that a client with no password gets, or the number of its error.
    fn log_in(accounts: &[(&str, &str)], user: &str, ip: &str) -> Result<String, u16> {
        let (mut catalog, verifiers) = (Catalog::default(), Verifiers::default());
        for (id, (user, host)) in (0..).zip(accounts) {
            let account = Account::new(AccountId(id), AccountName::new(user, host));
            catalog.insert(Entry::Account(Arc::new(account)));
        }
        let peer = Peer { ip: ip.parse().unwrap(), tls: true };
        let verdict = Attempt::new(&verifiers, &catalog, user, peer).by_scramble(&[], &[]).unwrap();
        let identity = verdict.map_err(|error| error.number())?;
        Ok(identity.rights(&catalog).account.host.clone())
    }

    #[test]
    fn a_client_gets_the_narrowest_account_that_admits_it() {
        let accounts = [("a", "%"), ("a", "10.%"), ("a", "localhost"), ("b", "localhost")];
        assert_eq!(log_in(&accounts, "a", "10.0.0.1"), Ok("10.%".into()));
        assert_eq!(log_in(&accounts, "a", "192.0.2.1"), Ok("%".into()));
        assert_eq!(log_in(&accounts, "a", "::1"), Ok("localhost".into()));
        assert_eq!(log_in(&accounts, "b", "10.0.0.1"), Err(1045));
        assert_eq!(log_in(&accounts, "A", "127.0.0.1"), Err(1045));
    }

    #[test]
    fn root_without_a_password_is_only_for_loopback_whatever_its_host() {
        assert_eq!(log_in(&[(ROOT, "%")], ROOT, "127.0.0.1"), Ok("%".into()));
        assert_eq!(log_in(&[(ROOT, "%")], ROOT, "192.0.2.1"), Err(1045));
    }
}
