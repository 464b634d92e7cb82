//! The released binary is the specification: its commands, flags, exit codes and JSON keys must all
//! still be there.

use std::collections::BTreeSet;

use super::*;

fn released() -> World {
    let mut world = World::on_file();
    world.binary = concat!(env!("CARGO_MANIFEST_DIR"), "/target/released/continuum").into();
    world
}

/// Lists the commands and flags under `command`, each with the commands that lead to it.
fn grammar(world: &World, command: &str, found: &mut BTreeSet<String>) {
    let help = world.run(&format!("{command} -h")).exits(0).stdout;
    let mut lists_commands = false;
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ") else {
            lists_commands = !["Arguments:", "Examples:"].contains(&line)
                && !line.to_lowercase().ends_with("options:");
            continue;
        };
        let name = entry.trim_start().split("  ").next().unwrap();
        if name.starts_with('-') && !entry.starts_with("       ") {
            let value = if name.contains('<') { " VALUE" } else { "" };
            let flags = name.split([',', ' ', '[']).filter(|word| word.starts_with('-'));
            found.extend(flags.map(|flag| format!("{command} {flag}{value}")));
        } else if lists_commands && entry.starts_with(char::is_lowercase) && name != "help" {
            let command = format!("{command} {name}");
            grammar(world, &command, found);
            found.insert(command);
        }
    }
}

/// Lists the path of every key, with the type of each value that is not null.
fn shape(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    found.insert(path.into());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| shape(item, &format!("{path}[]"), found));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| shape(field, &format!("{path}.{name}"), found));
            "object"
        }
    };
    found.insert(format!("{path}: {kind}"));
}

/// Checks that this binary gives all that the released one does, which is at least `least` items.
fn keeps(least: usize, gather: impl Fn(&World, &mut BTreeSet<String>)) {
    let [then, now] = [released(), World::on_file()].map(|world| {
        let mut found = BTreeSet::new();
        gather(&world, &mut found);
        found
    });
    assert!(then.len() >= least, "only {} were found: {then:#?}", then.len());
    let gone: Vec<_> = then.difference(&now).collect();
    assert!(gone.is_empty(), "{gone:#?}");
}

#[test]
#[ignore = "needs the binary that .ci/released builds"]
fn every_command_and_flag_is_there_beside_the_release() {
    keeps(400, |world, found| grammar(world, "", found));
}

/// Commands to run on the ledger of format 1, in order. `UNKNOWN` stands for its action in doubt.
const SESSION: &str = "check; check POST http://api.example.com/v1/charges -d order=1; suggest; ca; ca rotate
    env --port 1; doctor; ping; init; claim charge charge:done; claim charge charge:unknown; claim charge charge:9
    actions; budget; reconcile; resolve UNKNOWN --occurred --external-id x; authority list; authority consume t-2
    approvals; freeze nightly; thaw nightly; start new --goal x; runs; record new progress completed=1 total=2
    status nightly; inspect nightly; health nightly; tree nightly; fork nightly --child f --reason x
    resume nightly --env invoices=v7; resume nightly --env invoices=v8; resume halted; validate nightly
    show-contract nightly; confirm new; checkpoint new; history nightly; diff nightly 1; replay nightly
    rewind nightly --to 1 --dry-run; briefing; precompact; complete new; revoke f; events nightly; verify
    compact nightly; hooks install claude-code --with-gate; hooks remove claude-code; attest-keygen
    attest nightly --out a.json; attest-verify nightly --attest a.json --trusted-key signer.pem.pub
    status none; backup copy.redb; migrate --to moved.redb";

#[test]
#[ignore = "needs the binary that .ci/released builds"]
fn every_exit_code_and_json_key_is_the_same_beside_the_release() {
    keeps(1000, |binary, found| {
        let mut kept = Kept::file(1);
        kept.world.binary = binary.binary.clone();
        let unknown = kept.world.action("charge:unknown")["action_id"].as_str().unwrap().to_owned();
        for command in SESSION.split([';', '\n']).map(str::trim) {
            let ran = kept.world.run(&format!("--json {}", command.replace("UNKNOWN", &unknown)));
            assert!(!ran.stderr.contains("Usage:"), "{command}: {}", ran.stderr);
            found.insert(format!("{command} exits {:?}", ran.code));
            for printed in serde_json::Deserializer::from_str(&ran.stdout).into_iter() {
                shape(
                    &printed.unwrap_or_else(|_| panic!("{command}: {}", ran.stdout)),
                    command,
                    found,
                );
            }
        }
    });
}

/// Lists the names of the fields that a schema describes, each under those that lead to it.
fn field_names(schema: &Value, root: &Value, path: &str, found: &mut BTreeSet<String>) {
    let target =
        schema["$ref"].as_str().and_then(|target| root.pointer(target.trim_start_matches('#')));
    // The depth is bounded because a condition's schema contains itself.
    if let Some(target) = target.filter(|_| path.matches('.').count() < 6) {
        field_names(target, root, path, found);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        found.insert(format!("{path}.{name}"));
        field_names(field, root, &format!("{path}.{name}"), found);
    }
    let choices = ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .filter_map(|name| schema[name].as_array())
        .flatten();
    for inner in choices
        .chain(["items", "additionalProperties"].into_iter().filter_map(|name| schema.get(name)))
    {
        field_names(inner, root, path, found);
    }
}

#[test]
#[ignore = "needs the binary that .ci/released builds"]
fn every_config_field_and_mcp_parameter_is_there_beside_the_release() {
    keeps(150, |world, found| {
        let schema = world.run("generate schema").exits(0).json();
        field_names(&schema, &schema, "config", found);
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let messages = [
            json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
            json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}),
        ];
        world.write("in.jsonl", messages.map(|message| format!("{message}\n")).concat());
        let input = std::fs::File::open(world.path("in.jsonl")).unwrap();
        let replies = Ran::of(world.command("mcp").stdin(input)).stdout;
        let listing: Value = serde_json::from_str(replies.lines().last().unwrap()).unwrap();
        for tool in listing["result"]["tools"].as_array().unwrap() {
            let name = tool["name"].as_str().unwrap();
            found.insert(name.into());
            field_names(&tool["inputSchema"], &tool["inputSchema"], name, found);
        }
    });
}
