//! TLS to the database, with libpq's meaning for each `sslmode`.

use std::path::{Path, PathBuf};

use rustls::ClientConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use strum::{Display, IntoStaticStr, VariantArray};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::{AddressError, TlsFileError};
use crate::model::text::without_bom;
use crate::trust::verifier::{Checks, Verifier};
use crate::trust::{self, Certificate};

/// The values of `sslmode`, from the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// TLS settings that have been checked against each other. Their files are not read yet.
pub struct Tls {
    mode: TlsMode,
    /// The file of trusted roots. Without one, `verify-full` trusts the system's roots, and the
    /// weaker modes accept any certificate.
    roots: Option<PathBuf>,
    /// The files of the client's certificate and of its key.
    identity: Option<(PathBuf, PathBuf)>,
    needs_tls13: bool,
}

/// libpq's `sslmode`, `sslrootcert`, `sslcert`, `sslkey` and `ssl_min_protocol_version`.
pub struct TlsSettings {
    pub mode: Option<TlsMode>,
    pub roots: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub needs_tls13: bool,
}

impl Tls {
    pub fn new(settings: TlsSettings) -> Result<Self, AddressError> {
        let TlsSettings { mode, roots, certificate, key, needs_tls13 } = settings;
        let (mode, roots) = match (mode, roots.as_deref()) {
            (None | Some(TlsMode::VerifyFull), Some("system")) => (TlsMode::VerifyFull, None),
            (Some(_), Some("system")) | (Some(TlsMode::VerifyCa), None) => {
                return Err(AddressError::PublicCaWithoutName);
            }
            (mode, roots) => (mode.unwrap_or(TlsMode::Prefer), roots.map(PathBuf::from)),
        };
        if certificate.is_some() != key.is_some() {
            return Err(AddressError::CertificateWithoutKey);
        }
        Ok(Self {
            mode,
            roots,
            needs_tls13,
            identity: certificate.map(Into::into).zip(key.map(Into::into)),
        })
    }

    /// Returns the mode for the client library, which only decides whether TLS is used. Checking
    /// the server's certificate is left to [`Verifier`].
    pub fn wire_mode(&self) -> SslMode {
        match self.mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Allow | TlsMode::Prefer => SslMode::Prefer,
            TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
        }
    }

    pub fn key_file(&self) -> Option<PathBuf> {
        self.identity.as_ref().map(|(_, key)| key.clone())
    }

    /// Reads the certificates and the key, and builds the connector.
    pub fn connector(&self) -> Result<MakeRustlsConnect, TlsFileError> {
        let roots = match &self.roots {
            Some(path) if self.mode != TlsMode::Disable => {
                Some(read_certificates("sslrootcert", path)?)
            }
            _ => (self.mode == TlsMode::VerifyFull).then(trust::system_roots),
        };
        let checks = match (&roots, self.mode) {
            (None, _) => Checks::Nothing,
            (Some(_), TlsMode::VerifyFull) => Checks::Name,
            (Some(_), _) => Checks::Issuer,
        };
        let verifier = Verifier::new(checks, roots.unwrap_or_default(), Vec::new());
        let versions =
            if self.needs_tls13 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let builder = ClientConfig::builder_with_provider(trust::provider())
            .with_protocol_versions(versions)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, path)) => {
                let key = read_key(path)?;
                let chain = read_certificates("sslcert", certificate)?;
                builder.with_client_auth_cert(chain, key).map_err(|source| {
                    TlsFileError::UnusableIdentity { advice: advice(&source.to_string()), source }
                })?
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn read_certificates(setting: &'static str, path: &Path) -> Result<Vec<Certificate>, TlsFileError> {
    trust::read_certificates(path).map_err(|error| TlsFileError::Certificates {
        setting,
        path: path.into(),
        source: error.into(),
    })
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsFileError> {
    let pem = trust::read_file(path)
        .map_err(|source| TlsFileError::UnreadableKey { path: path.into(), source })?;
    PrivateKeyDer::from_pem_slice(without_bom(&pem))
        .map_err(|_| TlsFileError::NoKey { path: path.into() })
}

/// Returns advice to append to a TLS failure that rustls does not explain, or an empty string.
pub fn advice(failure: &str) -> &'static str {
    if failure.contains("UnsupportedCertVersion") {
        "; it is X.509 v1, so issue it again with an extension, such as subjectAltName"
    } else if failure.contains("UnknownIssuer") || failure.contains("CaUsedAsEndEntity") {
        "; give its CA, or itself if it is self-signed, as sslrootcert=FILE"
    } else {
        ""
    }
}
