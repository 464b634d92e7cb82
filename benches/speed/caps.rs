//! What a cap costs, when its window is empty and when it holds many effects.

use crate::harness::{Database, Server};
use crate::load::{Amount, Work};
use crate::report::Target::AtLeast;
use crate::{Bench, CONNECTIONS};

/// Every request adds its order's number to one total. The window is short, so that a run of the
/// benchmark fills all of its slices.
const CAP: &str = "[[caps]]\nname = 'all'\naction_types = 'charge'\nsum = 'order'\n\
                   max = 999999999999999999\nwindow = '1m'";

pub fn cost(bench: &mut Bench) {
    let server = Server::start();
    on(bench, "a file", || None);
    on(bench, "PostgreSQL", || Some(server.database()));
}

fn on(bench: &mut Bench, store: &str, database: impl Fn() -> Option<Database>) {
    let [plain, capped] = ["", CAP].map(|cap| bench.upstream.ours(database(), cap));
    for more in [0, bench.size(100, 100_000)] {
        for gateway in [&plain, &capped].into_iter().filter(|_| more > 0) {
            gateway.load.run(&bench.upstream, Work::Charge, CONNECTIONS, Amount::Requests(more));
        }
        let title = format!("Effects under a cap on {store}, after {}", capped.load.charged());
        let [without, with] = bench.race([&plain, &capped].map(|it| (&it.load, Work::Charge)));
        bench.compare(&title, with, "with no cap", without, AtLeast(0.9));
    }
}
