//! What is kept of a password, and the arithmetic of the two login plugins.

use std::fmt;
use std::num::NonZeroU32;

use copra_compute::{ErrorCode, Result, SqlError};
use ring::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// MySQL's limit.
const MAX_PASSWORD_BYTES: usize = 256;
const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// For a hash given as text, which would otherwise set the cost of a login at will.
const MAX_ITERATIONS: u32 = 2_000_000;
const PBKDF2_PREFIX: &str = "$pbkdf2-sha256$";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Plugin {
    CachingSha2,
    Native,
}

impl Plugin {
    pub const DEFAULT: Plugin = Plugin::CachingSha2;

    pub fn name(self) -> &'static str {
        match self {
            Plugin::CachingSha2 => "caching_sha2_password",
            Plugin::Native => "mysql_native_password",
        }
    }

    pub fn named(name: &[u8]) -> Option<Plugin> {
        let all = [Plugin::CachingSha2, Plugin::Native];
        all.into_iter().find(|plugin| plugin.name().as_bytes().eq_ignore_ascii_case(name))
    }

    fn algorithm(self) -> &'static Algorithm {
        match self {
            Plugin::CachingSha2 => &SHA256,
            Plugin::Native => &SHA1,
        }
    }

    /// The hash of the password's hash: enough to check a scramble, but not to make one.
    pub(super) fn verifier(self, password: &Secret) -> Vec<u8> {
        self.hash(&[&self.hash(&[&password.0])])
    }

    /// A scramble is the password's hash, masked by a hash of the verifier and the nonce.
    pub(super) fn is_scramble(self, scramble: &[u8], nonce: &[u8], verifier: &[u8]) -> bool {
        let mask = match self {
            Plugin::CachingSha2 => self.hash(&[verifier, nonce]),
            Plugin::Native => self.hash(&[nonce, verifier]),
        };
        let unmasked: Vec<u8> = scramble.iter().zip(&mask).map(|(a, b)| a ^ b).collect();
        scramble.len() == mask.len() && bool::from(self.hash(&[&unmasked])[..].ct_eq(verifier))
    }

    fn hash(self, parts: &[&[u8]]) -> Vec<u8> {
        digest::digest(self.algorithm(), &parts.concat()).as_ref().to_vec()
    }
}

/// A password in the clear, which no formatting shows.
#[derive(Clone, Default)]
pub struct Secret(pub Vec<u8>);

impl Secret {
    pub(super) fn check_length(&self) -> Result<()> {
        if self.0.len() > MAX_PASSWORD_BYTES {
            let message = format!("A password can have at most {MAX_PASSWORD_BYTES} bytes");
            return Err(SqlError::new(ErrorCode::NotValidPassword, message));
        }
        Ok(())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A password that is not empty, as it is stored.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PasswordHash {
    Pbkdf2 {
        iterations: NonZeroU32,
        salt: Vec<u8>,
        key: Vec<u8>,
    },
    /// The client of `mysql_native_password` never sends its password and knows of no salt, so
    /// the server has to keep the verifier itself.
    Native {
        verifier: Vec<u8>,
    },
}

impl PasswordHash {
    /// Slow on purpose.
    pub(super) fn new(plugin: Plugin, password: &Secret) -> Self {
        if plugin == Plugin::Native {
            return Self::Native { verifier: plugin.verifier(password) };
        }
        let (salt, mut key) = (rand::random::<[u8; 16]>().to_vec(), vec![0; 32]);
        pbkdf2::derive(PBKDF2_HMAC_SHA256, ITERATIONS, &salt, &password.0, &mut key);
        Self::Pbkdf2 { iterations: ITERATIONS, salt, key }
    }

    /// Matches no password, and takes as long as a real one to say so.
    pub(super) fn decoy() -> Self {
        Self::Pbkdf2 { iterations: ITERATIONS, salt: vec![0; 16], key: vec![0; 32] }
    }

    /// As slow as [`PasswordHash::new`].
    pub(super) fn matches(&self, password: &Secret) -> bool {
        match self {
            Self::Pbkdf2 { iterations, salt, key } => {
                pbkdf2::verify(PBKDF2_HMAC_SHA256, *iterations, salt, &password.0, key).is_ok()
            }
            Self::Native { verifier } => {
                Plugin::Native.verifier(password)[..].ct_eq(verifier).into()
            }
        }
    }

    /// What SHOW CREATE USER prints after `AS`.
    pub(super) fn to_text(&self) -> String {
        match self {
            Self::Pbkdf2 { iterations, salt, key } => {
                format!("{PBKDF2_PREFIX}{iterations}${}${}", hex::encode(salt), hex::encode(key))
            }
            Self::Native { verifier } => format!("*{}", hex::encode_upper(verifier)),
        }
    }

    pub(super) fn from_text(plugin: Plugin, text: &[u8]) -> Result<Self> {
        if plugin == Plugin::CachingSha2 && text.starts_with(b"$A$") {
            return Err(SqlError::unsupported("a caching_sha2_password hash made by MySQL"));
        }
        let bytes = |text: &str, length| hex::decode(text).ok().filter(|all| all.len() == length);
        let parse = |text: &str| {
            if plugin == Plugin::Native {
                return Some(Self::Native { verifier: bytes(text.strip_prefix('*')?, 20)? });
            }
            let (iterations, rest) = text.strip_prefix(PBKDF2_PREFIX)?.split_once('$')?;
            let (salt, key) = rest.split_once('$')?;
            let iterations = iterations.parse().ok().filter(|&count| count <= MAX_ITERATIONS)?;
            let iterations = NonZeroU32::new(iterations)?;
            Some(Self::Pbkdf2 { iterations, salt: bytes(salt, 16)?, key: bytes(key, 32)? })
        };
        str::from_utf8(text).ok().and_then(parse).ok_or_else(|| {
            let message = "The password hash doesn't have the expected format.";
            SqlError::new(ErrorCode::PasswordFormat, message)
        })
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hash>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slow_hash_is_salted_and_survives_its_text_form() {
        let (plugin, password) = (Plugin::CachingSha2, Secret(b"hunter2".to_vec()));
        let hash = PasswordHash::new(plugin, &password);
        assert_ne!(hash, PasswordHash::new(plugin, &password));
        let restored = PasswordHash::from_text(plugin, hash.to_text().as_bytes()).unwrap();
        assert!(restored.matches(&password) && !restored.matches(&Secret(b"hunter3".to_vec())));
    }

    #[test]
    fn the_native_hash_is_mysqls() {
        let hash = PasswordHash::new(Plugin::Native, &Secret(b"password".to_vec()));
        assert_eq!(hash.to_text(), "*2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19");
        for bad in ["", "*2470", "2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19"] {
            assert!(PasswordHash::from_text(Plugin::Native, bad.as_bytes()).is_err());
        }
    }
}
