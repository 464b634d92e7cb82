//! The configs that a gateway may start with, and the requests that a client may make.

use std::sync::Arc;

use crate::policy::Policy;
use crate::policy::keys::effect::Effect;
use crate::testing::samples::{effect, policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload {
    pub amount: u32,
    /// Outside `match_fields`, where a config has them.
    pub note: u32,
    pub account: &'static str,
}

/// The usual request, then one that differs in each way.
pub const PAYLOADS: [Payload; 4] = [
    Payload { amount: 10, note: 0, account: "a" },
    Payload { amount: 20, note: 0, account: "a" },
    Payload { amount: 10, note: 1, account: "a" },
    Payload { amount: 10, note: 0, account: "b" },
];

/// Times are in milliseconds. Each config tells the truth about the upstream for what it sends.
pub struct Setup {
    pub timeout: i64,
    pub settle_time: i64,
    pub window: Option<i64>,
    pub policy: Arc<Policy>,
    pub effects: [Arc<Effect>; PAYLOADS.len()],
}

impl Setup {
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for (timeout, settle_time) in [(1000, 1000), (2000, 4000), (9000, 3000)] {
            for window in [None, Some(5000), Some(14_000), Some(60_000)] {
                for more in ["claim = 'auto'", "claim = 'auto'\nmatch_fields = 'amount'", ""] {
                    all.push(Self::new(timeout, settle_time, window, more));
                }
            }
        }
        all
    }

    fn new(timeout: i64, settle_time: i64, window: Option<i64>, more: &str) -> Self {
        let idempotency = window
            .map(|window| format!("idempotency_header = 'Key'\nidempotency_window = '{window}ms'"));
        let policy = policy(&format!(
            "[[routes]]\nhost = 'pay.test'\naction_type = 'charge'\nkey_template = '{{order}}'\nmax_attempts = 6\n\
             timeout = '{timeout}ms'\nsettle_time = '{settle_time}ms'\n{}\n{more}\n\
             success_when = {{ field = 'ok', equals = true }}\nfailure_when = {{ field = 'error', equals = 'declined' }}\n\
             probe = {{ url = 'https://pay.test/?order={{key}}', occurred_when = {{ status = 200 }}, absent_when = {{ status = 404 }} }}",
            idempotency.unwrap_or_default()
        ));
        let effects = PAYLOADS.map(|Payload { amount, note, account }| {
            let body = format!(r#"{{"order": 1, "amount": {amount}, "note": {note}}}"#);
            Arc::new(
                effect(
                    &policy,
                    "https://pay.test/",
                    &[("authorization", account)],
                    body.as_bytes(),
                )
                .unwrap(),
            )
        });
        Self { timeout, settle_time, window, policy: Arc::new(policy), effects }
    }
}
