//! `continuum undo`.

use std::process::Stdio;

use serde_json::json;

use super::*;

const KEY: (&str, &str) = ("UNDO_KEY", "the-undo-secret");

fn undoable(upstream: &Upstream, undo: &str) -> (World, Gateway) {
    let url = upstream.url("/v1/charges/{id}/refund?order={@request.order}");
    let route = format!(
        "{AUTO}\nexternal_id = '{{id}}'\nsettle_time = 0\nundo.url = '{url}'\n\
         undo.set_headers = {{ Authorization = 'Bearer ${{UNDO_KEY}}' }}\n{undo}"
    );
    let (world, gateway) = guarding(upstream, &route);
    world.start_runs(&["job"]);
    (world, gateway)
}

fn undo(world: &World, args: &str) -> Ran {
    Ran::of(world.command(&format!("undo {args}")).envs([KEY]))
}

/// Returns the charges that the upstream was asked to refund, in order.
fn refunded(upstream: &Upstream) -> Vec<String> {
    let requests = upstream.seen();
    let targets = requests.iter().filter_map(|request| request.target().split_once("/refund"));
    targets.map(|(start, _)| start.rsplit('/').next().unwrap().into()).collect()
}

#[test]
fn a_run_is_shown_then_frozen_and_undone_from_newest_to_oldest_once() {
    let upstream = Upstream::start();
    let (world, gateway) = undoable(
        &upstream,
        "undo.json = { of = '{id}', sum = '{@request.amount}' }\nundo.copy_headers = 'Shop'",
    );
    world.run("start part --goal x --parent job").exits(0);
    world.start_runs(&["other"]);
    for (order, run) in [(1, "job"), (2, "part"), (3, "other")] {
        let request = charge(&upstream, order).in_run(run).header("Shop: north");
        gateway.send(&request.header("Authorization: Bearer agents-own"));
    }
    undo(&world, "job").exits(0).says("/v1/charges/ch_2/refund?order=2").says("add --yes");
    world.run("undo job --yes").exits(1).says("${UNDO_KEY}), which has no value");
    assert_eq!(upstream.hits(), 3);

    for _ in 0..2 {
        undo(&world, "job --yes").exits(0).says("2 undone, 0 to undo");
    }
    assert_eq!(refunded(&upstream), ["ch_2", "ch_1"]);
    let refund = &upstream.seen()[4];
    assert_eq!(refund.json(), json!({"of": "ch_1", "sum": 10}));
    assert_eq!(
        [refund.header("authorization"), refund.header("shop")],
        [Some("Bearer the-undo-secret"), Some("north")]
    );
    assert_eq!(gateway.send(&charge(&upstream, 4).in_run("part")).outcome(), "403 frozen");
    world.run("thaw job").exits(0);
    assert_eq!(gateway.send(&charge(&upstream, 1).in_run("job")).outcome(), "403 claim_required");
    world
        .run("report job")
        .exits(0)
        .says("charge: 2 compensated")
        .says("continuum.undo: 2 completed");
    assert!(!world.store_holds(KEY.1) && !world.store_holds("agents-own"));
    world.run("verify").exits(0);

    undo(&world, &format!("{} --yes", world.action("charge:3")["action_id"].as_str().unwrap()))
        .exits(0);
    assert_eq!(refunded(&upstream), ["ch_2", "ch_1", "ch_3"]);
}

#[test]
fn an_undo_that_is_killed_stops_at_its_doubt_and_sends_nothing_twice() {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::scripted(move |request: &Message, number| {
        if request.target().contains("ch_2/refund") {
            held.wait();
        }
        Upstream::receipt(request, number)
    });
    let (world, gateway) = undoable(&upstream, "idempotency_header = 'Key'");
    (1..=3).for_each(|order| drop(gateway.send(&charge(&upstream, order).in_run("job"))));
    gateway.stop();
    let mut command = world.command("undo job --yes");
    let first =
        Process(command.envs([KEY]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    upstream.wait_for(5);
    undo(&world, "job --yes").exits(20).says("its undo is still being sent");
    drop(first);
    gate.open();
    world.wait_until_no_gateway_lives();

    let steps = undo(&world, "job --yes --json").exits(20).json()["effects"].take();
    assert_eq!(column(&steps, "undo"), ["undone", "in_doubt", "ready"]);
    world.run(steps[1]["next"][0].as_str().unwrap().strip_prefix("continuum ").unwrap()).exits(0);
    assert_eq!(world.action("charge:2")["status"], "compensated");
    undo(&world, "job --yes").exits(0);
    assert_eq!(refunded(&upstream), ["ch_3", "ch_2", "ch_1"]);
    world.run("verify").exits(0);
}

#[test]
fn an_undo_stops_at_an_effect_in_doubt_and_at_one_that_is_turned_down() {
    let upstream = Upstream::scripted(|request: &Message, number| match request.target() {
        target if target.contains("ch_3/") => respond(400, r#"{"error": "disputed"}"#),
        target if target.contains("ch_2/") => respond(400, r#"{"error": "refunded"}"#),
        _ => as_asked(request, number),
    });
    let (world, gateway) =
        undoable(&upstream, "undo.already_undone_when = { field = 'error', equals = 'refunded' }");
    (1..=3).for_each(|order| drop(gateway.send(&charge(&upstream, order).in_run("job"))));
    gateway.send(&pay(&upstream, 4, r#""status": 500"#).in_run("job"));
    undo(&world, "job --yes").exits(20).says("it may have happened");
    world.resolve("charge:4", "--occurred").exits(0);
    undo(&world, "job --yes")
        .exits(1)
        .says("no response was seen")
        .says("the upstream answered 400");
    assert_eq!(refunded(&upstream), ["ch_3"]);
    world.resolve("charge:3", "--compensated").exits(0);
    undo(&world, "job --yes").exits(0).says("3 undone, 0 to undo, 1 that cannot be undone");
    assert_eq!(refunded(&upstream), ["ch_3", "ch_2", "ch_1"]);
}

#[test]
fn nothing_that_an_upstream_or_an_agent_wrote_changes_where_an_undo_goes() {
    let upstream = Upstream::scripted(|request: &Message, _| {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        respond(200, &json!({"id": body["id"]}).to_string())
    });
    let (world, gateway) = undoable(&upstream, "undo.form = { charge = '{id}' }");
    let ids = ["..", "../../customers/1", "a\\b", "%2e%2e", "a;b", "@b.test?x#y &all=1\r\nA: b"];
    for (order, id) in ids.into_iter().enumerate() {
        gateway.send(
            &pay(&upstream, format!("{order}&all=1"), &format!(r#""id": {}"#, json!(id)))
                .in_run("job"),
        );
    }
    undo(&world, "job --yes").exits(0).says("1 undone, 0 to undo, 5 that cannot be undone");
    let [.., last] = &upstream.seen()[..] else { panic!() };
    assert_eq!(
        last.target(),
        "/v1/charges/%40b.test%3Fx%23y%20%26all%3D1%0D%0AA%3A%20b/refund?order=5%26all%3D1"
    );
    assert_eq!(last.text(), "charge=%40b.test%3Fx%23y+%26all%3D1%0D%0AA%3A+b");
}

#[test]
fn an_agent_cannot_touch_an_undo_and_a_changed_config_does_not_redirect_one() {
    let (upstream, elsewhere) = (Upstream::start(), Upstream::start());
    let (world, gateway) = undoable(&upstream, "");
    gateway.send(&charge(&upstream, 1).in_run("job"));
    let key = format!("{}#1", world.action("charge:1")["action_id"].as_str().unwrap());
    world.run(&format!("claim continuum.undo {key}")).exits(21).says("only an operator");
    let sees_key = "exec -- sh -c env";
    assert!(!Ran::of(world.command(sees_key).envs([KEY])).exits(0).stdout.contains(KEY.1));

    let config = world.read(".continuum/gateway.toml");
    let moved = config.replace(&upstream.url("/v1/charges/"), &elsewhere.url("/v1/charges/"));
    let denied =
        format!("{config}\n[[deny]]\nhost = '{}'\nprefix = '/v1/charges/ch_1'", upstream.url(""));
    for (changed, words) in [(moved, "no longer has the route"), (denied, "denie")] {
        world.configure(&changed);
        undo(&world, "job --yes").exits(1).says(words);
    }
    assert_eq!((upstream.hits(), elsewhere.hits()), (1, 0));
}

#[test]
fn an_undo_that_could_not_work_is_an_error() {
    let route = "[[routes]]\naction_type = 'a'\nkey_template = '{id}'\n";
    for (fields, words) in [
        ("host = 'a.test'\nundo.url = 'https://{host}/a'", "must be spelled out"),
        ("host = 'a.test'\nundo.form = { a = 'b' }", "needs `url`"),
        (
            "host = 'a.test'\nundo = { url = 'https://a.test/', copy_headers = 'Authorization' }",
            "never kept",
        ),
        ("host = '*.a.test'\npath = '/mcp'\ntool = 'a'\nundo.tool = 'b'", "needs `url`"),
        ("mcp_server = 'a'\ntool = 'a'\nundo.tool = 'b'", "needs `command`"),
        ("host = 'a.test'\nshow = '@header.Authorization'", "never kept"),
    ] {
        World::new(&format!("{route}{fields}")).run("check").exits(1).says(words);
    }
}

#[test]
fn a_response_whose_fields_the_agent_has_named_fills_no_undo() {
    let upstream = Upstream::start();
    let (world, gateway) = undoable(&upstream, "");
    for (order, selection) in
        ["id", "id: body", "...F } } fragment F on C { c { id: body"].iter().enumerate()
    {
        let query = format!(r#""query": "mutation {{ add(a: 1) {{ {selection} }} }}""#);
        gateway.send(&pay(&upstream, order, &query).in_run("job"));
    }
    undo(&world, "job --yes").exits(0).says("1 undone, 0 to undo, 2 that cannot be undone");
    assert_eq!(refunded(&upstream), ["ch_1"]);
}

#[test]
fn a_write_that_follows_another_runs_doubt_belongs_to_its_own_run() {
    let upstream = Upstream::scripted(as_asked);
    let (world, gateway) = undoable(&upstream, "on_duplicate = 'send'");
    world.start_runs(&["later"]);
    gateway.send(&pay(&upstream, 1, r#""status": 500"#).in_run("job"));
    gateway.send(&pay(&upstream, 1, r#""status": 200"#).in_run("later"));
    undo(&world, "job --yes").exits(0).says("it may have happened, and its key").says("0 undone");
    undo(&world, "later --yes").exits(0).says("1 undone");
    assert_eq!(refunded(&upstream), ["ch_2"]);
    let effects = &world.run("report job --json").json()["effects"];
    assert_eq!(column(effects, "status"), ["unknown"]);
    world.run("verify").exits(0);
}

#[test]
fn a_damaged_undo_is_found_by_verify_and_stops_an_undo_after_a_repair() {
    let upstream = Upstream::start();
    let world = World::on_file();
    let route = format!("{AUTO}\nundo.url = '{}'", upstream.url("/kept-for-later/{id}"));
    world.configure(&charge_route(&upstream, &route));
    let gateway = world.gateway("--run-id job");
    gateway.send(&charge(&upstream, 1));
    gateway.stop();
    let ledger = world.path(".continuum/continuum.redb");
    let mut bytes = std::fs::read(&ledger).unwrap();
    for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, b"kept-for-later")) {
        bytes[at] = b'K';
    }
    std::fs::write(&ledger, bytes).unwrap();
    world.run("verify").exits(3);
    assert_eq!(world.run("repair --json").exits(0).json()["lost_attachments"], 1);
    for command in ["verify", "backup copy.redb", "verify --db copy.redb"] {
        world.run(command).exits(0);
    }
    world.run("undo job --yes").exits(1).says("is damaged");
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn an_effect_whose_undo_is_in_doubt_is_not_pruned() {
    let upstream = Upstream::scripted(|_: &Message, number| {
        respond(if number == 1 { 200 } else { 500 }, r#"{"id": "ch_1"}"#)
    });
    let (world, gateway) = undoable(&upstream, "");
    gateway.send(&charge(&upstream, 1).in_run("job"));
    let stopped = undo(&world, "job --yes --json").exits(20).json();
    world.run("prune --older-than 0s").exits(0);
    let id = stopped["effects"][0]["action_id"].as_str().unwrap();
    undo(&world, &format!("{id} --yes")).exits(1).says("have been pruned");

    let settle = stopped["effects"][0]["next"][0].as_str().unwrap();
    world.shell(settle).exits(0);
    assert_eq!(world.action("charge:1")["status"], "compensated");
    world.run("verify").exits(0);
}
