//! Recording facts, reviewing them, and checkpoints.

use serde_json::json;

use super::started;

#[test]
fn arguments_and_both_shapes_of_json_line_record_the_same_state() {
    let world = started();
    world.start_runs(&["flat", "nested"]);
    world.know("r", "progress total=9\nwork count=2\ndependency data version=1\nevidence e source=data\nfinding f evidence=e,data confidence=0.5\napproval a status=granted");
    world.write(
        "flat.jsonl",
        "\u{feff}{\"Type\": \"Progress\", \"total\": 9}\r\n\r\n// a note\n  {\"type\": \"work\", \"count\": \"2\"}  \r\n\
         {\"type\": \"dependency\", \"id\": \" data \", \"version\": 1}\n{\"type\": \"evidence\", \"id\": \"e\", \"source\": \"data\"}\n\
         {\"type\": \"finding\", \"id\": \"f\", \"evidence\": \"e, data\", \"confidence\": 0.5}\n{\"type\": \"approval\", \"id\": \"a\", \"status\": \"GRANTED\"}",
    );
    let nested = [
        ("TASK_UPDATED", json!({"total": 9})),
        ("WORK_COMPLETED", json!({"count": 2})),
        ("DEPENDENCY_DECLARED", json!({"resource": "data", "version": "1"})),
        ("EVIDENCE_ADDED", json!({"evidence_id": "e", "source": "data", "checksum": null})),
        ("FINDING_ADDED", json!({"finding_id": "f", "evidence": ["e", "data"], "confidence": 0.5})),
        ("APPROVAL_GRANTED", json!({"approval_id": "a"})),
    ];
    world.write(
        "nested.jsonl",
        nested.map(|(kind, it)| json!({"type": kind, "payload": it}).to_string()).join("\n"),
    );
    world.run("record flat --file flat.jsonl").exits(0).says("recorded 6 facts");
    world.shell("continuum record nested -f - < nested.jsonl").exits(0);

    let facts = |run: &str| {
        let events =
            world.run(&format!("events {run} --json")).json()["events"].as_array().unwrap().clone();
        let facts = events.into_iter().filter(|it| it["type"] != "STATE_CHECKPOINTED");
        facts.map(|it| (it["type"].clone(), it["payload"].clone())).collect::<Vec<_>>()
    };
    assert_eq!([facts("flat"), facts("nested")], [facts("r"), facts("r")]);
    let state = world.run("inspect flat --json").json();
    assert_eq!([&state["progress"]["completed"], &state["progress"]["pending"]], [2, 7]);
    assert_eq!(
        state["findings"][0]["provenance"],
        json!({"origin": "external_agent", "source_sequence": 6})
    );
}

#[test]
fn one_bad_fact_refuses_them_all_and_says_where_and_why() {
    let world = started();
    let long = format!(r#"{{"type": "evidence", "id": "e", "summary": "{}"}}"#, "x".repeat(17_000));
    let deep = format!(r#"{{"type": "evidence", "id": {}}}"#, "[".repeat(100_000));
    for (line, words) in [
        (r#"{"type": "evidnce", "id": "e"}"#, "did you mean `evidence`?"),
        (r#"{"type": "evidence", "id": "e", "sorce": "d"}"#, "did you mean `source`?"),
        (r#"{"type": "evidence"}"#, "`evidence_id` is missing"),
        (r#"{"type": "evidence", "id": "e", "id": "f"}"#, "given twice"),
        (r#"{"type": "work", "origin": "human"}"#, "use --origin"),
        (r#"{"type": "REVIEW_CONFIRMED"}"#, "no kind of fact"),
        (r#"{"type": "work", "count": -1}"#, "not a count"),
        (r#"{"type": "work", "count": 5}"#, "more than the total of 3"),
        (r#"{"type": "goal", "goal": "a\u0000b"}"#, "no NUL"),
        (r#"{"type": "finding", "id": "f", "confidence": 7}"#, "from 0 to 1"),
        (r#"{"type": "approval", "id": "a", "expires_at": "tomorrow"}"#, "not a time"),
        (r#"{"type": "retract", "id": "finding:none"}"#, "no finding 'none'"),
        (r#"{"type": "file", "path": "none.txt"}"#, "there is no file none.txt"),
        (r#"{"type": "file", "path": "/dev/zero"}"#, "not a regular file"),
        (r#"[{"type": "work"}]"#, "one object to a line"),
        (r#"{"type": "work""#, "not JSON"),
        (&long, "16384 bytes at most"),
        (&deep, "not JSON"),
    ] {
        world.write("facts.jsonl", format!("{{\"type\": \"progress\", \"total\": 3}}\n{line}\n"));
        world.run("record r -f facts.jsonl").exits(2).says("facts.jsonl:2: ").says(words);
    }
    world.write("facts.jsonl", "{\"type\": \"work\"}\n".repeat(10_001));
    world.run("record r -f facts.jsonl").exits(2).says("at most 10000 facts");
    world.run("record r evidence e stray").exits(2).says("not FIELD=VALUE");
    world.run("record nobody work").exits(2).says("no such run");
    assert_eq!(world.run("runs --json").json()["runs"][0]["events"], 1);
}

#[test]
fn a_confirmation_covers_only_what_came_before_it() {
    let world = started();
    world.run("record r progress completed=1").exits(0);
    let seen = world.verdict("r", 21);
    assert_eq!(seen["repairs"], json!(["human_review:progress"]));

    // It lands between a person's look and their confirmation.
    world.run("record r evidence e1").exits(0);
    world.follow(&seen);
    assert_eq!(
        world.verdict("r", 21)["contract"]["invalidated"],
        json!(["evidence:e1 (requires_review)"])
    );
    world.run("confirm r --upto 99").exits(2);
    world.run("confirm r --scope goal progress").exits(21);
    world.run("confirm r").exits(0);

    // Saying the same again is nothing new, and a trusted count does not vouch for an untrusted one.
    world.run("record r evidence e1").exits(0);
    world.run("record r progress completed=1").exits(0);
    world.verdict("r", 0);
    world.run("record r work").exits(0);
    world.know("r", "work");
    world.verdict("r", 21);
    world.run("confirm r").exits(0);
    world.know("r", "task t");
    world.run("record r work t count=0").exits(0);
    world.verdict("r", 21);
    world.run("record r goal other").exits(0);
    assert_eq!(world.verdict("r", 21)["next_allowed_action"], "human_review:goal");
}

#[test]
fn checkpoints_are_versioned_by_change_taken_by_policy_and_can_be_compared() {
    let world = started();
    let take = || world.run("checkpoint r --json").exits(0).json();
    let (first, second) = (take(), take());
    assert_eq!([&first["version"], &second["version"]], [0, 0]);
    assert_ne!(first["checkpoint_id"], second["checkpoint_id"]);

    world.know("r", "work count=99\nevidence e summary=old\nfinding f\nwork\nevidence e summary=new\nretract finding:f\nwork");
    let history = world.run("history r --json").json()["checkpoints"].as_array().unwrap().clone();
    let listed: Vec<_> = history
        .iter()
        .map(|it| format!("{} {} {}", it["version"], it["trigger"], it["completed"]))
        .collect();
    assert_eq!(listed[2..], [r#"1 "milestone" 100"#, r#"2 "important_state_change" 100"#]);

    assert_eq!(world.run("inspect r --version 1 --json").json()["evidence"][0]["summary"], "old");
    assert_eq!(world.run("status r --json").json()["progress"]["completed"], 101);
    let entries = world.run("diff r 1 2 --json").json()["entries"].as_array().unwrap().clone();
    let entries: Vec<_> =
        entries.iter().map(|it| [it["kind"].clone(), it["component_id"].clone()]).collect();
    assert_eq!(entries, [["changed", "e"], ["invalidated", "f"]]);
    world.run("diff r 1").says("100 -> 101");
    world.run("diff r 0 7").exits(2).says("no version 7");
    world.run("replay r").exits(0).says("101 completed").says("matches stored version 2");
    assert_eq!(world.run("replay r --upto 4 --json").json()["completed"], 99);
    world.run("verify").exits(0);
}

#[test]
fn facts_that_race_are_all_counted() {
    let world = started();
    world.know("r", "work count=90");
    std::thread::scope(|scope| {
        (0..4).for_each(|it| {
            let world = &world;
            scope.spawn(move || {
                (0..5).for_each(|step| world.know("r", &format!("work\ndecision d{it}-{step}")))
            });
        })
    });
    let status = world.run("status r --json").json();
    assert_eq!([&status["progress"]["completed"], &status["counts"]["decision"]], [110, 20]);
    world.run("replay r").exits(0).says("matches");
    world.run("verify").exits(0);
}

#[test]
fn what_an_agent_wrote_stays_text_on_a_terminal_and_in_a_step() {
    let world = started();
    let name = "-x '$(touch pwned)`;";
    world
        .shell("continuum start --goal \"$(printf 'a\\033[2Jb')\" -- '-r $(touch pwned)'")
        .exits(0);
    let line = json!({"type": "approval", "id": name, "subject": "x\n\u{1b}[31m"});
    world.write("facts.jsonl", line.to_string());
    let on_run =
        |command: &str| world.shell(&format!("continuum {command} -- '-r $(touch pwned)'"));
    on_run("record -f facts.jsonl").exits(0);
    for command in ["resume", "validate", "inspect", "status --provenance", "tree", "events"] {
        assert!(!on_run(command).stdout.contains('\u{1b}'), "{command}");
    }
    world.follow(&on_run("resume --json").exits(21).json());
    on_run("resume").exits(0);
    assert!(!world.path("elsewhere/pwned").exists());
}
