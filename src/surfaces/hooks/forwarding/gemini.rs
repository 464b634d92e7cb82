//! Forwards the proxy's variables to Gemini CLI's shell tool and MCP servers.
//!
//! Gemini CLI passes on the variables in `security.environmentVariableRedaction.allowed`. Even if
//! they are listed there, it drops a URL with a password and any variable with `CERT` in its name.
//! Only a server's own `env` can put those back, with a reference such as `"$HTTPS_PROXY"`.

use jsonc_parser::cst::{CstNode, CstObject};

use super::{ForwardedVariables, GatewayBypass, PROXY_VARIABLE, check_server, has_own_proxy};
use crate::surfaces::hooks::error::SettingsEditError;
use crate::surfaces::hooks::json_edit::{remove_if_empty, text_of};
use crate::surfaces::hooks::variables::{JsonVariables, VariableTable};

const REDACTION: &str = "environmentVariableRedaction";
/// The variables whose URL may hold a password. A reference to an unset one is empty, which is harmless.
const MAY_HOLD_PASSWORD: [&str; 5] =
    ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "CONTINUUM_URL"];

/// Returns the servers that the client starts itself, by name. Those that it reaches by URL are left out.
fn stdio_servers(settings: &CstObject) -> impl Iterator<Item = (String, CstObject)> {
    settings
        .object_value("mcpServers")
        .into_iter()
        .flat_map(|servers| servers.properties())
        .filter_map(|server| Some((server.decoded_name()?, server.object_value()?)))
        .filter(|(_, server)| server.get("command").is_some())
}

fn redaction(settings: &CstObject) -> Option<CstObject> {
    settings.object_value("security")?.object_value(REDACTION)
}

fn allowed_entries(settings: &CstObject) -> Vec<CstNode> {
    let list = redaction(settings).and_then(|redaction| redaction.array_value("allowed"));
    list.map(|list| list.elements()).unwrap_or_default()
}

/// Returns the `allowed` list. An entry that is not a string becomes an empty name, so that the
/// indexes still match those in the file.
fn allowed_names(settings: &CstObject) -> Vec<String> {
    let name = |entry: &CstNode| entry.as_string_lit()?.decoded_value().ok();
    allowed_entries(settings).iter().map(|entry| name(entry).unwrap_or_default()).collect()
}

/// Adds the variables to the `allowed` list. Each server without a proxy of its own also gets
/// references to the variables that the client would drop anyway.
pub fn install(
    settings: &CstObject,
    forwarded: &ForwardedVariables<'_>,
) -> Result<(), SettingsEditError> {
    let allowed = settings
        .object_value_or_create("security")
        .and_then(|security| security.object_value_or_create(REDACTION))
        .and_then(|redaction| redaction.array_value_or_create("allowed"))
        .ok_or_else(|| SettingsEditError::NotList(format!("security.{REDACTION}.allowed")))?;
    for name in forwarded.missing_from(&allowed_names(settings)) {
        allowed.append(name.into());
    }
    // An empty path to a CA bundle would break TLS, so a `CERT` variable gets a reference only if
    // we also set its value.
    let needs_reference = |name: &str| {
        MAY_HOLD_PASSWORD.contains(&name) || (name.contains("CERT") && forwarded.values.is_some())
    };
    for (_, server) in stdio_servers(settings) {
        let mut env = JsonVariables(&server);
        if has_own_proxy(&env) {
            continue;
        }
        let references: Vec<_> = forwarded
            .names
            .iter()
            .filter(|name| needs_reference(name) && env.is_free(name))
            .map(|name| (*name, format!("${name}")))
            .collect();
        env.install(&references)?;
    }
    Ok(())
}

/// Undoes [`install`], and returns whether there was anything to remove.
pub fn remove(settings: &CstObject, forwarded: &ForwardedVariables<'_>) -> bool {
    let is_ours = forwarded.added_by_us(&allowed_names(settings));
    let mut had_any = is_ours.contains(&true);
    if had_any && let Some(redaction) = redaction(settings) {
        for (entry, is_ours) in allowed_entries(settings).into_iter().zip(is_ours) {
            if is_ours {
                entry.remove();
            }
        }
        remove_if_empty(&redaction, "allowed");
        if let Some(security) = settings.object_value("security") {
            remove_if_empty(&security, REDACTION);
        }
        remove_if_empty(settings, "security");
    }
    for (_, server) in stdio_servers(settings) {
        had_any |= JsonVariables(&server).remove();
    }
    had_any
}

/// Returns the programs that would bypass the gateway, for `continuum doctor`.
pub fn unreached(settings: &CstObject) -> Vec<GatewayBypass> {
    // The `allowed` list is not enough for a server, since the proxy's URL may have a password.
    let mut unreached: Vec<_> = stdio_servers(settings)
        .filter_map(|(name, server)| {
            check_server(name, &text_of(&server, "command")?, &JsonVariables(&server), false)
        })
        .collect();
    if !allowed_names(settings).iter().any(|name| name.eq_ignore_ascii_case(PROXY_VARIABLE)) {
        unreached.push(GatewayBypass::Shell);
    }
    unreached
}
