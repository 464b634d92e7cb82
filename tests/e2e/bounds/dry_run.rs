//! `exec --dry-run`.

use std::process::Stdio;

use serde_json::json;

use super::*;
use crate::protocols::APPROVER;

/// Runs `requests` through a dry run's gateway, and returns their responses and what `exec` said.
fn rehearse(world: &World, flags: &str, requests: &[Call]) -> (Vec<Message>, String) {
    world.write("agent.sh", "echo \"$CONTINUUM_URL\" > url.part; mv url.part url; cat");
    let mut command = world.command(&format!("exec --dry-run {flags} -- sh agent.sh"));
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut exec = Process(piped.spawn().unwrap());
    wait_until("the command has started", || world.path("url").exists());
    let url = world.read("url");
    let address = url.trim().rsplit(['@', '/']).next().unwrap().parse().unwrap();
    let responses = requests.iter().map(|request| Connection::to(address).send(request)).collect();
    std::fs::remove_file(world.path("url")).unwrap();
    drop(exec.0.stdin.take());
    (responses, exec.finish().exits(0).stderr)
}

#[test]
fn nothing_is_sent_no_key_is_taken_and_each_request_is_listed_as_a_real_run_would_treat_it() {
    let upstream = Upstream::start();
    let route = "show = 'amount'\nrisk_when = { field = 'order', equals = 3 }\n\
                 example = { status = 201, json = { id = 'ch_{order}', amount = '{amount}', to = '{to}' } }";
    let world = World::new(&format!(
        "{}{}[[allow]]\nhost = '{}'\n{APPROVER}",
        charge_route(&upstream, &format!("{AUTO}\n{route}")),
        cap("sum = 'amount'\nmax = 30"),
        upstream.url("")
    ));
    let gateway = world.gateway("");
    gateway.send(&charge(&upstream, 1));
    gateway.stop();
    let before = world.run("export").exits(0).stdout;

    let mut requests = Vec::from([1, 2, 2, 3, 4].map(|order| charge(&upstream, order)));
    requests.extend([Call::get(&upstream.url("/v1/balance")), Call::post(&upstream.url("/other"))]);
    let (responses, said) = rehearse(&world, "", &requests);
    assert_eq!(
        Vec::from_iter(responses.iter().map(Message::outcome)),
        [
            "200 replayed",
            "201 completed",
            "201 replayed",
            "201 completed",
            "403 cap_exceeded",
            "200",
            "403 request_denied"
        ]
    );
    assert_eq!(responses[1].json(), json!({"id": "ch_2", "amount": 10, "to": null}));
    for words in [
        "no guarded request was sent; allowed traffic passes as usual (1 request)",
        "would replay charge 'charge:1'",
        "would send   charge 'charge:2' amount=10",
        "would hold   charge 'charge:3'",
        "would refuse charge 'charge:4'",
        "(request_denied)",
    ] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert_eq!((upstream.hits(), world.run("export").stdout), (2, before));
    world.shell("! ls -d .continuum/*dry-run*").exits(0);
    assert_eq!(world.gateway("").send(&charge(&upstream, 2)).outcome(), "200 completed");
}

#[test]
fn with_no_example_the_request_is_refused_and_the_agent_may_perform_nothing_itself() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    let claim = Call::post("http://continuum.internal/v1/claim")
        .json(r#"{"action_type": "own", "key": "1"}"#);
    let (responses, said) = rehearse(&world, "--json", &[charge(&upstream, 1), claim]);
    assert_eq!(responses[0].outcome(), "403 dry_run");
    assert_eq!(
        (&responses[1].json()["proceed"], &responses[1].json()["reason_code"]),
        (&json!(false), &json!("dry_run"))
    );
    let summary: Value = serde_json::from_str(said.lines().last().unwrap()).unwrap();
    assert_eq!(
        (column(&summary["dry_run"], "verdict"), &summary["sent"]),
        (vec!["send".into()], &json!(0))
    );
    assert_eq!(upstream.hits(), 0);
    world.run("exec --dry-run --learn -- true").exits(2);
}

#[test]
fn a_tool_gets_its_example_as_a_result() {
    let upstream = Upstream::start();
    let world = World::new(&format!(
        "[[routes]]\nhost = '{}'\npath = '/mcp'\ntool = 'refund'\naction_type = 'refund'\n\
         key_template = '{{order}}'\n{AUTO}\nexample.json = {{ id = 're_{{order}}' }}",
        upstream.url("")
    ));
    let call = |id| {
        let parameters = json!({"name": "refund", "arguments": {"order": 7}});
        Call::post(&upstream.url("/mcp"))
            .json(json!({"id": id, "method": "tools/call", "params": parameters}).to_string())
    };
    let (responses, _) = rehearse(&world, "", &[call(1), call(2)]);
    for (id, response) in [1, 2].into_iter().zip(responses) {
        let answer = response.json();
        assert_eq!(
            (&answer["id"], &answer["result"]["structuredContent"]),
            (&json!(id), &json!({"id": "re_7"}))
        );
    }
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn a_continuum_inside_a_dry_run_sends_nothing_and_changes_no_ledger() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    world.start_runs(&["job"]);
    let before = world.run("export").exits(0).stdout;
    let charge = format!("curl -s {} -d order=1", upstream.url("/v1/charges"));
    // An MCP client starts its servers with few of its own variables.
    let bare = "env -u CONTINUUM_DRY_RUN -u CONTINUUM_URL";
    for (script, words) in [
        (format!("continuum exec -- {charge}"), "inside `continuum exec --dry-run`"),
        (format!("{bare} continuum exec -- {charge}"), "inside `continuum exec --dry-run`"),
        (format!("{bare} continuum claim own 1"), "this is a dry run"),
        ("continuum serve </dev/null".into(), "inside `continuum exec --dry-run`"),
    ] {
        world.write("agent.sh", format!("{script}\nexit 0"));
        world.run("exec --dry-run -- sh agent.sh").says(words);
    }
    assert_eq!((upstream.hits(), world.run("export").stdout), (0, before));
}
