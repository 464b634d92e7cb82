//! Edits a file that belongs to the user, such as a client's settings, without disturbing it.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::cli::exit::CliError;
use crate::cli::input::read_input;
use crate::cli::output::warn;
use crate::ops::files::{permissions_of, replace};
use crate::surfaces::hooks::settings::MAX_SETTINGS_BYTES;

const BOM: &str = "\u{feff}";

/// A text file as it was read. A missing file reads as empty.
#[derive(Clone)]
pub struct UserFile {
    pub path: PathBuf,
    has_bom: bool,
    /// The content, without its byte order mark.
    pub text: String,
}

impl UserFile {
    pub fn read(path: PathBuf) -> Result<Self, CliError> {
        let bytes = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            _ => read_input(&path, MAX_SETTINGS_BYTES)?,
        };
        let text = String::from_utf8(bytes)
            .map_err(|_| cannot_edit(&path, "it is not UTF-8; save it as that"))?;
        Ok(Self { path, has_bom: text.starts_with(BOM), text: text.trim_start_matches(BOM).into() })
    }

    /// Reads the file called `name` in the same directory.
    pub fn read_sibling(&self, name: &str) -> Result<Self, CliError> {
        Self::read(self.path.with_file_name(name))
    }

    /// Replaces the content all at once, unless it is unchanged. The file keeps its permissions and
    /// its byte order mark. If `text` is empty, the file is removed, unless it is a symbolic link.
    fn write(&self, text: &str) -> Result<(), CliError> {
        if text == self.text {
            return Ok(());
        }
        // Writing to a link's target keeps the link.
        let target = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path))?;
        let written = if text.is_empty() && !self.path.is_symlink() {
            fs::remove_file(&target)
        } else {
            let content = [if self.has_bom { BOM } else { "" }, text].concat();
            let permissions = permissions_of(&target).or_else(new_file_permissions);
            replace(&target, content.as_bytes(), permissions)
        };
        written.map_err(|error| CliError::error(error).about(self.path.display()))
    }

    /// Makes the error for content that cannot be edited. Use it only before anything is written.
    pub fn cannot_edit(&self, why: impl Display) -> CliError {
        cannot_edit(&self.path, why)
    }
}

/// New text for several files, which are written together or not at all.
#[derive(Default)]
pub struct PendingEdits(Vec<(UserFile, String)>);

impl PendingEdits {
    pub fn push(&mut self, file: UserFile, text: String) {
        self.0.push((file, text));
    }

    /// Returns a file and its pending text, for a further edit. A file with no edit yet is read.
    pub fn open(&mut self, path: &Path) -> Result<(&UserFile, &mut String), CliError> {
        let known = self.0.iter().position(|(file, _)| file.path == path);
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            let file = UserFile::read(path.into())?;
            let text = file.text.clone();
            self.push(file, text);
        }
        let (file, text) = &mut self.0[index];
        Ok((file, text))
    }

    /// Writes the files in order. If one cannot be written, those before it get their old text back.
    pub fn write(self) -> Result<(), CliError> {
        for (index, (file, text)) in self.0.iter().enumerate() {
            let Err(error) = file.write(text) else { continue };
            for (earlier, text) in &self.0[..index] {
                let written = UserFile { text: text.clone(), ..earlier.clone() };
                if let Err(error) = written.write(&earlier.text) {
                    warn(format!("an edit could not be undone: {}", error.message));
                }
            }
            return Err(error);
        }
        Ok(())
    }
}

fn cannot_edit(path: &Path, why: impl Display) -> CliError {
    CliError::error(format!("{why}. Nothing was changed")).about(path.display())
}

fn new_file_permissions() -> Option<fs::Permissions> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    #[cfg(not(unix))]
    None
}
