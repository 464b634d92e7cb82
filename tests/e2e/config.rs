//! Config files: as people save them, and as people get them wrong.

use serde_json::json;

use crate::harness::*;

const ROUTE: &str = "[[routes]]\nhost = \"a.test\"\npath = \"/c/{id}\"\naction_type = \"charge\"\nkey_template = \"c:{@path.id}:{order}\"\n";

#[test]
fn init_writes_a_starter_that_denies_everything_works_uncommented_and_is_never_overwritten() {
    let world = World::empty();
    world.run("init").exits(0).says("created a new, empty ledger");
    world.run("check").exits(0).says("0 rules");

    let starter = world.read(".continuum/gateway.toml");
    let examples = starter
        .lines()
        .skip_while(|line| !line.starts_with("##"))
        .map(|line| line.strip_prefix("# ").unwrap_or(line));
    let uncommented = examples.collect::<Vec<_>>().join("\n");
    world.configure(&uncommented);
    world.run("check").exits(1).says("corp-root.pem");
    world.write(".continuum/corp-root.pem", TestCa::new().pem());
    world.run("check").exits(0).says("4 rules");
    world.run("init").exits(0).says("kept the config");
    assert_eq!(world.read(".continuum/gateway.toml"), uncommented);
}

#[test]
fn toml_json_and_untidy_files_read_alike_and_so_does_what_check_prints() {
    let effective = |name: &str, bytes: &[u8]| {
        let world = World::empty();
        world.write(name, bytes);
        world.run(&format!("check --json --config {name}")).exits(0).json()
    };
    let clean =
        format!("{ROUTE}methods = [\"POST\", \"PUT\"]\nclaim = \"auto\"\ntimeout = \"5m\"\n");
    let expected = effective("a.toml", clean.as_bytes());
    assert_eq!(
        [
            &expected["routes"][0]["host"],
            &expected["routes"][0]["scope"],
            &expected["limits"]["store_wait"]
        ],
        ["https://a.test", "global", "5s"]
    );

    let json = r#"{"routes": [{"host": "a.test", "path": "/c/{id}", "action_type": "charge", "key_template": "c:{@path.id}:{order}",
        "methods": ["POST", "PUT"], "claim": "auto", "timeout": 300, "scope": null}], // a comment
    }"#;
    let untidy = "\u{feff}[[Routes]] \r\nHost = ' HTTPS://A.Test./ '\r\npath='c/{ id }/'\r\naction-type = 'charge '\r\n\
                  key_template = ' c:{@path.id}:{order}'\r\nmethods = 'post, put'\r\nclaim = 'Auto'\r\ntimeout = '5M'";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let printed = World::new(&clean).run("check").exits(0).stdout;
    for (name, bytes) in [
        ("a.json", json.as_bytes()),
        ("rules", json.as_bytes()),
        ("a.toml", untidy.as_bytes()),
        ("a.toml", &utf16),
        ("a.toml", printed.as_bytes()),
    ] {
        assert_eq!(effective(name, bytes), expected, "{}", String::from_utf8_lossy(bytes));
    }
}

#[test]
fn a_mistake_is_shown_with_its_file_its_line_and_its_fix() {
    let route = |more: &str| format!("{ROUTE}{more}");
    let keyed = |template: &str| ROUTE.replace("c:{@path.id}:{order}", template);
    for (config, line, fix) in [
        (route("metods = ['PUT']"), 6, "did you mean `methods`?"),
        (route("upstream_ca = ['a.pem']"), 6, "move it to the top level"),
        (route("claim = 'automatic'"), 6, "use one of: required, auto"),
        (route("timeout = 'soon'"), 6, "\"30s\""),
        (route("timeout = 0"), 6, "cannot be zero"),
        (route("prefix = '/c'"), 6, "not both"),
        (route("methods = []"), 6, "list some"),
        (route("settle = { '4x' = 'failed' }"), 6, "a class like"),
        (route("success_when = { field = 'ok' }"), 6, "one of `equals`"),
        (route("idempotency_window = '1h'"), 6, "no `idempotency_header`"),
        (route("external_id = '{@header.set-cookie}'"), 6, "credential"),
        (
            route("probe = { url = 'https://{key}.test/', absent_when = { status = 404 } }"),
            6,
            "no placeholder",
        ),
        (
            route("probe = { url = 'https://a.test/{order}', absent_when = { status = 404 } }"),
            6,
            "use {key}",
        ),
        (
            route("probe = { url = 'https://a.test/all', absent_when = { status = 404 } }"),
            6,
            "the same about every action",
        ),
        (route("probe = { url = 'https://a.test/{key}' }"), 6, "occurred_when"),
        (
            route(&format!(
                "when = {{ field = 'a', equals = 1 }}\n{ROUTE}when = {{ field = 'b', equals = 2 }}"
            )),
            7,
            "`when` values",
        ),
        (route("methods = 'PSOT'"), 6, "did you mean \"POST\"?"),
        (format!("```toml\n{ROUTE}```"), 1, "Markdown"),
        (route("claim = auto"), 6, "straight quotes"),
        (
            route(&ROUTE.replace("{id}\"", "{other}/\"").replace("@path.id", "x")),
            6,
            "the one on line 1",
        ),
        (route(&format!("{}scope = 'run'", ROUTE.replace("/c/", "/d/"))), 6, "use the same scope"),
        (
            route("[[allow]]\nhost = '*.test'\ntunnel = true"),
            6,
            "would hide requests from the rule on line 1",
        ),
        (keyed("{order"), 5, "close it"),
        (keyed("{}"), 5, "name the field"),
        (keyed("{@path.who}"), 5, "has no parameter {who}"),
        (keyed("{@header.Authorization}"), 5, "account_headers"),
        (ROUTE.replace("action_type = \"charge\"\n", ""), 1, "add it, as in action_type"),
        (ROUTE.replace("a.test", "a.test/v1"), 2, "put the path in `path` or `prefix`"),
        (
            "[[allow]]\nhost = 'a.test'\nprefix = '/v1/*'".into(),
            3,
            "use `prefix` for everything below",
        ),
        (
            "[[allow]]\nhost = 'a.test'\ntunnel = true\n[[deny]]\nhost = 'a.test'\nprefix = '/x'"
                .into(),
            1,
            "remove `tunnel`",
        ),
        ("[[denny]]\nhost = 'a.test'".into(), 1, "did you mean `deny`?"),
        ("[limits]\nguarded_body = 'big'".into(), 2, "\"10MiB\""),
        ("[connect_to]\n'a.test' = '127.0.0.1:1'".into(), 2, "api.example.com:443"),
        ("{\"deny\": [],\n \"deny\": []}".into(), 2, "given twice"),
        ("{\"allow\": [\n{\"host\": \"a.test\"\n\"methods\": []}]}".into(), 2, "commas"),
        ("{\"upstreams\": [],\n \"routes\": []}".into(), 2, "not both"),
    ] {
        let (world, name) = (
            World::new(&config),
            if config.starts_with('{') { "gateway.json" } else { "gateway.toml" },
        );
        world.run("check").exits(1).says(&format!("{name}:{line}:")).says("fix: ").says(fix);
        world.run("gateway --port 0").exits(1).says(fix);
    }
}

#[test]
fn a_config_that_is_absent_doubled_or_endlessly_nested_is_an_error() {
    let world = World::empty();
    world.run("check").exits(2).says("continuum init");
    world.run("gateway --port 0 --config typo.toml").exits(2).says("typo.toml");
    for nested in
        [format!("deny = {}", "[".repeat(100_000)), format!("{{\"deny\": {}", "[".repeat(100_000))]
    {
        World::new(&nested).run("check").exits(1).says(":1:");
    }
    world.configure("");
    world.configure("{}");
    world.run("check").exits(1).says("both gateway.toml and gateway.json");
}

#[test]
fn check_explains_the_rule_and_key_that_a_request_would_get() {
    let world = World::new(&format!("{ROUTE}[[allow]]\nhost = 'a.test'"));
    let guarded =
        world.run(r#"check post http://a.test/c/7 --data {"order":42.0} --json"#).exits(0).json();
    assert_eq!(
        [&guarded["verdict"], &guarded["key"], &guarded["upstream"], &guarded["next"]],
        ["guarded", "c:7:42", "https://a.test", "continuum claim charge c:7:42"]
    );
    assert_eq!(guarded["line"], json!(1));
    world.write("body", "order=9");
    world.run("check POST https://a.test/c/7 -d @body").exits(0).says("c:7:9");
    world
        .run("check POST https://a.test/c/7 -d @body -H Content-Type:application/json")
        .says("invalid JSON");
    world.run("check POST https://a.test/c/7").says("key_unavailable").says("`order` is missing");
    world.run("check GET https://a.test/c/7").says("allowed");
    world.run("check GET https://b.test/").says("host_denied");
    world.run("check GET a.test").exits(2).says("https://");
}
