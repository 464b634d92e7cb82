//! The security settings that libpq takes from its variables and from `~/.postgresql`. Whoever has
//! set one for `psql` expects it to hold here too, so each is either applied or refused.

use std::path::PathBuf;

use tokio_postgres::config::ChannelBinding;

use super::error::AddressError;
use super::tls::{TlsMode, TlsSettings};
use crate::model::text::WireName;

/// Settings that restrict which server is trusted, and that this client cannot apply.
const UNSUPPORTED: [&str; 4] = ["sslcrl", "sslcrldir", "require_auth", "requirepeer"];

/// The two places where a setting can be given: the URL, and the environment.
pub struct LibpqSettings<'a> {
    /// Reads a parameter of the URL.
    pub parameter: &'a dyn Fn(&str) -> Option<String>,
    /// Reads an environment variable.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

/// Returns a setting's environment variable. For example, `channel_binding` is set by
/// `PGCHANNELBINDING`.
fn variable_name(setting: &str) -> String {
    format!("PG{}", setting.replace('_', "").to_uppercase())
}

impl LibpqSettings<'_> {
    /// Returns the URL's value for a setting, or else its variable's.
    pub fn get(&self, name: &str) -> Option<String> {
        (self.parameter)(name).or_else(|| (self.variable)(&variable_name(name)))
    }

    /// Returns a setting that is a keyword, trimmed and in lower case.
    fn word(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.trim().to_ascii_lowercase())
    }

    /// Returns the path of a file in `~/.postgresql`, if it exists.
    fn default_file(&self, name: &str) -> Option<String> {
        let path = PathBuf::from((self.variable)("HOME")?).join(".postgresql").join(name);
        path.exists().then(|| path.to_string_lossy().into())
    }

    pub fn channel_binding(&self) -> Result<ChannelBinding, AddressError> {
        match self.word("channel_binding").as_deref() {
            None | Some("prefer") => Ok(ChannelBinding::Prefer),
            Some("require") => Ok(ChannelBinding::Require),
            Some("disable") => Ok(ChannelBinding::Disable),
            Some(_) => Err(AddressError::UnknownChannelBinding),
        }
    }

    /// Gathers the TLS settings, with libpq's default files. Fails on a setting that cannot be
    /// enforced.
    pub fn tls(&self) -> Result<TlsSettings, AddressError> {
        let needs_gss = self.word("gssencmode").is_some_and(|mode| mode == "require");
        let unsupported = UNSUPPORTED.into_iter().find(|name| self.get(name).is_some());
        if let Some(name) = unsupported.or(needs_gss.then_some("gssencmode")) {
            return Err(AddressError::UnsupportedSetting { variable: variable_name(name) });
        }

        let mode = self.get("sslmode").map(|mode| TlsMode::from_wire_name(&mode)).transpose();
        let mode =
            mode.map_err(|choices| AddressError::UnknownSslMode { choices: choices.to_string() })?;
        let mode = mode
            .or(self.word("requiressl").is_some_and(|on| on == "1").then_some(TlsMode::Require));
        // Under `prefer`, libpq answers a certificate that it does not trust by going on without
        // TLS, so the default root would protect nothing there.
        let requires_tls =
            matches!(mode, Some(TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull));
        let roots = self
            .get("sslrootcert")
            .or_else(|| self.default_file("root.crt").filter(|_| requires_tls));
        if let Some(path) =
            self.default_file("root.crl").filter(|_| requires_tls && roots.is_some())
        {
            return Err(AddressError::RevocationList { path });
        }

        let key = self.get("sslkey");
        let default_key = self.default_file("postgresql.key");
        let has_key = key.is_some() || default_key.is_some();
        let certificate =
            self.get("sslcert").or_else(|| self.default_file("postgresql.crt").filter(|_| has_key));
        let key = key.or(default_key.filter(|_| certificate.is_some()));
        let needs_tls13 =
            self.word("ssl_min_protocol_version").is_some_and(|least| least == "tlsv1.3");
        Ok(TlsSettings { mode, roots, certificate, key, needs_tls13 })
    }
}
