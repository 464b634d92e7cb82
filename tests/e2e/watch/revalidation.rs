//! `[revalidate]`, and the trust score.

use super::*;

fn with_input(settings: &str) -> Watched {
    let lab = Watched::new(&format!("[revalidate]\n{settings}"));
    lab.world.write("input.csv", "1,10");
    lab.world.run("record r dependency input path=input.csv").exits(0);
    lab
}

#[test]
fn a_file_that_changes_stops_new_effects_within_25_until_it_is_recorded_again() {
    let lab = with_input("");
    assert_eq!(lab.pay(0, 200).outcome(), "200 completed");
    lab.world.write("input.csv", "1,99");
    let outcomes: Vec<_> = (1..40).map(|order| lab.pay(order, 200).outcome()).collect();
    assert_eq!(
        (lab.upstream.hits(), &outcomes[24..]),
        (25, &vec!["403 run_unsafe".to_owned(); 15][..])
    );
    assert_eq!(lab.pay(0, 200).outcome(), "200 replayed");
    assert_eq!(
        lab.call("intercept_action", json!({"action_type": "deploy", "key": "v1"}))["reason_code"],
        "run_unsafe"
    );
    assert_eq!(lab.world.run("health r --json").exits(0).json()["healthy"], false);
    assert_eq!(lab.watch(), ["context_drift"]);

    lab.world.run("record r dependency input path=input.csv").exits(0);
    assert_eq!(lab.pay(39, 200).outcome(), "200 completed");
    lab.world.run("verify").exits(0);
}

#[test]
fn racing_requests_through_two_gateways_get_no_more_than_one_period() {
    let lab = with_input("every = 5");
    let second = lab.world.gateway("");
    lab.pay(0, 200);
    lab.world.write("input.csv", "1,99");
    let begin = |order| {
        [&lab.gateway, &second][order as usize % 2].begin(&charge(&lab.upstream, order).in_run("r"))
    };
    Vec::from_iter((1..40).map(begin)).iter_mut().for_each(|open| drop(open.read()));
    assert_eq!(lab.upstream.hits(), 5);
}

#[test]
fn an_interval_and_a_file_of_versions_catch_a_changed_dependency() {
    let lab = with_input("every = 0\ninterval = '1ms'\nversions = 'versions.txt'");
    lab.world.run("record r dependency prices version=v1").exits(0);
    assert!(
        lab.pay(1, 200).text().contains("versions.txt"),
        "a file that cannot be read passes nothing"
    );
    lab.world.write("versions.txt", "\u{feff}# current\r\n prices = v1 \r\n");
    assert_eq!(lab.pay(1, 200).outcome(), "200 completed");
    lab.world.write("versions.txt", "prices=v2");
    let mut orders = 2..;
    wait_until("effects stop", || {
        lab.pay(orders.next().unwrap(), 200).outcome() == "403 run_unsafe"
    });
    lab.world.run("health r").says("prices");
}

#[test]
fn a_run_with_no_evidence_is_not_fully_trusted() {
    let lab = Watched::new("");
    let health = || lab.world.run("health r --json").exits(0).json();
    assert_eq!(health()["breakdown"], json!({"role": 1.0, "goal": 1.0, "evidence": 0.0}));
    assert_eq!(health()["trust_score"], 0.667);
    lab.world.run("record r evidence e1 summary=Seen").exits(0);
    assert_eq!(health()["breakdown"], json!({"role": 0.5, "goal": 1.0, "evidence": 0.2}));
    lab.world.run("confirm r").exits(0);
    assert_eq!(health()["trust_score"], 0.9);
}
