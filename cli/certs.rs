//! `copra certs`: an authority for one cluster, and the certificates that it signs.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use copra_proto::transport::{CA_FILE, NODE_NAME};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use tokio_rustls::rustls::pki_types::ServerName;

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 20 * 365;
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const CA_KEY_FILE: &str = "ca.key";
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

#[derive(Args)]
pub struct CertsArgs {
    /// Where to write them. An authority that is already there is kept, and signs the new ones
    #[arg(long, env = "COPRA_CERTS_DIR", value_name = "DIR", default_value = "copra-certs")]
    certs_dir: PathBuf,
    /// The names and addresses by which clients reach the nodes, besides loopback's
    #[arg(long = "host", value_name = "NAME,..", value_delimiter = ',', value_parser = host)]
    hosts: Vec<String>,
    /// How long the nodes' and the client's certificates are valid
    #[arg(long, default_value_t = 1825, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    ServerName::try_from(name.strip_prefix("*.").unwrap_or(name))
        .map(|_| name.to_owned())
        .map_err(|_| "expected a host name or an IP address, without a port")
}

pub fn run(args: CertsArgs) -> Result<()> {
    let dir = &args.certs_dir;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let authority = authority(dir)?;

    let mut names = args.hosts;
    names.extend(LOOPBACK_NAMES.into_iter().chain([NODE_NAME]).map(String::from));
    let holders =
        [("node", names, vec![ServerAuth, ClientAuth]), ("client", vec![], vec![ClientAuth])];
    for (holder, names, purposes) in holders {
        let mut params = parameters(&format!("Copra {holder}"), names, args.days)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = purposes;
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &authority)?;
        write(dir, &format!("{holder}.key"), &key.serialize_pem(), PRIVATE)?;
        write(dir, &format!("{holder}.crt"), &certificate.pem(), PUBLIC)?;
    }
    writeln!(
        std::io::stdout(),
        "Wrote to {}:\n  \
         ca.crt                  for every node and client\n  \
         node.crt, node.key      for every node; they give access to all data\n  \
         client.crt, client.key  for whatever collects /metrics\n  \
         ca.key                  only for running this again; keep it off the nodes",
        dir.display()
    )?;
    Ok(())
}

/// The directory's own, which is made if it has none.
fn authority(dir: &Path) -> Result<Issuer<'static, KeyPair>> {
    let mut params = parameters("Copra cluster authority", Vec::new(), AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let (key_path, has_certificate) = (dir.join(CA_KEY_FILE), dir.join(CA_FILE).exists());
    if !key_path.exists() {
        ensure!(!has_certificate, "{} has {CA_FILE} but not {CA_KEY_FILE}", dir.display());
        write(dir, CA_KEY_FILE, &KeyPair::generate()?.serialize_pem(), PRIVATE)?;
    }
    let read = || anyhow::Ok(KeyPair::from_pem(&fs::read_to_string(&key_path)?)?);
    let key = read().with_context(|| format!("cannot read {}", key_path.display()))?;
    if !has_certificate {
        write(dir, CA_FILE, &params.self_signed(&key)?.pem(), PUBLIC)?;
    }
    Ok(Issuer::new(params, key))
}

fn parameters(subject: &str, names: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    // Another machine's clock may be behind.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    Ok(params)
}

/// Replaces the file whole, and never lets others read a key, even for a moment.
fn write(dir: &Path, name: &str, text: &str, mode: u32) -> Result<()> {
    let path = dir.join(name);
    let replace = || {
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(&path).map(drop)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
