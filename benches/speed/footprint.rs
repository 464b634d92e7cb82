//! Memory, and what a large ledger costs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::{Call, Connection, Message, Process, Ran, World};
use crate::load::{Amount, Work};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{Report, figure, median};
use crate::servers::{Ours, STREAMED_BYTES, python_tool};
use crate::solo::millis;
use crate::{Bench, CONNECTIONS, Speed};

/// `VmRSS` is now, and `VmHWM` the most so far. Both count the binary's own pages.
pub fn megabytes(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().nth(1)?;
    Some(kib.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn memory(bench: &mut Bench) {
    let (upstream, report) = (&bench.upstream, &bench.report);
    let ours = upstream.ours(None, "");
    for work in [Work::Read, Work::SecureRead, Work::Charge] {
        ours.load.run(upstream, work, 1, Amount::Requests(10));
    }
    let idle = megabytes(ours.gateway.id(), "VmRSS").unwrap();
    report.state("Memory, idle", idle, " MB", AtMost(30.0));

    let mut socket = TcpStream::connect(ours.gateway.address).unwrap();
    write!(
        socket,
        "GET http://127.0.0.1:{}/large HTTP/1.1\r\nConnection: close\r\n\r\n",
        upstream.plain
    )
    .unwrap();
    let mut response = BufReader::with_capacity(1 << 16, socket);
    let head: Vec<_> =
        response.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    assert_eq!(head[0], "HTTP/1.1 200 OK");
    assert_eq!(std::io::copy(&mut response, &mut std::io::sink()).unwrap(), STREAMED_BYTES);
    let more = megabytes(ours.gateway.id(), "VmHWM").unwrap() - idle;
    report.state("More while streaming 1 GB", more, " MB", AtMost(16.0));

    let count = bench.size(100, 5000);
    for (kind, rule) in [("carried unread", "tunnel = true"), ("intercepted", "")] {
        let ours = upstream.ours(None, rule);
        let resident = || megabytes(ours.gateway.id(), "VmRSS").unwrap();
        let before = ours.load.with_idle_tunnels(1, resident);
        let hits = upstream.hits();
        let each = (ours.load.with_idle_tunnels(count, resident) - before) * 1000.0 / count as f64;
        assert_eq!(upstream.hits() - hits, count as u64);
        let title = format!("For each of {} idle tunnels, {kind}", figure(count as f64));
        report.state(&title, each, " KB", AtMost(40.0));
    }
}

pub fn large(bench: &mut Bench) {
    let (upstream, report, count) = (&bench.upstream, &bench.report, bench.size(1000, 1_000_000));
    let (full, stored) = (upstream.ours(None, ""), format!("{} actions", figure(count as f64)));
    let [tenth, whole] = [count / 10, count - count / 10].map(|part| {
        full.load.run(upstream, Work::Charge, CONNECTIONS, Amount::Requests(part));
        audits(&full, report)
    });
    report.compare("`verify` of them all", (whole, " s", None), ("a tenth", tenth), AtMost(12.0));
    let file = full.world.path(".continuum/continuum.redb").metadata().unwrap();
    let each = std::os::unix::fs::MetadataExt::blocks(&file) as f64 * 512.0 / count as f64;

    let round =
        |_| [&full, &upstream.ours(None, "")].map(|it| bench.turn((&it.load, Work::Charge)));
    let rounds: Vec<_> = (0..bench.size(1, 5)).map(round).collect();
    let [large, small] = [0, 1].map(|place| Speed::over(rounds.iter().map(|it| &it[place])));
    bench.compare(
        &format!("Guarded effects with {stored} stored"),
        large,
        "a new ledger",
        small,
        AtLeast(0.8),
    );
    let most = megabytes(full.gateway.id(), "VmHWM").unwrap();
    report.state("Most memory under that load", most, " MB", AtMost(150.0));
    report.state("Disk for each effect, with its response", each, " B", Target::None);

    let timed = |command: &mut std::process::Command| millis(|| drop(Ran::of(command).exits(0)));
    let rounds: Vec<_> = (0..bench.size(1, 21))
        .map(|round| {
            let ours = timed(&mut full.world.command(&format!("claim invoice invoice:{round}")));
            [ours, timed(full.world.program(&python_tool("continuum")).arg("--version"))]
        })
        .collect();
    let [ours, theirs] = [0, 1].map(|place| median(rounds.iter().map(|it| it[place]).collect()));
    let beside = ("the Python CLI's `--version`", theirs);
    report.compare(
        "`continuum claim` as a process, on that ledger",
        (ours, " ms", None),
        beside,
        AtMost(0.1),
    );

    let late = count * 2;
    for (args, rows) in [
        (format!("actions --after {late} --limit 100"), 100),
        (format!("events --after {late} --limit 100"), 100),
        ("actions --status started".into(), rounds.len()),
    ] {
        let took =
            millis(|| assert_eq!(full.world.run(&args).exits(0).stdout.lines().count(), rows + 1));
        report.state(&format!("`{args}`"), took, " ms", Target::None);
    }
    hooks(&full, report, rounds.len());
    pages(&full, report, rounds.len());
}

fn hooks(full: &Ours, report: &Report, rounds: usize) {
    full.world.write(".continuum/gate.json", r#"{"tools": {"mail": {"key_template": "{to}"}}}"#);
    let timed = |args: &str| millis(|| drop(full.world.run(args).exits(0)));
    let round = |to| {
        let call = format!(
            r#"{{"tool_name": "mail", "tool_input": {{"to": "{to}"}}, "tool_use_id": "{to}"}}"#
        );
        full.world.write("call.json", call);
        let claim = format!("claim mail {to}");
        [&claim, "gate --payload-file call.json", "observe --payload-file call.json", "briefing"]
            .map(timed)
    };
    let rounds = Vec::from_iter((0..rounds).map(round));
    let of = |place: usize| median(rounds.iter().map(|it| it[place]).collect());
    for (place, hook) in [(1, "gate"), (2, "observe"), (3, "briefing")] {
        let title = format!("The hook `{hook}` as a process");
        report.compare(&title, (of(place), " ms", None), ("`claim`", of(0)), AtMost(1.0));
    }
}

/// Starts a gateway with a dashboard, and logs in. Returns a function that fetches a page.
pub fn dashboard(world: &World) -> impl Fn(&str) -> Message + use<> {
    const TOKEN: &str = "token-of-the-benchmark";
    let config = world.read(".continuum/gateway.toml");
    world.configure(&format!("{config}\n[operators.ada]\ntoken = '{TOKEN}'"));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let send = move |call: Call| {
        let address = gateway.admin_address();
        Connection::to(address).send(&call.header(&format!("Host: {address}")))
    };
    let login = send(Call::post("/login").body(format!("token={TOKEN}")));
    let cookie =
        format!("Cookie: {}", login.header("set-cookie").unwrap().split(';').next().unwrap());
    move |path| {
        let page = send(Call::get(path).header(&cookie));
        assert_eq!(page.status(), 200);
        page
    }
}

fn pages(full: &Ours, report: &Report, rounds: usize) {
    let fetch = dashboard(&full.world);
    let mut slowest: f64 = 0.0;
    let took = |path: &str| {
        let once = |_| millis(|| drop(fetch(path)));
        median((0..rounds).map(once).collect())
    };
    for path in ["/", "/actions", "/actions?status=unknown", "/runs", "/refusals", "/log"] {
        slowest = slowest.max(took(path));
    }
    report.state("The slowest of the dashboard's lists", slowest, " ms", Target::None);
    report.state(
        "A search of its actions that finds none",
        took("/actions?q=nowhere"),
        " ms",
        Target::None,
    );
}

/// Times `verify` and `export`. Returns the seconds that `verify` took.
fn audits(ours: &Ours, report: &Report) -> f64 {
    // Three for each action, two that declare types, and one that starts the run.
    let (actions, events) = (ours.load.charged(), ours.load.charged() * 3 + 3);
    let [verify, _] = [
        ("verify", format!("{events} events checked")),
        ("export", format!(r#""events":{events},"#)),
    ]
    .map(|(args, ending)| {
        let (mut command, mut most) = (ours.world.command(args), 0.0);
        let took = millis(|| {
            let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
            let lines = BufReader::with_capacity(1 << 16, process.0.stdout.take().unwrap()).lines();
            let last = std::thread::spawn(|| lines.map(Result::unwrap).last().unwrap());
            while process.0.try_wait().unwrap().is_none() {
                most = megabytes(process.0.id(), "VmHWM").unwrap_or(most);
                std::thread::sleep(Duration::from_millis(10));
            }
            assert!(process.0.wait().unwrap().success() && last.join().unwrap().contains(&ending));
        });
        let title =
            format!("`{args}` of {} actions, in {} MB", figure(actions as f64), figure(most));
        report.state(&title, took / 1000.0, " s", Target::None);
        took / 1000.0
    });
    verify
}
