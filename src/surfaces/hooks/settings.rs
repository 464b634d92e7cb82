//! Editing a client's settings as text, so that all the rest keeps its order, spacing and comments.

use serde::{Deserialize, Serialize};
use std::path::Path;
use strum::{Display, IntoStaticStr, VariantArray};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use jsonc_parser::json;

use super::clients::{Client, Hook, Kind};
use crate::model::text::WireName;

pub const MAX_SETTINGS_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Installed,
    Updated,
    Present,
}

#[derive(Serialize)]
pub struct Installed {
    pub kind: Kind,
    pub event: &'static str,
    matcher: &'static str,
    command: String,
    pub status: Outcome,
}

pub struct Settings {
    document: CstRootNode,
    pub root: CstObject,
    /// The program that is running, whatever it is called.
    program: String,
}

/// One of our hooks, where it stands.
struct Found {
    kind: Kind,
    event: String,
    list: CstArray,
    group: CstObject,
    handler: CstObject,
}

pub fn text_of(object: &CstObject, name: &str) -> Option<String> {
    object.get(name)?.value()?.as_string_lit()?.decoded_value().ok()
}

pub fn set_text(object: &CstObject, name: &str, text: &str) {
    match object.get(name) {
        Some(_) if text_of(object, name).as_deref() == Some(text) => {}
        Some(property) => property.set_value(text.into()),
        None => drop(object.append(name, text.into())),
    }
}

pub fn remove_if_empty(parent: &CstObject, name: &str) {
    let is_empty = parent.object_value(name).is_some_and(|it| it.properties().is_empty())
        || parent.array_value(name).is_some_and(|it| it.elements().is_empty());
    parent.get(name).filter(|_| is_empty).into_iter().for_each(|it| it.remove());
}

fn objects(list: &CstArray) -> impl Iterator<Item = CstObject> + use<> {
    list.elements().into_iter().filter_map(|it| it.as_object())
}

impl Settings {
    pub fn parse(text: &str, program: &str) -> Result<Self, String> {
        let options = ParseOptions {
            allow_missing_commas: false,
            allow_loose_object_property_names: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let document =
            CstRootNode::parse(text, &options).map_err(|why| format!("it is not JSON: {why}"))?;
        let root = document.object_value_or_create().ok_or("it is not a JSON object")?;
        let named = |name: &str| {
            root.properties().iter().filter(|it| it.decoded_name().as_deref() == Some(name)).count()
        };
        match ["hooks", "env", "security", "mcpServers"].into_iter().find(|name| named(name) > 1) {
            Some(name) => Err(format!("it has `{name}` twice")),
            None => Ok(Self { document, root, program: program.into() }),
        }
    }

    /// Which of our hooks a command is, if it runs that and nothing else. The Python CONTINUUM's count too.
    fn kind_of(&self, command: &str) -> Option<Kind> {
        let words = shlex::split(command)?;
        let (program, rest) = match words.as_slice() {
            [_, flag, module, rest @ ..] if flag == "-m" && module == "continuum.cli" => {
                ("continuum", rest)
            }
            [program, rest @ ..] => (program.as_str(), rest),
            [] => return None,
        };
        let is_ours = program == self.program
            || Path::new(program).file_stem().is_some_and(|it| it == "continuum");
        let mut rest = rest.iter().map(String::as_str);
        loop {
            match rest.next().filter(|_| is_ours)? {
                "--db" | "--home" | "--config" => drop(rest.next()),
                flag if flag.starts_with("--") => {}
                word => return Kind::from_wire_name(word).ok().filter(|_| rest.next().is_none()),
            }
        }
    }

    fn ours(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for property in self.root.object_value("hooks").iter().flat_map(CstObject::properties) {
            let (Some(event), Some(list)) = (property.decoded_name(), property.array_value())
            else {
                continue;
            };
            for group in objects(&list) {
                for handler in group.array_value("hooks").iter().flat_map(objects) {
                    let kind =
                        text_of(&handler, "command").and_then(|command| self.kind_of(&command));
                    let (event, list, group) = (event.clone(), list.clone(), group.clone());
                    found.extend(kind.map(|kind| Found { kind, event, list, group, handler }));
                }
            }
        }
        found
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.ours().iter().any(|it| it.kind == kind)
    }

    pub fn install(
        &self,
        client: Client,
        hook: &Hook,
        command: String,
    ) -> Result<Installed, String> {
        let Hook { kind, event, matcher } = *hook;
        let list =
            self.root.object_value_or_create("hooks").ok_or("its `hooks` is not an object")?;
        let list = list
            .array_value_or_create(event)
            .ok_or_else(|| format!("its `hooks.{event}` is not a list"))?;
        let before = self.to_string();
        let mut earlier = self.ours();
        earlier.retain(|it| it.kind == kind && it.event == event);
        let was_there = !earlier.is_empty();

        // Whatever a user has added to our entry stays, unless it shares a matcher that must change.
        let fits = |it: &Found| text_of(&it.group, "matcher").unwrap_or_default() == matcher;
        let is_alone =
            |it: &Found| it.group.array_value("hooks").is_some_and(|all| all.elements().len() == 1);
        let handler =
            match earlier.iter().position(fits).or_else(|| earlier.iter().position(is_alone)) {
                Some(place) => {
                    let kept = earlier.remove(place);
                    if !fits(&kept) {
                        set_text(&kept.group, "matcher", matcher);
                    }
                    Some(kept.handler)
                }
                None => {
                    let group =
                        list.append(json!({"matcher": matcher, "hooks": [{"type": "command"}]}));
                    group.as_object().and_then(|it| objects(&it.array_value("hooks")?).next())
                }
            };
        let handler = handler.ok_or("its `hooks` cannot be edited")?;
        set_text(&handler, "command", &command);
        if kind == Kind::Gate && client.can_fail_closed() && handler.get("onFailure").is_none() {
            handler.append("onFailure", CstInputValue::from("block"));
        }
        earlier.into_iter().for_each(|it| self.take_out(it));
        let status = match (was_there, before == self.to_string()) {
            (false, _) => Outcome::Installed,
            (true, false) => Outcome::Updated,
            (true, true) => Outcome::Present,
        };
        Ok(Installed { kind, event, matcher, command, status })
    }

    /// Gives how many there were.
    pub fn remove(&self, is_unwanted: impl Fn(Kind) -> bool) -> usize {
        self.ours()
            .into_iter()
            .filter(|it| is_unwanted(it.kind))
            .map(|it| self.take_out(it))
            .count()
    }

    /// With whatever held nothing else.
    fn take_out(&self, Found { event, list, group, handler, .. }: Found) {
        handler.remove();
        if group.array_value("hooks").is_some_and(|it| it.elements().is_empty()) {
            group.remove();
        }
        if let Some(hooks) = self.root.object_value("hooks").filter(|_| list.elements().is_empty())
        {
            remove_if_empty(&hooks, &event);
            remove_if_empty(&self.root, "hooks");
        }
    }
}

impl std::fmt::Display for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.document.fmt(f)
    }
}
