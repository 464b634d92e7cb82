//! Builds the clients that make outgoing requests: the upstream pools, the webhook notifier and the
//! sender of undos.

use std::net::SocketAddr;
use std::sync::Arc;

use super::errors::{AppError, HomeError};
use super::home::Home;
use super::settings::UpstreamCertificates;
use super::variables::variable;
use crate::gateway::ca::own_files;
use crate::ops::notify::Notifier;
use crate::ops::operator::undo::Undoer;
use crate::policy::Policy;
use crate::policy::access::address::OwnPorts;
use crate::policy::access::webhooks::SECRET_VARIABLE;
use crate::store::Store;
use crate::trust::{self, Certificate};
use crate::upstream::gauge::Gauge;
use crate::upstream::{TlsSettings, Upstreams, dial};

/// What outgoing connections trust, and where they may not go.
pub struct UpstreamOptions {
    pub configured: UpstreamCertificates,
    pub system_roots: Vec<Certificate>,
    /// The addresses that gateways listen on. These are never dialled.
    pub own_addresses: Vec<SocketAddr>,
    /// Counts open connections. A gateway keeps one gauge across reloads.
    pub connections: Gauge,
}

impl Home {
    /// Builds the connection pools that requests, probes and webhooks all go through.
    pub fn upstreams(
        &self,
        policy: &Arc<Policy>,
        options: UpstreamOptions,
    ) -> Result<Arc<Upstreams>, HomeError> {
        let UpstreamOptions { configured, system_roots, own_addresses, connections } = options;
        // SSL_CERT_FILE may name our own bundle, which would put our CA among the system's roots.
        // Our CA must never vouch for an upstream.
        let own_ca =
            trust::read_certificates(&own_files(&self.directory).certificate).unwrap_or_default();
        let UpstreamCertificates { roots, identities } = configured;
        let public = system_roots.into_iter().filter(|root| !own_ca.contains(root)).collect();
        let anonymous = trust::client_config(roots, public)?;
        let with_identity = |(cert, identity)| (cert, trust::with_identity(&anonymous, identity));
        let by_client_cert = identities.into_iter().map(with_identity).collect();
        let tls = TlsSettings { anonymous, by_client_cert };
        Ok(Arc::new(Upstreams::new(policy.clone(), tls, own_ports(own_addresses), connections)))
    }

    /// Builds the pools for a command that sends probes or webhooks but is not itself a gateway.
    pub fn upstreams_for_command(
        &self,
        policy: &Arc<Policy>,
        configured: UpstreamCertificates,
    ) -> Result<Arc<Upstreams>, HomeError> {
        let options = UpstreamOptions {
            configured,
            system_roots: trust::system_roots(),
            own_addresses: self.presence().addresses(),
            connections: Gauge::default(),
        };
        self.upstreams(policy, options)
    }

    /// Builds the sender of undos, from the config as it is now.
    pub fn undoer(&self, store: Arc<Store>) -> Result<Undoer, AppError> {
        let config = self.config()?;
        let certificates = config.upstream_certificates()?;
        config.fill_readable_secrets();
        let policy = Arc::new(config.policy);
        let upstreams = self.upstreams_for_command(&policy, certificates)?;
        Ok(Undoer {
            policy,
            store,
            upstreams,
            presence: self.presence(),
            directory: self.project(),
        })
    }
}

pub fn own_ports(listeners: Vec<SocketAddr>) -> OwnPorts {
    OwnPorts { listeners, is_local: dial::is_local }
}

/// Builds the webhook sender. An endpoint with no secret of its own is signed with the secret in
/// the environment.
pub fn notifier(policy: Arc<Policy>, store: Arc<Store>, upstreams: Arc<Upstreams>) -> Notifier {
    let shared_secret = variable(SECRET_VARIABLE).map(|secret| secret.into_encoded_bytes());
    Notifier { policy, store, upstreams, shared_secret }
}
