//! One client at a time.

use std::time::{Duration, Instant};

use crate::Bench;
use crate::harness::Ran;
use crate::load::{Amount, Work};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::median;
use crate::servers::python_tool;

pub fn claims(bench: &mut Bench) {
    let (upstream, count) = (&bench.upstream, bench.size(10, 600));
    let ours = || {
        upstream.ours(None, "").load.run(upstream, Work::ClaimThenSend, 1, Amount::Requests(count))
    };
    let mut rounds = vec![ours(), ours()];

    let (mut original, hits) = (upstream.world.program(&python_tool("python")), upstream.hits());
    original.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/original.py"));
    original.args([upstream.secure.to_string(), count.to_string()]).env("SSL_CERT_FILE", "ca.pem");
    let seconds: f64 = Ran::of(&mut original).exits(0).stdout.trim().parse().unwrap();
    assert_eq!(upstream.hits() - hits, count);

    rounds.extend([ours(), ours(), ours()]);
    let rate = median(rounds.iter().map(|it| it.rate()).collect());
    let p99 = median(rounds.iter().map(|it| it.millis_at(0.99)).collect());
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
        AtMost(1.3),
    );
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().div_duration_f64(Duration::from_millis(1))
}
