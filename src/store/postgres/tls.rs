//! TLS to the database, with libpq's meaning for each `sslmode`.

use std::path::PathBuf;
use std::sync::Arc;
use strum::{Display, IntoStaticStr, VariantArray};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::model::text::without_bom;
use crate::trust::{self, Certificate};

/// From the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    mode: Mode,
    /// Without it, the system's roots.
    roots: Option<PathBuf>,
    /// Our certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    needs_tls13: bool,
}

/// libpq's `sslmode`, `sslrootcert`, `sslcert`, `sslkey` and `ssl_min_protocol_version`.
pub struct TlsSettings {
    pub mode: Option<Mode>,
    pub roots: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub needs_tls13: bool,
}

impl Tls {
    pub fn new(settings: TlsSettings) -> Result<Self, String> {
        let TlsSettings { mode, roots, certificate, key, needs_tls13 } = settings;
        let (mode, roots) = match (mode, roots.as_deref()) {
            (None | Some(Mode::VerifyFull), Some("system")) => (Mode::VerifyFull, None),
            (Some(_), Some("system")) | (Some(Mode::VerifyCa), None) => {
                return Err("a public CA vouches for any server, so only its name tells ours apart; use sslmode=verify-full, or give your own CA as sslrootcert=FILE".into());
            }
            (mode, roots) => (mode.unwrap_or(Mode::Prefer), roots.map(PathBuf::from)),
        };
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together; give both".into());
        }
        Ok(Self {
            mode,
            roots,
            needs_tls13,
            identity: certificate.map(Into::into).zip(key.map(Into::into)),
        })
    }

    pub fn wire_mode(&self) -> SslMode {
        match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Allow | Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    pub fn key_file(&self) -> Option<PathBuf> {
        self.identity.as_ref().map(|(_, key)| key.clone())
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect, String> {
        let read = |name: &str, path: &PathBuf| {
            trust::read_roots(path).map_err(|why| format!("{name} {}: {why}", path.display()))
        };
        let roots = match &self.roots {
            Some(path) if self.mode != Mode::Disable => Some(read("sslrootcert", path)?),
            _ => (self.mode == Mode::VerifyFull).then(trust::system_roots),
        };
        let provider = trust::provider();
        let verifier = Verifier {
            roots,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let versions =
            if self.needs_tls13 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, path)) => {
                let wrong =
                    |why: &dyn std::fmt::Display| format!("sslkey {}: {why}", path.display());
                let key = std::fs::read(path).map_err(|error| wrong(&error))?;
                let key = PrivateKeyDer::from_pem_slice(without_bom(&key))
                    .map_err(|_| wrong(&"it holds no unencrypted key in PEM"))?;
                let chain = read("sslcert", certificate)?;
                builder.with_client_auth_cert(chain, key).map_err(|error| {
                    format!(
                        "sslcert and sslkey cannot be used: {error}{}",
                        advice(&error.to_string())
                    )
                })?
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}

/// As in libpq, the common name counts only in a certificate that has no other names.
fn has_common_name(leaf: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, leaf)| {
        let common = leaf.subject().iter_common_name().next().and_then(|it| it.as_str().ok());
        matches!(leaf.subject_alternative_name(), Ok(None))
            && common.is_some_and(|it| it.eq_ignore_ascii_case(&name.to_str()))
    })
}

/// What to do about a failure, where rustls's own words do not say.
pub fn advice(failure: &str) -> &'static str {
    if failure.contains("UnsupportedCertVersion") {
        "; it is X.509 v1, so issue it again with an extension, such as subjectAltName"
    } else if failure.contains("UnknownIssuer") || failure.contains("CaUsedAsEndEntity") {
        "; give its CA, or itself if it is self-signed, as sslrootcert=FILE"
    } else {
        ""
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without them, any certificate will do.
    roots: Option<Vec<Certificate>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // A self-signed certificate that was given as the root may call itself a CA.
        if let Some(roots) = self.roots.as_ref().filter(|roots| !roots.contains(leaf)) {
            let (mut store, leaf) = (RootCertStore::empty(), ParsedCertificate::try_from(leaf)?);
            store.add_parsable_certificates(roots.iter().cloned());
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &store,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name && !has_common_name(leaf, name) {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    /// By the key alone, since rustls reads no X.509 v1 certificate, which OpenSSL makes by default.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let key = parsed.public_key().raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
