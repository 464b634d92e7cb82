//! The handlers of the dashboard's buttons. Each runs the same operation as the command line does.
//!
//! A form that was understood ends in a redirect with a [`Flash`] message, even if the ledger
//! declined it. A form that is malformed ends in an error page.

use std::fmt::Display;
use std::str::FromStr;

use axum::Extension;

use super::fields::FormFields;
use super::responses::{HandlerResult, not_found, redirect};
use super::sessions::Flash;
use super::visit::{CurrentVisit, LastSegment, Visit};
use crate::ledger::operator::resolve::VerdictError;
use crate::model::action::Verdict;
use crate::model::digest::Digest;
use crate::model::halt::{HaltKind, HaltOrder, HaltTarget};
use crate::model::ids::Name;
use crate::model::refusal::Refusal;
use crate::model::repeat::{RepeatResolution, RepeatVerdict};
use crate::model::report::MAX_PROSE_BYTES;
use crate::model::text::WireName;
use crate::ops::operator::decisions::{self, ApprovalDecision, DecisionError};
use crate::ops::operator::resolve::{Resolution, resolve};
use crate::ops::operator::undo::{self, UndoTarget};
use crate::ops::operator::{halts, repeats};
use crate::ops::recovery::RunError;

/// `POST /approvals/{id}`: approves or rejects a held request.
pub async fn decide_approval(visit: CurrentVisit, LastSegment(id): LastSegment) -> HandlerResult {
    submit(visit, move |visit| record_decision(visit, &id)).await
}

/// `POST /actions/{id}`: records whether an action occurred, did not occur or was undone.
pub async fn resolve_action(visit: CurrentVisit, LastSegment(id): LastSegment) -> HandlerResult {
    submit(visit, move |visit| record_verdict(visit, &id)).await
}

/// `POST /repeats/{id}`: records whether a held request repeats an earlier action.
pub async fn resolve_repeat(visit: CurrentVisit, LastSegment(id): LastSegment) -> HandlerResult {
    submit(visit, move |visit| record_repeat_verdict(visit, &id)).await
}

/// `POST /halts`: freezes or thaws a run or an agent.
pub async fn freeze_or_thaw(visit: CurrentVisit) -> HandlerResult {
    submit(visit, record_halt).await
}

/// `POST /undo`: freezes a run, and sends the undos that the person was shown.
pub async fn send_undos(visit: CurrentVisit) -> HandlerResult {
    submit(visit, undo_as_shown).await
}

/// `POST /verify`: starts verifying the ledger in the background.
pub async fn verify_ledger(visit: CurrentVisit) -> HandlerResult {
    submit(visit, |visit| {
        visit.dashboard.verifier.start(&visit.context.store);
        Ok(Flash::Success("The ledger is being verified.".into()))
    })
    .await
}

/// Answers a POST to a path that has no form.
pub async fn unknown(visit: CurrentVisit) -> HandlerResult {
    submit(visit, |_| Err(not_found("form"))).await
}

/// Runs `operation`, keeps its message for the next page, and sends the browser back.
async fn submit(
    Extension(visit): CurrentVisit,
    operation: impl FnOnce(&Visit) -> Result<Flash, Refusal> + Send + 'static,
) -> HandlerResult {
    let response = visit.run_blocking(|visit| {
        let flash = operation(visit)?;
        visit.dashboard.sessions.set_flash(&visit.session, flash);
        Ok(redirect(visit.form.return_path(), None))
    });
    Ok(response.await?)
}

fn record_decision(visit: &Visit, id: &str) -> Result<Flash, Refusal> {
    let Visit { context, session, form, .. } = visit;
    let Some(token) = session.operator_token() else {
        let message = "Only an operator can decide this. Log in with your own token.";
        return Ok(Flash::Failure(message.into()));
    };
    let decision = ApprovalDecision {
        approval_id: id.parse().map_err(|_| not_found("approval"))?,
        token,
        approves: form.parsed("approves").ok_or_else(incomplete_form)?,
        note: note(form),
    };
    match decisions::decide(&context.store, context.policy.clone(), decision) {
        Ok(approval) => Ok(Flash::Success(format!("{}.", decisions::describe(&approval)))),
        Err(DecisionError::Declined(why)) => Ok(nothing_changed(why)),
        Err(DecisionError::Store(error)) => Err(error.into()),
    }
}

fn record_verdict(visit: &Visit, id: &str) -> Result<Flash, Refusal> {
    let Visit { context, session, form, .. } = visit;
    let verdict = Verdict::from_wire_name(form.get("verdict")).map_err(|_| incomplete_form())?;
    // All the verdict buttons share one receipt field, but only an action that occurred has a receipt.
    let receipt = Some(form.get("external_id"))
        .filter(|receipt| !receipt.is_empty() && verdict == Verdict::Occurred);
    let Ok(receipt) = receipt.map(Name::from_str).transpose() else {
        return Ok(nothing_changed("a receipt is one line, of 1,024 bytes at most"));
    };
    let resolution = Resolution {
        action_id: id.parse().map_err(|_| not_found("action"))?,
        verdict,
        attempt: Some(form.parsed("attempt").ok_or_else(incomplete_form)?),
        force: !form.get("force").is_empty(),
        external_id: receipt.as_ref().map(Name::to_string),
        note: note(form),
        operator: session.operator_name(),
    };
    Ok(match resolve(&context.store, resolution)? {
        Ok(action) => Flash::Success(format!("{} is now {}.", action.identity, action.status)),
        Err(why @ VerdictError::TooEarly(_)) => {
            nothing_changed(format!("{why}, or tick that you are certain"))
        }
        Err(why) => nothing_changed(why),
    })
}

fn record_repeat_verdict(visit: &Visit, id: &str) -> Result<Flash, Refusal> {
    let Visit { context, session, form, .. } = visit;
    let verdict = match form.get("verdict") {
        "same_as" => RepeatVerdict::SameAs(form.parsed("earlier").ok_or_else(incomplete_form)?),
        "different" => RepeatVerdict::Different,
        "all_different" => RepeatVerdict::AllDifferent,
        _ => return Err(incomplete_form()),
    };
    let resolution = RepeatResolution {
        action_id: id.parse().map_err(|_| not_found("possible repeat"))?,
        verdict,
        operator: session.operator_name(),
        note: note(form),
    };
    let shown = Digest::from_hex(form.get("request")).ok_or_else(incomplete_form)?;
    Ok(match repeats::resolve(&context.store, resolution, Some(shown))? {
        Ok(identity) => Flash::Success(format!("{identity} {}.", repeats::consequence(verdict))),
        Err(why) => nothing_changed(why),
    })
}

fn record_halt(visit: &Visit) -> Result<Flash, Refusal> {
    let Visit { context, session, form, .. } = visit;
    let agent = form.parsed("agent").map(HaltTarget::Agent);
    let run = form.parsed("run_id").map(HaltTarget::Run);
    let target = agent.or(run).ok_or_else(incomplete_form)?;
    let freezes: bool = form.parsed("freezes").ok_or_else(incomplete_form)?;
    let order = HaltOrder {
        target: target.clone(),
        with: None,
        reason: note(form),
        operator: session.operator_name(),
    };
    match halts::set_halt(&context.store, order, freezes.then_some(HaltKind::Frozen)) {
        Ok(_) if freezes => Ok(Flash::Success(format!("Froze {target}."))),
        Ok(_) => Ok(Flash::Success(format!("Thawed {target}."))),
        Err(RunError::Refused(why)) => Ok(nothing_changed(why)),
        Err(error) => Err(error.into()),
    }
}

fn undo_as_shown(visit: &Visit) -> Result<Flash, Refusal> {
    let Visit { dashboard, context, session, form, .. } = visit;
    let target: UndoTarget = form.parsed("id").ok_or_else(incomplete_form)?;
    let undoer = (dashboard.open_undoer)(context.store.clone())?;
    let mut steps = undoer.freeze(&target, session.operator_name())?;
    if Digest::from_hex(form.get("plan")) != Some(undo::digest(&steps)) {
        let message =
            "The run is frozen. Nothing was sent, because what there is to undo has changed.";
        return Ok(Flash::Failure(message.into()));
    }
    undoer.undo(&mut steps, |_| {})?;
    Ok(match steps.iter().find(|step| step.state.stops()) {
        Some(step) => Flash::Failure(format!(
            "The undo stopped at {}: {}.",
            step.effect.action_id, step.detail
        )),
        None => Flash::Success("All that can be undone is undone. The run stays frozen.".into()),
    })
}

/// Returns the person's note for the log, cut to the length that the log allows and without NULs.
fn note(form: &FormFields) -> Option<String> {
    let note = form.get("note");
    let note = &note[..note.floor_char_boundary(MAX_PROSE_BYTES)];
    (!note.is_empty()).then(|| note.replace('\0', " "))
}

fn nothing_changed(why: impl Display) -> Flash {
    Flash::Failure(format!("Nothing was changed: {why}."))
}

fn incomplete_form() -> Refusal {
    Refusal::bad_request("The form is not complete", "Nothing was changed. Load the page again.")
}
