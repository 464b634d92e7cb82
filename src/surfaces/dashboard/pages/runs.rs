//! The page that lists runs as family trees, and the page with one run's recovery contract.

use maud::{Markup, html};

use super::{advice, cards, plan};
use crate::ledger::StoreResult;
use crate::model::halt::HaltTarget;
use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::run::Run;
use crate::ops::agent::calls::CallContext;
use crate::ops::recovery::assess::{
    AssessmentRequest, FamilyAssessment, MemberAssessment, VerificationDepth,
};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::recovery::assessment::Assessment;
use crate::recovery::contract::ContractAction;
use crate::recovery::validation::World;
use crate::store::Snapshot;
use crate::surfaces::dashboard::components::{
    action_link, badge, clipped_text, empty_state, pager, relative_time, run_link, search_box,
    text, url_encoded,
};
use crate::surfaces::dashboard::paging::Page;
use crate::surfaces::dashboard::responses::not_found;
use crate::surfaces::dashboard::visit::Visit;

const RUNS_PER_PAGE: usize = 15;
/// A search stops once it has read this many runs, and the page offers to search further back.
const MAX_RUNS_READ: usize = 20_000;
/// The most items that one tree, or one list in a contract, shows.
const MAX_LISTED: usize = 50;
const MAX_CONTRACT_LINES: usize = 1000;
const MAX_TREE_DEPTH: usize = 12;

/// Assesses a run as `continuum resume` does with no `--env`, but verifies only the newest events.
fn assess(
    CallContext { policy, workspace, program, .. }: &CallContext,
    snapshot: &Snapshot,
    run: &RunId,
) -> Result<ResumeReport, Refusal> {
    let question = AssessmentRequest {
        run,
        world: &World::default(),
        policy,
        workspace,
        program,
        depth: VerificationDepth::Recent,
    };
    Ok(ResumeReport::new(snapshot, &question, &())?)
}

/// Renders the number of a run's actions in doubt, and one badge: the run's status if it is closed,
/// or else its halt if it has one, or else its recovery mode.
fn status_badges(member: &Assessment) -> Markup {
    let case = &member.case;
    html! {
        span.badges {
            @if case.in_doubt().count() > 0 { span.faint { (case.in_doubt().count()) " in doubt" } }
            @match &case.halt {
                _ if !case.run.is_open() => (badge(case.run.status)),
                Some(halt) => (badge(halt.kind)),
                None => (badge(member.mode())),
            }
        }
    }
}

/// Renders a run at `depth` in a tree, with its descendants under it.
///
/// `below` lists the descendants depth first, so each child is followed by its own descendants.
fn branch(
    member: &Assessment,
    below: &[MemberAssessment],
    depth: usize,
    snapshot: &Snapshot,
) -> Markup {
    let run = &member.case.run;
    let state = &member.case.state;
    html! {
        li {
            div.node {
                div {
                    p { strong { (run_link(&run.run_id)) } " " (clipped_text(&state.goal.description)) }
                    p.faint {
                        @if let Some(agent) = &run.agent { (text(agent)) " · " }
                        @if let Some(total) = state.progress.total { (state.progress.completed) " of " (total) " done · " }
                        "last heard of " (relative_time(member.case.last_heard, snapshot.now()))
                    }
                }
                (status_badges(member))
            }
            @if !below.is_empty() && depth < MAX_TREE_DEPTH {
                ul {
                    @for family in below.chunk_by(|_, next| next.depth > depth + 1) {
                        (branch(&family[0].assessment, &family[1..], depth + 1, snapshot))
                    }
                }
            }
        }
    }
}

/// Renders a run and its descendants as a card, and says how many descendants did not fit.
fn tree(
    FamilyAssessment { root, descendants, .. }: &FamilyAssessment,
    snapshot: &Snapshot,
) -> Markup {
    let shown = &descendants[..descendants.len().min(MAX_LISTED)];
    let hidden = descendants.len()
        - shown.iter().filter(|relative| relative.depth <= MAX_TREE_DEPTH).count();
    html! {
        div.card {
            ul.tree { (branch(root, shown, 0, snapshot)) }
            @if hidden > 0 { p.faint { "And " (hidden) " more descendants, which a search finds." } }
        }
    }
}

/// Returns one page of runs, newest first. Without a search, only runs that have no parent are
/// listed, since the others appear in their trees.
fn find_runs(visit: &Visit, snapshot: &Snapshot) -> StoreResult<Page<RunId>> {
    let search = visit.search();
    let is_wanted = |run: &Run| {
        if search.is_empty() {
            return run.parent_run_id.is_none();
        }
        let agent = run.agent.as_ref().map_or("", |agent| agent.as_str());
        search.matches(&[run.run_id.as_str(), &run.goal, agent])
    };
    let before = visit.before().unwrap_or(u64::MAX);
    let runs = snapshot.runs().skip_while(|row| matches!(row, Ok(run) if run.position >= before));
    let mut page = Page { items: Vec::new(), older: None, is_cut_short: false };
    for (runs_read, run) in runs.enumerate() {
        let run = run?;
        page.is_cut_short = runs_read == MAX_RUNS_READ;
        let is_full = page.items.len() == RUNS_PER_PAGE;
        if page.is_cut_short || (is_full && is_wanted(&run)) {
            page.older = Some(run.position + 1);
            break;
        }
        if is_wanted(&run) {
            page.items.push(run.run_id);
        }
    }
    Ok(page)
}

/// Renders the list of runs, each as a tree.
pub fn list_page(visit: &Visit, snapshot: &Snapshot) -> Result<Markup, Refusal> {
    let page = find_runs(visit, snapshot)?;
    Ok(html! {
        h1 { "Runs" }
        (search_box(visit, "A run's name, its goal or its agent", html! {}))
        @for run in &page.items {
            @match &assess(&visit.context, snapshot, run)?.outcome {
                Ok(verdict) => (tree(verdict, snapshot)),
                Err(damage) => div.card.strip { (badge("damaged")) p { (run_link(run)) " " (text(&damage.repair.reason)) } },
            }
        }
        @if page.items.is_empty() && visit.is_filtered() { (empty_state("No run matches.", html! {})) }
        @else if page.items.is_empty() {
            (empty_state("No runs yet.", html! { "Start one with " code { "continuum start NAME --goal \"…\"" } ", or just send a request." }))
        }
        (pager(visit, &page))
    })
}

/// Renders one titled list of a recovery contract, or nothing if the list is empty.
fn section(title: &str, items: impl Iterator<Item = Markup>) -> Markup {
    let items: Vec<_> = items.collect();
    html! {
        @if !items.is_empty() {
            h3 { (title) }
            ul.plain {
                @for item in items.iter().take(MAX_LISTED) { li { (item) } }
                @if items.len() > MAX_LISTED { li.faint { "And " (items.len() - MAX_LISTED) " more." } }
            }
        }
    }
}

fn effect_item(effect: &ContractAction) -> Markup {
    let label = html! { (text(&effect.action_type)) " " code { (clipped_text(&effect.key)) } };
    html! { (action_link(effect.action_id, label)) " " (badge(effect.status)) }
}

/// Renders one run: its recovery contract, its family, its details, and the buttons to freeze it.
pub fn detail_page(visit: &Visit, snapshot: &Snapshot, name: &str) -> Result<Markup, Refusal> {
    // A name that cannot stand in a path, such as `..`, comes in the query's `id`.
    let name =
        visit.query.parsed::<RunId>("id").or(name.parse().ok()).ok_or_else(|| not_found("run"))?;
    let run = snapshot.run(&name)?.ok_or_else(|| not_found("run"))?;
    let report = assess(&visit.context, snapshot, &name)?;
    let (mode, contract, repairs) = report.parts();
    // There is no assessment if the run's log is damaged.
    let root = report.root();
    let goal = root.map_or(&run.goal, |root| &root.case.state.goal.description);
    let halt = root.and_then(|root| root.case.halt.as_ref());
    let agent = run.agent.clone().map(HaltTarget::Agent);
    let agent_to_freeze = agent.filter(|agent| halt.is_none_or(|halt| halt.order.target != *agent));
    let query = format!("?run={}", url_encoded(name.as_str()));
    let now = snapshot.now();
    let sealed = format!("{:#}", serde_json::json!(contract));
    let hidden_lines = sealed.lines().skip(MAX_CONTRACT_LINES).count();
    let has_more_actions =
        contract.uncertain_actions.len().max(contract.unsent_claims.len()) > MAX_LISTED;
    Ok(html! {
        div.heading { h1 { span.kind { "Run" } " " (text(&name)) } @if let Some(root) = root { (status_badges(root)) } }
        p.lead { (text(goal)) }
        @if let Some(halt) = halt { (cards::halt(visit, now, halt)) }
        (plan::section(report.plan(), &name, snapshot)?)
        (advice::section(visit, snapshot, &name)?)
        div.columns {
            section {
                h2 { "Recovery contract" }
                div.card {
                    p.verdict { (badge(mode)) span { (text(&contract.reason)) } }
                    (section("To repair, in order", repairs.iter().map(|repair| html! { code { (repair.kind) } " " (text(&repair.reason)) })))
                    (section("In doubt or under way", contract.uncertain_actions.iter().map(effect_item)))
                    (section("Claimed and never sent", contract.unsent_claims.iter().map(effect_item)))
                    @if has_more_actions { p { a href={ "/actions" (query) } { "All its actions, a page at a time" } } }
                    (section("For a person, once they have checked", contract.human_steps.iter().map(|step| html! { pre tabindex="0" { (text(step)) } })))
                    @if let Some(retry) = contract.informed_retry.as_ref().filter(|retry| !retry.avoid.is_empty()) {
                        details {
                            summary { "From earlier attempts (" (retry.avoid.len()) ")" }
                            ul.plain { @for advice in &retry.avoid { li { (text(advice)) } } }
                        }
                    }
                    details {
                        summary { "The sealed contract" }
                        pre tabindex="0" { @for line in sealed.lines().take(MAX_CONTRACT_LINES) { (text(line)) "\n" } }
                        @if hidden_lines > 0 { p.faint { "And " (hidden_lines) " more lines, which " code { "continuum resume --json" } " prints." } }
                    }
                }
                p.faint { "Judged with no " code { "--env" } ", by the newest of the log. " code { "continuum resume" } " can check more." }
                @if let Some(verdict) = report.outcome.as_ref().ok().filter(|verdict| !verdict.descendants.is_empty()) {
                    h2 { "Family" } (tree(verdict, snapshot))
                }
            }
            aside {
                h2 { "Details" }
                dl.card.facts {
                    @if let Some(root) = root { dt { "Progress" } dd { (root.case.state.progress) } }
                    dt { "Started" } dd { (relative_time(run.created_at, now)) }
                    @if let Some(parent) = &run.parent_run_id { dt { "Parent" } dd { (run_link(parent)) } }
                    @if let Some(agent) = &run.agent { dt { "Agent" } dd { (text(agent)) } }
                    @if let Some(tenant) = &run.tenant { dt { "Tenant" } dd { (text(tenant)) } }
                    dt { "Capabilities" } dd { @for capability in &run.capabilities { code { (capability) } " " } @if run.capabilities.is_empty() { "none" } }
                    dt { "Checkpoint" } dd { @match run.checkpoint_version { Some(version) => { "v" (version) } None => "none" } }
                }
                div.controls {
                    a.button href={ "/report" (query) } { "Its report" }
                    a.button href={ "/actions" (query) } { "Its actions" }
                    a.button href={ "/log" (query) } { "Its log" }
                    @if halt.is_none() { (cards::halt_button(visit, &HaltTarget::Run(name.clone()), true)) }
                    @if let Some(agent) = agent_to_freeze {
                        (cards::halt_button(visit, &agent, true))
                    }
                }
            }
        }
    })
}
