//! Finds the stdio servers in `mcpServers`, in Claude Code's `.mcp.json` or Gemini CLI's settings.

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::{CollectOptions, parse_to_ast};

use super::{ArgsPlace, ArgumentList, Server, StringLiteral};
use crate::surfaces::hooks::error::SettingsEditError;
use crate::surfaces::hooks::settings::parse_options;

/// Claude Code chooses the transport by `type`, which is `stdio` if it is left out.
pub fn is_remote_in_claude_code(server: &Object<'_>) -> bool {
    server.get_string("type").is_some_and(|transport| transport.value != "stdio")
}

/// Gemini CLI prefers a URL to a command.
pub fn is_remote_in_gemini(server: &Object<'_>) -> bool {
    let has = |field| server.get_string(field).is_some_and(|url| !url.value.is_empty());
    has("url") || has("httpUrl")
}

pub fn stdio_servers(
    text: &str,
    is_remote: fn(&Object<'_>) -> bool,
) -> Result<Vec<Server>, SettingsEditError> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &parse_options())?;
    let Some(root) = parsed.value else { return Ok(Vec::new()) };
    let root = root.as_object().ok_or(SettingsEditError::RootNotObject)?;
    let Some(listed) = sole_member(root, "mcpServers")? else { return Ok(Vec::new()) };
    let listed = listed.as_object().ok_or(SettingsEditError::NotObject("mcpServers"))?;
    let mut servers = Vec::new();
    for entry in &listed.properties {
        let name = entry.name.as_str();
        let Some(fields) = entry.value.as_object() else { continue };
        let Some(command) = sole_member(fields, "command")? else { continue };
        if is_remote(fields) {
            continue;
        }
        let malformed = || SettingsEditError::MalformedServer { server: name.into() };
        let command = string(command).ok_or_else(malformed)?;
        let args = sole_member(fields, "args")?;
        let args = args.map(|args| string_list(args).ok_or_else(malformed)).transpose()?;
        let args_place =
            Some(ArgsPlace { offset: command.range.end, lead: r#", "args": "#.into() });
        servers.push(Server { name: name.into(), command, args, args_place });
    }
    Ok(servers)
}

/// Returns a member's value. A repeated member is an error, since the client might read either.
fn sole_member<'a>(
    object: &'a Object<'a>,
    name: &'static str,
) -> Result<Option<&'a Value<'a>>, SettingsEditError> {
    let mut members = object.properties.iter().filter(|member| member.name.as_str() == name);
    let first = members.next();
    if members.next().is_some() {
        return Err(SettingsEditError::DuplicateKey(name));
    }
    Ok(first.map(|member| &member.value))
}

fn string(value: &Value<'_>) -> Option<StringLiteral> {
    let literal = value.as_string_lit()?;
    let range = literal.range.start..literal.range.end;
    Some(StringLiteral { value: literal.value.to_string(), range })
}

fn string_list(value: &Value<'_>) -> Option<ArgumentList> {
    let list = value.as_array()?;
    let items = list.elements.iter().map(string).collect::<Option<_>>()?;
    Some(ArgumentList { items, range: list.range.start..list.range.end })
}
