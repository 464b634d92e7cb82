//! A `postgres://` URL. No message here repeats any of one, since a password may be anywhere in a bad one.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::libpq::Settings;
use super::tls::Tls;
use crate::model::digest::Parts;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
const FORM: &str = "write it like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full";
const DEFAULT_PORT: u16 = 5432;

pub struct Address {
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// As it was given, less the password.
    url: String,
}

impl Address {
    /// `None` if `text` is a path. `variable` reads libpq's, which fill in what the URL leaves out.
    pub fn parse(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let text = text.trim().trim_matches(['"', '\'']);
        let lower = text.to_ascii_lowercase();
        let Some(scheme) = SCHEMES.iter().find(|scheme| lower.starts_with(**scheme)) else {
            let signs = ["://", "postgres:", "postgresql:", "password=", "dbname=", "host="];
            return match signs.iter().any(|sign| lower.contains(sign)) {
                true => Err(format!("it is neither a file's path nor a PostgreSQL URL; {FORM}")),
                false => Ok(None),
            };
        };
        let rest = &text[scheme.len()..];
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if tail.contains('@') {
            return Err("the URL has an @ past its host; write @ as %40, and in a password / as %2F and ? as %3F".into());
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (database, query) = tail.split_once('?').unwrap_or((tail, ""));
        let at = if user.is_empty() { "" } else { "@" };
        let base = format!("postgres://{}{at}{hosts}{database}", user.replace('@', "%40"));

        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let pairs: Vec<_> =
            pairs.map(|pair| (pair, pair.split_once('=').unwrap_or((pair, "")))).collect();
        let joined = |left_out: &[&str]| {
            let kept = pairs.iter().filter(|(_, (name, _))| !left_out.contains(name));
            let kept: Vec<_> = kept.map(|(pair, _)| *pair).collect();
            format!("{base}{}{}", if kept.is_empty() { "" } else { "?" }, kept.join("&"))
        };
        let parameter = |name: &str| {
            let given = pairs.iter().rev().find(|(_, (it, _))| *it == name);
            given.map(|(_, (_, value))| percent_decode_str(value).decode_utf8_lossy().into())
        };
        let settings = Settings { parameter: &parameter, variable: &variable };

        let url = joined(&["password"]);
        if base.contains('=') || url.to_ascii_lowercase().contains("password=") {
            return Err(format!(
                "the URL's parameters must follow one ? and be joined by &; {FORM}"
            ));
        }
        let ours =
            ["password", "sslmode", "sslrootcert", "sslcert", "sslkey", "ssl_min_protocol_version"];
        let mut config: Config = joined(&ours).parse().map_err(|error| {
            // What follows an & in a password looks like a parameter's name.
            let cause = std::error::Error::source(&error).filter(|_| !query.contains("password="));
            let cause = cause.map(ToString::to_string);
            format!(
                "the URL has an {}; {FORM}",
                cause.unwrap_or_else(|| "error, or an & that should be %26".into())
            )
        })?;
        if config.get_hosts().is_empty() {
            return Err(format!("the URL names no host; {FORM}, or add ?host=SOCKET_DIRECTORY"));
        }
        match (password, settings.get("password")) {
            ("", None) => &mut config,
            ("", Some(password)) => config.password(password),
            _ => config.password(percent_decode_str(password).collect::<Vec<_>>()),
        };
        config.channel_binding(settings.channel_binding()?);
        let tls = Tls::new(settings.tls()?)?;
        // As in libpq, a Unix socket has no TLS.
        let is_remote = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        config.ssl_mode(if is_remote { tls.wire_mode() } else { SslMode::Disable });
        Ok(Some(Self { config, tls, url }))
    }

    pub fn without_password(&self) -> &str {
        &self.url
    }

    pub fn password(&self) -> Option<&[u8]> {
        self.config.get_password()
    }

    /// The files that let their reader log in: a client's key, and the server's sockets.
    pub fn private_files(&self) -> Vec<PathBuf> {
        let sockets = self.servers().filter(|(host, _)| host.starts_with('/'));
        let sockets = sockets.map(|(host, port)| PathBuf::from(format!("{host}/.s.PGSQL.{port}")));
        sockets.chain(self.tls.key_file()).collect()
    }

    /// A name for this machine's files about the database.
    pub fn file_name(&self) -> String {
        let digest = Parts::new("database").add(self.to_string()).finish();
        format!("postgres-{}", hex::encode(&digest.0[..6]))
    }

    fn servers(&self) -> impl Iterator<Item = (String, u16)> {
        let ports = self.config.get_ports();
        self.config.get_hosts().iter().enumerate().map(move |(place, host)| {
            let host = match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]"),
                Host::Tcp(name) => name.to_lowercase(),
                #[cfg(unix)]
                Host::Unix(directory) => directory.display().to_string(),
            };
            (host, *ports.get(place).or(ports.first()).unwrap_or(&DEFAULT_PORT))
        })
    }
}

/// Which database it is, however one logs in.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers =
            self.servers().map(|(host, port)| format!("{}:{port}", host.replace('/', "%2F")));
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "postgres://{}/{database}", servers.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Option<Address>, String> {
        Address::parse(text, |name| (name == "PGPASSWORD").then(|| "inherited".into()))
    }

    #[test]
    fn a_password_is_read_wherever_it_stands_and_shown_nowhere() {
        for (url, password) in [
            ("postgres://app:s3cret@db/ledger", "s3cret"),
            (" 'PostgreSQL://app:s3cret%2F%40@DB:5432/ledger'\r\n", "s3cret/@"),
            ("postgres://app:s3cret@:#@db/ledger?sslmode=REQUIRE", "s3cret@:#"),
            ("postgres://app@db/ledger?password=s3cret&connect_timeout=3", "s3cret"),
            ("postgres://app@db/ledger", "inherited"),
        ] {
            let address = parse(url).unwrap().unwrap();
            assert_eq!(address.password(), Some(password.as_bytes()), "{url}");
            assert_eq!(address.to_string(), "postgres://db:5432/ledger");
            assert!(address.without_password().contains("app@"), "{url}");
            assert!(!address.without_password().contains("s3cret"), "{url}");
        }
    }

    #[test]
    fn what_is_nearly_a_url_is_refused_unrepeated_rather_than_taken_for_a_path() {
        for (text, cause) in [
            ("postgres://app:12/s3cret@db/ledger", "%2F"),
            ("postgres://app:s3cret/ledger", "port"),
            ("postgres://app@db/ledger&password=s3cret", "joined by &"),
            ("postgres://app@db/ledger?application_name=a?password=s3cret", "joined by &"),
            ("postgres://app@db/ledger?password=a&s3cret=b", "%26"),
            ("postgres:/app:s3cret@db/ledger", "neither"),
            ("mysql://app:s3cret@db/ledger", "neither"),
            ("host=db password=s3cret", "neither"),
            ("postgres://app:s3cret@/ledger", "no host"),
            ("postgres://app:s3cret@db/ledger?sslmode=verify", "verify-full"),
            ("postgres://app:s3cret@db/ledger?sslmode=verify-ca", "sslrootcert"),
            ("postgres://app:s3cret@db/ledger?sslmod=require", "sslmod"),
        ] {
            let error = parse(text).err().unwrap_or_else(|| panic!("{text} was taken"));
            assert!(error.contains(cause) && !error.contains("s3cret"), "{text}: {error}");
        }
        assert!(parse("data/postgres/ledger.redb").unwrap().is_none());
    }
}
