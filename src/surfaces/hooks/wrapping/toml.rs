//! Finds the stdio servers in `mcp_servers`, in Codex's `config.toml`.

use toml_edit::{Document, Item, Value};

use super::{ArgsPlace, ArgumentList, Server, StringLiteral};
use crate::surfaces::hooks::error::SettingsEditError;
use crate::surfaces::hooks::line_endings::first_line_ending;

pub fn stdio_servers(text: &str) -> Result<Vec<Server>, SettingsEditError> {
    let config = Document::parse(text)
        .map_err(|error| SettingsEditError::NotToml(error.message().into()))?;
    let Some(listed) = config.get("mcp_servers") else { return Ok(Vec::new()) };
    let listed = listed.as_table_like().ok_or(SettingsEditError::NotTable("mcp_servers"))?;
    let mut servers = Vec::new();
    for (name, fields) in listed.iter() {
        // A server that Codex reaches by URL has no command.
        let Some(command) = fields.get("command") else { continue };
        let malformed = || SettingsEditError::MalformedServer { server: name.into() };
        let command = command.as_value().and_then(string).ok_or_else(malformed)?;
        let args = fields.get("args");
        let args = args.map(|args| string_list(args).ok_or_else(malformed)).transpose()?;
        let args_place = args_place(text, fields, &command);
        servers.push(Server { name: name.into(), command, args, args_place });
    }
    Ok(servers)
}

/// Returns the place for `args`: after the command in an inline table, or else on the next line.
fn args_place(text: &str, server: &Item, command: &StringLiteral) -> Option<ArgsPlace> {
    if let Some(table) = server.as_inline_table() {
        let place = ArgsPlace { offset: command.range.end, lead: ", args = ".into() };
        // In `{ pay.command = "x" }`, a plain `args` would not belong to `pay`.
        return (!table.is_dotted()).then_some(place);
    }
    // The new line starts as the command's does, with its indentation and any dotted keys.
    let key_start = server.as_table()?.key("command")?.span()?.start;
    let line_start = text[..key_start].rsplit('\n').next()?;
    let rest_of_line = text[command.range.end..].lines().next().unwrap_or_default();
    Some(ArgsPlace {
        offset: command.range.end + rest_of_line.len(),
        lead: format!("{}{line_start}args = ", first_line_ending(text)),
    })
}

fn string(value: &Value) -> Option<StringLiteral> {
    Some(StringLiteral { value: value.as_str()?.into(), range: value.span()? })
}

fn string_list(item: &Item) -> Option<ArgumentList> {
    let list = item.as_array()?;
    let items = list.iter().map(string).collect::<Option<_>>()?;
    Some(ArgumentList { items, range: list.span()? })
}
