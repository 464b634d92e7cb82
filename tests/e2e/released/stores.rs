//! What a release wrote must open whole in every later one.

use super::*;

fn opens_whole(kept: &Kept) {
    let Kept { world, upstream, format, store } = kept;
    assert!(!world.run("check").exits(0).stderr.contains("warning"));
    world.run("verify").exits(0);
    let export = format!("{store}.export.jsonl");
    assert_eq!(world.run("export").exits(0).stdout, kept_text(*format, &export));
    Ran::of(world.command("verify --file").arg(kept_path(*format, &export))).exits(0);
    let then: Value =
        serde_json::from_str(&kept_text(*format, &format!("{store}.actions.json"))).unwrap();
    assert_within(&then["actions"], &json!(world.actions()), "actions");
    if *format > 1 {
        kept.has_its_views("", &[]);
        carries_on_its_runs(kept);
    }

    world.run("resume nightly --env invoices=v7").exits(0);
    world.run("resume nightly --env invoices=v8").exits(10);
    world.run("resume halted").exits(21);
    world.run("claim note note:ada --run-id nightly").exits(12);
    world.run("claim note note:bob --run-id nightly --grant g1 --grant-scope notes").exits(21);
    world.run("authority consume token-1").exits(12);
    world.run("approvals").says("somebody").says("security_reviewer");

    let gateway = world.gateway("");
    let charge = |form: &str| {
        let call = Call::post("http://api.example.com/v1/charges").body(form);
        gateway.send(&call.header("Content-Type: application/x-www-form-urlencoded"))
    };
    assert_eq!(charge("order=done&amount=1").json(), json!({"id": "ch_done"}));
    for (form, outcome) in [
        ("order=done&amount=2", "422 payload_mismatch"),
        ("order=unknown&amount=1", "403 outcome_unknown"),
        ("order=resolved&amount=1", "403 already_completed"),
        ("order=rejected&amount=50000", "403 approval_rejected"),
        ("order=pending&amount=50000&to=somebody", "403 approval_required"),
    ] {
        assert_eq!(charge(form).outcome(), outcome, "{form}");
    }
    assert_eq!(upstream.hits(), 0);
    for form in ["order=approved&amount=50000", "order=failed&amount=1", "order=new&amount=1"] {
        assert_eq!([charge(form).status(), charge(form).status()], [200, 200], "{form}");
    }
    assert_eq!(upstream.hits(), 3);
    world.run("verify").exits(0);
}

/// Relaunches the durable run, and asks for what pruning, undoing and the plan have ruled out.
pub fn carries_on_its_runs(Kept { world, upstream, .. }: &Kept) {
    let gateway = world.gateway("");
    let post = |run: &str, path: &str, body: &str| {
        let call = Call::post(&format!("http://api.example.com/{path}")).json(body);
        gateway.send(&call.header("Accept: */*").in_run(run)).outcome()
    };
    let launch = Call::post("http://continuum.internal/v1/launch").json(r#"{"run_id": "mailer"}"#);
    assert_eq!(gateway.send(&launch).status(), 200);
    let email = |to: &str| format!(r#"{{"to": "{to}@example.com", "text": "First words"}}"#);
    for (run, path, body, outcome) in [
        ("mailer", "chat", r#"{"prompt": "Who is next?"}"#, "200 replayed"),
        ("mailer", "emails", &email("ada"), "200 replayed"),
        ("mailer", "emails", &email("bob").replace("First", "New"), "403 possible_repeat"),
        ("billing", "emails", r#"{"to": "cy@example.com"}"#, "403 claim_required"),
        ("billing", "v1/charges", r#"{"order": "pruned", "amount": 1}"#, "403 already_completed"),
        ("release", "uploads", r#"{"name": "v3"}"#, "403 not_in_plan"),
        ("release", "emails", &email("dee"), "403 step_not_ready"),
    ] {
        assert_eq!(post(run, path, body), outcome, "{body}");
    }
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn a_file_of_each_format_opens_whole() {
    opens_whole(&Kept::file(1));
    opens_whole(&Kept::file(2));
}

#[test]
fn the_other_config_files_of_format_1_load() {
    let world = World::on_file();
    for name in ["gateway.json", "webhooks.json"] {
        world.write(&format!(".continuum/{name}"), kept_text(1, name));
    }
    assert!(!world.run("check").exits(0).says("send_invoice").stderr.contains("warning"));
}

mod postgres {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_database_of_each_format_opens_whole() {
        opens_whole(&Kept::database(1));
        opens_whole(&Kept::database(2));
    }
}
