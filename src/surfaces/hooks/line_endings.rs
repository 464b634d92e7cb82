//! Keeps a file's line endings through an edit. The TOML printer ends every line with LF.

use std::collections::{HashMap, VecDeque};

/// Returns the ending that a new line in `text` should have.
pub fn first_line_ending(text: &str) -> &'static str {
    let first = text.split_inclusive('\n').next().unwrap_or_default();
    if first.ends_with("\r\n") { "\r\n" } else { "\n" }
}

/// Gives each line of `edited` the ending that it had in `original`, and a new line that of the
/// first line. If `original` had no ending after its last line, the result has none either.
pub fn restore_line_endings(original: &str, edited: &str) -> String {
    let mut endings = HashMap::<&str, VecDeque<&str>>::new();
    for (line, whole) in original.lines().zip(original.split_inclusive('\n')) {
        if whole.ends_with('\n') {
            endings.entry(key_of(line)).or_default().push_back(&whole[line.len()..]);
        }
    }
    let default = first_line_ending(original);
    let is_terminated = original.is_empty() || original.ends_with('\n');
    let mut restored = String::new();
    let mut lines = edited.lines().peekable();
    while let Some(line) = lines.next() {
        restored += line;
        if is_terminated || lines.peek().is_some() {
            restored +=
                endings.get_mut(key_of(line)).and_then(VecDeque::pop_front).unwrap_or(default);
        }
    }
    restored
}

/// Returns the part of a line before its value, by which the line is still known after an edit.
fn key_of(line: &str) -> &str {
    line.split_once('=').map_or(line, |(key, _)| key)
}
