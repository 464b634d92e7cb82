//! Prometheus metrics. Every label is a word of ours or an action type from the config, so no
//! client can add a series.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::access_log::Handling;
use crate::model::action::Settlement;
use crate::model::ids::ActionType;
use crate::model::refusal::Code;
use crate::model::text::WireName;

const SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

type Label = (&'static str, &'static str);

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
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            settlements: Family::default(),
            reloads: Family::default(),
        }
    }
}

impl Metrics {
    pub fn answered(&self, handling: Handling, code: Option<Code>, took: Duration) {
        let verdict = ("verdict", handling.wire_name());
        self.requests.get_or_create(&[verdict, ("code", code.map_or("", Code::wire_name))]).inc();
        self.durations.get_or_create(&[verdict]).observe(took.as_secs_f64());
    }

    pub fn settled(&self, action_type: &ActionType, outcome: Settlement) {
        let labels = [("action_type", action_type.to_string()), ("outcome", outcome.to_string())];
        self.settlements.get_or_create(&labels).inc();
    }

    pub fn reloaded(&self, is_applied: bool) {
        self.reloads
            .get_or_create(&[("result", if is_applied { "applied" } else { "refused" })])
            .inc();
    }

    /// In the OpenMetrics text format. Each of `levels` is a gauge's name, help and value.
    pub fn render(&self, levels: &[(&str, &str, usize)]) -> Result<String, std::fmt::Error> {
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
        for (name, help, level) in levels {
            registry.register(
                *name,
                *help,
                ConstGauge::new(i64::try_from(*level).unwrap_or(i64::MAX)),
            );
        }
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text)
    }
}
