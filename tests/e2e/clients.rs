//! Real clients, knowing nothing but the variables that `continuum env` prints.

use crate::audit::{history, spoiled_exports};
use crate::harness::*;

pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");
pub const WITH_TOKEN: &str = "[agents.bot]\ntoken = 'a/token:that@needs-escaping'\n";

/// `client` is shell that posts the order `$2` to the URL `$1`, and prints the status with the
/// refusal's code or `true` for a replay. `prepare` runs once before it.
fn is_guarded(agent: &str, prepare: &str, client: &str) {
    let ca = TestCa::new();
    let script = |request: &Message, number| {
        if request.text().contains("lost") {
            Vec::new()
        } else {
            Upstream::receipt(request, number)
        }
    };
    let (secure, plain) =
        (Upstream::scripted_tls(&ca, &["pay.test"], script), Upstream::scripted(script));
    let route = |host| {
        format!(
            "[[routes]]\nhost = '{host}'\naction_type = 'charge'\nkey_template = 'charge:{{order}}'\n"
        )
    };
    let world = World::new(&format!(
        "upstream_ca = 'roots.pem'\nconnect_to = {{ 'pay.test:443' = '{}', 'plain.test:80' = '{}' }}\n{}{}{agent}",
        secure.address,
        plain.address,
        route("pay.test"),
        route("http://plain.test")
    ));
    world.write(".continuum/roots.pem", ca.pem());
    // Only a login can name a run.
    let run_name = if agent == WITH_TOKEN { "named" } else { "bot" };
    world.start_runs(&["named"]);
    let _gateway = world.gateway("");
    world.shell(prepare).exits(0);
    let run = |steps: String| {
        let start = format!(
            "eval \"$(continuum env --agent bot --run-id {run_name})\"\nsend() {{ {client}; }}"
        );
        world.shell(&format!("{start}\n{steps}")).exits(0).stdout
    };
    for (order, url) in
        ["http://plain.test/pay", "https://pay.test/pay", "http://pay.test/pay"].iter().enumerate()
    {
        let send = format!("send {url} {order}");
        let steps = format!("{send}\ncontinuum claim charge charge:{order} >&2\n{send}\n{send}");
        assert_eq!(run(steps), "403 claim_required\n200 \n200 true\n", "{url}");
    }
    let steps = "continuum claim charge charge:lost >&2\nsend https://pay.test/pay lost\nsend https://pay.test/pay lost";
    assert_eq!(run(steps.into()), "502 upstream_failed\n403 outcome_unknown\n");
    assert_eq!((plain.hits(), secure.hits()), (1, 3));
    assert!(world.actions().iter().all(|action| action["run_id"] == run_name));
}

fn curl(flags: &str) -> String {
    format!(
        r#"curl {flags} -sS -o /dev/null -w '%{{http_code}} %header{{continuum-refusal}}%header{{idempotent-replayed}}\n' -d "order=$2" "$1""#
    )
}

const WGET: &str = r#"wget -S -O /dev/null --post-data "order=$2" "$1" 2>&1 |
awk '/^  HTTP/ { status = $2; said = "" } /^  (Continuum-Refusal|Idempotent-Replayed):/ { said = $2 } END { print status, said }'"#;

#[test]
#[ignore = "needs curl"]
fn curl_in_http1_in_http2_and_through_socks() {
    for flags in ["--http1.1", "--http2", r#"--proxy "socks5h${http_proxy#http}""#] {
        is_guarded(WITH_TOKEN, "", &curl(flags));
    }
}

#[test]
#[ignore = "needs wget"]
fn wget() {
    is_guarded(WITH_TOKEN, "", WGET);
}

#[test]
#[ignore = "needs wget"]
fn wgets_own_retry_after_a_504_is_not_sent() {
    let (upstream, _never_opened) = Upstream::gated(Upstream::receipt);
    let (world, gateway) = guarding(&upstream, &format!("{AUTO}\ntimeout = '1s'"));
    let script = format!(
        "eval \"$(continuum env)\"\nsend() {{ {WGET}; }}\nsend {} 1",
        upstream.url("/v1/charges")
    );
    assert_eq!(
        (world.shell(&script).stdout.as_str(), upstream.hits()),
        ("403 outcome_unknown\n", 1)
    );
    gateway.wait_for_log("status=504");
}

fn python(client: &str) {
    is_guarded(WITH_TOKEN, "", &format!(r#"python3 {PROGRAMS}/post.py {client} "$@""#));
}

#[test]
#[ignore = "needs Python with requests"]
fn python_requests() {
    python("requests");
}

#[test]
#[ignore = "needs Python with httpx and h2"]
fn python_httpx_in_http1_and_http2() {
    python("httpx");
    python("httpx-http2");
}

#[test]
#[ignore = "needs Python with aiohttp"]
fn python_aiohttp() {
    python("aiohttp");
}

#[test]
#[ignore = "needs Node with undici"]
fn node_undici() {
    let script = r#"
        const { request, ProxyAgent } = require("undici");
        const [url, order] = process.argv.slice(1), proxy = new URL(process.env.https_proxy);
        const token = "Basic " + btoa(decodeURIComponent(proxy.username + ":" + proxy.password));
        const dispatcher = new ProxyAgent({ uri: proxy.origin, token });
        request(url, { method: "POST", body: JSON.stringify({ order }), dispatcher }).then(({ statusCode, headers }) => {
            console.log(`${statusCode} ${headers["continuum-refusal"] ?? headers["idempotent-replayed"] ?? ""}`);
            process.exit();
        })"#;
    is_guarded(WITH_TOKEN, "", &format!(r#"NODE_PATH=/usr/share/nodejs node -e '{script}' "$@""#));
}

#[test]
#[ignore = "needs Go"]
fn go() {
    let build = format!(
        "GOCACHE=$PWD/cache GOPATH=$PWD/go CGO_ENABLED=0 go build -o post {PROGRAMS}/post.go"
    );
    is_guarded(WITH_TOKEN, &build, r#"./post "$@""#);
}

#[test]
#[ignore = "needs a JDK"]
fn java_which_sends_no_credentials() {
    let (prepare, java) = (format!("javac -d . {PROGRAMS}/Post.java"), r#"java Post "$@""#);
    is_guarded("[agents.bot]\nnetworks = '127.0.0.1'", &prepare, java);
}

#[test]
#[ignore = "needs a JDK and wget"]
fn java_and_wget_find_the_ca_under_a_path_with_spaces_and_quotes_and_do_not_skip_localhost() {
    let ca = TestCa::new();
    let upstream = Upstream::tls(&ca, &["localhost"]);
    let url = format!("https://localhost:{}", upstream.address.port());
    let world = World::new(&format!(
        "upstream_ca = 'roots.pem'\n[[routes]]\nhost = '{url}'\naction_type = 't'\nkey_template = '{{order}}'\n{AUTO}"
    ));
    world.write(".continuum/roots.pem", ca.pem());
    let home = world.path("it's \"my\" home");
    std::fs::rename(world.path(".continuum"), &home).unwrap();
    let script = format!("java {PROGRAMS}/Post.java {url} 1; send() {{ {WGET}; }}; send {url} 2");
    let ran = Ran::of(crate::exec::exec(&world, "", &script).env("CONTINUUM_HOME", home));
    assert_eq!(ran.exits(0).says("2 sent").stdout, "200 \n200 \n");
}

#[test]
#[ignore = "needs OpenSSL"]
fn leaves_pass_strict_verification_and_are_cached() {
    let (world, gateway) = World::running("[[allow]]\nhost = '*'");
    let long_name = format!("{}.{}.test", "a".repeat(60), "b".repeat(60));
    for (host, check) in [
        ("a.test", "-verify_hostname"),
        (&long_name, "-verify_hostname"),
        ("127.0.0.1", "-verify_ip"),
    ] {
        let fetch = format!(
            "openssl s_client -proxy {} -connect {host}:443 -noservername </dev/null | openssl x509",
            gateway.address
        );
        let script = format!(
            "{fetch} >leaf.pem; {fetch} | cmp - leaf.pem\n\
             openssl verify -x509_strict -purpose sslserver {check} {host} -CAfile .continuum/ca.pem leaf.pem\n\
             if openssl x509 -in leaf.pem -checkend $((825 * 86400)); then exit 1; fi"
        );
        world.shell(&script).exits(0).says("leaf.pem: OK");
    }
}

#[test]
#[ignore = "needs Python"]
fn the_documented_script_checks_an_export_as_verify_does() {
    let world = history();
    let export = world.run("export").stdout;
    let check = |text: &str| {
        world.write("log.jsonl", text);
        Ran::of(
            world
                .program("python3")
                .args([concat!(env!("CARGO_MANIFEST_DIR"), "/docs/check_export.py"), "log.jsonl"]),
        )
    };
    check(&export).exits(0).says("9 events");
    for (spoiled, _) in spoiled_exports(&export) {
        check(&spoiled).exits(1).says("not intact");
    }
}

#[test]
#[ignore = "needs curl"]
fn the_readme_takes_a_newcomer_to_a_guarded_call() {
    let readme = include_str!("../../README.md");
    let steps = readme
        .split("```sh\n")
        .find(|block| block.contains("[[routes]]"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    // The newcomer's API is ours.
    let upstream = Upstream::start();
    let steps = steps.replace("http://localhost:3000", &upstream.url(""));
    World::empty().shell(&steps).exits(0).says("Idempotent-Replayed: true").says("completed");
    assert_eq!(upstream.hits(), 1);
}
