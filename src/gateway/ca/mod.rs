//! The certificate authority, and the leaves that it signs for intercepted hosts.

mod files;
pub mod public;

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
pub use files::{CaError, own_files, rotate};
use quick_cache::sync::Cache;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::model::digest::Digest;
use crate::model::time::Timestamp;
use crate::protocol::host::Host;
use crate::trust::{Certificate, LOCAL_CA_NAME, provider};

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 3650;
/// macOS refuses a leaf that is valid for more than 825 days.
const LEAF_DAYS: u32 = 90;
const LEAF_RENEWAL_DAYS: u32 = 30;
const MAX_LEAVES: usize = 1024;
const MAX_SESSIONS: usize = 4096;
const MAX_COMMON_NAME_CHARS: usize = 64;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct CertificateAuthority {
    /// The signing certificate first, then any others that its file had.
    pub chain: Vec<Certificate>,
    pub subject: String,
    pub expires_at: Timestamp,
    /// Whether opening it made it.
    pub is_new: bool,
    /// What goes to a client behind each leaf: the chain, less its root.
    intermediates: Vec<Certificate>,
    issuer: Issuer<'static, KeyPair>,
    /// One key for every leaf; never the CA's own.
    leaf_key: KeyPair,
    leaves: Cache<Host, (Instant, Arc<ServerConfig>)>,
    sessions: Arc<dyn StoresServerSessions>,
}

impl CertificateAuthority {
    /// Whatever would make every client refuse its leaves is found here.
    fn load(chain: Vec<Certificate>, key: &[u8]) -> Result<Self, Failure> {
        let no_key = |_| "the key file has no private key in PEM, or has it under a passphrase";
        let key = KeyPair::try_from(&PrivateKeyDer::from_pem_slice(key).map_err(no_key)?)
            .map_err(|_| "the key must be ECDSA, Ed25519, or RSA of 2048 bits or more")?;
        let signing = chain.first().ok_or("there is no certificate")?;
        let (_, ca) = X509Certificate::from_der(signing)?;
        if !ca.is_ca() || ca.key_usage()?.is_some_and(|usage| !usage.value.key_cert_sign()) {
            return Err(
                "the first certificate is not a CA's: it needs CA:TRUE and keyCertSign".into()
            );
        }
        if !ca.validity().is_valid() {
            return Err("the certificate has expired, or is not valid yet".into());
        }
        let is_root = |it: &Certificate| {
            X509Certificate::from_der(it).is_ok_and(|(_, it)| it.subject() == it.issuer())
        };
        let authority = Self {
            subject: ca.subject().to_string(),
            expires_at: Timestamp(ca.validity().not_after.timestamp().saturating_mul(1000)),
            is_new: false,
            intermediates: chain.iter().filter(|it| !is_root(it)).cloned().collect(),
            issuer: Issuer::from_ca_cert_der(signing, key)?,
            chain: chain.clone(),
            leaf_key: KeyPair::generate()?,
            leaves: Cache::new(MAX_LEAVES),
            sessions: ServerSessionMemoryCache::new(MAX_SESSIONS),
        };
        let leaf = authority.leaf(&Host::Name("localhost".into()))?;
        if authority.issuer.key().public_key_raw() != ca.public_key().subject_public_key.as_ref() {
            return Err("the key is not the key of the certificate".into());
        }
        if X509Certificate::from_der(&leaf)?.1.issuer().as_raw() != ca.subject().as_raw() {
            return Err("its name repeats a part, such as DC, which a leaf cannot spell; issue it under a plainer name".into());
        }
        Ok(authority)
    }

    /// Written anew, so that a key kept in the same file is never served with it.
    pub fn pem(&self) -> String {
        self.chain.iter().map(to_pem).collect()
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.chain.first().map_or(&[], |certificate| certificate))
    }

    pub(super) fn server_config(&self, host: &Host) -> Result<Arc<ServerConfig>, Failure> {
        if let Some((_, config)) =
            self.leaves.get(host).filter(|(made, _)| made.elapsed() < DAY * LEAF_RENEWAL_DAYS)
        {
            return Ok(config);
        }
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let chain = [&[self.leaf(host)?], self.intermediates.as_slice()].concat();
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key.into())?;
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Into::into).into();
        config.session_storage = self.sessions.clone();
        let config = Arc::new(config);
        self.leaves.insert(host.clone(), (Instant::now(), config.clone()));
        Ok(config)
    }

    fn leaf(&self, host: &Host) -> Result<Certificate, Failure> {
        let name = host.bare();
        let common_name =
            if name.len() <= MAX_COMMON_NAME_CHARS { &name } else { "continuum leaf" };
        let mut params = params(vec![name.clone()], common_name, LEAF_DAYS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(params.signed_by(&self.leaf_key, &self.issuer)?.der().clone())
    }
}

/// A new CA's certificate and key, in PEM.
fn generate() -> Result<(String, String), Failure> {
    // A name of its own, so that a client which trusts two homes' CAs does not confuse them.
    let mut params =
        params(Vec::new(), &format!("{LOCAL_CA_NAME} {:08x}", getrandom::u32()?), CA_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

fn params(names: Vec<String>, common_name: &str, days: u32) -> Result<CertificateParams, Failure> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let mut serial = [0; 16];
    getrandom::fill(&mut serial)?;
    serial[0] = serial[0] & 0x7f | 0x40;
    params.serial_number = Some(serial.to_vec().into());
    // Backdated, for clients whose clocks run behind.
    let now = time::OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - DAY * 2, now + DAY * days);
    Ok(params)
}

fn to_pem(certificate: &Certificate) -> String {
    let lines: String = certificate
        .chunks(48)
        .map(|chunk| base64::prelude::BASE64_STANDARD.encode(chunk) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
