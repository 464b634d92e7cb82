//! Each preset's keys and outcomes, and the warnings about earlier presets.

use serde_json::json;

use super::*;

#[test]
fn resend_goes_by_the_key_that_its_caller_chose() {
    let (_world, gateway, upstream) = with_preset("resend", "api.resend.com", Upstream::receipt);
    for path in ["/emails", "/emails/batch"] {
        let before = upstream.hits();
        let email = |text: &str| {
            Call::post(&format!("http://api.resend.com{path}"))
                .json(json!({"to": "a", "text": text}).to_string())
        };
        let keyed = |key: &str, text| email(text).header(&format!("Idempotency-Key: {key}"));
        expect(
            &gateway,
            &[
                (&keyed("one", "Hello"), SENT),
                (&keyed("two", "Hello"), SENT),
                (&keyed("one", "Hello"), REPLAYED),
                (&keyed("one", "Hi there"), MISMATCH),
                (&email("Hello"), SENT),
                (&email("Hello"), REPLAYED),
            ],
        );
        assert_eq!(upstream.hits(), before + 3);
    }
}

fn stripe(path: &str, form: &str) -> Call {
    Call::post(&format!("http://api.stripe.com/v1{path}"))
        .header("Content-Type: application/x-www-form-urlencoded")
        .body(form)
}

#[test]
fn a_second_equal_partial_capture_is_refused_until_it_names_itself() {
    let (_world, gateway, upstream) = with_preset("stripe", "api.stripe.com", Upstream::receipt);
    let capture = |form: &str| stripe("/payment_intents/pi_1/capture", form);
    for partial in
        ["amount_to_capture=5&final_capture=false", "amount_to_capture=6&final_capture=False"]
    {
        expect(
            &gateway,
            &[(&capture(partial), SENT), (&capture(partial), "403 already_completed")],
        );
    }
    let named = capture("amount_to_capture=5&final_capture=false&metadata[capture_id]=2");
    let last = capture("amount_to_capture=5");
    expect(&gateway, &[(&named, SENT), (&last, SENT), (&last, REPLAYED)]);
    assert_eq!(upstream.hits(), 4);
}

#[test]
fn an_order_can_have_several_transfers_and_each_connected_account_has_its_own_orders() {
    let (world, gateway, upstream) = with_preset("stripe", "api.stripe.com", Upstream::receipt);
    let transfer =
        |more: &str| stripe("/transfers", &format!("amount=5&metadata[order_id]=7&{more}"));
    let charge = stripe("/charges", "amount=5&metadata[order_id]=7");
    let on_account = |id: &str| charge.clone().header(&format!("Stripe-Account: {id}"));
    expect(
        &gateway,
        &[
            (&transfer("destination=acct_a"), SENT),
            (&transfer("destination=acct_b"), SENT),
            (&transfer("destination=acct_b"), "403 already_completed"),
            (&transfer("destination=acct_b&metadata[transfer_id]=7-tip"), SENT),
            (&transfer("destination=acct_b&metadata[transfer_id]=7-tip"), REPLAYED),
            (&transfer("destination=acct_c&metadata[transfer_id]=7-tip"), MISMATCH),
            (&charge, SENT),
            (&on_account("acct_a"), SENT),
            (&on_account("acct_b"), SENT),
            (&on_account("acct_b"), REPLAYED),
        ],
    );
    assert!(gateway.send(&transfer("destination=acct_a")).text().contains("metadata.transfer_id"));
    assert_eq!(upstream.hits(), 6);
    world.run("claim stripe.charge 7").exits(12);
}

#[test]
fn slack_rejections_are_failures_and_its_rate_limit_costs_no_attempt() {
    let refuse = |request: &Message, _| {
        respond(200, &json!({"ok": false, "error": request.json()["text"]}).to_string())
    };
    let (_world, gateway, upstream) = with_preset("slack", "slack.com", refuse);
    let post = |error: &str| {
        Call::post("http://slack.com/api/chat.postMessage")
            .json(json!({"channel": "C1", "text": error}).to_string())
    };
    expect(
        &gateway,
        &[
            (&post("msg_too_long"), "200 failed"),
            (&post("restricted_action_read_only_channel"), "200 failed"),
        ],
    );
    expect(&gateway, &[(&post("ratelimited"), "200 started"); 5]);
    assert_eq!(upstream.hits(), 7);
}

#[test]
fn sendgrid_tells_subusers_apart() {
    let (_world, gateway, upstream) =
        with_preset("sendgrid", "api.sendgrid.com", Upstream::receipt);
    let [first, second] = ["first", "second"].map(|user| {
        Call::post("http://api.sendgrid.com/v3/mail/send")
            .header(&format!("On-Behalf-Of: {user}"))
            .json("{}")
    });
    expect(&gateway, &[(&first, SENT), (&second, SENT), (&second, REPLAYED)]);
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn the_rules_of_earlier_presets_load_with_a_warning() {
    let route = |host: &str, path: &str, name: &str, key: &str, more: &str| {
        format!(
            "[[routes]]\nhost = '{host}'\npath = '{path}'\naction_type = '{name}'\nkey_template = '{key}'\n{AUTO}\n{more}\n"
        )
    };
    for (rule, danger) in [
        (
            route(
                "api.github.com",
                "/graphql",
                "github.mutation",
                "{@fingerprint}",
                "when = { graphql = 'mutation' }",
            ),
            "admits every GraphQL mutation",
        ),
        (
            route("api.resend.com", "/emails", "resend.email", "{@fingerprint}", ""),
            "Idempotency-Key",
        ),
        (
            route(
                "api.stripe.com",
                "/v1/payment_intents/{id}/capture",
                "stripe.capture",
                "{@path.id}",
                "",
            ),
            "partial capture",
        ),
        (
            route(
                "api.shop.test",
                "/v1/settings",
                "put_v1_settings",
                "{@fingerprint}",
                "methods = ['PUT']",
            ),
            "ends at b",
        ),
    ] {
        let world = World::new(&rule);
        world.run("init").exits(0);
        world.run("check").exits(0).says("warning").says(danger);
        Ran::of(world.command("doctor").env("PATH", "")).exits(0).says(danger);
    }
}

#[test]
fn a_refund_in_other_words_gets_the_first_response_and_another_amount_does_not() {
    let (_world, gateway, upstream) = with_preset("stripe", "api.stripe.com", Upstream::receipt);
    let refund =
        |form: &str| stripe("/refunds", &format!("charge=ch_1&metadata[refund_id]=r1&{form}"));
    expect(
        &gateway,
        &[
            (&refund("amount=5&metadata[description]=late"), SENT),
            (
                &refund("amount=5&metadata[description]=delayed&reason=requested_by_customer"),
                REPLAYED,
            ),
            (&refund("amount=6&metadata[description]=late"), "422 payload_mismatch"),
        ],
    );
    assert_eq!(upstream.hits(), 1);
    assert!(!gateway.stop().contains("match_fields"));
}
