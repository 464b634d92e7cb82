//! Writes environment variables in the syntax of each shell, for `continuum env`.

use std::borrow::Cow;

use strum::{Display, IntoStaticStr, VariantArray};

use super::environment::Variable;
use crate::model::text::shell_word;

/// A syntax in which variables can be written.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Shell {
    Sh,
    Fish,
    #[strum(serialize = "powershell")]
    Pwsh,
    // Not a shell, but the format of `docker run --env-file`.
    Docker,
}

impl Shell {
    /// Returns the line that sets or unsets a variable. A shell's line ends with a semicolon, so
    /// that it still works when an unquoted `eval` joins all the lines into one.
    pub fn line(self, (name, value): &Variable<'_>) -> String {
        match (self, value) {
            (Self::Sh, Some(value)) => format!("export {name}={};", shell_word(value)),
            (Self::Sh, None) => format!("unset {name};"),
            (Self::Fish, Some(value)) => format!("set -gx {name} {};", fish_word(value)),
            // In fish, erasing an unset variable fails, which would become the script's status.
            (Self::Fish, None) => format!("set -e -g {name}; or true;"),
            (Self::Pwsh, Some(value)) => format!("$env:{name} = {};", powershell_word(value)),
            (Self::Pwsh, None) => format!("$env:{name} = $null;"),
            // An env file has no quoting. It cannot unset an image's variable, only empty it.
            (Self::Docker, value) => format!("{name}={}", value.as_deref().unwrap_or_default()),
        }
    }
}

/// Quotes a word for fish. shlex writes only the forms that fish and POSIX shells read alike.
fn fish_word(word: &str) -> Cow<'_, str> {
    // A NUL is the only thing that shlex can refuse, so allowing it means that this cannot fail.
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default()
}

/// Quotes a word for PowerShell, where a quote inside single quotes is escaped by doubling it.
/// PowerShell treats the typographic single quotes as quotes too.
fn powershell_word(word: &str) -> String {
    let mut quoted = String::from("'");
    for character in word.chars() {
        if matches!(character, '\'' | '\u{2018}'..='\u{201b}') {
            quoted.push(character);
        }
        quoted.push(character);
    }
    quoted + "'"
}
