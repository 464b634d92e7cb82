//! Ready-made rules, which `init --preset` adds to the config as plain commented text.

use std::io::Write;
use std::path::Path;

use super::exit::CliError;
use super::output::say;
use crate::config::{Format, compile};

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
    let failed = |error: std::io::Error| CliError::error(error).about(path.display());
    let before = std::fs::read_to_string(path).map_err(failed)?;
    let mut added = String::new();
    let mut names = Vec::new();
    for Preset { name, text } in presets {
        let heading = text.lines().next().unwrap_or_default();
        if before.lines().any(|line| line.trim_matches([' ', '\u{feff}']) == heading) {
            say(format!("the config already has the preset {name}"));
        } else if !names.contains(name) {
            added.push_str(&format!("\n{text}"));
            names.push(*name);
        }
    }
    if names.is_empty() {
        return Ok(());
    }
    let after = format!("{before}{added}");
    if let Err(diagnostic) = compile(&path.to_string_lossy(), after.as_bytes(), Format::Toml) {
        return Err(CliError::error(format!(
            "presets are added to a TOML config that loads with them, so this one is unchanged. With them it would fail at\n{diagnostic}"
        )));
    }
    std::fs::OpenOptions::new()
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(added.as_bytes()))
        .map_err(failed)?;
    say(format!(
        "added rules for {}; read what each says makes two calls the same",
        names.join(", ")
    ));
    Ok(())
}
