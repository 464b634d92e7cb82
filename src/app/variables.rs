//! The environment variables that stand in for flags. An empty variable counts as unset.

use std::ffi::OsString;
use std::net::IpAddr;

use super::errors::VariableError;
use crate::model::ids::RunId;
use crate::sandbox::ancestors::ancestor_environments;
use crate::sandbox::environment::{DRY_RUN, JUDGE};
use crate::surfaces::api::client::GatewayUrl;

/// Returns a variable's value, unless it is unset or empty.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Returns a variable's value as text, with U+FFFD in place of bytes that are not UTF-8.
pub fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into())
}

/// Returns the gateway that `CONTINUUM_URL` names, if the variable is set.
pub fn named_gateway() -> Result<Option<GatewayUrl>, VariableError> {
    gateway_in(text_variable)
}

fn gateway_in(
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<GatewayUrl>, VariableError> {
    let Some(url) = variable("CONTINUUM_URL") else { return Ok(None) };
    GatewayUrl::parse(&url, variable).map(Some).ok_or(VariableError::GatewayUrl)
}

/// Returns the gateway that this process, or else the nearest of its ancestors, was pointed at. An
/// MCP client passes few variables on to its servers, and their calls still belong to its launch.
pub fn inherited_gateway() -> Result<Option<GatewayUrl>, VariableError> {
    let of_ancestors =
        ancestor_environments().map(|variables| gateway_in(|name| variables.get(name).cloned()));
    [named_gateway()].into_iter().chain(of_ancestors).find_map(Result::transpose).transpose()
}

/// Whether this process descends from the command of `exec --dry-run`.
pub fn is_in_dry_run() -> bool {
    is_set_here_or_above(DRY_RUN)
}

/// Whether this process descends from a watcher's judge.
pub fn is_in_judge() -> bool {
    is_set_here_or_above(JUDGE)
}

fn is_set_here_or_above(name: &str) -> bool {
    variable(name).is_some()
        || ancestor_environments().any(|variables| variables.contains_key(name))
}

/// Returns the gateway that takes an agent's calls. In a dry run, only its gateway can answer them.
pub fn gateway_for_calls() -> Result<Option<GatewayUrl>, VariableError> {
    if is_in_dry_run() { inherited_gateway() } else { named_gateway() }
}

/// Returns the run that was given as a flag, or else the run that `CONTINUUM_RUN` names.
pub fn run_or_inherited(flag: Option<RunId>) -> Result<Option<RunId>, VariableError> {
    if flag.is_some() {
        return Ok(flag);
    }
    text_variable("CONTINUUM_RUN").map(|run| run.parse().map_err(VariableError::Run)).transpose()
}

/// Returns the address in `CONTINUUM_SERVE_BIND`, if the variable is set.
pub fn serve_bind() -> Result<Option<IpAddr>, VariableError> {
    let Some(address) = text_variable("CONTINUUM_SERVE_BIND") else { return Ok(None) };
    address.trim().parse().map(Some).map_err(VariableError::ServeBind)
}
