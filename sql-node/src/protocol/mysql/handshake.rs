//! The greeting and the client's answer to it.

use bytes::BufMut;
use rand::Rng;

use super::packet::{Fields, Malformed};
use crate::accounts::Plugin;
use crate::session::SERVER_VERSION;

const PROTOCOL_VERSION: u8 = 10;
const UTF8MB4_0900_AI_CI: u8 = 255;
const NONCE_BYTES: usize = 20;

/// What both ends of one connection can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(pub u32);

impl Capabilities {
    const LONG_PASSWORD: u32 = 1;
    pub const FOUND_ROWS: u32 = 1 << 1;
    const LONG_FLAG: u32 = 1 << 2;
    pub const CONNECT_WITH_DB: u32 = 1 << 3;
    pub const LOCAL_FILES: u32 = 1 << 7;
    const IGNORE_SPACE: u32 = 1 << 8;
    pub const PROTOCOL_41: u32 = 1 << 9;
    pub const INTERACTIVE: u32 = 1 << 10;
    const SSL: u32 = 1 << 11;
    const TRANSACTIONS: u32 = 1 << 13;
    pub const SECURE_CONNECTION: u32 = 1 << 15;
    pub const MULTI_STATEMENTS: u32 = 1 << 16;
    const MULTI_RESULTS: u32 = 1 << 17;
    const PS_MULTI_RESULTS: u32 = 1 << 18;
    pub const PLUGIN_AUTH: u32 = 1 << 19;
    const CONNECT_ATTRS: u32 = 1 << 20;
    const LENENC_AUTH_DATA: u32 = 1 << 21;
    pub const DEPRECATE_EOF: u32 = 1 << 24;

    const OFFERED: u32 = Self::LONG_PASSWORD
        | Self::FOUND_ROWS
        | Self::LONG_FLAG
        | Self::CONNECT_WITH_DB
        | Self::LOCAL_FILES
        | Self::IGNORE_SPACE
        | Self::PROTOCOL_41
        | Self::INTERACTIVE
        | Self::TRANSACTIONS
        | Self::SECURE_CONNECTION
        | Self::MULTI_STATEMENTS
        | Self::MULTI_RESULTS
        | Self::PS_MULTI_RESULTS
        | Self::PLUGIN_AUTH
        | Self::CONNECT_ATTRS
        | Self::LENENC_AUTH_DATA
        | Self::DEPRECATE_EOF;

    pub fn offered(tls: bool) -> Capabilities {
        Capabilities(Self::OFFERED | if tls { Self::SSL } else { 0 })
    }

    pub fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    pub fn set(&mut self, flag: u32, on: bool) {
        self.0 = if on { self.0 | flag } else { self.0 & !flag };
    }
}

/// The challenge that a client mixes into its password.
pub struct Nonce(pub [u8; NONCE_BYTES]);

impl Nonce {
    /// Printable, because clients treat it as a C string.
    pub fn random() -> Nonce {
        let mut random = rand::rng();
        Nonce(std::array::from_fn(|_| random.random_range(b'%'..=b'~')))
    }
}

pub fn put_greeting(
    out: &mut Vec<u8>,
    connection_id: u32,
    nonce: &Nonce,
    offered: Capabilities,
    status: u16,
) {
    out.push(PROTOCOL_VERSION);
    put_c_string(out, SERVER_VERSION.as_bytes());
    out.put_u32_le(connection_id);
    put_c_string(out, &nonce.0[..8]);
    out.put_u16_le(offered.0 as u16);
    out.push(UTF8MB4_0900_AI_CI);
    out.put_u16_le(status);
    out.put_u16_le((offered.0 >> 16) as u16);
    out.push(NONCE_BYTES as u8 + 1);
    out.put_bytes(0, 10);
    put_c_string(out, &nonce.0[8..]);
    put_c_string(out, Plugin::DEFAULT.name().as_bytes());
}

/// Asks a client to answer again, with its account's plugin.
pub fn put_auth_switch(out: &mut Vec<u8>, plugin: Plugin, nonce: &Nonce) {
    out.push(0xFE);
    put_c_string(out, plugin.name().as_bytes());
    put_c_string(out, &nonce.0);
}

fn put_c_string(out: &mut Vec<u8>, text: &[u8]) {
    out.extend_from_slice(text);
    out.push(0);
}

/// Who a client says it is, in its handshake or in `COM_CHANGE_USER`.
#[derive(Debug, PartialEq, Eq)]
pub struct Credentials {
    pub capabilities: Capabilities,
    pub collation_id: u16,
    pub user: String,
    pub database: Option<String>,
    /// `None` for a plugin that we do not have.
    pub plugin: Option<Plugin>,
    pub auth_response: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HandshakeResponse {
    Credentials(Credentials),
    /// The client will send its credentials once TLS has begun.
    StartTls,
}

impl HandshakeResponse {
    pub fn parse(payload: &[u8]) -> Result<HandshakeResponse, Malformed> {
        let mut fields = Fields(payload);
        let requested = Capabilities(fields.u32()?);
        if !requested.has(Capabilities::PROTOCOL_41) {
            return Err(Malformed);
        }
        let _max_packet_bytes = fields.u32()?;
        let collation_id = fields.u8()?.into();
        let _reserved = fields.take(23)?;
        if fields.is_empty() {
            return if requested.has(Capabilities::SSL) {
                Ok(Self::StartTls)
            } else {
                Err(Malformed)
            };
        }

        let capabilities = Capabilities(requested.0 & Capabilities::OFFERED);
        let user = text(fields.until_zero());
        let auth_response = match capabilities.has(Capabilities::LENENC_AUTH_DATA) {
            true => fields.lenenc_bytes()?.to_vec(),
            false => short_auth_response(&mut fields, capabilities)?,
        };
        let database = match capabilities.has(Capabilities::CONNECT_WITH_DB) {
            true => database(&mut fields),
            false => None,
        };
        let plugin = plugin(&mut fields, capabilities);
        Ok(Self::Credentials(Credentials {
            capabilities,
            collation_id,
            user,
            database,
            plugin,
            auth_response,
        }))
    }
}

impl Credentials {
    /// Reads the body of `COM_CHANGE_USER`.
    pub fn parse_change(body: &[u8], capabilities: Capabilities) -> Result<Credentials, Malformed> {
        let mut fields = Fields(body);
        let user = text(fields.until_zero());
        let auth_response = short_auth_response(&mut fields, capabilities)?;
        let database = database(&mut fields);
        let collation_id =
            if fields.is_empty() { UTF8MB4_0900_AI_CI.into() } else { fields.u16()? };
        let plugin = plugin(&mut fields, capabilities);
        Ok(Credentials { capabilities, collation_id, user, database, plugin, auth_response })
    }

    /// Both plugins send nothing for an empty password; some clients send one zero.
    pub fn has_password(&self) -> bool {
        !matches!(self.auth_response[..], [] | [0])
    }
}

fn short_auth_response(fields: &mut Fields, client: Capabilities) -> Result<Vec<u8>, Malformed> {
    if client.has(Capabilities::SECURE_CONNECTION) {
        let length = fields.u8()?;
        Ok(fields.take(length.into())?.to_vec())
    } else {
        Ok(fields.until_zero().to_vec())
    }
}

fn database(fields: &mut Fields) -> Option<String> {
    Some(text(fields.until_zero())).filter(|name| !name.is_empty())
}

fn plugin(fields: &mut Fields, client: Capabilities) -> Option<Plugin> {
    if client.has(Capabilities::PLUGIN_AUTH) && !fields.is_empty() {
        Plugin::named(fields.until_zero())
    } else {
        Some(Plugin::Native)
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn response(capabilities: u32, rest: &[u8]) -> Vec<u8> {
        let mut payload = capabilities.to_le_bytes().to_vec();
        payload.extend_from_slice(&[0, 0, 0, 1, 45]);
        payload.extend_from_slice(&[0; 23]);
        payload.extend_from_slice(rest);
        payload
    }

    fn credentials(rest: &[u8]) -> Credentials {
        match HandshakeResponse::parse(&response(Capabilities::OFFERED, rest)) {
            Ok(HandshakeResponse::Credentials(credentials)) => credentials,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_response_names_the_user_database_and_plugin() {
        let full = credentials(b"root\0\x02pwtest\0mysql_native_password\0\x00");
        assert_eq!((full.user.as_str(), full.database.as_deref()), ("root", Some("test")));
        assert_eq!((full.plugin, full.collation_id), (Some(Plugin::Native), 45));
        assert!(full.has_password());

        let bare = credentials(b"root\0\x00\0client_ed25519\0");
        assert_eq!((bare.has_password(), bare.database, bare.plugin), (false, None, None));
    }

    #[test]
    fn tls_and_the_protocol_before_4_1_are_told_apart() {
        let tls = response(Capabilities::PROTOCOL_41 | Capabilities::SSL, b"");
        assert_eq!(HandshakeResponse::parse(&tls), Ok(HandshakeResponse::StartTls));
        assert_eq!(HandshakeResponse::parse(&response(0, b"root\0")), Err(Malformed));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_response_yields_more_than_it_held(
            flags: u32,
            rest in prop::collection::vec(prop_oneof![0..3u8, 250..=255u8, any::<u8>()], 0..40),
        ) {
            let payload = response(flags | Capabilities::PROTOCOL_41, &rest);
            for end in 0..=payload.len() {
                if let Ok(HandshakeResponse::Credentials(parsed)) = HandshakeResponse::parse(&payload[..end]) {
                    prop_assert!(end > 32 && parsed.auth_response.len() < rest.len());
                }
            }
            if let Ok(parsed) = Credentials::parse_change(&rest, Capabilities(flags)) {
                prop_assert!(parsed.auth_response.len() <= rest.len());
            }
        }
    }
}
