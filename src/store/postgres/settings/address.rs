//! Where a PostgreSQL ledger is and how to log in to it, from a URL and libpq's other sources.

use std::fmt;
use std::path::PathBuf;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::error::AddressError;
use super::libpq::LibpqSettings;
use super::password_file;
use super::tls::Tls;
use super::url::DatabaseUrl;
use crate::model::digest::PartsHasher;

const DEFAULT_PORT: u16 = 5432;

/// Where a PostgreSQL ledger is, and how to log in to it.
pub struct Address {
    pub config: Config,
    pub tls: Tls,
    /// The URL as it was given, without its password.
    url: String,
    /// For each host, the password that the password file has for it.
    filed_passwords: Vec<Option<String>>,
    /// The password file and the service file, if there are any.
    login_files: Vec<PathBuf>,
}

impl Address {
    /// Parses a URL, or returns `None` if `text` is a file's path. `variable` reads libpq's
    /// environment variables, such as `PGPASSWORD`, which fill in what the URL leaves out.
    pub fn parse(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, AddressError> {
        let Some(url) = DatabaseUrl::parse(text)? else { return Ok(None) };
        let settings = LibpqSettings::gather(url.settings, &variable)?;
        let mut config = settings.client_config()?;
        if let Some(password) = url.password.or(settings.get("password").map(Into::into)) {
            config.password(password);
        }
        let tls = Tls::new(settings.tls()?)?;
        // As in libpq, a Unix socket has no TLS.
        let is_remote = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        config.ssl_mode(if is_remote { tls.wire_mode() } else { SslMode::Disable });
        let login_files = settings.login_files();
        let mut address =
            Self { config, tls, url: url.public, filed_passwords: Vec::new(), login_files };
        if address.password().is_none()
            && let Some(text) = settings.read_password_file()
        {
            address.filed_passwords = address.find_passwords(&text, settings.user());
        }
        Ok(Some(address))
    }

    fn find_passwords(&self, file_text: &str, user: Option<String>) -> Vec<Option<String>> {
        let user = user.unwrap_or_default();
        let database = self.config.get_dbname().unwrap_or(&user);
        let ports = self.servers().map(|(_, port)| port.to_string());
        let find = |(host, port): (&Host, String)| {
            let on = |host: &str| password_file::find(file_text, [host, &port, database, &user]);
            match host {
                Host::Tcp(name) => on(name),
                #[cfg(unix)]
                Host::Unix(directory) => {
                    on(&directory.to_string_lossy()).or_else(|| on("localhost"))
                }
            }
        };
        self.config.get_hosts().iter().zip(ports).map(find).collect()
    }

    /// Returns the password for the host at index `place`.
    pub fn password_for(&self, place: usize) -> Option<&[u8]> {
        self.password().or_else(|| self.filed_passwords.get(place)?.as_deref().map(str::as_bytes))
    }

    pub fn without_password(&self) -> &str {
        &self.url
    }

    pub fn password(&self) -> Option<&[u8]> {
        self.config.get_password()
    }

    /// Returns the files that would let whoever can use them log in: a client's key, libpq's
    /// files of passwords, and the server's sockets.
    pub fn private_files(&self) -> Vec<PathBuf> {
        let sockets = self.servers().filter(|(host, _)| host.starts_with('/'));
        let sockets = sockets.map(|(host, port)| PathBuf::from(format!("{host}/.s.PGSQL.{port}")));
        sockets.chain(self.tls.key_file()).chain(self.login_files.iter().cloned()).collect()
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
            ("postgres://app:s3cret@db/ledger?target_session_attrs=standby", "primary"),
            ("postgres://app:s3cret@db/ledger?service=none", "service"),
            ("postgres://app:s3cret@db/ledger?sslmode=verify", "verify-full"),
            ("postgres://app:s3cret@db/ledger?sslmode=", "verify-full"),
            ("postgres://app:s3cret@db/ledger?sslmode=verify-ca", "sslrootcert"),
            ("postgres://app:s3cret@db/ledger?sslmod=require", "sslmod"),
        ] {
            let error = parse(text).err().unwrap_or_else(|| panic!("{text} was taken"));
            assert!(error.contains(cause) && !error.contains("s3cret"), "{text}: {error}");
        }
        assert!(parse("data/postgres/ledger.redb").unwrap().is_none());
    }
}
