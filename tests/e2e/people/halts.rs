//! `freeze`, `thaw` and `revoke`.

use super::*;

const AGENTS: &str =
    "[agents]\nbot = { token = 'token-of-the-bot' }\nother = { token = 'token-of-another' }";

#[test]
fn every_gateway_sends_nothing_new_for_a_frozen_run_or_its_descendants() {
    let (upstream, site, tunnelled) = (Upstream::start(), Upstream::start(), raw_server(echo));
    let tunnel = format!("[[allow]]\nhost = '{tunnelled}'\ntunnel = true");
    let world =
        World::new(&format!("{}{}{tunnel}", charge_route(&upstream, AUTO), allow_all(&site, "")));
    world.shell("continuum start free --goal g; continuum start r --goal g; continuum start child --goal g --parent r").exits(0);
    let gateways = [world.gateway(""), world.gateway("")];
    assert_eq!(gateways[0].send(&charge(&upstream, 1).in_run("r")).status(), 200);
    let mut open = gateways[1].begin(&Call::new("CONNECT", &tunnelled.to_string()).in_run("child"));
    open.read_head();
    assert_eq!(&open.write("hi").take(), b"hi");

    world.run("freeze r --note looping").exits(0).says("with 1 descendant");
    for gateway in &gateways {
        for call in [
            charge(&upstream, 2),
            Call::get(&site.url("/")),
            Call::new("CONNECT", &tunnelled.to_string()),
        ] {
            for call in [call.clone().in_run("r"), call.clone().in_run("child"), call] {
                assert_eq!(gateway.send(&call).outcome(), "403 frozen");
            }
        }
    }
    assert_eq!(open.rest(), "");
    assert_eq!(
        gateways[1].send(&charge(&upstream, 1).in_run("r")).header("idempotent-replayed"),
        Some("true")
    );
    assert_eq!(
        world.gateway("").send(&Call::get(&site.url("/")).in_run("r")).outcome(),
        "403 frozen"
    );
    assert_eq!((upstream.hits(), site.hits()), (1, 0));
    assert_eq!(gateways[0].send(&Call::get(&site.url("/")).in_run("free")).status(), 200);
    world.run("claim mail a --run-id r").exits(21).says("is frozen");
    world.run("resume r").exits(21).says("continuum thaw --run-id=r");
    world.run("start way-out --goal g --parent r").exits(1);
    world.run("fork r --reason way-out").exits(1);
    world.run("thaw child").exits(1).says("its parent");

    world.run("thaw r").exits(0);
    for gateway in &gateways {
        assert_eq!(gateway.send(&charge(&upstream, 2).in_run("child")).status(), 200);
        assert_eq!(gateway.send(&Call::get(&site.url("/")).in_run("r")).status(), 200);
    }
    world.run("resume r").exits(0);
    world.run("verify").exits(0);
}

#[test]
fn a_new_run_is_no_way_out_for_a_frozen_agent_and_nothing_undoes_a_revocation() {
    let (upstream, site) = (Upstream::start(), Upstream::start());
    let (world, gateway) = World::running(&format!(
        "{}{}{AGENTS}",
        charge_route(&upstream, AUTO),
        allow_all(&site, "")
    ));
    let outcomes = |login: &str| {
        [charge(&upstream, 1), Call::get(&site.url("/"))]
            .map(|call| gateway.send(&call.login(login)).outcome())
    };
    world.run("freeze --agent bott").exits(2);
    world.run("freeze bot").exits(0).says("the agent 'bot' is frozen");
    let start = Call::post("http://continuum.internal/v1/record_progress")
        .json(r#"{"run_id": "own", "goal": "g", "completed": 0}"#);
    assert_eq!(gateway.send(&start.login("bot:token-of-the-bot")).status(), 200);
    world.start_runs(&["given"]);
    for run in ["bot", "own", "given"] {
        assert_eq!(outcomes(&format!("{run}:token-of-the-bot")), ["403 frozen"; 2]);
    }
    assert_eq!((upstream.hits(), site.hits()), (0, 0));

    world.run("revoke --agent bot").exits(0);
    for command in ["thaw bot", "freeze bot"] {
        world.run(command).exits(1).says("for good");
    }
    assert_eq!(outcomes("own:token-of-the-bot"), ["403 revoked"; 2]);
    world.run("resume given").exits(31);
    assert_eq!(gateway.send(&charge(&upstream, 1).login("other:token-of-another")).status(), 200);
}

#[test]
fn a_request_in_flight_is_settled_but_one_that_is_held_is_not_sent() {
    let (upstream, gate) = Upstream::gated(Upstream::receipt);
    let world = World::new(&config(
        &upstream,
        "risk_when = { field = 'order', above = 1 }",
        "high = 1\nhold = '1m'",
    ));
    world
        .shell("continuum start parent --goal g; continuum start r --goal g --parent parent")
        .exits(0);
    let gateway = world.gateway("");
    let [mut sent, mut held] = [1, 2].map(|order| gateway.begin(&charge(&upstream, order)));
    upstream.wait_for(1);
    let id = pending(&world);
    world.shell("continuum freeze r; continuum freeze parent; continuum thaw parent").exits(0);
    decide(&world, "ada", &format!("approve {id}")).exits(0);
    gate.open();
    assert_eq!((sent.read().status(), held.read().outcome()), (200, "403 frozen".into()));
    assert_eq!(
        gateway.send(&charge(&upstream, 2)).outcome(),
        "403 frozen",
        "its own freeze outlasts its parent's"
    );
    assert_eq!((upstream.hits(), &world.action("charge:1")["status"]), (1, &json!("completed")));
}

#[test]
fn an_upload_breaks_off_at_a_halt() {
    let (heard, hearing) = std::sync::mpsc::channel();
    let site = raw_server(move |socket| {
        let lines = std::io::BufRead::lines(std::io::BufReader::new(socket));
        lines.map_while(Result::ok).for_each(|line| heard.send(Some(line)).unwrap());
        heard.send(None).unwrap();
    });
    let world = World::new(&format!("[[allow]]\nhost = 'http://{site}'\nmethods = 'POST'"));
    world.start_runs(&["r"]);
    let gateway = world.gateway("");
    let mut upload = gateway.connect();
    upload.write(format!("POST http://{site}/ HTTP/1.1\r\nHost: {site}\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nbefore\r\n"));
    let next = || hearing.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
    while next().unwrap() != "before" {}
    world.run("revoke r").exits(0);
    assert_eq!(next(), None);
    assert_eq!(upload.read().status(), 502);
}
