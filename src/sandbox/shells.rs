//! Variables as each shell spells them.

use super::environment::Variable;
use crate::model::text::shell_word;
use strum::{Display, IntoStaticStr, VariantArray};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Shell {
    Sh,
    Fish,
    #[strum(serialize = "powershell")]
    Pwsh,
    Docker,
}

impl Shell {
    /// Each ends with a semicolon, so that they work when an unquoted `eval` joins the lines.
    pub fn line(self, (name, value): &Variable<'_>) -> String {
        match (self, value) {
            (Self::Sh, Some(value)) => format!("export {name}={};", shell_word(value)),
            (Self::Sh, None) => format!("unset {name};"),
            (Self::Fish, Some(value)) => {
                format!("set -gx {name} '{}';", value.replace('\\', r"\\").replace('\'', r"\'"))
            }
            // Erasing what is not set is a failure, which would be the status of the whole.
            (Self::Fish, None) => format!("set -e -g {name}; or true;"),
            (Self::Pwsh, Some(value)) => {
                // It takes typographic quotes for quotes too.
                let is_quote = |c: char| matches!(c, '\'' | '\u{2018}'..='\u{201b}');
                let doubled = value
                    .chars()
                    .flat_map(|c| std::iter::repeat_n(c, 1 + usize::from(is_quote(c))));
                format!("$env:{name} = '{}';", doubled.collect::<String>())
            }
            (Self::Pwsh, None) => format!("$env:{name} = $null;"),
            // An env file has no quoting, and can only empty what an image sets.
            (Self::Docker, value) => format!("{name}={}", value.as_deref().unwrap_or_default()),
        }
    }
}
