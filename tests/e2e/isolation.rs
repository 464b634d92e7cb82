//! `exec --isolate`, against loopback servers that are outside its namespaces.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use crate::clients::PROGRAMS;
use crate::exec::{self, exec, pay, started};
use crate::harness::*;
use crate::tls::pay_test;

const ISOLATE: &str = "--isolate";

fn isolated(world: &World, flags: &str, script: &str) -> Ran {
    Ran::of(&mut exec(world, &format!("{ISOLATE} {flags}"), script))
}

#[test]
#[ignore = "needs user namespaces"]
fn it_does_all_that_plain_exec_does() {
    exec::sums_up_and_repeats_nothing_when_run_again(ISOLATE);
    exec::passes_on_input_signals_limits_and_the_exit_code(ISOLATE);
    exec::settles_a_request_that_its_command_left_in_flight(ISOLATE);
    exec::keeps_secrets_and_tokens_from_its_command(ISOLATE);
}

#[test]
#[ignore = "needs user namespaces, curl and Python"]
fn a_client_with_no_variables_meets_the_rules_by_name_sni_host_or_address() {
    let ca = TestCa::new();
    let (secure, plain) = (Upstream::tls(&ca, &["pay.test"]), Upstream::start());
    let greeter = raw_server(|mut socket| socket.write_all(b"hello").unwrap());
    let rules = format!(
        "{AUTO}\n{}[[allow]]\nhost = 'http://localhost:{}'\n[[allow]]\nhost = 'http://10.1.2.3:81'\n\
         [[allow]]\nhost = 'db.test:5432'\ntunnel = true\n[[allow]]\nhost = 'localhost:{}'\ntunnel = true",
        charge_route(&plain, AUTO),
        plain.address.port(),
        greeter.port()
    );
    let world = pay_test(&secure, &ca, &rules);
    let pins = format!(
        "connect_to = {{ 'db.test:5432' = '{greeter}', '10.1.2.3:81' = '{}', ",
        plain.address
    );
    world.configure(&world.read(".continuum/gateway.toml").replace("connect_to = { ", &pins));
    let calls = [
        ("-d order=1 https://pay.test/", "200 "),
        ("-d order=1 --http1.1 https://PAY.test./", "200 true"),
        ("-d order=1 http://pay.test/", "200 true"),
        ("-d order=1 --resolve pay.test:443:127.0.0.1 https://pay.test/", "200 true"),
        ("-d order=1 -H Host:pay.test http://127.0.0.1/", "200 true"),
        ("-d order=1 -H Host:other.test https://pay.test/", "400 bad_request"),
        (&format!("-d order=2 {}", plain.url("/v1/charges")), "200 "),
        (&format!("http://localhost:{}/", plain.address.port()), "200 "),
        ("http://10.1.2.3:81/", "200 "),
        ("https://pay.test/", "403 request_denied"),
        ("https://other.test/", "403 host_denied"),
    ];
    let curl = "env -i curl -sS -o /dev/null -w '%{http_code} %header{continuum-refusal}%header{idempotent-replayed}\\n'";
    let script = calls.map(|(args, _)| format!("{curl} {args}\n")).concat();
    let ran = isolated(&world, "", &script).exits(0);
    assert_eq!(
        ran.stdout.lines().collect::<Vec<_>>(),
        calls.map(|(_, outcome)| outcome),
        "{}",
        ran.stderr
    );
    assert_eq!((secure.hits(), plain.hits()), (1, 3));

    let greet =
        "python3 -c 'import socket, sys; print(socket.create_connection(sys.argv[1:]).recv(9))'";
    let script = format!("{greet} db.test 5432; {greet} localhost {}", greeter.port());
    assert_eq!(isolated(&world, "", &script).exits(0).stdout, "b'hello'\nb'hello'\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn the_gateways_files_and_process_are_out_of_reach_wherever_they_are() {
    let upstream = Upstream::scripted(|_: &Message, _| Vec::new());
    let world = World::empty();
    world.shell("mkdir -p etc/deep data; echo SECRET-key >key.txt; echo SECRET >mine").exits(0);
    let settings = format!(
        "{AUTO}\nset_headers = {{ A = '${{file:../../key.txt}}', B = '${{KEY}}' }} # SECRET"
    );
    world.write("etc/deep/rules.toml", charge_route(&upstream, &settings));
    world.write(
        ".continuum/reconcilers.json",
        r#"{"probes": {"charge": {"command": "touch probed"}}}"#,
    );
    let files = "--config etc/deep/rules.toml --db data/ledger.redb";
    let run = |script: &str| {
        Ran::of(
            exec(&world, &format!("{ISOLATE} {files} --hide mine"), script)
                .env("KEY", "SECRET-too"),
        )
    };
    run(&pay(&upstream, 1)).says("1 unknown").says("command probes are not run");
    let listed = || world.run(&format!("actions --json {files}")).exits(20).json();
    let id = listed()["actions"][0]["action_id"].as_str().unwrap().to_owned();

    let forbidden = [
        "cat .continuum/ca.key",
        "cat data/ledger.redb",
        "cat etc/deep/rules.toml",
        "cat key.txt",
        "cat mine",
        "echo x >.continuum/gateway.toml",
        "echo x >etc/deep/rules.toml",
        "echo x >data/ledger.redb.live/x",
        "rm key.txt",
        "mv .continuum moved",
        "mv etc moved",
        "mv data moved",
        "umount .continuum",
        "unshare -U true",
        "touch /etc/planted",
        "chmod 666 /dev/null",
        "test -w /proc/sys/kernel/core_pattern",
        "cat /proc/1/environ",
        "grep -a 'SECRE[T]' /proc/*/environ",
        "grep -a 'isolat[e]' /proc/*/cmdline",
        &format!("continuum resolve {id} --not-occurred --force"),
        &format!("continuum resolve {id} --not-occurred --force {files}"),
    ];
    world.write("forbidden", forbidden.join("\n") + "\n");
    let script = "while read -r line; do sh -c \"$line\" >/dev/null </dev/null && echo \"$line\"; done <forbidden\n\
                  test -s .continuum/ca.pem && mkdir made && touch a && mv a made/ && touch \"$(mktemp)\"";
    assert_eq!(run(script).exits(0).says("out of an isolated command's reach").stdout, "");
    assert_eq!(listed()["actions"][0]["status"], "unknown");
    assert!(world.path("made/a").exists() && !world.path("probed").exists());
}

#[test]
#[ignore = "needs user namespaces and bash"]
fn a_request_that_was_written_just_before_the_command_ended_is_sent() {
    let upstream = Upstream::start();
    let world = World::new(&charge_route(&upstream, AUTO));
    for order in 0..10 {
        world.write("request", charge(&upstream, order).bytes());
        let script = "exec bash -c 'exec cat request >/dev/tcp/127.0.0.1/${http_proxy##*:}'";
        Ran::of(&mut exec(&world, ["", ISOLATE][order as usize % 2], script))
            .exits(0)
            .says("1 sent");
    }
    assert_eq!(upstream.hits(), 10);
}

#[test]
#[ignore = "needs user namespaces and git"]
fn git_inside_sees_no_change_in_the_home_and_only_what_was_committed() {
    let world = World::new("# committed");
    let git = "git -c user.name=test -c user.email=test@example.com";
    world.shell("continuum init; git init -q").exits(0);
    assert_eq!(isolated(&world, "", "git status -s").exits(0).stdout, "");

    world.shell(&format!("git add -A; {git} commit -qm config")).exits(0);
    world.configure("# edited since");
    let work = format!(
        "cat .continuum/gateway.toml; git reset -q --hard && touch new && git add -A && {git} commit -qm work"
    );
    assert_eq!(isolated(&world, "--hide absent", &work).exits(0).stdout, "# committed");
    assert_eq!(
        world.shell("git show --format= --name-status; git status -s").stdout,
        "A\tnew\n M .continuum/gateway.toml\n"
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn sockets_and_descriptors_from_outside_lead_nowhere_unless_they_are_named() {
    let (world, other) = (World::new(""), World::empty());
    let paths = [world.path("near.sock"), other.path("far.sock")];
    let _listeners = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let connect =
        "python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'";
    for path in paths.map(|path| path.display().to_string()) {
        isolated(&world, "", &format!("{connect} {path}")).exits(1);
        isolated(&world, &format!("--write {path}"), &format!("{connect} {path}")).exits(0);
    }
    // What holds on a kernel that cannot bar them.
    isolated(&world, "", "test -S near.sock").exits(1);
    let own = "python3 -c 'from socket import *; s = socket(AF_UNIX); s.bind(\"own\"); s.listen(); socket(AF_UNIX).connect(\"own\")'";
    isolated(&world, "", own).exits(0);
    let vsock = "python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'";
    isolated(&world, "", vsock).exits(1).says("not permitted");

    let through_descriptor = |flags| {
        world.shell(&format!("continuum exec {flags} cat /proc/self/fd/7/ca.key 7<.continuum"))
    };
    through_descriptor("").exits(0);
    through_descriptor(ISOLATE).exits(1);
    let pipe = "bash -c 'continuum exec --isolate cat <(echo piped)'";
    assert_eq!(world.shell(pipe).exits(0).stdout, "piped\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn only_the_working_directory_and_what_is_named_can_be_written() {
    let (world, other) = (World::new(""), World::empty());
    other.write("old", "text");
    let script = format!("cd {}; cat old; echo x >new", other.path("").display());
    isolated(&world, "", &script).says("text");
    assert!(!other.path("new").exists());
    isolated(&world, &format!("--write {}", other.path("").display()), &script).exits(0);
    assert!(other.path("new").exists());

    world.shell("mkdir bin; cp \"$(command -v continuum)\" bin").exits(0);
    for change in ["touch bin/continuum", "rm bin/continuum", "mv bin moved"] {
        world.shell(&format!("bin/continuum exec --isolate {change}")).exits(1).says("0 sent");
    }

    let old = other.path("old");
    let rewrite =
        format!("continuum exec --isolate sh -c 'cat; echo x >/dev/stdin' <{}", old.display());
    assert_eq!((world.shell(&rewrite).stdout, other.read("old")), ("text".into(), "text".into()));

    Ran::of(exec(&world, ISOLATE, "echo x >.profile").env("HOME", world.path("")))
        .says("holds your home");
    assert!(!world.path(".profile").exists());
}

#[test]
#[ignore = "needs user namespaces"]
fn where_it_cannot_isolate_it_says_why_and_runs_nothing() {
    let world = World::new("");
    world.shell("mkdir -p sub/.continuum; ln -s .continuum link").exits(0);
    let run = "continuum exec --isolate";
    for (script, words) in [
        (
            format!(
                "unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; {run} echo ran'"
            ),
            "user.max_user_namespaces",
        ),
        (format!("{run} --write / echo ran"), "could get out"),
        (format!("{run} --write missing echo ran"), "missing: No such file"),
        (format!("{run} --home . echo ran"), "hidden from it"),
        (format!("{run} --home link echo ran"), "is a link"),
        (format!("cd sub; {run} echo ran"), "could have made it"),
    ] {
        let ran = world.shell(&script).says(words);
        assert!(ran.code != 0 && ran.stdout.is_empty(), "{script}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn nothing_inside_outlives_the_gateway_or_the_cover_of_a_file() {
    let world = World::empty();
    world.write("rules.toml", "");
    let start = || {
        let mut command = exec(&world, "--isolate --config rules.toml", "sleep 600 & echo; wait");
        started(command.stdin(Stdio::piped())).0
    };
    // Its stdout closes only once every process inside has gone.
    let mut killed = start();
    killed.0.kill().unwrap();
    assert_eq!(std::io::read_to_string(killed.0.stdout.take().unwrap()).unwrap(), "");

    for replace in ["touch new; mv new rules.toml", "install /dev/null rules.toml"] {
        let mut uncovered = start();
        world.shell(replace).exits(0);
        uncovered.finish().exits(1).says("rules.toml was replaced");
    }
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn on_a_terminal_it_is_interrupted_once_stops_and_continues_and_cannot_type() {
    let world = World::new("");
    let on_terminal =
        |flags| world.shell(&format!("python3 {PROGRAMS}/terminal.py {flags}")).exits(0).stdout;
    assert_eq!(on_terminal(""), "typed line, 1 interrupt, died of SIGINT\n");
    assert_eq!(
        on_terminal(ISOLATE),
        "typed line, 1 interrupt, died of SIGINT\nrefused: typing kill\n"
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_projects_first_run_can_be_an_isolated_dry_run() {
    let world = World::on_file();
    world.run("init").exits(0);
    isolated(&world, "--dry-run", "true").exits(0).says("this was a dry run");
}
