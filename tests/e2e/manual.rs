//! The config examples of the manual, and what `generate` makes.

use std::path::{Path, PathBuf};

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// How each JSON example begins, and the file that it is, if it is a config.
const JSON_EXAMPLES: [(&str, Option<&str>); 9] = [
    ("endpoints", Some("webhooks.json")),
    ("tools", Some("gate.json")),
    ("probes", Some("reconcilers.json")),
    ("default_max_attempts", Some("budgets.json")),
    ("max_silence_seconds", Some("liveness.json")),
    ("loop", Some("risk-policy.json")),
    ("mcpServers", None),
    ("ok", None),
    ("type", None),
];

fn files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(Path::new(ROOT).join(directory)).unwrap();
    all.map(|it| it.unwrap().path())
        .filter(|it| it.extension() == Some(extension.as_ref()))
        .collect()
}

/// The README and every page of the manual.
fn pages() -> impl Iterator<Item = PathBuf> {
    let folders = ["", "docs", "docs/start", "docs/guides", "docs/reference", "docs/internals"];
    folders.into_iter().flat_map(|folder| files(folder, "md"))
}

fn examples(language: &str) -> Vec<String> {
    let text = String::from_iter(pages().map(|page| std::fs::read_to_string(page).unwrap()));
    let start = format!("```{language}\n");
    text.split(&start).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

fn is_plan(example: &str) -> bool {
    example.starts_with("goal =")
}

/// The starter config, with every rule in force.
fn starter() -> String {
    let text = include_str!("../../config/gateway.toml");
    let rules = text[text.find("## ").unwrap()..].lines();
    String::from_iter(rules.map(|line| format!("{}\n", line.strip_prefix("# ").unwrap_or(line))))
}

#[test]
fn every_config_in_the_manual_loads() {
    let configs = examples("toml").into_iter().chain([starter()]).map(|it| ("gateway.toml", it));
    let companions = examples("json").into_iter().filter_map(|example| {
        let known =
            JSON_EXAMPLES.iter().find(|(first, _)| example.split('"').nth(1) == Some(first));
        Some((known.unwrap_or_else(|| panic!("what is this? {example}")).1?, example))
    });
    let all = Vec::from_iter(configs.chain(companions));
    assert!(all.len() > 15);
    for (name, example) in all {
        let world = World::on_file();
        world.configure("");
        world.write(".continuum/corp-root.pem", TestCa::new().pem());
        let client = TestCa::new().server_pem(&["client"]);
        for file in [".continuum/bank.pem", ".continuum/bank.key"] {
            world.write(file, &client);
        }
        let checked = if is_plan(&example) {
            let route = |name| {
                format!(
                    "[[routes]]\nhost = '{name}.example'\naction_type = '{name}'\nkey_template = '{{id}}'\n"
                )
            };
            world.configure(&["charge", "ship"].map(route).concat());
            world.write("plan.toml", &example);
            world.run("plan check plan.toml")
        } else {
            world.write(&format!(".continuum/{name}"), &example);
            world.run("check")
        };
        // Its secrets and key files are not here.
        let is_fault = |line: &&str| !line.contains("a gateway would not start here");
        let faults = Vec::from_iter(checked.stderr.lines().filter(is_fault));
        assert!(checked.code == 0 && !faults.concat().contains("warning"), "{example}{faults:#?}");
    }
}

#[test]
#[ignore = "needs Python with jsonschema"]
fn the_schema_takes_every_example_and_preset_and_no_misspelling() {
    let world = World::on_file();
    let kept =
        files("config/presets", "toml").into_iter().chain(files("tests/released/1/home", "toml"));
    let kept = kept.map(|it| std::fs::read_to_string(it).unwrap());
    let (plans, configs): (Vec<_>, Vec<_>) =
        examples("toml").into_iter().partition(|it| is_plan(it));
    let good = Vec::from_iter(configs.into_iter().chain(kept).chain([starter()]));
    let bad = ["[[allow]]\nhosts = 'a'", "[[routes]]\nhost = 'a'", "[limits]\nstreams = 0"];
    assert_schema(&world, "generate schema", &good, &bad);
    let bad = ["goal = 'g'", "goal = 'g'\n[[steps]]\nid = 'a'\nnedes = []"];
    assert_schema(&world, "plan schema", &plans, &bad);
}

/// Asserts that the schema which `command` prints takes all the `good` TOML, and none of the `bad`.
fn assert_schema(world: &World, command: &str, good: &[String], bad: &[&str]) {
    world.write("schema.json", world.run(command).exits(0).stdout);
    world.write("configs.json", serde_json::json!([good, bad]).to_string());
    let script = "import json, jsonschema, tomllib
schema, (good, bad) = json.load(open('schema.json')), json.load(open('configs.json'))
for text in good: jsonschema.validate(tomllib.loads(text), schema)
assert not any(jsonschema.Draft7Validator(schema).is_valid(tomllib.loads(text)) for text in bad)";
    Ran::of(world.program("python3").args(["-c", script])).exits(0);
}

#[test]
fn there_is_a_man_page_for_each_command() {
    let world = World::on_file();
    world.run("generate man").exits(0).says(".TH continuum 1");
    world.run("generate man --out man1").exits(0);
    assert!(world.read("man1/continuum-gateway.1").contains(r"\-\-admin"));
    assert!(world.read("man1/continuum-hooks-install.1").contains(r"\-\-with\-gate"));
}

#[test]
#[ignore = "needs bash and fish"]
fn shells_complete_commands_and_flags() {
    let world = World::on_file();
    let bash = r#"source <(continuum generate completions bash)
        COMP_WORDS=(continuum exec --iso) COMP_CWORD=2; _continuum continuum --iso exec; echo "${COMPREPLY[@]}""#;
    Ran::of(world.program("bash").args(["-c", bash])).exits(0).says("--isolate");
    let fish = "continuum generate completions fish | source; complete -C 'continuum reso'";
    Ran::of(world.program("fish").args(["-c", fish]).env("HOME", world.path(""))).says("resolve");
}

/// A page's text without its fenced code blocks.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading: "## The `exec` command" has `the-exec-command`.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
}

#[test]
fn every_relative_link_in_the_manual_resolves() {
    for page in pages() {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{}: no such file: {link}", page.display());
            let has_anchor = anchor.is_empty()
                || prose(&target)
                    .lines()
                    .any(|line| line.starts_with('#') && anchor_of(line) == anchor);
            assert!(has_anchor, "{}: no such heading: {link}", page.display());
        }
    }
}
