//! `continuum exec`: runs a command behind a private gateway, starts it again after a failure if
//! asked to, and exits as the command does.

mod command;
mod dry_run;
mod launch;
mod serving;
mod summary;

use std::time::Duration;

use self::dry_run::ScratchLedger;
use self::launch::{LaunchOutcome, Launcher};
use crate::app::home::Home;
use crate::cli::args::ExecArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::say;
use crate::sandbox::process::forbid_inspection;
use crate::sandbox::signals::Signals;
use crate::store::blocking;

/// The pause before a restart doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub fn run(home: &Home, args: &ExecArgs, is_json: bool) -> CliResult {
    forbid_inspection()?;
    if let Some(path) = args.draft_plan.as_ref().filter(|path| path.exists()) {
        return Err(CliError::usage("it exists already; name a new file").about(path.display()));
    }
    let run = args.serving.run_id.clone();
    let scratch = args.dry_run.then(|| ScratchLedger::copy_of(home)).transpose()?;
    let gateway_home = scratch.as_ref().map_or(home, |scratch| &scratch.home);
    let mut launcher = Launcher { home, gateway_home, args, is_json, run, signals: None };
    let mut pause = FIRST_PAUSE;
    let mut restarts = 0;
    loop {
        let may_restart = restarts < args.restarts;
        let LaunchOutcome { command, run, blocker } = launcher.launch(may_restart)?;
        if !may_restart || command.exit == Exit::Child(0) || command.was_told_to_stop {
            return Ok(command.exit);
        }
        let code = command.exit.code();
        if let Some(blocker) = blocker {
            say(format!("continuum: the command exited {code}, and is not restarted: {blocker}"));
            return Ok(command.exit);
        }
        restarts += 1;
        say(format!(
            "continuum: the command exited {code}; restart {restarts} of {} in {pause:?}",
            args.restarts
        ));
        if launcher.signals.as_mut().is_some_and(|signals| is_stopped_within(pause, signals)) {
            return Ok(command.exit);
        }
        pause = (pause * 2).min(MAX_PAUSE);
        launcher.run = Some(run);
    }
}

/// Sleeps for `pause`. Returns true at once if a signal tells `exec` to stop.
fn is_stopped_within(pause: Duration, signals: &mut Signals) -> bool {
    let told_to_stop = async {
        while !signals.has_been_told_to_stop() {
            signals.next().await;
        }
    };
    blocking::wait(async { tokio::time::timeout(pause, told_to_stop).await.is_ok() })
}
