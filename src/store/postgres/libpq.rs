//! The security settings that libpq takes from its variables and from `~/.postgresql`. Whoever has
//! set one for `psql` expects it to hold here too, so each is either applied or refused.

use std::path::PathBuf;

use tokio_postgres::config::ChannelBinding;

use super::tls::{Mode, TlsSettings};
use crate::model::text::WireName;

/// Settings that restrict which server is trusted, and that this client cannot apply.
const UNSUPPORTED: [&str; 4] = ["sslcrl", "sslcrldir", "require_auth", "requirepeer"];

pub struct Settings<'a> {
    /// Reads a parameter of the URL.
    pub parameter: &'a dyn Fn(&str) -> Option<String>,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

/// `channel_binding` is set by `PGCHANNELBINDING`.
fn variable_name(setting: &str) -> String {
    format!("PG{}", setting.replace('_', "").to_uppercase())
}

impl Settings<'_> {
    /// The URL's value for a setting, or else its variable's.
    pub fn get(&self, name: &str) -> Option<String> {
        (self.parameter)(name).or_else(|| (self.variable)(&variable_name(name)))
    }

    fn word(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.trim().to_ascii_lowercase())
    }

    /// A file in `~/.postgresql`, if it exists.
    fn default_file(&self, name: &str) -> Option<String> {
        let path = PathBuf::from((self.variable)("HOME")?).join(".postgresql").join(name);
        path.exists().then(|| path.to_string_lossy().into())
    }

    pub fn channel_binding(&self) -> Result<ChannelBinding, String> {
        match self.word("channel_binding").as_deref() {
            None | Some("prefer") => Ok(ChannelBinding::Prefer),
            Some("require") => Ok(ChannelBinding::Require),
            Some("disable") => Ok(ChannelBinding::Disable),
            Some(_) => {
                Err("channel_binding or PGCHANNELBINDING must be disable, prefer or require".into())
            }
        }
    }

    pub fn tls(&self) -> Result<TlsSettings, String> {
        let needs_gss = self.word("gssencmode").is_some_and(|mode| mode == "require");
        let unsupported = UNSUPPORTED.into_iter().find(|name| self.get(name).is_some());
        if let Some(name) = unsupported.or(needs_gss.then_some("gssencmode")) {
            return Err(format!(
                "{} is set, and continuum cannot enforce it; unset it, and use sslmode=verify-full",
                variable_name(name)
            ));
        }

        let mode = self.get("sslmode").map(|mode| Mode::from_wire_name(&mode)).transpose();
        let mode = mode.map_err(|choices| format!("sslmode is not known; {choices}"))?;
        let mode =
            mode.or(self.word("requiressl").is_some_and(|on| on == "1").then_some(Mode::Require));
        // Under `prefer`, libpq answers a certificate that it does not trust by going on without
        // TLS, so the default root would protect nothing there.
        let insists = matches!(mode, Some(Mode::Require | Mode::VerifyCa | Mode::VerifyFull));
        let roots =
            self.get("sslrootcert").or_else(|| self.default_file("root.crt").filter(|_| insists));
        if let Some(list) = self.default_file("root.crl").filter(|_| insists && roots.is_some()) {
            return Err(format!(
                "continuum cannot enforce the revocation list {list}; move it away"
            ));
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
