//! The commands by which people approve, stop and watch.

mod approvals;
pub mod dashboard;
mod halts;
pub mod webhooks;

use crate::app::home::Home;
use crate::cli::args::people::Command;
use crate::cli::exit::Outcome;
use crate::cli::output::Out;
use crate::model::halt::HaltKind;

pub async fn run(home: &Home, command: Command, out: &mut Out) -> Outcome {
    match command {
        Command::Dashboard(args) => dashboard::run(home, &args).await,
        Command::Approvals { approval_id } => approvals::list(home, approval_id, out),
        Command::Approve(args) => approvals::decide(home, args, true, out).await,
        Command::Reject(args) => approvals::decide(home, args, false, out).await,
        Command::Freeze(args) => halts::rule(home, args, Some(HaltKind::Frozen), out).await,
        Command::Revoke(args) => halts::rule(home, args, Some(HaltKind::Revoked), out).await,
        Command::Thaw(args) => halts::rule(home, args, None, out).await,
        Command::NotifyTest(args) => webhooks::test(home, &args, out).await,
    }
}
