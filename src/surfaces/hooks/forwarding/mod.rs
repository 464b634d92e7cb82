//! Makes Codex and Gemini CLI pass the proxy's variables on to the programs that they start.
//!
//! Both clients hide most of their environment from those programs, such as MCP servers, whose
//! traffic would then bypass the gateway. Each client has a list of variables that it does pass on,
//! and we add to that list. Our names go after the marker [`OWNED_NAMES`], so that they can be
//! removed later without touching the user's:
//!
//! ```text
//! ["MY_TOKEN", "CONTINUUM_HOOKS_SET", "HTTP_PROXY", "HTTPS_PROXY"]
//! ```

pub mod codex;
pub mod gemini;

use std::path::Path;

use super::variables::{OWNED_NAMES, VariableTable};

/// The variable that stands for them all: a server that gets it is assumed to get the others too.
const PROXY_VARIABLE: &str = "HTTPS_PROXY";
/// Programs that start a container, which does not inherit their environment.
const CONTAINER_PROGRAMS: [&str; 3] = ["docker", "podman", "nerdctl"];

/// The variables that a client should pass on.
pub struct ForwardedVariables<'a> {
    pub names: &'a [&'static str],
    /// Their values, with `--with-gateway`. Otherwise they come from the client's own environment.
    pub values: Option<&'a [(&'static str, String)]>,
}

/// A program that a client starts, and whose traffic would bypass the gateway.
pub enum GatewayBypass {
    /// The MCP server of this name, because the client would not give it the variables.
    Server(String),
    /// The MCP server of this name, because it runs in a container or sets a proxy of its own.
    Detached(String),
    /// Gemini CLI's shell tool, which loses the variables when the client runs in GitHub Actions.
    Shell,
}

impl ForwardedVariables<'_> {
    /// Returns the names to append to a client's list, starting with the marker if it has none yet.
    fn missing_from(&self, listed: &[String]) -> Vec<&'static str> {
        let is_missing = |name: &&str| !listed.iter().any(|entry| entry == name);
        [OWNED_NAMES].into_iter().chain(self.names.iter().copied()).filter(is_missing).collect()
    }

    /// Returns, for each entry of a client's list, whether we added it. That is true of the marker,
    /// and of our names that come after the marker.
    fn added_by_us(&self, listed: &[String]) -> Vec<bool> {
        let marker = listed.iter().position(|name| name == OWNED_NAMES).unwrap_or(listed.len());
        let is_ours = |(index, name): (usize, &String)| {
            index == marker || (index > marker && self.names.contains(&name.as_str()))
        };
        listed.iter().enumerate().map(is_ours).collect()
    }
}

/// Returns why an MCP server would bypass the gateway, or `None` if it would not.
///
/// `env` is the server's own table of variables. `is_listed` says that the client has been told to
/// pass the proxy's variables to this server.
fn check_server(
    name: String,
    command: &str,
    env: &dyn VariableTable,
    is_listed: bool,
) -> Option<GatewayBypass> {
    let program = Path::new(command).file_stem().unwrap_or_default();
    if has_own_proxy(env) || CONTAINER_PROGRAMS.iter().any(|known| program == *known) {
        return Some(GatewayBypass::Detached(name));
    }
    let gets_variables = is_listed || env.get(PROXY_VARIABLE).is_some();
    (!gets_variables).then_some(GatewayBypass::Server(name))
}

/// Returns whether the user has given a server a proxy. A reference such as `$HTTPS_PROXY` does not
/// count, and neither does a value that we set.
fn has_own_proxy(env: &dyn VariableTable) -> bool {
    let is_literal = env.get(PROXY_VARIABLE).is_some_and(|value| !value.starts_with('$'));
    is_literal && !env.is_owned(PROXY_VARIABLE)
}
