//! Reads a plan file, and reports every fault in it at once.
//!
//! [`step`] reads and checks one step, and [`order`] checks how the steps fit together.

mod order;
pub(super) mod settings;
mod step;

use std::collections::BTreeSet;

use serde_json::Value;

use self::step::{ReadStep, STEP};
use super::fields::Shape::{List, Table, Text};
use super::fields::{TableSpec, field};
use super::read::Fields;
use super::tree::{self, Format, Node};
use super::{Compiled, Diagnostic, LineIndex, Problem};
use crate::model::ids::Capability;
use crate::model::plan::{MAX_STEPS, Plan};
use crate::model::report::MAX_PROSE_BYTES;
use crate::policy::Policy;

pub const MAX_PLAN_BYTES: usize = 1024 * 1024;
const MAX_FAULTS: usize = 1000;
/// Looking for a repeated field takes time with the square of a table's size.
const MAX_FIELDS: usize = 64;

const PLAN: TableSpec = TableSpec {
    noun: "a plan",
    groups: &[&[
        field("goal", Text, "What the run is to achieve"),
        field("steps", List(&Table(&STEP)), "The steps, in any order"),
        field("$schema", Text, "Where editors find this schema; it is no part of the plan"),
    ]],
    required: &["goal", "steps"],
};

/// What a plan is checked against.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub policy: &'a Policy,
    /// The capabilities of the plan's run, if the run is known.
    pub granted: Option<&'a BTreeSet<Capability>>,
}

/// Returns what `continuum plan schema` prints.
pub fn schema() -> Value {
    super::schema::of_file("A plan for continuum", &PLAN)
}

/// Reads a plan, or returns its faults in the order of their lines. `file_name` is used only in messages.
pub fn compile(
    file_name: &str,
    bytes: &[u8],
    format: Format,
    context: PlanContext<'_>,
) -> Result<Compiled<Plan>, Vec<Diagnostic>> {
    let (text, undecodable_at) = tree::decode(bytes);
    let mut faults = Faults::default();
    if let Some(at) = undecodable_at {
        faults.add(Problem::new(at, "this is not UTF-8", "save the file as UTF-8"));
    }
    let mut warnings = Vec::new();
    let root = faults.keep(tree::parse(&text, format));
    let plan = root.and_then(|root| read(&root, context, &mut faults, &mut warnings));

    let lines = LineIndex::of(&text);
    let diagnose = |mut problems: Vec<Problem>| {
        problems.sort_by_key(|problem| problem.at);
        let shown = problems.into_iter().take(MAX_FAULTS);
        shown.map(|problem| Diagnostic::new(file_name, &text, &lines, problem)).collect()
    };
    match plan.filter(|_| faults.0.is_empty()) {
        Some(value) => Ok(Compiled { value, warnings: diagnose(warnings) }),
        None => Err(diagnose(faults.0)),
    }
}

fn read(
    root: &Node,
    context: PlanContext<'_>,
    faults: &mut Faults,
    warnings: &mut Vec<Problem>,
) -> Option<Plan> {
    let fields = faults.fields(root, &PLAN)?;
    let goal = faults.keep(fields.required("goal", "Release version 1.2").and_then(prose));
    let nodes = fields.get("steps").map_or(&[][..], Node::items);
    if nodes.is_empty() {
        faults.add(root.problem("a plan needs `steps`", "start each one with [[steps]]"));
    }
    if let Some(surplus) = nodes.get(MAX_STEPS) {
        let cause = format!("the plan has {} steps, and can have {MAX_STEPS}", nodes.len());
        faults.add(surplus.problem(cause, "let one step make many effects, with `max`"));
    }
    let read_step = |node| step::read(node, context, faults);
    let steps: Vec<ReadStep> = nodes.iter().take(2 * MAX_STEPS).filter_map(read_step).collect();
    let steps = order::sort(steps, faults);
    let places: Vec<usize> = steps.iter().map(|read| read.at).collect();
    let plan = Plan { goal: goal?, steps: steps.into_iter().map(|read| read.step).collect() };
    warnings.extend(order::unchecked_publishing(&plan, &places, context.policy));
    Some(plan)
}

fn prose(node: &Node) -> Result<String, Problem> {
    let text = node.text()?;
    if text.is_empty() || text.len() > MAX_PROSE_BYTES {
        let cause = format!("this must be text of 1 to {MAX_PROSE_BYTES} bytes");
        return Err(node.problem(cause, "write a sentence"));
    }
    Ok(text.into())
}

/// The faults found so far. Reading goes on after each, so that the next can be found too.
#[derive(Default)]
struct Faults(Vec<Problem>);

impl Faults {
    fn add(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    /// Adds a fault of the step that is called `step`.
    fn add_in(&mut self, step: impl std::fmt::Display, mut problem: Problem) {
        problem.mistake.cause = format!("in the step '{step}', {}", problem.mistake.cause);
        self.add(problem);
    }

    /// Returns the value, or notes why there is none.
    fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.add(problem)).ok()
    }

    /// Reads a table, and notes each field that `spec` does not declare.
    fn fields<'a>(&mut self, node: &'a Node, spec: &TableSpec) -> Option<Fields<'a>> {
        if self.keep(node.entries(spec.noun))?.len() > MAX_FIELDS {
            self.add(node.problem(
                format!("{} has too many fields", spec.noun),
                "see `continuum plan schema`",
            ));
            return None;
        }
        let fields = self.keep(Fields::of(node, spec.noun))?;
        self.0.extend(fields.unknown(&spec.names()));
        Some(fields)
    }

    /// Reads a field. Returns `None` if it is absent or faulty.
    fn optional<T>(
        &mut self,
        fields: &Fields<'_>,
        name: &str,
        read: impl FnOnce(&Node) -> Result<T, Problem>,
    ) -> Option<T> {
        self.keep(read(fields.get(name)?))
    }
}
