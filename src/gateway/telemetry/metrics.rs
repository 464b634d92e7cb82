//! Prometheus metrics. Every label value is a fixed word or a name from the config, so a
//! client cannot create new time series.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::handling::Handling;
use crate::model::action::Settlement;
use crate::model::ids::ActionType;
use crate::model::refusal::Code;
use crate::model::text::WireName;
use crate::ops::caps::CapUse;

/// The upper bounds of the histogram's buckets, in seconds.
const DURATION_BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

/// A label's name and value.
type Label = (&'static str, &'static str);

/// The counters and histograms of one gateway process.
pub struct Metrics {
    requests: Family<[Label; 2], Counter>,
    durations: Family<[Label; 1], Histogram, fn() -> Histogram>,
    settlements: Family<[(&'static str, String); 2], Counter>,
    reloads: Family<[Label; 1], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS)),
            settlements: Family::default(),
            reloads: Family::default(),
        }
    }
}

impl Metrics {
    /// Counts a finished request. `code` is its refusal code, if it was refused or failed.
    pub fn count_request(&self, handling: Handling, code: Option<Code>, took: Duration) {
        let verdict = ("verdict", handling.wire_name());
        self.requests.get_or_create(&[verdict, ("code", code.map_or("", Code::wire_name))]).inc();
        self.durations.get_or_create(&[verdict]).observe(took.as_secs_f64());
    }

    /// Counts the outcome of a guarded send.
    pub fn count_settlement(&self, action_type: &ActionType, outcome: Settlement) {
        let labels = [("action_type", action_type.to_string()), ("outcome", outcome.to_string())];
        self.settlements.get_or_create(&labels).inc();
    }

    /// Counts an attempt to reload the config.
    pub fn count_reload(&self, is_applied: bool) {
        self.reloads
            .get_or_create(&[("result", if is_applied { "applied" } else { "refused" })])
            .inc();
    }

    /// Renders all metrics in the OpenMetrics text format. `gauges` adds values that the caller
    /// has just measured, each as its name, its help text and its value. `caps` has each cap's fullest
    /// total.
    pub fn render(
        &self,
        gauges: &[(&str, &str, usize)],
        caps: &[CapUse],
    ) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("continuum");
        registry.register(
            "requests",
            "Requests, by what was done with them",
            self.requests.clone(),
        );
        registry.register(
            "request_duration_seconds",
            "Time until a response began",
            self.durations.clone(),
        );
        registry.register("settlements", "Guarded sends, by outcome", self.settlements.clone());
        registry.register("reloads", "Attempts to load the config anew", self.reloads.clone());
        for (name, help, level) in gauges {
            registry.register(
                *name,
                *help,
                ConstGauge::new(i64::try_from(*level).unwrap_or(i64::MAX)),
            );
        }
        let shares = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for fullest in caps {
            shares
                .get_or_create(&[("cap", fullest.total.cap.as_str().replace(['"', '\\'], "_"))])
                .set(fullest.share());
        }
        registry.register(
            "cap_used_ratio",
            "The share of its maximum that a cap's fullest total has used",
            shares,
        );
        let mut text = String::new();
        encode(&mut text, &registry)?;
        Ok(text)
    }
}
