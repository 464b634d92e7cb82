//! Works out the host and the base path of each operation, from `servers` and `--server`.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;
use url::{ParseError, Url};

use super::document::{excerpt, items};
use super::error::ServerError;
use super::limits::MAX_URL_BYTES;
use crate::model::text::WireName;
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// The URL to which an API's paths are appended. Any login, query or fragment is dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl {
    pub origin: WebOrigin,
    /// The base path without a trailing slash, such as `/v1`. It may be empty.
    pub path: String,
}

impl BaseUrl {
    fn from_url(url: &Url) -> Result<Self, ServerError> {
        let scheme = Scheme::from_wire_name(url.scheme()).map_err(|_| ServerError::Unusable)?;
        let host = url.host_str().and_then(Host::parse).ok_or(ServerError::Unusable)?;
        if url.port() == Some(0) {
            return Err(ServerError::Unusable);
        }
        let origin = WebOrigin::new(scheme, host, url.port());
        Ok(Self { origin, path: url.path().trim_end_matches('/').into() })
    }

    /// Resolves a relative URL, such as `/v2`, against this one.
    fn join(&self, relative: &str) -> Result<Self, ServerError> {
        let url = Url::parse(&format!("{self}/")).and_then(|base| base.join(relative));
        Self::from_url(&url.map_err(|_| ServerError::Unusable)?)
    }
}

impl FromStr for BaseUrl {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        if text.len() > MAX_URL_BYTES {
            return Err(ServerError::TooLong);
        }
        // `api.example.com/v1` is formally a relative path, but it is meant as a host.
        let first = text.split('/').next().unwrap_or_default();
        let starts_with_host = first.trim_matches('.').contains('.');
        match Url::parse(text) {
            Ok(url) if !text.contains(['{', '}']) => Self::from_url(&url),
            Err(ParseError::RelativeUrlWithoutBase) if !starts_with_host => {
                Err(ServerError::Relative(text.into()))
            }
            _ => Err(ServerError::Unusable),
        }
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path)
    }
}

/// Where one operation is served.
#[derive(Clone)]
pub struct Server {
    pub base: BaseUrl,
    /// Whether `--server` replaced the document's server, while this operation names another of its
    /// own. A user who asks for a test server would not expect a rule for a production host.
    pub is_outside_override: bool,
}

/// The servers of one document.
pub struct Servers {
    /// The first of the document's top-level servers.
    declared: Result<BaseUrl, ServerError>,
    /// The server of every operation that names none: `declared`, as changed by `--server`.
    main: Result<BaseUrl, ServerError>,
}

impl Servers {
    /// `given` replaces the document's server. The one exception is that a bare origin completes a
    /// relative server, so `https://a.test` and `/v3` give `https://a.test/v3`.
    pub fn new(list: &Value, given: Option<&BaseUrl>) -> Self {
        let declared = first_url(list);
        let main = match (given, &declared) {
            (Some(given), Err(ServerError::Relative(relative))) if given.path.is_empty() => {
                given.join(relative)
            }
            (Some(given), _) => Ok(given.clone()),
            (None, _) => declared.clone(),
        };
        Self { declared, main }
    }

    pub fn main(&self) -> Result<Server, ServerError> {
        Ok(Server { base: self.main.clone()?, is_outside_override: false })
    }

    /// Returns the document's server if `--server` has replaced it and lacks its base path, which
    /// may be an oversight.
    pub fn with_dropped_base_path(&self) -> Option<&BaseUrl> {
        let main = self.main.as_ref().ok()?;
        self.declared.as_ref().ok().filter(|own| main.path.is_empty() && !own.path.is_empty())
    }

    /// Returns the server of an operation or a path that has a `servers` list of its own.
    pub fn own(&self, list: &Value) -> Result<Server, ServerError> {
        let own = first_url(list);
        if own == self.declared {
            return self.main();
        }
        match (own, &self.main) {
            (Err(ServerError::Relative(relative)), Ok(main)) => {
                Ok(Server { base: main.join(&relative)?, is_outside_override: false })
            }
            (own, main) => {
                let base = own?;
                let is_overridden = self.main != self.declared;
                let is_elsewhere = main.as_ref().is_ok_and(|main| main.origin != base.origin);
                Ok(Server { base, is_outside_override: is_overridden && is_elsewhere })
            }
        }
    }
}

/// Returns the first server of a list, with the default in place of each `{variable}`.
fn first_url(list: &Value) -> Result<BaseUrl, ServerError> {
    let server = items(list).next().ok_or(ServerError::Missing)?;
    let mut rest = server["url"].as_str().ok_or(ServerError::Missing)?;
    if rest.len() > MAX_URL_BYTES {
        return Err(ServerError::TooLong);
    }
    let mut url = String::new();
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}').ok_or(ServerError::Unusable)?;
        let default = server["variables"][name]["default"].as_str();
        let default = default.ok_or_else(|| ServerError::NoDefault(excerpt(name)))?;
        if url.len() + default.len() > MAX_URL_BYTES {
            return Err(ServerError::TooLong);
        }
        url.extend([before, default]);
        rest = after;
    }
    url.push_str(rest);
    url.trim().parse()
}
