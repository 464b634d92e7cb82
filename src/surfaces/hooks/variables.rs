//! Sets the proxy's environment variables in a client's settings, and removes them.
//!
//! The names of the variables that we set are recorded in one more variable, [`OWNED_NAMES`]. That
//! is how we tell ours from the user's, whose values are never replaced or removed.

use jsonc_parser::cst::{CstInputValue, CstObject};
use toml_edit::{DocumentMut, Item, TableLike};

use super::error::SettingsEditError;
use super::json_edit::{append_member, remove_if_empty, set_text, text_of};

/// The variable that lists the names of the variables that we set, separated by commas.
pub(super) const OWNED_NAMES: &str = "CONTINUUM_HOOKS_SET";

/// A table of environment variables in a client's file. Each file format implements the first three
/// methods, and the others are built on those.
pub trait VariableTable {
    fn get(&self, name: &str) -> Option<String>;
    fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsEditError>;
    fn unset(&mut self, name: &str);

    /// Returns the names of the variables that we set.
    fn owned_names(&self) -> Vec<String> {
        self.get(OWNED_NAMES).iter().flat_map(|names| names.split(',')).map(Into::into).collect()
    }

    fn is_owned(&self, name: &str) -> bool {
        self.owned_names().iter().any(|owned| owned == name)
    }

    /// Returns whether `name` can be set without replacing a value of the user's.
    fn is_free(&self, name: &str) -> bool {
        self.get(name).is_none() || self.is_owned(name)
    }

    /// Sets all of `wanted`, and fails if the user has given any of them a different value.
    ///
    /// Setting only some would send part of the traffic around the gateway. After an error the
    /// table may be partly changed, so the caller must not save it.
    fn install(&mut self, wanted: &[(&str, String)]) -> Result<(), SettingsEditError> {
        let mut owned_names = self.owned_names();
        for &(name, ref value) in wanted {
            if owned_names.iter().any(|owned| owned == name) {
                self.set(name, value)?;
                continue;
            }
            match self.get(name) {
                // The variable stays the user's, so that `remove` leaves it in place.
                Some(users_value) if users_value == *value => {}
                Some(_) => return Err(SettingsEditError::SetByUser { variable: name.into() }),
                None => {
                    self.set(name, value)?;
                    owned_names.push(name.into());
                }
            }
        }
        if owned_names.is_empty() {
            return Ok(());
        }
        self.set(OWNED_NAMES, &owned_names.join(","))
    }

    /// Removes the variables that we set, and returns whether there were any.
    fn remove(&mut self) -> bool {
        let owned_names = self.owned_names();
        if owned_names.is_empty() {
            return false;
        }
        for name in &owned_names {
            self.unset(name);
        }
        self.unset(OWNED_NAMES);
        true
    }
}

/// The variables in the `env` member of a JSON object. The object is the root of Claude Code's
/// settings, or one MCP server in Gemini CLI's.
pub struct JsonVariables<'a>(pub &'a CstObject);

impl VariableTable for JsonVariables<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let env = self.0.object_value("env")?;
        // A value that is not a string still counts as set.
        text_of(&env, name).or_else(|| Some(env.get(name)?.value()?.to_string()))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsEditError> {
        if self.0.get("env").is_none() {
            append_member(self.0, "env", CstInputValue::Object(Vec::new()));
        }
        let env = self.0.object_value("env").ok_or(SettingsEditError::NotObject("env"))?;
        set_text(&env, name, value);
        Ok(())
    }

    fn unset(&mut self, name: &str) {
        if let Some(variable) = self.0.object_value("env").and_then(|env| env.get(name)) {
            variable.remove();
        }
        remove_if_empty(self.0, "env");
    }
}

/// The variables in one table of Codex's `config.toml`. The table need not exist yet.
pub struct TomlVariables<'a> {
    pub(super) parent: &'a mut Item,
    /// The table's key in `parent`.
    pub(super) table: &'static str,
}

impl<'a> TomlVariables<'a> {
    /// Returns `[shell_environment_policy.set]`, the variables of the commands that Codex runs.
    pub fn for_shell(config: &'a mut DocumentMut) -> Self {
        // An implicit table gets no header in the file for as long as it has no values of its own.
        let mut policy = toml_edit::Table::new();
        policy.set_implicit(true);
        let parent = config.entry("shell_environment_policy").or_insert(Item::Table(policy));
        Self { parent, table: "set" }
    }

    /// Returns the table, which is created if need be. Returns `None` if the table or its parent is
    /// some other kind of value.
    fn table_or_create(&mut self) -> Option<&mut dyn TableLike> {
        let new = if self.parent.is_inline_table() {
            toml_edit::value(toml_edit::InlineTable::new())
        } else {
            toml_edit::table()
        };
        self.parent.as_table_like_mut()?.entry(self.table).or_insert(new).as_table_like_mut()
    }
}

impl VariableTable for TomlVariables<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let value = self.parent.get(self.table)?.get(name)?;
        Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsEditError> {
        if self.get(name).as_deref() != Some(value) {
            let not_table = SettingsEditError::NotTable(self.table);
            self.table_or_create().ok_or(not_table)?.insert(name, toml_edit::value(value));
        }
        Ok(())
    }

    fn unset(&mut self, name: &str) {
        let Some(table) = self.table_or_create() else { return };
        table.remove(name);
        if table.is_empty()
            && let Some(parent) = self.parent.as_table_like_mut()
        {
            parent.remove(self.table);
        }
    }
}

/// The variables in Gemini CLI's `.env` file.
pub struct DotenvVariables {
    /// Each line keeps its line ending, so that the lines we do not touch are saved as they were.
    lines: Vec<String>,
}

impl DotenvVariables {
    pub fn parse(text: &str) -> Self {
        Self { lines: text.split_inclusive('\n').map(Into::into).collect() }
    }

    /// Returns the file's text, with the edits.
    pub fn text(&self) -> String {
        self.lines.concat()
    }
}

/// Returns the value that a line such as `export NAME='value'` gives to `name`, without its quotes.
fn assigned_value<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (variable, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    (variable.trim() == name).then(|| value.trim().trim_matches(['"', '\'']))
}

impl VariableTable for DotenvVariables {
    /// If a variable is assigned twice, the last assignment counts.
    fn get(&self, name: &str) -> Option<String> {
        self.lines.iter().rev().find_map(|line| assigned_value(line, name)).map(Into::into)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsEditError> {
        // No shell reads this file, so shell quoting does not apply, and these cannot be escaped.
        if value.contains(['\'', '\n', '\r']) {
            return Err(SettingsEditError::Unquotable { variable: name.into() });
        }
        let uses_crlf = self.lines.first().is_some_and(|line| line.ends_with("\r\n"));
        let ending = if uses_crlf { "\r\n" } else { "\n" };
        if let Some(last) = self.lines.last_mut()
            && !last.ends_with('\n')
        {
            last.push_str(ending);
        }
        let assignment = format!("{name}='{value}'{ending}");
        match self.lines.iter_mut().rfind(|line| assigned_value(line, name).is_some()) {
            Some(line) => *line = assignment,
            None => self.lines.push(assignment),
        }
        Ok(())
    }

    fn unset(&mut self, name: &str) {
        self.lines.retain(|line| assigned_value(line, name).is_none());
    }
}
