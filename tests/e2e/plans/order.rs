//! Order and counts, for routes, MCP tools and the agent's own claims.

use super::*;

fn pay_then_ship() -> [String; 2] {
    [
        step("ship", &["needs = ['pay']", &makes("ship", "")]),
        step("pay", &[&makes("pay", "key_prefix = 'order:4', count = 2")]),
    ]
}

#[test]
fn an_effect_is_sent_only_in_its_step_in_order_and_up_to_its_count() {
    let shop = Shop::new("");
    shop.certify("r", &pay_then_ship()).exits(0);
    shop.world.start_runs(&["unplanned"]);
    shop.world.run("start child --goal g --parent r").exits(0);
    let gateway = shop.world.gateway("");
    let (ship, waits) = (shop.effect("ship", "1"), "waits for the step 'pay'");
    assert_refused(&gateway, &ship, "step_not_ready", waits);
    assert_refused(
        &gateway,
        &shop.request("child", "ship", json!({"order": 1})),
        "step_not_ready",
        waits,
    );
    assert_refused(&gateway, &shop.effect("pay", "order:42"), "403 not_in_plan", "no step has it");
    assert_eq!((shop.upstream.hits(), shop.states().as_str()), (0, "ready waiting"));

    assert_sent(&gateway, &shop.effect("pay", "order:4:a"));
    assert_eq!(gateway.send(&shop.effect("pay", "order:4:a")).outcome(), "200 replayed");
    assert_refused(&gateway, &ship, "step_not_ready", "has completed 1 of 2");
    shop.world.run("complete r").exits(1).says("the step 'pay'");
    assert_sent(&gateway, &shop.request("child", "pay", json!({"order": "order:4:b"})));
    assert_refused(
        &gateway,
        &shop.effect("pay", "order:4:c"),
        "403 not_in_plan",
        "'pay' has made all",
    );
    for command in ["resume r", "briefing --run-id r", "report r"] {
        shop.world.run(command).says("1 of 2 steps have passed");
    }
    shop.world.run("plan show r --mermaid").exits(0).says("s0[\"pay (passed)\"]").says("s0 --> s1");
    assert_sent(&gateway, &ship);
    assert_sent(&gateway, &shop.request("unplanned", "ship", json!({"order": 2})));
    shop.world.run("complete r").exits(0);
    assert_eq!(shop.upstream.hits(), 4);
    shop.world.run("verify").exits(0);
}

#[test]
fn a_failure_gives_its_place_back_and_doubt_holds_up_the_next_step() {
    let shop = Shop::new("");
    shop.certify("r", &pay_then_ship()).exits(0);
    let gateway = shop.world.gateway("");
    let pay = |order: &str, status: u16| {
        let body = json!({"order": format!("order:4:{order}"), "status": status});
        gateway.send(&shop.request("r", "pay", body)).outcome()
    };
    assert_eq!(
        [pay("a", 402), pay("b", 200), pay("c", 500), pay("d", 200)],
        ["402 failed", "200 completed", "500 unknown", "403 not_in_plan"]
    );
    assert_refused(&gateway, &shop.effect("ship", "1"), "step_not_ready", "in doubt");
    shop.world.resolve("order:4:c", "--not-occurred --force").exits(0);
    assert_eq!(pay("d", 200), "200 completed");
    assert_eq!(pay("c", 200), "403 not_in_plan");

    // An effect that is undone no longer carries the steps after it.
    shop.world.resolve("order:4:d", "--compensated").exits(0);
    assert_refused(&gateway, &shop.effect("ship", "1"), "step_not_ready", "certify the plan again");
    shop.certify("r", &pay_then_ship()).exits(0).says("counts 1 earlier effect");
    assert_eq!(pay("e", 200), "200 completed");
    assert_sent(&gateway, &shop.effect("ship", "1"));
    shop.world.run("verify").exits(0);
}

#[test]
fn racing_requests_on_three_gateways_never_pass_a_count() {
    let shop = Shop::new("");
    shop.certify("r", &[step("pay", &[&makes("pay", "max = 7")])]).exits(0);
    let gateways = [(); 3].map(|()| shop.world.gateway(""));
    let begin = |order: usize| gateways[order % 3].begin(&shop.effect("pay", &order.to_string()));
    let clients: Vec<_> = (0..60).map(begin).collect();
    let statuses = clients.into_iter().map(|mut client| client.read().status());
    assert_eq!((statuses.filter(|status| *status == 200).count(), shop.upstream.hits()), (7, 7));
    shop.world.run("verify").exits(0);
}

#[test]
fn a_step_makes_no_more_effects_once_a_later_one_has_begun() {
    let shop = Shop::new("");
    let ship = step("ship", &["needs = ['pay']", &makes("ship", "")]);
    shop.certify("r", &[step("pay", &[&makes("pay", "max = 3")]), ship]).exits(0);
    let gateway = shop.world.gateway("");
    for (action_type, order) in [("pay", "1"), ("pay", "2"), ("ship", "1")] {
        assert_sent(&gateway, &shop.effect(action_type, order));
    }
    assert_refused(&gateway, &shop.effect("pay", "3"), "403 not_in_plan", "a step after 'pay'");
}

#[test]
fn a_key_that_another_run_completed_counts_when_it_is_replayed() {
    let shop = Shop::new("");
    shop.world.start_runs(&["earlier"]);
    let gateway = shop.world.gateway("");
    assert_sent(&gateway, &shop.request("earlier", "pay", json!({"order": "7"})));
    shop.certify("r", &[step("pay", &[&makes("pay", "key_prefix = '7'")])]).exits(0);
    assert_eq!(gateway.send(&shop.effect("pay", "7")).outcome(), "200 replayed");
    assert_eq!((shop.upstream.hits(), shop.states().as_str()), (1, "passed"));
    shop.world.run("verify").exits(0);
}

#[test]
fn a_reworded_request_for_a_full_step_is_not_sent() {
    let shop = Shop::new("");
    shop.certify("r", &[step("pay", &[&makes("pay", "")])]).exits(0);
    let pay = |order| shop.request("r", "pay", json!({"order": order, "amount": 10}));
    assert_sent(&shop.world.gateway(""), &pay("invoice 7"));
    assert_refused(&shop.world.gateway(""), &pay("the 7th invoice"), "not_in_plan", "Do not try");
    assert_eq!(shop.upstream.hits(), 1);
}

#[test]
fn the_agents_own_claims_follow_the_plan() {
    let shop = Shop::new("");
    let mail = step("mail", &["needs = ['pay']", &makes("mail", "by_agent = true")]);
    let ship = step("ship", &["needs = ['mail']", &makes("ship", "")]);
    shop.certify("r", &[step("pay", &[&makes("pay", "")]), mail, ship]).exits(0);
    let gateway = shop.world.gateway("");
    let claim = |action_type, key| {
        call(&gateway, "intercept_action", json!({"action_type": action_type, "key": key}))
    };
    assert_eq!(claim("mail", "a")["reason_code"], "step_not_ready");
    assert_eq!(claim("wire", "a")["reason_code"], "not_in_plan");
    shop.world.run("claim ship 1 --run-id r").exits(21).says("waits for the step 'pay'");

    // Only the gateway can say that a routed effect has happened.
    let routed = claim("pay", "1");
    call(&gateway, "complete_action", json!({"action_key": routed["action_key"]}));
    assert_eq!(shop.states(), "ready waiting waiting");
    assert_sent(&gateway, &shop.effect("pay", "1"));

    let own = claim("mail", "a");
    assert_eq!(
        (&own["proceed"], &claim("mail", "b")["reason_code"]),
        (&json!(true), &json!("not_in_plan"))
    );
    assert_refused(&gateway, &shop.effect("ship", "1"), "step_not_ready", "'mail'");
    call(&gateway, "complete_action", json!({"action_key": own["action_key"]}));
    assert_sent(&gateway, &shop.effect("ship", "1"));
    shop.world.run("verify").exits(0);
}

#[test]
fn a_claim_from_before_the_plan_does_not_take_a_tool_past_the_gate() {
    let shop = Shop::new("");
    let tools = json!({"tools": {"Deploy": {"action_type": "deploy", "key_template": "{site}"}}});
    shop.world.write(".continuum/gate.json", tools.to_string());
    shop.world.write("call.json", r#"{"tool_name": "Deploy", "tool_input": {"site": "eu"}}"#);
    let gate = || shop.world.run("gate --run-id r --payload-file call.json");
    shop.world.run("claim deploy eu --run-id r").exits(0);
    let deploy = step("deploy", &["needs = ['pay']", &makes("deploy", "")]);
    shop.certify("r", &[step("pay", &[&makes("pay", "")]), deploy]).exits(0);
    gate().exits(2).says("waits for the step 'pay'");
    assert_sent(&shop.world.gateway(""), &shop.effect("pay", "1"));
    gate().exits(0);
}

#[test]
fn an_mcp_tool_waits_for_its_step_and_the_model_reads_why() {
    let server = Upstream::scripted(|request: &Message, _| {
        let answer = json!({"id": request.json()["id"], "result": {"content": []}});
        respond_with(200, &["Content-Type: application/json"], answer.to_string().as_bytes())
    });
    let shop = Shop::new(&format!(
        "[[routes]]\nhost = '{}'\npath = '/mcp'\ntool = 'refund'\naction_type = 'refund'\n\
         key_template = '{{order}}'\n{AUTO}",
        server.url("")
    ));
    let refund = step("refund", &["needs = ['pay']", &makes("refund", "")]);
    shop.certify("r", &[step("pay", &[&makes("pay", "")]), refund]).exits(0);
    let gateway = shop.world.gateway("");
    let parameters = json!({"name": "refund", "arguments": {"order": 1}});
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters});
    let request = Call::post(&server.url("/mcp")).json(message.to_string()).in_run("r");
    assert_refused(&gateway, &request, "200 step_not_ready", "waits for the step 'pay'");
    assert_sent(&gateway, &shop.effect("pay", "1"));
    assert_sent(&gateway, &request);
    assert_eq!(server.hits(), 1);
}

#[test]
fn a_plan_still_binds_after_pruning_and_in_a_backup() {
    let shop = Shop::new(COMMANDS);
    let pay = step("pay", &[&makes("pay", "count = 2"), CHECK]);
    shop.certify("r", &[pay, step("ship", &["needs = ['pay']", &makes("ship", "")])]).exits(0);
    let gateway = shop.world.gateway("");
    assert_sent(&gateway, &shop.effect("pay", "1"));
    shop.world.run("prune --older-than 0s").exits(0);
    shop.world.run("verify --archive").exits(0);
    assert_sent(&gateway, &shop.effect("pay", "2"));
    shop.world.run("plan accept r pay").exits(0);
    shop.world.run("prune --older-than 0s").exits(0);
    shop.world.run("verify --archive").exits(0);
    assert_refused(&gateway, &shop.effect("pay", "3"), "403 not_in_plan", "all such effects");

    shop.world.run("backup .continuum/copy.redb").exits(0);
    shop.world.run("--db .continuum/copy.redb verify").exits(0);
    let copied = shop.world.run("--db .continuum/copy.redb plan show r --json").exits(0).json();
    assert_eq!((copied, shop.states().as_str()), (shop.status(), "passed ready"));
    assert_sent(&gateway, &shop.effect("ship", "1"));
    shop.world.run("complete r").exits(0);
    shop.world.run("prune --older-than 0s").exits(0);
    shop.world.run("verify --archive").exits(0);
}

#[test]
fn a_reworded_effect_of_a_durable_run_is_a_possible_repeat_though_its_step_or_its_cap_is_full() {
    let cap = "[approvals]\nhold = 0\n[[caps]]\nname = 'one'\naction_types = 'pay'\nmax = 1\n";
    for count in [1, 2] {
        let shop = Shop::new(&(allow_all(&Upstream::start(), "record = true") + cap));
        let paying = step("pay", &[&makes("pay", &format!("count = {count}"))]);
        let shipping = step("ship", &["needs = ['pay']", &makes("ship", "")]);
        shop.certify("r", &[paying, shipping]).exits(0);
        let launch = || crate::durable::Launch::start(&shop.world, "--durable");
        let first = launch();
        assert_eq!(first.send(&shop.effect("pay", "first-id")).outcome(), "200 completed");
        drop(first);

        let second = launch();
        let reworded = shop.effect("pay", "second-id");
        assert_eq!(second.send(&reworded).outcome(), "403 possible_repeat");
        let (id, earlier) = crate::durable::held(&shop.world);
        shop.world.run(&format!("resolve {id} --same-as {earlier}")).exits(0);
        assert_eq!(second.send(&reworded).outcome(), "200 replayed");
        let refusal = if count == 1 { "403 not_in_plan" } else { "403 cap_exceeded" };
        assert_eq!(second.send(&shop.effect("pay", "meant-too")).outcome(), refusal);
        let shipped = second.send(&shop.effect("ship", "1")).outcome();
        assert_eq!(shipped == "200 completed", count == 1, "{shipped}");
        second.exit(0);
        assert_eq!(shop.upstream.hits(), 3 - count);
        shop.world.run("verify").exits(0);
    }
}

#[test]
fn a_claimed_tool_call_stops_when_the_run_that_owns_its_plan_is_closed() {
    let shop = Shop::new("");
    shop.world.write(
        ".continuum/gate.json",
        r#"{"tools": {"note": {"key_template": "{to}", "action_type": "note"}}}"#,
    );
    shop.world.write("call.json", r#"{"tool_name": "note", "tool_input": {"to": "ada"}}"#);
    shop.certify("r", &[step("tell", &[&makes("note", "")])]).exits(0);
    shop.world.run("start child --goal x --parent r").exits(0);
    shop.world.run("claim note ada --run-id child").exits(0);
    shop.world.run("complete r --abort").exits(0);
    shop.world.shell("continuum gate --run-id child <call.json").exits(2).says("which is closed");
}
