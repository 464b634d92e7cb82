//! Support for the hooks of coding agents: Claude Code, Gemini CLI and Codex, called clients here.
//!
//! A hook is a command that a client runs at set moments, such as before each tool call. [`payload`]
//! reads what the client sends to a hook. The other modules edit the text of the client's settings
//! for `continuum hooks install` and `remove`; the command line reads and writes the files.

pub mod clients;
mod error;
pub mod forwarding;
mod json_edit;
pub mod line_endings;
pub mod payload;
mod python;
pub mod settings;
pub mod variables;
pub mod wrapping;
