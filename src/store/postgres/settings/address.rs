//! Parses a `postgres://` URL into the settings for connecting, and keeps its password out of
//! messages.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::error::AddressError;
use super::libpq::LibpqSettings;
use super::tls::Tls;
use crate::model::digest::PartsHasher;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
/// Text that has one of these was meant as a database's address, and so is never taken for a path.
const SIGNS_OF_AN_ADDRESS: [&str; 6] =
    ["://", "postgres:", "postgresql:", "password=", "dbname=", "host="];
/// The parameters that are handled here, and so are not passed on to the client library.
const OWN_PARAMETERS: [&str; 6] =
    ["password", "sslmode", "sslrootcert", "sslcert", "sslkey", "ssl_min_protocol_version"];
const DEFAULT_PORT: u16 = 5432;

/// Where a PostgreSQL ledger is, and how to log in to it.
pub struct Address {
    pub config: Config,
    pub tls: Tls,
    /// The URL as it was given, without its password.
    url: String,
}

/// A URL that has been taken apart. No part is percent-decoded yet.
struct UrlParts<'a> {
    /// The URL up to its `?`, without the password.
    base: String,
    /// The password before the `@`, or an empty string.
    password: &'a str,
    /// Everything after the `?`.
    query: &'a str,
}

impl<'a> UrlParts<'a> {
    /// Splits the text that follows the scheme.
    fn split(rest: &'a str) -> Result<Self, AddressError> {
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if tail.contains('@') {
            return Err(AddressError::MisplacedAt);
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (database, query) = tail.split_once('?').unwrap_or((tail, ""));
        let at = if user.is_empty() { "" } else { "@" };
        let base = format!("postgres://{}{at}{hosts}{database}", user.replace('@', "%40"));
        Ok(Self { base, password, query })
    }

    /// Returns the decoded value of a parameter. If it is given twice, the last value counts.
    fn parameter(&self, wanted: &str) -> Option<String> {
        let mut pairs = self.query.rsplit('&').map(name_and_value);
        let (_, value) = pairs.find(|(name, _)| *name == wanted)?;
        Some(percent_decode_str(value).decode_utf8_lossy().into())
    }

    /// Puts the URL together again, without the parameters in `left_out`.
    fn without(&self, left_out: &[&str]) -> String {
        let is_kept = |pair: &&str| !pair.is_empty() && !left_out.contains(&name_and_value(pair).0);
        let kept: Vec<_> = self.query.split('&').filter(is_kept).collect();
        format!("{}{}{}", self.base, if kept.is_empty() { "" } else { "?" }, kept.join("&"))
    }

    /// Lets the client library parse the parts that it understands.
    fn client_config(&self) -> Result<Config, AddressError> {
        self.without(&OWN_PARAMETERS).parse().map_err(|error: tokio_postgres::Error| {
            match error.into_source() {
                // What follows an & in a password looks like a parameter, which the cause would
                // name.
                Some(cause) if !self.query.contains("password=") => AddressError::Invalid(cause),
                _ => AddressError::InvalidNearPassword,
            }
        })
    }
}

fn name_and_value(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}

impl Address {
    /// Parses a URL, or returns `None` if `text` is a file's path. `variable` reads libpq's
    /// environment variables, such as `PGPASSWORD`, which fill in what the URL leaves out.
    pub fn parse(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, AddressError> {
        let text = text.trim().trim_matches(['"', '\'']);
        let lower = text.to_ascii_lowercase();
        let Some(scheme) = SCHEMES.iter().find(|scheme| lower.starts_with(**scheme)) else {
            if SIGNS_OF_AN_ADDRESS.iter().any(|sign| lower.contains(sign)) {
                return Err(AddressError::NeitherPathNorUrl);
            }
            return Ok(None);
        };
        let parts = UrlParts::split(&text[scheme.len()..])?;
        let url = parts.without(&["password"]);
        if parts.base.contains('=') || url.to_ascii_lowercase().contains("password=") {
            return Err(AddressError::MisplacedParameter);
        }
        let mut config = parts.client_config()?;
        if config.get_hosts().is_empty() {
            return Err(AddressError::NoHost);
        }
        let settings =
            LibpqSettings { parameter: &|name| parts.parameter(name), variable: &variable };
        if !parts.password.is_empty() {
            config.password(percent_decode_str(parts.password).collect::<Vec<_>>());
        } else if let Some(password) = settings.get("password") {
            config.password(password);
        }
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

    /// Returns the files that would let whoever can use them log in: a client's key, and the
    /// server's sockets.
    pub fn private_files(&self) -> Vec<PathBuf> {
        let sockets = self.servers().filter(|(host, _)| host.starts_with('/'));
        let sockets = sockets.map(|(host, port)| PathBuf::from(format!("{host}/.s.PGSQL.{port}")));
        sockets.chain(self.tls.key_file()).collect()
    }

    /// Returns a name for the files that this machine keeps about the database.
    pub fn file_name(&self) -> String {
        let digest = PartsHasher::new("database").add(self.to_string()).finish();
        format!("postgres-{}", hex::encode(&digest.0[..6]))
    }

    /// Returns each host, or directory of a Unix socket, with its port.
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

/// Shows only the hosts, ports and database, so two logins to one database are shown alike.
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
            .map_err(|error| error.to_string())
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
