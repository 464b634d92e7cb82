//! Messages on stderr for the person who started the process.
//!
//! These are not the gateway's log (see `logging.rs`). They have no timestamp or format, and they
//! work before the log has started.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes one line to stderr.
pub fn say(message: impl Display) {
    // If stderr is closed, there is nowhere left to report that.
    let _ = writeln!(io::stderr().lock(), "{message}");
}

/// Writes `warning: MESSAGE` to stderr.
pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}
