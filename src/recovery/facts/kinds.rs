//! The kinds of fact that can be recorded: each kind's name and fields, and the event that it
//! becomes.

use super::input::{FactInput, confidence, count, list_items, text_node, time};
use super::python;
use crate::config::Problem;
use crate::config::read::{Fields, canonical_name};
use crate::config::tree::Node;
use crate::model::event::Fact;
use crate::model::report::{
    Assumption, Component, Constraint, Decision, Dependency, Evidence, Model, ObservedFile,
    PlanStep, ReportedApproval, ReportedApprovalStatus, ReportedFinding, Retraction, RiskSignal,
    StepStatus, Task, TaskUpdate, WorkDone,
};
use crate::model::text::{WireName, closest};

/// One kind of fact.
pub struct FactKind {
    /// The name that `continuum record` takes, such as `evidence`.
    pub name: &'static str,
    /// An event type, in lower case, that is also accepted as the kind's name.
    pub event_type: Option<&'static str>,
    /// The fields that the kind takes. The first may be given with no name, or as `id`.
    pub fields: &'static [&'static str],
    /// A command line that records such a fact, for the help and for errors.
    pub example: &'static str,
    /// Reads the fields, and makes the event.
    make: fn(&FactInput<'_>) -> Result<Fact, Problem>,
}

const STEP_FIELDS: &[&str] = &["id", "title", "status", "depends_on", "evidence"];

pub const KINDS: &[FactKind] = &[
    FactKind {
        name: "goal",
        event_type: None,
        fields: &["goal", "constraints"],
        example: "goal 'Pay the open invoices' constraints='euros only'",
        make: task_update,
    },
    FactKind {
        name: "progress",
        event_type: Some("task_updated"),
        fields: &["completed", "total", "failed", "pending", "goal", "constraints"],
        example: "progress completed=10 total=1000 failed=0",
        make: task_update,
    },
    FactKind {
        name: "work",
        event_type: Some("work_completed"),
        fields: &["task_id", "count", "failed"],
        example: "work [TASK] count=1 failed=false",
        make: |input| {
            Ok(Fact::WorkCompleted(WorkDone {
                count: input.fields.read_or("count", 1, count)?,
                failed: input.fields.read_or("failed", false, Node::flag)?,
                task_id: input.id_node().map(Node::name).transpose()?,
            }))
        },
    },
    FactKind {
        name: "task",
        event_type: Some("work_added"),
        fields: &["task_id", "description", "prerequisite"],
        example: "task t2 description='Send the summary' prerequisite=t1",
        make: |input| {
            let description = input.text_or_empty("description")?;
            let prerequisite = input.names("prerequisite")?;
            Ok(Fact::WorkAdded(Task { task_id: input.id()?, description, prerequisite }))
        },
    },
    FactKind {
        name: "step",
        event_type: None,
        fields: STEP_FIELDS,
        example: "step s2 title=Pay status=pending depends_on=s1 evidence=d1",
        make: |input| Ok(Fact::PlanUpsert { plan_id: None, units: vec![step(input)?] }),
    },
    FactKind {
        name: "plan",
        event_type: Some("plan_upsert"),
        fields: &["plan_id", "units"],
        example: r#"plan main units='[{"id": "s1", "title": "Read"}]'"#,
        make: plan,
    },
    FactKind {
        name: "dependency",
        event_type: Some("dependency_declared"),
        fields: &["resource", "version", "checksum", "path", "kind"],
        example: "dependency invoices version=v1 kind=dataset (or checksum=SUM, or path=FILE)",
        make: dependency,
    },
    FactKind {
        name: "file",
        event_type: Some("file_observed"),
        fields: &["path", "tool"],
        example: "file report.md tool=Write",
        make: |input| {
            Ok(Fact::FileObserved(ObservedFile {
                path: input.id()?,
                sha256: None,
                tool: input.text("tool")?,
            }))
        },
    },
    FactKind {
        name: "evidence",
        event_type: Some("evidence_added"),
        fields: &["evidence_id", "summary", "source", "checksum"],
        example: "evidence e1 summary='Invoice 7 is unpaid' source=invoices checksum=SUM",
        make: |input| {
            let source =
                input.fields.get("source").filter(|node| !node.text().is_ok_and(str::is_empty));
            Ok(Fact::EvidenceAdded(Evidence {
                evidence_id: input.id()?,
                summary: input.text_or_empty("summary")?,
                source: source.map(Node::name).transpose()?,
                checksum: input.text("checksum")?,
            }))
        },
    },
    FactKind {
        name: "finding",
        event_type: Some("finding_added"),
        fields: &["finding_id", "claim", "evidence", "confidence"],
        example: "finding f1 claim='We owe 10' evidence=e1,e2 confidence=0.9",
        make: |input| {
            Ok(Fact::FindingAdded(ReportedFinding {
                finding_id: input.id()?,
                claim: input.text_or_empty("claim")?,
                evidence: input.names("evidence")?,
                confidence: input.fields.optional("confidence", confidence)?,
            }))
        },
    },
    FactKind {
        name: "decision",
        event_type: Some("decision_created"),
        fields: &["decision_id", "decision", "reason", "evidence"],
        example: "decision d1 decision='Pay it' reason='It is due' evidence=f1",
        make: |input| {
            Ok(Fact::DecisionCreated(Decision {
                decision_id: input.id()?,
                decision: input.text_or_empty("decision")?,
                reason: input.text_or_empty("reason")?,
                evidence: input.names("evidence")?,
            }))
        },
    },
    FactKind {
        name: "approval",
        event_type: Some("approval_recorded"),
        fields: &["approval_id", "status", "subject", "granted_by", "expires_at", "reason"],
        example: "approval a1 status=granted subject=Payouts granted_by=NAME expires_at=TIME",
        make: |input| {
            Ok(Fact::ApprovalRecorded(ReportedApproval {
                approval_id: input.id()?,
                status: match python::approval_status(input.kind_name) {
                    Some(status) => status,
                    None => input.fields.read_or(
                        "status",
                        ReportedApprovalStatus::Pending,
                        Node::choice,
                    )?,
                },
                subject: input.text("subject")?,
                granted_by: input.text("granted_by")?,
                expires_at: input.fields.optional("expires_at", time)?,
                reason: input.text("reason")?,
            }))
        },
    },
    FactKind {
        name: "model",
        event_type: Some("model_changed"),
        fields: &["model", "provider", "fingerprint"],
        example: "model NAME provider=NAME fingerprint=SUM",
        make: |input| {
            let provider = input.text("provider")?;
            let fingerprint = input.text("fingerprint")?;
            Ok(Fact::ModelChanged(Model { model: input.id()?, provider, fingerprint }))
        },
    },
    FactKind {
        name: "assumption",
        event_type: Some("model_assumption_recorded"),
        fields: &["item_id", "description"],
        example: "assumption m1 description='It answers in JSON'",
        make: |input| {
            Ok(Fact::ModelAssumptionRecorded(Assumption {
                item_id: input.id()?,
                description: input.text_or_empty("description")?,
            }))
        },
    },
    FactKind {
        name: "constraint",
        event_type: Some("constraint_pinned"),
        fields: &["constraint_id", "sha256"],
        example: "constraint c1 sha256=SUM",
        make: |input| {
            let sha256 = input.text("sha256")?.ok_or_else(|| input.missing("sha256"))?;
            Ok(Fact::ConstraintPinned(Constraint { constraint_id: input.id()?, sha256 }))
        },
    },
    FactKind {
        name: "retract",
        event_type: Some("report_retracted"),
        fields: &["id", "component", "reason", "finding_id", "decision_id", "constraint_id"],
        example: "retract finding:f1 reason='It was paid'",
        make: retraction,
    },
    FactKind {
        name: "risk",
        event_type: Some("risk_observed"),
        fields: &["trigger", "detail"],
        example: "risk loop detail='The same call 40 times'",
        make: |input| {
            let trigger = text_node(&canonical_name(input.id()?.as_str())).name()?;
            Ok(Fact::RiskObserved(RiskSignal { trigger, detail: input.text("detail")? }))
        },
    },
    FactKind {
        name: "heartbeat",
        event_type: None,
        fields: &[],
        example: "heartbeat",
        make: |_| Ok(Fact::Heartbeat {}),
    },
];

/// Returns an example of each kind, one to a line, for the help.
pub fn usage() -> String {
    KINDS.iter().map(|kind| format!("  {}\n", kind.example)).collect()
}

impl FactKind {
    /// Reads a table of fields as a fact of this kind. `written_name` is the name by which the kind
    /// was given, and `is_strict` is [`FactInput::is_strict`].
    pub(super) fn read(
        &self,
        written_name: &str,
        node: &Node,
        is_strict: bool,
    ) -> Result<Fact, Problem> {
        let fields = Fields::of(node, self.name)?;
        let is_unknown = |name: &&str| !self.fields.contains(name) && *name != "id";
        if is_strict && let Some(unknown) = fields.iter().map(|(name, _)| name).find(is_unknown) {
            let cause = format!("`{}` has no field `{unknown}`", self.name);
            let fix = match closest(unknown, self.fields.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("write it like: {}", self.example),
            };
            return Err(Problem::new(0, cause, fix));
        }
        (self.make)(&FactInput {
            fields,
            kind_name: &canonical_name(written_name),
            id_field: self.fields.first().copied().unwrap_or_default(),
            example: self.example,
            is_strict,
        })
    }
}

/// Reads a `goal` or a `progress`, which must set at least one field.
fn task_update(input: &FactInput<'_>) -> Result<Fact, Problem> {
    let constraints =
        |node: &Node| list_items(node)?.iter().map(|item| input.prose(item)).collect();
    let update = TaskUpdate {
        goal: input.text("goal")?,
        constraints: input.fields.optional("constraints", constraints)?,
        total: input.fields.optional("total", count)?,
        completed: input.fields.optional("completed", count)?,
        failed: input.fields.optional("failed", count)?,
        pending: input.fields.optional("pending", count)?,
    };
    if input.is_strict && update == TaskUpdate::default() {
        return Err(input.missing(input.id_field));
    }
    Ok(Fact::TaskUpdated(update))
}

fn dependency(input: &FactInput<'_>) -> Result<Fact, Problem> {
    let version = input.text("version")?;
    let checksum = input.text("checksum")?;
    // An imported dependency is never tied to a file here, since its checksum was not measured here.
    let path = input.fields.optional("path", Node::name)?.filter(|_| input.is_strict);
    if input.is_strict && version.is_none() && checksum.is_none() && path.is_none() {
        return Err(input.missing("version"));
    }
    let resource = input.id()?;
    let kind = input.text("kind")?;
    Ok(Fact::DependencyDeclared(Dependency { resource, kind, version, checksum, path }))
}

fn plan(input: &FactInput<'_>) -> Result<Fact, Problem> {
    let nodes = list_items(input.fields.get("units").ok_or_else(|| input.missing("units"))?)?;
    let plan_id = input.id_node().map(Node::name).transpose()?;
    let mut units = Vec::new();
    for node in nodes {
        let fields = Fields::of(node, "a step")?;
        let fields = if input.is_strict { fields.only(STEP_FIELDS)? } else { fields };
        units.push(step(&FactInput { fields, id_field: "id", ..*input })?);
    }
    Ok(Fact::PlanUpsert { plan_id, units })
}

fn step(input: &FactInput<'_>) -> Result<PlanStep, Problem> {
    Ok(PlanStep {
        id: input.id()?,
        title: input.text_or_empty("title")?,
        status: input.fields.read_or("status", StepStatus::Pending, Node::choice)?,
        depends_on: input.names("depends_on")?,
        evidence: input.names("evidence")?,
    })
}

fn retraction(input: &FactInput<'_>) -> Result<Fact, Problem> {
    let (component, id) = retraction_target(input)?;
    Ok(Fact::ReportRetracted(Retraction {
        component: component_named(component)?,
        id: text_node(id).name()?,
        reason: input.text("reason")?,
    }))
}

/// Returns the component and id to retract, from `finding:f1` or from `f1 component=finding`.
fn retraction_target<'a>(input: &'a FactInput<'_>) -> Result<(&'a str, &'a str), Problem> {
    if let Some((component, id)) = python::retracted(input) {
        return Ok((component, id.text()?));
    }
    let id = input.id_node().ok_or_else(|| input.missing("id"))?.text()?;
    if let Some(component) = input.fields.get("component") {
        return Ok((component.text()?, id));
    }
    id.split_once(':').ok_or_else(|| {
        let cause = format!("`{id}` does not say what kind of fact it is");
        Problem::new(0, cause, format!("write it like finding:{id}"))
    })
}

/// Finds a component by its own name, or by the name of the kind of fact that records it.
fn component_named(name: &str) -> Result<Component, Problem> {
    match canonical_name(name).as_str() {
        "dependency" => Ok(Component::Dependency),
        "step" => Ok(Component::Plan),
        "task" => Ok(Component::PendingWork),
        "assumption" => Ok(Component::Assumption),
        other => Component::from_wire_name(other).map_err(|fix| {
            Problem::new(0, format!("`{name}` is no part of a run's state"), fix.to_string())
        }),
    }
}
