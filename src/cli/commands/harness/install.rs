//! `continuum hooks install` and `continuum hooks remove`, which edit a client's settings.
//!
//! Every edit is made in memory first, so that a file that cannot be edited leaves all unchanged.

use std::path::{Path, PathBuf};

use serde_json::json;
use toml_edit::DocumentMut;

use super::mcp_servers::{ServerFile, note_servers_without_rules};
use super::user_file::{PendingEdits, UserFile};
use crate::app::gateways;
use crate::app::home::{HOME_NAME, Home, LEDGER_NAME};
use crate::cli::args::harness::{HookTargetArgs, InstallArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::model::text::{counted, shell_word};
use crate::sandbox::environment::{Environment, variable_names};
use crate::store::Location;
use crate::surfaces::hooks::clients::{HookClient, HookKind, OptionalHooks};
use crate::surfaces::hooks::forwarding::{ForwardedVariables, codex, gemini};
use crate::surfaces::hooks::line_endings::restore_line_endings;
use crate::surfaces::hooks::settings::ClientSettings;
use crate::surfaces::hooks::variables::{
    DotenvVariables, JsonVariables, TomlVariables, VariableTable,
};
use crate::surfaces::hooks::wrapping::{Selection, Wrapper};
use crate::trust;

pub fn install(home: &Home, args: &InstallArgs, out: &mut Output) -> CliResult {
    let files = ClientFiles::open(home, &args.target)?;
    let ClientFiles { client, ref file, ref settings, ref server_file, ref program } = files;
    let has_gate = args.with_gate || settings.has(HookKind::Gate);
    let gates_nothing = has_gate && home.gates()?.is_none_or(|gates| gates.is_empty());
    let flags = home_flags(home)?;
    let words = [program].into_iter().chain(&flags);
    let program_with_flags = words.map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
    settings.remove(|kind| kind == HookKind::Precompact && args.no_precompact);
    let mut hooks = Vec::new();
    let mailbox = args.with_advice || settings.has(HookKind::Mailbox);
    for hook in
        client.hooks(OptionalHooks { gate: has_gate, precompact: !args.no_precompact, mailbox })
    {
        let json_flag = if client.wants_json(hook.kind) { " --json" } else { "" };
        let command = format!("{program_with_flags}{json_flag} {}", hook.kind);
        hooks.push(settings.install(client, &hook, command).map_err(|why| file.cannot_edit(why))?);
    }
    let values = args.with_gateway.then(|| proxy_variables(home, args.port)).transpose()?;
    let forwarded = ForwardedVariables { names: &variable_names(), values: values.as_deref() };
    let mut edits = PendingEdits::default();
    let edited = files.edit_variables(VariablesEdit::Install, &forwarded, &mut edits)?;
    edits.push(file.clone(), settings.to_string());
    let selection = if args.with_mcp { Selection::All } else { Selection::AlreadyWrapped };
    let servers = server_file.wrap(&mut edits, &Wrapper { program, flags: &flags }, selection)?;
    edits.write()?;

    let variables_file = args.with_gateway.then_some(&edited.path);
    if out.is_json {
        out.json(&json!({
            "client": client,
            "settings": file.path,
            "hooks": hooks,
            "variables": variables_file,
            "mcp_settings": (!servers.is_empty()).then_some(&server_file.path),
            "mcp_servers": servers,
        }))?;
    } else {
        for hook in &hooks {
            out.line(format!("{:10} {:11} {}", hook.status, hook.kind, hook.event))?;
        }
        out.line(format!("the hooks are in {}", file.path.display()))?;
        if let Some(path) = variables_file {
            out.line(format!("the proxy's variables are in {}", path.display()))?;
        }
        server_file.print(&servers, out)?;
    }
    if args.with_mcp && servers.is_empty() {
        say(format!("note: {} lists no stdio MCP server to wrap", server_file.path.display()));
    }
    note_servers_without_rules(home, &servers);
    print_next_steps(home, args, gates_nothing);
    Ok(Exit::Success)
}

/// Says what the user must still do before the hooks work.
fn print_next_steps(home: &Home, args: &InstallArgs, gates_nothing: bool) {
    let client = args.target.client;
    if home.db.file().is_some_and(|path| !path.exists()) {
        say("note: there is no ledger yet; run `continuum init`");
    }
    if client != HookClient::ClaudeCode {
        say(
            "note: run this again after adding an MCP server; `continuum doctor` names those that would go around the gateway",
        );
    }
    if gates_nothing {
        say("note: no tool is gated until .continuum/gate.json lists it");
    }
    if client == HookClient::Codex {
        say(
            "note: Codex runs a hook only in a trusted project, and once you have approved it with /hooks",
        );
    }
    if client == HookClient::Gemini {
        say(
            "note: Gemini CLI ignores a project's hooks and .env until you trust its folder, when it asks or with /permissions",
        );
    }
    if !args.with_gateway {
        return;
    }
    if client == HookClient::Codex {
        say("note: Codex's sandbox must let commands use the network to reach the gateway");
    } else {
        say(
            "note: the client's own calls to its model now go through the gateway, which must run and allow them",
        );
    }
    if client == HookClient::Gemini {
        say(
            "note: Gemini CLI reads only the first .env that it finds, so move what others set into this one",
        );
    }
}

pub fn remove(home: &Home, target: &HookTargetArgs, out: &mut Output) -> CliResult {
    let files = ClientFiles::open(home, target)?;
    let ClientFiles { client, ref file, ref settings, ref server_file, ref program } = files;
    let hook_count = settings.remove(|_| true);
    let before = settings.to_string();
    let forwarded = ForwardedVariables { names: &variable_names(), values: None };
    let mut edits = PendingEdits::default();
    let edited = files.edit_variables(VariablesEdit::Remove, &forwarded, &mut edits)?;
    if hook_count > 0 || settings.to_string() != before {
        edits.push(file.clone(), settings.to_string());
    }
    let servers = server_file.unwrap(&mut edits, program)?;
    edits.write()?;

    let removed = hook_count > 0 || edited.removed_any || !servers.is_empty();
    let hooks = counted(hook_count as u64, "hook");
    let variables = if edited.removed_any { ", and the proxy's variables" } else { "" };
    out.json_or_line(
        &json!({"client": client, "settings": file.path, "removed": removed, "unwrapped": servers}),
        format!("removed {hooks} from {}{variables}", file.path.display()),
    )?;
    if !out.is_json && !servers.is_empty() {
        let servers = counted(servers.len() as u64, "MCP server");
        out.line(format!("unwrapped {servers} in {}", server_file.path.display()))?;
    }
    Ok(Exit::Success)
}

/// A client's settings file, open for editing.
struct ClientFiles {
    client: HookClient,
    file: UserFile,
    /// The parsed content of `file`, which the edits change in place.
    settings: ClientSettings,
    server_file: ServerFile,
    /// The path of this binary, which the hooks run.
    program: String,
}

/// What to do with the proxy's variables in a client's files.
#[derive(Clone, Copy)]
enum VariablesEdit {
    Install,
    Remove,
}

/// The result of [`ClientFiles::edit_variables`].
struct EditedVariables {
    removed_any: bool,
    /// The file that holds the variables.
    path: PathBuf,
}

impl ClientFiles {
    fn open(home: &Home, target: &HookTargetArgs) -> Result<Self, CliError> {
        let client = target.client;
        let project = if home.directory.ends_with(HOME_NAME) {
            home.project()
        } else {
            std::env::current_dir()?
        };
        let path = target.settings.clone().unwrap_or(project.join(client.settings_file()));
        let file = UserFile::read(path)?;
        let program = std::env::current_exe()?.to_string_lossy().into_owned();
        let settings =
            ClientSettings::parse(&file.text, &program).map_err(|why| file.cannot_edit(why))?;
        let server_file = ServerFile::of(client, &project, &file.path);
        Ok(Self { client, file, settings, server_file, program })
    }

    /// `Install` has the client pass the proxy's variables on to the programs that it starts, and
    /// also sets them if `forwarded` has values. `Remove` undoes both.
    ///
    /// Claude Code keeps the variables in its settings, Gemini CLI in `.env`, and Codex in
    /// `config.toml`. The new text of either of those two files is added to `edits`.
    fn edit_variables(
        &self,
        edit: VariablesEdit,
        forwarded: &ForwardedVariables<'_>,
        edits: &mut PendingEdits,
    ) -> Result<EditedVariables, CliError> {
        let Self { file, settings, .. } = self;
        let apply = |variables: &mut dyn VariableTable| match (edit, forwarded.values) {
            (VariablesEdit::Remove, _) => Ok(variables.remove()),
            (VariablesEdit::Install, Some(values)) => variables.install(values).map(|()| false),
            (VariablesEdit::Install, None) => Ok(false),
        };
        match self.client {
            HookClient::ClaudeCode => {
                let removed_any = apply(&mut JsonVariables(&settings.root))
                    .map_err(|why| file.cannot_edit(why))?;
                Ok(EditedVariables { removed_any, path: file.path.clone() })
            }
            HookClient::Gemini => {
                let mut removed_any = false;
                match edit {
                    VariablesEdit::Install => gemini::install(&settings.root, forwarded)
                        .map_err(|why| file.cannot_edit(why))?,
                    VariablesEdit::Remove => {
                        removed_any = gemini::remove(&settings.root, forwarded)
                    }
                }
                let dotenv = file.read_sibling(".env")?;
                let mut lines = DotenvVariables::parse(&dotenv.text);
                removed_any |= apply(&mut lines).map_err(|why| dotenv.cannot_edit(why))?;
                let path = dotenv.path.clone();
                edits.push(dotenv, lines.text());
                Ok(EditedVariables { removed_any, path })
            }
            HookClient::Codex => {
                let toml = file.read_sibling("config.toml")?;
                let mut config = toml.text.parse::<DocumentMut>().map_err(|error| {
                    toml.cannot_edit(format!("it is not TOML: {}", error.message()))
                })?;
                let before = config.to_string();
                let mut removed_any = apply(&mut TomlVariables::for_shell(&mut config))
                    .map_err(|why| toml.cannot_edit(why))?;
                match edit {
                    VariablesEdit::Install => codex::install(&mut config, forwarded)
                        .map_err(|why| toml.cannot_edit(why))?,
                    VariablesEdit::Remove => removed_any |= codex::remove(&mut config, forwarded),
                }
                let path = toml.path.clone();
                // Printing a document can reorder its dotted keys, so an unedited one is kept as is.
                let after = config.to_string();
                if after != before {
                    let text = restore_line_endings(&toml.text, &after);
                    edits.push(toml, text);
                }
                Ok(EditedVariables { removed_any, path })
            }
        }
    }
}

/// Returns the flags that lead a hook or a server's wrapper to this home, with absolute paths. They
/// are needed because the client may start those programs in any directory.
fn home_flags(home: &Home) -> Result<Vec<String>, CliError> {
    let absolute =
        |path: &Path| std::path::absolute(path).map(|path| path.to_string_lossy().into_owned());
    let db = match &home.db {
        Location::File(path) if *path == home.directory.join(LEDGER_NAME) => None,
        Location::File(path) => Some(absolute(path)?),
        Location::Postgres(address) => {
            say(
                "note: the hooks name the database without its password; give the client PGPASSWORD",
            );
            Some(address.without_password().to_owned())
        }
    };
    let mut flags = vec!["--home".into(), absolute(&home.directory)?];
    if let Some(config) = &home.named_config {
        flags.extend(["--config".into(), absolute(config)?]);
    }
    if let Some(db) = db {
        flags.extend(["--db".into(), db]);
    }
    Ok(flags)
}

/// Returns the variables that send a client's traffic through the gateway, and makes sure that the
/// CA files that they name exist. A variable that `continuum env` would unset is given as empty.
fn proxy_variables(
    home: &Home,
    port: Option<u16>,
) -> Result<Vec<(&'static str, String)>, CliError> {
    let config = home.config()?;
    if config.tokenless_local_agent().is_err() {
        return Err(CliError::usage(
            "the gateway needs an agent's token, which does not belong in a settings file; leave --with-gateway out, and start the client with `continuum exec --agent NAME`",
        ));
    }
    home.create()?;
    home.certificate_authority(config.users_ca().as_ref(), &trust::system_roots())?;
    let gateway = gateways::local_endpoint(home, port);
    let environment = Environment {
        gateway: &gateway,
        run: None,
        launch: None,
        password: None,
        certs: &home.directory,
        java_options: "",
    };
    let variables =
        environment.variables().into_iter().filter(|(name, _)| *name != "CONTINUUM_RUN");
    Ok(variables.map(|(name, value)| (name, value.unwrap_or_default())).collect())
}
