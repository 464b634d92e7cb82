//! The certificates that upstreams and the database are verified against.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::model::text::without_bom;

/// Where systems keep their roots. `SSL_CERT_FILE` adds to these rather than replacing them.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub type Certificate = CertificateDer<'static>;

/// How the name of a CA that a gateway made begins.
pub const LOCAL_CA_NAME: &str = "continuum local CA";

pub fn is_local_ca(certificate: &Certificate) -> bool {
    memchr::memmem::find(certificate, LOCAL_CA_NAME.as_bytes()).is_some()
}

pub fn system_roots() -> Vec<Certificate> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some()) {
        roots.extend(
            SYSTEM_BUNDLES
                .iter()
                .find_map(|path| read_roots(Path::new(path)).ok())
                .unwrap_or_default(),
        );
    }
    // SSL_CERT_FILE may be a bundle of ours, even from before a rotation, and a gateway's CA vouches
    // for no upstream.
    roots.retain(|root| !is_local_ca(root));
    roots.sort_unstable_by(|a, b| a.cmp(b));
    roots.dedup();
    roots
}

/// Reads a PEM file of one or more certificates, or one in DER.
pub fn read_roots(path: &Path) -> Result<Vec<Certificate>, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = without_bom(&bytes);
    let mut roots: Vec<_> = Certificate::pem_slice_iter(text)
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())?;
    if roots.is_empty() {
        roots.push(bytes.into());
    }
    match RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()) {
        (0, _) => Err("it holds no certificate; give a PEM file with the CA's certificate".into()),
        _ => Ok(roots),
    }
}

/// The one crypto provider, for both legs.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn client_config(roots: Vec<Certificate>) -> Result<Arc<ClientConfig>, rustls::Error> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots);
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(store).with_no_client_auth()))
}
