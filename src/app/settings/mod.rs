//! A loaded config, and what it names outside itself: secrets, certificates and agents.
//!
//! `files.rs` finds and reads the files. Loading a config does not read its secrets, since most
//! commands need none; a command that does calls one of the `fill_` methods.

mod files;

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::sign::CertifiedKey;

use super::errors::{SecretSourceError, SettingsError};
use super::notices::warn;
use super::variables::variable;
use crate::config;
use crate::model::ids::{AgentName, RunId};
use crate::model::run::Caller;
use crate::policy::access::agents::Agent;
use crate::policy::access::webhooks::SECRET_VARIABLE;
use crate::policy::rules::credentials::ClientCert;
use crate::policy::rules::secret::{Secret, SecretSource};
use crate::policy::{CaFiles, Policy};
use crate::protocol::ini;
use crate::trust::{self, Certificate};
pub use files::MAX_CONFIG_BYTES;

const MAX_SECRET_BYTES: usize = 16 * 1024;

/// The main config and its companion files, compiled into one policy.
pub struct Config {
    /// The path of the main config. The file may not exist.
    pub path: PathBuf,
    pub policy: Policy,
    /// The warnings that have not been shown yet.
    pub warnings: Vec<String>,
}

/// What the config's `upstream_ca` and `client_cert` files hold.
#[derive(Default)]
pub struct UpstreamCertificates {
    pub roots: Vec<Certificate>,
    pub identities: HashMap<ClientCert, Arc<CertifiedKey>>,
}

impl Config {
    /// Prints the warnings that have not been shown yet.
    pub fn show_warnings(&mut self) {
        self.warnings.drain(..).for_each(warn);
    }

    /// Returns the folder of the archive files, which by default is in the `home`.
    pub fn archive_directory(&self, home: &Path) -> PathBuf {
        self.policy
            .prune
            .archive
            .as_ref()
            .map_or_else(|| home.join("archive"), |name| self.resolve(name))
    }

    /// Resolves a path from the config, which is relative to the config's own directory unless it
    /// starts with `~/`.
    fn resolve(&self, name: &Path) -> PathBuf {
        if let (Ok(rest), Some(home)) = (name.strip_prefix("~"), std::env::home_dir()) {
            return home.join(rest);
        }
        self.path.parent().unwrap_or(Path::new("")).join(name)
    }

    /// Returns every file that the config names: secrets, keys and certificates.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let ca_certificate = self.policy.ca.iter().map(|ca| &ca.certificate);
        let own = self.policy.client_certs().map(|cert| &cert.certificate);
        let certificates = ca_certificate.chain(&self.policy.upstream_ca).chain(own);
        self.secret_files().chain(certificates.map(|name| self.resolve(name))).collect()
    }

    /// Returns the files that no agent may read: those that hold secrets, and private keys.
    pub fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        let sources = self.policy.secrets().flat_map(Secret::sources);
        let client_keys = self.policy.client_certs().map(|cert| &cert.key);
        let files = sources.filter_map(SecretSource::file).chain(client_keys);
        files.chain(self.policy.ca.iter().map(|ca| &ca.key)).map(|name| self.resolve(name))
    }

    /// Returns the files of the user's own CA, if the config has a `[ca]` table.
    pub fn users_ca(&self) -> Option<CaFiles> {
        let CaFiles { certificate, key } = self.policy.ca.as_ref()?;
        Some(CaFiles { certificate: self.resolve(certificate), key: self.resolve(key) })
    }

    /// Reads the files that `upstream_ca` and each `client_cert` name.
    pub fn upstream_certificates(&self) -> Result<UpstreamCertificates, SettingsError> {
        let mut roots = Vec::new();
        for name in &self.policy.upstream_ca {
            let file = self.resolve(name);
            match trust::read_certificates(&file) {
                Ok(certificates) => roots.extend(certificates),
                Err(why) => {
                    return Err(SettingsError::UpstreamCa { config: self.path.clone(), file, why });
                }
            }
        }
        let mut identities = HashMap::new();
        for cert in self.policy.client_certs() {
            let (certificate, key) = (self.resolve(&cert.certificate), self.resolve(&cert.key));
            match trust::read_identity(&certificate, &key) {
                Ok(identity) => identities.insert(cert.clone(), identity),
                Err(why) => {
                    return Err(SettingsError::ClientCert {
                        config: self.path.clone(),
                        certificate,
                        key,
                        why,
                    });
                }
            };
        }
        Ok(UpstreamCertificates { roots, identities })
    }

    /// Reads every secret, and then makes the checks that need their values: those of tokens and
    /// of webhook URLs.
    pub fn fill_secrets(&mut self) -> Result<(), SettingsError> {
        let errors = self.policy.secrets().filter_map(|secret| self.fill_secret(secret).err());
        let messages: BTreeSet<_> = errors.map(|error| error.to_string()).collect();
        if !messages.is_empty() {
            return Err(SettingsError::Secrets(messages));
        }
        let weak_tokens = self
            .policy
            .check_tokens()
            .map_err(|source| SettingsError::Token { config: self.path.clone(), source })?;
        for agent in weak_tokens {
            self.warnings.push(format!(
                "the token of '{agent}' is short enough to be guessed; `openssl rand -hex 24` makes a good one"
            ));
        }
        let endpoints = &self.policy.webhooks.endpoints;
        for endpoint in endpoints {
            self.policy
                .webhook_destination(endpoint)
                .map_err(|error| SettingsError::WebhookUrl(Box::new(error)))?;
        }
        let needs_shared_secret = endpoints.iter().any(|endpoint| endpoint.secret.is_none());
        if needs_shared_secret && variable(SECRET_VARIABLE).is_none() {
            self.warnings.push(format!(
                "a webhook goes unsigned; give it a `secret`, or set {SECRET_VARIABLE}"
            ));
        }
        Ok(())
    }

    /// Reads the secrets that can be read, and leaves the rest empty. This suits a command that
    /// needs only some of them, and reports a missing one when it comes to use it.
    pub fn fill_readable_secrets(&self) {
        for secret in self.policy.secrets() {
            let _ = self.fill_secret(secret);
        }
    }

    /// Reads the secrets that can be read, and leaves to other gateways each webhook that this one
    /// could not address or sign.
    pub fn do_without_missing_secrets(&mut self) {
        self.fill_readable_secrets();
        let has_shared_secret = variable(SECRET_VARIABLE).is_some();
        self.policy.webhooks.endpoints.retain(|endpoint| {
            let can_sign =
                endpoint.secret.as_ref().map_or(has_shared_secret, |own| own.value().is_some());
            can_sign && endpoint.url.value().is_some()
        });
    }

    /// Reads one secret from its variables and files.
    pub fn fill_secret(&self, secret: &Secret) -> Result<(), SettingsError> {
        let is_absent = |source| match self.read_source(source) {
            Ok(text) => text.trim().is_empty(),
            Err(error) => {
                matches!(error, SecretSourceError::Unset | SecretSourceError::NotInProfile)
            }
        };
        if secret.is_optional && secret.sources().all(is_absent) {
            return Ok(());
        }
        secret.fill(|source| self.read_source(source)).map_err(|error| SettingsError::Secret {
            config: self.path.clone(),
            source: Box::new(error),
        })
    }

    fn read_source(&self, source: &SecretSource) -> Result<String, SecretSourceError> {
        let bytes = match source {
            SecretSource::Variable(name) => {
                std::env::var_os(name).ok_or(SecretSourceError::Unset)?.into_encoded_bytes()
            }
            SecretSource::File(name) | SecretSource::Profile { file: name, .. } => {
                files::read(&self.resolve(name))?.ok_or(SecretSourceError::NoSuchFile)?
            }
        };
        match (config::decode(&bytes), source) {
            ((text, _), SecretSource::Profile { profile, setting, .. }) => {
                let value = ini::setting(&text, profile, setting);
                value.map(String::from).ok_or(SecretSourceError::NotInProfile)
            }
            ((text, None), _) if text.len() <= MAX_SECRET_BYTES => Ok(text),
            _ => Err(SecretSourceError::NotShortText),
        }
    }

    /// Returns the agent of this name, or fails if the config has none.
    pub fn agent(&self, name: &AgentName) -> Result<&Agent, SettingsError> {
        self.policy.agent(name.as_str()).ok_or_else(|| SettingsError::NoSuchAgent {
            config: self.path.clone(),
            name: name.clone(),
        })
    }

    /// Returns the agent that a client on loopback with no token would be taken for, or `None` if
    /// the config has no agents. Fails if the gateway would refuse such a client.
    pub fn tokenless_local_agent(&self) -> Result<Option<&Agent>, SettingsError> {
        let policy = &self.policy;
        let Ok(caller) = policy.authenticate(None, Some(Ipv4Addr::LOCALHOST.into())) else {
            let names = policy.agents.iter().map(|agent| agent.name.to_string());
            return Err(SettingsError::AgentNotNamed(names.collect()));
        };
        Ok(caller.and_then(|caller| policy.agent(caller.agent.as_str())))
    }

    /// Returns the owner to record for a new run that is kept for `agent`. A run that is named
    /// after an agent belongs to that agent, so no other may take it.
    pub fn owner_of_new_run(
        &self,
        run: &RunId,
        agent: &AgentName,
    ) -> Result<Caller, SettingsError> {
        if *run != agent.own_run() && self.policy.agent(run.as_str()).is_some() {
            return Err(SettingsError::AnotherAgentsRun(run.clone()));
        }
        Ok(self.policy.caller(self.agent(agent)?))
    }
}
