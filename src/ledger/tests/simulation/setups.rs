//! The configs that a gateway may start with, and the requests that a client may make.

use std::sync::Arc;

use crate::policy::Policy;
use crate::policy::keys::effect::Effect;
use crate::testing::samples::{effect, policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub amount: u32,
    /// A field that `match_fields` leaves out, in the configs that set it.
    pub note: u32,
    pub account: &'static str,
}

/// The usual request, then one that differs in each way.
pub const CHARGES: [Charge; 4] = [
    Charge { amount: 10, note: 0, account: "a" },
    Charge { amount: 20, note: 0, account: "a" },
    Charge { amount: 10, note: 1, account: "a" },
    Charge { amount: 10, note: 0, account: "b" },
];

/// One gateway's config, with times in milliseconds. The simulated upstream keeps to the times of
/// the config that sent each request.
pub struct GatewayConfig {
    pub timeout: i64,
    pub settle_time: i64,
    pub window: Option<i64>,
    pub policy: Arc<Policy>,
    pub effects: [Arc<Effect>; CHARGES.len()],
}

impl GatewayConfig {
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
        let effects = CHARGES.map(|Charge { amount, note, account }| {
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
