//! `continuum hooks install` and `remove`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::json;
use toml_edit::DocumentMut;

use crate::app::home::{Home, LEDGER_NAME};
use crate::cli::args::harness::{Install, Target};
use crate::cli::commands::setup::env::local_gateway;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::read_input;
use crate::cli::output::{Out, say};
use crate::model::text::{counted, shell_word};
use crate::ops::files::{permissions_of, replace};
use crate::sandbox::environment::{Environment, variable_names};
use crate::store::Location;
use crate::surfaces::hooks::clients::{Client, Kind};
use crate::surfaces::hooks::forwarding::{Forwarded, codex, gemini};
use crate::surfaces::hooks::settings::{MAX_SETTINGS_BYTES, Settings};
use crate::surfaces::hooks::variables::{InDotenv, InSettings, InToml, Variables};
use crate::trust;

const BOM: &str = "\u{feff}";

/// A file of the user's, which is written only if it changes, and then all at once.
struct UsersFile {
    path: PathBuf,
    has_bom: bool,
    text: String,
}

impl UsersFile {
    fn read(path: PathBuf) -> Result<Self, Failure> {
        let bytes = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            _ => read_input(&path, MAX_SETTINGS_BYTES)?,
        };
        let text = String::from_utf8(bytes)
            .map_err(|_| untouched(&path, "it is not UTF-8; save it as that"))?;
        Ok(Self { path, has_bom: text.starts_with(BOM), text: text.trim_start_matches(BOM).into() })
    }

    fn write(&self, text: &str) -> Result<(), Failure> {
        if text == self.text {
            return Ok(());
        }
        // A link stays one.
        let real = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path))?;
        let content = [if self.has_bom { BOM } else { "" }, text].concat();
        let written = match text.is_empty() && !self.path.is_symlink() {
            true => fs::remove_file(&real),
            false => replace(&real, content.as_bytes(), permissions_of(&real).or_else(readable)),
        };
        written.map_err(|error| Failure::error(error).about(self.path.display()))
    }
}

fn readable() -> Option<fs::Permissions> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    #[cfg(not(unix))]
    None
}

fn untouched(path: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::error(format!("{why}. Nothing was changed")).about(path.display())
}

fn open(home: &Home, target: &Target) -> Result<(UsersFile, Settings, String), Failure> {
    let project = match home.directory.ends_with(".continuum") {
        true => home.project(),
        false => std::env::current_dir()?,
    };
    let file = UsersFile::read(
        target.settings.clone().unwrap_or(project.join(target.client.settings_file())),
    )?;
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let settings =
        Settings::parse(&file.text, &program).map_err(|why| untouched(&file.path, why))?;
    Ok((file, settings, program))
}

/// What to do with the proxy's variables in a client's files.
#[derive(Clone, Copy)]
enum Edit {
    Install,
    Remove,
}

/// Sets the variables if they have values and has the client pass them on, or undoes both. Returns
/// whether anything was removed, and the client's second file with its new text.
fn edit_variables(
    client: Client,
    (file, settings): (&UsersFile, &Settings),
    edit: Edit,
    forwarded: &Forwarded<'_>,
) -> Result<(bool, Option<(UsersFile, String)>), Failure> {
    let set = |variables: &mut dyn Variables| match (edit, forwarded.values) {
        (Edit::Remove, _) => Ok(variables.remove()),
        (Edit::Install, Some(values)) => variables.install(values).map(|()| false),
        (Edit::Install, None) => Ok(false),
    };
    let beside = |name| UsersFile::read(file.path.with_file_name(name));
    match client {
        Client::ClaudeCode => {
            let removed = set(&mut InSettings(&settings.root));
            Ok((removed.map_err(|why| untouched(&file.path, why))?, None))
        }
        Client::Gemini => {
            let forwarding = match edit {
                Edit::Install => gemini::install(&settings.root, forwarded).map(|()| false),
                Edit::Remove => Ok(gemini::remove(&settings.root, forwarded)),
            };
            let was_forwarding = forwarding.map_err(|why| untouched(&file.path, why))?;
            let own = beside(".env")?;
            let mut lines = InDotenv::parse(&own.text);
            let removed = set(&mut lines).map_err(|why| untouched(&own.path, why))?;
            Ok((removed || was_forwarding, Some((own, lines.text()))))
        }
        Client::Codex => {
            let own = beside("config.toml")?;
            let wrong = |why: String| untouched(&own.path, why);
            let parsed = own.text.parse::<DocumentMut>();
            let mut config =
                parsed.map_err(|error| wrong(format!("it is not TOML: {}", error.message())))?;
            let before = config.to_string();
            let mut removed = set(&mut InToml::for_shell(&mut config)).map_err(wrong)?;
            match edit {
                Edit::Install => codex::install(&mut config, forwarded).map_err(wrong)?,
                Edit::Remove => removed |= codex::remove(&mut config, forwarded),
            }
            let text = Some(config.to_string())
                .filter(|after| *after != before)
                .unwrap_or(own.text.clone());
            Ok((removed, Some((own, text))))
        }
    }
}

/// A hook runs in whatever directory the agent has moved to, so it is told where the ledger is.
fn flags(home: &Home) -> Result<String, Failure> {
    let whole = |path: &Path| std::path::absolute(path).map(|it| it.to_string_lossy().into_owned());
    let db = match &home.db {
        Location::File(path) if *path == home.directory.join(LEDGER_NAME) => None,
        Location::File(path) => Some(whole(path)?),
        Location::Postgres(address) => {
            say(
                "note: the hooks name the database without its password; give the client PGPASSWORD",
            );
            Some(address.to_string())
        }
    };
    let config = home.named_config.as_deref().map(whole).transpose()?;
    let flags = [("home", Some(whole(&home.directory)?)), ("config", config), ("db", db)];
    Ok(flags
        .iter()
        .filter_map(|(name, it)| Some(format!(" --{name} {}", shell_word(it.as_ref()?))))
        .collect())
}

fn proxy_variables(home: &Home, port: Option<u16>) -> Result<Vec<(&'static str, String)>, Failure> {
    let config = home.config(false)?;
    if config.policy.authenticate(None, Some(std::net::Ipv4Addr::LOCALHOST.into())).is_err() {
        return Err(Failure::usage(
            "the gateway needs an agent's token, which does not belong in a settings file; leave --with-gateway out, and start the client with `continuum exec --agent NAME`",
        ));
    }
    home.create()?;
    home.authority(config.users_ca().as_ref(), &trust::system_roots())?;
    let gateway = local_gateway(home, port);
    let environment = Environment {
        gateway: &gateway,
        run: None,
        password: None,
        certs: &home.directory,
        java_options: "",
    };
    let variables =
        environment.variables().into_iter().filter(|(name, _)| *name != "CONTINUUM_RUN");
    Ok(variables.map(|(name, value)| (name, value.unwrap_or_default())).collect())
}

pub fn install(home: &Home, args: &Install, out: &mut Out) -> Outcome {
    let (client, (file, settings, program)) = (args.target.client, open(home, &args.target)?);
    let has_gate = args.with_gate || settings.has(Kind::Gate);
    let is_gate_empty = has_gate && home.gates()?.is_none_or(|gates| gates.is_empty());
    let start = format!("{}{}", shell_word(&program), flags(home)?);
    settings.remove(|kind| kind == Kind::Precompact && args.no_precompact);
    let mut hooks = Vec::new();
    for hook in client.hooks(has_gate, !args.no_precompact) {
        let command = format!(
            "{start}{} {}",
            if client.wants_json(hook.kind) { " --json" } else { "" },
            hook.kind
        );
        hooks.push(
            settings.install(client, &hook, command).map_err(|why| untouched(&file.path, why))?,
        );
    }
    let values = args.with_gateway.then(|| proxy_variables(home, args.port)).transpose()?;
    let forwarded = Forwarded { names: &variable_names(), values: values.as_deref() };
    let (_, beside) = edit_variables(client, (&file, &settings), Edit::Install, &forwarded)?;
    beside.iter().try_for_each(|(own, text)| own.write(text))?;
    let variables_file =
        args.with_gateway.then(|| beside.map_or(file.path.clone(), |(own, _)| own.path));
    file.write(&settings.to_string())?;

    if out.is_json {
        out.json(&json!({"client": client, "settings": file.path, "hooks": hooks, "variables": variables_file}))?;
    } else {
        hooks
            .iter()
            .try_for_each(|it| out.line(format!("{:10} {:11} {}", it.status, it.kind, it.event)))?;
        out.line(format!("the hooks are in {}", file.path.display()))?;
        variables_file.iter().try_for_each(|it| {
            out.line(format!("the proxy's variables are in {}", it.display()))
        })?;
    }
    let notes = [
        (
            home.db.file().is_some_and(|it| !it.exists()),
            "there is no ledger yet; run `continuum init`",
        ),
        (
            client != Client::ClaudeCode,
            "run this again after adding an MCP server; `continuum doctor` names those that would go around the gateway",
        ),
        (is_gate_empty, "no tool is gated until .continuum/gate.json lists it"),
        (
            client == Client::Codex,
            "Codex runs a hook only in a trusted project, and once you have approved it with /hooks",
        ),
        (
            client == Client::Codex && args.with_gateway,
            "Codex's sandbox must let commands use the network to reach the gateway",
        ),
        (
            client != Client::Codex && args.with_gateway,
            "the client's own calls to its model now go through the gateway, which must run and allow them",
        ),
        (
            client == Client::Gemini && args.with_gateway,
            "Gemini CLI reads only the first .env that it finds, so move what others set into this one",
        ),
    ];
    notes.iter().filter(|(applies, _)| *applies).for_each(|(_, note)| say(format!("note: {note}")));
    Ok(Exit::Fine)
}

pub fn remove(home: &Home, target: &Target, out: &mut Out) -> Outcome {
    let (file, settings, _) = open(home, target)?;
    let count = settings.remove(|_| true);
    let before = settings.to_string();
    let forwarded = Forwarded { names: &variable_names(), values: None };
    let (had_variables, beside) =
        edit_variables(target.client, (&file, &settings), Edit::Remove, &forwarded)?;
    beside.iter().try_for_each(|(own, text)| own.write(text))?;
    if count > 0 || settings.to_string() != before {
        file.write(&settings.to_string())?;
    }
    let variables = if had_variables { ", and the proxy's variables" } else { "" };
    out.either(
        &json!({"client": target.client, "settings": file.path, "removed": count > 0 || had_variables}),
        format!("removed {} from {}{variables}", counted(count as u64, "hook"), file.path.display()),
    )?;
    Ok(Exit::Fine)
}
