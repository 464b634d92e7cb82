//! Ready-made rules, which `init --preset` adds to the config as plain commented text.

use std::path::Path;

use super::config_file::ConfigFile;
use super::exit::CliError;
use super::output::say;

macro_rules! presets {
    ($($name:literal),+) => {
        [$(Preset { name: $name, text: include_str!(concat!("../../config/presets/", $name, ".toml")) }),+]
    };
}

/// The rules for one service, from `config/presets/NAME.toml`.
#[derive(Clone, Copy)]
pub struct Preset {
    name: &'static str,
    text: &'static str,
}

static PRESETS: [Preset; 18] = presets!(
    "stripe",
    "slack",
    "github",
    "aws",
    "resend",
    "twilio",
    "sendgrid",
    "openai",
    "anthropic",
    "gemini",
    "openrouter",
    "local-model",
    "claude-code",
    "codex",
    "pypi",
    "npm",
    "crates",
    "git"
);

impl clap::ValueEnum for Preset {
    fn value_variants<'a>() -> &'a [Self] {
        &PRESETS
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        let aliases: &[&str] = match self.name {
            "crates" => &["crates.io", "crates-io", "cargo"],
            "git" => &["git-fetch"],
            _ => &[],
        };
        Some(clap::builder::PossibleValue::new(self.name).aliases(aliases))
    }
}

/// Appends the presets that the config does not have yet, going by each preset's first line. The
/// config is left unchanged unless it would load with them.
pub fn add(path: &Path, presets: &[Preset]) -> Result<(), CliError> {
    let config = ConfigFile::read(path)?;
    let headings = config.headings();
    let mut added = String::new();
    let mut names = Vec::new();
    for Preset { name, text } in presets {
        let heading = text.lines().next().unwrap_or_default();
        if headings.contains(heading) {
            say(format!("the config already has the preset {name}"));
        } else if !names.contains(name) {
            added.push_str(&format!("\n{text}"));
            names.push(*name);
        }
    }
    if names.is_empty() {
        return Ok(());
    }
    config.append("presets", &added)?;
    say(format!(
        "added rules for {}; read what each says makes two calls the same",
        names.join(", ")
    ));
    Ok(())
}
