//! The MCP server, spoken to in plain JSON-RPC.

use super::*;

const ALLOW: (&str, &str) = ("CONTINUUM_MCP_MUTATING_CLIENTS", "other, agent");

struct Session(Piped);

impl Session {
    fn of(command: &mut Command, client: &str, token: Option<&str>) -> Self {
        let mut server = Piped::start(command);
        let params = json!({
            "protocolVersion": "2025-06-18", "capabilities": {},
            "clientInfo": {"name": client, "version": "1"}, "_meta": {"authToken": token},
        });
        let reply = server.ask(request("initialize", params));
        assert_eq!(reply["result"]["serverInfo"]["name"], "continuum");
        server.tell(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        Self(server)
    }

    fn open(world: &World, variables: &[(&str, &str)]) -> Self {
        Self::of(world.command("mcp").envs(variables.iter().copied()), "agent", None)
    }

    fn attempt(&mut self, tool: &str, arguments: impl ToString) -> Result<Value, String> {
        let call =
            request("tools/call", json!({"name": format!("continuum_{tool}"), "arguments": "@"}));
        let result = self.0.ask(call.replace(r#""@""#, &arguments.to_string()))["result"].clone();
        let text = result["content"][0]["text"].as_str().unwrap();
        if result["isError"] == true {
            Err(text.into())
        } else {
            assert_eq!(result["structuredContent"], text.parse::<Value>().unwrap());
            Ok(result["structuredContent"].clone())
        }
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value, keys: &str) -> Value {
        let result = self.attempt(tool, arguments).unwrap();
        has_keys(&result, &format!("run_id {keys}"));
        result
    }

    fn tools(&mut self) -> Vec<Value> {
        self.0.ask(request("tools/list", json!({})))["result"]["tools"].as_array().unwrap().clone()
    }

    fn may_write(&mut self) -> Result<Value, String> {
        self.attempt("record_progress", json!({"run_id": "r", "completed": 1, "goal": "g"}))
    }
}

fn request(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).to_string()
}

fn initialised() -> World {
    let world = World::empty();
    world.run("init").exits(0);
    world
}

#[test]
fn it_has_fifteen_tools_under_either_name_and_four_of_them_only_read() {
    let world = World::empty();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_continuum"), world.path("continuum-mcp"))
        .unwrap();
    let linked = world.program(world.path("continuum-mcp").to_str().unwrap());
    for mut command in
        [world.command("mcp"), world.program(env!("CARGO_BIN_EXE_continuum-mcp")), linked]
    {
        let tools = Session::of(command.args(["--transport", "stdio"]), "agent", None).tools();
        let readers = tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true);
        assert_eq!(
            Vec::from_iter(readers.map(|tool| &tool["name"])),
            [
                "continuum_validate",
                "continuum_resume",
                "continuum_list_actions",
                "continuum_plan_status"
            ]
        );
        assert_eq!(tools.len(), 15);
        assert!(
            tools.iter().all(|it| it["inputSchema"]["type"] == "object" && it["description"] != "")
        );
    }
    assert_eq!(Session::open(&world, &[("CONTINUUM_MCP_SLIM", "1")]).tools().len(), 4);
    let no_ledger = Session::open(&world, &[]).attempt("resume", "{}");
    assert!(no_ledger.unwrap_err().contains("continuum init"));
}

#[test]
fn a_second_conversation_learns_what_the_first_recorded() {
    let world = initialised();
    let mut first = Session::open(&world, &[ALLOW]);
    assert_eq!(first.call("resume", json!({}), "safe message")["mode"], "no_active_run");
    let progress =
        json!({"run_id": "r", "completed": 3, "total": "10", "goal": "Send the invoices"});
    let progress =
        first.call("record_progress", progress, "completed failed total source_sequence");
    assert_eq!(progress["pending"], 7);
    let sealed = json!({"run_id": "r", "env": {"rates": "v1"}, "model_id": "m1", "provider": "p"});
    let sealed = first.call(
        "checkpoint",
        sealed,
        "checkpoint_id version trigger integrity_hash completed source_sequence",
    );
    assert_eq!(sealed["model"], "m1");
    let notes = json!({"run_id": "r", "decisions": [{"what": "euros", "why": "the contract"}], "note": "ACME is next"});
    first.call("record_summary", notes, "sequence recorded bytes");
    let units = json!([{"id": "a", "title": "Draft", "status": "done"}, {"id": "b", "title": "Send", "depends_on": ["a"]}]);
    let plan = first.call(
        "record_plan",
        json!({"run_id": "r", "plan_id": "p", "units": units}),
        "plan_id units sequence",
    );
    assert_eq!(plan["plan"][1]["status"], "pending");
    let long = first.attempt("record_summary", json!({"run_id": "r", "note": "x".repeat(4096)}));
    assert!(long.unwrap_err().contains("shorten it"));
    drop(first);

    let mut second = Session::open(&world, &[]);
    let keys = "goal safe next_allowed_action human_steps rationale repairs uncertain_actions progress \
                tail_evidence informed_retry contract report self_report_guidance";
    let resumed = second.call("resume", json!({"env": ["rates=v1"]}), keys);
    assert_eq!(
        [&resumed["mode"], &resumed["progress"]["completed"]],
        [&json!("request_human"), &json!(3)]
    );
    has_keys(&resumed["repairs"][0], "action kind target reason requires_human");
    for words in ["Send the invoices", "ACME is next", "euros (the contract)", "b: "] {
        assert!(resumed["contract_text"].as_str().unwrap().contains(words), "{words}");
    }
    world.run("confirm r --env rates=v1").exits(0);
    assert_eq!(second.call("resume", json!({"env": {"rates": "v1"}}), "")["safe"], true);
    let drifted = json!({"run_id": "r", "env": {"rates": "v2"}, "expected_model": "m1"});
    let drifted = second.call(
        "validate",
        drifted,
        "mode checkpoint_version reason components constraint_pins liveness",
    );
    assert_eq!(
        [&drifted["safe"], &drifted["environment_changes"]],
        [&json!(false), &json!(["rates: v1 -> v2"])]
    );
    world.run("verify").exits(0);
}

#[test]
fn only_a_listed_client_with_its_token_changes_anything() {
    let world = initialised();
    let may_write = |variables: &[(&str, &str)], client, token| {
        Session::of(world.command("mcp").envs(variables.iter().copied()), client, token).may_write()
    };
    assert!(may_write(&[], "agent", None).unwrap_err().contains("'agent' is not permitted"));
    let (shared, each) = (
        ("CONTINUUM_MCP_TOKEN", "shared"),
        ("CONTINUUM_MCP_CLIENT_TOKENS", "agent:one, other:two"),
    );
    assert!(may_write(&[ALLOW], "stranger", None).is_err());
    assert!(may_write(&[ALLOW, shared], "agent", None).unwrap_err().contains("token"));
    assert!(may_write(&[ALLOW, shared], "agent", Some("wrong")).is_err());
    assert!(may_write(&[ALLOW, shared, each], "agent", Some("two")).is_err());
    assert!(may_write(&[ALLOW, shared, each], "agent", Some("shared")).is_err());
    assert_eq!(world.run("runs --json").json()["runs"], json!([]));

    may_write(&[ALLOW, shared], "agent", Some("shared")).unwrap();
    may_write(&[ALLOW, each], "agent", Some("one")).unwrap();
    may_write(&[("CONTINUUM_MCP_ALLOW", "x agent")], "agent", None).unwrap();
    for file in
        [r#"["agent"]"#, r#"{"allow": ["agent"]}"#, "\u{feff}{\"Allowed\": \"x, agent\"}\r\n"]
    {
        world.write(".continuum/mcp-policy.json", file);
        may_write(&[], "agent", None).unwrap();
    }
    assert!(may_write(&[("CONTINUUM_MCP_ALLOW", "x")], "agent", None).is_err());
    world.write(".continuum/mcp-policy.json", r#"{"alow": ["agent"]}"#);
    world.run("mcp").exits(1).says("did you mean `allow`?");
}

#[test]
fn confirming_takes_a_secret_that_no_agent_has() {
    let world = initialised();
    let (shared, persons) =
        (("CONTINUUM_MCP_TOKEN", "shared"), ("CONTINUUM_MCP_CONFIRM_TOKEN", "persons"));
    let session = |variables: &[(&str, &str)], token| {
        Session::of(world.command("mcp").envs(variables.iter().copied()), "agent", Some(token))
    };
    for variables in [&[ALLOW, shared][..], &[ALLOW, shared, persons]] {
        let mut agent = session(variables, "shared");
        agent.may_write().unwrap();
        assert!(
            agent.attempt("confirm", json!({"run_id": "r"})).unwrap_err().contains("only a person")
        );
    }
    world.run("resume r").exits(21);
    let confirmed = session(&[ALLOW, shared, persons], "persons").call(
        "confirm",
        json!({"run_id": "r"}),
        "next_allowed_action report",
    );
    assert_eq!(confirmed["mode"], "resume");
    assert_eq!(world.events("REVIEW_CONFIRMED")[0]["origin"], "human");
    Ran::of(world.command("mcp").envs([shared, (persons.0, "shared")]))
        .exits(1)
        .says("a secret of its own");
}

#[test]
fn its_claim_is_the_gateways_whether_made_in_the_file_or_through_the_port() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "external_id = '{id}'");
    let url = format!("http://{}", gateway.address);
    let elsewhere = World::on_file();
    let sessions = [
        Session::open(&world, &[ALLOW]),
        Session::open(&elsewhere, &[ALLOW, ("CONTINUUM_URL", &url)]),
    ];
    for (order, mut session) in (1..).zip(sessions) {
        session.may_write().unwrap();
        let claim = json!({"run_id": "r", "action_type": "charge", "arguments": {"order": order}});
        assert_eq!(gateway.send(&charge(&upstream, order)).outcome(), "403 claim_required");
        assert_eq!(
            session.call(
                "intercept_action",
                claim.clone(),
                "action_type action_key status guidance"
            )["proceed"],
            true
        );
        assert_eq!(gateway.send(&charge(&upstream, order)).status(), 200);
        let again = session.call("intercept_action", claim, "previous_result");
        assert_eq!(
            [&again["proceed"], &again["external_id"]],
            [&json!(false), &json!(format!("ch_{order}"))]
        );
        let listed = session.call("list_actions", json!({"run_id": "r"}), "unresolved");
        has_keys(
            &listed["actions"][0],
            "action_id action_key action_type status external_id side_effect_uncertain outcome_unresolved",
        );
        let verdict = json!({"run_id": "r", "action_key": again["action_key"], "occurred": true});
        assert_eq!(session.attempt("reconcile_action", verdict).is_ok(), order == 1);
    }
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn numbers_keep_every_digit() {
    let world = initialised();
    let mut session = Session::open(&world, &[ALLOW]);
    session.may_write().unwrap();
    for amount in [
        "123456789012345678901234567890",
        "123456789012345678901234567891",
        "0.1",
        "0.10000000000000000001",
    ] {
        let claim = format!(
            r#"{{"run_id": "r", "action_type": "pay", "arguments": {{"amount": {amount}}}}}"#
        );
        assert_eq!(
            session.attempt("intercept_action", claim).unwrap()["proceed"],
            true,
            "{amount}"
        );
    }
}

#[test]
fn bad_input_gets_the_protocols_errors_and_the_server_lives_on() {
    let world = initialised();
    let mut session = Session::open(&world, &[ALLOW]);
    let huge = format!(
        r#"{{"jsonrpc": "2.0", "method": "ping", "params": {{"x": "{}"}}, "id": 9}}"#,
        "x".repeat(3 << 20)
    );
    let deep =
        request("tools/call", json!({"name": "continuum_resume", "arguments": {"env": "@"}}))
            .replace(r#""@""#, &("[".repeat(9999) + &"]".repeat(9999)));
    for (line, id, code) in [
        (&b"{not json"[..], json!(null), -32700),
        (b"\"\xff\"", json!(null), -32700),
        (b"[1, 2]", json!(null), -32600),
        (br#"{"id": 3}"#, json!(3), -32600),
        (huge.as_bytes(), json!(9), -32600),
        (deep.as_bytes(), json!(7), -32600),
        (request("no/such", json!({})).as_bytes(), json!(7), -32601),
        (request("tools/call", json!({"name": "continuum_nope"})).as_bytes(), json!(7), -32602),
        (request("tools/call", json!({"arguments": 5})).as_bytes(), json!(7), -32602),
    ] {
        let reply = session.0.ask(line);
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
    }
    for (arguments, words) in [
        (json!({"run_id": "r"}), "missing field `completed`"),
        (json!({"run_id": "r", "completed": -1}), "`completed`"),
        (json!({"run_id": "r", "complete": 1}), "you may have meant `completed`"),
        (json!({"run_id": "r", "completed": 5, "total": 4, "goal": "g"}), "more than the total"),
        (json!({"run_id": "r", "completed": 1}), "no such run"),
    ] {
        let message = session.attempt("record_progress", arguments).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
    for completed in 1..=5 {
        let arguments = json!({"run_id": "r", "goal": "g", "completed": completed});
        let call = json!({"name": "continuum_record_progress", "arguments": arguments});
        session.0.tell(
            request("tools/call", call).replace(r#""id":7"#, &format!(r#""id":{completed}"#)),
        );
    }
    assert_eq!(session.0.finish().lines().count(), 5, "what was asked before the end is answered");
    assert_eq!(world.run("status r --json").json()["progress"]["completed"], 5);
}

#[test]
fn a_batch_is_answered_in_one_list_under_the_version_that_has_batches() {
    let world = initialised();
    let mut server = Piped::start(world.command("mcp").env(ALLOW.0, ALLOW.1));
    let hello = json!({"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}});
    assert_eq!(
        server.ask(request("initialize", hello.clone()))["result"]["protocolVersion"],
        "2025-03-26"
    );
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    server.tell(json!([initialized]).to_string());
    let message = |id, method: &str, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let call = |id, tool: &str, arguments| {
        message(
            id,
            "tools/call",
            json!({"name": format!("continuum_{tool}"), "arguments": arguments}),
        )
    };
    let claim = json!({"run_id": "r", "action_type": "mail", "key": "a"});
    let batch = json!([
        call(1, "record_progress", json!({"run_id": "r", "completed": 1, "goal": "g"})),
        call(2, "intercept_action", claim.clone()),
        initialized,
        call(3, "intercept_action", claim),
        [],
        message(4, "initialize", hello),
        message(5, "no/such", json!({})),
        message(6, "ping", json!({})),
    ]);
    let replies = server.ask(batch.to_string());
    let replies = replies.as_array().unwrap();
    let ids = Vec::from_iter(replies.iter().map(|reply| reply["id"].clone()));
    assert_eq!(json!(ids), json!([1, 2, 3, null, 4, 5, 6]));
    let proceeds = |place: usize| &replies[place]["result"]["structuredContent"]["proceed"];
    assert_eq!([proceeds(1), proceeds(2)], [true, false]);
    let codes = Vec::from_iter(replies[3..6].iter().map(|reply| reply["error"]["code"].clone()));
    assert_eq!(codes, [-32600, -32600, -32601]);
    assert_eq!(server.ask("[]")["error"]["code"], -32600);
    assert_eq!(server.ask(request("ping", json!({})))["id"], 7);

    let newer = &mut Session::open(&world, &[]).0;
    assert_eq!(
        newer.ask(json!([message(1, "ping", json!({}))]).to_string())["error"]["code"],
        -32600
    );
}
