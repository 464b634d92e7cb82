//! Loading the config, with the files that stand beside it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::home::{Home, variable};
use crate::cli::exit::Failure;
use crate::cli::output::say;
use crate::config::companions::{
    self, BUDGETS, GATE, LIVENESS, MCP_POLICY, RECONCILERS, RISK_POLICY, WEBHOOKS,
};
use crate::config::{self, Compiled, Diagnostic, Format};
use crate::model::ids::{AgentName, Tenant};
use crate::policy::access::agents::Agent;
use crate::policy::access::webhooks::SECRET_VARIABLE;
use crate::policy::rules::gates::Gates;
use crate::policy::rules::secret::{Secret, Source};
use crate::policy::{CaFiles, Policy};
use crate::trust::{self, Certificate};

const MAX_CONFIG_BYTES: u64 = 16 * 1024 * 1024;
const MAX_SECRET_BYTES: usize = 16 * 1024;
const OWN_NAMES: [&str; 2] = ["gateway.toml", "gateway.json"];

/// What `--config` names: which companion it is, if any, its path and its content.
type Named = (Option<&'static str>, PathBuf, Vec<u8>);
/// A path, and the content if there is such a file.
type Loaded = (PathBuf, Option<Vec<u8>>);

pub struct Config {
    /// Where it is, or would be.
    pub path: PathBuf,
    pub policy: Policy,
    /// Those that have not been shown yet.
    pub warnings: Vec<String>,
}

impl Home {
    pub fn config_path(&self) -> Result<PathBuf, Failure> {
        self.named_config.clone().map_or_else(|| self.own_config_path(), Ok)
    }

    fn own_config_path(&self) -> Result<PathBuf, Failure> {
        let [toml, json] = OWN_NAMES.map(|name| self.directory.join(name));
        match (toml.exists(), json.exists()) {
            (true, true) => {
                Err(Failure::error("it has both gateway.toml and gateway.json; keep one")
                    .about(self.directory.display()))
            }
            (false, true) => Ok(json),
            (_, false) => Ok(toml),
        }
    }

    /// Every file that [`Self::config`] might read.
    pub fn config_files(&self) -> impl Iterator<Item = PathBuf> {
        let names = OWN_NAMES.into_iter().chain([
            BUDGETS,
            RECONCILERS,
            LIVENESS,
            RISK_POLICY,
            GATE,
            WEBHOOKS,
        ]);
        names.map(|name| self.directory.join(name)).chain(self.named_config.clone())
    }

    pub fn has_run_scoped_routes(&self) -> bool {
        self.config(false).is_ok_and(|config| config.policy.has_run_scoped_routes())
    }

    /// The Python CONTINUUM's `budget`, `reconcile` and `gate` name their own files with --config.
    fn named_file(&self) -> Result<Option<Named>, Failure> {
        let Some(path) = &self.named_config else { return Ok(None) };
        let bytes = read(path)?.ok_or_else(|| {
            Failure::usage("no such file; check --config and CONTINUUM_CONFIG")
                .about(path.display())
        })?;
        Ok(Some((companions::kind(&bytes), path.clone(), bytes)))
    }

    /// The companion of this name, or with none the config itself.
    fn file(&self, kind: Option<&str>, named: &mut Option<Named>) -> Result<Loaded, Failure> {
        if let Some((_, path, bytes)) = named.take_if(|(its_kind, ..)| *its_kind == kind) {
            return Ok((path, Some(bytes)));
        }
        let path =
            kind.map_or_else(|| self.own_config_path(), |name| Ok(self.directory.join(name)))?;
        read(&path).map(|bytes| (path, bytes))
    }

    /// `None` if there is no gate file. Anything that may be a gate file gone wrong is an error,
    /// since reading it as no gates would let every tool through.
    pub fn gates(&self) -> Result<Option<Gates>, Failure> {
        let mut named = self.named_file()?;
        // A gate file that does not parse cannot be told from a config, so the config must load.
        if let Some((None, path, bytes)) = &named {
            refuse_blank(path, bytes)?;
            config::compile(&path.to_string_lossy(), bytes, format_of(path, bytes))
                .map_err(Failure::error)?;
        }
        let file = self.file(Some(GATE), &mut named)?;
        match &file {
            (path, Some(bytes)) => refuse_blank(path, bytes)?,
            (path, None) if path.is_symlink() => {
                return Err(Failure::error("it is a link to nothing").about(path.display()));
            }
            (_, None) => return Ok(None),
        }
        load(&file, &mut Vec::new(), companions::gates).map(Some)
    }

    pub fn mcp_allowlist(&self) -> Result<Vec<String>, Failure> {
        load(&self.file(Some(MCP_POLICY), &mut None)?, &mut Vec::new(), companions::mcp_policy)
    }

    /// Prints the files' warnings if `warn`.
    pub fn config(&self, warn: bool) -> Result<Config, Failure> {
        let mut named = self.named_file()?;
        let mut file = |kind| self.file(kind, &mut named);
        let (main, mut warnings) = (file(None)?, Vec::new());
        let mut policy = load(&main, &mut warnings, |name, bytes| {
            config::compile(name, bytes, format_of(&main.0, bytes))
        })?;
        policy.budgets = load(&file(Some(BUDGETS))?, &mut warnings, companions::budgets)?;
        policy.reconcilers =
            load(&file(Some(RECONCILERS))?, &mut warnings, companions::reconcilers)?;
        policy.liveness = load(&file(Some(LIVENESS))?, &mut warnings, companions::liveness)?;
        policy.risks = load(&file(Some(RISK_POLICY))?, &mut warnings, companions::risk_policy)?;
        policy.gates = load(&file(Some(GATE))?, &mut warnings, companions::gates)?;
        policy.webhooks = load(&file(Some(WEBHOOKS))?, &mut warnings, config::people::webhooks)?;
        let mut config = Config { path: main.0, policy, warnings };
        if warn {
            config.show_warnings();
        }
        Ok(config)
    }
}

/// `None` if there is no such file.
fn read(path: &Path) -> Result<Option<Vec<u8>>, Failure> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Failure::error(error).about(path.display())),
        Ok(length) if length as u64 > MAX_CONFIG_BYTES => {
            Err(Failure::error("a config can be 16 MiB at most").about(path.display()))
        }
        Ok(_) => Ok(Some(bytes)),
    }
}

/// An editor or a full disk can leave a file empty, or with only its opening comment.
fn refuse_blank(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    if config::is_blank(bytes) {
        return Err(Failure::error(
            r#"it is empty; put it back, or write {"tools": {}} to gate nothing"#,
        )
        .about(path.display()));
    }
    Ok(())
}

fn format_of(path: &Path, bytes: &[u8]) -> Format {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "toml" => Format::Toml,
        Some(extension) if extension == "json" => Format::Json,
        _ if bytes.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'{') => Format::Json,
        _ => Format::Toml,
    }
}

fn load<T: Default>(
    (path, bytes): &Loaded,
    warnings: &mut Vec<String>,
    compile: impl FnOnce(&str, &[u8]) -> Result<Compiled<T>, Diagnostic>,
) -> Result<T, Failure> {
    let Some(bytes) = bytes else { return Ok(T::default()) };
    let compiled = compile(&path.to_string_lossy(), bytes).map_err(Failure::error)?;
    warnings.extend(compiled.warnings.iter().map(ToString::to_string));
    Ok(compiled.value)
}

impl Config {
    /// Takes its webhooks from another file.
    pub fn with_webhooks(mut self, path: Option<&Path>) -> Result<Self, Failure> {
        if let Some(path) = path {
            let bytes =
                read(path)?.ok_or_else(|| Failure::usage("no such file").about(path.display()))?;
            self.policy.webhooks =
                load(&(path.into(), Some(bytes)), &mut self.warnings, config::people::webhooks)?;
        }
        Ok(self)
    }

    /// For a command that needs only some of them, and says so itself if one of those is missing.
    pub fn fill_what_can_be_read(&self) {
        self.policy.secrets().for_each(|secret| drop(self.fill(secret)));
    }

    pub fn show_warnings(&mut self) {
        self.warnings.drain(..).for_each(|warning| say(format!("warning: {warning}")));
    }

    fn beside(&self, name: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(name)
    }

    /// The files that it names.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let public =
            self.policy.ca.iter().map(|ca| &ca.certificate).chain(&self.policy.upstream_ca);
        self.secret_files().chain(public.map(|name| self.beside(name))).collect()
    }

    pub fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        let secrets =
            self.policy.secrets().flat_map(Secret::sources).filter_map(|source| match source {
                Source::File(name) => Some(name),
                Source::Variable(_) => None,
            });
        secrets.chain(self.policy.ca.iter().map(|ca| &ca.key)).map(|name| self.beside(name))
    }

    pub fn users_ca(&self) -> Option<CaFiles> {
        let CaFiles { certificate, key } = self.policy.ca.as_ref()?;
        Some(CaFiles { certificate: self.beside(certificate), key: self.beside(key) })
    }

    pub fn fill_secrets(&mut self) -> Result<(), Failure> {
        let unread = self.policy.secrets().filter_map(|secret| self.fill(secret).err());
        let unread: BTreeSet<_> = unread.map(|failure| failure.message).collect();
        if !unread.is_empty() {
            return Err(Failure::error(Vec::from_iter(unread).join("\n")));
        }
        let weak = self
            .policy
            .check_tokens()
            .map_err(|why| Failure::error(why).about(self.path.display()))?;
        self.warnings.extend(weak.iter().map(|agent| {
            format!("the token of '{agent}' is short enough to be guessed; `openssl rand -hex 24` makes a good one")
        }));
        let endpoints = &self.policy.webhooks.endpoints;
        for endpoint in endpoints {
            self.policy
                .webhook_target(endpoint)
                .map_err(|why| Failure::error(why).about(WEBHOOKS))?;
        }
        if endpoints.iter().any(|it| it.secret.is_none()) && variable(SECRET_VARIABLE).is_none() {
            self.warnings.push(format!(
                "a webhook goes unsigned; give it a `secret`, or set {SECRET_VARIABLE}"
            ));
        }
        Ok(())
    }

    pub fn fill(&self, secret: &Secret) -> Result<(), Failure> {
        let content = |source: &Source| {
            let bytes = match source {
                Source::Variable(name) => std::env::var_os(name)
                    .ok_or("it is not set; set it in the gateway's environment")?
                    .into_encoded_bytes(),
                Source::File(name) => read(&self.beside(name))
                    .map_err(|failure| failure.message)?
                    .ok_or("there is no such file (paths are relative to the config)")?,
            };
            match config::decode(&bytes) {
                (text, None) if text.len() <= MAX_SECRET_BYTES => Ok(text),
                _ => Err("it must be text, of 16 KiB at most".to_owned()),
            }
        };
        secret.fill(content).map_err(|why| Failure::error(why).about(self.path.display()))
    }

    /// The certificates that `upstream_ca` names.
    pub fn upstream_roots(&self) -> Result<Vec<Certificate>, Failure> {
        let mut roots = Vec::new();
        for name in &self.policy.upstream_ca {
            let path = self.beside(name);
            let wrong = |why| {
                Failure::error(format!(
                    "upstream_ca: {}: {why} (paths are relative to the config)",
                    path.display()
                ))
            };
            roots.extend(
                trust::read_roots(&path).map_err(|why| wrong(why).about(self.path.display()))?,
            );
        }
        Ok(roots)
    }

    /// Binds it to `--tenant`, if that is given.
    pub fn bound_to(mut self, tenant: Option<Tenant>) -> Result<Self, Failure> {
        let Some(flag) = tenant else { return Ok(self) };
        if let Some(bound) = self.policy.bound_tenant.as_ref().filter(|bound| **bound != flag) {
            return Err(Failure::usage(format!(
                "tenant mismatch: --tenant is '{flag}', but the config is bound to '{bound}'"
            )));
        }
        self.policy.bound_tenant = Some(flag);
        Ok(self)
    }

    /// The agent that `--agent` names.
    pub fn agent(&self, name: &AgentName) -> Result<&Agent, Failure> {
        self.policy.agent(name.as_str()).ok_or_else(|| {
            Failure::usage(format!("there is no [agents.{name}] table")).about(self.path.display())
        })
    }
}
