//! Reads the little that a watcher needs of every event straight from its stored bytes. Parsing the
//! three events of each effect would cost a tenth of what sending the effect does.
//!
//! A quote inside a JSON string is escaped, so no text that an agent chose can match these patterns.

use std::sync::LazyLock;

use memchr::memmem::Finder;

static SEQUENCE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#","sequence":"#));
static ORIGIN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#","origin":""#));
static COMPLETED: LazyLock<Finder<'static>> =
    LazyLock::new(|| Finder::new(r#""outcome":"completed""#));
static WARNS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""warns":true"#));

/// How an event bears on the watcher.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// The watcher or the mailbox wrote the event.
    Own,
    /// The event is a step of an effect that is going well, and so can set off no rule.
    Routine,
    Notable,
}

/// Returns an event's run, as a JSON string with its quotes, and its sequence.
pub fn place(event: &[u8]) -> Option<(&[u8], u64)> {
    let event = event.strip_prefix(br#"{"run_id":"#)?;
    let (run, rest) = event.split_at(SEQUENCE.find(event)?);
    let digits = rest.get(SEQUENCE.needle().len()..)?.split(|byte| *byte == b',').next()?;
    Some((run, str::from_utf8(digits).ok()?.parse().ok()?))
}

/// An event that is not recognised is notable, and so is parsed.
pub fn interest(event: &[u8]) -> Interest {
    let from_origin = ORIGIN.find(event).and_then(|at| event.get(at + ORIGIN.needle().len()..));
    let Some(rest) = from_origin.and_then(|rest| rest.strip_prefix(br#"deterministic","type":""#))
    else {
        return Interest::Notable;
    };
    match rest.split(|byte| *byte == b'"').next().unwrap_or_default() {
        b"ADVISORY_RAISED" | b"ADVISORY_TAKEN" | b"WATCH_FAULTED" => Interest::Own,
        b"ACTION_CLAIMED" | b"ACTION_DISPATCHED" if WARNS.find(rest).is_none() => Interest::Routine,
        b"ACTION_SETTLED" if COMPLETED.find(rest).is_some() => Interest::Routine,
        _ => Interest::Notable,
    }
}
