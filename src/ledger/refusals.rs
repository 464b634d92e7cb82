//! The wording of the ledger's refusals. Each has a reason, and advice that a model can follow.

use crate::model::action::{Action, Cause, Grant, Keying, Status};
use crate::model::authority::ConsumedAuthority;
use crate::model::ids::{ActionType, Identity, Key, RunId, Tenant, is_memory_key};
use crate::model::refusal::{Code, Refusal, Subject};
use crate::model::run::Run;
use crate::model::text::{counted, shell_word};
use crate::policy::keys::template::ValueSource;
use crate::policy::rules::rule::OnDuplicate;

/// Returns what a refusal says it is about: a key in a run, with its action's receipt if any.
pub(super) fn subject_of(identity: Identity, run: &RunId, action: Option<&Action>) -> Subject {
    let external_id = action.and_then(|action| action.external_id.clone());
    Subject { action_id: identity.id(), identity, run_id: run.clone(), external_id }
}

/// Makes a refusal whose reason is the key followed by `predicate`, such as "is already completed".
fn refusal(code: Code, subject: Subject, predicate: &str, advice: impl Into<String>) -> Refusal {
    Refusal::new(code, format!("{} {predicate}", subject.identity), advice).about(subject)
}

/// Returns the shell command that claims a key. Give `run` where the key is scoped to a run, or
/// where the run decides the key's tenant.
pub fn claim_command(
    action_type: &ActionType,
    key: &Key,
    run: Option<&RunId>,
    tenant: Option<&Tenant>,
) -> String {
    let action_type = action_type.as_str();
    let key = key.as_str();
    let flags = [("run-id", run.map(RunId::as_str)), ("tenant", tenant.map(Tenant::as_str))];
    let flags: String = flags
        .iter()
        .filter_map(|(name, value)| Some(format!(" --{name}={}", shell_word((*value)?))))
        .collect();
    let end_of_flags =
        if action_type.starts_with('-') || key.starts_with('-') { " --" } else { "" };
    format!("continuum claim{flags}{end_of_flags} {} {}", shell_word(action_type), shell_word(key))
}

/// Returns the two commands by which a person can settle an action in doubt.
pub fn verdict_commands(program: &str, action: &Action) -> [String; 2] {
    ["--occurred", "--not-occurred"].map(|verdict| {
        format!("{program} resolve {} --attempt {} {verdict}", action.id, action.attempt)
    })
}

/// Describes the evidence behind an action's status, such as "the upstream answered 502".
pub fn evidence(cause: Option<Cause>, http_status: Option<u16>) -> String {
    let words = match (cause, http_status) {
        (Some(Cause::GrpcError), _) => "the gRPC call did not end with the status OK",
        (_, Some(status)) => return format!("the upstream answered {status}"),
        (Some(Cause::Unsent), _) => "the upstream could not be reached",
        (Some(Cause::Timeout | Cause::Overdue), _) => "no answer came in time",
        (Some(Cause::ConnectionLost), _) => "the connection was lost before an answer",
        (Some(Cause::BadResponse), _) => "the answer was not valid HTTP",
        (Some(Cause::GatewayDied), _) => "the gateway that sent it died",
        (Some(Cause::ClaimedAgain), _) => "it was claimed again before its outcome was reported",
        (Some(Cause::Imported), _) => "it was not settled in the ledger that it was imported from",
        (Some(Cause::Reported), _) => "the agent reported an error",
        (Some(Cause::ToolFailed), _) => "its tool call ended in an error",
        (Some(Cause::Withdrawn), _) => "the answer to its claim never reached the agent",
        (Some(Cause::Response) | None, _) => "no answer is on record",
    };
    words.into()
}

/// Describes why nobody knows whether the action was performed.
pub fn why_in_doubt(action: &Action) -> String {
    match action.status {
        Status::Started => {
            "the agent was told to perform it, and has not said what came of it".into()
        }
        _ => evidence_of_doubt(action),
    }
}

fn evidence_of_doubt(action: &Action) -> String {
    let mut words = evidence(action.cause, action.http_status);
    if action.cause == Some(Cause::Response) && matches!(action.http_status, Some(200..=299)) {
        words.push_str(", but its body did not show a success, or was too large to read");
    }
    words
}

pub fn dry_run(subject: Subject) -> Refusal {
    let advice = "Nothing was sent. Go on as if it had been, or stop.";
    refusal(Code::DryRun, subject, "is not performed, because this is a dry run", advice)
}

pub(super) fn claim_required(subject: Subject, status: Option<Status>) -> Refusal {
    let Identity { action_type, key, run, tenant } = &subject.identity;
    let tenant =
        Some(tenant).filter(|tenant| **tenant != Tenant::default() && !is_memory_key(key.as_str()));
    let command =
        claim_command(action_type, key, run.as_ref().or(tenant.map(|_| &subject.run_id)), tenant);
    let predicate = match status {
        Some(status) => format!("has no ledger claim: previous attempt closed ({status})"),
        None => "has no ledger claim".into(),
    };
    let advice = format!(
        "Nothing was sent. Claim it with the MCP tool continuum_intercept_action, or with this command, and then send the request again: {command}"
    );
    refusal(Code::ClaimRequired, subject, &predicate, advice).with_next_command(command)
}

/// A model follows advice to the letter, so none of it may suggest a way to get the request sent.
const DO_NOT_REKEY: &str = "Do not send it under another key or id, which would repeat the effect. If a second effect is really meant, tell the user.";

fn with_receipt(subject: &Subject) -> String {
    subject.external_id.as_ref().map(|id| format!(", with the receipt '{id}'")).unwrap_or_default()
}

/// Refuses a duplicate of a completed action. `unused_name` is an optional part of the key that the
/// request left out, such as `metadata[capture_id]`, and that would tell two equal effects apart.
pub(super) fn completed(subject: Subject, unused_name: Option<&ValueSource>) -> Refusal {
    let receipt = with_receipt(&subject);
    let advice = match unused_name {
        None => format!("It was not sent again. Treat it as done{receipt}."),
        Some(name) => format!(
            "An identical request was performed{receipt}, and this one was not sent. If this is a retry, treat it as done. If a second one is meant, it has NOT been made: tell the user that each needs its own value in {name}."
        ),
    };
    refusal(Code::AlreadyCompleted, subject, "is already completed", advice)
}

/// Refuses a request that has a completed action's key, and other values in these fields.
pub(super) fn done_differently(
    subject: Subject,
    differences: &[String],
    on_duplicate: OnDuplicate,
) -> Refusal {
    let (code, predicate) = match on_duplicate {
        OnDuplicate::Replay => (Code::PayloadMismatch, "was performed with a different request"),
        OnDuplicate::Refuse | OnDuplicate::Send => {
            (Code::AlreadyCompleted, "is already completed, with a different request")
        }
    };
    let differences = match differences {
        [] => String::new(),
        names => format!(" It differs from the first in {}.", names.join(", ")),
    };
    let advice = format!(
        "The effect is already done{}, and this request was not sent.{differences} {DO_NOT_REKEY}",
        with_receipt(&subject)
    );
    refusal(code, subject, predicate, advice)
}

/// Refuses a request whose operation is not that of the completed action. A `DeleteItem` under the
/// key of a `GetItem` has not been done, and must not be reported as done.
pub(super) fn done_as_another_operation(subject: Subject, headers: &[&str]) -> Refusal {
    let headers = match headers {
        [] => "the header that chooses the operation".into(),
        names => names.join(" and "),
    };
    let advice = format!(
        "This request was NOT sent, so do not report it as done. Tell the user that the route's key must cover {headers}: in `key_template`, or in `match_headers` with {{@fingerprint}}."
    );
    let predicate = "was performed by a request that may have been another operation";
    refusal(Code::PayloadMismatch, subject, predicate, advice)
}

pub(super) fn done_by_another_account(subject: Subject) -> Refusal {
    let advice =
        format!("The effect is already done, and this request was not sent. {DO_NOT_REKEY}");
    refusal(
        Code::AlreadyCompleted,
        subject,
        "is already completed, under other credentials",
        advice,
    )
}

/// Refuses a request because `holder` may have performed it. `no_resend` says why it cannot be sent
/// again under its upstream key.
pub(super) fn outcome_unknown(
    subject: Subject,
    holder: &Action,
    no_resend: Option<&str>,
) -> Refusal {
    let place = if holder.id == subject.action_id || holder.run_id == subject.run_id {
        String::new()
    } else {
        format!(" in another run, '{}'", holder.run_id)
    };
    let why = match holder.status {
        Status::Started => {
            "it was claimed for the agent to perform, before its type had a route".into()
        }
        _ => evidence_of_doubt(holder),
    };
    let predicate = format!("may have been performed{place} (outcome unknown): {why}");
    let [occurred, not_occurred] = verdict_commands("continuum", holder);
    let advice = format!(
        "It was not sent again{}. Unless a probe settles it, an operator must look at the upstream, then run `{occurred}` or `{not_occurred}`.",
        no_resend.map(|why| format!(": {why}")).unwrap_or_default()
    );
    refusal(Code::OutcomeUnknown, Subject { action_id: holder.id, ..subject }, &predicate, advice)
        .with_next_command(format!("continuum actions --status {}", holder.status))
}

/// Refuses a duplicate that cannot wait any longer for the request that is in flight.
pub fn in_flight(subject: Subject) -> Refusal {
    refusal(
        Code::InFlight,
        subject,
        "is being sent by an earlier request",
        "This one was not sent. Send it again to get the outcome.",
    )
}

/// Refuses a request whose key is held by a tool call, another run's action or an imported one.
pub(super) fn held_elsewhere(subject: Subject, holder: &Action) -> Refusal {
    if holder.status == Status::Completed {
        let external_id = holder.external_id.clone();
        return completed(Subject { action_id: holder.id, external_id, ..subject }, None);
    }
    if holder.is_at_tool() {
        let advice = "This request was not sent. Send it again once the tool call has ended.";
        return refusal(Code::InFlight, subject, "is being performed by a tool call", advice);
    }
    if holder.status != Status::InFlight {
        return outcome_unknown(subject, holder, None);
    }
    let predicate = format!("is being sent in another run, '{}'", holder.run_id);
    refusal(
        Code::InFlight,
        subject,
        &predicate,
        "This request was not sent. Send it again shortly.",
    )
}

/// Refuses a duplicate that waited on a request which was not performed and left no response.
pub(super) fn first_not_performed(subject: Subject, action: &Action) -> Refusal {
    let code = if action.cause == Some(Cause::Unsent) {
        Code::UpstreamUnreachable
    } else {
        Code::InFlight
    };
    let predicate = format!(
        "was tried by an earlier request and not performed: {}",
        evidence(action.cause, action.http_status)
    );
    refusal(code, subject, &predicate, "This request was not sent, and may be sent again.")
}

pub(super) fn unexpected_value(subject: Subject, field: &str) -> Refusal {
    let predicate = format!("was claimed with another value for `{field}`");
    refusal(
        Code::PayloadMismatch,
        subject,
        &predicate,
        "Nothing was sent. Send the value that was claimed, or claim again with the new one.",
    )
}

pub(super) fn rekeyed(subject: Subject, stored: &Keying) -> Refusal {
    let predicate =
        format!("is keyed by a config that the ledger no longer uses; it now has {stored}");
    refusal(
        Code::RequestDenied,
        subject,
        &predicate,
        "Nothing was sent. Give this gateway the current config.",
    )
}

/// Refuses a duplicate that waited on a request which ended in doubt, where a resend is possible.
pub(super) fn first_in_doubt(subject: Subject) -> Refusal {
    let advice = "This one was not sent. Send it again: it will go under the same idempotency key.";
    refusal(
        Code::InFlight,
        subject,
        "was sent by an earlier request, which got no clear answer",
        advice,
    )
}

pub(super) fn budget_exhausted(action: &Action) -> Refusal {
    let command = format!("continuum budget --raise {}", action.id);
    let reason = format!(
        "{} has used its budget of {}",
        action.identity,
        counted(action.attempts.into(), "attempt")
    );
    Refusal::new(
        Code::BudgetExhausted,
        reason,
        format!("Nothing was sent. An operator can allow another: {command}"),
    )
    .with_next_command(command)
}

pub(super) fn authority_consumed(identity: &Identity, spent: &ConsumedAuthority) -> Refusal {
    // The refusal does not name the run that consumed the authority, which may be another agent's.
    let ConsumedAuthority { authority_id, sequence, .. } = spent;
    let reason =
        format!("{identity} carries the authority '{authority_id}', consumed at seq {sequence}");
    Refusal::new(Code::AuthorityConsumed, reason, "Nothing was sent. Get a new authority.")
}

/// Refuses a claim whose grant the action `prior` has used. Another tenant's action is not named.
pub(super) fn grant_used(identity: &Identity, grant: &Grant, prior: &Action) -> Refusal {
    let mut reason = format!("the grant '{}' was used", grant.id);
    if prior.identity.tenant == identity.tenant {
        reason += &format!(" by {}, which is {}", prior.id, prior.status);
    }
    Refusal::new(Code::RequestDenied, reason, "Claim with a new grant.")
}

pub(super) fn run_closed(run: &Run) -> Refusal {
    Refusal::new(
        Code::RunClosed,
        format!("the run '{}' is {}, and takes no new effects", run.run_id, run.status),
        "Nothing was sent. Start another with `continuum start`, and name it or restart the gateway.",
    )
}

/// `source` is what names another tenant, such as "the run".
pub(super) fn tenant_mismatch(source: &str) -> Refusal {
    let reason = format!("tenant mismatch: {source} is another tenant's");
    Refusal::new(
        Code::RequestDenied,
        reason,
        "Nothing was sent. The gateway, the run, X-Continuum-Tenant and a memory key must agree.",
    )
}

/// Refuses a request that may be an earlier action in other words.
pub(super) fn possible_repeat(subject: Subject, earlier: &Action) -> Refusal {
    let receipt = earlier.external_id.as_ref().map(|id| format!(", with the receipt '{id}'"));
    let predicate = format!(
        "may be a repeat of {} ({}), which this run has already sent{}",
        earlier.id,
        earlier.status,
        receipt.unwrap_or_default()
    );
    let command = format!("continuum resolve {}", subject.action_id);
    let advice = format!(
        "Nothing was sent. Do not reword it or try another way. Tell the user, who answers with `{command} --same-as {}` or `{command} --different`. After that, send the very same request again.",
        earlier.id
    );
    refusal(Code::PossibleRepeat, subject, &predicate, advice)
        .repeating(earlier.id, earlier.external_id.clone())
        .with_next_command("continuum repeats".into())
}

pub(super) fn too_many_holds(limit: usize) -> Refusal {
    Refusal::new(
        Code::PossibleRepeat,
        format!("the request may be a repeat, and the run already has {limit} such requests held"),
        "Nothing was sent. Stop, and tell the user to answer those.",
    )
    .with_next_command("continuum repeats".into())
}

pub(super) fn launch_superseded(subject: &Subject, launch: u64) -> Refusal {
    Refusal::new(
        Code::LaunchSuperseded,
        format!(
            "launch {launch} is not the present durable launch of the run '{}'",
            subject.run_id
        ),
        "Nothing was sent. A newer launch is doing this work, so stop.",
    )
}
