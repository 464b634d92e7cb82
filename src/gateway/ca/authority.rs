//! A CA in memory: checks that it is usable, and signs and caches a leaf certificate for each host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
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

use super::error::CertificateError;
use crate::model::digest::Digest;
use crate::model::time::Timestamp;
use crate::protocol::host::Host;
use crate::trust::{Certificate, LOCAL_CA_NAME, provider};

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 3650;
/// How long a leaf is valid. macOS refuses a leaf that is valid for more than 825 days.
const LEAF_DAYS: u32 = 90;
/// A cached leaf is replaced at this age, long before it expires.
const LEAF_RENEWAL_DAYS: u32 = 30;
const MAX_LEAVES: usize = 1024;
const MAX_SESSIONS: usize = 4096;
/// X.509's limit on the length of a common name.
const MAX_COMMON_NAME_CHARS: usize = 64;
/// This many bytes make the 64 characters of one line of PEM.
const PEM_LINE_BYTES: usize = 48;

/// A CA with its private key, ready to sign certificates for intercepted hosts.
pub struct CertificateAuthority {
    /// The signing certificate first, then any others that its file had.
    pub chain: Vec<Certificate>,
    pub subject: String,
    pub expires_at: Timestamp,
    /// True if the CA did not exist before, and was generated when it was opened.
    pub is_new: bool,
    /// The certificates that a client gets along with each leaf: the chain without its root.
    intermediates: Vec<Certificate>,
    issuer: Issuer<'static, KeyPair>,
    /// The key that all leaves share. It is generated at load, and is never the CA's own key.
    leaf_key: KeyPair,
    /// The TLS settings for each host, and when they were made.
    leaves: Cache<Host, (Instant, Arc<ServerConfig>)>,
    sessions: Arc<dyn StoresServerSessions>,
}

impl CertificateAuthority {
    /// Builds a CA from its certificates and its key in PEM. Any flaw that would make every client
    /// refuse the leaves is reported here, rather than as a failed handshake later.
    pub(super) fn load(chain: Vec<Certificate>, key_pem: &[u8]) -> Result<Self, CertificateError> {
        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(CertificateError::NoKey)?;
        let key = KeyPair::try_from(&key).map_err(CertificateError::UnsupportedKey)?;
        let signing = chain.first().ok_or(CertificateError::NoCertificate)?;
        let (_, ca) = X509Certificate::from_der(signing)?;
        if !ca.is_ca() || ca.key_usage()?.is_some_and(|usage| !usage.value.key_cert_sign()) {
            return Err(CertificateError::NotCa);
        }
        if !ca.validity().is_valid() {
            return Err(CertificateError::NotValidNow);
        }
        let authority = Self {
            subject: ca.subject().to_string(),
            expires_at: Timestamp(ca.validity().not_after.timestamp().saturating_mul(1000)),
            is_new: false,
            intermediates: chain
                .iter()
                .filter(|certificate| !is_root(certificate))
                .cloned()
                .collect(),
            issuer: Issuer::from_ca_cert_der(signing, key)?,
            chain: chain.clone(),
            leaf_key: KeyPair::generate()?,
            leaves: Cache::new(MAX_LEAVES),
            sessions: ServerSessionMemoryCache::new(MAX_SESSIONS),
        };
        let trial_leaf = authority.sign_leaf(&Host::Name("localhost".into()))?;
        if authority.issuer.key().public_key_raw() != ca.public_key().subject_public_key.as_ref() {
            return Err(CertificateError::KeyMismatch);
        }
        // rcgen keeps one value for each part of a name, so it cannot write `DC=a, DC=b` as issuer.
        let (_, trial_leaf) = X509Certificate::from_der(&trial_leaf)?;
        if trial_leaf.issuer().as_raw() != ca.subject().as_raw() {
            return Err(CertificateError::RepeatedNamePart);
        }
        Ok(authority)
    }

    /// Returns the chain in PEM. The text is encoded anew rather than copied from the file, because
    /// that file may hold the private key too.
    pub fn pem(&self) -> String {
        self.chain.iter().map(to_pem).collect()
    }

    /// Returns the digest of the signing certificate.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.chain.first().map_or(&[], |certificate| certificate))
    }

    /// Returns the TLS settings with which to answer as `host`, signing a new leaf if needed.
    pub(in crate::gateway) fn server_config(
        &self,
        host: &Host,
    ) -> Result<Arc<ServerConfig>, CertificateError> {
        if let Some((made_at, config)) = self.leaves.get(host)
            && made_at.elapsed() < DAY * LEAF_RENEWAL_DAYS
        {
            return Ok(config);
        }
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let chain = [&[self.sign_leaf(host)?], self.intermediates.as_slice()].concat();
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key.into())?;
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Into::into).into();
        config.session_storage = self.sessions.clone();
        let config = Arc::new(config);
        self.leaves.insert(host.clone(), (Instant::now(), config.clone()));
        Ok(config)
    }

    fn sign_leaf(&self, host: &Host) -> Result<Certificate, CertificateError> {
        let name = host.without_brackets();
        let common_name =
            if name.len() <= MAX_COMMON_NAME_CHARS { &name } else { "continuum leaf" };
        let mut params = base_params(vec![name.clone()], common_name, LEAF_DAYS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(params.signed_by(&self.leaf_key, &self.issuer)?.der().clone())
    }
}

fn is_root(certificate: &Certificate) -> bool {
    X509Certificate::from_der(certificate)
        .is_ok_and(|(_, parsed)| parsed.subject() == parsed.issuer())
}

/// Generates a new CA, and returns its certificate and its key, both in PEM.
pub(super) fn generate() -> Result<(String, String), CertificateError> {
    // The name has a random part, so that a client which trusts two homes' CAs can tell them apart.
    let name = format!("{LOCAL_CA_NAME} {:08x}", getrandom::u32()?);
    let mut params = base_params(Vec::new(), &name, CA_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

/// Returns the parts that a CA's certificate and a leaf both need: names, a serial and a validity.
fn base_params(
    alternative_names: Vec<String>,
    common_name: &str,
    days: u32,
) -> Result<CertificateParams, CertificateError> {
    let mut params = CertificateParams::new(alternative_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let mut serial = [0; 16];
    getrandom::fill(&mut serial)?;
    // A serial number must be positive, and must not start with a zero byte.
    serial[0] = serial[0] & 0x7f | 0x40;
    params.serial_number = Some(serial.to_vec().into());
    // The certificate is backdated, for clients whose clocks run behind.
    let now = time::OffsetDateTime::now_utc();
    params.not_before = now - DAY * 2;
    params.not_after = now + DAY * days;
    Ok(params)
}

pub(super) fn to_pem(certificate: &Certificate) -> String {
    let lines: String = certificate
        .chunks(PEM_LINE_BYTES)
        .map(|chunk| base64::prelude::BASE64_STANDARD.encode(chunk) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
