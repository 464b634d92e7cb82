//! Serves a running command, passes signals on to it, and waits for its last requests.

use std::time::Duration;

use tokio::sync::Notify;

use crate::app::assembly::Assembly;
use crate::app::signals::Hangups;
use crate::cli::exit::{CliError, Exit};
use crate::cli::output::say;
use crate::gateway::listen::listener::Listeners;
use crate::sandbox::process::Process;
use crate::sandbox::signals::{INTERRUPT, Signals};

/// A signal that arrives this soon after the command has ended may be the one that ended it, and
/// so is not taken as a request to stop waiting.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

/// How the command ended.
pub struct CommandEnd {
    pub exit: Exit,
    /// Whether `exec` itself got a signal that would have ended it.
    pub was_told_to_stop: bool,
}

/// Serves until the command has ended and its requests have finished, or until the user gives up
/// waiting for those.
pub async fn serve_command(
    assembly: Assembly,
    listeners: Listeners,
    process: &mut Process,
    signals: &mut Signals,
) -> Result<CommandEnd, CliError> {
    let command_ended = Notify::new();
    let mut exit = Ok(Exit::Error);
    let supervise = async {
        exit = forward_signals_until_exit(process, signals).await;
        command_ended.notify_one();
        until_user_gives_up(signals).await;
    };
    tokio::select! {
        () = assembly.serve(listeners, Hangups::default(), command_ended.notified()) => {}
        () = supervise => {}
    }
    Ok(CommandEnd { exit: exit?, was_told_to_stop: signals.has_been_told_to_stop() })
}

async fn forward_signals_until_exit(
    process: &mut Process,
    signals: &mut Signals,
) -> Result<Exit, CliError> {
    let mut was_interrupted = false;
    loop {
        tokio::select! {
            biased;
            caught = signals.next() => {
                was_interrupted |= caught.number == INTERRUPT;
                // The terminal has already sent its signal to the command.
                if !caught.is_from_terminal {
                    process.signal(caught.number);
                }
            }
            code = process.wait() => return Ok(match code? {
                code if was_interrupted && code == Exit::Interrupted.code() => Exit::Interrupted,
                code => Exit::Child(code),
            }),
        }
    }
}

/// Says that requests are still in flight, and completes when a signal asks to stop anyway.
async fn until_user_gives_up(signals: &mut Signals) {
    tokio::time::sleep(SIGNAL_LAG).await;
    signals.forget_earlier();
    say(
        "continuum: waiting for the requests in flight; Ctrl-C stops now, and leaves their outcome unknown",
    );
    while !signals.next().await.asks_to_stop() {}
}
