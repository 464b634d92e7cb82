//! Matching, keys and hashing: `cargo bench --features workloads --bench micro`.

use continuum::workloads::{keying, matching, sealing};
use criterion::{Criterion, criterion_group, criterion_main};

fn all(criterion: &mut Criterion) {
    let mut time = |name: &str, work: &dyn Fn()| {
        criterion.bench_function(name, |bencher| bencher.iter(work));
    };
    time("match/10 rules", &matching(10, 1));
    time("match/10,000 rules on 1,000 hosts", &matching(10_000, 1000));
    time("match/10,000 rules on one host", &matching(10_000, 1));

    let json = |items| {
        let items = vec![r#"{"sku": "sku_1234", "quantity": 2, "price": 19.99}"#; items].join(",");
        format!(r#"{{"amount": 1999, "metadata": {{"order": 42}}, "items": [{items}]}}"#)
    };
    time("key/JSON, 100 B", &keying("application/json", json(1)));
    time("key/JSON, 100 KB", &keying("application/json", json(2000)));
    let form = "amount=1999&currency=usd&customer=cus_4QFJOjw2pOmAGJ&metadata%5Border%5D=42";
    time("key/form", &keying("application/x-www-form-urlencoded", form.into()));
    time("hash/an event of 600 B", &sealing(600));
}

criterion_group!(benches, all);
criterion_main!(benches);
