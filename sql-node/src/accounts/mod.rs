//! Accounts, their passwords and their privileges.
//!
//! An [`Account`] is an entry of the catalog, so a change to one reaches every node as a schema
//! change does. `login` turns a client's proof into an [`Identity`]. For each statement that gives
//! [`Rights`], which `session::authorize` asks.

mod account;
mod change;
mod describe;
mod grant;
mod login;
mod password;
mod pattern;
mod privileges;
mod redact;
mod rights;
mod root;
mod syntax;

pub use self::account::{Account, AccountName};
pub(crate) use self::change::AccountContext;
pub use self::login::{Attempt, Gate, Peer};
pub use self::password::{Plugin, Secret};
pub use self::privileges::Privileges;
pub use self::redact::{may_hold_password, quote_without_passwords, without_passwords};
pub use self::rights::{Identity, Rights};
pub use self::root::ROOT;
pub(crate) use self::root::first_account;
pub(crate) use self::syntax::{AccountCommand, parse};
