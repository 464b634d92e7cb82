//! One client at a time.

use std::time::{Duration, Instant};

use crate::harness::{Ran, World};
use crate::load::{Amount, Work};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::median;
use crate::servers::python_tool;
use crate::{Bench, Speed};

pub fn claims(bench: &mut Bench) {
    let (upstream, count) = (&bench.upstream, bench.size(10, 600));
    let ours = || {
        upstream.ours(None, "").load.run(upstream, Work::ClaimThenSend, 1, Amount::Requests(count))
    };
    let original = || {
        let (world, hits) = (World::on_file(), upstream.hits());
        let mut command = world.program(&python_tool("python"));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/original.py"));
        command.args([upstream.secure.to_string(), count.to_string()]);
        let said = Ran::of(command.env("SSL_CERT_FILE", upstream.path("ca.pem"))).exits(0).stdout;
        assert_eq!(upstream.hits() - hits, count);
        said.trim().parse::<f64>().unwrap()
    };
    let (rounds, seconds): (Vec<_>, Vec<_>) =
        (0..bench.size(1, 3)).map(|_| (ours(), original())).unzip();
    let (Speed { rate, p99 }, seconds) = (Speed::over(rounds.iter()), median(seconds));
    let (title, theirs) =
        (format!("Claim, then send: one client, the first {count}"), count as f64 / seconds);
    bench.report.compare(
        &title,
        (rate, "/s", Some(p99)),
        ("Python CONTINUUM", theirs),
        AtLeast(40.0),
    );
}

pub fn latency(bench: &mut Bench) {
    let (upstream, count) = (&bench.upstream, bench.size(20, 200));
    let gateway = upstream.ours(None, "");
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(redb::ConcurrencyMode::MultiWriter);
    let (bare, mut key) = (builder.create(gateway.world.path("bare.redb")).unwrap(), 0);
    let mut commit = || {
        millis(|| {
            let (transaction, table) =
                (bare.begin_write().unwrap(), redb::TableDefinition::<u64, &[u8]>::new("log"));
            key += 1;
            transaction.open_table(table).unwrap().insert(key, &[7; 400][..]).unwrap();
            transaction.commit().unwrap();
        })
    };
    let one = |work| gateway.load.run(upstream, work, 1, Amount::Requests(count));
    let mut round = |_| {
        let (guarded, allowed) = (one(Work::Charge), one(Work::Read));
        let floor =
            2.0 * median((0..count * 2).map(|_| commit()).collect()) + allowed.millis_at(0.5);
        [guarded.millis_at(0.5), guarded.millis_at(0.99), floor]
    };
    let rounds: Vec<_> = (0..bench.size(1, 25)).map(&mut round).collect();
    let [ours, p99, floor] =
        [0, 1, 2].map(|place| median(rounds.iter().map(|it| it[place]).collect()));
    let beside = ("two bare redb commits and an allowed request", floor);
    bench.report.compare(
        "A guarded request's median time, one client",
        (ours, " ms", Some(p99)),
        beside,
        AtMost(1.25),
    );
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().div_duration_f64(Duration::from_millis(1))
}
