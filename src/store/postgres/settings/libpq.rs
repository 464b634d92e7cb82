//! The settings that libpq takes from a URL, a service file, its variables and `~/.postgresql`.
//! Whoever has set one for `psql` expects it to hold here too, so each that matters is either applied
//! or refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::error::AddressError;
use super::tls::{TlsMode, TlsSettings};
use crate::model::text::{WireName, without_bom};
use crate::protocol::ini;

/// Settings that restrict which server is trusted, and that this client cannot apply.
const UNSUPPORTED: [&str; 4] = ["sslcrl", "sslcrldir", "require_auth", "requirepeer"];
/// Settings that the client library reads as libpq does.
const PASSED_ON: [&str; 13] = [
    "host",
    "hostaddr",
    "port",
    "user",
    "dbname",
    "options",
    "application_name",
    "sslnegotiation",
    "connect_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];
/// Settings that are read in this module.
const READ_HERE: [&str; 16] = [
    "password",
    "passfile",
    "service",
    "sslmode",
    "requiressl",
    "ssl",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "ssl_min_protocol_version",
    "channel_binding",
    "gssencmode",
    "target_session_attrs",
    "keepalives_count",
    "tcp_user_timeout",
    "fallback_application_name",
];
/// Settings that change nothing for a client that needs the primary, UTF-8, and no Kerberos.
const IGNORED: [&str; 11] = [
    "client_encoding",
    "load_balance_hosts",
    "krbsrvname",
    "gsslib",
    "gssdelegation",
    "sslcompression",
    "sslsni",
    "sslcertmode",
    "ssl_max_protocol_version",
    "min_protocol_version",
    "max_protocol_version",
];

/// The places where a setting can be given. The URL comes first, then its service, then a variable.
pub struct LibpqSettings<'a> {
    /// What the URL and its service say.
    given: BTreeMap<String, String>,
    variable: &'a dyn Fn(&str) -> Option<String>,
}

/// Returns a setting's environment variable. For example, `channel_binding` is set by
/// `PGCHANNELBINDING`.
fn variable_name(setting: &str) -> String {
    match setting {
        "dbname" => "PGDATABASE".into(),
        "application_name" => "PGAPPNAME".into(),
        "connect_timeout" => "PGCONNECT_TIMEOUT".into(),
        _ => format!("PG{}", setting.replace('_', "").to_uppercase()),
    }
}

fn read_text(path: &Path) -> Option<String> {
    let bytes = path.is_file().then(|| std::fs::read(path).ok())??;
    Some(String::from_utf8_lossy(without_bom(&bytes)).into())
}

impl<'a> LibpqSettings<'a> {
    /// Adds a service's settings to those of a URL, and refuses any that libpq does not have.
    pub fn gather(
        of_url: BTreeMap<String, String>,
        variable: &'a dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, AddressError> {
        let mut settings = Self { given: of_url, variable };
        if let Some(service) = settings.get("service") {
            let text =
                settings.service_file().and_then(|path| read_text(&path)).unwrap_or_default();
            ini::section(&text, &service).next().ok_or(AddressError::UnknownService)?;
            for (name, value) in ini::section(&text, &service) {
                settings.given.entry(name.into()).or_insert(value.into());
            }
        }
        let known = [&UNSUPPORTED[..], &PASSED_ON, &READ_HERE, &IGNORED].concat();
        match settings.given.keys().find(|name| !known.contains(&name.as_str())) {
            None => Ok(settings),
            // What follows an & in a password looks like a parameter.
            Some(_) if settings.given.contains_key("password") => {
                Err(AddressError::InvalidNearPassword)
            }
            Some(name) => Err(AddressError::Invalid(format!("the unknown option `{name}`"))),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.given.get(name).cloned().or_else(|| (self.variable)(&variable_name(name)));
        value.filter(|value| !value.is_empty())
    }

    /// Returns the database's user, which by default has the name of the system's user.
    pub fn user(&self) -> Option<String> {
        self.get("user").or_else(|| (self.variable)("USER")).or_else(|| (self.variable)("LOGNAME"))
    }

    fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(PathBuf::from((self.variable)("HOME")?).join(name))
    }

    fn service_file(&self) -> Option<PathBuf> {
        (self.variable)("PGSERVICEFILE")
            .map(Into::into)
            .or_else(|| self.in_home(".pg_service.conf"))
    }

    fn password_file(&self) -> Option<PathBuf> {
        self.get("passfile").map(Into::into).or_else(|| self.in_home(".pgpass"))
    }

    /// Lists the files that may hold a password.
    pub fn login_files(&self) -> Vec<PathBuf> {
        self.password_file().into_iter().chain(self.service_file()).collect()
    }

    /// Returns the text of the password file. As in libpq, one that others may read is not used.
    pub fn read_password_file(&self) -> Option<String> {
        let path = self.password_file()?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
            return None;
        }
        read_text(&path)
    }

    /// Returns the client library's settings, but for the password and TLS.
    pub fn client_config(&self) -> Result<Config, AddressError> {
        let wants_replica = self.word("target_session_attrs").is_some_and(|kind| {
            !matches!(kind.as_str(), "any" | "primary" | "read-write" | "prefer-standby")
        });
        if wants_replica {
            return Err(AddressError::NotPrimary);
        }
        let value_of = |name| match name {
            "host" => self.get(name).or_else(|| self.get("hostaddr")),
            "application_name" => self.get(name).or_else(|| self.get("fallback_application_name")),
            "keepalives_retries" => self.get(name).or_else(|| self.get("keepalives_count")),
            _ => self.get(name),
        };
        let pair = |name| {
            let value = value_of(name)?.replace('\\', r"\\").replace('\'', r"\'");
            Some(format!("{name}='{value}' "))
        };
        let text: String = PASSED_ON.into_iter().filter_map(pair).collect();
        let mut config: Config = text.parse().map_err(|error: tokio_postgres::Error| {
            let cause = error.into_source().map(|cause| cause.to_string());
            AddressError::Invalid(format!("an {}", cause.unwrap_or("error".into())))
        })?;
        if config.get_hosts().is_empty() {
            return Err(AddressError::NoHost);
        }
        // The client library would take this for seconds.
        if let Some(text) = self.get("tcp_user_timeout") {
            let invalid = |_| AddressError::Invalid("an invalid tcp_user_timeout".into());
            config.tcp_user_timeout(Duration::from_millis(text.parse().map_err(invalid)?));
        }
        config.channel_binding(self.channel_binding()?);
        Ok(config)
    }

    /// Returns a setting that is a keyword, trimmed and in lower case.
    fn word(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.trim().to_ascii_lowercase())
    }

    /// Returns the path of a file in `~/.postgresql`, if it exists.
    fn default_file(&self, name: &str) -> Option<String> {
        let path = self.in_home(".postgresql")?.join(name);
        path.exists().then(|| path.to_string_lossy().into())
    }

    fn channel_binding(&self) -> Result<ChannelBinding, AddressError> {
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
            return Err(AddressError::UnsupportedSetting { name, variable: variable_name(name) });
        }

        // An empty `sslmode` in the URL is an error, and `ssl=true` there outranks `PGSSLMODE`.
        let is_ssl = self.given.get("ssl").is_some_and(|on| on == "true");
        let given = self.given.get("sslmode").cloned().or(is_ssl.then(|| "require".into()));
        let mode = given
            .or_else(|| self.get("sslmode"))
            .map(|mode| TlsMode::from_wire_name(&mode))
            .transpose();
        let mode =
            mode.map_err(|choices| AddressError::UnknownSslMode { choices: choices.to_string() })?;
        let has_old_spelling = self.word("requiressl").is_some_and(|on| on == "1");
        let mode = mode.or(has_old_spelling.then_some(TlsMode::Require));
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
