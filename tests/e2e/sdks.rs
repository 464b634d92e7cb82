//! Real SDKs, through the presets, to mocks and to servers that we did not write.

use serde_json::{Value, json};

use crate::harness::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdks");

fn serve(world: &World, name: &str) -> (Process, String) {
    world.python_server(&format!("{SCRIPTS}/serve.py"), name)
}

fn agent(world: &World, args: &str) -> String {
    world
        .shell(&format!("eval \"$(continuum env)\"; python3 {SCRIPTS}/agents.py {args}"))
        .exits(0)
        .stdout
        .trim()
        .into()
}

#[test]
#[ignore = "needs Python with stripe and localstripe"]
fn stripe_python_checks_out_once_at_localstripe() {
    let (world, ca) = (World::empty(), TestCa::new());
    world.write("server.pem", ca.server_pem(&["api.stripe.com"]));
    let (_server, address) = serve(&world, "localstripe");
    let saving_cards = "[[allow]]\nhost = 'api.stripe.com'\npath = '/v1/tokens'\nmethods = 'POST'\n\
                        [[allow]]\nhost = 'api.stripe.com'\npath = '/v1/customers/{id}/sources'\nmethods = 'POST'";
    let _gateway = world.with_presets("stripe", &ca, &[("api.stripe.com", &address)], saving_cards);
    let charge_id = agent(&world, "stripe_checkout");
    assert_eq!(world.action("42")["external_id"], charge_id);
}

#[test]
#[ignore = "needs Python with stripe"]
fn stripe_pythons_own_retry_becomes_a_safe_resend() {
    let (world, ca) = (World::empty(), TestCa::new());
    let drops_the_first = |_: &Message, number| {
        if number == 1 { Vec::new() } else { respond(200, r#"{"id": "ch_1", "object": "charge"}"#) }
    };
    let upstream = Upstream::scripted_tls(&ca, &["api.stripe.com"], drops_the_first);
    let _gateway =
        world.with_presets("stripe", &ca, &[("api.stripe.com", &upstream.address.to_string())], "");
    assert_eq!([agent(&world, "stripe_charge"), agent(&world, "stripe_charge")], ["ch_1", "ch_1"]);
    let keys: Vec<_> = upstream
        .seen()
        .iter()
        .map(|request| request.header("idempotency-key").unwrap().to_owned())
        .collect();
    assert_eq!(
        keys,
        [world.events("ACTION_DISPATCHED")[0]["payload"]["upstream_key"]["value"].as_str().unwrap();
            2]
    );
}

/// A gateway with one preset, whose host gives each request the same fields and a new `id`.
fn with_mock(preset: &str, host: &str, fields: Value) -> (World, Gateway, Upstream) {
    let (world, ca) = (World::empty(), TestCa::new());
    let upstream = Upstream::scripted_tls(&ca, &[host], move |_: &Message, number| {
        let mut reply = fields.clone();
        reply["id"] = json!(format!("id_{number}"));
        respond_with(200, &["Content-Type: application/json"], reply.to_string().as_bytes())
    });
    let gateway = world.with_presets(preset, &ca, &[(host, &upstream.address.to_string())], "");
    (world, gateway, upstream)
}

#[test]
#[ignore = "needs Python with stripe"]
fn stripe_python_invoices_once_however_often_it_is_run() {
    let (world, _gateway, upstream) = with_mock("stripe", "api.stripe.com", json!({}));
    for _ in 0..2 {
        agent(&world, "stripe_invoice");
        assert_eq!(upstream.hits(), 10);
    }
}

#[test]
#[ignore = "needs Python with slack_sdk"]
fn the_slack_sdk_posts_a_direct_message_once_and_edits_it_each_time() {
    let fields = json!({"ok": true, "user": {"id": "U1"}, "channel": {"id": "D1"}, "ts": "1.2"});
    let (world, _gateway, upstream) = with_mock("slack", "slack.com", fields);
    for hits in [8, 15] {
        agent(&world, "slack_direct_message");
        assert_eq!(upstream.hits(), hits);
    }
    let posts = upstream.seen().into_iter().filter(|sent| sent.target().ends_with("postMessage"));
    assert_eq!(posts.count(), 1);
}

#[test]
#[ignore = "needs Python with openai"]
fn openai_audio_images_and_stored_responses_are_replayed_only_in_a_durable_run() {
    let (world, _gateway, upstream) = with_mock("openai", "api.openai.com", json!({}));
    let script = format!("continuum exec --run-id r --durable -- python3 {SCRIPTS}/agents.py");
    let launch = || world.shell(&format!("{script} openai_media")).exits(0).stdout;
    assert_eq!(launch(), launch());
    assert_eq!(upstream.hits(), 11);
    agent(&world, "openai_media");
    assert_eq!(upstream.hits(), 22);
}

#[test]
#[ignore = "needs Python with boto3 and moto"]
fn boto3_sends_one_message_to_moto_with_its_signatures_intact() {
    let world = World::empty();
    let (_server, address) = serve(&world, "moto");
    world.configure(&format!(
        "[[allow]]\nhost = 'http://{address}'\nmethods = 'POST'\n\
         [[routes]]\nhost = 'http://{address}'\nwhen = {{ field = 'MessageBody', exists = true }}\naction_type = 'enqueue'\n\
         key_template = '{{MessageBody}}'\nclaim = 'auto'\naccount_headers = []\nexternal_id = '{{MessageId}}'"
    ));
    let _gateway = world.gateway("");
    let message_id = agent(&world, &format!("boto3_queue http://{address}"));
    assert_eq!(world.action("ship  é 42")["external_id"], message_id);
    assert_eq!(world.action("forged")["http_status"], 403);
}

#[test]
#[ignore = "needs Python with stripe, openai and slack_sdk"]
fn the_stripe_openai_and_slack_sdks_show_a_refusal_and_do_not_retry_it() {
    let (world, ca, upstream) = (World::empty(), TestCa::new(), Upstream::start());
    let address = upstream.address.to_string();
    let hosts =
        ["api.stripe.com", "api.openai.com", "slack.com"].map(|host| (host, address.as_str()));
    let gateway = world.with_presets("stripe,openai,slack", &ca, &hosts, "");
    let shown: [String; 3] = serde_json::from_str(&agent(&world, "refused")).unwrap();
    for (shown, words) in shown.iter().zip([
        "`metadata.order_id` is missing",
        "is not under any of its prefixes",
        "is not under any of its prefixes",
    ]) {
        assert!(shown.contains(words), "{shown}");
    }
    assert_eq!(
        (gateway.stop().matches(r#"verdict="refused""#).count(), upstream.connections()),
        (3, 0)
    );
}
