//! The catalogue of tools and skills, and what a run has not used.

use super::*;

fn names(lab: &Watched, client: &str) -> Vec<String> {
    let catalog = lab.world.run(&format!("catalog --json --client {client}")).json();
    catalog["clients"][0]["tools"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name.clone())
        .collect()
}

#[track_caller]
fn wait_for_names(lab: &Watched, client: &str, expected: &[&str]) {
    wait_until(&format!("{client} has {expected:?}"), || names(lab, client) == expected);
}

#[test]
fn each_client_has_the_tools_that_it_was_offered_and_loses_those_that_are_gone() {
    let lab = Watched::with(tool_server(), TOOL_RULE);
    lab.mcp("initialize", json!({"clientInfo": {"name": "codex-mcp-client"}}));
    lab.mcp("tools/list", json!({}));
    lab.mcp("tools/list", json!({"cursor": "2"}));
    let modern = json!({"io.modelcontextprotocol/clientInfo": {"name": "claude-code"}});
    lab.mcp("tools/list", json!({"_meta": modern}));
    wait_for_names(&lab, "claude-code", &["127.0.0.1/lookup", "127.0.0.1/old"]);
    assert_eq!(names(&lab, "codex"), ["127.0.0.1/export", "127.0.0.1/lookup", "127.0.0.1/old"]);
    assert!(!lab.world.store_holds("abc123xyz"));

    lab.mcp("tools/list", json!({"_meta": modern, "drop": true}));
    wait_for_names(&lab, "claude-code", &["127.0.0.1/lookup"]);
    lab.mcp("tools/call", json!({"name": "lookup"}));
    wait_until("the use is known", || {
        lab.advice()["forgotten"]["unused_tools"] == json!(["127.0.0.1/export", "127.0.0.1/old"])
    });
    assert!(lab.watch().is_empty(), "an unused tool is no fault");
    lab.world.run("verify").exits(0);
}

#[test]
fn skills_are_listed_for_their_clients_and_their_use_is_seen_by_the_hooks() {
    let lab = Watched::new("");
    lab.add_skill(
        ".claude/skills/deploy",
        "\u{feff}---\r\nname: deploy\r\ndescription: >\r\n  Ship it\r\n---\r\n# How",
    );
    lab.add_skill(".agents/skills/review", "---\ndescription: Read a diff\n---\n");
    lab.add_skill(".gemini/skills/plot", "---\ndescription: Draw\n---\n");
    let catalog = lab.world.run("catalog --json").exits(0).json();
    assert_eq!(
        catalog["clients"][0],
        json!({"client": "claude-code", "tools": {"skill:deploy": "Ship it"}})
    );
    assert_eq!(names(&lab, "gemini"), ["skill:plot", "skill:review"]);
    assert_eq!(names(&lab, "codex"), ["skill:review"]);

    let unused = || lab.advice()["forgotten"]["unused_tools"].take();
    assert_eq!(unused(), json!([]), "no coding agent has worked in the run");
    lab.hook("observe", json!({"tool_name": "Skill", "tool_input": {"skill": "deploy"}})).exits(0);
    assert_eq!(unused(), json!(["skill:plot", "skill:review"]));
    lab.hook("observe", json!({"tool_name": "Read", "tool_input": {"file_path": "/x/.agents/skills/review/SKILL.md"}}));
    assert_eq!(unused(), json!(["skill:plot"]));

    lab.add_skill(".gemini/skills/plot", "no front matter");
    lab.world
        .run("catalog")
        .exits(1)
        .says("skill:plot")
        .says("plot/SKILL.md: it does not begin with YAML");
}
