//! A payment API that is late, flaky and deduplicating. It knows nothing of the ledger.

use fastrand::Rng;

use super::setups::Charge;
use crate::model::ids::Nonce;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HttpReply(pub u16, pub &'static str);

pub const CHARGED: HttpReply = HttpReply(200, r#"{"ok": true}"#);

/// A request on its way.
pub struct WireRequest {
    pub sender: Nonce,
    pub payload: Charge,
    /// The request's idempotency key, and for how long the upstream will keep that.
    pub key: Option<(Nonce, i64)>,
    /// The upstream acts on the request by this time, or never.
    pub act_by: i64,
}

#[derive(Default)]
pub struct Upstream {
    pub charges: Vec<Charge>,
    /// Each idempotency key, with its charge, the time at which it is forgotten, and its reply. The
    /// same key with another charge counts as new.
    memory: Vec<(Nonce, Charge, i64, HttpReply)>,
}

impl Upstream {
    /// Answers a request. With no `faults`, the upstream charges every request that it does not remember.
    pub fn handle(
        &mut self,
        request: &WireRequest,
        now: i64,
        faults: Option<&mut Rng>,
    ) -> HttpReply {
        let dice = faults.map_or(99, |rng| rng.u8(..16));
        // These replies are given before the idempotency key is looked at.
        match dice {
            0 => return HttpReply(429, ""),
            1 => return HttpReply(400, ""),
            _ => {}
        }
        let is_same = |(key, payload, until, _): &&(Nonce, Charge, i64, HttpReply)| {
            Some(*key) == request.key.map(|(key, _)| key)
                && *payload == request.payload
                && now < *until
        };
        if let Some((.., reply)) = self.memory.iter().find(is_same) {
            return *reply;
        }
        let (charges, reply) = match dice {
            2 | 3 => (false, HttpReply(402, "")),
            4 => (false, HttpReply(200, r#"{"ok": false, "error": "declined"}"#)),
            5 | 6 => (false, HttpReply(500, "")),
            7 => (false, HttpReply(200, r#"{"ok": false, "error": "internal"}"#)),
            8 | 9 => (true, HttpReply(500, "")),
            10 => (true, HttpReply(200, r#"{"ok": false, "error": "internal"}"#)),
            _ => (true, CHARGED),
        };
        self.charges.extend(charges.then_some(request.payload));
        self.memory.extend(
            request.key.map(|(key, kept_for)| (key, request.payload, now + kept_for, reply)),
        );
        reply
    }

    pub fn probe(&self) -> u16 {
        if self.charges.is_empty() { 404 } else { 200 }
    }
}
