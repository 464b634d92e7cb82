//! Adds our hooks to a client's JSON settings, and removes them.
//!
//! The settings are edited as a syntax tree, so that everything else in the file keeps its order,
//! spacing and comments. All the clients list their hooks in this shape:
//!
//! ```json
//! {"hooks": {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": "…"}]}]}}
//! ```
//!
//! Here `PreToolUse` is the *event*, the object with the matcher is a *group*, and the object with
//! the command is a *handler*.

use std::fmt;
use std::path::Path;

use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use jsonc_parser::{ParseOptions, json};
use serde::Serialize;
use strum::Display;

use super::clients::{Hook, HookClient, HookKind};
use super::error::SettingsEditError;
use super::json_edit::{objects_in, remove_if_empty, set_text, text_of};
use super::python;
use crate::model::text::WireName;

pub const MAX_SETTINGS_BYTES: usize = 16 * 1024 * 1024;
/// The top-level keys that we edit. If one appeared twice, the client might read the other copy.
const EDITED_KEYS: [&str; 4] = ["hooks", "env", "security", "mcpServers"];

/// What installing one hook, or one server's wrapper, did to the settings.
#[derive(Clone, Copy, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InstallStatus {
    /// The hook was added.
    Installed,
    /// The hook was there, and has been changed.
    Updated,
    /// The hook was already there as it should be.
    Present,
}

/// One hook, as `continuum hooks install` reports it.
#[derive(Serialize)]
pub struct InstalledHook {
    pub kind: HookKind,
    pub event: &'static str,
    matcher: &'static str,
    command: String,
    pub status: InstallStatus,
}

/// A client's settings file. The edits change it in place, and `to_string` returns its new text.
pub struct ClientSettings {
    document: CstRootNode,
    pub root: CstObject,
    /// The path of the running program. A hook that runs it is ours, even if it has been renamed.
    program: String,
}

/// One of our hooks that is already in the settings, with the nodes that contain it.
struct ExistingHook {
    kind: HookKind,
    event: String,
    /// All the groups of the event.
    groups: CstArray,
    group: CstObject,
    handler: CstObject,
}

impl ExistingHook {
    fn has_matcher(&self, matcher: &str) -> bool {
        text_of(&self.group, "matcher").unwrap_or_default() == matcher
    }

    fn is_alone_in_group(&self) -> bool {
        self.group.array_value("hooks").is_some_and(|handlers| handlers.elements().len() == 1)
    }
}

impl ClientSettings {
    /// Parses JSON, which may have comments and trailing commas. Empty text is an empty object.
    pub fn parse(text: &str, program: &str) -> Result<Self, SettingsEditError> {
        let document = CstRootNode::parse(text, &parse_options())?;
        let root = document.object_value_or_create().ok_or(SettingsEditError::RootNotObject)?;
        let names: Vec<_> =
            root.properties().iter().filter_map(|property| property.decoded_name()).collect();
        for key in EDITED_KEYS {
            if names.iter().filter(|name| *name == key).count() > 1 {
                return Err(SettingsEditError::DuplicateKey(key));
            }
        }
        Ok(Self { document, root, program: program.into() })
    }

    /// Returns which of our hooks a shell command runs, provided that it runs nothing else.
    ///
    /// `continuum --home /x gate` is our gate. `continuum gate && echo done` is the user's own hook.
    fn kind_of(&self, command: &str) -> Option<HookKind> {
        let words = shlex::split(command)?;
        let arguments = python::cli_arguments(&words).or_else(|| self.our_arguments(&words))?;
        let mut arguments = arguments.iter().map(String::as_str);
        loop {
            match arguments.next()? {
                // These flags are followed by a value, which is skipped.
                "--db" | "--home" | "--config" => drop(arguments.next()),
                flag if flag.starts_with("--") => {}
                subcommand => {
                    let is_last = arguments.next().is_none();
                    return HookKind::from_wire_name(subcommand).ok().filter(|_| is_last);
                }
            }
        }
    }

    /// Returns a command's arguments, if it runs our program.
    fn our_arguments<'a>(&self, words: &'a [String]) -> Option<&'a [String]> {
        let (program, arguments) = words.split_first()?;
        is_our_program(program, &self.program).then_some(arguments)
    }

    /// Finds all of our hooks, under any event. Entries of an unexpected shape are skipped.
    fn existing_hooks(&self) -> Vec<ExistingHook> {
        let mut found = Vec::new();
        for property in self.root.object_value("hooks").iter().flat_map(CstObject::properties) {
            let Some(event) = property.decoded_name() else { continue };
            let Some(groups) = property.array_value() else { continue };
            for group in objects_in(&groups) {
                for handler in group.array_value("hooks").iter().flat_map(objects_in) {
                    let Some(command) = text_of(&handler, "command") else { continue };
                    let Some(kind) = self.kind_of(&command) else { continue };
                    found.push(ExistingHook {
                        kind,
                        event: event.clone(),
                        groups: groups.clone(),
                        group: group.clone(),
                        handler,
                    });
                }
            }
        }
        found
    }

    /// Returns whether one of our hooks of this kind is installed.
    pub fn has(&self, kind: HookKind) -> bool {
        self.existing_hooks().iter().any(|hook| hook.kind == kind)
    }

    /// Makes the settings run `command` for `hook`, exactly once. Any duplicates are removed.
    pub fn install(
        &self,
        client: HookClient,
        hook: &Hook,
        command: String,
    ) -> Result<InstalledHook, SettingsEditError> {
        let Hook { kind, event, matcher } = *hook;
        let events = self
            .root
            .object_value_or_create("hooks")
            .ok_or(SettingsEditError::NotObject("hooks"))?;
        let groups = events
            .array_value_or_create(event)
            .ok_or_else(|| SettingsEditError::NotList(format!("hooks.{event}")))?;
        let text_before = self.to_string();
        let mut existing = self.existing_hooks();
        existing.retain(|hook| hook.kind == kind && hook.event == event);
        let was_installed = !existing.is_empty();

        let handler = reuse_handler(&mut existing, matcher)
            .or_else(|| append_handler(&groups, matcher))
            .ok_or(SettingsEditError::HooksNotEditable)?;
        set_text(&handler, "command", &command);
        if kind == HookKind::Gate && client.can_fail_closed() && handler.get("onFailure").is_none()
        {
            handler.append("onFailure", CstInputValue::from("block"));
        }
        for duplicate in existing {
            self.remove_hook(duplicate);
        }

        let status = if !was_installed {
            InstallStatus::Installed
        } else if text_before == self.to_string() {
            InstallStatus::Present
        } else {
            InstallStatus::Updated
        };
        Ok(InstalledHook { kind, event, matcher, command, status })
    }

    /// Removes our hooks of the kinds that `is_unwanted` accepts, and returns how many there were.
    pub fn remove(&self, is_unwanted: impl Fn(HookKind) -> bool) -> usize {
        let mut unwanted = self.existing_hooks();
        unwanted.retain(|hook| is_unwanted(hook.kind));
        let count = unwanted.len();
        for hook in unwanted {
            self.remove_hook(hook);
        }
        count
    }

    /// Removes a handler, and then its group, its event and `hooks` itself if they are left empty.
    fn remove_hook(&self, ExistingHook { event, groups, group, handler, .. }: ExistingHook) {
        handler.remove();
        if group.array_value("hooks").is_some_and(|handlers| handlers.elements().is_empty()) {
            group.remove();
        }
        if groups.elements().is_empty()
            && let Some(events) = self.root.object_value("hooks")
        {
            remove_if_empty(&events, &event);
            remove_if_empty(&self.root, "hooks");
        }
    }
}

impl fmt::Display for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.document.fmt(f)
    }
}

/// Returns the JSON syntax that a client's file may use, which includes comments and trailing commas.
pub(super) fn parse_options() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    }
}

/// Returns whether `program` is the running one, at `own_path`, or any program named `continuum`.
pub(super) fn is_our_program(program: &str, own_path: &str) -> bool {
    program == own_path || Path::new(program).file_stem().is_some_and(|stem| stem == "continuum")
}

/// Takes a handler out of `existing` to be used again, so that it keeps whatever the user added to
/// it, such as a timeout.
///
/// A handler whose group has the wrong matcher is reused only if it is alone in that group, since
/// changing the matcher would also affect the user's hooks there.
fn reuse_handler(existing: &mut Vec<ExistingHook>, matcher: &str) -> Option<CstObject> {
    if let Some(index) = existing.iter().position(|hook| hook.has_matcher(matcher)) {
        return Some(existing.remove(index).handler);
    }
    let index = existing.iter().position(ExistingHook::is_alone_in_group)?;
    let hook = existing.remove(index);
    set_text(&hook.group, "matcher", matcher);
    Some(hook.handler)
}

/// Appends a new group to an event, and returns the group's one handler, which has no command yet.
fn append_handler(groups: &CstArray, matcher: &str) -> Option<CstObject> {
    let group = groups.append(json!({"matcher": matcher, "hooks": [{"type": "command"}]}));
    objects_in(&group.as_object()?.array_value("hooks")?).next()
}
