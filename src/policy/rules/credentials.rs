//! The credentials that a rule gives a request besides its `set_headers`: AWS keys to sign with,
//! and a certificate for mutual TLS.

use std::path::PathBuf;

use http::HeaderMap;

use super::secret::Secret;
use crate::protocol::aws::scope::{ClientScope, ServiceHost};
use crate::protocol::host::Host;

/// A rule's `client_cert`. The paths are relative to the config file, and may be the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientCert {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A rule's `aws_sigv4`.
#[derive(Debug)]
pub struct AwsSigning {
    pub access_key_id: Secret,
    pub secret_access_key: Secret,
    pub session_token: Option<Secret>,
    pub region: Option<String>,
    pub service: Option<String>,
    /// Stands for the account in place of the access key's id, which changes with temporary keys.
    pub account: Option<String>,
}

/// Why a request cannot be signed.
#[derive(Debug, thiserror::Error)]
pub enum ScopeError {
    #[error("neither its host nor its own signature names a service and a region")]
    Unknown,
    #[error("it is signed for another service or region than the rule's")]
    NotTheRules,
}

/// The service and the region for which a signature is valid.
pub struct SigningScope {
    pub service: String,
    pub region: String,
}

impl AwsSigning {
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.access_key_id].into_iter().chain(self.confidential())
    }

    /// Lists the secrets that no stored response may hold. A key's id is in many ordinary ones.
    pub fn confidential(&self) -> impl Iterator<Item = &Secret> {
        [&self.secret_access_key].into_iter().chain(&self.session_token)
    }

    /// Takes the scope from the client's own signature, or else from the rule, or else from the host.
    pub fn scope(&self, host: &Host, headers: &HeaderMap) -> Result<SigningScope, ScopeError> {
        let client = ClientScope::of(headers);
        let endpoint = ServiceHost::of(host);
        let choose = |own: &Option<String>, signed: Option<&str>, in_host: Option<&str>| {
            if own.as_deref().zip(signed).is_some_and(|(own, signed)| own != signed) {
                return Err(ScopeError::NotTheRules);
            }
            signed.or(own.as_deref()).or(in_host).map(String::from).ok_or(ScopeError::Unknown)
        };
        let (client, endpoint) = (client.as_ref(), endpoint.as_ref());
        Ok(SigningScope {
            service: choose(&self.service, client.map(|c| c.service), endpoint.map(|e| e.service))?,
            region: choose(&self.region, client.map(|c| c.region), endpoint.map(|e| e.region))?,
        })
    }
}
