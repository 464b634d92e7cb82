//! What there is for people to hear of.

use std::collections::HashMap;
use std::time::Duration;

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use crate::ledger::StoreResult;
use crate::model::action::{Action, Status};
use crate::model::approval::{Approval, ApprovalStatus};
use crate::model::digest::{Digest, Parts};
use crate::model::event::Topic;
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::model::text::WireName;
use crate::ops::actions;
use crate::ops::operator::approvals;
use crate::ops::recovery::assess::{Depth, Question};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::ops::recovery::workspace::Workspace;
use crate::policy::Policy;
use crate::protocol::path::ESCAPED;
use crate::recovery::validation::World;
use crate::store::Snapshot;

/// Where a probe may settle an action, it gets this long after the upstream has gone quiet.
const PROBE_HEAD_START: Duration = Duration::from_secs(15);
const MAX_WATCHED_RUNS: usize = 200;

#[derive(Clone)]
pub struct News {
    pub topic: Topic,
    /// The id of the action, the approval or the run.
    pub about: String,
    /// When this changes, it is news again.
    state: String,
    /// For chat services, which read markup in it, so it has nothing that an agent wrote.
    pub text: String,
    /// On the dashboard.
    pub page: String,
    pub body: Value,
}

impl News {
    pub fn identity(&self) -> Digest {
        Parts::new("news").add(self.topic.wire_name()).add(&self.about).add(&self.state).finish()
    }

    fn of_action(action: Action) -> Self {
        let (about, state) =
            (action.id.to_string(), action.attempt.saturating_sub(action.resends).to_string());
        let text = format!(
            "the outcome of {about} is unknown, and its key is blocked until someone settles it"
        );
        Self {
            topic: Topic::ActionUnknown,
            page: format!("actions/{about}"),
            about,
            state,
            text,
            body: json!(actions::Listed::from(action)),
        }
    }

    /// The request's fields stay here.
    fn of_approval(approval: Approval) -> Self {
        let about = approval.asked.approval_id.to_string();
        let text = format!("a request with a {} risk waits as {about}", approval.asked.risk);
        let body = json!(approvals::Listed::new(approval, None));
        Self {
            topic: Topic::ApprovalPending,
            page: format!("approvals/{about}"),
            about,
            state: String::new(),
            text,
            body,
        }
    }

    /// Whether it needs a person at all, and whether its agent's reports need a review.
    pub fn of_run(asked: &ResumeReport) -> Vec<Self> {
        let (mode, contract, repairs) = asked.parts();
        let needs = repairs.iter().filter(|it| it.mode >= Mode::RequestHuman).map(|it| it.action());
        let state = Vec::from_iter(needs).join("\n");
        let is_unreviewed = asked.root().is_some_and(|it| !it.case.state.unreviewed().is_empty());
        let topics = [
            (Topic::RequestHuman, mode >= Mode::RequestHuman),
            (Topic::RequiresReview, is_unreviewed),
        ];
        let news = |(topic, _)| Self {
            topic,
            about: contract.run_id.to_string(),
            state: state.clone(),
            text: format!("a run is at {mode}, and needs a person"),
            page: format!("runs/{}", utf8_percent_encode(contract.run_id.as_str(), ESCAPED)),
            body: asked.json(),
        };
        topics.into_iter().filter(|(_, is_so)| *is_so).map(news).collect()
    }
}

/// Of unknown actions and pending approvals.
pub fn of_ledger(snapshot: &Snapshot, policy: &Policy) -> StoreResult<Vec<News>> {
    let tenant = policy.bound_tenant.as_ref();
    let is_for_probe = |it: &Action| {
        it.routed
            && policy.probe_for(it).is_some()
            && it.quiet_at.is_some_and(|at| snapshot.now() < at.plus(PROBE_HEAD_START))
    };
    let mut unknown = snapshot.unsettled()?;
    unknown.retain(|it| {
        it.status == Status::Unknown
            && !is_for_probe(it)
            && tenant.is_none_or(|own| *own == it.identity.tenant)
    });
    let pending = approvals::open(snapshot, tenant)?
        .into_iter()
        .filter(|it| it.status() == ApprovalStatus::Pending);
    Ok(pending.map(News::of_approval).chain(unknown.into_iter().map(News::of_action)).collect())
}

/// Watches the newest runs for facts that call for a person.
#[derive(Default)]
pub struct Watch(HashMap<RunId, u64>);

impl Watch {
    /// Nobody has said how the world stands, so what is merely unknown is no reason; and what only
    /// lacks a review is news only under that topic, or every report would be.
    pub fn look(
        &mut self,
        snapshot: &Snapshot,
        policy: &Policy,
        workspace: &Workspace,
    ) -> StoreResult<Vec<News>> {
        let (world, mut seen, mut news) =
            (World { tolerates_unknown: true, ..World::default() }, HashMap::new(), Vec::new());
        for run in snapshot.runs().take(MAX_WATCHED_RUNS) {
            let run = run?;
            if !run.is_open()
                || policy
                    .bound_tenant
                    .as_ref()
                    .zip(run.tenant.as_ref())
                    .is_some_and(|(own, its)| own != its)
            {
                continue;
            }
            let (mut sequence, run) = (self.0.get(&run.run_id).copied().unwrap_or(0), run.run_id);
            if snapshot.facts(&run, sequence).next().is_some() {
                sequence = snapshot.head(&run)?.map_or(0, |head| head.sequence);
                let question = Question {
                    run: &run,
                    world: &world,
                    policy,
                    workspace,
                    program: "continuum",
                    depth: Depth::Recent,
                };
                if let Ok(asked) = ResumeReport::new(snapshot, &question, &()) {
                    let is_routine = asked.root().is_some_and(|root| {
                        let grave = root.repairs.iter().filter(|it| {
                            it.mode >= Mode::RequestHuman && !it.target.starts_with("child:")
                        });
                        grave.count()
                            == root.case.state.unreviewed().len()
                                + usize::from(root.case.halt.is_some())
                    });
                    news.extend(
                        News::of_run(&asked)
                            .into_iter()
                            .filter(|it| !is_routine || it.topic == Topic::RequiresReview),
                    );
                }
            }
            seen.insert(run, sequence);
        }
        self.0 = seen;
        Ok(news)
    }
}
