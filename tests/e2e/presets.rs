//! `init --preset`.

use crate::harness::*;

const ALL: &str = "stripe,slack,github,aws,resend,twilio,sendgrid,openai,anthropic,gemini,openrouter,\
    local-model,claude-code,codex,pypi,npm,crates.io,git";

#[test]
fn presets_are_added_once_and_only_if_the_config_then_loads() {
    let world = World::new("[[deny]]\nhost = 'mine.test'");
    world.run("init --preset Stripe,stripe").exits(0);
    world.run(&format!("init --preset {ALL}")).exits(0).says("already has the preset stripe");
    let config = world.read(".continuum/gateway.toml");
    assert!(config.starts_with("[[deny]]") && config.matches("## Preset: ").count() == 18);
    let keys = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];
    let checked = Ran::of(world.command("check").envs(keys)).exits(0);
    assert_eq!(checked.stderr, "");
    assert_eq!(
        World::new(&checked.stdout).run("check --json").json(),
        world.run("check --json").json()
    );
    world.run("init --preset strip").exits(2).says("stripe");

    let clashing = "[[routes]]\nhost = 'api.stripe.com'\npath = '/v1/charges'\naction_type = 'mine'\nkey_template = '{id}'";
    let world = World::new(clashing);
    world.run("init --preset stripe").exits(1).says("unchanged");
    assert_eq!(world.read(".continuum/gateway.toml"), clashing);
}

#[test]
fn presets_guard_the_writes_that_they_name_pass_reads_and_deny_the_rest() {
    let world = World::empty();
    world.run(&format!("init --preset {ALL}")).exits(0);
    for (request, expected) in [
        (
            "POST https://api.stripe.com/v1/payment_intents -d amount=5&metadata[order_id]=7",
            "stripe.payment_intent",
        ),
        ("POST https://api.stripe.com/v1/payment_intents/pi_1/capture", "stripe.capture"),
        ("POST https://api.stripe.com/v1/charges -d amount=5", "key_unavailable"),
        ("POST https://api.stripe.com/v1/payouts -d amount=5", "request_denied"),
        ("GET https://api.stripe.com/v1/charges/ch_1", "allowed"),
        ("POST https://slack.com/api/chat.postMessage -d channel=C1&text=hi", "slack.message"),
        ("GET https://slack.com/api/chat.postMessage?channel=C1", "request_denied"),
        ("POST https://slack.com/api/conversations.history", "allowed"),
        (r#"POST https://hooks.slack.com/services/T/B/x -d {"text":"hi"}"#, "slack.webhook"),
        (
            r#"POST https://api.github.com/repos/o/r/issues/4/comments -d {"body":"hi"}"#,
            "github.comment",
        ),
        ("PUT https://api.github.com/repos/o/r/pulls/4/merge", "github.merge"),
        ("DELETE https://api.github.com/repos/o/r", "request_denied"),
        ("PUT https://api.github.com/repos/o/r/contents/README.md", "request_denied"),
        ("PUT https://api.github.com/repos/o/r/pulls/4/reviews/5/dismissals", "request_denied"),
        ("POST https://api.github.com/repos/o/r/releases/generate-notes", "allowed"),
        ("DELETE https://api.github.com/installation/token", "allowed"),
        ("DELETE https://api.github.com/app/installations/9", "request_denied"),
        ("GET https://github.com/o/r/releases/download/v1/a.zip", "allowed"),
        ("GET https://github.com/o/r/releases/latest/download/a.zip", "allowed"),
        ("GET https://github.com/o/r/archive/refs/tags/v1.zip", "allowed"),
        ("GET https://objects.githubusercontent.com/asset/1", "allowed"),
        ("PUT https://objects.githubusercontent.com/asset/1", "request_denied"),
        (r#"POST https://api.github.com/graphql -d {"query":"{viewer{login}}"}"#, "allowed"),
        (
            r#"POST https://api.github.com/graphql -d {"query":"mutation{addStar{id}}"}"#,
            "request_denied",
        ),
        (r#"POST https://api.resend.com/emails/batch -d [{"to":"a"}]"#, "resend.batch"),
        (
            "POST https://api.twilio.com/2010-04-01/Accounts/AC1/Messages.json -d To=1",
            "twilio.message",
        ),
        ("POST https://api.sendgrid.com/v3/mail/send -d {}", "sendgrid.email"),
        ("POST https://api.openai.com/v1/responses", "allowed"),
        ("POST https://api.openai.com/v1/fine_tuning/jobs", "request_denied"),
        ("DELETE https://api.openai.com/v1/responses/resp_1", "openai.delete"),
        ("POST https://api.openai.com/v1/audio/voices", "request_denied"),
        ("POST https://api.anthropic.com/v1/messages?beta=true", "allowed"),
        ("GET https://files.pythonhosted.org/packages/a.whl", "allowed"),
        ("POST https://upload.pypi.org/legacy/", "host_denied"),
        ("GET https://registry.npmjs.org/@scope%2fname", "allowed"),
        ("PUT https://registry.npmjs.org/name", "request_denied"),
        ("GET https://static.crates.io/crates/a/1.0.0/download", "allowed"),
        ("POST https://github.com/o/r.git/git-upload-pack", "allowed"),
        ("POST https://github.com/o/r.git/git-receive-pack", "request_denied"),
        (
            r#"POST https://github.com/o/r.git/info/lfs/objects/batch -d {"operation":"download"}"#,
            "allowed",
        ),
        (
            r#"POST https://github.com/o/r.git/info/lfs/objects/batch -d {"operation":"upload"}"#,
            "request_denied",
        ),
        ("GET https://github-cloud.githubusercontent.com/alambic/media/1", "allowed"),
    ] {
        let facts = world.run(&format!("check --json {request}")).exits(0).json();
        assert_eq!(
            [&facts["action_type"], &facts["code"], &facts["verdict"]]
                .into_iter()
                .find(|it| !it.is_null())
                .unwrap(),
            expected,
            "{request}"
        );
    }
}

#[test]
fn the_slack_preset_tells_a_failure_from_an_error_that_may_have_posted() {
    let (world, ca) = (World::empty(), TestCa::new());
    let upstream = Upstream::scripted_tls(&ca, &["slack.com"], |request: &Message, _| {
        respond(200, request.json()["text"].as_str().unwrap())
    });
    let gateway =
        world.with_presets("slack", &ca, &[("slack.com", &upstream.address.to_string())], "");
    for (answer, expected) in [
        (r#"{"ok": true, "channel": "C1", "ts": "1712.000200"}"#, "200 completed"),
        (r#"{"ok": false, "error": "channel_not_found"}"#, "200 failed"),
        (r#"{"ok": false, "error": "fatal_error"}"#, "200 unknown"),
    ] {
        let post = Call::post("http://slack.com/api/chat.postMessage")
            .json(serde_json::json!({"channel": "C1", "text": answer}).to_string());
        assert_eq!(gateway.send(&post).outcome(), expected);
    }
    assert_eq!(world.actions()[0]["external_id"], "C1/1712.000200");
}
