//! The commands for a harness: the program, such as Claude Code, that runs an agent and calls its
//! tools.

mod hooks;
mod install;
mod mcp_servers;
mod servers;
mod user_file;
pub mod wrap;

use crate::app::errors::HomeError;
use crate::app::home::Home;
use crate::app::variables::is_in_judge;
use crate::cli::args::harness::{HarnessCommand, HooksCommand};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::Output;

/// Runs a harness command. It takes the search for the home as a `Result`, because a hook must
/// report even that failure with the exit code that its client expects.
pub fn run(home: Result<Home, HomeError>, command: HarnessCommand, out: &mut Output) -> CliResult {
    if is_in_judge() {
        use HarnessCommand::{Briefing, Mailbox, Observe, Precompact};
        let is_harmless_hook =
            matches!(command, Observe(_) | Briefing(_) | Precompact(_) | Mailbox(_));
        return if is_harmless_hook { Ok(Exit::Success) } else { Err(HomeError::InJudge.into()) };
    }
    match command {
        HarnessCommand::Mailbox(args) => hooks::mailbox(home, args, out).map_err(never_blocking),
        HarnessCommand::Gate(args) => hooks::gate(home, args, out),
        HarnessCommand::Observe(args) => hooks::observe(home, args, out).map_err(never_blocking),
        HarnessCommand::Briefing(args) => hooks::briefing(home, args, out).map_err(never_blocking),
        HarnessCommand::Precompact(args) => {
            hooks::precompact(home, args, out).map_err(never_blocking)
        }
        HarnessCommand::Mcp { .. } => servers::mcp(&home?),
        HarnessCommand::WrapMcp(args) => wrap::run(home, &args),
        HarnessCommand::Serve(args) => servers::serve(&home?, &args),
        HarnessCommand::Hooks(HooksCommand::Install(args)) => install::install(&home?, &args, out),
        HarnessCommand::Hooks(HooksCommand::Remove(target)) => {
            install::remove(&home?, &target, out)
        }
    }
}

/// Gives a hook's failure exit code 1. To a client, code 2 means "block the agent", which only the
/// gate may say.
fn never_blocking(error: CliError) -> CliError {
    CliError::error(error.message)
}
