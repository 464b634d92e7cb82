//! Codex and Gemini CLI hide most of their environment from the programs that they start, which
//! would then go around the gateway. This has their settings pass the proxy's variables on.
//!
//! In a list of names, ours follow the name [`OURS`], so that removing them leaves the user's.

use jsonc_parser::cst::CstObject;
use toml_edit::{Array, DocumentMut, Item};

use super::settings::{remove_if_empty, text_of};
use super::variables::{InSettings, InToml, OURS, Variables};

/// A server that gets this variable is taken to get the others too.
const WITNESS: &str = "HTTPS_PROXY";
/// These start a container, which inherits none of their variables.
const CONTAINER_PROGRAMS: [&str; 3] = ["docker", "podman", "nerdctl"];
const REDACTION: &str = "environmentVariableRedaction";

/// What is to be passed on.
pub struct Forwarded<'a> {
    pub names: &'a [&'static str],
    /// With `--with-gateway`, their values. Otherwise they come from the client's own environment.
    pub values: Option<&'a [(&'static str, String)]>,
}

/// A program that a client starts, and whose traffic would go around the gateway.
pub enum Unreached {
    /// The client would not give this server the variables.
    Server(String),
    /// This server runs in a container, or sets a proxy of its own.
    Detached(String),
    /// Gemini CLI's shell, when it runs in GitHub Actions.
    Shell,
}

impl Forwarded<'_> {
    /// The names that a list lacks, with our mark before them if it has none yet.
    fn missing_from(&self, listed: &[String]) -> Vec<&'static str> {
        let is_missing = |name: &&str| !listed.iter().any(|own| own == name);
        [OURS].into_iter().chain(self.names.iter().copied()).filter(is_missing).collect()
    }

    /// Says of each name in a list whether we put it there.
    fn ours_in(&self, listed: &[String]) -> Vec<bool> {
        let mark = listed.iter().position(|name| name == OURS).unwrap_or(listed.len());
        let is_ours = |(place, name): (usize, &String)| {
            place == mark || (place > mark && self.names.contains(&name.as_str()))
        };
        listed.iter().enumerate().map(is_ours).collect()
    }
}

fn judge(name: String, command: &str, has_own_proxy: bool, is_reached: bool) -> Option<Unreached> {
    let program = std::path::Path::new(command).file_stem().unwrap_or_default();
    if has_own_proxy || CONTAINER_PROGRAMS.iter().any(|known| program == *known) {
        return Some(Unreached::Detached(name));
    }
    (!is_reached).then_some(Unreached::Server(name))
}

fn has_own_proxy(env: &dyn Variables) -> bool {
    let is_own =
        |value: String| !value.starts_with('$') && !env.ours().iter().any(|name| name == WITNESS);
    env.get(WITNESS).is_some_and(is_own)
}

/// Codex gives a stdio server a short list of variables, those named in `env_vars`, and `env`.
pub mod codex {
    use super::*;

    fn stdio_servers(config: &mut DocumentMut) -> impl Iterator<Item = (String, &mut Item)> {
        let servers =
            config.as_table_mut().get_mut("mcp_servers").and_then(Item::as_table_like_mut);
        let servers = servers.into_iter().flat_map(|servers| servers.iter_mut());
        servers
            .filter(|(_, server)| server.get("command").is_some())
            .map(|(name, server)| (name.get().to_owned(), server))
    }

    /// An entry that is not a plain name is listed as an empty one.
    fn listed(server: &Item) -> Vec<String> {
        let names = server.get("env_vars").and_then(Item::as_array).into_iter().flatten();
        names.map(|name| name.as_str().unwrap_or_default().into()).collect()
    }

    pub fn install(config: &mut DocumentMut, forwarded: &Forwarded<'_>) -> Result<(), String> {
        for (name, server) in stdio_servers(config) {
            let missing = forwarded.missing_from(&listed(server));
            let list = server["env_vars"].or_insert(toml_edit::value(Array::new())).as_array_mut();
            list.ok_or(format!("the `env_vars` of its server {name} is not a list"))?
                .extend(missing);
            let mut env = InToml { parent: server, table: "env" };
            if let Some(values) = forwarded.values.filter(|_| !has_own_proxy(&env)) {
                env.install(
                    &values
                        .iter()
                        .filter(|(name, _)| env.is_free(name))
                        .cloned()
                        .collect::<Vec<_>>(),
                )?;
            }
        }
        Ok(())
    }

    /// Returns whether there was anything to remove.
    pub fn remove(config: &mut DocumentMut, forwarded: &Forwarded<'_>) -> bool {
        let mut had_any = false;
        for (_, server) in stdio_servers(config) {
            had_any |= InToml { parent: server, table: "env" }.remove();
            let ours = forwarded.ours_in(&listed(server));
            let Some(fields) = server.as_table_like_mut().filter(|_| ours.contains(&true)) else {
                continue;
            };
            had_any = true;
            if !ours.contains(&false) {
                fields.remove("env_vars");
            } else if let Some(list) = fields.get_mut("env_vars").and_then(Item::as_array_mut) {
                let mut ours = ours.into_iter();
                list.retain(|_| ours.next() != Some(true));
            }
        }
        had_any
    }

    pub fn unreached(config: &mut DocumentMut) -> Vec<Unreached> {
        let unreached = stdio_servers(config).filter_map(|(name, server)| {
            let command = server.get("command")?.as_str()?.to_owned();
            let is_listed = listed(server).iter().any(|name| name == WITNESS);
            let env = InToml { parent: server, table: "env" };
            judge(name, &command, has_own_proxy(&env), is_listed || env.get(WITNESS).is_some())
        });
        unreached.collect()
    }
}

/// Gemini CLI keeps the variables in its `allowed` list. Whatever that says, it drops a URL that has
/// a password and a name with `CERT` in it, which only a server's own `env` can put back.
pub mod gemini {
    use super::*;

    /// These may hold a password. If one is unset its reference is empty, which does no harm.
    const WITH_PASSWORD: [&str; 5] =
        ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "CONTINUUM_URL"];

    fn stdio_servers(settings: &CstObject) -> impl Iterator<Item = (String, CstObject)> {
        let servers = settings
            .object_value("mcpServers")
            .into_iter()
            .flat_map(|servers| servers.properties());
        let servers =
            servers.filter_map(|server| Some((server.decoded_name()?, server.object_value()?)));
        servers.filter(|(_, server)| server.get("command").is_some())
    }

    fn redaction(settings: &CstObject) -> Option<CstObject> {
        settings.object_value("security")?.object_value(REDACTION)
    }

    fn allowed(settings: &CstObject) -> Vec<String> {
        let list = redaction(settings).and_then(|redaction| redaction.array_value("allowed"));
        let names = list.into_iter().flat_map(|list| list.elements());
        names
            .map(|name| {
                name.as_string_lit().and_then(|text| text.decoded_value().ok()).unwrap_or_default()
            })
            .collect()
    }

    pub fn install(settings: &CstObject, forwarded: &Forwarded<'_>) -> Result<(), String> {
        let list = settings
            .object_value_or_create("security")
            .and_then(|security| security.object_value_or_create(REDACTION))
            .and_then(|redaction| redaction.array_value_or_create("allowed"))
            .ok_or(format!("its `security.{REDACTION}.allowed` is not a list"))?;
        for name in forwarded.missing_from(&allowed(settings)) {
            list.append(name.into());
        }
        // An empty path to a CA bundle would break TLS, so those go only where they are sure to be set.
        let is_dropped = |name: &&str| {
            WITH_PASSWORD.contains(name) || (name.contains("CERT") && forwarded.values.is_some())
        };
        for (_, server) in stdio_servers(settings) {
            let mut env = InSettings(&server);
            if !has_own_proxy(&env) {
                let names = forwarded
                    .names
                    .iter()
                    .copied()
                    .filter(is_dropped)
                    .filter(|name| env.is_free(name));
                env.install(&Vec::from_iter(names.map(|name| (name, format!("${name}")))))?;
            }
        }
        Ok(())
    }

    /// Returns whether there was anything to remove.
    pub fn remove(settings: &CstObject, forwarded: &Forwarded<'_>) -> bool {
        let ours = forwarded.ours_in(&allowed(settings));
        let mut had_any = ours.contains(&true);
        if let Some(redaction) = redaction(settings).filter(|_| had_any) {
            let names =
                redaction.array_value("allowed").into_iter().flat_map(|list| list.elements());
            names.zip(ours).filter(|(_, is_ours)| *is_ours).for_each(|(name, _)| name.remove());
            remove_if_empty(&redaction, "allowed");
            settings
                .object_value("security")
                .inspect(|security| remove_if_empty(security, REDACTION));
            remove_if_empty(settings, "security");
        }
        for (_, server) in stdio_servers(settings) {
            had_any |= InSettings(&server).remove();
        }
        had_any
    }

    pub fn unreached(settings: &CstObject) -> Vec<Unreached> {
        let servers = stdio_servers(settings).filter_map(|(name, server)| {
            let env = InSettings(&server);
            judge(
                name,
                &text_of(&server, "command")?,
                has_own_proxy(&env),
                env.get(WITNESS).is_some(),
            )
        });
        let is_allowed = allowed(settings).iter().any(|name| name.eq_ignore_ascii_case(WITNESS));
        servers.chain((!is_allowed).then_some(Unreached::Shell)).collect()
    }
}
