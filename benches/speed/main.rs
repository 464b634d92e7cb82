//! The gateway beside its peers, in turns, with every response checked and the upstream's hits counted.
//!
//! `cargo bench --bench speed [-- [quick] PART...]`, on Linux.
//! `docs/internals/performance.md` has the method.

mod baseline;
mod caps;
mod footprint;
mod growth;
#[expect(dead_code, unused_imports, reason = "the tests use the rest of their harness")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod load;
mod plans;
mod recovery;
mod report;
mod servers;
mod shares;
mod solo;
mod watch;

use std::net::SocketAddr;
use std::time::Duration;

use harness::{Ran, Server};
use load::{Amount, Load, Measured, REPLAYED_KEYS, Work};
use report::Target::{self, AtLeast};
use report::{Report, figure, median};
use servers::Upstream;

const CONNECTIONS: usize = 64;

type Part = fn(&mut Bench);
const PARTS: [(&str, Part); 14] = [
    ("http", http),
    ("https", https),
    ("guarded", guarded),
    ("caps", caps::cost),
    ("plans", plans::cost),
    ("watch", watch::cost),
    ("claims", solo::claims),
    ("latency", solo::latency),
    ("memory", footprint::memory),
    ("large", footprint::large),
    ("growth", growth::measure),
    ("shares", shares::measure),
    ("resume", recovery::resume),
    ("baseline", baseline::compare),
];

pub struct Bench {
    upstream: Upstream,
    report: Report,
    /// A run that only shows that everything works.
    is_quick: bool,
}

/// The medians over the rounds.
#[derive(Clone, Copy)]
struct Speed {
    rate: f64,
    p99: f64,
}

impl Speed {
    fn over<'a>(rounds: impl Iterator<Item = &'a Measured> + Clone) -> Self {
        let p99 = median(rounds.clone().map(|it| it.millis_at(0.99)).collect());
        Self { rate: median(rounds.map(Measured::rate).collect()), p99 }
    }
}

impl Bench {
    fn size<T>(&self, quick: T, full: T) -> T {
        if self.is_quick { quick } else { full }
    }

    /// Each contestant has a turn in each round, after one to warm up.
    fn race<const N: usize>(&self, contestants: [(&Load, Work); N]) -> [Speed; N] {
        for (load, work) in contestants {
            load.run(
                &self.upstream,
                work,
                CONNECTIONS,
                Amount::For(Duration::from_millis(self.size(10, 500))),
            );
        }
        let rounds: Vec<_> =
            (0..self.size(1, 5)).map(|_| contestants.map(|it| self.turn(it))).collect();
        std::array::from_fn(|place| Speed::over(rounds.iter().map(|round| &round[place])))
    }

    fn turn(&self, (load, work): (&Load, Work)) -> Measured {
        load.run(
            &self.upstream,
            work,
            CONNECTIONS,
            Amount::For(Duration::from_millis(self.size(200, 3000))),
        )
    }

    fn compare(&self, work: &str, ours: Speed, name: &str, theirs: Speed, target: Target) {
        let name = format!("{name} (p99 {})", figure(theirs.p99));
        self.report.compare(work, (ours.rate, "/s", Some(ours.p99)), (&name, theirs.rate), target);
    }

    /// A second opinion, from a client that is not ours. It checks only the status.
    fn wrk(&self, proxy: SocketAddr) -> f64 {
        let (world, host) = (&self.upstream.world, format!("127.0.0.1:{}", self.upstream.plain));
        world.write(
            "wrk.lua",
            format!("wrk.path = 'http://{host}/v1/balance'; wrk.headers.Host = '{host}'"),
        );
        let (args, hits) = (
            format!("-t1 -c{CONNECTIONS} -d{} -s wrk.lua http://{proxy}", self.size(1, 3)),
            self.upstream.hits(),
        );
        let said = Ran::of(world.program("wrk").args(args.split(' '))).exits(0).stdout;
        let number = |mark: &str, place| {
            let line = said.lines().find(|line| line.contains(mark)).unwrap();
            line.split_whitespace().nth(place).unwrap().parse::<f64>().unwrap()
        };
        assert!(!said.contains("Non-2xx") && !said.contains("errors"), "{said}");
        assert!((self.upstream.hits() - hits) as f64 >= number("requests in", 0));
        number("Requests/sec", 1)
    }
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let (is_quick, named) = words.iter().partition::<Vec<_>, _>(|it| *it == "quick");
    let names = PARTS.map(|part| part.0);
    assert!(named.iter().all(|it| names.contains(&it.as_str())), "the parts are {names:?}");
    let is_on_disk = rustix::fs::statfs(std::env::temp_dir()).unwrap().f_type != libc::TMPFS_MAGIC;
    assert!(
        is_on_disk || !is_quick.is_empty(),
        "a flush costs nothing in memory; set TMPDIR to a disk"
    );
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: files.maximum, ..files };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();

    let mut bench = Bench {
        upstream: Upstream::start(),
        report: Report::begin(),
        is_quick: !is_quick.is_empty(),
    };
    for (name, part) in PARTS {
        if named.is_empty() || named.iter().any(|it| *it == name) {
            part(&mut bench);
        }
    }
    let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/speed.svg");
    std::fs::write(chart, bench.report.svg()).unwrap();
    eprintln!("the chart is in {chart}");
}

fn http(bench: &mut Bench) {
    let upstream = &bench.upstream;
    let (gateway, peers) =
        (upstream.ours(None, ""), [upstream.haproxy(false), upstream.squid(), upstream.direct()]);
    let loads = [&gateway.load, &peers[0].load, &peers[1].load, &peers[2].load];
    let [ours, haproxy, squid, direct] = bench.race(loads.map(|load| (load, Work::Read)));
    bench.compare("Allowed HTTP", ours, "HAProxy", haproxy, Target::None);
    bench.compare("", ours, "Squid", squid, AtLeast(3.0));
    bench.compare("", ours, "no proxy", direct, Target::None);

    let logging = [upstream.logging(&gateway), upstream.haproxy(true)];
    for (title, proxies) in [
        ("The same, by wrk", [gateway.gateway.address, peers[0].address]),
        ("By wrk, with access logs", logging.each_ref().map(|peer| peer.address)),
    ] {
        let rounds = Vec::from_iter((0..bench.size(1, 3)).map(|_| proxies.map(|it| bench.wrk(it))));
        let [ours, theirs] =
            [0, 1].map(|place| median(rounds.iter().map(|it| it[place]).collect()));
        bench.report.compare(title, (ours, "/s", None), ("HAProxy", theirs), AtLeast(0.9));
    }
    let bars = [("continuum", ours.rate), ("HAProxy", haproxy.rate), ("Squid", squid.rate)];
    bench.report.chart("Allowed HTTP", &bars);
}

fn https(bench: &mut Bench) {
    let upstream = &bench.upstream;
    let (gateway, peers) = (upstream.ours(None, ""), [upstream.squid(), upstream.mitmproxy()]);
    for (title, work, over_mitmproxy) in [
        ("Intercepted HTTPS, kept alive", Work::SecureRead, AtLeast(20.0)),
        ("Intercepted HTTPS, a new connection each time", Work::FreshSecureRead, Target::None),
    ] {
        let [ours, squid, mitmproxy] =
            bench.race([&gateway.load, &peers[0].load, &peers[1].load].map(|load| (load, work)));
        bench.compare(title, ours, "Squid", squid, AtLeast(2.0));
        bench.compare("", ours, "mitmproxy", mitmproxy, over_mitmproxy);
        let bars = [("continuum", ours.rate), ("Squid", squid.rate), ("mitmproxy", mitmproxy.rate)];
        bench.report.chart(title, &bars);
    }
}

fn guarded(bench: &mut Bench) {
    let (upstream, server) = (&bench.upstream, Server::start());
    let (squid, [on_file, replaying]) =
        (upstream.squid(), [(); 2].map(|()| upstream.ours(None, "")));
    let on_postgres = upstream.ours(Some(server.database()), "");
    replaying.load.run(upstream, Work::Charge, CONNECTIONS, Amount::Requests(REPLAYED_KEYS));
    let [file, squid, postgres, replays] = bench.race([
        (&on_file.load, Work::Charge),
        (&squid.load, Work::Read),
        (&on_postgres.load, Work::Charge),
        (&replaying.load, Work::Replay),
    ]);
    bench.compare("Guarded effects", file, "Squid, allowed HTTP", squid, AtLeast(1.0));
    bench.compare("Replays", replays, "Squid, allowed HTTP", squid, AtLeast(1.5));
    bench.compare("Guarded effects on PostgreSQL", postgres, "on a file", file, AtLeast(0.3));

    let tables = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relnamespace = 'continuum'::regnamespace AND relkind = 'r'";
    let bytes: f64 = on_postgres.world.postgres.as_ref().unwrap().ask(tables)[0].parse().unwrap();
    let each = bytes / on_postgres.load.charged() as f64;
    bench.report.state("Disk for each effect on PostgreSQL, without WAL", each, " B", Target::None);
    let bars = [
        ("continuum, replays", replays.rate),
        ("continuum, effects on a file", file.rate),
        ("continuum, on PostgreSQL", postgres.rate),
        ("Squid, with no ledger", squid.rate),
    ];
    bench.report.chart("Guarded requests", &bars);
}
