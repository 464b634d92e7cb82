//! `continuum approvals`, `approve` and `reject`: the requests that wait for a person, and that
//! person's decision.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use crate::app::home::Home;
use crate::app::variables::variable;
use crate::cli::args::people::DecisionArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::read_input;
use crate::cli::output::{Output, say};
use crate::config::decode;
use crate::ledger::operator::approval::{VoteError, describe_state};
use crate::model::approval::{Approval, ApprovalStatus, Preview};
use crate::model::ids::ApprovalId;
use crate::ops::operator::approvals::{self, ApprovalJson};
use crate::ops::operator::decisions::{self, ApprovalDecision, DecisionError};
use crate::policy::Policy;
use crate::policy::access::agents::Token;
use crate::policy::rules::secret::OPERATOR_VARIABLE;
use crate::store::Access;

const MAX_TOKEN_BYTES: usize = 16 * 1024;

/// Lists the open approvals, or the `only` one that is named.
pub fn list(home: &Home, only: Option<ApprovalId>, out: &mut Output) -> CliResult {
    let policy = home.config()?.policy;
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    let mut open = approvals::open(&*snapshot, policy.bound_tenant.as_ref())?;
    if let Some(id) = only {
        open.retain(|approval| approval.asked.approval_id == id);
        if open.is_empty() {
            return Err(CliError::usage(VoteError::Gone).about(id));
        }
    }
    if open.is_empty() && !out.is_json {
        say("no request waits for approval");
    }
    let mut listed = Vec::new();
    for approval in open {
        let preview = approvals::preview(&*snapshot, &approval)?;
        if out.is_json {
            listed.push(ApprovalJson::new(approval, preview));
        } else {
            print_approval(&approval, preview, &home.program, out)?;
        }
    }
    if out.is_json {
        out.json(&json!({"approvals": listed}))?;
    }
    Ok(Exit::Success)
}

/// Prints one request with its fields, and the command that approves it.
fn print_approval(
    approval: &Approval,
    preview: Option<Preview>,
    program: &str,
    out: &mut Output,
) -> io::Result<()> {
    let Approval { asked, run_id, agent, .. } = approval;
    let agent = agent.as_ref().map(|name| format!(", of the agent '{name}'")).unwrap_or_default();
    out.line(format!("{}: {} risk, expires {}", asked.approval_id, asked.risk, asked.expires_at))?;
    if let Some(caps) = asked.exceeded_caps() {
        out.line(format!("  It would exceed {caps}."))?;
    }
    out.line(format!("  {}, in the run '{run_id}'{agent}", asked.identity))?;
    match preview {
        Some(preview) => print_preview(&preview, out)?,
        None if approval.status() == ApprovalStatus::Pending => {
            out.line("  NOT SHOWN: the request, which is not in the store as it was kept")?
        }
        None => {}
    }
    out.line(format!("  It {}", describe_state(approval)))?;
    if approval.status() == ApprovalStatus::Pending {
        out.line(format!("  {program} approve {}", asked.approval_id))?;
    }
    out.line("")
}

/// Prints a held request's method, URL and fields.
pub(super) fn print_preview(preview: &Preview, out: &mut Output) -> io::Result<()> {
    out.line(format!("  {} {}", preview.method, preview.url))?;
    // Names and values are quoted, so that no value can pass for another field.
    for field in &preview.fields {
        out.line(format!("    {} = {}", json!(field.name), json!(field.value)))?;
    }
    for omission in &preview.omissions {
        out.line(format!("  NOT SHOWN: {omission}"))?;
    }
    Ok(())
}

/// Approves a request, or rejects it if `approves` is false.
pub fn decide(home: &Home, args: DecisionArgs, approves: bool, out: &mut Output) -> CliResult {
    let DecisionArgs { approval_id, note, token_file } = args;
    let token = read_token(token_file)?;
    let config = home.config()?;
    config.fill_readable_secrets();
    let policy = Arc::new(config.policy);
    let store = home.store_for(Access::Write, &policy)?;
    let decision = ApprovalDecision { approval_id, token, approves, note };
    let approval = match decisions::decide(&store, policy.clone(), decision) {
        Ok(approval) => approval,
        Err(DecisionError::Declined(why)) => return Err(declined(why, approval_id, &policy)),
        Err(DecisionError::Store(error)) => return Err(error.into()),
    };
    let text = decisions::describe(&approval);
    out.json_or_line(&ApprovalJson::new(approval, None), text)?;
    Ok(Exit::Success)
}

/// Reads the operator's token from the file, or else from the environment.
pub fn read_token(file: Option<PathBuf>) -> Result<Token, CliError> {
    let bytes = match file {
        Some(path) => read_input(&path, MAX_TOKEN_BYTES)?,
        None => variable(OPERATOR_VARIABLE).unwrap_or_default().into_encoded_bytes(),
    };
    let (text, _) = decode(&bytes);
    Token::of(text.trim().as_bytes()).ok_or_else(|| {
        CliError::usage(format!(
            "say who you are: put your token in {OPERATOR_VARIABLE}, or use --token-file"
        ))
    })
}

/// Makes the error for a decision that the ledger turned down.
fn declined(why: VoteError, approval_id: ApprovalId, policy: &Policy) -> CliError {
    match why {
        VoteError::NoOperator => unknown_token(policy),
        VoteError::Gone => CliError::usage(why).about(approval_id),
        _ => CliError::error(why).about(approval_id),
    }
}

/// Makes the error for a token that is no operator's.
pub fn unknown_token(policy: &Policy) -> CliError {
    let why = VoteError::NoOperator;
    // A right token matches nobody if the secret that it is compared with is not set in this shell.
    if let Some(operator) = policy.operators.iter().find(|operator| operator.token().is_none())
        && let Some(secret) = &operator.secret
    {
        return CliError::error(format!(
            "{why} that can be checked here: the token of '{}' {secret} is not set in this shell. Give operators a `token_sha256`, which needs no secret",
            operator.name
        ));
    }
    CliError::error(why)
}
