//! What must be done before a run goes on, and the command that does it where a person can.

use super::state::State;
use super::validation::{Check, Validity, World};
use crate::model::ids::{Name, RunId};
use crate::model::report::{Component, Dependency, Mode};
use crate::model::text::shell_word;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// In the order in which they are to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    RepairLog,
    ReconcileAction,
    AwaitAction,
    HumanReview,
    RenewApproval,
    RevalidateDependency,
    RevalidateFile,
    RevalidateModelState,
    RederiveEvidence,
    RederiveFinding,
    ReviewDecision,
    RevisePlan,
}

#[derive(Clone, Debug, Serialize)]
pub struct Repair {
    pub kind: Kind,
    pub target: String,
    pub reason: String,
    /// The least severe mode that it allows.
    pub mode: Mode,
    /// For a POSIX shell. `None` where it is the agent's work.
    pub command: Option<String>,
}

impl Repair {
    pub fn new(kind: Kind, target: impl ToString, mode: Mode, reason: impl Into<String>) -> Self {
        Self { kind, target: target.to_string(), reason: reason.into(), mode, command: None }
    }

    pub fn by(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    pub fn action(&self) -> String {
        format!("{}:{}", self.kind, self.target)
    }
}

/// Writes commands about one run.
pub struct Commands<'a> {
    /// `continuum`, and the flags that lead it to this ledger.
    pub program: &'a str,
    pub run: &'a RunId,
    pub world: &'a World,
}

impl Commands<'_> {
    /// No value of a flag can pass for another flag, and nor can the run.
    pub fn write(&self, command: &str, flags: &[(&str, &str)], words: &[String]) -> String {
        let flags = flags.iter().map(|(name, value)| match *value {
            "" => format!(" --{name}"),
            dashed if dashed.starts_with('-') => format!(" --{name}={}", shell_word(dashed)),
            value => format!(" --{name} {}", shell_word(value)),
        });
        let words = words.iter().map(|word| format!(" {}", shell_word(word)));
        let (flags, words): (String, String) = (flags.collect(), words.collect());
        let (program, run) = (self.program, shell_word(self.run.as_str()));
        match self.run.as_str().starts_with('-') {
            true => format!("{program} {command}{flags} -- {run}{words}"),
            false => format!("{program} {command} {run}{words}{flags}"),
        }
    }

    /// A person records a fact of this kind.
    pub fn record(&self, kind: &str, fields: &[(&str, Option<&str>)]) -> String {
        let fields =
            fields.iter().filter_map(|(name, value)| Some(format!("{name}={}", (*value)?)));
        self.write(
            "record",
            &[("origin", "human")],
            &Vec::from_iter([kind.into()].into_iter().chain(fields)),
        )
    }

    pub fn confirm(&self, scope: &str, through: u64) -> String {
        self.assess("confirm", &[("scope", scope), ("upto", &through.to_string())])
    }

    /// For a person who has found that what was not given is still as the run recorded it.
    fn resume_as_recorded(&self, state: &State) -> String {
        let mut world = self.world.clone();
        for Dependency { resource, version, checksum, path, .. } in
            state.external_dependencies.current().map(|it| &it.what)
        {
            if let (Some(recorded), None) = (version.as_ref().or(checksum.as_ref()), path) {
                world.env.entry(resource.clone()).or_insert_with(|| recorded.clone());
            }
        }
        let assumed =
            state.model.as_ref().filter(|_| state.model_assumptions.current().next().is_some());
        world.model = world.model.or(assumed.map(|it| it.what.model.clone()));
        Commands { world: &world, ..*self }.assess("resume", &[])
    }

    /// A command that ends in a verdict, so it is told of the world as this one was.
    fn assess(&self, command: &str, flags: &[(&str, &str)]) -> String {
        let World { env, model, tolerates_unknown, .. } = self.world;
        let env: Vec<_> = env.iter().map(|(name, version)| format!("{name}={version}")).collect();
        let world = (env.iter().map(|it| ("env", it.as_str())))
            .chain(model.iter().map(|model| ("model", model.as_str())))
            .chain(tolerates_unknown.then_some(("tolerate-unknown", "")));
        self.write(command, &Vec::from_iter(flags.iter().copied().chain(world)), &[])
    }
}

/// For a check that blocks, and not only for want of review. `locate` gives a file's whole path.
pub fn of_check(
    check: &Check,
    state: &State,
    commands: &Commands<'_>,
    locate: &dyn Fn(&Name) -> String,
) -> Repair {
    let world = commands.world;
    let new = |kind, mode| {
        let target = check.component_id.as_ref().map_or(check.name(), Name::to_string);
        Repair::new(
            kind,
            target,
            mode,
            format!("{} ({}): {}", check.name(), check.status, check.detail),
        )
    };
    let agents = |kind| new(kind, Mode::RepairAndResume);
    let Some(id) = &check.component_id else {
        let total = state.progress.finished().to_string();
        return new(Kind::HumanReview, Mode::RequestHuman)
            .by(commands.record("progress", &[("total", Some(&total))]));
    };
    let named = ("id", Some(id.as_str()));
    let retract =
        || commands.record("retract", &[("component", Some(&check.component.to_string())), named]);
    match check.component {
        Component::Approval => new(Kind::RenewApproval, Mode::RequestHuman)
            .by(commands.record("approval", &[named, ("status", Some("granted"))])),
        Component::Dependency => {
            let mode = if check.status == Validity::Unknown {
                Mode::RequestHuman
            } else {
                Mode::RepairAndResume
            };
            let declared = state.external_dependencies.get(id);
            let kind = ("kind", declared.and_then(|it| it.kind.as_deref()));
            let recorded = declared.and_then(|it| it.version.as_ref().or(it.checksum.as_ref()));
            let command =
                match (declared.and_then(|it| it.path.as_ref()), world.env.get(id), recorded) {
                    (Some(path), ..) if check.status == Validity::Conflicted => {
                        commands.record("dependency", &[named, kind, ("path", Some(&locate(path)))])
                    }
                    (None, Some(now), _) => {
                        commands.record("dependency", &[named, kind, ("version", Some(now))])
                    }
                    (None, None, Some(_)) => commands.resume_as_recorded(state),
                    _ => retract(),
                };
            new(Kind::RevalidateDependency, mode).by(command)
        }
        Component::File if check.status == Validity::Unknown => {
            agents(Kind::RevalidateFile).by(retract())
        }
        Component::File => {
            agents(Kind::RevalidateFile).by(commands.record("file", &[("path", Some(&locate(id)))]))
        }
        Component::Model => agents(Kind::RevalidateModelState).by(match &world.model {
            Some(model) => commands.record("model", &[("id", Some(model.as_str()))]),
            None => commands.resume_as_recorded(state),
        }),
        Component::Assumption => agents(Kind::RevalidateModelState),
        Component::Evidence => agents(Kind::RederiveEvidence),
        Component::Finding => agents(Kind::RederiveFinding),
        Component::Decision => agents(Kind::ReviewDecision),
        _ => agents(Kind::RevisePlan),
    }
}
