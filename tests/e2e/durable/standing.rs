//! Durable launches behind a gateway that outlives them, or dies under them.

use super::*;

fn launch_call(body: &str) -> Call {
    Call::post("http://continuum.internal/v1/launch").json(body)
}

/// Begins a launch, and returns its proxy login.
pub fn begin(gateway: &Gateway, run: &str) -> String {
    let reply = gateway.send(&launch_call(&json!({"run_id": run}).to_string()));
    format!("{}:-", reply.json()["proxy_user"].as_str().unwrap_or_else(|| panic!("{reply:?}")))
}

#[test]
fn a_launch_keeps_its_place_when_its_gateway_is_killed_and_across_two_gateways() {
    let lab = Lab::new("");
    let gateway = lab.world.gateway("");
    let first = begin(&gateway, "r");
    assert_eq!(first, "r~launch-1:-");
    let ask = |gateway: &Gateway, login: &str| {
        gateway.send(&lab.ask("again").login(login)).json()["text"].clone()
    };
    assert_eq!(ask(&gateway, &first), "wording 1");
    wait_for_recordings(&lab.world, 1);
    assert_eq!(ask(&gateway, &first), "wording 2");
    gateway.send(&lab.email("ada", "a").login(&first));

    let second = begin(&gateway, "r");
    assert_eq!(ask(&gateway, &second), "wording 1");
    lab.world.kill(gateway);
    let gateways = [lab.world.gateway(""), lab.world.gateway("")];
    assert_eq!(
        gateways.each_ref().map(|gateway| ask(gateway, &second)),
        ["wording 2", "wording 3"]
    );
    let late = lab.email("bob", "b").in_run("r").header("Continuum-Launch: 1");
    assert_eq!(gateways[0].send(&late).outcome(), "403 launch_superseded");
    lab.world.run("verify").exits(0);
}

#[test]
fn env_begins_a_launch_and_names_it_in_the_proxy_url() {
    let lab = Lab::new("");
    let _gateway = lab.world.gateway("");
    lab.world.run("env --durable").exits(2).says("--run-id");
    let script = format!(
        "eval \"$(continuum env --run-id r --durable)\"; echo $http_proxy; continuum demo-agent {} 1",
        lab.model.url("/chat")
    );
    lab.world.shell(&script).says("began launch 1").says("http://r~launch-1:-@127.0.0.1:");
    wait_for_recordings(&lab.world, 1);
    lab.world.shell(&script).says("launch 2 of the run 'r', with 1 recording").says("Replayed");
    assert_eq!(lab.model.hits(), 1);
}

#[test]
fn a_launch_that_cannot_be_begun_or_named_is_refused_with_its_cause() {
    let lab = Lab::new("");
    let gateway = lab.world.gateway("");
    for (call, words) in [
        (launch_call(""), "needs a named run"),
        (launch_call(r#"{"run": "r"}"#), "unknown field"),
        (lab.ask("a").header("Continuum-Launch: 1"), "names a launch, and no run"),
        (lab.ask("a").in_run("r").header("Continuum-Launch: one"), "not a number"),
        (lab.ask("a").login("r~launch-1:-").header("Continuum-Launch: 2"), "different launches"),
    ] {
        let reply = gateway.send(&call);
        assert!(reply.status() == 400 && reply.text().contains(words), "{}", reply.text());
    }
    let (_world, gateway) = World::running("");
    assert!(gateway.send(&launch_call(r#"{"run_id": "r"}"#)).text().contains("--preset openai"));
}

#[test]
fn an_agent_cannot_begin_a_launch_of_another_agents_run() {
    let agents =
        "[agents.a]\ntoken = 'token-of-agent-a-0123'\n[agents.b]\ntoken = 'token-of-agent-b-0123'";
    let lab = Lab::new(agents);
    let gateway = lab.world.gateway("");
    let begin = |agent: &str, body: &str| {
        gateway.send(&launch_call(body).login(&format!(":token-of-agent-{agent}-0123"))).outcome()
    };
    assert_eq!([begin("a", r#"{"run_id": "r"}"#), begin("b", "")], ["200", "200"]);
    assert_eq!(
        [r#"{"run_id": "r"}"#, r#"{"run_id": "a"}"#].map(|body| begin("b", body)),
        ["403 request_denied"; 2]
    );
    assert_eq!(lab.world.events("LAUNCH_STARTED").len(), 2);
}
