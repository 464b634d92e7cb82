//! Takes a `postgres://` URL apart into libpq's settings, and keeps its password out of messages.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::error::AddressError;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
/// Text that has one of these was meant as a database's address, and so is never taken for a path.
const SIGNS_OF_AN_ADDRESS: [&str; 6] =
    ["://", "postgres:", "postgresql:", "password=", "dbname=", "host="];

pub struct DatabaseUrl {
    /// The URL as it was given, without its password.
    pub public: String,
    /// The password before the `@`, which need not be text.
    pub password: Option<Vec<u8>>,
    /// Every other part, decoded, under libpq's name for it.
    pub settings: BTreeMap<String, String>,
}

impl DatabaseUrl {
    /// Returns `None` if `text` is a file's path.
    pub fn parse(text: &str) -> Result<Option<Self>, AddressError> {
        let text = text.trim().trim_matches(['"', '\'']);
        let lower = text.to_ascii_lowercase();
        let Some(scheme) = SCHEMES.iter().find(|scheme| lower.starts_with(**scheme)) else {
            if SIGNS_OF_AN_ADDRESS.iter().any(|sign| lower.contains(sign)) {
                return Err(AddressError::NeitherPathNorUrl);
            }
            return Ok(None);
        };
        let rest = &text[scheme.len()..];
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if tail.contains('@') {
            return Err(AddressError::MisplacedAt);
        }
        let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        let pairs = || query.split('&').filter(|pair| !pair.is_empty());

        let at = if user.is_empty() { "" } else { "@" };
        let base = format!("postgres://{}{at}{servers}{path}", user.replace('@', "%40"));
        let kept: Vec<_> = pairs().filter(|pair| name_and_value(pair).0 != "password").collect();
        let public = format!("{base}{}{}", if kept.is_empty() { "" } else { "?" }, kept.join("&"));
        if base.contains('=') || public.to_ascii_lowercase().contains("password=") {
            return Err(AddressError::MisplacedParameter);
        }

        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let database = path.strip_prefix('/').unwrap_or(path);
        let parts = [("user", user), ("host", &hosts), ("port", &ports), ("dbname", database)];
        let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
        // A parameter overrides the part before the `?`, and an earlier parameter of its name.
        let settings = parts
            .chain(pairs().map(name_and_value))
            .map(|(name, value)| {
                (name.into(), percent_decode_str(value).decode_utf8_lossy().into())
            })
            .collect();
        let password = (!password.is_empty()).then(|| percent_decode_str(password).collect());
        Ok(Some(Self { public, password, settings }))
    }
}

fn name_and_value(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}
