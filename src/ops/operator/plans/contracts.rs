//! A run under a plan as five kinds of linked contract: its intent, a task for each step, and the
//! steps' acceptances, publish gates and evidence. `docs/reference/plans.md` lists the fields.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::ledger::StoreResult;
use crate::ledger::plans::CertifiedPlan;
use crate::ledger::plans::status::{PlanStatus, StepState, StepStatus};
use crate::ledger::plans::step::TrackedStep;
use crate::model::event::Fact;
use crate::model::ids::{OperatorName, RunId, StepId};
use crate::model::plan::{Acceptance, Finding, StepVerdict};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::store::Snapshot;

const INTENT_ID: &str = "IC-001";

/// What the log has to add to a plan's rows.
#[derive(Default)]
pub struct History {
    /// Every verdict, on any version of the plan, oldest first.
    verdicts: Vec<StepVerdict>,
    /// Who approved the effects of each step of the plan in force, by the step's index.
    approvers: HashMap<usize, Vec<OperatorName>>,
}

impl History {
    pub fn read(snapshot: &Snapshot, plan: &CertifiedPlan) -> StoreResult<Self> {
        let mut history = Self::default();
        let mut unread: Vec<RunId> = vec![plan.state.run.clone()];
        while let Some(run) = unread.pop() {
            for event in snapshot.events(Some(&run), 0) {
                let fact = event?.1.open()?.fact;
                if let Fact::ChildStarted { child_run_id } | Fact::RunForked { child_run_id, .. } =
                    &fact
                {
                    unread.push(child_run_id.clone());
                }
                history.add(fact, &run, plan);
            }
        }
        // The verdicts in force are in the rows, even if their events have been pruned.
        let kept =
            plan.steps.iter().flat_map(|step| [&step.progress.checked, &step.progress.accepted]);
        for verdict in kept.flatten() {
            if !history.verdicts.contains(verdict) {
                history.verdicts.insert(0, (**verdict).clone());
            }
        }
        Ok(history)
    }

    fn add(&mut self, fact: Fact, run: &RunId, plan: &CertifiedPlan) {
        match fact {
            Fact::StepJudged(verdict) if *run == plan.state.run => self.verdicts.push(*verdict),
            Fact::ActionDispatched(step) => {
                let slot = step.change.planned.map(|placed| placed.slot);
                let slot = slot.filter(|slot| {
                    slot.run == plan.state.run && slot.version == plan.state.version
                });
                if let Some((slot, approval)) = slot.zip(step.change.approval) {
                    self.approvers.entry(slot.step).or_default().extend(approval.approved_by);
                }
            }
            _ => {}
        }
    }
}

pub fn export(
    plan: &CertifiedPlan,
    status: &PlanStatus,
    history: &History,
    policy: &Policy,
) -> Value {
    let exporter = Exporter { plan, status, history, policy };
    let steps = || plan.steps.iter().zip(&status.steps);
    let tasks: Vec<_> = steps().map(|(step, status)| exporter.task(step, status)).collect();
    let acceptances: Vec<_> =
        steps().filter_map(|(step, status)| exporter.acceptance(step, status)).collect();
    let gates: Vec<_> = steps().filter_map(|(step, status)| exporter.gate(step, status)).collect();
    let verdicts = history.verdicts.iter().enumerate();
    let evidence: Vec<_> =
        verdicts.map(|(index, verdict)| exporter.evidence(index, verdict)).collect();
    json!({
        "run_id": status.run_id,
        "closed": status.passed,
        "intent": exporter.intent(),
        "tasks": tasks,
        "acceptances": acceptances,
        "publish_gates": gates,
        "evidence": evidence,
    })
}

/// Returns an id such as `TS-001`. A step's task, acceptance and gate share the step's number.
fn id(prefix: &str, index: usize) -> String {
    format!("{prefix}-{:03}", index + 1)
}

struct Exporter<'a> {
    plan: &'a CertifiedPlan,
    status: &'a PlanStatus,
    history: &'a History,
    policy: &'a Policy,
}

impl Exporter<'_> {
    /// Puts the fields that every contract has before its own.
    fn contract(
        &self,
        id: &str,
        kind: &str,
        state: &str,
        times: [Timestamp; 2],
        own: Value,
    ) -> Value {
        let mut contract = json!({
            "schemaVersion": "1.0.0",
            "id": id,
            "kind": kind,
            "state": state,
            "version": self.status.version,
            "createdAt": times[0],
            "updatedAt": times[1],
        });
        if let (Value::Object(contract), Value::Object(own)) = (&mut contract, own) {
            contract.extend(own);
        }
        contract
    }

    fn times(&self, step: &TrackedStep) -> [Timestamp; 2] {
        let created = self.status.certified_at;
        let judged =
            self.verdicts_on(&step.step().id).map(|(_, verdict)| verdict.evidence.ended_at);
        [created, judged.chain([Timestamp(step.progress.active_at)]).fold(created, Ord::max)]
    }

    fn verdicts_on(&self, step: &StepId) -> impl Iterator<Item = (usize, &StepVerdict)> {
        self.history.verdicts.iter().enumerate().filter(move |(_, verdict)| verdict.step == *step)
    }

    fn task_id(&self, step: &StepId) -> Option<String> {
        self.plan.step(step).map(|step| id("TS", step.index()))
    }

    fn intent(&self) -> Value {
        let certificate = &self.plan.sealed.certificate;
        let steps = self.plan.steps.iter().map(TrackedStep::step);
        let own = json!({
            "intent": self.status.goal,
            "requestedCapabilities": self.policy.capabilities_of(steps),
            "requiredActivationApprovals": certificate.roles,
            "certifiedBy": certificate.certified_by,
            "planHash": certificate.digest,
            "signature": certificate.signature,
        });
        let state = if self.status.passed { "Published" } else { "Active" };
        self.contract(INTENT_ID, "IntentContract", state, [self.status.certified_at; 2], own)
    }

    fn task(&self, tracked: &TrackedStep, status: &StepStatus) -> Value {
        let step = tracked.step();
        let needs: Vec<_> = step.needs.iter().map(|need| self.task_id(need)).collect();
        let own = json!({
            "intentId": INTENT_ID,
            "step": step.id,
            "description": step.title.as_deref().unwrap_or(step.id.as_str()),
            "needs": needs,
            "executionPlan": status.effects,
            "requestedCapabilitiesSnapshot": self.policy.capabilities_of([step]),
        });
        self.contract(
            &id("TS", tracked.index()),
            "TaskSeed",
            state_of(status),
            self.times(tracked),
            own,
        )
    }

    fn acceptance(&self, tracked: &TrackedStep, status: &StepStatus) -> Option<Value> {
        let criterion = match status.accept.as_ref()? {
            Acceptance::Command(words) => format!("`{}` exits with 0", words.join(" ")),
            Acceptance::Review(role) => format!("reviewed by {role}"),
        };
        let outcome = match status.state {
            StepState::Passed => "passed",
            StepState::NeedsPerson | StepState::Waiting => "blocked",
            _ if tracked.progress.accepted.is_none() && tracked.progress.failures > 0 => "failed",
            _ => "pending",
        };
        let evidence: Vec<_> =
            self.verdicts_on(&status.id).map(|(index, _)| id("EV", index)).collect();
        let own = json!({
            "taskSeedId": id("TS", tracked.index()),
            "status": outcome,
            "details": status.sentence(),
            "criteria": [criterion],
            "evidenceIds": evidence,
        });
        let times = self.times(tracked);
        Some(self.contract(&id("AC", tracked.index()), "Acceptance", state_of(status), times, own))
    }

    fn gate(&self, tracked: &TrackedStep, status: &StepStatus) -> Option<Value> {
        if !status.publishes {
            return None;
        }
        let has_acceptance =
            |index: &usize| self.status.steps.get(*index).is_some_and(|step| step.accept.is_some());
        let awaited: Vec<_> = tracked
            .certified
            .ancestors
            .iter()
            .filter(has_acceptance)
            .map(|index| id("AC", index))
            .collect();
        let mut publishing = status
            .effects
            .iter()
            .filter(|own| self.policy.plans.publishes(&own.effect.action_type));
        let is_sent = publishing.any(|own| own.spent > 0);
        let risk = self.policy.risk_of(tracked.step());
        let own = json!({
            "taskSeedId": id("TS", tracked.index()),
            "entityId": awaited.last(),
            "acceptanceIds": awaited,
            "action": if is_sent { "publish" } else { "hold" },
            "riskLevel": risk,
            "requiredApprovals": self.policy.approvals.roles_for(risk),
            "approvedBy": self.history.approvers.get(&tracked.index()).map_or(&[][..], Vec::as_slice),
            "finalDecision": if is_sent { "approved" } else { "pending" },
        });
        let times = self.times(tracked);
        Some(self.contract(&id("PG", tracked.index()), "PublishGate", state_of(status), times, own))
    }

    fn evidence(&self, index: usize, verdict: &StepVerdict) -> Value {
        let evidence = &verdict.evidence;
        let step = self.status.steps.iter().find(|step| step.id == verdict.step);
        let stale_status = match step.filter(|step| step.verdicts.contains(verdict)) {
            None => "superseded",
            Some(step) if step.state == StepState::Stale && verdict.finding == Finding::Passed => {
                "hard_stale"
            }
            Some(_) => "fresh",
        };
        let own = json!({
            "version": verdict.version,
            "taskSeedId": self.task_id(&verdict.step),
            "step": verdict.step,
            "attempt": verdict.attempt,
            "policyVerdict": verdict.finding,
            "method": evidence.method,
            "actor": evidence.operator,
            "headCommit": evidence.commit,
            "inputHash": evidence.inputs,
            "outputHash": evidence.commands.last().map(|command| command.output),
            "commands": evidence.commands,
            "startTime": evidence.started_at,
            "endTime": evidence.ended_at,
            "staleStatus": stale_status,
            "note": evidence.note,
        });
        self.contract(&id("EV", index), "Evidence", "Published", [evidence.ended_at; 2], own)
    }
}

fn state_of(step: &StepStatus) -> &'static str {
    match step.state {
        StepState::Waiting => "Draft",
        StepState::Ready | StepState::Running | StepState::Checking | StepState::Stale => "Active",
        StepState::NeedsPerson => "Frozen",
        StepState::Passed => "Published",
    }
}
