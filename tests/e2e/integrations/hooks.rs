//! `gate`, `observe`, `briefing` and `precompact`, run as a client runs them.

use super::*;

const GATE: &str =
    r#"{"tools": {"mcp__mail__send": {"key_template": "mail:{to}", "action_type": "mail"}}}"#;

fn gated(gate: &str) -> World {
    let world = World::empty();
    world.write(".continuum/gate.json", gate);
    world.start_runs(&["r"]);
    world
}

fn begin(mut command: Command, payload: impl ToString) -> Process {
    let mut hook = Process(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    hook.0.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
    hook
}

fn hook(world: &World, args: &str, payload: impl ToString) -> Ran {
    begin(world.command(args), payload).finish()
}

fn mail(to: &str, call: &str) -> Value {
    json!({"tool_name": "mcp__mail__send", "tool_input": {"to": to, "body": "private-words"}, "tool_use_id": call})
}

fn with(mut payload: Value, name: &str, value: Value) -> Value {
    payload[name] = value;
    payload
}

#[test]
fn one_claim_lets_one_call_through_and_its_end_settles_it() {
    let world = gated(GATE);
    hook(&world, "gate", mail("a", "1"))
        .exits(2)
        .says("continuum_intercept_action")
        .says("claim --run-id=r mail mail:a");
    Piped::sidecar(&world)
        .call("intercept_action", json!({"action_type": "mail", "arguments": {"to": "a"}}));
    let mut racers = Vec::from_iter(
        (0..6).map(|call| begin(world.command("gate"), mail("a", &call.to_string()))),
    );
    let codes = Vec::from_iter(racers.iter_mut().map(|racer| racer.finish().code));
    assert_eq!(codes.iter().filter(|code| **code == 2).count(), 5, "{codes:?}");
    let passed = codes.iter().position(|code| *code == 0).unwrap().to_string();
    world.run("claim mail mail:a").exits(20);
    world.run("resume r").exits(20).says("a tool call is still performing");

    hook(&world, "observe", mail("a", "another")).exits(0);
    assert_eq!(world.action("mail:a")["status"], "in_flight");
    assert_eq!(hook(&world, "observe", mail("a", &passed)).exits(0).stdout, "");
    assert_eq!(world.action("mail:a")["status"], "completed");
    let denied =
        hook(&world, "gate --json", mail(" a", "9")).exits(2).says("already completed").json();
    assert_eq!([&denied["allow"], &denied["tool"]], [&json!(false), &json!("mcp__mail__send")]);
    assert!(!world.store_holds("private-words"));
    world.run("verify").exits(0);
}

#[test]
fn a_call_that_fails_or_is_never_heard_of_again_is_unknown() {
    let world = gated(GATE);
    let failures = [
        ("hook_event_name", json!("PostToolUseFailure")),
        ("tool_response", json!({"llmContent": "", "error": {"message": "reset"}})),
        ("tool_response", json!({"content": [], "isError": true})),
    ];
    for (to, (name, value)) in ["a", "b", "c"].into_iter().zip(failures) {
        world.run(&format!("claim mail mail:{to}")).exits(0);
        hook(&world, "gate", mail(to, "1")).exits(0);
        hook(&world, "observe", with(mail(to, "1"), name, value)).exits(0);
        hook(&world, "observe", mail(to, "1")).exits(0);
        hook(&world, "gate", mail(to, "2")).exits(2).says("may have been performed");
    }
    world.resolve("mail:a", "--not-occurred").exits(0);
    hook(&world, "gate", mail("a", "2")).exits(2).says("no ledger claim");

    world.run("claim mail mail:declined").exits(0);
    hook(&world, "gate", mail("declined", "1")).exits(0);
    world.resolve("mail:declined", "--not-occurred").exits(1);
    world.resolve("mail:declined", "--not-occurred --force").exits(0);

    world.write(
        ".continuum/gate.json",
        GATE.replace("\"action_type\"", "\"timeout\": \"1ms\", \"action_type\""),
    );
    world.run("claim mail mail:slow").exits(0);
    hook(&world, "gate", mail("slow", "1")).exits(0);
    wait_until("the call is overdue", || world.action("mail:slow")["status"] == "unknown");
    hook(&world, "observe", mail("slow", "1")).exits(0);
    assert_eq!(world.action("mail:slow")["status"], "completed");
}

#[test]
fn no_report_frees_a_call_that_may_be_running_and_its_late_success_counts() {
    let world = gated(&GATE.replace("mcp__mail__send", "mcp__mail_-send"));
    let mut server = Piped::sidecar(&world);
    let claim =
        json!({"action_type": "mail", "key": "mail:a", "expect": {"body": "private-words"}});
    let key = server.call("intercept_action", claim.clone())["action_key"].clone();
    let other = with(mail("a", "0"), "tool_input", json!({"to": "a", "body": "other words"}));
    hook(&world, "gate", other).exits(2).says("another value for `body`");
    hook(&world, "gate", mail("a", "1")).exits(0);
    server.refuses(
        "fail_action",
        json!({"action_key": key, "error": "e", "certain": true}),
        "may still be performing",
    );
    server.call("fail_action", json!({"action_key": key, "error": "e"}));
    server.refuses(
        "reconcile_action",
        json!({"action_key": key, "occurred": false}),
        "may still be performing",
    );

    world.resolve("mail:a", "--not-occurred --force").exits(0);
    server.call("intercept_action", claim);
    world.start_runs(&["newer"]);
    hook(&world, "observe", mail("a", "1")).exits(0);
    hook(&world, "gate --run-id r", mail("a", "2")).exits(2).says("already completed");
}

#[test]
fn a_gated_tool_that_sends_through_the_gateway_leaves_the_settling_to_it() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "");
    world.write(
        ".continuum/gate.json",
        r#"{"tools": {"pay": {"key_template": "charge:{order}", "action_type": "charge"}}}"#,
    );
    let pay = json!({"tool_name": "pay", "tool_input": {"order": 1}});
    world.run("claim charge charge:1").exits(0);
    hook(&world, "gate", &pay).exits(0);
    hook(&world, "gate", &pay).exits(2).says("the one call");
    hook(&world, "observe", &pay).exits(0);
    world.run("claim charge charge:1").exits(0);
    hook(&world, "gate", &pay).exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1)).status(), 200);
    hook(&world, "gate", &pay).exits(2).says("already completed");
}

#[test]
fn the_gate_denies_whatever_it_cannot_read_and_no_other_hook_blocks() {
    let world = World::on_file();
    let other = json!({"tool_name": "Read", "tool_input": {}});
    world.write("call.json", mail("a", "1").to_string());
    for args in [
        "gate --payload-file call.json",
        "observe --payload-file call.json",
        "briefing",
        "precompact",
    ] {
        assert_eq!(world.run(args).exits(0).stdout, "");
    }
    world.write(".continuum/gate.json", GATE);
    hook(&world, "gate", &other).exits(0);
    hook(&world, "gate", mail("a", "1")).exits(2).says("no ledger");
    world.run("init").exits(0);
    hook(&world, "gate", mail("a", "1")).exits(2).says("no run is open");
    hook(&world, "gate", with(mail("a", "1"), "tool_input", json!({})))
        .exits(2)
        .says("`to` is missing");
    for junk in ["", "{not json", "[]", r#"{"tool_input": {}}"#] {
        hook(&world, "gate", junk).exits(2).says("must be JSON");
        hook(&world, "observe", junk).exits(1).says("must be JSON");
    }
    std::fs::File::create(world.path("huge")).unwrap().set_len(65 << 20).unwrap();
    world.run("gate --payload-file huge").exits(2).says("64.0 MiB at most");
    world.run("observe --payload-file huge").exits(1);
    world.run("briefing --run-id absent").exits(1).says("no such run");
    world.write(".continuum/gate.json", r#"{"tools": {"x": {"key_templat": "a"}}}"#);
    hook(&world, "gate", &other).exits(2).says("did you mean `key_template`?");
    world.run("check").exits(1).says("gate.json");
}

#[test]
fn through_a_gateway_both_its_list_and_the_projects_count() {
    let (world, project) = (gated(GATE), World::on_file());
    let gateway = world.gateway("");
    let url = format!("http://{}", gateway.address);
    let hook = |args: &str, payload: Value| {
        let mut command = project.command(args);
        command.env("CONTINUUM_URL", &url);
        begin(command, payload).finish()
    };
    let big = with(mail("a", "1"), "tool_input", json!({"body": "x\"".repeat(2 << 20), "to": "a"}));
    hook("gate", big.clone()).exits(2).says("no ledger claim");
    world.run("claim mail mail:a").exits(0);
    hook("gate", big.clone()).exits(0);
    hook("observe", big).exits(0);
    assert_eq!(world.action("mail:a")["status"], "completed");

    project.write(".continuum/gate.json", r#"{"tools": {"deploy": {"key_template": "{to}"}}}"#);
    let (deploy, read) =
        (with(mail("a", "1"), "tool_name", json!("deploy")), json!({"tool_name": "Read"}));
    hook("gate", deploy.clone()).exits(2).says("deploy 'a' has no ledger claim");
    drop(gateway);
    hook("gate", deploy).exits(2).says("no gateway answers");
    hook("gate", read).exits(2).says("no gateway answers");
}

#[test]
fn observe_records_the_digests_of_written_files_which_resume_then_checks() {
    let world = gated("{}");
    world.write("a.txt", "abc");
    world.write("b.txt", "b");
    let edit =
        |tool: &str, input| json!({"tool_name": tool, "tool_input": input, "cwd": world.path("")});
    let seen = hook(
        &world,
        "observe --json",
        edit("Write", json!({"file_path": "a.txt", "content": "abc"})),
    )
    .exits(0)
    .json();
    assert_eq!(seen["sha256"], "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_eq!([&seen["bytes"], &seen["run_id"]], [&json!(3), &json!("r")]);
    let patch =
        "*** Begin Patch\n*** Add File: b.txt\n+b\n*** Delete File: never.txt\n*** End Patch";
    hook(&world, "observe", edit("apply_patch", json!({"command": patch}))).exits(0);
    hook(&world, "observe", edit("Read", json!({"file_path": "a.txt"}))).exits(0);
    hook(&world, "observe", edit("Write", json!({"file_path": "/etc/passwd"}))).exits(0);
    assert_eq!(world.events("TOOL_COMPLETED").len(), 4);
    assert_eq!(
        Vec::from_iter(
            world.events("FILE_OBSERVED").iter().map(|it| it["payload"]["path"].clone())
        ),
        ["a.txt", "b.txt"]
    );

    world.run("resume r").exits(0);
    assert_eq!(world.run("precompact --json").json()["checkpoint"]["trigger"], "context_pressure");
    world.write("a.txt", "edited");
    world.run("briefing").exits(0).says("a.txt (changed since)").says("repair_and_resume");
    hook(&world, "observe", edit("Edit", json!({"file_path": "a.txt"}))).exits(0);
    world.run("rewind r --to v0").exits(0);
    assert_eq!(world.read("a.txt"), "abc");
}

#[test]
fn the_briefing_fits_however_much_there_is_and_keeps_what_is_in_doubt() {
    let world = World::empty();
    let long = |what: &str| format!("{what}\n\u{1b}[2J{}", "é".repeat(900));
    Ran::of(world.command("start r --goal").arg(long("Pay everyone"))).exits(0);
    let mut server = Piped::sidecar(&world);
    for number in 0..30 {
        server.call(
            "intercept_action",
            json!({"action_type": "mail", "key": format!("{number}{}", "k".repeat(900))}),
        );
    }
    let units = Vec::from_iter((0..200).map(|id| json!({"id": id, "title": long("step")})));
    server.call("record_plan", json!({"plan_id": "p", "units": units}));
    server.call(
        "record_summary",
        json!({"note": long("ACME is next"), "open_questions": [long("q")]}),
    );

    let text = world
        .run("briefing")
        .exits(0)
        .says("Pay everyone")
        .says("request_human")
        .says("ACME is next")
        .says("mail '0k")
        .stdout;
    assert!(text.chars().count() <= 4096 && !text.contains('\u{1b}'), "{text}");
    let json = world.run("briefing --json").json();
    has_keys(&json, "active_run mode safe context human_steps");
    assert_eq!(
        json["hookSpecificOutput"],
        json!({"hookEventName": "SessionStart", "additionalContext": text.trim_end()})
    );
    let named = world.run("briefing --json --hook-event-name BeforeAgent").json();
    assert_eq!(named["hookSpecificOutput"]["hookEventName"], "BeforeAgent");
}

#[test]
fn a_gate_file_that_has_gone_wrong_denies_every_call() {
    let world = gated(GATE);
    for (file, text) in [
        ("cut.json", &GATE[..GATE.len() - 1]),
        ("cut", &GATE[..GATE.len() - 1]),
        ("blank.json", " \r\n"),
    ] {
        world.write(file, text);
        hook(&world, &format!("gate --config {file}"), mail("a", "1")).exits(2).says(file);
    }
    for text in ["", "\u{feff}\n", "// The tools to gate.\n"] {
        world.write(".continuum/gate.json", text);
        hook(&world, "gate", mail("a", "1")).exits(2).says("it is empty");
    }
    world.shell("ln -sf gone.json .continuum/gate.json").exits(0);
    hook(&world, "gate", mail("a", "1")).exits(2).says("link to nothing");
    world.write(".continuum/gone.json", r#"{"tools": {}}"#);
    hook(&world, "gate", mail("a", "1")).exits(0);
}

#[test]
fn a_tool_is_gated_under_the_name_that_gemini_gives_it() {
    let long = "mcp__company_billing_and_invoicing__send_the_monthly_invoice_to_a_customer";
    let world = gated(&json!({"tools": {"mcp__mail__send": {"key_template": "{to}"}, long: {"key_template": "{to}"}}}).to_string());
    let named = |name: &str| with(mail("a", "1"), "tool_name", json!(name));
    let in_gemini = long.replace("__", "_");
    let shortened = format!("{}...{}", &in_gemini[..30], &in_gemini[in_gemini.len() - 30..]);
    for name in ["mcp_mail_send", &shortened] {
        hook(&world, "gate", named(name)).exits(2).says("no ledger claim");
    }
    hook(&world, "gate", named("mcp_mail_sender")).exits(0);
}

#[test]
fn a_gemini_shell_command_is_completed_only_if_it_ended_well() {
    let world = gated(
        r#"{"tools": {"run_shell_command": {"key_template": "{command}", "action_type": "shell"}}}"#,
    );
    for (command, told, status) in [
        (
            "a",
            "<untrusted_context>\nOutput: done\nProcess Group PGID: 7\n</untrusted_context>",
            "completed",
        ),
        ("b", "Output: done\nError: (none)\nExit Code: 0\nSignal: (none)", "completed"),
        (
            "c",
            "<untrusted_context>\nOutput: declined\nExit Code: 1\n</untrusted_context>",
            "unknown",
        ),
        ("d", "Output: (empty)\nSignal: 9", "unknown"),
        ("e", "Command moved to background (PID: 7). Output hidden.", "unknown"),
    ] {
        let call = json!({"tool_name": "run_shell_command", "tool_input": {"command": command}});
        world.run(&format!("claim shell {command}")).exits(0);
        hook(&world, "gate", &call).exits(0);
        hook(&world, "observe", with(call, "tool_response", json!({"llmContent": told}))).exits(0);
        assert_eq!(world.action(command)["status"], status, "{told}");
    }
}

#[test]
fn a_similar_call_is_held_for_a_person_and_is_never_answered_as_done() {
    let tool = json!({"key_template": "mail:{subject}", "action_type": "mail", "similarity": {"kind": "fuzzy", "replay_threshold": 0.6}});
    let world = gated(&json!({"tools": {"send": tool}}).to_string());
    for subject in ["invoice", "lunch", "bill"] {
        world.run(&format!("claim mail mail:{subject}")).exits(0);
    }
    let try_call = |subject: &str, body: &str| {
        let call = json!({"tool_name": "send", "tool_input": {"subject": subject, "body": body}, "tool_use_id": subject});
        let gate = hook(&world, "gate", &call);
        hook(&world, "observe", &call);
        gate
    };
    try_call("invoice", "please pay the invoice for december by friday").exits(0);
    try_call("lunch", "shall we meet at noon").exits(0);
    let reworded = "please pay the december invoice by friday";
    try_call("bill", reworded).exits(2).says("may be a repeat");
    world.run(&format!("resolve {} --different", crate::durable::held(&world).0)).exits(0);
    try_call("bill", reworded).exits(0);
    assert!(!world.store_holds("december"));
    world.run("verify").exits(0);
}
