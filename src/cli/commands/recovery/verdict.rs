//! The commands that end in a verdict: `resume`, `validate`, `show-contract`, `confirm` and `tree`.

use std::io::Write;

use serde_json::json;

use super::{environment, wording};
use crate::app::home::{Home, run_or_inherited};
use crate::cli::args::recovery::{Ask, Confirm, Resume, Today, Tree};
use crate::cli::commands::people::webhooks;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::cli::progress::Bar;
use crate::model::ids::RunId;
use crate::model::limits::Limits;
use crate::model::report::Mode;
use crate::ops::recovery::assess::{Depth, Question, Relative, Verdict};
use crate::ops::recovery::course;
use crate::ops::recovery::resume_report::{ResumeReport, relative};
use crate::recovery::cautions::near_misses;
use crate::recovery::validation::{Validity, World};
use crate::store::Access;

fn world(today: Today) -> Result<(World, bool), Failure> {
    let Today { versions, model, tolerate_unknown, verify } = today;
    Ok((
        World {
            env: environment(versions)?,
            model,
            pinning: None,
            tolerates_unknown: tolerate_unknown,
        },
        verify,
    ))
}

fn ask(
    home: &Home,
    run: &RunId,
    (world, verifies_all): (World, bool),
) -> Result<ResumeReport, Failure> {
    let (policy, workspace, ledger) =
        (home.config(false)?.policy, home.workspace()?, home.ledger(Access::Read)?);
    let question = Question {
        run,
        world: &world,
        policy: &policy,
        workspace: &workspace,
        program: &home.program,
        depth: if verifies_all { Depth::Whole } else { Depth::WholeIfSmall },
    };
    Ok(ResumeReport::new(&*ledger.snapshot()?, &question, &Bar::on_terminal())?)
}

fn exit(asked: &ResumeReport) -> Outcome {
    Ok(if asked.answer.is_ok() { asked.parts().0.into() } else { Exit::Integrity })
}

fn print(asked: &ResumeReport, home: &Home, out: &mut Out) -> Outcome {
    match &asked.answer {
        _ if out.is_json => out.json(&asked.json())?,
        Ok(verdict) => {
            wording::verdict(out, verdict, &home.program)?;
            wording::section(
                out,
                "Perhaps misspelt:",
                near_misses(&verdict.root.case.state, &asked.world),
            )?;
            wording::section(out, "Pins that have drifted, which stops nothing:", asked.drift())?;
        }
        Err(damage) => wording::unbelievable(out, damage)?,
    }
    exit(asked)
}

pub async fn resume(home: &Home, args: Resume, out: &mut Out) -> Outcome {
    let (world, verifies_all) = world(args.today)?;
    let run = match run_or_inherited(args.run)? {
        Some(run) => run,
        None => (home.ledger(Access::Read)?.snapshot()?.newest_open_run()?)
            .ok_or_else(|| Failure::usage("no run is open; `continuum start` makes one"))?,
    };
    let asked = ask(home, &run, (World { pinning: args.pinning, ..world }, verifies_all))?;
    if let Ok(Verdict { root, contract, .. }) = &asked.answer
        && args.repair
        && root.mode() != Mode::Resume
        && root.case.run.is_open()
    {
        course::note_repair(
            &home.store(Access::Write, &Limits::default())?,
            root.mode(),
            contract,
        )?;
        say("logged this attempt at repair; run `resume` again once it is made");
    }
    let exit = print(&asked, home, out)?;
    out.flush()?;
    webhooks::tell_of(home, &args.webhooks, &asked).await;
    Ok(exit)
}

pub fn validate(home: &Home, args: Ask, out: &mut Out) -> Outcome {
    let asked = ask(home, &args.run, world(args.today)?)?;
    let checks = asked.answer.as_ref().map_or(&[][..], |it| &it.root.checks);
    if out.is_json {
        let mut json = asked.json();
        json["components"] = json!(checks);
        out.json(&json)?;
        return exit(&asked);
    }
    let (valid, others): (Vec<_>, Vec<_>) =
        checks.iter().partition(|it| it.status == Validity::Valid);
    for check in valid.iter().chain(&others) {
        let detail =
            if check.detail.is_empty() { String::new() } else { format!(": {}", check.detail) };
        out.line(format!("{:17}{}{detail}", check.status, check.name()))?;
    }
    let (mode, contract, _) = asked.parts();
    checks.first().map_or(Ok(()), |_| out.line(""))?;
    out.line(format!("{mode}: {}", contract.reason))?;
    exit(&asked)
}

/// It is JSON either way, since that is what is sealed.
pub fn show_contract(home: &Home, args: Ask, out: &mut Out) -> Outcome {
    let asked = ask(home, &args.run, world(args.today)?)?;
    out.json(asked.parts().1)?;
    exit(&asked)
}

pub async fn confirm(home: &Home, args: Confirm, out: &mut Out) -> Outcome {
    let Confirm { ask: Ask { run, today }, scope, through } = args;
    let (today, scope) =
        (world(today)?, if scope.is_empty() { course::REPORTS.into() } else { scope });
    let words: Vec<_> = scope.iter().map(ToString::to_string).collect();
    course::confirm(&home.store(Access::Write, &Limits::default())?, &run, scope, through)?;
    say(format!("confirmed: {}", words.join(", ")));
    print(&ask(home, &run, today)?, home, out)
}

pub fn tree(home: &Home, args: Tree, out: &mut Out) -> Outcome {
    let asked = ask(home, &args.ask.run, world(args.ask.today)?)?;
    let Ok(Verdict { root, descendants, .. }) = &asked.answer else {
        return print(&asked, home, out);
    };
    let shown = &descendants[..args.limit.unwrap_or(usize::MAX).min(descendants.len())];
    let children =
        |all: &[Relative]| Vec::from_iter(all.iter().filter(|it| it.depth == 1).map(relative));
    if out.is_json {
        let (listed, total) = (children(shown), children(descendants).len());
        out.json(&json!({
            "parent": root.case.run.run_id,
            "status": root.case.run.status,
            "mode": root.mode(),
            "children_total": total,
            "children_hidden": total - listed.len(),
            "children": listed,
            "descendants": Vec::from_iter(shown.iter().map(relative)),
        }))?;
        return Ok(Exit::Fine);
    }
    const MAX_INDENT: usize = 40;
    for (member, depth) in
        [(root, 0)].into_iter().chain(shown.iter().map(|it| (&it.assessment, it.depth)))
    {
        let (run, mode) = (&member.case.run, member.mode());
        let is_done = !run.is_open()
            && member.case.in_doubt().count() == 0
            && (depth == 0 || mode == Mode::Resume);
        let standing = if is_done {
            run.status.to_string()
        } else if run.is_open() {
            mode.to_string()
        } else {
            format!("{}, {mode}", run.status)
        };
        out.line(format!(
            "{}{}  [{standing}]  {}",
            "  ".repeat(depth.min(MAX_INDENT)),
            run.run_id,
            member.case.state.goal.description
        ))?;
    }
    if shown.len() < descendants.len() {
        out.line(format!("and {} more", descendants.len() - shown.len()))?;
    }
    Ok(Exit::Fine)
}
