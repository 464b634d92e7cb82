//! Forwards the proxy's variables to the MCP servers in Codex's `config.toml`.
//!
//! Codex gives a server a short fixed list of variables, those that the server's `env_vars` names,
//! and the values in the server's `env` table.

use toml_edit::{Array, DocumentMut, Item};

use super::{ForwardedVariables, GatewayBypass, PROXY_VARIABLE, check_server, has_own_proxy};
use crate::surfaces::hooks::error::SettingsEditError;
use crate::surfaces::hooks::variables::{TomlVariables, VariableTable};

/// Returns the servers that Codex starts itself, by name. Those that it reaches by URL are left out.
fn stdio_servers(config: &mut DocumentMut) -> impl Iterator<Item = (String, &mut Item)> {
    let servers = config.as_table_mut().get_mut("mcp_servers").and_then(Item::as_table_like_mut);
    servers
        .into_iter()
        .flat_map(|servers| servers.iter_mut())
        .filter(|(_, server)| server.get("command").is_some())
        .map(|(name, server)| (name.get().to_owned(), server))
}

/// Returns a server's `env_vars`. An entry that is not a string becomes an empty name, so that the
/// indexes still match those in the file.
fn listed_names(server: &Item) -> Vec<String> {
    let names = server.get("env_vars").and_then(Item::as_array).into_iter().flatten();
    names.map(|name| name.as_str().unwrap_or_default().into()).collect()
}

/// Adds the variables to each server's `env_vars`. If their values are known, this also sets them in
/// the server's `env`, except where the user has set a value or a proxy there.
pub fn install(
    config: &mut DocumentMut,
    forwarded: &ForwardedVariables<'_>,
) -> Result<(), SettingsEditError> {
    for (name, server) in stdio_servers(config) {
        let missing = forwarded.missing_from(&listed_names(server));
        let list = server["env_vars"].or_insert(toml_edit::value(Array::new())).as_array_mut();
        list.ok_or(SettingsEditError::EnvVarsNotList { server: name })?.extend(missing);
        let mut env = TomlVariables { parent: server, table: "env" };
        if let Some(values) = forwarded.values
            && !has_own_proxy(&env)
        {
            let free: Vec<_> =
                values.iter().filter(|(name, _)| env.is_free(name)).cloned().collect();
            env.install(&free)?;
        }
    }
    Ok(())
}

/// Undoes [`install`], and returns whether there was anything to remove.
pub fn remove(config: &mut DocumentMut, forwarded: &ForwardedVariables<'_>) -> bool {
    let mut had_any = false;
    for (_, server) in stdio_servers(config) {
        had_any |= TomlVariables { parent: server, table: "env" }.remove();
        let is_ours = forwarded.added_by_us(&listed_names(server));
        if !is_ours.contains(&true) {
            continue;
        }
        let Some(fields) = server.as_table_like_mut() else { continue };
        had_any = true;
        if !is_ours.contains(&false) {
            fields.remove("env_vars");
        } else if let Some(list) = fields.get_mut("env_vars").and_then(Item::as_array_mut) {
            let mut is_ours = is_ours.into_iter();
            list.retain(|_| is_ours.next() != Some(true));
        }
    }
    had_any
}

/// Returns the servers that would bypass the gateway, for `continuum doctor`.
pub fn unreached(config: &mut DocumentMut) -> Vec<GatewayBypass> {
    stdio_servers(config)
        .filter_map(|(name, server)| {
            let command = server.get("command")?.as_str()?.to_owned();
            let is_listed = listed_names(server).iter().any(|name| name == PROXY_VARIABLE);
            check_server(name, &command, &TomlVariables { parent: server, table: "env" }, is_listed)
        })
        .collect()
}
