//! The Stripe SDK against localstripe: a bad run is previewed, run, reported and undone.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdks");
const SAVING_CARDS: &str = "[[allow]]\nhost = 'api.stripe.com'\npath = '/v1/tokens'\nmethods = 'POST'\n\
                            [[allow]]\nhost = 'api.stripe.com'\npath = '/v1/customers/{id}/sources'\nmethods = 'POST'\n";
const CAP: &str = "[[caps]]\nname = 'charges'\naction_types = 'stripe.charge'\nsum = 'amount'\nby = 'currency'\nmax = 4000";

#[test]
#[ignore = "needs Python with stripe and localstripe"]
fn a_bad_run_is_previewed_run_reported_and_undone_across_a_kill() {
    let (world, ca) = (World::empty(), TestCa::new());
    world.write("server.pem", ca.server_pem(&["api.stripe.com"]));
    let (_server, address) = world.python_server(&format!("{SCRIPTS}/serve.py"), "localstripe");
    world.pin_presets(
        "stripe",
        &ca,
        &[("api.stripe.com", &address)],
        &format!("{SAVING_CARDS}{CAP}"),
    );
    let agent = |flags: &str, name: &str| {
        world.run(&format!("exec {flags} -- python3 {SCRIPTS}/agents.py stripe_{name}")).exits(0)
    };
    let refunds =
        || serde_json::from_str::<Vec<u32>>(&agent("--run-id audit", "refunds").stdout).unwrap();
    agent("--run-id setup", "save_card");

    let preview = agent("--run-id bad --dry-run", "spree").says("8 charged, 2 refused").stderr;
    assert_eq!((preview.matches("would send ").count(), refunds().len()), (8, 0), "{preview}");
    agent("--run-id bad", "spree").says("8 charged, 2 refused");
    world.run("report bad").exits(0).says("stripe.charge in usd: 8 completed (amount 3992)");

    let undo = || {
        let mut command = world.command("undo bad --yes");
        command.env("STRIPE_UNDO_KEY", "sk_test_12345");
        command
    };
    let mut killed = Process(undo().stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut progress = BufReader::new(killed.0.stdout.take().unwrap()).lines();
    progress
        .by_ref()
        .filter(|line| line.as_ref().unwrap().starts_with("undone"))
        .nth(3)
        .unwrap()
        .unwrap();
    drop(killed);
    world.wait_until_no_gateway_lives();

    // The kill may have caught a refund in flight. A person then looks at Stripe, as this does.
    let steps = Ran::of(undo().arg("--json")).json()["effects"].take();
    if let Some(place) = column(&steps, "undo").iter().position(|state| state == "in_doubt") {
        let has_happened = refunds().iter().sum::<u32>() as usize > place;
        let verdict = steps[place]["next"][usize::from(!has_happened)].as_str().unwrap();
        world.run(&format!("{} --force", verdict.strip_prefix("continuum ").unwrap())).exits(0);
    }
    Ran::of(&mut undo()).exits(0).says("8 undone");
    assert_eq!(refunds(), [1; 8]);
    world.run("report bad").says("8 compensated (amount 3992)");
    world.run("verify").exits(0);
}
