//! The dashboard, over plain HTTP and in a real browser.

use std::net::SocketAddr;

use super::*;
use crate::durable::{Lab, held};

const PAGES: [&str; 6] = ["/", "/actions", "/runs", "/caps", "/refusals", "/log"];
const MARKUP: &str = "<img src=x onerror=alert(1)>\"'";

struct Browser {
    address: SocketAddr,
    cookie: String,
}

fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    text.split(start)
        .nth(1)
        .unwrap_or_else(|| panic!("no {start} in {text}"))
        .split(end)
        .next()
        .unwrap()
}

impl Browser {
    fn stranger(address: SocketAddr) -> Self {
        Self { address, cookie: "none=".into() }
    }

    fn log_in(address: SocketAddr, token: &str) -> Self {
        let stranger = Self::stranger(address);
        let reply = stranger.send(stranger.to("POST", "/login").body(format!("token={token}")));
        Self {
            address,
            cookie: reply.header("set-cookie").unwrap().split(';').next().unwrap().into(),
        }
    }

    fn to(&self, method: &str, path: &str) -> Call {
        Call::new(method, path).header(&format!("Host: {}", self.address))
    }

    fn send(&self, call: Call) -> Message {
        Connection::to(self.address)
            .send(&call.header(&format!("Cookie: other=1; {}", self.cookie)))
    }

    fn page(&self, path: &str) -> String {
        let reply = self.send(self.to("GET", path));
        assert_eq!(reply.status(), 200, "{path}: {}", reply.text());
        reply.text().into()
    }

    fn form(&self, path: &str, fields: &str) -> Call {
        self.to("POST", path).body(format!(
            "csrf={}&{fields}",
            between(&self.page("/"), r#"name="csrf" value=""#, '"')
        ))
    }

    /// Gives the page that comes next.
    fn submit(&self, path: &str, fields: &str) -> String {
        self.page(self.send(self.form(path, fields)).header("location").unwrap())
    }
}

/// An amount of 5 gets a 500, and one above 100 needs one approver. The agent's login is `bot:agents-own-token`.
fn shop() -> (Upstream, World, Gateway) {
    let upstream =
        Upstream::scripted(|request: &Message, number| match request.json()["amount"].as_u64() {
            Some(5) => respond(500, "{}"),
            _ => Upstream::receipt(request, number),
        });
    let route =
        "external_id = '{id}'\nsettle_time = 0\nrisk_when = { field = 'amount', above = 100 }";
    let world = World::new(&config(
        &upstream,
        route,
        "high = 1\nhold = '1m'\n[agents.bot]\ntoken = 'agents-own-token'",
    ));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    (upstream, world, gateway)
}

fn order(upstream: &Upstream, order: &str, amount: u32) -> Call {
    pay(upstream, json!({"order": order, "amount": amount, MARKUP: MARKUP}))
        .login("bot:agents-own-token")
}

#[test]
fn only_a_login_from_its_own_pages_sees_or_changes_anything() {
    let (upstream, world, gateway) = shop();
    let (_held, address) = (gateway.begin(&order(&upstream, "big", 999)), gateway.admin_address());
    let (approval, stranger) =
        (format!("/approvals/{}", pending(&world)), Browser::stranger(address));
    for path in PAGES.into_iter().chain([
        approval.as_str(),
        "/login?token=agents-own-token",
        "/login?token=ada-token-0123456789",
    ]) {
        let reply = stranger
            .send(stranger.to("GET", path).header("Authorization: Bearer agents-own-token"));
        assert!(reply.status() == 401 && !reply.text().contains("charge"), "{path}");
        assert!(
            reply
                .header("content-security-policy")
                .unwrap()
                .starts_with("default-src 'none'; script-src 'self';")
        );
    }
    assert_eq!(
        stranger.send(stranger.to("POST", "/login").body("token=agents-own-token")).status(),
        401
    );
    assert_eq!(stranger.send(stranger.to("POST", &approval).body("approves=true")).status(), 401);
    let through_proxy = Call::get(&format!("http://{address}/")).login("bot:agents-own-token");
    assert_eq!(gateway.send(&through_proxy).status(), 403);
    decide(&world, "agents-own", &format!("approve {}", pending(&world))).exits(1);

    let ada = Browser::log_in(address, &token("ada"));
    for forged in [
        ada.to("POST", &approval).body("approves=true"),
        Browser::log_in(address, &token("bob")).form(&approval, "approves=true"),
        ada.form(&approval, "approves=true").header("Origin: http://127.0.0.1:1"),
        Call::get("/").header("Host: rebound.example"),
    ] {
        assert_eq!(ada.send(forged).status(), 403);
    }
    let link = gateway.logged("dashboard at ").unwrap();
    let guest = Browser::log_in(address, link.split("token=").nth(1).unwrap());
    assert!(guest.submit(&approval, "approves=true").contains("Only an operator"));
    assert_eq!(
        ada.send(ada.form("/verify", "back=//elsewhere.example")).header("location"),
        Some("/")
    );
    assert_eq!(upstream.hits(), 0);

    guest.send(guest.form("/logout", ""));
    gateway.reloads(|| {
        world.configure(&world.read(".continuum/gateway.toml").replace("ada-token", "new-token"))
    });
    for browser in [guest, ada] {
        assert_eq!(browser.send(browser.to("GET", "/")).status(), 401);
    }
}

#[test]
fn its_buttons_log_what_the_commands_do_and_what_agents_wrote_is_text() {
    let (upstream, world, gateway) = shop();
    let server = Gateway::start(&mut world.command("dashboard --port 0"));
    let ada = Browser::log_in(server.address, &token("ada"));
    assert!(ada.page("/").contains("Nothing needs you"));
    Ran::of(world.command("start").args([MARKUP, "--goal", MARKUP])).exits(0);
    gateway.send(&order(&upstream, MARKUP, 5));
    gateway.send(
        &Call::post("http://unlisted.example/v1/things")
            .json(json!({MARKUP: 1}).to_string())
            .login("bot:agents-own-token"),
    );
    let mut held = gateway.begin(&order(&upstream, "big", 999));
    let approval = format!("/approvals/{}", pending(&world));
    let action = format!("/actions/{}", world.actions()[0]["action_id"].as_str().unwrap());
    world.wait_for_events("REQUEST_REFUSED", 1);

    let run = between(&ada.page("/runs"), r#"<a href="/runs/%3C"#, '"').to_owned();
    let searched = "/actions?q=%22%3E%3Cimg+src%3Dx".into();
    for path in PAGES.map(String::from).into_iter().chain([
        approval.clone(),
        action.clone(),
        format!("/runs/%3C{run}"),
        searched,
    ]) {
        let page = ada.page(&path);
        let quotes_nobody = ["/refusals", "/caps"].contains(&path.as_str());
        assert!(
            !page.contains("<img src=x") && (page.contains("&lt;img src=x") || quotes_nobody),
            "{path}: {page}"
        );
    }
    assert!(ada.page("/refusals").contains("host = &quot;http://unlisted.example&quot;"));

    assert!(ada.submit(&approval, "approves=true&note=looks+right").contains("is approved"));
    assert_eq!(held.read().status(), 200);
    assert!(ada.submit(&action, "verdict=not_occurred&attempt=1").contains("could still act"));
    assert!(ada.submit(&action, "verdict=occurred&attempt=7").contains("latest is attempt 1"));
    assert!(
        ada.submit(&action, "verdict=occurred&attempt=1&external_id=ch_9&note=seen")
            .contains("is now completed")
    );
    let resolved = &world.events("ACTION_RESOLVED")[0];
    assert_eq!(
        [
            &resolved["origin"],
            &resolved["payload"]["operator"],
            &resolved["payload"]["external_id"]
        ],
        ["human", "ada", "ch_9"]
    );
    assert_eq!(ada.page(&action).matches("<li>").count(), 4);

    ada.submit("/halts", "agent=bot&freezes=true");
    assert_eq!(gateway.send(&order(&upstream, "next", 1)).outcome(), "403 frozen");
    assert!(ada.page("/").contains("Thaw the agent"));
    wait_until("the chain is verified", || ada.page("/log").contains("intact"));
    assert_eq!(upstream.hits(), 2);
    world.run("dashboard --bind 0.0.0.0 --config /dev/null").exits(2).says("only operators");
}

#[test]
fn pages_and_searches_reach_every_action_once() {
    let (upstream, _world, gateway) = shop();
    let mut connection = gateway.connect();
    for number in 0..120 {
        connection.send(&order(
            &upstream,
            &format!("n{number}x"),
            if number % 2 == 0 { 1 } else { 5 },
        ));
    }
    let ada = Browser::log_in(gateway.admin_address(), &token("ada"));
    let listed = |query: &str| {
        let (mut path, mut numbers) = (Some(format!("/actions?{query}")), Vec::<u32>::new());
        while let Some(page) = path.take().map(|path| ada.page(&path)) {
            numbers.extend(
                page.split("<bdi>charge:n")
                    .skip(1)
                    .map(|it| it.split('x').next().unwrap().parse::<u32>().unwrap()),
            );
            path = page.contains(r#"rel="next""#).then(|| {
                format!(
                    "/actions{}",
                    between(&page, r#"rel="next" href=""#, '"').replace("&amp;", "&")
                )
            });
        }
        numbers
    };
    assert_eq!(listed(""), Vec::from_iter((0..120).rev()));
    assert_eq!(listed("run=bot&status=completed"), Vec::from_iter((0..120).step_by(2).rev()));
    assert_eq!(listed("status=unknown"), Vec::from_iter((1..120).step_by(2).rev()));
    assert_eq!([listed("q=N11X"), listed("q=charge:n7x"), listed("q=ch_119")], [[11], [7], [118]]);
    assert!(ada.page("/").contains("50 more unknown"));
}

#[test]
#[ignore = "needs Chromium, and Python with playwright"]
fn in_chromium_a_held_payment_is_approved_and_an_unknown_action_resolved() {
    let (upstream, world, gateway) = shop();
    gateway.send(&order(&upstream, MARKUP, 5));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/browser.py");
    let (link, url) = (gateway.logged("dashboard at ").unwrap(), upstream.url("/v1/charges"));
    let proxy = format!("http://bot:agents-own-token@{}", gateway.address);
    Ran::of(world.program("python3").args([script, &link, &proxy, &url, MARKUP]))
        .exits(0)
        .says("ch_2");
    assert_eq!(
        Vec::from_iter(upstream.seen().iter().map(|it| it.json()["amount"].clone())),
        [5, 999]
    );
    assert_eq!(
        Vec::from_iter(world.actions().iter().map(|it| it["external_id"].clone())),
        ["found-by-hand", "ch_2"]
    );
}

#[test]
fn a_possible_repeat_is_shown_as_text_and_takes_either_verdict() {
    let lab = Lab::new(OPERATORS);
    lab.crashes_after("--durable", &[&lab.email("ada", "a"), &lab.email("bob", "b")]);
    let gateway = lab.world.gateway("--admin 127.0.0.1:0");
    let browser = Browser::log_in(gateway.admin_address(), &token("ada"));
    let launch = lab.launch("--durable");
    for (to, verdict, outcome) in
        [("ada", "same_as", "200 replayed"), ("bob", "different", "200 completed")]
    {
        let reworded = lab.email(to, MARKUP);
        assert_eq!(launch.send(&reworded).outcome(), "403 possible_repeat");
        let (id, earlier) = held(&lab.world);
        let path = format!("/repeats/{id}");
        let page = browser.page("/");
        assert!(page.contains(&path) && page.contains("&lt;img") && !page.contains("<img src=x"));
        let request = between(&browser.page(&path), r#"name="request" value=""#, '"').to_owned();

        let answer = |request: &str| {
            browser.submit(&path, &format!("verdict={verdict}&earlier={earlier}&request={request}"))
        };
        assert!(answer(&"0".repeat(64)).contains("Nothing was changed"));
        answer(&request);
        assert_eq!(launch.send(&reworded).outcome(), outcome);
        assert!(browser.page(&path).contains("no longer held"));
    }
    assert_eq!(lab.world.events("REPEAT_RESOLVED")[0]["payload"]["operator"], "ada");
}

#[test]
fn a_person_sees_caps_and_a_report_as_text_and_undoes_only_what_they_were_shown() {
    let upstream =
        Upstream::scripted(|_: &Message, _| respond(200, &json!({"id": MARKUP}).to_string()));
    let route = format!(
        "external_id = '{{id}}'\nshow = 'to'\nundo = {{ url = '{}', json = {{ id = '{{id}}' }} }}",
        upstream.url("/refund")
    );
    let world =
        World::new(&(config(&upstream, &route, "") + &crate::bounds::cap("max = 4\nby = 'to'")));
    world.start_runs(&["job"]);
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let send = |order: u32| {
        gateway.send(&pay(&upstream, json!({"order": format!("{MARKUP}{order}"), "to": MARKUP})))
    };
    send(1);
    let ada = Browser::log_in(gateway.admin_address(), &token("ada"));
    for path in ["/caps", "/report?run=job", "/undo?id=job"] {
        let page = ada.page(path);
        assert!(page.contains("&lt;img src=x") && !page.contains("<img src=x"), "{path}: {page}");
    }
    assert!(ada.page("/caps").contains(r#"value="25""#));

    let shown = || {
        format!("id=job&plan={}", between(&ada.page("/undo?id=job"), r#"name="plan" value=""#, '"'))
    };
    let outdated = shown();
    send(2);
    assert!(ada.submit("/undo", &outdated).contains("has changed"));
    assert_eq!(upstream.hits(), 2);
    assert!(ada.submit("/undo", &shown()).contains("All that can be undone is undone"));
    assert_eq!((upstream.hits(), upstream.seen()[3].json()), (4, json!({"id": MARKUP})));
    assert_eq!(world.events("FROZEN")[0]["payload"]["operator"], "ada");
}

#[test]
fn a_runs_page_draws_its_plan_and_what_the_agent_wrote_is_text() {
    let upstream = Upstream::start();
    let world = World::new(&config(&upstream, "", ""));
    world.start_runs(&["r"]);
    let pay = json!({"id": "pay", "title": MARKUP, "effects": [{"action_type": "charge"}]});
    let plan = json!({"goal": MARKUP, "steps": [pay, {"id": "end", "needs": ["pay"]}]});
    world.write("plan.json", plan.to_string());
    decide(&world, "bob", "plan certify r plan.json").exits(0);
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let browser = Browser::log_in(gateway.admin_address(), &token("bob"));
    let page = browser.page("/runs/r");
    assert!(page.contains("0 of 2 steps have passed") && page.contains("<rect"), "{page}");
    assert!(page.contains("&lt;img src=x") && !page.contains("<img src=x"));
    gateway.send(&charge(&upstream, 1).in_run("r"));
    assert!(browser.page("/runs/r").contains("2 of 2 steps have passed"));
}

#[test]
fn advisories_a_judges_note_and_a_fault_are_shown_as_text() {
    let lab = crate::watch::Watched::new(&format!(
        "{OPERATORS}[watch]\ngateways = false\njudge = 'cat answer'"
    ));
    lab.fail(3);
    let opinion = json!({"category": "loop", "severity": "info", "evidence": [1], "note": MARKUP});
    lab.world.write("answer", json!({"advisory": opinion}).to_string());
    lab.world.run("watch r --once").exits(0);
    lab.fail(1);
    lab.world.write("answer", "nonsense");
    lab.world.run("watch r --once").exits(1);

    let gateway = lab.world.gateway("--admin 127.0.0.1:0");
    let browser = Browser::log_in(gateway.admin_address(), &token("ada"));
    for page in ["/", "/runs/r"].map(|path| browser.page(path)) {
        assert!(
            page.contains("failed or been refused 3 times") && page.contains("faulted"),
            "{page}"
        );
        assert!(!page.contains("<img src=x"));
    }
    assert!(browser.page("/runs/r").contains("The judge wrote: <bdi>&lt;img"));
}
