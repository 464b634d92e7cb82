//! The rules that `suggest` drafts swallow no write without saying so.

use super::*;

/// Learns `calls`, pastes the suggested rules, and starts a gateway with them.
fn adopt(upstream: &Upstream, host: &str, calls: &[&Call]) -> (World, Gateway) {
    let world = World::new(&format!("connect_to = {{ '{host}:80' = '{}' }}\n", upstream.address));
    let learning = world.gateway("--learn");
    calls.iter().for_each(|call| expect(&learning, &[(call, "200")]));
    learning.stop();
    world.shell("continuum suggest >> .continuum/gateway.toml").exits(0);
    assert_eq!(world.run("check").exits(0).stderr, "");
    assert_eq!(world.run("suggest").exits(0).stdout, "");
    let gateway = world.gateway("");
    (world, gateway)
}

#[test]
fn setting_a_then_b_then_a_ends_at_a() {
    let upstream = Upstream::start();
    let [a, b] =
        ["a", "b"].map(|value| Call::new("PUT", "http://api.shop.test/v1/settings").body(value));
    let (world, gateway) = adopt(&upstream, "api.shop.test", &[&a]);
    expect(&gateway, &[(&a, SENT), (&b, SENT), (&a, SENT)]);
    assert_eq!(Vec::from_iter(upstream.seen().iter().skip(1).map(Message::text)), ["a", "b", "a"]);
    assert_eq!(world.actions()[0]["action_type"], "shop.set_setting");
}

#[test]
fn operations_that_share_a_url_and_a_body_are_told_apart() {
    let (upstream, host) = (Upstream::start(), "dynamodb.us-east-1.amazonaws.com");
    let [get, delete, update, drop_table] = ["GetItem", "DeleteItem", "UpdateItem", "DeleteTable"]
        .map(|operation| {
            Call::post(&format!("http://{host}/"))
                .header(&format!("X-Amz-Target: DynamoDB_20120810.{operation}"))
                .header("Content-Type: application/x-amz-json-1.0")
                .body(r#"{"TableName": "carts", "Key": {"id": {"S": "7"}}}"#)
        });
    let (world, gateway) = adopt(&upstream, host, &[&get, &delete, &update]);
    expect(
        &gateway,
        &[
            (&get, SENT),
            (&delete, SENT),
            (&get, SENT),
            (&update, SENT),
            (&update, REPLAYED),
            (&drop_table, DENIED),
        ],
    );
    assert_eq!(upstream.hits(), 3 + 4);
    assert_eq!(world.actions()[1]["action_type"], "dynamodb.delete_item");
}

#[test]
fn an_operation_that_only_begins_like_a_harmless_one_is_made_once() {
    let upstream = Upstream::start();
    let settle =
        Call::post("http://api.pay.test/").header("X-Amz-Target: Pay.SettleInvoice").json("{}");
    let (_world, gateway) = adopt(&upstream, "api.pay.test", &[&settle]);
    expect(&gateway, &[(&settle, SENT), (&settle, REPLAYED)]);
    assert_eq!(upstream.hits(), 1 + 1);
}

#[test]
fn a_rule_that_replays_says_what_it_can_swallow() {
    let upstream = Upstream::start();
    let note = Call::post("http://api.shop.test/v1/notes").json(r#"{"text": "hi"}"#);
    let order = Call::post("http://api.shop.test/v1/orders").json(r#"{"order_id": 7}"#);
    let other = Call::post("http://api.shop.test/v2/notes").json("{}");
    let (world, _gateway) = adopt(&upstream, "api.shop.test", &[&note, &order, &other]);
    let config = world.read(".continuum/gateway.toml");
    let rules = Vec::from_iter(config.split("\n\n").filter(|rule| rule.contains("[[routes]]")));
    assert_eq!(rules.len(), 3);
    for (rule, name) in
        rules.iter().zip(["shop.create_note", "shop.create_order", "shop.create_note_at_v2_notes"])
    {
        assert!(
            rule.contains("can swallow a write") && rule.contains(&format!("\"{name}\"")),
            "{rule}"
        );
    }
}
