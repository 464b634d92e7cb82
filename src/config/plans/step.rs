//! Declares and reads one step of a plan, and checks it against the config and the run.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::{Faults, PlanContext, prose, settings};
use crate::config::Problem;
use crate::config::fields::Shape::{Choice, Either, Flag, List, Number, Table, Text};
use crate::config::fields::{TEXTS, TableSpec, field, names_of};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::model::approval::Risk;
use crate::model::ids::{ActionType, BadId, Capability, Name, Role, StepId};
use crate::model::mistake::Mistake;
use crate::model::plan::{
    Acceptance, CommandWords, MAX_PREFIX_BYTES, Observation, Step, StepEffect,
};
use crate::model::text::{closest, normalise};
use crate::policy::Policy;

const MAX_REPAIRS: usize = 2;
const MAX_EFFECTS: usize = 16;
const MAX_COUNT: usize = 1_000_000;
const MAX_FILES: usize = 64;

pub const STEP: TableSpec = TableSpec {
    noun: "a step",
    groups: &[&[
        field("id", Text, "The step's name, of letters, digits and _ - ."),
        field("title", Text, "What the step is for"),
        field("needs", TEXTS, "The steps that must have passed first"),
        field("effects", List(&Table(&EFFECT)), "The effects that the step makes"),
        field("accept", Table(&ACCEPT), "What decides whether the step's work is good"),
        field("files", TEXTS, "The files and folders that the acceptance is about; all by default"),
        field("repairs", Number, "How many times the acceptance may fail and be tried again"),
        field("risk", Choice(names_of::<Risk>), "The least risk of the step"),
        field("capabilities", TEXTS, "What the run must have been granted"),
        field(
            "observation",
            Either(&[Text, Table(&OBSERVATION)]),
            "Evidence that the step rests on",
        ),
    ]],
    required: &["id"],
};

const EFFECT: TableSpec = TableSpec {
    noun: "an effect",
    groups: &[&[
        field("action_type", Text, "The type of a route, of a gated tool or of the agent's claims"),
        field("key_prefix", Text, "A key, or the start of keys up to a : or a /"),
        field("count", Number, "Exactly how many effects the step makes; 1 by default"),
        field("min", Number, "In place of `count`: how many the step needs in order to pass"),
        field("max", Number, "In place of `count`: how many the step may make"),
        field(
            "by_agent",
            Flag,
            "Whether the agent performs the effect itself, so no rule names it",
        ),
    ]],
    required: &["action_type"],
};

const ACCEPT: TableSpec = TableSpec {
    noun: "`accept`",
    groups: &[&[
        field("command", TEXTS, "A command that must exit with 0"),
        field("review", Text, "The role of the operator who must accept the step"),
    ]],
    required: &[],
};

const OBSERVATION: TableSpec = TableSpec {
    noun: "`observation`",
    groups: &[&[
        field("id", Text, "The id of the evidence that the agent records"),
        field(
            "checks",
            List(&TEXTS),
            "Up to two commands, each of which confirms it by exiting with 0",
        ),
    ]],
    required: &["id"],
};

/// A step without its faulty fields, and where its parts are in the file.
pub struct ReadStep {
    pub step: Step,
    pub at: usize,
    pub needs_at: usize,
}

/// Returns `None` if the step has no usable id.
pub fn read(node: &Node, context: PlanContext<'_>, all_faults: &mut Faults) -> Option<ReadStep> {
    let mut reader = StepReader { context, faults: Faults::default() };
    let read = reader.step(node);
    for problem in reader.faults.0 {
        match &read {
            Some(read) => all_faults.add_in(&read.step.id, problem),
            None => all_faults.add(problem),
        }
    }
    read
}

struct StepReader<'a> {
    context: PlanContext<'a>,
    faults: Faults,
}

impl StepReader<'_> {
    fn step(&mut self, node: &Node) -> Option<ReadStep> {
        let fields = self.faults.fields(node, &STEP)?;
        let effect_nodes = fields.get("effects").map_or(&[][..], Node::items);
        if let Some(surplus) = effect_nodes.get(MAX_EFFECTS) {
            let cause = format!("there are more than {MAX_EFFECTS} kinds of effect");
            self.faults.add(surplus.problem(cause, "split the step, or use shorter prefixes"));
        }
        let mut effects: Vec<StepEffect> = Vec::new();
        for node in effect_nodes.iter().take(MAX_EFFECTS) {
            let Some(effect) = self.effect(node) else { continue };
            if effects.iter().any(|other| other.to_string() == effect.to_string()) {
                self.faults
                    .add(node.problem(format!("{effect} is listed twice"), "give it a `count`"));
            }
            effects.push(effect);
        }
        let accept = fields.get("accept").and_then(|node| self.acceptance(node));
        let observation = fields.get("observation").and_then(|node| self.observation(node));
        let capabilities = fields.get("capabilities").and_then(|node| self.capabilities(node));

        let faults = &mut self.faults;
        if let (Some(node), None) = (fields.get("files"), fields.get("accept")) {
            faults
                .add(node.problem("there are `files` but no `accept`", "add it, or remove these"));
        }
        let title = faults.optional(&fields, "title", prose);
        let needs = faults.optional(&fields, "needs", |node| node.words(step_id));
        let files = faults.optional(&fields, "files", files);
        let repairs = faults.optional(&fields, "repairs", repairs);
        let risk = faults.optional(&fields, "risk", Node::choice);
        let id_node = faults.keep(fields.required("id", "test"))?;
        let step = Step {
            id: faults.keep(id_node.parse_with(step_id))?,
            title,
            needs: needs.into_iter().flatten().collect(),
            effects,
            accept,
            files,
            repairs: repairs.unwrap_or(0),
            risk: risk.unwrap_or(Risk::Low),
            capabilities: capabilities.unwrap_or_default(),
            observation,
        };
        let needs_at = fields.get("needs").unwrap_or(id_node).at;
        Some(ReadStep { step, at: id_node.at, needs_at })
    }

    fn effect(&mut self, node: &Node) -> Option<StepEffect> {
        let fields = self.faults.fields(node, &EFFECT)?;
        let key_prefix =
            self.faults.optional(&fields, "key_prefix", key_prefix).unwrap_or_default();
        let by_agent = self.faults.optional(&fields, "by_agent", Node::flag).unwrap_or(false);
        let counts = self.faults.keep(counts(&fields));
        let type_node = self.faults.keep(fields.required("action_type", "charge"))?;
        let action_type: ActionType = self.faults.keep(type_node.name())?;
        if !by_agent && let Some(mistake) = unknown_type(&action_type, self.context.policy) {
            self.faults.add(Problem { at: type_node.at, mistake });
        }
        // The run needs all the capabilities of one of the type's routes.
        let routes = self.context.policy.routes_of(&action_type);
        let lacking: Option<Vec<_>> = routes
            .map(|route| route.egress.capabilities.iter().find(|needed| self.lacks(needed)))
            .collect();
        if let Some(capability) = lacking.and_then(|lacking| lacking.first().copied()) {
            self.faults.add(lacks_capability(type_node, capability));
        }
        let (min, max) = counts?;
        Some(StepEffect { action_type, key_prefix, min, max, by_agent })
    }

    fn lacks(&self, capability: &Capability) -> bool {
        self.context.granted.is_some_and(|granted| !granted.contains(capability))
    }

    fn capabilities(&mut self, node: &Node) -> Option<BTreeSet<Capability>> {
        let read = |word: &str| Capability::read(word).map_err(bad_name);
        let capabilities: BTreeSet<_> = self.faults.keep(node.words(read))?.into_iter().collect();
        for capability in &capabilities {
            if self.lacks(capability) {
                self.faults.add(lacks_capability(node, capability));
            }
        }
        Some(capabilities)
    }

    fn acceptance(&mut self, node: &Node) -> Option<Acceptance> {
        let fields = self.faults.fields(node, &ACCEPT)?;
        match (fields.get("command"), fields.get("review")) {
            (Some(command), None) => self.command(command).map(Acceptance::Command),
            (None, Some(review)) => {
                let role: Role = self.faults.keep(review.name())?;
                if !self.context.policy.can_fill(std::slice::from_ref(&role)) {
                    let cause = format!("no operator has the role {role}");
                    self.faults
                        .add(review.problem(cause, "give it to one, under [operators.NAME]"));
                }
                Some(Acceptance::Review(role))
            }
            _ => {
                self.faults.add(
                    node.problem("`accept` needs a `command` or a `review`", "give one of the two"),
                );
                None
            }
        }
    }

    fn command(&mut self, node: &Node) -> Option<CommandWords> {
        let words = self.faults.keep(settings::command(node))?;
        if !self.context.policy.plans.allows(&words) {
            self.faults.add(node.problem(
                format!("the command `{}` is not allowed", words.join(" ")),
                "add it to `commands`, under [plans] in the config",
            ));
        }
        Some(words)
    }

    fn observation(&mut self, node: &Node) -> Option<Observation> {
        if !node.is_table() {
            return Some(Observation { id: self.faults.keep(node.name())?, checks: Vec::new() });
        }
        let fields = self.faults.fields(node, &OBSERVATION)?;
        let nodes = fields.get("checks").map_or(&[][..], Node::items);
        let checks: Vec<_> = nodes.iter().take(2).filter_map(|node| self.command(node)).collect();
        if nodes.len() > 2 || matches!(&checks[..], [first, second] if first == second) {
            self.faults.add(node.problem(
                "an observation has at most two checks, which must differ",
                "name two commands that find it out in independent ways",
            ));
        }
        let id = self.faults.keep(fields.required("id", "balance").and_then(Node::name))?;
        Some(Observation { id, checks })
    }
}

fn bad_name(why: BadId) -> Mistake {
    Mistake::new(why.to_string(), "choose a short, plain name")
}

fn step_id(text: &str) -> Result<StepId, Mistake> {
    StepId::read(text).map_err(bad_name)
}

fn lacks_capability(node: &Node, capability: &Capability) -> Problem {
    node.problem(
        format!("the capability {capability} is needed, and the run lacks it"),
        format!("start a run with --capability {capability}"),
    )
}

fn unknown_type(action_type: &ActionType, policy: &Policy) -> Option<Mistake> {
    let gated = policy.gates.values().map(|gate| &gate.action_type);
    let known = policy.types.keys().chain(gated);
    if known.clone().any(|other| other == action_type) {
        return None;
    }
    let fix = match closest(action_type.as_str(), known.map(ActionType::as_str)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "add a route for it, or by_agent = true if the agent performs it itself".into(),
    };
    Some(Mistake::new(format!("no rule has the action type '{action_type}'"), fix))
}

fn key_prefix(node: &Node) -> Result<String, Problem> {
    let prefix = normalise(node.text()?);
    if prefix.len() > MAX_PREFIX_BYTES || prefix.contains(char::is_control) {
        let cause =
            format!("a prefix is up to {MAX_PREFIX_BYTES} bytes, with no control character");
        return Err(node.problem(cause, "write the start of the key"));
    }
    if prefix.ends_with('*') {
        return Err(node.problem("a prefix is not a pattern", "leave out the *"));
    }
    Ok(prefix)
}

/// Returns the least and the most effects.
fn counts(fields: &Fields<'_>) -> Result<(u32, u32), Problem> {
    let read = |name, least| {
        let count = fields.optional(name, |node| node.count(least, MAX_COUNT))?;
        Ok::<_, Problem>(count.and_then(|count| u32::try_from(count).ok()))
    };
    let fault = |cause| Problem::new(fields.at, cause, "write count = 2, or min = 0 and max = 2");
    match (read("count", 1)?, read("min", 0)?, read("max", 1)?) {
        (count, None, None) => Ok((count.unwrap_or(1), count.unwrap_or(1))),
        (Some(_), ..) => Err(fault("`count` cannot be given with `min` or `max`")),
        (None, Some(_), None) => Err(fault("there is a `min` but no `max`")),
        (None, min, Some(max)) if min.unwrap_or(1) <= max => Ok((min.unwrap_or(1), max)),
        (None, _, Some(_)) => Err(fault("`min` is above `max`")),
    }
}

fn repairs(node: &Node) -> Result<u32, Problem> {
    let count = node.count(0, MAX_REPAIRS).map_err(|_| {
        let cause = format!("`repairs` must be from 0 to {MAX_REPAIRS}");
        node.problem(cause, "lower it; after the last repair, a person can allow more")
    })?;
    Ok(u32::try_from(count).unwrap_or(0))
}

fn files(node: &Node) -> Result<BTreeSet<Name>, Problem> {
    if node.items().len() > MAX_FILES {
        return Err(
            node.problem(format!("there are more than {MAX_FILES} `files`"), "name their folders")
        );
    }
    let read = |node: &Node| {
        let text = node.text()?;
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if text.contains('*') || !Path::new(text).components().all(is_inside) {
            let cause = "this is not a file or a folder inside the project";
            return Err(node.problem(cause, "write a relative path, with no `..` and no *"));
        }
        node.name()
    };
    node.items().iter().map(read).collect()
}
