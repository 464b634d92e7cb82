//! Adds up a report's effects, for each action type and currency.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;

use super::ReportedEffect;
use crate::model::action::Status;
use crate::model::amount::Amount;
use crate::model::ids::ActionType;
use crate::model::text::fold_case;
use crate::policy::Policy;

#[derive(Serialize)]
pub struct TypeTotal {
    pub action_type: ActionType,
    /// The shown field `currency`, in lower case.
    pub currency: Option<String>,
    /// How many effects have each status.
    pub counts: BTreeMap<Status, u64>,
    /// For each field that is an amount, its sum over the effects of each status.
    pub sums: IndexMap<String, BTreeMap<Status, Amount>>,
}

impl TypeTotal {
    /// Returns words such as `3 completed (amount 1497), 1 unknown (amount 499)`.
    pub fn describe(&self) -> String {
        let of_status = |(status, count): (&Status, &u64)| {
            let sums = self
                .sums
                .iter()
                .filter_map(|(name, sums)| Some(format!("{name} {}", sums.get(status)?)));
            match sums.collect::<Vec<_>>().join(", ").as_str() {
                "" => format!("{count} {status}"),
                sums => format!("{count} {status} ({sums})"),
            }
        };
        self.counts.iter().map(of_status).collect::<Vec<_>>().join(", ")
    }

    pub fn label(&self) -> String {
        let currency = self.currency.as_ref().map(|currency| format!(" in {currency}"));
        format!("{}{}", self.action_type, currency.unwrap_or_default())
    }
}

pub fn of(effects: &[ReportedEffect], policy: &Policy) -> Vec<TypeTotal> {
    let mut totals = IndexMap::new();
    for effect in effects {
        let currency = effect.shown.get("currency").map(|currency| fold_case(currency));
        let total =
            totals.entry((&effect.action_type, currency.clone())).or_insert_with(|| TypeTotal {
                action_type: effect.action_type.clone(),
                currency,
                counts: BTreeMap::new(),
                sums: IndexMap::new(),
            });
        *total.counts.entry(effect.status).or_default() += 1;
        for (name, amount) in amounts_in(effect, policy) {
            let sum = total.sums.entry(name).or_default().entry(effect.status).or_default();
            *sum = sum.plus(amount);
        }
    }
    totals.into_values().collect()
}

/// Returns the fields that a cap added up, and the shown ones that have `amount` in their names.
fn amounts_in(effect: &ReportedEffect, policy: &Policy) -> IndexMap<String, Amount> {
    let shown = effect.shown.iter().filter(|(name, _)| fold_case(name).contains("amount"));
    let shown = shown.filter_map(|(name, value)| Some((name.clone(), value.parse().ok()?)));
    let charged = effect.charges.iter().filter_map(|charge| {
        let cap = policy.caps.iter().find(|cap| cap.name == charge.total.cap)?;
        Some((cap.sum.as_ref()?.name(), charge.amount))
    });
    shown.chain(charged).collect()
}
