//! Each kind of fact: its names, its fields, and the event that it makes.

use super::given::{Given, Reading, count, listed, share, time};
use crate::config::Problem;
use crate::config::read::{Fields, canonical_name};
use crate::config::tree::{Node, NodeValue};
use crate::model::event::Fact;
use crate::model::report::{
    Approval, ApprovalStatus, Assumption, Component, Constraint, Decision, Dependency, Evidence,
    Finding, Model, ObservedFile, PlanStep, Retraction, Signal, StepStatus, Task, TaskUpdate,
    WorkDone,
};
use crate::model::text::{WireName, closest};

pub struct Kind {
    pub word: &'static str,
    /// Its names in the log, here and in the Python CONTINUUM.
    pub events: &'static [&'static str],
    /// The first may be given with no name, or as `id`.
    pub fields: &'static [&'static str],
    pub example: &'static str,
    make: fn(&Given<'_>) -> Reading<Fact>,
}

const STEP_FIELDS: &[&str] = &["id", "title", "status", "depends_on", "evidence"];

pub const KINDS: &[Kind] = &[
    Kind {
        word: "goal",
        events: &[],
        fields: &["goal", "constraints"],
        example: "goal 'Pay the open invoices' constraints='euros only'",
        make: task_update,
    },
    Kind {
        word: "progress",
        events: &["task_updated"],
        fields: &["completed", "total", "failed", "pending", "goal", "constraints"],
        example: "progress completed=10 total=1000 failed=0",
        make: task_update,
    },
    Kind {
        word: "work",
        events: &["work_completed"],
        fields: &["task_id", "count", "failed"],
        example: "work [TASK] count=1 failed=false",
        make: |it| {
            Ok(Fact::WorkCompleted(WorkDone {
                count: it.fields.read_or("count", 1, count)?,
                failed: it.fields.read_or("failed", false, Node::flag)?,
                task_id: it.first().map(Node::name).transpose()?,
            }))
        },
    },
    Kind {
        word: "task",
        events: &["work_added"],
        fields: &["task_id", "description", "prerequisite"],
        example: "task t2 description='Send the summary' prerequisite=t1",
        make: |it| {
            let (description, prerequisite) = (it.words("description")?, it.names("prerequisite")?);
            Ok(Fact::WorkAdded(Task { task_id: it.id()?, description, prerequisite }))
        },
    },
    Kind {
        word: "step",
        events: &[],
        fields: STEP_FIELDS,
        example: "step s2 title=Pay status=pending depends_on=s1 evidence=d1",
        make: |it| Ok(Fact::PlanUpsert { plan_id: None, units: vec![step(it)?] }),
    },
    Kind {
        word: "plan",
        events: &["plan_upsert"],
        fields: &["plan_id", "units"],
        example: r#"plan main units='[{"id": "s1", "title": "Read"}]'"#,
        make: |it| {
            let units = listed(it.fields.get("units").ok_or_else(|| it.lacks("units"))?)?
                .iter()
                .map(|unit| {
                    let fields = Fields::of(unit, "a step")?;
                    let fields = if it.is_strict { fields.only(STEP_FIELDS)? } else { fields };
                    step(&Given { fields, first: "id", ..*it })
                });
            let plan_id = it.first().map(Node::name).transpose()?;
            Ok(Fact::PlanUpsert { plan_id, units: units.collect::<Reading<_>>()? })
        },
    },
    Kind {
        word: "dependency",
        events: &["dependency_declared"],
        fields: &["resource", "version", "checksum", "path", "kind"],
        example: "dependency invoices version=v1 kind=dataset (or checksum=SUM, or path=FILE)",
        make: |it| {
            let (version, checksum) = (it.text("version")?, it.text("checksum")?);
            let path = it.fields.optional("path", Node::name)?.filter(|_| it.is_strict);
            if it.is_strict && version.is_none() && checksum.is_none() && path.is_none() {
                return Err(it.lacks("version"));
            }
            Ok(Fact::DependencyDeclared(Dependency {
                resource: it.id()?,
                kind: it.text("kind")?,
                version,
                checksum,
                path,
            }))
        },
    },
    Kind {
        word: "file",
        events: &["file_observed"],
        fields: &["path", "tool"],
        example: "file report.md tool=Write",
        make: |it| {
            Ok(Fact::FileObserved(ObservedFile {
                path: it.id()?,
                sha256: None,
                tool: it.text("tool")?,
            }))
        },
    },
    Kind {
        word: "evidence",
        events: &["evidence_added"],
        fields: &["evidence_id", "summary", "source", "checksum"],
        example: "evidence e1 summary='Invoice 7 is unpaid' source=invoices checksum=SUM",
        make: |it| {
            let source =
                it.fields.get("source").filter(|node| !node.text().is_ok_and(str::is_empty));
            Ok(Fact::EvidenceAdded(Evidence {
                evidence_id: it.id()?,
                summary: it.words("summary")?,
                source: source.map(Node::name).transpose()?,
                checksum: it.text("checksum")?,
            }))
        },
    },
    Kind {
        word: "finding",
        events: &["finding_added"],
        fields: &["finding_id", "claim", "evidence", "confidence"],
        example: "finding f1 claim='We owe 10' evidence=e1,e2 confidence=0.9",
        make: |it| {
            Ok(Fact::FindingAdded(Finding {
                finding_id: it.id()?,
                claim: it.words("claim")?,
                evidence: it.names("evidence")?,
                confidence: it.fields.optional("confidence", share)?,
            }))
        },
    },
    Kind {
        word: "decision",
        events: &["decision_created"],
        fields: &["decision_id", "decision", "reason", "evidence"],
        example: "decision d1 decision='Pay it' reason='It is due' evidence=f1",
        make: |it| {
            Ok(Fact::DecisionCreated(Decision {
                decision_id: it.id()?,
                decision: it.words("decision")?,
                reason: it.words("reason")?,
                evidence: it.names("evidence")?,
            }))
        },
    },
    Kind {
        word: "approval",
        events: &[
            "approval_recorded",
            "approval_requested",
            "approval_granted",
            "approval_revoked",
        ],
        fields: &["approval_id", "status", "subject", "granted_by", "expires_at", "reason"],
        example: "approval a1 status=granted subject=Payouts granted_by=NAME expires_at=TIME",
        make: |it| {
            let implied = it
                .word
                .strip_prefix("approval_")
                .and_then(|word| ApprovalStatus::from_wire_name(word).ok());
            let implied =
                implied.or((it.word == "approval_requested").then_some(ApprovalStatus::Pending));
            Ok(Fact::ApprovalRecorded(Approval {
                approval_id: it.id()?,
                status: implied.map_or_else(
                    || it.fields.read_or("status", ApprovalStatus::Pending, Node::choice),
                    Ok,
                )?,
                subject: it.text("subject")?,
                granted_by: it.text("granted_by")?,
                expires_at: it.fields.optional("expires_at", time)?,
                reason: it.text("reason")?,
            }))
        },
    },
    Kind {
        word: "model",
        events: &["model_changed"],
        fields: &["model", "provider", "fingerprint"],
        example: "model NAME provider=NAME fingerprint=SUM",
        make: |it| {
            let (provider, fingerprint) = (it.text("provider")?, it.text("fingerprint")?);
            Ok(Fact::ModelChanged(Model { model: it.id()?, provider, fingerprint }))
        },
    },
    Kind {
        word: "assumption",
        events: &["model_assumption_recorded"],
        fields: &["item_id", "description"],
        example: "assumption m1 description='It answers in JSON'",
        make: |it| {
            Ok(Fact::ModelAssumptionRecorded(Assumption {
                item_id: it.id()?,
                description: it.words("description")?,
            }))
        },
    },
    Kind {
        word: "constraint",
        events: &["constraint_pinned"],
        fields: &["constraint_id", "sha256"],
        example: "constraint c1 sha256=SUM",
        make: |it| {
            let sha256 = it.text("sha256")?.ok_or_else(|| it.lacks("sha256"))?;
            Ok(Fact::ConstraintPinned(Constraint { constraint_id: it.id()?, sha256 }))
        },
    },
    Kind {
        word: "retract",
        events: &[
            "report_retracted",
            "finding_invalidated",
            "decision_invalidated",
            "constraint_retracted",
        ],
        fields: &["id", "component", "reason", "finding_id", "decision_id", "constraint_id"],
        example: "retract finding:f1 reason='It was paid'",
        make: retraction,
    },
    Kind {
        word: "risk",
        events: &["risk_observed"],
        fields: &["trigger", "detail"],
        example: "risk loop detail='The same call 40 times'",
        make: |it| {
            let trigger =
                Node { at: 0, value: NodeValue::Text(canonical_name(it.id()?.as_str())) }.name()?;
            Ok(Fact::RiskObserved(Signal { trigger, detail: it.text("detail")? }))
        },
    },
    Kind {
        word: "heartbeat",
        events: &[],
        fields: &[],
        example: "heartbeat",
        make: |_| Ok(Fact::Heartbeat {}),
    },
];

/// An example of each kind, one to a line.
pub fn usage() -> String {
    KINDS.iter().map(|kind| format!("  {}\n", kind.example)).collect()
}

impl Kind {
    pub(super) fn read(&self, word: &str, node: &Node, is_strict: bool) -> Reading<Fact> {
        let fields = Fields::of(node, self.word)?;
        let first = self.fields.first().copied().unwrap_or_default();
        if let Some((stranger, _)) = fields
            .iter()
            .find(|(name, _)| is_strict && !self.fields.contains(name) && *name != "id")
        {
            let cause = format!("`{}` has no field `{stranger}`", self.word);
            let fix = match closest(stranger, self.fields.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("write it like: {}", self.example),
            };
            return Err(Problem::new(0, cause, fix));
        }
        (self.make)(&Given {
            fields,
            word: &canonical_name(word),
            first,
            example: self.example,
            is_strict,
        })
    }
}

fn task_update(it: &Given<'_>) -> Reading<Fact> {
    let constraints = |node: &Node| listed(node)?.iter().map(|item| it.prose(item)).collect();
    let update = TaskUpdate {
        goal: it.text("goal")?,
        constraints: it.fields.optional("constraints", constraints)?,
        total: it.fields.optional("total", count)?,
        completed: it.fields.optional("completed", count)?,
        failed: it.fields.optional("failed", count)?,
        pending: it.fields.optional("pending", count)?,
    };
    match it.is_strict && update == TaskUpdate::default() {
        true => Err(it.lacks(it.first)),
        false => Ok(Fact::TaskUpdated(update)),
    }
}

fn step(it: &Given<'_>) -> Reading<PlanStep> {
    Ok(PlanStep {
        id: it.id()?,
        title: it.words("title")?,
        status: it.fields.read_or("status", StepStatus::Pending, Node::choice)?,
        depends_on: it.names("depends_on")?,
        evidence: it.names("evidence")?,
    })
}

fn retraction(it: &Given<'_>) -> Reading<Fact> {
    let own = ["finding", "decision", "constraint"]
        .into_iter()
        .find_map(|word| Some((word, it.fields.get(&format!("{word}_id"))?)));
    let (word, id) = match (own, it.fields.get("component")) {
        (Some((word, id)), _) => (word, id.text()?),
        (None, component) => {
            let id = it.first().ok_or_else(|| it.lacks("id"))?.text()?;
            match component {
                Some(component) => (component.text()?, id),
                None => id.split_once(':').ok_or_else(|| {
                    Problem::new(
                        0,
                        format!("`{id}` does not say what kind of fact it is"),
                        format!("write it like finding:{id}"),
                    )
                })?,
            }
        }
    };
    let component = match canonical_name(word).as_str() {
        "dependency" => Ok(Component::Dependency),
        "step" => Ok(Component::Plan),
        "task" => Ok(Component::PendingWork),
        "assumption" => Ok(Component::Assumption),
        other => Component::from_wire_name(other),
    };
    Ok(Fact::ReportRetracted(Retraction {
        component: component
            .map_err(|fix| Problem::new(0, format!("`{word}` is no part of a run's state"), fix))?,
        id: Node { at: 0, value: NodeValue::Text(id.into()) }.name()?,
        reason: it.text("reason")?,
    }))
}
