//! Finding what people should be notified of: an action whose outcome is unknown, a request that
//! waits for approval or is held as a possible repeat, a cap that is nearly used, a run that needs
//! a person, or a watcher's advisory or fault.

use std::collections::HashMap;
use std::time::Duration;

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use crate::ledger::StoreResult;
use crate::ledger::rows::{HeldRepeat, RaisedAdvisory, WatchNews, WatchNewsItem};
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus};
use crate::model::digest::{Digest, PartsHasher};
use crate::model::event::Topic;
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::model::run::Run;
use crate::model::text::WireName;
use crate::model::time::Timestamp;
use crate::ops::actions;
use crate::ops::caps::{self, CapUse};
use crate::ops::operator::approvals;
use crate::ops::operator::repeats::{self, RepeatJson};
use crate::ops::recovery::assess::{AssessmentRequest, VerificationDepth};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::ops::recovery::workspace::Workspace;
use crate::ops::watch::report::{self, AdvisoryJson};
use crate::policy::Policy;
use crate::protocol::path::ESCAPED;
use crate::recovery::assessment::Assessment;
use crate::recovery::validation::World;
use crate::store::Snapshot;

/// How long a probe is given to settle an unknown action before people are notified. The time counts
/// from the moment after which the upstream can no longer act on the request.
const PROBE_HEAD_START: Duration = Duration::from_secs(15);
const MAX_ASSESSED_RUNS: usize = 200;

/// One thing to tell people, whichever endpoints it goes to.
#[derive(Clone)]
pub struct Notification {
    pub topic: Topic,
    /// The id of the action, the approval or the run.
    pub about: String,
    /// What makes this a new occurrence: the action's attempt, or the repairs that the run needs.
    /// When it changes, people are notified again.
    occurrence: String,
    /// A sentence for chat services. They interpret markup, so it has nothing that an agent wrote.
    pub text: String,
    /// The path of the subject's page on the dashboard.
    pub page: String,
    /// The subject as JSON, in the form that the command line prints.
    pub body: Value,
}

impl Notification {
    /// Returns a digest that two notifications share if they are about the same occurrence.
    pub fn identity(&self) -> Digest {
        let topic = self.topic.wire_name();
        PartsHasher::new("news").add(topic).add(&self.about).add(&self.occurrence).finish()
    }

    fn of_unknown_action(action: Action) -> Self {
        let id = action.id.to_string();
        Self {
            topic: Topic::ActionUnknown,
            // A resend belongs to the attempt that it repeats, and is not a new occurrence.
            occurrence: action.attempt.saturating_sub(action.resends).to_string(),
            text: format!(
                "the outcome of {id} is unknown, and its key is blocked until someone settles it"
            ),
            page: format!("actions/{id}"),
            about: id,
            body: json!(actions::ActionJson::from(action)),
        }
    }

    /// The body leaves out the held request's fields, which are never sent to a webhook.
    fn of_pending_approval(approval: Approval) -> Self {
        let id = approval.asked.approval_id.to_string();
        Self {
            topic: Topic::ApprovalPending,
            occurrence: String::new(),
            text: format!("a request with a {} risk waits as {id}", approval.asked.risk),
            page: format!("approvals/{id}"),
            about: id,
            body: json!(approvals::ApprovalJson::new(approval, None)),
        }
    }

    /// The body leaves out the held request's fields, as it does for an approval.
    fn of_possible_repeat(held: HeldRepeat, snapshot: &Snapshot) -> StoreResult<Self> {
        let id = held.repeat.action_id.to_string();
        Ok(Self {
            topic: Topic::PossibleRepeat,
            occurrence: format!("{} {}", held.run_id, held.repeat.request),
            text: format!("{id} is held, because it may repeat {}", held.repeat.earlier),
            page: format!("repeats/{id}"),
            about: id,
            body: json!(RepeatJson::new(snapshot, held, None)?),
        })
    }

    /// The text has only the cap's name and figures, since an agent chooses its `by` value.
    fn of_full_cap((found, since): (CapUse, Timestamp)) -> Self {
        Self {
            topic: Topic::CapWarning,
            about: found.total.cap.to_string(),
            occurrence: format!("{} {since}", found.total.id()),
            text: format!("the cap '{}' has used {} of {}", found.total.cap, found.used, found.max),
            page: "caps".into(),
            body: json!(found),
        }
    }

    pub fn of_watcher(WatchNews { run_id, sequence, at, item, .. }: WatchNews) -> Self {
        let (topic, text, mut body) = match item {
            WatchNewsItem::Advisory(advisory) => {
                let text = format!(
                    "a run has an advisory of {} ({})",
                    advisory.category, advisory.severity
                );
                let raised =
                    RaisedAdvisory { id: sequence, raised_at: at, advisory, receipt: None };
                (Topic::Advisory, text, json!({"advisory": AdvisoryJson::new(raised)}))
            }
            WatchNewsItem::Fault(fault) => (
                Topic::WatchFault,
                format!("the {} of a run's watcher failed", fault.stage),
                json!({"fault": fault}),
            ),
        };
        body["run_id"] = json!(run_id);
        Self {
            topic,
            about: run_id.to_string(),
            occurrence: sequence.to_string(),
            text,
            page: page_of(&run_id),
            body,
        }
    }

    /// Returns up to two notifications about a run: `request_human` if it cannot go on without a
    /// person, and `requires_review` if nobody has confirmed some of its agent's reports.
    pub fn of_run(report: &ResumeReport) -> Vec<Self> {
        let (mode, contract, repairs) = report.parts();
        let mut topics = Vec::new();
        if mode >= Mode::RequestHuman {
            topics.push(Topic::RequestHuman);
        }
        if report.state().is_some_and(|state| !state.unreviewed().is_empty()) {
            topics.push(Topic::RequiresReview);
        }
        let repairs_for_person: Vec<_> = repairs
            .iter()
            .filter(|repair| repair.mode >= Mode::RequestHuman)
            .map(|repair| repair.action())
            .collect();
        let notification = |topic| Self {
            topic,
            about: contract.run_id.to_string(),
            occurrence: repairs_for_person.join("\n"),
            text: format!("a run is at {mode}, and needs a person"),
            page: page_of(&contract.run_id),
            body: report.json(),
        };
        topics.into_iter().map(notification).collect()
    }
}

fn page_of(run: &RunId) -> String {
    format!("runs/{}", utf8_percent_encode(run.as_str(), ESCAPED))
}

/// Returns a notification for each pending approval, each possible repeat, each cap near its maximum,
/// each unknown action that no probe is about to settle, and the watchers' news. A gateway that is bound
/// to a tenant sees only that tenant's.
pub fn of_ledger(snapshot: &Snapshot, policy: &Policy) -> StoreResult<Vec<Notification>> {
    let tenant = policy.bound_tenant.as_ref();
    let awaits_probe = |action: &Action| {
        action.routed
            && policy.probe_for(action).is_some()
            && action.quiet_at.is_some_and(|at| snapshot.now() < at.plus(PROBE_HEAD_START))
    };
    let unknown = snapshot.unsettled()?.into_iter().filter(|action| {
        action.status == Status::Unknown
            && !awaits_probe(action)
            && tenant.is_none_or(|tenant| *tenant == action.identity.tenant)
    });
    let open = approvals::open(snapshot, tenant)?.into_iter();
    let pending = open.filter(|approval| approval.status() == ApprovalStatus::Pending);
    let held = repeats::open(snapshot, tenant)?.into_iter();
    let held = held.map(|held| Notification::of_possible_repeat(held, snapshot));
    let others = pending
        .map(Notification::of_pending_approval)
        .chain(caps::warned(snapshot, policy)?.into_iter().map(Notification::of_full_cap))
        .chain(unknown.map(Notification::of_unknown_action));
    let of_watchers = report::news(snapshot, tenant)?.into_iter().map(Notification::of_watcher);
    others.map(Ok).chain(held).chain(of_watchers.map(Ok)).collect()
}

/// Assesses each of the newest open runs again whenever it has recorded a new fact.
#[derive(Default)]
pub struct RunAssessor {
    /// The sequence that each run's chain had reached when the run was last assessed.
    assessed_through: HashMap<RunId, u64>,
}

impl RunAssessor {
    /// Returns the notifications for the runs that have recorded a fact since the last call.
    pub fn poll(
        &mut self,
        snapshot: &Snapshot,
        policy: &Policy,
        workspace: &Workspace,
    ) -> StoreResult<Vec<Notification>> {
        let mut assessed_through = HashMap::new();
        let mut notifications = Vec::new();
        for run in snapshot.runs().take(MAX_ASSESSED_RUNS) {
            let run = run?;
            if !run.is_open() || is_of_other_tenant(&run, policy) {
                continue;
            }
            let run = run.run_id;
            let mut sequence = self.assessed_through.get(&run).copied().unwrap_or(0);
            if snapshot.state_events_of(&run, sequence).next().is_some() {
                sequence = snapshot.head(&run)?.map_or(0, |head| head.sequence);
                notifications.extend(assess_unasked(snapshot, &run, policy, workspace));
            }
            assessed_through.insert(run, sequence);
        }
        self.assessed_through = assessed_through;
        Ok(notifications)
    }
}

fn is_of_other_tenant(run: &Run, policy: &Policy) -> bool {
    match (&policy.bound_tenant, &run.tenant) {
        (Some(bound), Some(tenant)) => bound != tenant,
        _ => false,
    }
}

/// Assesses a run that nobody has asked about, and returns its notifications. A run that cannot be
/// assessed has none.
fn assess_unasked(
    snapshot: &Snapshot,
    run: &RunId,
    policy: &Policy,
    workspace: &Workspace,
) -> Vec<Notification> {
    // No caller has given the current versions, so an unknown version is not counted as a problem.
    let world = World { tolerates_unknown: true, ..World::default() };
    let request = AssessmentRequest {
        run,
        world: &world,
        policy,
        workspace,
        program: "continuum",
        depth: VerificationDepth::Recent,
    };
    let Ok(report) = ResumeReport::new(snapshot, &request, &()) else { return Vec::new() };
    let mut notifications = Notification::of_run(&report);
    // Without this, every report from an agent would also be sent as `request_human`.
    if report.root().is_some_and(needs_person_only_routinely) {
        notifications.retain(|notification| notification.topic == Topic::RequiresReview);
    }
    notifications
}

/// Whether a run needs a person only to review its agent's reports, or to lift a halt. What its
/// children need is not counted, since each child is assessed as a run of its own.
fn needs_person_only_routinely(run: &Assessment) -> bool {
    let repairs_for_person = run
        .repairs
        .iter()
        .filter(|repair| repair.mode >= Mode::RequestHuman && !repair.target.starts_with("child:"));
    let routine_repairs = run.case.state.unreviewed().len() + usize::from(run.case.halt.is_some());
    repairs_for_person.count() == routine_repairs
}
