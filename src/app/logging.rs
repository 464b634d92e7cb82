//! The gateway's log, on stderr.

use std::io;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cli::args::LogFormat;

/// Past this many unwritten lines the log drops some, so that a stalled reader cannot stall requests.
const MAX_LOG_BACKLOG: usize = 16_384;

/// Each has all that the one before has.
pub enum Detail {
    Warnings,
    Events,
    Requests,
}

pub fn start(format: LogFormat, detail: Detail) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_LOG_BACKLOG).finish(io::stderr());
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // A panic's own message may quote what was being parsed.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            at = panic.location().map(ToString::to_string),
            "a bug interrupted one task"
        )
    }));
    let (own, access) = match detail {
        Detail::Warnings => (Level::WARN, LevelFilter::OFF),
        Detail::Events => (Level::INFO, LevelFilter::OFF),
        Detail::Requests => (Level::INFO, LevelFilter::INFO),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("continuum", own).with_target("access", access))
        .init();
    guard
}
