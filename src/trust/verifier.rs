//! Checks a server's certificate. Certificates that the operator lists get the leniency of curl and
//! psql, and those from a public CA get none.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;

use super::{Certificate, provider};

/// What a server's certificate must satisfy. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    Nothing,
    /// The certificate is listed, or leads to a root and is valid now.
    Issuer,
    /// The certificate is for the server's name.
    Name,
    /// The certificate is valid now, even if it is listed itself.
    Dates,
}

#[derive(Debug)]
pub struct Verifier {
    checks: Checks,
    listed: Vec<Certificate>,
    listed_roots: RootCertStore,
    public_roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(checks: Checks, listed: Vec<Certificate>, public: Vec<Certificate>) -> Arc<Self> {
        let store = |roots: Vec<Certificate>| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots);
            store
        };
        Arc::new(Self {
            checks,
            listed_roots: store(listed.clone()),
            public_roots: store(public),
            listed,
            algorithms: provider().signature_verification_algorithms,
        })
    }

    fn check_chain(
        &self,
        roots: &RootCertStore,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        let algorithms = self.algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, algorithms)
    }
}

fn parse<'a>(leaf: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    let parsed = x509_parser::parse_x509_certificate(leaf);
    parsed.map(|(_, leaf)| leaf).map_err(|_| CertificateError::BadEncoding)
}

/// Whether the certificate's common name is `name`. As in curl and libpq, the common name counts
/// only in a certificate that has no other names.
fn has_common_name(leaf: &X509Certificate<'_>, name: &ServerName<'_>) -> bool {
    let common = leaf.subject().iter_common_name().next().and_then(|common| common.as_str().ok());
    matches!(leaf.subject_alternative_name(), Ok(None))
        && common.is_some_and(|common| common.eq_ignore_ascii_case(&name.to_str()))
}

/// Whether a CA may sign only for some names. A certificate that cannot be read may say so too.
fn constrains_names(authority: &CertificateDer<'_>) -> bool {
    !parse(authority).is_ok_and(|authority| matches!(authority.name_constraints(), Ok(None)))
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
        if self.checks == Checks::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        // A certificate that is itself listed is trusted as it is. A self-signed one often calls
        // itself a CA, which rustls would refuse in a server's certificate.
        let is_listed = self.listed.contains(leaf);
        let listed_chain = if is_listed {
            Ok(())
        } else {
            self.check_chain(&self.listed_roots, leaf, intermediates, now)
        };
        if let Err(error) = &listed_chain
            && let Err(public) = self.check_chain(&self.public_roots, leaf, intermediates, now)
        {
            let is_unknown = public == CertificateError::UnknownIssuer.into();
            return Err(if is_unknown { error.clone() } else { public });
        }
        // rustls holds only a certificate's other names to a CA's constraints.
        let is_unconstrained = || !self.listed.iter().chain(intermediates).any(constrains_names);
        let is_named_by_common_name = listed_chain.is_ok()
            && parse(leaf).is_ok_and(|leaf| has_common_name(&leaf, name))
            && (is_listed || is_unconstrained());
        if self.checks >= Checks::Name && !is_named_by_common_name {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        if self.checks >= Checks::Dates && is_listed && !parse(leaf)?.validity().is_valid() {
            return Err(CertificateError::Expired.into());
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

    /// Checks the signature against the certificate's bare key, because rustls cannot parse an
    /// X.509 v1 certificate, which is what OpenSSL makes by default.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let parsed = parse(leaf)?;
        let key = parsed.public_key().raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
