//! Rules on the refs of a push.

use super::{APPROVER, CLIENTS, approve, statuses};
use crate::harness::*;

const NOTHING: &str = "0000000000000000000000000000000000000000";
const COMMIT: &str = "1111111111111111111111111111111111111111";

fn rules(server: &str) -> String {
    format!(
        "[[allow]]\nhost = '{server}'\npath = '/{{repo}}/info/refs'\n\
         [[routes]]\nhost = '{server}'\npath = '/{{repo}}/git-receive-pack'\n{AUTO}\n\
         when = {{ git_ref = ['agent/*', 'release/*'], git_delete = false }}\n\
         risk_when = {{ git_ref = 'release/*' }}\n\
         action_type = 'push'\nkey_template = '{{ref}}@{{new}}'\n{APPROVER}"
    )
}

fn packet(data: &str) -> String {
    format!("{:04x}{data}", data.len() + 4)
}

fn push(upstream: &Upstream, refs: &[&str]) -> Call {
    let command = |(index, name): (usize, &&str)| {
        let capabilities = if index == 0 { "\0 report-status" } else { "" };
        packet(&format!("{NOTHING} {COMMIT} refs/heads/{name}{capabilities}\n"))
    };
    let commands: String = refs.iter().enumerate().map(command).collect();
    Call::post(&upstream.url("/r.git/git-receive-pack")).body(commands + "0000PACK")
}

#[test]
fn the_report_settles_a_push_and_no_push_is_replayed() {
    let report =
        |lines: &[&str]| lines.iter().map(|line| packet(line)).collect::<String>() + "0000";
    let answers = [
        report(&["unpack ok\n", "ng refs/heads/a hook declined\n"]),
        report(&["unpack ok\n", "ok refs/heads/a\n"]),
        report(&["unpack ok\n", "ok refs/heads/b\n", "ng refs/heads/c stale\n"]),
        report(&["unpack ok\n"]),
    ];
    let upstream =
        Upstream::scripted(move |_: &Message, number| respond(200, &answers[number - 1]));
    // This route says nothing of git, and would replay any other request.
    let (world, gateway) = World::running(&format!(
        "[[routes]]\nhost = '{}'\naction_type = 'push'\nkey_template = '{{@fingerprint}}'\n{AUTO}",
        upstream.url("")
    ));
    let pushes: [&[&str]; 5] = [&["a"], &["a"], &["a"], &["b", "c"], &["d"]];
    assert_eq!(
        pushes.map(|refs| gateway.send(&push(&upstream, refs)).outcome()),
        ["200 failed", "200 completed", "200 already_completed", "200 completed", "200 unknown"]
    );
    assert_eq!(world.actions()[1]["external_id"], format!("refs/heads/b@{COMMIT}"));
    assert!(upstream.seen().iter().all(|request| request.body.ends_with(b"0000PACK")));
}

#[test]
fn a_second_ref_does_not_spare_a_push_its_approval() {
    let upstream = Upstream::start();
    let (_world, gateway) = World::running(&format!(
        "[[routes]]\nhost = '{}'\naction_type = 'push'\nkey_template = '{{new}}'\n{AUTO}\n\
         risk_when = {{ field = 'ref', equals = 'refs/heads/main' }}\n{APPROVER}",
        upstream.url("")
    ));
    assert_eq!(gateway.send(&push(&upstream, &["main", "x"])).outcome(), "200 approval_required");
}

#[test]
fn a_route_that_says_nothing_of_git_keeps_its_keys() {
    let upstream = Upstream::start();
    let (world, gateway) = World::running(&format!(
        "[[routes]]\nhost = '{}'\naction_type = 'push'\nkey_template = '{{@fingerprint}}'\n{AUTO}\n\
         [limits]\nguarded_body = 1000",
        upstream.url("")
    ));
    let commands = packet(&format!("{NOTHING} {COMMIT} refs/heads/a\n"));
    for pack in ["one".into(), "two".into(), "x".repeat(5000)] {
        let url = upstream.url("/r.git/git-receive-pack");
        gateway.send(&Call::post(&url).body(format!("{commands}0000{pack}")));
    }
    assert_eq!((world.actions().len(), upstream.hits()), (3, 3));
}

#[test]
fn no_push_gets_round_a_deny_and_each_refusal_is_in_gits_own_form() {
    let upstream = Upstream::start();
    let deny = format!("[[deny]]\nhost = '{}'\nwhen = {{ git_ref = 'main' }}\n", upstream.url(""));
    let (_world, gateway) = World::running(&(deny + &allow_all(&upstream, "")));
    for refs in [&["main"][..], &["MAIN"], &["agent/a", "main"]] {
        let response = gateway.send(&push(&upstream, refs));
        assert_eq!(response.outcome(), "200 request_denied");
        assert!(response.text().contains(&format!("ng refs/heads/{} continuum: ", refs[0])));
    }
    let main = packet(&format!("{NOTHING} {COMMIT} refs/heads/main\n"));
    let raw = |body: String| Call::post(&upstream.url("/r.git/git-receive-pack/")).body(body);
    for (request, code) in [
        (push(&upstream, &["agent/../main"]), "bad_request"),
        (raw(format!("0000{main}0000")), "bad_request"),
        (raw(packet("push-cert\0 report-status") + &main + "0000"), "bad_request"),
        (raw("zzzz".into()), "bad_request"),
        (raw(main.replace("main", "mine").repeat(50_000)), "too_large"),
    ] {
        let response = gateway.send(&request);
        assert_eq!(response.outcome(), format!("200 {code}"));
        assert!(response.text()[4..].starts_with("\u{3}continuum: "));
    }
    assert_eq!(upstream.hits(), 0);
    assert_eq!(gateway.send(&push(&upstream, &["agent/a"])).outcome(), "200");
}

#[test]
#[ignore = "needs git and Python"]
fn git_pushes_50_mb_to_an_allowed_branch_and_prints_why_main_is_refused() {
    let world = World::empty();
    let (_server, address) = world.python_server(&format!("{CLIENTS}/git_server.py"), "");
    world.configure(&(rules(&format!("http://{address}")) + "[limits]\nbuffered_bytes = '4MiB'"));
    let _gateway = world.gateway("");
    let git = |script: &str| {
        world.shell(&format!(
            "eval \"$(continuum env)\"; export HOME=$PWD; git init -q -b main work; cd work; {script}"
        ))
    };
    let commit = "git add .; git -c user.name=a -c user.email=a@example.com commit -q -m work";
    git(&format!(
        "git init -q --bare ../served/r.git; git remote add origin http://{address}/r.git; \
         head -c 50000000 /dev/urandom > large; git config core.compression 0; {commit}"
    ))
    .exits(0);
    let served = || git("git -C ../served/r.git for-each-ref --format='%(refname:short)'").stdout;

    git("git push origin main")
        .exits(1)
        .says("remote: continuum: no rule admits a push to refs/heads/main")
        .says("[remote rejected] main -> main (continuum: request_denied)");
    assert!(!world.path("pushes.log").exists());

    git("git push origin main:agent/work").exits(0).says("[new branch]");
    assert!(world.read("pushes.log").trim().parse::<u64>().unwrap() > 50_000_000);
    git("git push origin :agent/work")
        .exits(1)
        .says("no rule admits deleting refs/heads/agent/work");

    git("git push origin main:release/1").exits(1).says("needs the approval of lead");
    assert!(approve(&world).contains("refs/heads/release/1"));
    git("git push origin main:release/1").exits(0);
    assert_eq!(served(), "agent/work\nrelease/1\n");

    // A branch that someone has deleted is pushed again, and is not just said to be.
    git("git -C ../served/r.git branch -D agent/work; git push origin main:agent/work").exits(0);
    assert_eq!(served(), "agent/work\nrelease/1\n");

    world.write("served/r.git/hooks/pre-receive", "#!/bin/sh\necho not today; exit 1");
    git("chmod +x ../served/r.git/hooks/pre-receive; git push origin main:agent/late")
        .exits(1)
        .says("not today");
    assert_eq!(statuses(&world), ["completed", "completed", "failed"]);
    assert_eq!(world.read("pushes.log").lines().count(), 4);
}
