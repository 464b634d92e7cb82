//! Loads the root certificates against which upstreams and the database server are verified.

pub mod verifier;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

use self::verifier::{Checks, Verifier};
use crate::model::text::without_bom;

/// The files in which common systems keep their root certificates.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// A system's whole bundle is about a twentieth of this.
const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

/// An X.509 certificate, in DER.
pub type Certificate = CertificateDer<'static>;

/// The start of the name of every CA that a gateway generates.
pub const LOCAL_CA_NAME: &str = "continuum local CA";

/// Why a file of certificates could not be read.
#[derive(Debug, thiserror::Error)]
pub enum CertificateFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error("it holds no certificate; give a PEM file that has one")]
    NoCertificate,
    #[error("it holds no private key; give a PEM file whose key has no password")]
    NoKey,
    #[error("the key is not that of the first certificate, or is of a kind that is not supported")]
    WrongKey,
}

/// Whether a certificate mentions [`LOCAL_CA_NAME`], which shows that a gateway generated it.
pub fn is_local_ca(certificate: &Certificate) -> bool {
    memchr::memmem::find(certificate, LOCAL_CA_NAME.as_bytes()).is_some()
}

/// Returns the system's root certificates. `SSL_CERT_FILE` and `SSL_CERT_DIR` add to these, although
/// in most programs they replace them.
pub fn system_roots() -> Vec<Certificate> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    let is_overridden =
        ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    if is_overridden {
        let bundle = SYSTEM_BUNDLES.iter().find_map(|path| read_certificates(Path::new(path)).ok());
        roots.extend(bundle.unwrap_or_default());
    }
    // `SSL_CERT_FILE` may name a bundle that a gateway wrote, even before its CA was rotated. A
    // gateway's CA must never be trusted for an upstream.
    roots.retain(|root| !is_local_ca(root));
    roots.sort_unstable_by(|a, b| a.cmp(b));
    roots.dedup();
    roots
}

/// Reads a file of certificates or a key, unless it is too large to be one.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(
            "it is larger than 4 MiB; give a file of only certificates or a key",
        ));
    }
    Ok(bytes)
}

/// Reads a PEM file of one or more certificates, or a DER file of one.
pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>, CertificateFileError> {
    let bytes = read_file(path)?;
    let mut certificates: Vec<_> =
        Certificate::pem_slice_iter(without_bom(&bytes)).collect::<Result<_, _>>()?;
    if certificates.is_empty() {
        certificates.push(bytes.into());
    }
    let (valid, _) = RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned());
    if valid == 0 {
        return Err(CertificateFileError::NoCertificate);
    }
    Ok(certificates)
}

/// Reads a client's certificates, its own first, and its private key, from PEM files.
pub fn read_identity(
    certificate: &Path,
    key: &Path,
) -> Result<Arc<CertifiedKey>, CertificateFileError> {
    let chain = read_certificates(certificate)?;
    let key = PrivateKeyDer::from_pem_slice(without_bom(&read_file(key)?));
    let key = key.map_err(|_| CertificateFileError::NoKey)?;
    CertifiedKey::from_der(chain, key, &provider())
        .map(Arc::new)
        .map_err(|_| CertificateFileError::WrongKey)
}

/// Returns the settings of `anonymous` for a client that shows `identity`, with sessions of its own.
pub fn with_identity(anonymous: &ClientConfig, identity: Arc<CertifiedKey>) -> Arc<ClientConfig> {
    let mut settings = anonymous.clone();
    settings.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    settings.resumption = rustls::client::Resumption::default();
    Arc::new(settings)
}

/// Returns the crypto provider for all TLS, towards clients and towards servers.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Builds the TLS settings for upstreams. `listed` is from `upstream_ca`, and `public` from the system.
pub fn client_config(
    listed: Vec<Certificate>,
    public: Vec<Certificate>,
) -> Result<Arc<ClientConfig>, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let verifier = Verifier::new(Checks::Dates, listed, public);
    Ok(Arc::new(
        builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth(),
    ))
}
