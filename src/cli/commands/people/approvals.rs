//! `continuum approvals`, `approve` and `reject`.

use std::io;
use std::sync::Arc;

use serde_json::json;

use crate::app::home::{Home, variable};
use crate::cli::args::people::Decision;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::read_input;
use crate::cli::output::{Out, say};
use crate::config::decode;
use crate::ledger::operator::approval::{Decide, Undecided, standing};
use crate::model::approval::{Approval, ApprovalStatus, Preview};
use crate::model::ids::ApprovalId;
use crate::ops::operator::approvals::{self, Listed};
use crate::policy::access::agents::Token;
use crate::policy::rules::secret::OPERATOR_VARIABLE;
use crate::store::Access;

const MAX_TOKEN_BYTES: usize = 16 * 1024;

pub fn list(home: &Home, only: Option<ApprovalId>, out: &mut Out) -> Outcome {
    let (policy, ledger) = (home.config(false)?.policy, home.ledger(Access::Read)?);
    let snapshot = ledger.snapshot()?;
    let mut open = approvals::open(&*snapshot, policy.bound_tenant.as_ref())?;
    open.retain(|it| only.is_none_or(|id| id == it.asked.approval_id));
    if let (Some(id), []) = (only, open.as_slice()) {
        return Err(Failure::usage(Undecided::Gone).about(id));
    }
    let (is_empty, mut listed) = (open.is_empty(), Vec::new());
    for approval in open {
        let preview = approvals::preview(&*snapshot, &approval)?;
        match out.is_json {
            true => listed.push(Listed::new(approval, preview)),
            false => describe(&approval, preview, &home.program, out)?,
        }
    }
    match (out.is_json, is_empty) {
        (true, _) => out.json(&json!({"approvals": listed}))?,
        (false, true) => say("no request waits for approval"),
        (false, false) => {}
    }
    Ok(Exit::Fine)
}

fn describe(
    approval: &Approval,
    preview: Option<Preview>,
    program: &str,
    out: &mut Out,
) -> io::Result<()> {
    let Approval { asked, run_id, agent, .. } = approval;
    let agent = agent.as_ref().map(|name| format!(", of the agent '{name}'")).unwrap_or_default();
    out.line(format!("{}: {} risk, expires {}", asked.approval_id, asked.risk, asked.expires_at))?;
    out.line(format!("  {}, in the run '{run_id}'{agent}", asked.identity))?;
    match preview {
        Some(Preview { method, url, fields, omissions }) => {
            out.line(format!("  {method} {url}"))?;
            // Quoted, so that no value can pass for another field.
            fields.iter().try_for_each(|it| {
                out.line(format!("    {} = {}", json!(it.name), json!(it.value)))
            })?;
            omissions.iter().try_for_each(|it| out.line(format!("  NOT SHOWN: {it}")))?;
        }
        None if approval.status() == ApprovalStatus::Pending => {
            out.line("  NOT SHOWN: the request, which is not in the store as it was kept")?
        }
        None => {}
    }
    out.line(format!("  It {}", standing(approval)))?;
    if approval.status() == ApprovalStatus::Pending {
        out.line(format!("  {program} approve {}", asked.approval_id))?;
    }
    out.line("")
}

pub async fn decide(home: &Home, args: Decision, approves: bool, out: &mut Out) -> Outcome {
    let Decision { approval_id, note, token_file } = args;
    let given = match token_file {
        Some(path) => read_input(&path, MAX_TOKEN_BYTES)?,
        None => variable(OPERATOR_VARIABLE).unwrap_or_default().into_encoded_bytes(),
    };
    let token = Token::of(decode(&given).0.trim().as_bytes()).ok_or_else(|| {
        Failure::usage(format!(
            "say who you are: put your token in {OPERATOR_VARIABLE}, or use --token-file"
        ))
    })?;
    let config = home.config(false)?;
    config.fill_what_can_be_read();
    let policy = Arc::new(config.policy);
    let store = home.store(Access::Write, &policy.limits)?;
    let decided =
        store.run(Decide { approval_id, policy: policy.clone(), token, approves, note }).await?;
    let unread = policy
        .operators
        .iter()
        .find(|it| it.token().is_none())
        .and_then(|it| Some((&it.name, it.secret.as_ref()?)));
    let approval = decided.map_err(|why| match (why, unread) {
        (why @ Undecided::NoOperator, Some((name, secret))) => Failure::error(format!(
            "{why} that can be checked here: the token of '{name}' {secret} is not set in this shell. Give operators a `token_sha256`, which needs no secret"
        )),
        (why @ Undecided::Gone, _) => Failure::usage(why).about(approval_id),
        (why, _) => Failure::error(why).about(approval_id),
    })?;
    let words = format!("{} {}", approval.asked.identity, standing(&approval));
    out.either(&Listed::new(approval, None), words)?;
    Ok(Exit::Fine)
}
