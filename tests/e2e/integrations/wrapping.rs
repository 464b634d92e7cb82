//! `continuum hooks install --with-mcp`, and `hooks remove` after it.

use super::*;

const CLAUDE: (&str, &str) = ("claude-code", ".mcp.json");
const GEMINI: (&str, &str) = ("gemini", ".gemini/settings.json");
const CODEX: (&str, &str) = ("codex", ".codex/config.toml");

/// Both files list the same servers, each laid out in another way.
const JSON: &str = r#"{
  "mcpServers": {
    "pay": {
      "args": [
        "caf\u00e9.py",
        "--key=sk_secret"
      ],
      "command": "py\u0074hon"
    },
    "-bare \"é\"": { "command": "serve" },
    "empty": {"command": "serve", "args": [], "env": {"A":"b"}},
    "remote": {"type": "http", "url": "https://a.test/mcp", "command": "unused"},
    "ledger": {"command": "continuum", "args": ["--db", "a.redb", "mcp"]},
    "old-ledger": {"command": "/bin/continuum-mcp"}
  }
}
"#;
const TOML: &str = r#"# mine
[mcp_servers.pay]
args = [ # first, the script
  'café.py',
  "--key=sk_secret", # a comment
]
command = 'python'

[mcp_servers]
  '-bare "é"'.command = "serve" # no args
empty = { command = "serve", args = [], env = { A = "b" } }
remote = { url = "https://a.test/mcp" }
ledger = { command = "continuum", args = ["--db", "a.redb", "mcp"] }
old-ledger = { command = "/bin/continuum-mcp" }
"#;
const SAMPLES: [((&str, &str), &str); 3] = [(CLAUDE, JSON), (GEMINI, JSON), (CODEX, TOML)];
const BARE: &str = "-bare \"é\"";

fn with_file(file: &str, text: &str) -> World {
    let world = World::on_file();
    std::fs::create_dir_all(world.path(file).parent().unwrap()).unwrap();
    world.write(file, text);
    world
}

/// Returns the command line of one server in a client's file.
fn command_line(world: &World, file: &str, name: &str) -> Vec<String> {
    let text = world.read(file);
    let servers = if file == CODEX.1 {
        json!(text.parse::<toml::Table>().unwrap()["mcp_servers"])
    } else {
        serde_json::from_str::<Value>(&text).unwrap()["mcpServers"].take()
    };
    let args = servers[name]["args"].as_array().into_iter().flatten();
    let words = [&servers[name]["command"]].into_iter().chain(args);
    words.filter_map(|word| Some(word.as_str()?.to_owned())).collect()
}

/// Returns the command line that wraps `own` as the server `name`.
fn wrapped(world: &World, name: &str, own: &[&str]) -> Vec<String> {
    let paths = [&world.binary, &world.path(".continuum")].map(|path| path.canonicalize().unwrap());
    let [program, home] = paths.each_ref().map(|path| path.to_str().unwrap());
    let words = [&[program, "--home", home, "wrap-mcp", name, "--"], own].concat();
    words.into_iter().map(Into::into).collect()
}

/// Installs, and returns the status of each wrapped server.
fn statuses(world: &World, args: &str) -> Vec<String> {
    let report = world.run(&format!("hooks install {args} --json")).exits(0).json();
    let servers = report["mcp_servers"].as_array().unwrap().iter();
    servers.map(|server| server["status"].as_str().unwrap().into()).collect()
}

#[test]
fn only_stdio_servers_are_wrapped_and_their_arguments_are_not_printed() {
    for ((client, file), text) in SAMPLES {
        let world = with_file(file, text);
        let line = |name| command_line(&world, file, name);
        let others = || ["remote", "ledger", "old-ledger"].map(line);
        let before = others();
        assert_eq!(statuses(&world, client), [""; 0]);
        assert_eq!(line("empty"), ["serve"]);

        let install = format!("hooks install {client} --with-mcp");
        let printed = world.run(&install).exits(0).says("installed  wrap-mcp    pay");
        let printed = printed.says("`continuum suggest --mcp-server pay -- COMMAND`");
        let report = world.run(&format!("{install} --json")).exits(0);
        assert_eq!(report.json()["mcp_servers"][0], json!({"name": "pay", "status": "present"}));
        assert!(![printed.stdout, printed.stderr, report.stdout].concat().contains("sk_secret"));
        assert_eq!(line("pay"), wrapped(&world, "pay", &["python", "café.py", "--key=sk_secret"]));
        assert_eq!(line(BARE), wrapped(&world, BARE, &["serve"]));
        assert_eq!(line("empty"), wrapped(&world, "empty", &["serve"]));
        assert_eq!(others(), before);
    }
}

#[test]
fn installing_again_changes_nothing_and_removing_restores_every_byte() {
    for ((client, file), plain) in SAMPLES {
        let commented = plain.replace(r#""args": ["#, r#"/* a, b */ "args": [/* c, d */"#);
        let windows = format!("\u{feff}{}", commented.trim_end().replace('\n', "\r\n"));
        for text in [plain, &windows, &plain.replacen('\n', "\r\n", 3)] {
            let world = with_file(file, text);
            assert_eq!(statuses(&world, &format!("{client} --with-mcp")), ["installed"; 3]);
            let installed = world.read(file);
            for flags in ["--with-mcp", ""] {
                assert_eq!(statuses(&world, &format!("{client} {flags}")), ["present"; 3]);
                assert_eq!(world.read(file), installed);
            }
            let report = world.run(&format!("hooks remove {client} --json")).exits(0).json();
            assert_eq!(report["unwrapped"], json!(["pay", BARE, "empty"]));
            assert_eq!(world.read(file), text);
        }
    }
}

#[test]
fn a_moved_binary_wraps_once_and_a_later_server_is_wrapped_only_when_asked() {
    for ((client, file), text) in SAMPLES {
        let world = with_file(file, text);
        statuses(&world, &format!("{client} --with-mcp"));
        let program = &wrapped(&world, "", &[])[0];
        let add_server = |text: &str| {
            text.replace("\"remote\":", "\"later\": {\"command\": \"new\"},\n    \"remote\":")
                .replace("remote =", "later = { command = 'new' }\nremote =")
        };
        let moved = world.read(file).replace(&format!("\"{program}\""), "\"/old/continuum-0.1\"");
        world.write(file, add_server(&moved));

        assert_eq!(statuses(&world, client), ["updated"; 3]);
        assert_eq!(command_line(&world, file, "empty"), wrapped(&world, "empty", &["serve"]));
        assert_eq!(command_line(&world, file, "later"), ["new"]);
        assert_eq!(
            statuses(&world, &format!("{client} --with-mcp")),
            ["present", "present", "present", "installed"]
        );
        world.run(&format!("hooks remove {client}")).exits(0).says("unwrapped 4 MCP servers");
        assert_eq!(world.read(file), add_server(text));
    }
}

#[test]
fn a_file_that_was_reformatted_and_edited_while_wrapped_is_still_unwrapped() {
    let (client, file) = CLAUDE;
    let world = with_file(file, JSON);
    statuses(&world, "claude-code --with-mcp");
    let mut settings: Value = serde_json::from_str(&world.read(file)).unwrap();
    settings["mcpServers"]["empty"]["args"].as_array_mut().unwrap().push(json!("--new"));
    world.write(file, format!("{settings:#}"));
    world.run(&format!("hooks remove {client}")).exits(0);
    assert_eq!(command_line(&world, file, BARE), ["serve"]);
    assert_eq!(command_line(&world, file, "empty"), ["serve", "--new"]);
}

#[test]
fn a_server_that_cannot_be_wrapped_leaves_every_file_unchanged() {
    let json =
        |server: &str| format!(r#"{{"mcpServers": {{"ok": {{"command": "a"}}, {server}}}}}"#);
    for ((client, file), text, words) in [
        (CLAUDE, json("\"cut"), "not JSON"),
        (CLAUDE, r#"{"mcpServers": []}"#.into(), "not an object"),
        (CLAUDE, json(r#""b": {"command": ["b"]}"#), "server b needs a string"),
        (CLAUDE, json(r#""b": {"command": "b", "command": "c"}"#), "`command` twice"),
        (CLAUDE, json(r#""${USER}": {"command": "b"}"#), "as it is written"),
        (CLAUDE, json(r#""--json": {"command": "b"}"#), "for a flag"),
        (GEMINI, json(r#""--": {"command": "b"}"#), "for a flag"),
        (GEMINI, json(r#""$USER": {"command": "b"}"#), "as it is written"),
        (GEMINI, json(r#""b": {"command": "b", "args": [1]}"#), "list of strings"),
        (CODEX, "[mcp_servers.b]\ncommand = 'b'\nargs = 'c'".into(), "list of strings"),
        (CODEX, "mcp_servers = { b.command = 'b' }".into(), "give it an empty list"),
    ] {
        let world = with_file(file, &text);
        let files = || world.shell("find . -type f").exits(0).stdout;
        let before = files();
        let refused = world.run(&format!("hooks install {client} --with-mcp")).exits(1);
        refused.says(file).says(words).says("Nothing was changed");
        assert_eq!((world.read(file), files()), (text, before));
    }
    with_file(CLAUDE.1, "not JSON").run("hooks install claude-code").exits(0);
}

#[test]
fn a_file_that_cannot_be_written_undoes_the_edits_before_it() {
    let (_, file) = CODEX;
    let world = with_file(file, TOML);
    // A path that ends in a slash reads as a missing file, but no file can be put there.
    world.run("hooks install codex --with-mcp --settings .codex/hooks/").exits(1).says("hooks/");
    assert_eq!(world.read(file), TOML);
}

#[test]
fn doctor_still_sees_the_container_behind_a_wrapper() {
    let world = with_file(CODEX.1, "[mcp_servers.boxed]\ncommand = 'docker'\n");
    world.run("init").exits(0);
    assert_eq!(statuses(&world, "codex --with-mcp"), ["installed"]);
    Ran::of(world.command("doctor").env("PATH", "")).says("'boxed'").says("runs in a container");
}
