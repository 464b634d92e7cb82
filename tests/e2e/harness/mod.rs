mod client;
mod database;
mod http2;
mod link;
mod signals;
mod upstream;
mod wire;
mod world;

use std::time::{Duration, Instant};

pub use client::{Call, Connection};
pub use database::{Database, Server};
pub use http2::Http2;
pub use link::{Link, State};
pub use upstream::{
    Gate, TestCa, Upstream, echo, raw_server, respond, respond_with, respond_with_trailer,
};
pub use wire::Message;
pub use world::{Gateway, Process, Ran, World};

/// How long anything may take before a test gives up on it.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A route for `POST /v1/charges` on `upstream`, keyed by the body's `order`.
pub fn charge_route(upstream: &Upstream, settings: &str) -> String {
    let host = upstream.url("");
    format!(
        "[[routes]]\nhost = '{host}'\npath = '/v1/charges'\naction_type = 'charge'\n\
         key_template = 'charge:{{order}}'\n{settings}\n"
    )
}

pub const AUTO: &str = "claim = 'auto'";

/// A request for [`charge_route`].
pub fn charge(upstream: &Upstream, order: u32) -> Call {
    Call::post(&upstream.url("/v1/charges")).json(format!(r#"{{"order": {order}, "amount": 10}}"#))
}

/// A gateway that guards [`charge_route`].
pub fn guarding(upstream: &Upstream, settings: &str) -> (World, Gateway) {
    World::running(&charge_route(upstream, settings))
}

/// An allow for every method and path on `upstream`.
pub fn allow_all(upstream: &Upstream, settings: &str) -> String {
    format!("[[allow]]\nhost = '{}'\nmethods = '*'\n{settings}\n", upstream.url(""))
}
