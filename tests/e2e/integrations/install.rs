//! `continuum hooks install` and `remove`.

use std::os::unix::fs::PermissionsExt;

use super::*;

const CLAUDE: &str = ".claude/settings.json";
const USERS: &str = "\u{feff}{\r\n\t// mine\r\n\t\"big\": 1.10,\r\n\t\"hooks\": {\r\n\t\t\"PostToolUse\": [\r\n\t\t\t\
    {\"matcher\": \"Edit\", \"hooks\": [{\"type\": \"command\", \"command\": \"lint && continuum observe\"}]}\r\n\t\t]\r\n\t}\r\n}\r\n";

fn with_settings(file: &str, text: &str) -> World {
    let world = World::on_file();
    world.start_runs(&["r"]);
    std::fs::create_dir(world.path(file).parent().unwrap()).unwrap();
    world.write(file, text);
    world
}

fn statuses(world: &World, args: &str) -> Vec<String> {
    let report = world.run(&format!("hooks install {args} --json")).exits(0).json();
    let hooks = report["hooks"].as_array().unwrap().iter();
    hooks
        .map(|it| format!("{} {}", it["event"].as_str().unwrap(), it["status"].as_str().unwrap()))
        .collect()
}

#[test]
fn each_clients_hooks_run_as_written_from_any_directory() {
    for (client, file, before) in [
        ("claude-code", CLAUDE, "PreToolUse"),
        ("gemini", ".gemini/settings.json", "BeforeTool"),
        ("codex", ".codex/hooks.json", "PreToolUse"),
    ] {
        let world = World::on_file();
        world.shell(&format!(
            r#"mkdir -p "it's here/.continuum"; cd "it's here"; continuum start r --goal 'The goal'
            echo '{{"tools": {{"pay": {{"key_template": "{{n}}"}}}}}}' > .continuum/gate.json
            continuum hooks install {client} --with-gate"#
        )).exits(0);
        let settings: Value =
            serde_json::from_str(&world.read(&format!("it's here/{file}"))).unwrap();
        let command =
            |event: &str| settings["hooks"][event][0]["hooks"][0]["command"].as_str().unwrap();
        let briefing = world.shell(command("SessionStart")).exits(0).says("The goal");
        assert_eq!(briefing.stdout.starts_with('{'), client == "gemini");
        world
            .shell(&format!(
                r#"echo '{{"tool_name": "pay", "tool_input": {{"n": 1}}}}' | {}"#,
                command(before)
            ))
            .exits(2)
            .says("no ledger claim");
    }
}

#[test]
fn installing_again_changes_nothing_and_removing_leaves_the_users_bytes() {
    let world = with_settings(CLAUDE, "");
    world.write("team.json", USERS);
    std::fs::set_permissions(world.path("team.json"), PermissionsExt::from_mode(0o640)).unwrap();
    world.shell("ln -sf ../team.json .claude/settings.json").exits(0);
    assert_eq!(
        statuses(&world, "claude-code"),
        ["PostToolUse installed", "SessionStart installed", "PreCompact installed"]
    );
    assert_eq!(
        statuses(&world, "claude-code --with-gate --with-gateway --no-precompact"),
        [
            "PostToolUse updated",
            "SessionStart present",
            "PreToolUse installed",
            "PostToolUseFailure installed"
        ]
    );
    let installed = world.read("team.json");
    assert!(
        installed.contains(r#""HTTPS_PROXY": "http://127.0.0.1:8765""#)
            && !installed.contains("PreCompact")
    );
    assert!(
        statuses(&world, "claude-code --with-gateway --no-precompact")
            .iter()
            .all(|it| it.ends_with("present"))
    );
    assert_eq!(world.read("team.json"), installed);

    assert_eq!(world.run("hooks remove claude-code --json").json()["removed"], true);
    assert_eq!(world.read("team.json"), USERS);
    assert_eq!(world.path("team.json").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(world.run("hooks remove claude-code --json").json()["removed"], false);
    world.run("hooks remove gemini").exits(0);
    assert!(!world.path(".gemini").exists());
}

#[test]
fn the_python_continuums_entries_are_taken_over_with_their_duplicates() {
    let entry = |command: &str| json!({"matcher": "", "hooks": [{"type": "command", "command": command, "timeout": 5}]});
    let old = [
        entry("/venv/bin/continuum --db old.db briefing"),
        entry("python3 -m continuum.cli briefing"),
    ];
    let world = with_settings(CLAUDE, &json!({"hooks": {"SessionStart": old}}).to_string());
    assert_eq!(statuses(&world, "claude-code")[1], "SessionStart updated");
    let text = world.read(CLAUDE);
    assert!(
        text.matches("briefing").count() == 1
            && text.contains("timeout")
            && !text.contains("old.db"),
        "{text}"
    );
}

#[test]
fn a_file_that_cannot_be_edited_safely_is_left_as_it_is() {
    let proxied = r#"{"env": {"HTTPS_PROXY": "http://corp:3128"}}"#;
    for (text, words) in [
        ("{\"hooks\": ", "not JSON"),
        ("[]", "not a JSON object"),
        (r#"{"hooks": []}"#, "not an object"),
        (r#"{"hooks": {"SessionStart": {}}}"#, "not a list"),
        (r#"{"hooks": {}, "hooks": {}}"#, "twice"),
        (proxied, "already sets HTTPS_PROXY"),
    ] {
        let world = with_settings(CLAUDE, text);
        world
            .run("hooks install claude-code --with-gateway")
            .exits(1)
            .says(words)
            .says("Nothing was changed");
        assert_eq!(world.read(CLAUDE), text);
    }
}

#[test]
fn with_gateway_sets_variables_that_send_a_shell_through_it() {
    for (client, file, users) in [
        ("gemini", ".gemini/.env", "# mine\nGEMINI_API_KEY=k\n"),
        (
            "codex",
            ".codex/config.toml",
            "# mine\nmodel = 'm'\n\n[shell_environment_policy]\ninherit = 'core'\n",
        ),
    ] {
        let world = with_settings(file, users);
        let gateway = world.gateway("");
        statuses(&world, &format!("{client} --with-gateway"));
        let text = world.read(file);
        assert!(
            text.starts_with(users) && text.contains(&format!("http://{}", gateway.address)),
            "{text}"
        );
        statuses(&world, &format!("{client} --with-gateway"));
        assert_eq!(world.read(file), text);
        match client {
            "gemini" => drop(world.shell("set -a; . ./.gemini/.env; cd /; continuum claim mail a").exits(0)),
            _ => assert!(text.parse::<toml::Table>().unwrap()["shell_environment_policy"]["set"]["http_proxy"].is_str()),
        }
        world.run(&format!("hooks remove {client}")).exits(0);
        assert_eq!(world.read(file), users);
    }
}
