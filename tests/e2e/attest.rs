//! Can an outsider believe the log?

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::*;

const CHECK: &str = "attest-verify r --attest r.json --trusted-key signer.pem.pub";

/// The run `r` is signed at its second event. `short.jsonl` is from before then.
fn signed() -> World {
    let world = World::empty();
    world.start_runs(&["r"]);
    world.shell("continuum export > short.jsonl; continuum attest-keygen").exits(0);
    world.know("r", "evidence e summary=true");
    world.run("attest r --signer Ops-\u{e9} --out r.json").exits(0);
    world
}

#[track_caller]
fn verdict(world: &World, args: &str) -> String {
    let ran = world.run(&format!("{args} --json"));
    let verdict = ran.json()["verdict"].as_str().unwrap().to_owned();
    assert_eq!(ran.code, if verdict == "SIGNED" { 0 } else { 3 });
    verdict
}

#[test]
fn later_events_and_compaction_leave_it_standing_in_a_store_or_with_none() {
    let world = signed();
    assert_eq!(verdict(&world, CHECK), "SIGNED");
    world.know("r", "work");
    world
        .shell("continuum compact r; continuum export > all.jsonl; continuum export r > r.jsonl")
        .exits(0);
    world.run(CHECK).exits(0).says("SIGNED by Ops-\u{e9}").says("the 3 after them are not covered");

    let outsider = World::on_file();
    for name in ["r.json", "signer.pem.pub", "all.jsonl", "r.jsonl"] {
        outsider.write(name, format!("\u{feff}{}", world.read(name).replace('\n', "\r\n")));
    }
    for export in ["all.jsonl", "r.jsonl"] {
        assert_eq!(verdict(&outsider, &format!("{CHECK} --file {export}")), "SIGNED");
    }
    assert!(!outsider.path(".continuum/continuum.redb").exists());
}

#[test]
fn a_chain_that_was_rewritten_shortened_edited_or_removed_is_altered() {
    let world = signed();
    let forger = World::empty();
    forger.start_runs(&["other"]);
    ["r.json", "signer.pem.pub"].iter().for_each(|name| forger.write(name, world.read(name)));
    assert_eq!(verdict(&forger, CHECK), "ALTERED");
    forger.start_runs(&["r"]);
    forger.know("r", "evidence e summary=false\nwork");
    forger.run("verify").exits(0);
    forger.run(CHECK).exits(3).says("are not those that were signed");

    world.write("forged.jsonl", forger.run("export").stdout);
    world.write("edited.jsonl", world.run("export").stdout.replace("true", "fake"));
    // The signed chain, and then another under its name, with an end that fits them both.
    let exports = [&world, &forger].map(|it| it.run("export r").stdout);
    let lines: Vec<_> = exports
        .iter()
        .flat_map(|it| it.lines())
        .filter(|it| !it.starts_with(r#"{"end""#))
        .collect();
    let hashes: Vec<_> = lines
        .iter()
        .filter_map(|it| hex::decode(it.strip_prefix(r#"{"hash":""#)?.get(..64)?).ok())
        .collect();
    let end = json!({"end": {"format": 1, "events": hashes.len(), "digest": hex::encode(Sha256::digest(hashes.concat()))}});
    world.write("both.jsonl", format!("{}\n{end}\n", lines.join("\n")));
    for export in ["forged.jsonl", "short.jsonl", "edited.jsonl", "both.jsonl"] {
        assert_eq!(verdict(&world, &format!("{CHECK} --file {export}")), "ALTERED", "{export}");
    }
    world.run(&CHECK.replace(" r ", " other ")).exits(3).says("says nothing of 'other'");
}

#[test]
fn trust_comes_only_from_the_key_that_is_given() {
    let world = signed();
    world.run("attest-verify r --attest r.json").exits(3).says("UNTRUSTED").says("--trusted-key");
    let genuine = world.read("r.json");
    for (from, to) in [
        ("Ops", "Boss"),
        (r#""trusted_through_seq": 2"#, r#""trusted_through_seq": 1"#),
        ("ed25519+sha256", "none"),
    ] {
        world.write("r.json", genuine.replace(from, to));
        assert_eq!(verdict(&world, CHECK), "UNTRUSTED", "{to}");
    }
    world.write("r.json", genuine.replacen('{', r#"{"approved": true,"#, 1));
    world.run(CHECK).exits(2).says("unknown field");

    world.shell("rm r.json; continuum attest-keygen --out own.pem; CONTINUUM_SIGNER_KEY=own.pem continuum attest r > r.json").exits(0);
    assert_eq!(verdict(&world, CHECK), "UNTRUSTED");
    assert_eq!(verdict(&world, &format!("{CHECK} --trusted-key own.pem.pub")), "SIGNED");
    world
        .run("attest-verify --attest r.json --trusted-key own.pem")
        .exits(2)
        .says("not an Ed25519 public key");
}

#[test]
fn a_private_key_is_private_and_is_never_overwritten_and_a_damaged_log_is_not_signed() {
    let world = signed();
    let key = world.read("signer.pem");
    assert_eq!(world.path("signer.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    world.run("attest-keygen").exits(1).says("never overwritten");
    world.run("attest r --out signer.pem").exits(1);
    world.run("attest r --key signer.pem.pub").exits(2).says("private key");
    world.run("attest nobody").exits(2);
    assert_eq!(world.read("signer.pem"), key);

    let damaged = crate::audit::tampered(&crate::audit::history(), "events", &|it| {
        drop(crate::audit::take(it, 4))
    });
    damaged.write("signer.pem", key);
    damaged.run("attest work").exits(3).says("nothing was signed");
}

#[test]
#[ignore = "needs OpenSSL and Python"]
fn openssl_makes_a_key_that_signs_and_checks_a_signature_as_the_manual_says() {
    let world = signed();
    let manual = include_str!("../../docs/reference/audit.md");
    let recipe = manual
        .split("```sh")
        .find(|block| block.contains("pkeyutl"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let recipe = recipe.replace("nightly.json", "r.json");
    world.shell(&recipe).exits(0).says("Signature Verified Successfully");
    world.shell("rm signer.pem*; openssl genpkey -algorithm ed25519 -out signer.pem; openssl pkey -in signer.pem -pubout -out signer.pem.pub").exits(0);
    world.shell(&recipe).exits(1);
    world.run("attest r --out r.json").exits(0);
    world.shell(&recipe).exits(0);
    assert_eq!(verdict(&world, CHECK), "SIGNED");
}
