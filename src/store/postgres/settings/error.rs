//! What can be wrong with a PostgreSQL URL, libpq's variables, or the TLS files that they name.

use std::io;
use std::path::PathBuf;

const URL_FORM: &str =
    "write it like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full";

/// Why a database's address cannot be used. No message repeats any part of the URL, because a
/// password may be anywhere in a malformed one.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("it is neither a file's path nor a PostgreSQL URL; {URL_FORM}")]
    NeitherPathNorUrl,
    #[error(
        "the URL has an @ past its host; write @ as %40, and in a password / as %2F and ? as %3F"
    )]
    MisplacedAt,
    #[error("the URL's parameters must follow one ? and be joined by &; {URL_FORM}")]
    MisplacedParameter,
    #[error("the URL, or a PG variable, has {0}; {URL_FORM}")]
    Invalid(String),
    /// The URL has an unknown parameter, which is not named because it may be part of a password.
    #[error("the URL has an error, or an & that should be %26; {URL_FORM}")]
    InvalidNearPassword,
    #[error("the URL names no host; {URL_FORM}, add ?host=SOCKET_DIRECTORY, or set PGHOST")]
    NoHost,
    #[error("the service is not in ~/.pg_service.conf, or in the file that PGSERVICEFILE names")]
    UnknownService,
    #[error(
        "the ledger can only be on a primary; set target_session_attrs to primary, or leave it out"
    )]
    NotPrimary,
    #[error("channel_binding or PGCHANNELBINDING must be disable, prefer or require")]
    UnknownChannelBinding,
    #[error(
        "{name} or {variable} is set, and continuum cannot enforce it; unset it, and use sslmode=verify-full"
    )]
    UnsupportedSetting { name: &'static str, variable: String },
    #[error("sslmode is not known; {choices}")]
    UnknownSslMode { choices: String },
    #[error("continuum cannot enforce the revocation list {path}; move it away")]
    RevocationList { path: String },
    #[error(
        "a public CA vouches for any server, so only its name tells ours apart; use sslmode=verify-full, or give your own CA as sslrootcert=FILE"
    )]
    PublicCaWithoutName,
    #[error("sslcert and sslkey go together; give both")]
    CertificateWithoutKey,
}

/// Why the TLS files that an address names cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsFileError {
    /// `setting` is `sslrootcert` or `sslcert`.
    #[error("{setting} {}: {source}", path.display())]
    Certificates {
        setting: &'static str,
        path: PathBuf,
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error("sslkey {}: {source}", path.display())]
    UnreadableKey { path: PathBuf, source: io::Error },
    /// The parser's error is dropped, because it may quote the key.
    #[error("sslkey {}: it holds no unencrypted key in PEM", path.display())]
    NoKey { path: PathBuf },
    #[error("sslcert and sslkey cannot be used: {source}{advice}")]
    UnusableIdentity { source: rustls::Error, advice: &'static str },
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}
