//! `continuum plan check` and `plan certify`.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::operator_token;
use crate::app::home::Home;
use crate::cli::args::plan::CertifyArgs;
use crate::cli::commands::storage::attest::parse_file;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::read_input;
use crate::cli::output::{Output, say, warn};
use crate::config::plans::{self, MAX_PLAN_BYTES, PlanContext};
use crate::config::{Diagnostic, Format};
use crate::ledger::plans::certify::{Certified, CertifyPlan};
use crate::ledger::rows::ProposalRow;
use crate::model::approval::listed;
use crate::model::ids::RunId;
use crate::model::plan::Plan;
use crate::model::run::Run;
use crate::model::text::{counted, shell_word};
use crate::ops::operator::attest::Signer;
use crate::ops::operator::plans::certify;
use crate::ops::operator::report::pruned_until;
use crate::policy::Policy;
use crate::store::{Access, Snapshot};

/// A plan's text, and what messages call it.
struct Source {
    name: String,
    bytes: Vec<u8>,
    format: Format,
}

impl Source {
    fn of_file(path: &Path) -> Result<Self, CliError> {
        let bytes = read_input(path, MAX_PLAN_BYTES)?;
        Ok(Self { name: path.display().to_string(), format: Format::of(path, &bytes), bytes })
    }

    /// The hash makes sure that the agent has not replaced the proposal since the operator read it.
    fn of_proposal(snapshot: &Snapshot, run: &RunId, hash: &str) -> Result<Self, CliError> {
        let proposal = snapshot.get::<ProposalRow>(run)?;
        let proposal =
            proposal.filter(|row| row.digest.to_string().eq_ignore_ascii_case(hash.trim()));
        let proposal = proposal.ok_or_else(|| {
            CliError::error("the run has no proposal with this hash; `continuum plan show --proposal` prints the present one")
        })?;
        let bytes = format!("{:#}", json!(proposal.plan)).into_bytes();
        Ok(Self { name: "the proposal".into(), bytes, format: Format::Json })
    }

    fn compile(&self, policy: &Policy, run: Option<&Run>) -> Result<Plan, Vec<Diagnostic>> {
        let context = PlanContext { policy, granted: run.map(|run| &run.capabilities) };
        let compiled = plans::compile(&self.name, &self.bytes, self.format, context)?;
        compiled.warnings.iter().for_each(warn);
        Ok(compiled.value)
    }
}

fn report_faults(faults: &[Diagnostic], out: &mut Output) -> CliResult {
    if out.is_json {
        let faults: Vec<_> = faults.iter().map(Diagnostic::to_json).collect();
        out.json(&json!({"valid": false, "faults": faults}))?;
        return Ok(Exit::Error);
    }
    faults.iter().for_each(|fault| say(format!("error: {fault}")));
    Err(CliError::error(format!("the plan has {}", counted(faults.len() as u64, "fault"))))
}

fn find_run(snapshot: &Snapshot, run: &RunId) -> Result<Run, CliError> {
    snapshot.run(run)?.ok_or_else(|| {
        let start = format!("continuum start {}", shell_word(run.as_str()));
        CliError::usage(format!("no such run: '{run}'; start it first, with `{start}`"))
    })
}

pub fn check(home: &Home, file: &Path, run: Option<&RunId>, out: &mut Output) -> CliResult {
    let policy = home.config()?.policy;
    let run = match run {
        Some(run) => Some(find_run(&*home.database(Access::Read)?.snapshot()?, run)?),
        None => None,
    };
    let plan = match Source::of_file(file)?.compile(&policy, run.as_ref()) {
        Ok(plan) => plan,
        Err(faults) => return report_faults(&faults, out),
    };
    let digest = plan.digest();
    let roles = policy.roles_to_certify(&plan);
    let capabilities = policy.capabilities_of(&plan.steps);
    if out.is_json {
        let steps = plan.steps.len();
        out.json(&json!({
            "valid": true, "faults": [], "digest": digest, "steps": steps, "roles": roles, "capabilities": capabilities,
        }))?;
        return Ok(Exit::Success);
    }
    out.line(format!(
        "the plan is valid: {}, hash {digest}",
        counted(plan.steps.len() as u64, "step")
    ))?;
    if !capabilities.is_empty() {
        let names: Vec<_> = capabilities.iter().map(|capability| capability.as_str()).collect();
        out.line(format!("it uses the capabilities: {}", names.join(", ")))?;
    }
    if !roles.is_empty() {
        out.line(format!("it must be certified by: {}", listed(&roles)))?;
    }
    Ok(Exit::Success)
}

pub fn certify(home: &Home, args: CertifyArgs, out: &mut Output) -> CliResult {
    let CertifyArgs { run, file, proposal, key, operator } = args;
    let config = home.config()?;
    config.fill_readable_secrets();
    let policy = Arc::new(config.policy);
    let token = operator_token(&policy, operator.token_file)?;
    let signer = key.map(|key| parse_file(&key, Signer::read)).transpose()?;
    let store = home.store_for(Access::Write, &policy)?;
    let row = find_run(&*store.database().snapshot()?, &run)?;
    if let Some(until) = pruned_until(&*store.database().snapshot()?, &run)? {
        warn(format!(
            "the plan may not count the run's effects from before {until}, which have been pruned"
        ));
    }
    let source = match file {
        Some(file) => Source::of_file(&file)?,
        None => Source::of_proposal(
            &*store.database().snapshot()?,
            &run,
            &proposal.unwrap_or_default(),
        )?,
    };
    let plan = match source.compile(&policy, Some(&row)) {
        Ok(plan) => Arc::new(plan),
        Err(faults) => return report_faults(&faults, out),
    };
    let roles = policy.roles_to_certify(&plan);
    if !policy.can_fill(&roles) {
        return Err(CliError::error(format!(
            "the plan must be certified by {}, each a different person; add them under [operators.NAME]",
            listed(&roles)
        )));
    }
    let digest = plan.digest();
    let workspace = home.workspace()?;
    let has_no_project = workspace.project.as_os_str().is_empty();
    let command = CertifyPlan {
        run: run.clone(),
        plan,
        policy,
        token,
        note: operator.note,
        signature: signer.as_ref().map(|signer| certify::sign(signer, &run, digest)),
        directory: has_no_project.then(|| workspace.bounds.to_string_lossy().into_owned()),
        earlier: Default::default(),
    };

    let outcome = certify::certify(&store, command)?;
    if signer.is_some() && !matches!(outcome, Certified::Now { .. }) {
        warn("nothing was signed, since only the certification that puts a plan in force signs it");
    }
    let mut missing = Vec::new();
    let text = match outcome {
        Certified::Now { version, kept: 0 } => {
            format!("is certified for '{run}', as version {version}")
        }
        Certified::Now { version, kept } => {
            format!(
                "is certified for '{run}', as version {version}, and counts {}",
                counted(kept, "earlier effect")
            )
        }
        Certified::Already => format!("is in force for '{run}' already"),
        Certified::DropsDoubt(step) => {
            let cause = format!(
                "the step '{step}' has an effect under way or in doubt, for which the new plan has no step; settle it first, as `continuum actions` explains"
            );
            return Err(CliError::new(Exit::NeedsPerson, cause));
        }
        Certified::Awaits(roles) => {
            missing = roles;
            format!("is not in force yet, and still needs: {}", listed(&missing))
        }
    };
    let json = json!({"run_id": run, "digest": digest, "certified": missing.is_empty(), "missing_roles": missing});
    out.json_or_line(&json, format!("the plan {digest} {text}"))?;
    Ok(if missing.is_empty() { Exit::Success } else { Exit::NeedsPerson })
}
