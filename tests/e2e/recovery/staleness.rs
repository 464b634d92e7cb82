//! A state against today's world.

use serde_json::json;

use super::started;

const TWO_LINES: &str = "dependency sales version=v1\ndependency rates version=v1
evidence e1 source=sales\nevidence e2 source=rates checksum=abc
finding f1 evidence=e1\nfinding f2 evidence=e2
decision d1 evidence=f1\ndecision d2 evidence=f2
step s1 evidence=d1\nstep s2 depends_on=s1\nstep s3 evidence=d2";

#[test]
fn a_changed_version_invalidates_what_rests_on_it_until_that_is_derived_again() {
    let world = started();
    world.know("r", TWO_LINES);
    world.verdict("r --env sales=v1 --env rates=v1", 0);
    let today = "r --env sales=v2 --env rates=v1";
    let verdict = world.verdict(today, 10);
    let stale = [
        "evidence:e1 (stale)",
        "finding:f1 (stale)",
        "decision:d1 (stale)",
        "plan:s1 (stale)",
        "plan:s2 (stale)",
    ];
    assert_eq!(verdict["contract"]["invalidated"].as_array().unwrap()[1..], stale);
    assert_eq!(verdict["next_allowed_action"], "revalidate_dependency:sales");

    // Naming the new version makes nothing that came from the old one true.
    world.follow(&verdict);
    assert_eq!(world.verdict(today, 10)["contract"]["invalidated"], json!(stale));
    world.know("r", "evidence e1 source=sales\nfinding f1 evidence=e1\nretract decision:d1");
    assert_eq!(world.verdict(today, 10)["repairs"], json!(["revise_plan:s1", "revise_plan:s2"]));
    world.know("r", "step s1 evidence=f1\nstep s2 depends_on=s1");
    world.verdict(today, 0);

    // Evidence that comes out the same spares all that rests on it.
    world.know("r", "dependency rates version=v2\nevidence e2 source=rates checksum=abc");
    world.verdict("r --env sales=v2 --env rates=v2", 0);
}

#[test]
fn a_dependency_that_is_not_vouched_for_never_passes_unnoticed() {
    let world = started();
    world.run("checkpoint r --env data=v1").exits(0);
    world.verdict("r --env data=v2", 10);
    assert_eq!(
        world.verdict("r --env dtaa=v1", 10)["contract"]["invalidated"],
        json!(["external_dependency:data (invalid)"])
    );
    assert_eq!(world.verdict("r", 21)["human_steps"], json!(["continuum resume r --env data=v1"]));
    world.verdict("r --tolerate-unknown", 0);
    world.run("resume r --env data=").exits(2);
    world.run("resume r --env data=v1 --env data=v2").exits(2);
    world.run("validate r --env data=v2").exits(10).says("it was v1 and is now v2");
    world.know("r", "finding f evidence=nothing");
    world.run("validate r --env data=v1").exits(10).says("never recorded");
}

#[test]
fn files_are_known_by_their_digests_wherever_the_command_runs() {
    let world = started();
    world.shell("mkdir sub; echo 1 > sub/in.csv; echo a > out.md; cd sub
        continuum record r dependency input path=in.csv version=v1 --origin deterministic; continuum record r file ../out.md").exits(0);
    world.know("r", "evidence e1 source=input\nevidence e2 source=out.md");
    world.verdict("r", 0);

    world.write("sub/in.csv", "2\n");
    let verdict = world.verdict("r --env input=v1", 10);
    assert_eq!(verdict["repairs"], json!(["revalidate_dependency:input", "rederive_evidence:e1"]));
    world.write("sub/in.csv", "1\n");
    world.shell("rm out.md").exits(0);
    let verdict = world.verdict("r", 10);
    assert_eq!(verdict["contract"]["post_checkpoint_observations"][0]["status"], "missing");
    world.follow(&verdict);
    assert_eq!(world.verdict("r", 10)["repairs"], json!(["rederive_evidence:e2"]));
}

#[test]
fn another_model_needs_a_look_and_its_assumptions_do_not_carry_over() {
    let world = started();
    world.verdict("r --model a", 10);
    world.know("r", "model a");
    world.verdict("r", 0);
    world.verdict("r --model a", 0);
    assert_eq!(
        world.verdict("r --model b", 10)["contract"]["invalidated"],
        json!(["model:a (requires_review)"])
    );

    world.know("r", "assumption json");
    world.verdict("r", 10);
    world.follow(&world.verdict("r --model b", 10));
    assert_eq!(
        world.verdict("r --model b", 10)["contract"]["invalidated"],
        json!(["model_assumption:json (stale)"])
    );
    world.know("r", "assumption json");
    world.verdict("r --model b", 0);
}

#[test]
fn an_approval_holds_only_while_it_is_granted() {
    let world = started();
    for (fields, status) in [
        ("status=pending", "requires_review"),
        ("status=revoked", "invalid"),
        ("status=granted expires_at=2020-01-01T00:00:00Z", "expired"),
    ] {
        world.know("r", &format!("approval a {fields}"));
        let verdict = world.verdict("r", 21);
        assert_eq!(verdict["contract"]["invalidated"][0], format!("approval:a ({status})"));
        world.run("confirm r").exits(21);
        world.follow(&verdict);
        world.verdict("r", 0);
    }
    world.know("r", "approval a status=revoked");
    world.run("record r approval a status=granted").exits(0);
    world.verdict("r", 21);
}

#[test]
fn pins_that_drift_are_listed() {
    let (world, _gateway, _upstream) = super::shop("");
    world.run(r#"claim charge charge:1 --pinning {"model_id":"a","policy_version":"1"}"#).exits(0);
    assert_eq!(
        world.verdict(r#"r --pinning {"model_id":"b","prompt_sha256":"c"}"#, 0)["pinning_drift"],
        json!([
            "prompt_sha256 is newly pinned to c",
            "model_id changed from a to b",
            "policy_version was removed"
        ])
    );
    assert_eq!(
        world.verdict(r#"r --pinning {"model_id":"a","policy_version":"1"}"#, 0)["pinning_drift"],
        json!([])
    );
}

#[test]
fn a_file_is_cited_as_it_was_recorded_and_a_slip_that_would_hide_staleness_is_pointed_out() {
    let world = started();
    world.shell("mkdir sub; cd sub; echo 1 > o.txt; continuum record r file o.txt
        continuum record r evidence e1 source=./o.txt --origin human; echo 2 > o.txt; continuum record r file o.txt").exits(0);
    assert_eq!(world.verdict("r", 10)["repairs"], json!(["rederive_evidence:e1"]));
    world.run("record r evidence e1 --origin human").exits(0).says("no longer cites anything");

    world.know("r", "dependency invoices version=1");
    world
        .run("record r evidence e2 source=invoces --origin human")
        .says("did you mean 'invoices'?");
    world.run("resume r --env invoices=1").exits(0).says("evidence:e2, 'invoces'");
    world
        .run("resume r --env invoice=1")
        .exits(10)
        .says("no dependency 'invoice'; did you mean 'invoices'?");
    world.run("diff r 0").says("evidence:e2");
}

#[test]
fn a_link_is_followed_anew() {
    let world = started();
    world.shell("mkdir v1 v2; echo 1 > v1/p; echo 2 > v2/p; ln -s v1 current").exits(0);
    world.know("r", "dependency prices path=v2/../current/p");
    world.verdict("r", 0);
    world.shell("ln -sfn v2 current").exits(0);
    world.run("resume r").exits(10).says("current/p has changed");
}
