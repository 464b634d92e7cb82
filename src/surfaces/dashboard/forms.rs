//! What the buttons do: each is the command line's operation.

use std::str::FromStr;

use super::sessions::Flash;
use super::{Visit, not_found};
use crate::ledger::operator::approval::{Decide, standing};
use crate::ledger::operator::resolve::Rejected;
use crate::model::action::Verdict;
use crate::model::halt::{HaltKind, Halted, Order};
use crate::model::ids::Name;
use crate::model::refusal::Refusal;
use crate::model::report::MAX_PROSE_BYTES;
use crate::model::text::WireName;
use crate::ops::operator::halts;
use crate::ops::operator::resolve::{Resolution, resolve};
use crate::ops::recovery::Error;
use crate::protocol::path::form_pairs;

const MAX_FIELDS: usize = 32;

/// A form's fields, or a query's.
pub struct Form(Vec<(String, String)>);

impl Form {
    pub fn parse(encoded: &str) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim().to_owned();
        Self(
            form_pairs(encoded)
                .take(MAX_FIELDS)
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
        )
    }

    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name).parse().ok()
    }

    /// Where to go afterwards, which is never another site.
    pub fn back(&self) -> &str {
        let is_ours = |path: &&str| {
            path.starts_with('/')
                && !path.starts_with("//")
                && path.bytes().all(|b| b.is_ascii_graphic() && b != b'\\')
        };
        Some(self.get("back")).filter(is_ours).unwrap_or("/")
    }

    fn note(&self) -> Option<String> {
        let note = self.get("note");
        Some(note[..note.floor_char_boundary(MAX_PROSE_BYTES)].replace('\0', " "))
            .filter(|it| !it.is_empty())
    }
}

fn incomplete() -> Refusal {
    Refusal::bad_request("The form is not complete", "Nothing was changed. Load the page again.")
}

pub fn submit(visit: &Visit<'_>, path: &[&str], form: &Form) -> Result<Flash, Refusal> {
    match *path {
        ["approvals", id] => decide(visit, id, form),
        ["actions", id] => give_verdict(visit, id, form),
        ["halts"] => halt(visit, form),
        ["verify"] => {
            visit.chain.begin(&visit.context.store);
            Ok(Ok("The ledger is being verified.".into()))
        }
        _ => Err(not_found("form")),
    }
}

fn decide(
    Visit { context, session, .. }: &Visit<'_>,
    id: &str,
    form: &Form,
) -> Result<Flash, Refusal> {
    let Some((_, token)) = session.operator else {
        return Ok(Err("Only an operator can decide this. Log in with your own token.".into()));
    };
    let decide = Decide {
        approval_id: id.parse().map_err(|_| not_found("approval"))?,
        policy: context.policy.clone(),
        token,
        approves: form.parsed("approves").ok_or_else(incomplete)?,
        note: form.note(),
    };
    Ok(match context.store.run_blocking(decide)? {
        Ok(approval) => Ok(format!("{} {}.", approval.asked.identity, standing(&approval))),
        Err(why) => Err(format!("Nothing was changed: {why}.")),
    })
}

fn give_verdict(
    Visit { context, session, .. }: &Visit<'_>,
    id: &str,
    form: &Form,
) -> Result<Flash, Refusal> {
    let verdict = Verdict::from_wire_name(form.get("verdict")).map_err(|_| incomplete())?;
    let receipt =
        Some(form.get("external_id")).filter(|it| !it.is_empty() && verdict == Verdict::Occurred);
    let Ok(receipt) = receipt.map(Name::from_str).transpose() else {
        return Ok(Err(
            "Nothing was changed: a receipt is one line, of 1,024 bytes at most.".into()
        ));
    };
    let resolution = Resolution {
        action_id: id.parse().map_err(|_| not_found("action"))?,
        verdict,
        attempt: Some(form.parsed("attempt").ok_or_else(incomplete)?),
        force: !form.get("force").is_empty(),
        external_id: receipt.map(|it| it.to_string()),
        note: form.note(),
        operator: session.name(),
    };
    Ok(match resolve(&context.store, resolution)? {
        Ok(action) => Ok(format!("{} is now {}.", action.identity, action.status)),
        Err(why @ Rejected::TooEarly(_)) => {
            Err(format!("Nothing was changed: {why}, or tick that you are certain."))
        }
        Err(why) => Err(format!("Nothing was changed: {why}.")),
    })
}

fn halt(Visit { context, session, .. }: &Visit<'_>, form: &Form) -> Result<Flash, Refusal> {
    let target = form
        .parsed("agent")
        .map(Halted::Agent)
        .or(form.parsed("run_id").map(Halted::Run))
        .ok_or_else(incomplete)?;
    let kind = form.parsed::<bool>("freezes").ok_or_else(incomplete)?.then_some(HaltKind::Frozen);
    let order =
        Order { target: target.clone(), with: None, reason: form.note(), operator: session.name() };
    match halts::rule(&context.store, order, kind) {
        Ok(_) => Ok(Ok(format!("{} {target}.", if kind.is_some() { "Froze" } else { "Thawed" }))),
        Err(Error::Refused(why)) => Ok(Err(format!("Nothing was changed: {why}."))),
        Err(error) => Err(error.into()),
    }
}
