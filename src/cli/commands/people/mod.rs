//! The commands with which operators approve requests, stop agents and watch them.

pub mod approvals;
pub mod dashboard;
mod halts;
pub mod repeats;
pub mod webhooks;

use crate::app::home::Home;
use crate::cli::args::people::PeopleCommand;
use crate::cli::exit::CliResult;
use crate::cli::output::Output;
use crate::model::halt::HaltKind;

pub fn run(home: &Home, command: PeopleCommand, out: &mut Output) -> CliResult {
    match command {
        PeopleCommand::Dashboard(args) => dashboard::run(home, &args),
        PeopleCommand::Approvals { approval_id } => approvals::list(home, approval_id, out),
        PeopleCommand::Approve(args) => approvals::decide(home, args, true, out),
        PeopleCommand::Reject(args) => approvals::decide(home, args, false, out),
        PeopleCommand::Repeats { run } => repeats::list(home, run.as_ref(), out),
        PeopleCommand::Freeze(args) => halts::set(home, args, Some(HaltKind::Frozen), out),
        PeopleCommand::Revoke(args) => halts::set(home, args, Some(HaltKind::Revoked), out),
        PeopleCommand::Thaw(args) => halts::set(home, args, None, out),
        PeopleCommand::NotifyTest(args) => webhooks::test(home, &args, out),
    }
}
