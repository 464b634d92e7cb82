//! Checks that the programs that a coding agent starts, such as its MCP servers, would get the
//! proxy's variables. A program that does not get them goes around the gateway.

use std::path::{Path, PathBuf};

use super::DoctorReport;
use crate::app::home::Home;
use crate::app::variables::variable;
use crate::cli::input::read_input;
use crate::model::text::{shell_word, without_bom};
use crate::surfaces::hooks::clients::HookClient;
use crate::surfaces::hooks::forwarding::{GatewayBypass, codex, gemini};
use crate::surfaces::hooks::settings::{ClientSettings, MAX_SETTINGS_BYTES};
use crate::surfaces::hooks::wrapping;

const NAME: &str = "mcp";
/// A way around the gateway that no settings file shows, and so is always mentioned.
const BEYOND_SETTINGS: &str = "a stdio server that the MCP Python client starts gets no proxy variables; give it `env=dict(os.environ)`, or use `continuum exec --isolate`";

/// Checks the clients' settings in the project and in the user's home directory.
pub fn check(home: &Home, report: &mut DoctorReport) {
    let mut roots = vec![home.project()];
    roots.extend(variable("HOME").map(PathBuf::from));
    roots.dedup();
    for root in &roots {
        check_file(HookClient::Gemini, &root.join(".gemini/settings.json"), report);
        check_file(HookClient::Codex, &root.join(".codex/config.toml"), report);
    }
    if let Some(directory) = variable("CODEX_HOME") {
        check_file(HookClient::Codex, &Path::new(&directory).join("config.toml"), report);
    }
    // Gemini CLI drops a URL with a password from its shell, even if the variable is allowed.
    let has_login = variable("HTTPS_PROXY").is_some_and(|url| url.to_string_lossy().contains('@'));
    if has_login && is_in_github_actions() && roots.iter().any(|root| root.join(".gemini").is_dir())
    {
        report.warn(
            NAME,
            "in GitHub Actions, Gemini CLI hides a proxy URL that has a login from its shell commands, which then go around the gateway",
            "start it with `continuum exec --isolate`",
        );
    }
    report.ok(
        NAME,
        format!("only Codex's and Gemini CLI's settings can be checked: {BEYOND_SETTINGS}"),
    );
}

/// Makes the same test as Gemini CLI, which hides more variables when it finds itself there.
fn is_in_github_actions() -> bool {
    variable("GITHUB_SHA").is_some()
        || variable("SURFACE").is_some_and(|surface| surface == "Github")
}

fn check_file(client: HookClient, path: &Path, report: &mut DoctorReport) {
    if !path.exists() {
        return;
    }
    let file = path.display();
    let Some(found) = read_unreached(client, path) else {
        return report.warn(
            NAME,
            format!("{file} cannot be read, so its servers were not checked"),
            "mend the file",
        );
    };
    let hooks_file =
        path.with_file_name(Path::new(client.settings_file()).file_name().unwrap_or_default());
    let install = format!(
        "run `continuum hooks install {client} --settings {}`",
        shell_word(&hooks_file.to_string_lossy())
    );
    for unreached in found {
        match unreached {
            GatewayBypass::Server(name) => report.warn(
                NAME,
                format!("the server '{name}' in {file} may not get the proxy's variables, and would go around the gateway"),
                &install,
            ),
            GatewayBypass::Detached(name) => report.warn(
                NAME,
                format!("the server '{name}' in {file} runs in a container or has a proxy of its own, so it goes around the gateway"),
                "give it what `continuum env --shell docker` prints, or take its own proxy out",
            ),
            GatewayBypass::Shell if is_in_github_actions() => report.warn(
                NAME,
                format!("in GitHub Actions, Gemini CLI hides the proxy's variables from shell commands, since {file} does not allow them"),
                &install,
            ),
            GatewayBypass::Shell => {}
        }
    }
}

/// Returns what the variables would not reach, or `None` if the settings cannot be read.
fn read_unreached(client: HookClient, path: &Path) -> Option<Vec<GatewayBypass>> {
    let bytes = read_input(path, MAX_SETTINGS_BYTES).ok()?;
    let text = str::from_utf8(without_bom(&bytes)).ok()?;
    // A wrapped server is judged by its own command, which may start a container.
    let text = wrapping::unwrap(client, text, "").ok()?.text;
    Some(match client {
        HookClient::Codex => codex::unreached(&mut text.parse().ok()?),
        HookClient::Gemini => gemini::unreached(&ClientSettings::parse(&text, "").ok()?.root),
        HookClient::ClaudeCode => Vec::new(),
    })
}
