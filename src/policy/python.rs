//! Compatibility with the Python CONTINUUM, as far as it needs the policy's types.
//!
//! Actions that were imported from a Python ledger are known only by a hash of their arguments. To
//! recognise a repeat of one, a new call's arguments must be written out exactly as Python wrote
//! them. The text formats themselves are in [`crate::python`].

use super::keys::arguments::{Arguments, BaseDirectories, for_each_text};
use super::keys::path_spellings::tidy;
use crate::python::canonical_json;

impl Arguments {
    /// Returns the text that the Python CONTINUUM hashed to make a key from these arguments.
    ///
    /// Python took every string that has a slash or a backslash, and is not a URL, for a path. It
    /// expanded `~`, normalised the path, and wrote the result as canonical JSON.
    pub fn as_python(&self, directories: &BaseDirectories) -> String {
        let mut json = self.to_json();
        for_each_text(&mut json, "", &mut |_, text| {
            if text.contains(['/', '\\']) && !text.contains("://") {
                let expanded = directories.expand_tilde(text);
                *text = tidy(expanded.as_deref().unwrap_or(text)).into();
            }
        });
        canonical_json::of_tree(&json)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::samples::{effect, policy};

    const JSON: &[(&str, &str)] = &[("content-type", "application/json")];

    #[test]
    fn python_templates_render_as_python_does() {
        for (template, body, expected) in [
            ("inv:{n:05d}", r#"{"n": 42}"#, Some("inv:00042")),
            ("{n:05d}", r#"{"n": -42}"#, Some("-0042")),
            ("{n:.2f}", r#"{"n": 2.675}"#, Some("2.67")),
            ("{n!r}:{n!s}", r#"{"n": "x"}"#, Some("'x':x")),
            ("{{{n}}}", r#"{"n": true}"#, Some("{True}")),
            ("{n:.3s}", r#"{"n": "abcdef"}"#, Some("abc")),
            ("{n:05d}", r#"{"n": "x"}"#, None),
        ] {
            let policy = policy(&format!(
                "upstreams = [{{ host = 'a.test', action_type = 't', key_template = '{template}' }}]"
            ));
            let effect = effect(&policy, "https://a.test/", JSON, body.as_bytes());
            let key = effect.ok().map(|effect| effect.key.to_string());
            assert_eq!(key.as_deref(), expected, "{template}");
        }
    }
}
