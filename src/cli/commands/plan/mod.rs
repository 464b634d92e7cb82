//! `continuum plan`: checks and certifies a plan, judges its steps, and shows how far it has got.

mod accept;
mod certify;
mod show;

use std::io::Write;
use std::path::PathBuf;

pub use self::show::print_steps;
use super::people::approvals::{read_token, unknown_token};
use crate::app::home::Home;
use crate::app::variables::variable;
use crate::cli::args::plan::PlanCommand;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::Output;
use crate::config::plans;
use crate::ledger::plans::judge::Request;
use crate::policy::Policy;
use crate::policy::access::agents::Token;

pub fn run(home: &Home, command: PlanCommand, out: &mut Output) -> CliResult {
    match command {
        PlanCommand::Check { file, run_id } => certify::check(home, &file, run_id.as_ref(), out),
        PlanCommand::Certify(args) => certify::certify(home, args, out),
        PlanCommand::Show(args) => show::show(home, &args, out),
        PlanCommand::Export { run } => show::export(home, &run, out),
        PlanCommand::Accept(args) => {
            let request = match (args.retry, args.overrides, args.observation) {
                (true, ..) => Request::Retry,
                (_, true, _) => Request::Override,
                (.., true) => Request::ConfirmObservation,
                _ => Request::Accept,
            };
            let order = accept::Order {
                run: args.run,
                step: args.step,
                request,
                may_isolate: !args.no_isolate,
            };
            accept::run(home, order, args.operator, out)
        }
        PlanCommand::Reject { run, step, observation, operator } => {
            let request = if observation { Request::RejectObservation } else { Request::Reject };
            accept::run(
                home,
                accept::Order { run, step: Some(step), request, may_isolate: true },
                operator,
                out,
            )
        }
        PlanCommand::Schema => {
            writeln!(out, "{:#}", plans::schema())?;
            Ok(Exit::Success)
        }
    }
}

/// Returns the token of the operator who runs this command, or `None` if the config has no operators.
/// Anyone who can write the ledger is then an operator, but an agent that does as a refusal tells its
/// user to must not pass for one.
fn operator_token(policy: &Policy, file: Option<PathBuf>) -> Result<Option<Token>, CliError> {
    if !policy.operators.is_empty() {
        let token = read_token(file)?;
        return policy.operator(token).map(|_| Some(token)).ok_or_else(|| unknown_token(policy));
    }
    if variable("CONTINUUM_URL").is_some() {
        return Err(CliError::error(
            "only an operator can do this, and CONTINUUM_URL marks this as an agent's shell; an agent must ask its user",
        ));
    }
    Ok(None)
}
