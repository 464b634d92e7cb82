//! Puts `continuum wrap-mcp` in front of the stdio MCP servers in a client's file, and takes it out.
//!
//! ```text
//! command = "python"      becomes      command = "/bin/continuum"
//! args = ["pay.py"]                    args = ["--home", "…", "wrap-mcp", "pay", "--", "python", "pay.py"]
//! ```
//!
//! [`json`] and [`toml`] only find where each server's strings are. The edits replace those ranges of
//! the text, so every other byte stays, and the server's command keeps its quotes and escapes.

mod json;
mod toml;

use std::ops::Range;
use std::path::Path;

use serde::Serialize;

use super::clients::HookClient;
use super::error::SettingsEditError;
use super::settings::{InstallStatus, is_our_program};

/// The subcommand that stands in for a server.
pub const SUBCOMMAND: &str = "wrap-mcp";
/// The space after the bracket marks an `args` list that wrapping created, and unwrapping removes.
/// A list that the user left empty gets its first item with no space before it.
const CREATED_LIST_START: &str = "[ ";

/// How to start the wrapper.
pub struct Wrapper<'a> {
    /// The path of this binary.
    pub program: &'a str,
    /// The arguments before the subcommand, such as `--home` and its value.
    pub flags: &'a [String],
}

/// Which servers [`wrap`] edits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    All,
    /// Only the servers that are wrapped already, whose wrapper is brought up to date.
    AlreadyWrapped,
}

/// One server, as `continuum hooks install` reports it. Its command line is left out, because that
/// often holds an API key.
#[derive(Serialize)]
pub struct WrappedServer {
    pub name: String,
    pub status: InstallStatus,
}

/// A file's new text, and the servers that the edit was about.
pub struct Edited<T> {
    pub text: String,
    pub servers: Vec<T>,
}

/// A stdio server in a client's file.
struct Server {
    name: String,
    command: StringLiteral,
    args: Option<ArgumentList>,
    /// Where `args` goes if the server has none. `None` if the file's syntax leaves no place for it.
    args_place: Option<ArgsPlace>,
}

struct StringLiteral {
    value: String,
    /// The range of the text, with its quotes.
    range: Range<usize>,
}

struct ArgumentList {
    items: Vec<StringLiteral>,
    /// The range of the text, with its brackets.
    range: Range<usize>,
}

struct ArgsPlace {
    offset: usize,
    /// The text that comes before the list, such as `, "args": `.
    lead: String,
}

/// The parts of a wrapped server's `args`.
struct WrappedArguments<'a> {
    list: &'a ArgumentList,
    /// The range from the first argument to the `--`.
    wrapper_range: Range<usize>,
    wrapper_words: &'a [StringLiteral],
    command: &'a StringLiteral,
    first_own_argument: Option<&'a StringLiteral>,
}

/// New text for a range of the file.
struct Replacement {
    range: Range<usize>,
    text: String,
}

/// Wraps the selected servers, each exactly once. Continuum's own MCP server is left alone.
pub fn wrap(
    client: HookClient,
    text: &str,
    wrapper: &Wrapper<'_>,
    selection: Selection,
) -> Result<Edited<WrappedServer>, SettingsEditError> {
    if selection == Selection::AlreadyWrapped && !text.contains(SUBCOMMAND) {
        return Ok(Edited { text: text.into(), servers: Vec::new() });
    }
    let mut replacements = Vec::new();
    let mut servers = Vec::new();
    for server in stdio_servers(client, text)? {
        let wrapped = server.wrapped_arguments(wrapper.program);
        let is_selected = selection == Selection::All && !server.is_ours(wrapper.program);
        if wrapped.is_none() && !is_selected {
            continue;
        }
        let flags = wrapper.flags.iter().map(String::as_str);
        let words: Vec<_> = flags.chain([SUBCOMMAND, &server.name, "--"]).collect();
        if let Some(word) = words.iter().chain([&wrapper.program]).find(|word| client.alters(word))
        {
            return Err(SettingsEditError::AlteredArgument((*word).into()));
        }
        let quoted_words = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(", ");
        let status = match wrapped {
            None => {
                replacements.push(server.prepend_arguments(text, &quoted_words)?);
                InstallStatus::Installed
            }
            Some(wrapped) if server.command.value == wrapper.program && wrapped.has(&words) => {
                servers.push(WrappedServer { name: server.name, status: InstallStatus::Present });
                continue;
            }
            Some(wrapped) => {
                replacements.push(Replacement { range: wrapped.wrapper_range, text: quoted_words });
                InstallStatus::Updated
            }
        };
        let program = quoted(wrapper.program);
        replacements.push(Replacement { range: server.command.range, text: program });
        servers.push(WrappedServer { name: server.name, status });
    }
    Ok(Edited { text: apply(client, text, replacements)?, servers })
}

/// Undoes [`wrap`], and names the servers that were wrapped. `program` is the path of this binary.
pub fn unwrap(
    client: HookClient,
    text: &str,
    program: &str,
) -> Result<Edited<String>, SettingsEditError> {
    if !text.contains(SUBCOMMAND) {
        return Ok(Edited { text: text.into(), servers: Vec::new() });
    }
    let mut replacements = Vec::new();
    let mut servers = Vec::new();
    for server in stdio_servers(client, text)? {
        let Some(wrapped) = server.wrapped_arguments(program) else { continue };
        let added =
            server.created_args(text, &wrapped).unwrap_or_else(|| wrapped.added_range(text));
        let command = text[wrapped.command.range.clone()].to_owned();
        replacements.push(Replacement { range: added, text: String::new() });
        replacements.push(Replacement { range: server.command.range, text: command });
        servers.push(server.name);
    }
    Ok(Edited { text: apply(client, text, replacements)?, servers })
}

fn stdio_servers(client: HookClient, text: &str) -> Result<Vec<Server>, SettingsEditError> {
    match client {
        HookClient::ClaudeCode => json::stdio_servers(text, json::is_remote_in_claude_code),
        HookClient::Gemini => json::stdio_servers(text, json::is_remote_in_gemini),
        HookClient::Codex => toml::stdio_servers(text),
    }
}

/// Makes the replacements, and checks that the client could still read the result.
fn apply(
    client: HookClient,
    text: &str,
    mut replacements: Vec<Replacement>,
) -> Result<String, SettingsEditError> {
    let mut edited = text.to_owned();
    // Working from the end keeps the earlier ranges valid.
    replacements.sort_by_key(|replacement| replacement.range.start);
    for Replacement { range, text } in replacements.into_iter().rev() {
        edited.replace_range(range, &text);
    }
    stdio_servers(client, &edited).map_err(|_| SettingsEditError::ServersNotEditable)?;
    Ok(edited)
}

/// Writes a string that means the same in JSON and in TOML. Only TOML needs DEL to be escaped.
fn quoted(word: &str) -> String {
    serde_json::Value::from(word).to_string().replace('\u{7f}', r"\u007f")
}

impl Server {
    /// Returns the arguments that follow continuum's global flags.
    fn subcommand_words(&self) -> &[StringLiteral] {
        let mut words = self.args.as_ref().map_or(&[][..], |list| &list.items);
        loop {
            words = match words {
                [flag, _, rest @ ..] if matches!(&*flag.value, "--home" | "--config" | "--db") => {
                    rest
                }
                [flag, rest @ ..] if flag.value.starts_with("--") => rest,
                _ => return words,
            };
        }
    }

    /// Returns whether this server is `continuum mcp`, under either of its names.
    fn is_ours(&self, program: &str) -> bool {
        let command = &self.command.value;
        let runs_mcp = self.subcommand_words().first().is_some_and(|word| word.value == "mcp");
        (is_our_program(command, program) && runs_mcp)
            || Path::new(command).file_stem().is_some_and(|stem| stem == "continuum-mcp")
    }

    /// Returns the parts of the server's `args`, if the server is wrapped.
    fn wrapped_arguments(&self, program: &str) -> Option<WrappedArguments<'_>> {
        let list = self.args.as_ref()?;
        let first = list.items.first()?;
        let [subcommand, _name, separator, command, own @ ..] = self.subcommand_words() else {
            return None;
        };
        // A binary that had another name when it wrapped the server is known by its first flag.
        let runs_us = is_our_program(&self.command.value, program) || first.value == "--home";
        let is_wrapped = runs_us && subcommand.value == SUBCOMMAND && separator.value == "--";
        is_wrapped.then(|| WrappedArguments {
            list,
            wrapper_range: first.range.start..separator.range.end,
            wrapper_words: &list.items[..list.items.len() - own.len() - 1],
            command,
            first_own_argument: own.first(),
        })
    }

    /// Puts the wrapper's words and the server's command at the start of `args`.
    fn prepend_arguments(
        &self,
        text: &str,
        quoted_words: &str,
    ) -> Result<Replacement, SettingsEditError> {
        let added = format!("{quoted_words}, {}", &text[self.command.range.clone()]);
        let insert = |offset, text| Ok(Replacement { range: offset..offset, text });
        match (&self.args, &self.args_place) {
            (Some(list), _) => match list.items.first() {
                Some(first) => insert(first.range.start, format!("{added}, ")),
                None => insert(list.range.start + 1, added),
            },
            (None, Some(ArgsPlace { offset, lead })) => {
                insert(*offset, format!("{lead}{CREATED_LIST_START}{added} ]"))
            }
            (None, None) => Err(SettingsEditError::NoPlaceForArgs { server: self.name.clone() }),
        }
    }

    /// Returns the range of the whole `args` field, if wrapping created it and the user has added
    /// nothing. After a formatter has moved the field, it is no longer recognised, and stays empty.
    fn created_args(&self, text: &str, wrapped: &WrappedArguments<'_>) -> Option<Range<usize>> {
        let ArgsPlace { offset, lead } = self.args_place.as_ref()?;
        let before_items = text.get(*offset..wrapped.wrapper_range.start)?;
        let is_created = before_items == format!("{lead}{CREATED_LIST_START}")
            && wrapped.first_own_argument.is_none();
        is_created.then_some(*offset..wrapped.list.range.end)
    }
}

impl WrappedArguments<'_> {
    fn has(&self, words: &[&str]) -> bool {
        self.wrapper_words.iter().map(|word| word.value.as_str()).eq(words.iter().copied())
    }

    /// Returns the range of the items that wrapping added, with the comma and spaces after them.
    fn added_range(&self, text: &str) -> Range<usize> {
        let rest = &text[self.command.range.end..];
        let after_comma = rest.trim_start().strip_prefix(',').map_or(rest, str::trim_start);
        self.wrapper_range.start..text.len() - after_comma.len()
    }
}
