//! The exchanges by which the two plugins prove a password.

use copra_compute::{Result, SqlError};
use rsa::PrivateKey;
use rsa::pkcs8::{EncodePublicKey, LineEnding};
use std::sync::Arc;

use super::connection::Connection;
use super::handshake::{self, Capabilities, Credentials};
use crate::accounts::{Attempt, Identity, Plugin, Secret};
use crate::protocol::{Failure, Frontend};

/// Opens a packet that is the plugin's own.
const MORE_DATA: u8 = 1;
const SEND_PUBLIC_KEY: u8 = 2;
const FAST_SUCCESS: u8 = 3;
const SEND_PASSWORD: u8 = 4;
const RSA_BITS: usize = 2048;

/// Lets a client without TLS send its password. It is made on first use and never stored.
pub struct PasswordKey {
    private: PrivateKey,
    public_pem: String,
}

impl PasswordKey {
    async fn of(frontend: &Frontend) -> Result<Arc<PasswordKey>> {
        let generate = || {
            let private =
                PrivateKey::new(&mut getrandom::SysRng, RSA_BITS).map_err(SqlError::internal)?;
            let public = private.as_public_key().to_public_key_pem(LineEnding::LF);
            Ok(Arc::new(PasswordKey { public_pem: public.map_err(SqlError::internal)?, private }))
        };
        let key = frontend.password_key.get_or_try_init(|| frontend.node.env().blocking(generate));
        key.await.cloned()
    }
}

impl Connection {
    pub(super) async fn authenticate(&mut self, client: &Credentials) -> Result<Identity, Failure> {
        let frontend = self.frontend.clone();
        let attempt = frontend.gate.attempt(
            &frontend.node.catalog().latest().await?,
            &client.user,
            self.peer,
        );
        let plugin = attempt.plugin();
        let mut scramble = client.auth_response.clone();
        // MySQL's own clients send nothing at first if they prefer another plugin to the greeting's.
        let is_answer =
            client.plugin == Some(plugin) && (plugin == Plugin::DEFAULT || client.has_password());
        if !client.capabilities.has(Capabilities::PLUGIN_AUTH) {
            if !is_answer && client.has_password() {
                return Err(attempt.denied(true).into());
            }
        } else if !is_answer {
            self.writer.packet(|out| handshake::put_auth_switch(out, plugin, &self.nonce));
            scramble = self.ask().await?.payload.into();
        }
        let Some(verdict) = attempt.by_scramble(&scramble, &self.nonce.0) else {
            return self.authenticate_fully(&attempt, &frontend).await;
        };
        let identity = verdict?;
        if plugin == Plugin::CachingSha2 && scramble.len() > 1 {
            self.writer.packet(|out| out.extend([MORE_DATA, FAST_SUCCESS]));
        }
        Ok(identity)
    }

    async fn authenticate_fully(
        &mut self,
        attempt: &Attempt<'_>,
        frontend: &Frontend,
    ) -> Result<Identity, Failure> {
        self.writer.packet(|out| out.extend([MORE_DATA, SEND_PASSWORD]));
        let answer = self.ask().await?.payload;
        let mut password = if self.peer.tls {
            answer.to_vec()
        } else if answer[..] == [SEND_PUBLIC_KEY] {
            self.receive_encrypted(frontend).await?
        } else {
            Vec::new()
        };
        if password.pop() != Some(0) {
            return Err(attempt.denied(true).into());
        }
        Ok(attempt.by_password(&frontend.gate, Secret(password)).await?)
    }

    /// Gives nothing for what does not decrypt.
    async fn receive_encrypted(&mut self, frontend: &Frontend) -> Result<Vec<u8>, Failure> {
        let key = PasswordKey::of(frontend).await?;
        self.writer
            .packet(|out| out.extend([&[MORE_DATA][..], key.public_pem.as_bytes()].concat()));
        let encrypted = self.ask().await?.payload;
        let decrypt = move || key.private.oaep_decrypt::<rsa_sha1::Sha1>(&encrypted);
        let masked = frontend.gate.slowly(decrypt).await.unwrap_or_default();
        Ok(masked.iter().zip(self.nonce.0.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect())
    }
}
