//! The part of `continuum hooks install` and `remove` that wraps a client's MCP servers.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, CommandFactory};

use super::user_file::PendingEdits;
use crate::app::home::Home;
use crate::app::notices::warn;
use crate::cli::args::Cli;
use crate::cli::exit::CliError;
use crate::cli::output::{Output, say};
use crate::model::text::{printable, shell_word};
use crate::surfaces::hooks::clients::HookClient;
use crate::surfaces::hooks::wrapping::{self, Selection, WrappedServer, Wrapper};

/// The file in which a client lists its MCP servers.
pub struct ServerFile {
    client: HookClient,
    pub path: PathBuf,
}

impl ServerFile {
    /// `settings` is the file that holds the client's hooks.
    pub fn of(client: HookClient, project: &Path, settings: &Path) -> Self {
        let path = match client {
            HookClient::ClaudeCode => project.join(".mcp.json"),
            HookClient::Gemini => settings.into(),
            HookClient::Codex => settings.with_file_name("config.toml"),
        };
        Self { client, path }
    }

    /// Adds the wrapping of the selected servers to `edits`, and returns every wrapped server.
    pub fn wrap(
        &self,
        edits: &mut PendingEdits,
        wrapper: &Wrapper<'_>,
        selection: Selection,
    ) -> Result<Vec<WrappedServer>, CliError> {
        let (file, text) = edits.open(&self.path)?;
        let edited = wrapping::wrap(self.client, text, wrapper, selection)
            .map_err(|why| file.cannot_edit(why))?;
        if let Some(server) = edited.servers.iter().find(|server| is_our_flag(&server.name)) {
            return Err(file.cannot_edit(format!(
                "`continuum wrap-mcp` would take the name of its server {} for a flag; rename the server",
                server.name
            )));
        }
        *text = edited.text;
        Ok(edited.servers)
    }

    /// Adds the unwrapping of the servers to `edits`, and returns their names.
    pub fn unwrap(&self, edits: &mut PendingEdits, program: &str) -> Result<Vec<String>, CliError> {
        let (file, text) = edits.open(&self.path)?;
        let edited =
            wrapping::unwrap(self.client, text, program).map_err(|why| file.cannot_edit(why))?;
        *text = edited.text;
        Ok(edited.servers)
    }

    /// Prints a line for each wrapped server, in the columns of the hooks' lines.
    pub fn print(&self, servers: &[WrappedServer], out: &mut Output) -> io::Result<()> {
        for server in servers {
            out.line(format!("{:10} {:11} {}", server.status, wrapping::SUBCOMMAND, server.name))?;
        }
        if !servers.is_empty() {
            out.line(format!("the wrapped MCP servers are in {}", self.path.display()))?;
        }
        Ok(())
    }
}

/// Says how to give rules to the servers that have none. `COMMAND` is not filled in, because a
/// server's arguments often hold an API key.
pub fn note_servers_without_rules(home: &Home, servers: &[WrappedServer]) {
    let policy = match home.config() {
        Ok(config) => config.policy,
        Err(_) if servers.is_empty() => return,
        Err(error) => {
            return warn(format!("no wrapped server will start until this is mended: {error}"));
        }
    };
    for server in servers.iter().filter(|server| !policy.has_rules_for_server(&server.name)) {
        let name = printable(&server.name);
        let joiner = if name.starts_with('-') { '=' } else { ' ' };
        say(format!(
            "note: the tools of '{name}' are refused until it has rules; `continuum suggest --mcp-server{joiner}{} -- COMMAND` drafts them from the server's own command line",
            shell_word(&name)
        ));
    }
}

/// Returns whether the wrapper would read `name` as one of its flags, as it would `--json`. Any other
/// name may start with a hyphen.
fn is_our_flag(name: &str) -> bool {
    if let Some(long) = name.strip_prefix("--") {
        let flag = long.split('=').next().unwrap_or_default();
        let cli = Cli::command();
        let is_named = |global: &Arg| {
            global.get_long() == Some(flag)
                || global.get_all_aliases().is_some_and(|aliases| aliases.contains(&flag))
        };
        let own =
            cli.find_subcommand(wrapping::SUBCOMMAND).into_iter().flat_map(Command::get_arguments);
        return long.is_empty() || flag == "help" || cli.get_arguments().chain(own).any(is_named);
    }
    name.strip_prefix('-').is_some_and(|short| !short.is_empty() && short.chars().all(|c| c == 'h'))
}
