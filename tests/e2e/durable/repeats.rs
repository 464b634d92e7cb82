//! Requests with a new key that may be an earlier effect in other words.

use super::*;

const SENT: &str = "200 completed";
const HELD: &str = "403 possible_repeat";
const SAME_TO: &str = "lookalike = { same = ['to'] }";

#[test]
fn a_reworded_effect_is_held_and_names_the_earlier_one_and_its_receipt() {
    let lab = Lab::new("");
    lab.crashes_after("--durable", &[&lab.email("ada", "first words")]);
    let launch = lab.launch("--durable");
    let reworded = lab.email("ada", "other words");
    let refusal = launch.send(&reworded);
    let (id, earlier) = held(&lab.world);
    assert_eq!(refusal.outcome(), HELD);
    assert_eq!(refusal.json()["earlier"], json!({"action_id": earlier, "external_id": "ch_1"}));
    lab.world
        .run("repeats r")
        .says("other words")
        .says(&format!("resolve {id} --same-as {earlier}"));

    lab.world
        .run(&format!("resolve {earlier} --different"))
        .exits(2)
        .says("no request for it is held");
    lab.world.run(&format!("resolve {id} --same-as {id}")).exits(2).says("there is no action");
    lab.world.run(&format!("resolve {id} --same-as {earlier} --all")).exits(2);
    lab.world.run(&format!("resolve {id} --same-as {earlier}")).exits(0);
    assert_eq!(launch.send(&reworded).json()["id"], "ch_1");
    assert_eq!(launch.send(&lab.email("bob", "new")).outcome(), SENT, "ada's has been repeated");
    launch.exit(1);
    assert_eq!(lab.crashes_after("--durable", &[&reworded]), ["200 replayed"]);
    assert_eq!((lab.api.hits(), listed(&lab.world, "repeats").len()), (2, 0));
    lab.world.run("verify").exits(0);
}

#[test]
fn a_waiting_request_goes_on_at_a_verdict_or_when_another_branch_repeats_the_effect() {
    let lab = Lab::new("");
    lab.hold_for_long();
    let to_ada = lab.email("ada", "a");
    lab.crashes_after("--durable", &[&to_ada]);
    let launch = lab.launch("--durable");
    let mut meant = launch.begin(&lab.email("ada", "a reminder"));
    lab.world.run(&format!("resolve {} --different", held(&lab.world).0)).exits(0);
    assert_eq!(meant.read().outcome(), SENT);

    let mut branch = launch.begin(&lab.email("bob", "b"));
    held(&lab.world);
    assert_eq!(launch.send(&to_ada).outcome(), "200 replayed");
    assert_eq!(branch.read().outcome(), SENT);
    launch.exit(0).says("a request is held");
    assert_eq!((lab.api.hits(), listed(&lab.world, "repeats").len()), (3, 0));
}

#[test]
fn different_for_all_lasts_for_the_rest_of_that_launch_only() {
    let lab = Lab::new("");
    lab.crashes_after("--durable", &[&lab.email("ada", "a")]);
    let launch = lab.launch("--durable");
    assert_eq!(launch.send(&lab.email("bob", "b")).outcome(), HELD);
    lab.world.run(&format!("resolve {} --different --all", held(&lab.world).0)).exits(0);
    assert_eq!(["b", "c"].map(|text| launch.send(&lab.email("bob", text)).outcome()), [SENT; 2]);
    launch.exit(1);
    assert_eq!(lab.crashes_after("--durable", &[&lab.email("bob", "d")]), [HELD]);
}

#[test]
fn values_are_compared_without_letter_case_or_list_order() {
    let lab = Lab::new(SAME_TO);
    let to = |to: Value| Call::post(&lab.api.url("/emails")).json(json!({"to": to}).to_string());
    lab.crashes_after("", &[&to(json!("ada")), &to(json!(["bob", "cy"]))]);
    let reworded = [to(json!(["ADA"])), to(json!(["cy", "Bob"])), to(json!("bob"))];
    assert_eq!(lab.crashes_after("", &reworded.each_ref()), [HELD, HELD, SENT]);
}

#[test]
fn someone_who_means_to_repeat_is_not_held() {
    let lab = Lab::new(SAME_TO);
    let emails = ["a", "b", "c", "d", "e"].map(|text| lab.email("ada", text));
    let first = lab.launch("");
    assert_eq!([&emails[0], &emails[1]].map(|call| first.send(call).outcome()), [SENT; 2]);
    let beside = lab.launch("");
    assert_eq!(beside.send(&emails[2]).outcome(), SENT, "the first launch still runs");
    first.exit(0);
    beside.exit(0);
    assert_eq!(lab.crashes_after("", &[&emails[3]]), [SENT], "both have succeeded");
    assert_eq!(lab.crashes_after("", &[&emails[3], &emails[4]]), ["200 replayed", SENT]);

    let lab = Lab::new("");
    lab.crashes_after("", &[&lab.email("ada", "a")]);
    assert_eq!(
        lab.crashes_after("", &[&lab.email("ada", "b")]),
        [SENT],
        "the route has no lookalike"
    );
}

#[test]
fn an_agent_that_exits_0_after_a_hold_has_not_succeeded() {
    let lab = Lab::new(SAME_TO);
    lab.crashes_after("", &[&lab.email("ada", "a")]);
    for text in ["b", "c"] {
        let launch = lab.launch("");
        assert_eq!(launch.send(&lab.email("ada", text)).outcome(), HELD);
        launch.exit(0).says("continuum repeats r");
    }
    for is_same in [true, false] {
        let lab = Lab::new(SAME_TO);
        lab.crashes_after("", &[&lab.email("ada", "a")]);
        let launch = lab.launch("");
        launch.send(&lab.email("ada", "b"));
        let (id, earlier) = held(&lab.world);
        let verdict = if is_same { format!("--same-as {earlier}") } else { "--different".into() };
        lab.world.run(&format!("resolve {id} {verdict}")).exits(0);
        launch.exit(0);
        assert_eq!(
            lab.crashes_after("", &[&lab.email("ada", "c")]),
            [HELD],
            "the verdict came too late"
        );
    }
}

#[test]
fn an_agent_that_exits_0_when_told_to_stop_or_with_work_left_has_not_succeeded() {
    let lab = Lab::new(SAME_TO);
    let mut stopped = lab.launch("");
    stopped.send(&lab.email("ada", "a"));
    stopped.process.signal("QUIT");
    stopped.process.finish().exits(0);
    assert_eq!(lab.crashes_after("", &[&lab.email("ada", "b")]), [HELD]);

    let fails_for_bob = |request: &Message, number| match request.json()["to"] == "bob" {
        true => respond(500, "{}"),
        false => Upstream::receipt(request, number),
    };
    let approval = "risk_when = { field = 'to', equals = 'cy' }";
    for (to, outcome) in [("bob", "500 unknown"), ("cy", "403 approval_required")] {
        let settings = format!("{SAME_TO}\n{approval}\n{}", crate::people::OPERATORS);
        let lab = Lab::with(
            Upstream::scripted(rewording),
            Upstream::scripted(fails_for_bob),
            "",
            &settings,
        );
        let launch = lab.launch("");
        assert_eq!(
            ["ada", to].map(|to| launch.send(&lab.email(to, "a")).outcome()),
            [SENT, outcome]
        );
        launch.exit(0);
        assert_eq!(lab.crashes_after("", &[&lab.email("ada", "b")]), [HELD], "{outcome}");
    }
}

#[test]
fn a_resend_repeats_an_effect_only_once_it_has_completed() {
    let api = Upstream::scripted(|request: &Message, number| match number {
        1 | 2 => respond(500, "{}"),
        _ => Upstream::receipt(request, number),
    });
    let lab = Lab::with(Upstream::scripted(rewording), api, "", "idempotency_header = 'Key'");
    let (first, other) = (lab.email("ada", "a"), lab.email("ada", "b"));
    lab.crashes_after("--durable", &[&first]);
    let outcomes = lab.crashes_after("--durable", &[&first, &other, &first, &other]);
    assert_eq!(outcomes, ["500 unknown", HELD, SENT, SENT]);
    lab.world.run("verify").exits(0);
}

#[test]
fn the_effects_of_a_launch_that_died_with_its_gateway_count() {
    let lab = Lab::new(SAME_TO);
    let killed = lab.launch("");
    killed.send(&lab.email("ada", "a"));
    drop(killed);
    lab.world.wait_until_no_gateway_lives();
    assert_eq!(lab.crashes_after("", &[&lab.email("ada", "b")]), [HELD]);
}

#[test]
fn a_route_can_warn_replay_or_forget() {
    for (settings, flags, outcome, summary) in [
        ("then = 'warn'", "", SENT, "1 possible repeat not held"),
        ("then = 'replay'", "", "200 replayed", "1 possible repeat not held"),
        ("within = '1ms'", "--durable", SENT, "1 sent"),
        ("within = '1ms', within_durable = '1h'", "", SENT, "1 sent"),
        ("within = '1ms', within_durable = '1h'", "--durable", HELD, "1 possible repeat not sent"),
    ] {
        let lab = Lab::new(&format!("lookalike = {{ same = 'to', {settings} }}"));
        lab.crashes_after(flags, &[&lab.email("ada", "a")]);
        let launch = lab.launch(flags);
        assert_eq!(launch.send(&lab.email("ada", "b")).outcome(), outcome, "{settings}");
        launch.exit(1).says(summary);
    }
}

#[test]
fn a_checkpointed_agent_is_held_only_for_effects_after_its_checkpoint() {
    let lab = Lab::new(SAME_TO);
    let (second_step, to_ada) = (lab.ask("step 2"), lab.email("ada", "a"));
    let calls = [&lab.ask("step 1"), &to_ada, &second_step, &lab.email("bob", "b")];
    lab.crashes_after("--checkpointed", &calls);
    let resumed = [&second_step, &lab.email("ada", "a reminder"), &lab.email("bob", "reworded")];
    assert_eq!(lab.crashes_after("--checkpointed", &resumed), ["200 replayed", SENT, HELD]);
    let with_no_hit = [&lab.ask("step 2, at 9:05"), &lab.email("ada", "reworded")];
    assert_eq!(lab.crashes_after("--checkpointed", &with_no_hit), ["200", HELD]);
}

#[test]
fn a_hit_in_one_branch_does_not_free_the_effect_of_another() {
    let gate = Gate::default();
    let held_back = gate.clone();
    let model = Upstream::scripted(move |request: &Message, number| {
        held_back.wait();
        rewording(request, number)
    });
    let lab = Lab::with(model, Upstream::start(), "", SAME_TO);
    let launch = lab.launch("--checkpointed");
    let branches = ["left, at 9:00", "right"].map(|prompt| launch.begin(&lab.ask(prompt)));
    wait_until("both branches wait for the model", || lab.model.hits() == 2);
    gate.open();
    for mut branch in branches {
        assert_eq!(branch.read().status(), 200);
    }
    let right_goes_on = lab.ask("right, step 2");
    assert_eq!(launch.send(&lab.email("ada", "a")).outcome(), SENT);
    launch.send(&right_goes_on);
    launch.exit(1);

    // Only the right branch had saved a checkpoint.
    let resumed = [&right_goes_on, &lab.ask("left, at 9:05"), &lab.email("ada", "reworded")];
    assert_eq!(lab.crashes_after("--checkpointed", &resumed), ["200 replayed", "200", HELD]);
    assert_eq!(lab.api.hits(), 1);
}

#[test]
fn a_repeat_of_an_effect_in_doubt_is_in_doubt() {
    let failing = Upstream::scripted(|_: &Message, _| respond(500, "{}"));
    let lab = Lab::with(Upstream::scripted(rewording), failing, "", "");
    lab.crashes_after("--durable", &[&lab.email("ada", "a")]);
    let reworded = lab.email("ada", "b");
    assert_eq!(lab.crashes_after("--durable", &[&reworded]), [HELD]);
    let (id, earlier) = held(&lab.world);
    lab.world.run(&format!("resolve {id} --same-as {earlier}")).exits(0);
    assert_eq!(lab.crashes_after("--durable", &[&reworded]), ["403 outcome_unknown"]);
    assert_eq!(lab.api.hits(), 1);
}

/// Leaves the run with an email that was sent, and a rewording of it that a person has called the same.
fn reworded_and_answered(lab: &Lab, reworded: &Call) -> String {
    lab.crashes_after("--durable", &[&lab.email("ada", "first words")]);
    assert_eq!(lab.crashes_after("--durable", &[reworded]), [HELD]);
    let (id, earlier) = held(&lab.world);
    lab.world.run(&format!("resolve {id} --same-as {earlier}")).exits(0);
    earlier
}

#[test]
fn a_verdict_holds_in_a_plain_launch_and_in_none() {
    let lab = Lab::new("");
    let reworded = lab.email("ada", "other words");
    reworded_and_answered(&lab, &reworded);
    assert_eq!(lab.crashes_after("", &[&reworded]), ["200 replayed"]);
    assert_eq!(lab.world.gateway("").send(&reworded.in_run("r")).outcome(), "200 replayed");
    assert_eq!(lab.api.hits(), 1);
}

#[test]
fn a_verdict_gives_no_response_to_another_account() {
    let lab = Lab::new("");
    let reworded = lab.email("ada", "other words").header("Authorization: Bearer other");
    reworded_and_answered(&lab, &reworded);
    assert_eq!(lab.crashes_after("--durable", &[&reworded]), ["403 already_completed"]);
    assert_eq!(lab.api.hits(), 1);
}

#[test]
fn what_was_undone_is_neither_reworded_and_sent_nor_replayed_as_done() {
    let lab = Lab::new("");
    let reworded = lab.email("ada", "other words");
    let earlier = reworded_and_answered(&lab, &reworded);
    lab.crashes_after("--durable", &[&lab.set("closed")]);
    lab.world.run(&format!("resolve {earlier} --compensated")).exits(0);
    lab.world.resolve("state", "--compensated").exits(0);
    assert_eq!(
        lab.crashes_after(
            "--durable",
            &[&lab.set("closed"), &reworded, &lab.email("ada", "third")]
        ),
        ["403 claim_required", "403 claim_required", HELD]
    );
    assert_eq!(lab.api.hits(), 2);
}
