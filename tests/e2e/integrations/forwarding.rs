//! The programs that Codex and Gemini CLI start get the proxy's variables, or `doctor` names them.

use super::*;

fn with_file(file: &str, text: &str) -> World {
    let world = World::on_file();
    world.run("init").exits(0);
    std::fs::create_dir(world.path(file).parent().unwrap()).unwrap();
    world.write(file, text);
    world
}

/// What `doctor` warns of, in GitHub Actions.
fn warnings(world: &World) -> Vec<String> {
    let report =
        Ran::of(world.command("doctor --json").env("PATH", "").env("GITHUB_SHA", "1")).json();
    let checks = report["checks"].as_array().unwrap().iter();
    let found = checks.filter(|check| check["name"] == "mcp" && check["status"] == "warning");
    found.map(|check| check["detail"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn codex_is_told_to_pass_the_variables_to_its_stdio_servers() {
    const FILE: &str = ".codex/config.toml";
    let users = "[mcp_servers.billing]\ncommand = 'python'\nenv_vars = ['MINE', 'HTTP_PROXY']\n\n\
        [mcp_servers.boxed]\ncommand = '/usr/bin/docker'\nenv = { A = 'b' }\n\n[mcp_servers.remote]\nurl = 'https://a.test'\n";
    let world = with_file(FILE, users);
    assert!(matches!(&warnings(&world)[..], [first, _] if first.contains("'billing'")));

    for flags in ["", "--with-gateway"] {
        world.run(&format!("hooks install codex {flags}")).exits(0);
        let text = world.read(FILE);
        let servers = &text.parse::<toml::Table>().unwrap()["mcp_servers"];
        let listed = servers["billing"]["env_vars"].as_array().unwrap();
        assert!(
            ["MINE", "https_proxy", "SSL_CERT_FILE"]
                .iter()
                .all(|name| listed.contains(&(*name).into()))
        );
        assert_eq!(
            servers["billing"].get("env").is_some_and(|env| env["HTTPS_PROXY"].is_str()),
            !flags.is_empty()
        );
        assert_eq!(servers["remote"].as_table().unwrap().len(), 1);
        assert!(
            matches!(&warnings(&world)[..], [only] if only.contains("'boxed'") && only.contains("container"))
        );
        world.run(&format!("hooks install codex {flags}")).exits(0);
        assert_eq!(world.read(FILE), text);
    }
    world.run("hooks remove codex").exits(0);
    assert_eq!(world.read(FILE).parse::<toml::Table>(), users.parse());
}

#[test]
fn gemini_is_told_to_keep_the_variables_for_its_shell_and_its_stdio_servers() {
    const FILE: &str = ".gemini/settings.json";
    let users = json!({"mcpServers": {
        "billing": {"command": "python", "env": {"MINE": "1"}},
        "corporate": {"command": "node", "env": {"HTTPS_PROXY": "http://corp:3128"}},
    }});
    let world = with_file(FILE, &users.to_string());
    assert_eq!(warnings(&world).len(), 3);

    world.run("hooks install gemini").exits(0);
    let read = || serde_json::from_str::<Value>(&world.read(FILE)).unwrap();
    let (settings, text) = (read(), world.read(FILE));
    let allowed =
        settings["security"]["environmentVariableRedaction"]["allowed"].as_array().unwrap();
    assert!(allowed.contains(&json!("HTTPS_PROXY")) && allowed.contains(&json!("CURL_CA_BUNDLE")));
    assert_eq!(settings["mcpServers"]["billing"]["env"]["HTTPS_PROXY"], "$HTTPS_PROXY");
    assert_eq!(settings["mcpServers"]["corporate"], users["mcpServers"]["corporate"]);
    assert!(matches!(&warnings(&world)[..], [only] if only.contains("'corporate'")));
    world.run("hooks install gemini").exits(0);
    assert_eq!(world.read(FILE), text);

    world.run("hooks install gemini --with-gateway").exits(0);
    assert_eq!(read()["mcpServers"]["billing"]["env"]["SSL_CERT_FILE"], "$SSL_CERT_FILE");
    world.run("hooks remove gemini").exits(0);
    assert_eq!(read(), users);
}
