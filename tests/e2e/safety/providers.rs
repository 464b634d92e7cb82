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
fn a_customer_goes_by_its_email_and_without_one_must_name_itself() {
    let (world, gateway, upstream) = with_preset("stripe", "api.stripe.com", Upstream::receipt);
    let customer = |form: &str| stripe("/customers", &format!("name=Ada{form}"));
    expect(
        &gateway,
        &[
            (&customer(""), "403 key_unavailable"),
            (&customer("&metadata[customer_id]=u1"), SENT),
            (&customer("&metadata[customer_id]=u2&email="), SENT),
            (&customer("&metadata[customer_id]=u1"), REPLAYED),
            (&customer("&metadata[customer_id]=u3&email=ada@example.com"), SENT),
        ],
    );
    assert_eq!(world.action("ada@example.com")["action_type"], "stripe.customer");
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn an_order_has_a_second_session_invoice_or_item_only_if_that_names_itself() {
    let (_world, gateway, upstream) = with_preset("stripe", "api.stripe.com", Upstream::receipt);
    for (path, first, second) in [
        ("/checkout/sessions", "", "&metadata[checkout_id]=2"),
        ("/invoices", "", "&metadata[invoice_id]=2"),
        ("/invoiceitems", "&metadata[item_id]=1", "&metadata[item_id]=2"),
    ] {
        let create = |order: u32, more: &str| {
            stripe(path, &format!("customer=cus_1&metadata[order_id]={order}{more}"))
        };
        expect(
            &gateway,
            &[
                (&create(7, first), SENT),
                (&create(7, first), REPLAYED),
                (&create(7, &format!("{first}&currency=eur")), MISMATCH),
                (&create(7, second), SENT),
                (&create(8, second), SENT),
                (&create(8, second).header("Stripe-Account: acct_a"), SENT),
            ],
        );
    }
    let unnamed_item = stripe("/invoiceitems", "amount=5&metadata[order_id]=9");
    expect(&gateway, &[(&unnamed_item, "403 key_unavailable")]);
    assert_eq!(upstream.hits(), 12);
}

#[test]
fn an_invoice_is_paid_another_way_after_a_decline_but_not_while_in_doubt() {
    let by_card = |request: &Message, _| match request.text() {
        "payment_method=declined" => respond(402, "{}"),
        "payment_method=lost" => respond(500, "{}"),
        _ => respond(200, "{}"),
    };
    let (_world, gateway, upstream) = with_preset("stripe", "api.stripe.com", by_card);
    let pay = |invoice: &str, method: &str| {
        stripe(&format!("/invoices/{invoice}/pay"), &format!("payment_method={method}"))
    };
    expect(
        &gateway,
        &[
            (&pay("in_1", "declined"), "402 failed"),
            (&pay("in_1", "good"), SENT),
            (&pay("in_1", "good"), REPLAYED),
            (&pay("in_2", "lost"), "500 unknown"),
            (&pay("in_2", "good"), "403 outcome_unknown"),
        ],
    );
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn slack_edits_and_reactions_are_sent_each_time_and_their_errors_are_read() {
    let answer = |request: &Message, _| {
        let error = request.target().split_once("error=").map(|(_, error)| error);
        respond(200, &json!({"ok": error.is_none(), "error": error}).to_string())
    };
    let (_world, gateway, upstream) = with_preset("slack", "slack.com", answer);
    for (method, rejection) in [
        ("chat.update", "edit_window_closed"),
        ("chat.delete", "message_not_found"),
        ("reactions.add", "already_reacted"),
        ("reactions.remove", "no_reaction"),
        ("conversations.open", "user_not_found"),
    ] {
        // The SDK's async client puts its fields in the query.
        let url = format!("http://slack.com/api/{method}?channel=C1");
        let failing = |error: &str| Call::post(&format!("{url}&error={error}"));
        expect(
            &gateway,
            &[
                (&Call::post(&url), SENT),
                (&Call::post(&url), SENT),
                (&failing(rejection), "200 failed"),
                (&failing("ratelimited"), "200 started"),
                (&failing("fatal_error"), "200 unknown"),
                (&Call::get(&url), DENIED),
            ],
        );
    }
    assert_eq!(upstream.hits(), 25);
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
