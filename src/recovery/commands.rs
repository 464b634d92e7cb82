//! Writes the `continuum` commands that repairs suggest, quoted so that a person can paste them into
//! a POSIX shell.

use super::state::RunState;
use super::validation::World;
use crate::model::ids::{Name, RunId};
use crate::model::report::{Component, Dependency};
use crate::model::text::shell_word;

/// Writes commands about one run.
pub struct CommandWriter<'a> {
    /// How each command starts: `continuum`, and any flags that point it at this ledger.
    pub program: &'a str,
    pub run: &'a RunId,
    pub world: &'a World,
}

impl CommandWriter<'_> {
    /// Writes `PROGRAM COMMAND RUN WORDS FLAGS`. A flag with an empty value is written alone.
    ///
    /// A value or a run id that starts with `-` must not be taken for a flag. Such a value is joined
    /// to its flag with `=`, and such a run id goes after `--`.
    pub fn write(&self, command: &str, flags: &[(&str, &str)], words: &[String]) -> String {
        let flags: String = flags
            .iter()
            .map(|(name, value)| match *value {
                "" => format!(" --{name}"),
                dashed if dashed.starts_with('-') => format!(" --{name}={}", shell_word(dashed)),
                value => format!(" --{name} {}", shell_word(value)),
            })
            .collect();
        let words: String = words.iter().map(|word| format!(" {}", shell_word(word))).collect();
        let program = self.program;
        let run = shell_word(self.run.as_str());
        if self.run.as_str().starts_with('-') {
            format!("{program} {command}{flags} -- {run}{words}")
        } else {
            format!("{program} {command} {run}{words}{flags}")
        }
    }

    /// Writes a command by which a person records a fact. A field with no value is left out.
    pub fn record(&self, kind: &str, fields: &[(&str, Option<&str>)]) -> String {
        let mut words = vec![kind.to_owned()];
        for (name, value) in fields {
            if let Some(value) = value {
                words.push(format!("{name}={value}"));
            }
        }
        self.write("record", &[("origin", "human")], &words)
    }

    /// Writes a command by which a person retracts an item.
    pub fn retract(&self, component: Component, id: &Name) -> String {
        let component = component.to_string();
        self.record("retract", &[("component", Some(&component)), ("id", Some(id.as_str()))])
    }

    /// Writes a command by which a person confirms `scope`, as reported up to the event `through`.
    pub fn confirm(&self, scope: &str, through: u64) -> String {
        self.write_with_world("confirm", &[("scope", scope), ("upto", &through.to_string())])
    }

    /// Writes a `resume` that fills in the recorded value for each version, and for the model, that
    /// the caller did not give. A person runs this after checking that those have not changed.
    pub fn resume_as_recorded(&self, state: &RunState) -> String {
        let mut world = self.world.clone();
        for item in state.external_dependencies.current() {
            let Dependency { resource, version, checksum, path, .. } = &item.content;
            if path.is_none()
                && let Some(recorded) = version.as_ref().or(checksum.as_ref())
            {
                world.env.entry(resource.clone()).or_insert_with(|| recorded.clone());
            }
        }
        let has_assumptions = state.model_assumptions.current().next().is_some();
        if world.model.is_none() && has_assumptions {
            world.model = state.model.as_ref().map(|item| item.content.model.clone());
        }
        CommandWriter { world: &world, ..*self }.write_with_world("resume", &[])
    }

    /// Writes a command that assesses the run again, and so must repeat the caller's `--env`,
    /// `--model` and `--tolerate-unknown`.
    fn write_with_world(&self, command: &str, flags: &[(&str, &str)]) -> String {
        let World { env, model, tolerates_unknown, .. } = self.world;
        let env: Vec<_> = env.iter().map(|(name, version)| format!("{name}={version}")).collect();
        let mut flags = flags.to_vec();
        flags.extend(env.iter().map(|assignment| ("env", assignment.as_str())));
        if let Some(model) = model {
            flags.push(("model", model.as_str()));
        }
        if *tolerates_unknown {
            flags.push(("tolerate-unknown", ""));
        }
        self.write(command, &flags, &[])
    }
}
