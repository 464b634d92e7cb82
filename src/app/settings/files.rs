//! Finds, reads and compiles the config's files.
//!
//! The main config is `gateway.toml` or `gateway.json`. Its companions are the JSON files beside
//! it in the home, such as `budgets.json` and `gate.json`. A missing file stands for the defaults.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Config;
use crate::app::errors::SettingsError;
use crate::app::home::Home;
use crate::config::companions::{
    self, BUDGETS, GATE, LIVENESS, MCP_POLICY, RECONCILERS, RISK_POLICY, WEBHOOKS,
};
use crate::config::{self, Compiled, Diagnostic, Format};
use crate::policy::Policy;
use crate::policy::rules::gates::GatedTools;

pub const MAX_CONFIG_BYTES: u64 = 16 * 1024 * 1024;
const MAIN_NAMES: [&str; 2] = ["gateway.toml", "gateway.json"];
/// The companions that are compiled into the policy.
const COMPANION_NAMES: [&str; 6] = [BUDGETS, RECONCILERS, LIVENESS, RISK_POLICY, GATE, WEBHOOKS];

/// The main config or a companion, as it was read.
struct ConfigFile {
    path: PathBuf,
    /// `None` if there is no such file.
    content: Option<Vec<u8>>,
}

impl ConfigFile {
    fn read(path: PathBuf) -> Result<Self, SettingsError> {
        let content = read(&path)?;
        Ok(Self { path, content })
    }

    /// Compiles the file and adds its warnings to `warnings`. A missing file gives the default.
    fn compile<T: Default>(
        &self,
        warnings: &mut Vec<String>,
        compile: impl FnOnce(&str, &[u8]) -> Result<Compiled<T>, Diagnostic>,
    ) -> Result<T, SettingsError> {
        let Some(bytes) = &self.content else { return Ok(T::default()) };
        let compiled = compile(&self.path.to_string_lossy(), bytes)?;
        warnings.extend(compiled.warnings.iter().map(ToString::to_string));
        Ok(compiled.value)
    }

    fn compile_main(&self, warnings: &mut Vec<String>) -> Result<Policy, SettingsError> {
        self.compile(warnings, |name, bytes| {
            config::compile(name, bytes, Format::of(&self.path, bytes))
        })
    }

    /// Fails if the file has nothing but comments, as an editor or a full disk can leave it.
    fn refuse_blank(&self) -> Result<(), SettingsError> {
        if self.content.as_deref().is_some_and(config::is_blank) {
            return Err(SettingsError::BlankGateFile(self.path.clone()));
        }
        Ok(())
    }
}

/// The file that `--config` names, which takes the place of one of the home's files.
struct NamedFile {
    /// The companion that the file replaces, going by its content, or `None` if it is the main
    /// config. The Python CONTINUUM's `budget`, `reconcile` and `gate` name a companion this way.
    companion: Option<&'static str>,
    file: ConfigFile,
}

impl Home {
    /// Returns the path of the main config, whether or not the file exists.
    pub fn config_path(&self) -> Result<PathBuf, SettingsError> {
        match &self.named_config {
            Some(path) => Ok(path.clone()),
            None => self.own_config_path(),
        }
    }

    fn own_config_path(&self) -> Result<PathBuf, SettingsError> {
        let [toml, json] = MAIN_NAMES.map(|name| self.directory.join(name));
        match (toml.exists(), json.exists()) {
            (true, true) => Err(SettingsError::TwoConfigs { home: self.directory.clone() }),
            (false, true) => Ok(json),
            (_, false) => Ok(toml),
        }
    }

    /// Returns every file that [`Self::config`] might read.
    pub fn config_files(&self) -> impl Iterator<Item = PathBuf> {
        let names = MAIN_NAMES.into_iter().chain(COMPANION_NAMES);
        names.map(|name| self.directory.join(name)).chain(self.named_config.clone())
    }

    /// Loads the main config and its companions. It prints nothing and reads no secret.
    pub fn config(&self) -> Result<Config, SettingsError> {
        let mut named = self.read_named()?;
        let mut warnings = Vec::new();
        let main = self.read_file(None, &mut named)?;
        let mut policy = main.compile_main(&mut warnings)?;

        let mut companion = |name| self.read_file(Some(name), &mut named);
        policy.budgets = companion(BUDGETS)?.compile(&mut warnings, companions::budgets)?;
        policy.reconcilers =
            companion(RECONCILERS)?.compile(&mut warnings, companions::reconcilers)?;
        policy.liveness = companion(LIVENESS)?.compile(&mut warnings, companions::liveness)?;
        policy.risks = companion(RISK_POLICY)?.compile(&mut warnings, companions::risk_policy)?;
        policy.gates = companion(GATE)?.compile(&mut warnings, companions::gates)?;
        policy.webhooks =
            companion(WEBHOOKS)?.compile(&mut warnings, config::companions::webhooks)?;
        warnings.extend(self.stray_companions());
        Ok(Config { path: main.path, policy, warnings })
    }

    /// Warns of each companion that lies beside the named config, since only those in the home are read.
    fn stray_companions(&self) -> Vec<String> {
        let Some(named) = &self.named_config else { return Vec::new() };
        let warning = |name| {
            let (stray, own) = (named.with_file_name(name), self.directory.join(name));
            let is_stray = stray != *named && stray.exists() && !own.exists();
            is_stray
                .then(|| format!("{} is not read; move it to {}", stray.display(), own.display()))
        };
        COMPANION_NAMES.into_iter().filter_map(warning).collect()
    }

    /// Returns the policy of the main config alone, or the default policy if that does not load.
    pub fn main_policy_or_default(&self) -> Policy {
        // A pipe could block, or be emptied here before the command itself came to read it.
        if !self.config_path().is_ok_and(|path| path.is_file()) {
            return Policy::default();
        }
        let load = || self.read_file(None, &mut self.read_named()?)?.compile_main(&mut Vec::new());
        load().unwrap_or_default()
    }

    /// Returns whether the config loads and has a route with `scope = "run"`.
    pub fn has_run_scoped_routes(&self) -> bool {
        self.config().is_ok_and(|config| config.policy.has_run_scoped_routes())
    }

    /// Loads the gate file alone, or returns `None` if there is none. Anything that might be a
    /// damaged gate file is an error, since reading it as "no gates" would let every tool through.
    pub fn gates(&self) -> Result<Option<GatedTools>, SettingsError> {
        let mut named = self.read_named()?;
        // A gate file that does not parse looks like a main config, so a named config must load.
        if let Some(NamedFile { companion: None, file }) = &named {
            file.refuse_blank()?;
            file.compile_main(&mut Vec::new())?;
        }
        let file = self.read_file(Some(GATE), &mut named)?;
        if file.content.is_none() {
            if file.path.is_symlink() {
                return Err(SettingsError::DanglingGateFile(file.path));
            }
            return Ok(None);
        }
        file.refuse_blank()?;
        file.compile(&mut Vec::new(), companions::gates).map(Some)
    }

    /// Loads the names of the MCP clients that may change the ledger.
    pub fn mcp_allowlist(&self) -> Result<Vec<String>, SettingsError> {
        let file = ConfigFile::read(self.directory.join(MCP_POLICY))?;
        file.compile(&mut Vec::new(), companions::mcp_policy)
    }

    fn read_named(&self) -> Result<Option<NamedFile>, SettingsError> {
        let Some(path) = &self.named_config else { return Ok(None) };
        let bytes = read(path)?.ok_or_else(|| SettingsError::NamedConfigMissing(path.clone()))?;
        let companion = companions::kind(&bytes);
        let file = ConfigFile { path: path.clone(), content: Some(bytes) };
        Ok(Some(NamedFile { companion, file }))
    }

    /// Reads a companion by name, or the main config if `companion` is `None`. If `named` replaces
    /// that file, it is taken instead.
    fn read_file(
        &self,
        companion: Option<&str>,
        named: &mut Option<NamedFile>,
    ) -> Result<ConfigFile, SettingsError> {
        if let Some(named) = named.take_if(|named| named.companion == companion) {
            return Ok(named.file);
        }
        ConfigFile::read(match companion {
            Some(name) => self.directory.join(name),
            None => self.own_config_path()?,
        })
    }
}

impl Config {
    /// Replaces the webhooks with those of another file.
    pub fn load_webhooks(&mut self, path: &Path) -> Result<(), SettingsError> {
        let file = ConfigFile::read(path.into())?;
        if file.content.is_none() {
            return Err(SettingsError::WebhooksFileMissing(file.path));
        }
        self.policy.webhooks = file.compile(&mut self.warnings, config::companions::webhooks)?;
        Ok(())
    }
}

/// Reads a whole file, up to the size limit. Returns `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>, SettingsError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(SettingsError::Unreadable { path: path.into(), source }),
        Ok(length) if length as u64 > MAX_CONFIG_BYTES => Err(SettingsError::TooLarge(path.into())),
        Ok(_) => Ok(Some(bytes)),
    }
}
