//! The proxy's variables in a client's settings. Those that we set are listed in one more, so that
//! no value of the user's is ever replaced or removed.

use jsonc_parser::cst::CstObject;
use toml_edit::{DocumentMut, Item, TableLike};

use super::settings::{remove_if_empty, set_text, text_of};

pub const OURS: &str = "CONTINUUM_HOOKS_SET";
const POLICY: &str = "shell_environment_policy";

pub trait Variables {
    fn get(&self, name: &str) -> Option<String>;
    fn set(&mut self, name: &str, value: &str) -> Result<(), String>;
    fn unset(&mut self, name: &str);

    fn ours(&self) -> Vec<String> {
        self.get(OURS).iter().flat_map(|names| names.split(',')).map(Into::into).collect()
    }

    /// Whether setting `name` would replace no value of the user's.
    fn is_free(&self, name: &str) -> bool {
        self.get(name).is_none() || self.ours().iter().any(|own| own == name)
    }

    /// Some of them without the others would send a part of the traffic another way, so it is all or none.
    fn install(&mut self, wanted: &[(&str, String)]) -> Result<(), String> {
        let mut ours = self.ours();
        for (name, value) in wanted {
            match self.get(name).filter(|_| !ours.iter().any(|own| own == name)) {
                Some(users) if users == *value => continue,
                Some(_) => {
                    return Err(format!(
                        "it already sets {name}; remove that, or leave --with-gateway out"
                    ));
                }
                None => self.set(name, value)?,
            }
            ours.extend((!ours.iter().any(|own| own == name)).then(|| name.to_string()));
        }
        if ours.is_empty() { Ok(()) } else { self.set(OURS, &ours.join(",")) }
    }

    /// Gives whether there were any.
    fn remove(&mut self) -> bool {
        let ours = self.ours();
        ours.iter().for_each(|name| self.unset(name));
        ours.first().inspect(|_| self.unset(OURS)).is_some()
    }
}

/// The `env` of Claude Code's settings, or of a server in Gemini CLI's.
pub struct InSettings<'a>(pub &'a CstObject);

impl Variables for InSettings<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let env = self.0.object_value("env")?;
        text_of(&env, name).or_else(|| Some(env.get(name)?.value()?.to_string()))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        set_text(
            &self.0.object_value_or_create("env").ok_or("its `env` is not an object")?,
            name,
            value,
        );
        Ok(())
    }

    fn unset(&mut self, name: &str) {
        self.0
            .object_value("env")
            .and_then(|env| env.get(name))
            .into_iter()
            .for_each(|it| it.remove());
        remove_if_empty(self.0, "env");
    }
}

/// A table of variables in Codex's config.
pub struct InToml<'a> {
    pub parent: &'a mut Item,
    pub table: &'static str,
}

impl<'a> InToml<'a> {
    /// `[shell_environment_policy.set]`.
    pub fn for_shell(config: &'a mut DocumentMut) -> Self {
        let mut policy = toml_edit::Table::new();
        policy.set_implicit(true);
        Self { parent: config.entry(POLICY).or_insert(Item::Table(policy)), table: "set" }
    }

    fn table(&mut self) -> Option<&mut dyn TableLike> {
        let new = if self.parent.is_inline_table() {
            toml_edit::value(toml_edit::InlineTable::new())
        } else {
            toml_edit::table()
        };
        self.parent.as_table_like_mut()?.entry(self.table).or_insert(new).as_table_like_mut()
    }
}

impl Variables for InToml<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let value = self.parent.get(self.table)?.get(name)?;
        Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        if self.get(name).as_deref() != Some(value) {
            let not_a_table = format!("its `{}`, or what holds that, is not a table", self.table);
            self.table().ok_or(not_a_table)?.insert(name, toml_edit::value(value));
        }
        Ok(())
    }

    fn unset(&mut self, name: &str) {
        let is_empty = self.table().is_some_and(|table| {
            table.remove(name);
            table.is_empty()
        });
        if let Some(parent) = self.parent.as_table_like_mut().filter(|_| is_empty) {
            parent.remove(self.table);
        }
    }
}

/// The lines of Gemini CLI's `.env`, each with its ending.
pub struct InDotenv(Vec<String>);

impl InDotenv {
    pub fn parse(text: &str) -> Self {
        Self(text.split_inclusive('\n').map(Into::into).collect())
    }

    pub fn text(&self) -> String {
        self.0.concat()
    }
}

fn value_in<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (own, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    (own.trim() == name).then(|| value.trim().trim_matches(['"', '\'']))
}

impl Variables for InDotenv {
    fn get(&self, name: &str) -> Option<String> {
        self.0.iter().rev().find_map(|line| value_in(line, name)).map(Into::into)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        if value.contains(['\'', '\n', '\r']) {
            return Err(format!("{name} cannot be written in it; give the home a plainer path"));
        }
        let ending =
            if self.0.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
        self.0
            .last_mut()
            .filter(|line| !line.ends_with('\n'))
            .into_iter()
            .for_each(|it| it.push_str(ending));
        let line = format!("{name}='{value}'{ending}");
        match self.0.iter_mut().rfind(|line| value_in(line, name).is_some()) {
            Some(old) => *old = line,
            None => self.0.push(line),
        }
        Ok(())
    }

    fn unset(&mut self, name: &str) {
        self.0.retain(|line| value_in(line, name).is_none());
    }
}
