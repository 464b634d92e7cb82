//! Runs as trees, and one run's recovery contract.

use maud::{Markup, html};

use super::cards;
use crate::model::halt::Halted;
use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::run::Run;
use crate::ops::agent::calls::Context;
use crate::ops::recovery::assess::{Depth, Question, Relative, Verdict};
use crate::ops::recovery::resume_report::ResumeReport;
use crate::recovery::assessment::Assessment;
use crate::recovery::contract::Effect;
use crate::recovery::validation::World;
use crate::store::Snapshot;
use crate::surfaces::dashboard::newest::Page;
use crate::surfaces::dashboard::parts::{
    action_link, badge, brief, empty, encoded, pager, run_link, search, text, when,
};
use crate::surfaces::dashboard::{Visit, not_found};

const MAX_ROOTS: usize = 15;
const MAX_READ_RUNS: usize = 20_000;
const MAX_LISTED: usize = 50;
const MAX_DEPTH: usize = 12;

/// As `continuum resume` with no `--env`, and with only the newest of the log checked.
fn ask(
    Context { policy, workspace, program, .. }: &Context,
    snapshot: &Snapshot,
    run: &RunId,
) -> Result<ResumeReport, Refusal> {
    let question = Question {
        run,
        world: &World::default(),
        policy,
        workspace,
        program,
        depth: Depth::Recent,
    };
    Ok(ResumeReport::new(snapshot, &question, &())?)
}

fn standing(member: &Assessment) -> Markup {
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

/// `below` has each child followed by its own.
fn branch(member: &Assessment, below: &[Relative], depth: usize, snapshot: &Snapshot) -> Markup {
    let (run, state) = (&member.case.run, &member.case.state);
    html! {
        li {
            div.node {
                div {
                    p { strong { (run_link(&run.run_id)) } " " (brief(&state.goal.description)) }
                    p.faint {
                        @if let Some(agent) = &run.agent { (text(agent)) " · " }
                        @if let Some(total) = state.progress.total { (state.progress.completed) " of " (total) " done · " }
                        "last heard of " (when(member.case.last_heard, snapshot.now()))
                    }
                }
                (standing(member))
            }
            @if !below.is_empty() && depth < MAX_DEPTH {
                ul {
                    @for family in below.chunk_by(|_, next| next.depth > depth + 1) {
                        (branch(&family[0].assessment, &family[1..], depth + 1, snapshot))
                    }
                }
            }
        }
    }
}

fn tree(Verdict { root, descendants, .. }: &Verdict, snapshot: &Snapshot) -> Markup {
    let shown = &descendants[..descendants.len().min(MAX_LISTED)];
    let hidden = descendants.len() - shown.iter().filter(|it| it.depth <= MAX_DEPTH).count();
    html! {
        div.card {
            ul.tree { (branch(root, shown, 0, snapshot)) }
            @if hidden > 0 { p.faint { "And " (hidden) " more descendants, which a search finds." } }
        }
    }
}

pub fn list(visit: &Visit<'_>, snapshot: &Snapshot) -> Result<Markup, Refusal> {
    let (matches, before) = (visit.matcher(), visit.before().unwrap_or(u64::MAX));
    let is_wanted = |run: &Run| match matches(&[]) {
        true => run.parent_run_id.is_none(),
        false => matches(&[
            run.run_id.as_str(),
            &run.goal,
            run.agent.as_ref().map_or("", |it| it.as_str()),
        ]),
    };
    let mut page = Page { items: Vec::new(), older: None, is_cut_short: false };
    for (read, run) in snapshot
        .runs()
        .skip_while(|run| run.as_ref().is_ok_and(|it| it.position >= before))
        .enumerate()
    {
        let run = run?;
        page.is_cut_short = read == MAX_READ_RUNS;
        if page.is_cut_short || page.items.len() == MAX_ROOTS && is_wanted(&run) {
            page.older = Some(run.position + 1);
            break;
        }
        page.items.extend(is_wanted(&run).then_some(run.run_id));
    }
    Ok(html! {
        h1 { "Runs" }
        (search(visit, "A run's name, its goal or its agent", html! {}))
        @for run in &page.items {
            @match &ask(visit.context, snapshot, run)?.answer {
                Ok(verdict) => (tree(verdict, snapshot)),
                Err(damage) => div.card.strip { (badge("damaged")) p { (run_link(run)) " " (text(&damage.repair.reason)) } },
            }
        }
        @if page.items.is_empty() && visit.is_filtered() { (empty("No run matches.", html! {})) }
        @else if page.items.is_empty() {
            (empty("No runs yet.", html! { "Start one with " code { "continuum start NAME --goal \"…\"" } ", or just send a request." }))
        }
        (pager(visit, &page))
    })
}

fn section(title: &str, items: impl Iterator<Item = Markup>) -> Markup {
    let items = Vec::from_iter(items);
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

pub fn one(visit: &Visit<'_>, snapshot: &Snapshot, name: &str) -> Result<Markup, Refusal> {
    let name =
        visit.query.parsed::<RunId>("id").or(name.parse().ok()).ok_or_else(|| not_found("run"))?;
    let run = snapshot.run(&name)?.ok_or_else(|| not_found("run"))?;
    let asked = ask(visit.context, snapshot, &name)?;
    let ((mode, contract, repairs), root, now) = (asked.parts(), asked.root(), snapshot.now());
    let effect = |it: &Effect| {
        html! { (action_link(it.action_id, html! { (text(&it.action_type)) " " code { (brief(&it.key)) } })) " " (badge(it.status)) }
    };
    let (halt, query) =
        (root.and_then(|it| it.case.halt.as_ref()), format!("?run={}", encoded(name.as_str())));
    Ok(html! {
        div.heading { h1 { span.kind { "Run" } " " (text(&name)) } @if let Some(root) = root { (standing(root)) } }
        p.lead { (text(root.map_or(&run.goal, |it| &it.case.state.goal.description))) }
        @if let Some(halt) = halt { (cards::halt(visit, now, halt)) }
        div.columns {
            section {
                h2 { "Recovery contract" }
                div.card {
                    p.verdict { (badge(mode)) span { (text(&contract.reason)) } }
                    (section("To repair, in order", repairs.iter().map(|it| html! { code { (it.kind) } " " (text(&it.reason)) })))
                    (section("In doubt or under way", contract.uncertain_actions.iter().map(effect)))
                    (section("Claimed and never sent", contract.unsent_claims.iter().map(effect)))
                    (section("For a person, once they have checked", contract.human_steps.iter().map(|it| html! { pre tabindex="0" { (text(it)) } })))
                    @if let Some(retry) = contract.informed_retry.as_ref().filter(|it| !it.avoid.is_empty()) {
                        details {
                            summary { "From earlier attempts (" (retry.avoid.len()) ")" }
                            ul.plain { @for advice in &retry.avoid { li { (text(advice)) } } }
                        }
                    }
                    details {
                        summary { "The sealed contract" }
                        pre tabindex="0" { @for line in format!("{:#}", serde_json::json!(contract)).lines() { (text(line)) "\n" } }
                    }
                }
                p.faint { "Judged with no " code { "--env" } ", by the newest of the log. " code { "continuum resume" } " can check more." }
                @if let Some(verdict) = asked.answer.as_ref().ok().filter(|it| !it.descendants.is_empty()) {
                    h2 { "Family" } (tree(verdict, snapshot))
                }
            }
            aside {
                h2 { "Details" }
                dl.card.facts {
                    @if let Some(root) = root { dt { "Progress" } dd { (root.case.state.progress) } }
                    dt { "Started" } dd { (when(run.created_at, now)) }
                    @if let Some(parent) = &run.parent_run_id { dt { "Parent" } dd { (run_link(parent)) } }
                    @if let Some(agent) = &run.agent { dt { "Agent" } dd { (text(agent)) } }
                    @if let Some(tenant) = &run.tenant { dt { "Tenant" } dd { (text(tenant)) } }
                    dt { "Capabilities" } dd { @for it in &run.capabilities { code { (it) } " " } @if run.capabilities.is_empty() { "none" } }
                    dt { "Checkpoint" } dd { @match run.checkpoint_version { Some(version) => { "v" (version) } None => "none" } }
                }
                div.controls {
                    a.button href={ "/actions" (query) } { "Its actions" }
                    a.button href={ "/log" (query) } { "Its log" }
                    @if halt.is_none() { (cards::halt_button(visit, &Halted::Run(name.clone()), true)) }
                    @if let Some(agent) = run.agent.clone().map(Halted::Agent).filter(|it| halt.is_none_or(|halt| halt.order.target != *it)) {
                        (cards::halt_button(visit, &agent, true))
                    }
                }
            }
        }
    })
}
