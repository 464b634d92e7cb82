//! The gateway's log, on stderr.

use std::io;
use std::sync::{Mutex, PoisonError};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Once this many lines wait to be written, new ones are dropped. Otherwise a reader of the log that
/// stalls would stall requests.
const MAX_LOG_BACKLOG: usize = 16_384;

/// The writer of the latest [`start`]. A process can install only one subscriber, and `exec` starts
/// the log anew for each launch.
static WRITER: Mutex<Option<NonBlocking>> = Mutex::new(None);

/// How each line of the log is written.
#[derive(Clone, Copy)]
pub enum LogFormat {
    Text,
    Json,
}

/// How much is logged. Each level includes the levels before it.
pub enum Verbosity {
    /// Warnings and errors.
    Warnings,
    /// Also what the gateway itself does, such as a reload.
    Events,
    /// Also one line for each request.
    Requests,
}

/// Starts the log. Dropping the returned guard writes out the lines that are still waiting.
/// A later call starts it again, with the first call's format and verbosity.
pub fn start(format: LogFormat, verbosity: Verbosity) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_LOG_BACKLOG).finish(io::stderr());
    let lock = || WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    if lock().replace(writer.clone()).is_some() {
        return guard;
    }
    let latest_writer = move || lock().clone().unwrap_or_else(|| writer.clone());
    let layer = tracing_subscriber::fmt::layer().with_writer(latest_writer).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Only a panic's location is logged. Its message may quote a request that was being parsed.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            at = panic.location().map(ToString::to_string),
            "a bug interrupted one task"
        )
    }));
    let (own, access) = match verbosity {
        Verbosity::Warnings => (Level::WARN, LevelFilter::OFF),
        Verbosity::Events => (Level::INFO, LevelFilter::OFF),
        Verbosity::Requests => (Level::INFO, LevelFilter::INFO),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("continuum", own).with_target("access", access))
        .init();
    guard
}
