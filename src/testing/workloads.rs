//! The workloads that `benches/micro.rs` times. Each function does its setup and returns a closure,
//! which does the work once and checks the result.

use http::HeaderMap;

use super::samples::{effect, policy, request_head};
use crate::model::chain::SealedEvent;
use crate::model::digest::Digest;
use crate::model::event::{Event, Fact, Origin};
use crate::model::ids::RunId;
use crate::model::run::RunOpening;
use crate::model::time::Timestamp;
use crate::policy::rules::matching::Ruling;

/// Parses a URL and finds its route, among `rules` routes that are spread over `hosts` hosts.
pub fn matching(rules: usize, hosts: usize) -> impl Fn() {
    let route = |number| {
        format!(
            "[[routes]]\nhost = 'api{}.test'\npath = '/v1/things{number}/{{id}}'\naction_type = 't'\nkey_template = '{{n}}'\n",
            number % hosts
        )
    };
    let policy = policy(&(0..rules).map(route).collect::<String>());
    let url = format!("https://api{}.test/v1/things{}/th_42", rules / 2 % hosts, rules / 2);
    move || {
        let head = request_head("POST", &url, &HeaderMap::new()).unwrap();
        assert!(matches!(policy.rule_on(&head), Ok(Ruling::Guard(..))));
    }
}

/// Matches a request, reads its body, and makes its key and fingerprint.
pub fn keying(content_type: &'static str, body: String) -> impl Fn() {
    let policy = policy(
        "[[routes]]\nhost = 'a.test'\naction_type = 't'\nkey_template = 'charge:{metadata.order}'",
    );
    move || {
        let headers = [("content-type", content_type)];
        let effect = effect(&policy, "https://a.test/", &headers, body.as_bytes()).unwrap();
        assert_eq!(effect.key.as_str(), "charge:42");
    }
}

/// Encodes and hashes an event whose size is about `bytes`.
pub fn sealing(bytes: usize) -> impl Fn() {
    let event = Event {
        run_id: RunId::fallback(),
        sequence: 2,
        prev_hash: Some(Digest::of(b"")),
        timestamp: Timestamp(1 << 40),
        origin: Origin::Human,
        fact: Fact::RunStarted(RunOpening::of("x".repeat(bytes.saturating_sub(200)))),
    };
    move || assert_ne!(Some(SealedEvent::new(&event).unwrap().hash), event.prev_hash)
}
