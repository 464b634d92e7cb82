//! What the store keeps of a durable run, and for how long.

use super::*;

/// A run with two recordings, an effect and a hold.
fn recorded_run(lab: &Lab) {
    lab.crashes_after("--durable", &[&lab.ask("one"), &lab.ask("two"), &lab.email("ada", "a")]);
    lab.crashes_after("--durable", &[&lab.email("ada", "held-words")]);
}

#[test]
fn no_prompt_or_credential_is_in_the_store_even_if_the_reply_quotes_it() {
    let quoting =
        Upstream::scripted(|request: &Message, _| respond_with(200, &[JSON], &request.body));
    let lab = Lab::with(quoting, Upstream::start(), "", "");
    let ask = lab.ask("private-prompt").header("Authorization: Bearer private-key");
    lab.crashes_after("--durable", &[&ask]);
    let replayed = lab.launch("--durable").send(&ask);
    assert!(replayed.outcome() == "200 replayed" && replayed.text().contains("private-prompt"));
    assert!(
        !lab.world.store_holds("private-") && !lab.world.run("export").stdout.contains("private-")
    );
}

#[test]
fn a_reply_that_echoes_the_gateways_secret_is_not_recorded() {
    let echoing =
        Upstream::scripted(|request: &Message, _| respond(200, request.header("x-key").unwrap()));
    let lab = Lab::with(echoing, Upstream::start(), "set_headers = { X-Key = '${file:key}' }", "");
    lab.world.write(".continuum/key", "the-real-key");
    let launch = lab.launch("--durable");
    launch.send(&lab.ask("one"));
    launch.exit(0).says("may hold a secret");
    assert!(listed(&lab.world, "recordings r").is_empty());
}

#[test]
fn recordings_go_by_hand_when_the_run_closes_and_after_their_retention() {
    let lab = Lab::new("");
    recorded_run(&lab);
    lab.world.run("recordings r").exits(0).says("model").says("POST");
    lab.world.run("recordings nothing").exits(2);
    lab.world.run("recordings r --drop-after 1").exits(0).says("dropped 1 recording");
    assert_eq!(
        lab.crashes_after("--durable", &[&lab.ask("one"), &lab.ask("two")]),
        ["200 replayed", "200"]
    );
    lab.world.run("complete r").exits(0);
    assert_eq!(
        (listed(&lab.world, "recordings r").len(), listed(&lab.world, "repeats").len()),
        (0, 0)
    );
    lab.world.run("verify").exits(0);

    let lab = Lab::new("");
    recorded_run(&lab);
    lab.configure("", "[limits]\nresponse_retention = '1ms'");
    let _gateway = lab.world.gateway("");
    wait_for_recordings(&lab.world, 0);
    lab.world.run("verify").exits(0);
}

#[test]
fn a_run_that_is_full_of_recordings_relays_and_reports() {
    let lab = Lab::new("[limits]\nrecordings = 1");
    let launch = lab.launch("--durable");
    assert_eq!(
        ["one", "two"].map(|prompt| launch.text(&lab.ask(prompt))),
        ["wording 1", "wording 2"]
    );
    launch.exit(0).says("limits.recordings");
}

#[test]
fn recordings_and_holds_survive_a_backup_a_migration_and_a_repair() {
    let lab = Lab::new("");
    recorded_run(&lab);
    for (command, db) in [
        ("backup copy.redb", "--db copy.redb"),
        ("repair", ""),
        ("migrate --to moved.redb", "--db moved.redb"),
    ] {
        lab.world.wait_until_no_gateway_lives();
        lab.world.run(command).exits(0);
        lab.world.run(&format!("verify {db}")).exits(0);
        lab.world.run(&format!("repeats {db}")).says("held-words");
        let launch = lab.launch(&format!("--durable {db}"));
        assert_eq!(launch.text(&lab.ask("two")), "wording 2", "{command}");
        launch.exit(1);
    }
}

/// An upgrade while a gateway of the release is still running must not let a key be sent twice.
fn upgrades_under_the_old_gateway(mut world: World) {
    let (api, gate) = Upstream::gated(Upstream::receipt);
    let model = Upstream::scripted(rewording);
    world.configure(&charge_route(&api, AUTO));
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/target/released/continuum");
    let this_version = std::mem::replace(&mut world.binary, release.into());
    world.write("old.toml", charge_route(&api, AUTO));
    let old = world.gateway("--config old.toml");
    let mut in_flight = old.begin(&charge(&api, 1));
    api.wait_for(1);

    world.binary = this_version;
    world.configure(&(charge_route(&api, AUTO) + &model_rule(&model.url(""), "")));
    world.run("exec --durable --run-id r -- true").exits(0);
    gate.open();
    // The old gateway can no longer write, so it sends nothing new and cannot settle what it sent.
    let refused = old.send(&charge(&api, 2));
    assert!(refused.outcome() == "503 store_unavailable", "{}", refused.text());
    assert_eq!(in_flight.read().outcome(), "502 upstream_failed");
    world.kill(old);

    let new = world.gateway("");
    let outcomes = [1, 2].map(|order| new.send(&charge(&api, order)).outcome());
    assert_eq!(
        (outcomes, api.hits()),
        (["403 outcome_unknown", "200 completed"].map(String::from), 2)
    );
    world.run("verify").exits(0);
}

#[test]
#[ignore = "needs the binary that .ci/released builds"]
fn a_file_is_upgraded_safely_beside_the_release() {
    upgrades_under_the_old_gateway(World::on_file());
}

mod postgres {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL, and the binary that .ci/released builds"]
    fn a_database_is_upgraded_safely_beside_the_release() {
        upgrades_under_the_old_gateway(World::with_ledger_in(Some(Database::new())));
    }
}
