//! Appends rules to the user's config, for `init --preset` and `init --openapi`.
//!
//! The rules are appended as text, so that the user's own comments and layout stay as they are. Each
//! block starts with a comment line, its heading, by which a later run knows that it is there.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use bytesize::ByteSize;

use super::exit::CliError;
use crate::app::settings::MAX_CONFIG_BYTES;
use crate::config::{Format, compile};
use crate::policy::Policy;

/// A config file and the text that it had when it was read.
pub struct ConfigFile<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> ConfigFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self, CliError> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| CliError::error(error).about(path.display()))?;
        Ok(Self { path, text })
    }

    /// Returns the comment lines, among which are the headings of the blocks that were added.
    pub fn headings(&self) -> HashSet<&str> {
        let lines = self.text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        lines.filter(|line| line.starts_with('#')).collect()
    }

    /// Compiles the config as it is.
    pub fn policy(&self) -> Result<Policy, CliError> {
        match compile(&self.path.to_string_lossy(), self.text.as_bytes(), Format::Toml) {
            Ok(compiled) => Ok(compiled.value),
            Err(diagnostic) => Err(CliError::error(format!(
                "rules are added only to a TOML config that loads, so this one is unchanged. As TOML it fails at\n{diagnostic}"
            ))),
        }
    }

    /// Appends `added`, unless the config would then not load. `what` names the rules in an error,
    /// as in "presets".
    pub fn append(self, what: &str, added: &str) -> Result<(), CliError> {
        let after = format!("{}{added}", self.text);
        if after.len() as u64 > MAX_CONFIG_BYTES {
            return Err(CliError::error(format!(
                "with the {what} the config would be over {}, so it is unchanged; add fewer at a time, and remove the rules that you do not need",
                ByteSize(MAX_CONFIG_BYTES)
            )));
        }
        if let Err(diagnostic) =
            compile(&self.path.to_string_lossy(), after.as_bytes(), Format::Toml)
        {
            return Err(CliError::error(format!(
                "{what} are added to a TOML config that loads with them, so this one is unchanged. With them it would fail at\n{diagnostic}"
            )));
        }
        std::fs::OpenOptions::new()
            .append(true)
            .open(self.path)
            .and_then(|mut file| file.write_all(added.as_bytes()))
            .map_err(|error| CliError::error(error).about(self.path.display()))
    }
}
