//! Caps: which effects and model calls each one covers, and how much each of those costs.
//! `ledger::caps` keeps the totals.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};

use super::Policy;
use super::keys::template::ValueSource;
use super::rules::names::{NamePattern, closest_match};
use super::rules::rule::Allow;
use crate::model::amount::Amount;
use crate::model::cap::Per;
use crate::model::ids::{ActionType, CapName};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::fold_case;
use crate::model::time::Timestamp;
use crate::protocol::body::document::{FieldError, Scalar};
use crate::protocol::model_reply::Usage;

/// The `sum` that stands for a model call's tokens, wherever its provider reports them.
const TOKENS: &str = "tokens";
/// A window is kept as this many slices, so a total's size does not grow with its effects.
const SLICES: u32 = 60;
const MAX_BY_CHARS: usize = 128;

/// What happens to an effect that would exceed a cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum OverCap {
    Refuse,
    /// The request waits for the approvers of a high risk.
    Approve,
}

/// One `[[caps]]` table. It has either `action_types` or `calls`.
#[derive(Debug)]
pub struct Cap {
    pub name: CapName,
    pub action_types: Vec<NamePattern>,
    /// Recording rules, each by its host or by its host and path.
    pub calls: Vec<NamePattern>,
    /// The field to add up. With `None`, each effect or call counts as one.
    pub sum: Option<ValueSource>,
    pub by: Option<ValueSource>,
    pub max: Amount,
    pub warn_at: Amount,
    pub per: Per,
    pub window: Option<Duration>,
    pub over: OverCap,
}

/// What something costs under one cap.
#[derive(Clone, Debug)]
pub struct Cost {
    pub cap: Arc<Cap>,
    pub amount: Amount,
    pub by: Option<String>,
}

impl Cap {
    pub fn covers_type(&self, action_type: &ActionType) -> bool {
        closest_match(&self.action_types, action_type.as_str()).is_some()
    }

    pub fn covers_calls_on(&self, allow: &Allow) -> bool {
        if self.calls.is_empty() || allow.record.is_none() {
            return false;
        }
        let host = allow.rule.site.pattern.to_string();
        let (_, path) = allow.rule.path.as_field();
        [format!("{host}{path}"), host]
            .iter()
            .any(|name| closest_match(&self.calls, name).is_some())
    }

    /// Returns when an amount that is spent `now` stops counting: one window after its slice ends.
    pub fn expiry(&self, now: Timestamp) -> Option<Timestamp> {
        let window = self.window?;
        let slice = Timestamp(0).plus(window / SLICES).0.max(1);
        Some(Timestamp((now.0.div_euclid(slice) + 1) * slice).plus(window))
    }

    /// Returns the reply's field that the cap adds up, unless that is its tokens.
    pub fn reply_field(&self) -> Option<&str> {
        match &self.sum {
            Some(ValueSource::Body(field)) if field.as_str() != TOKENS => Some(field.as_str()),
            _ => None,
        }
    }

    /// Returns what a successful call cost, or as the error what to count if its reply does not say.
    /// That is never too little: a token is at least one of the call's `bytes`, and any other field
    /// has no bound but the cap itself.
    pub fn cost_of_reply(&self, usage: &Usage, bytes: u64) -> Result<Amount, Amount> {
        match self.reply_field() {
            Some(field) => usage.fields.get(field).copied().ok_or(self.max),
            None => usage.tokens.map(Amount::from).ok_or(bytes.into()),
        }
    }

    fn unreadable(&self, source: &ValueSource, why: impl std::fmt::Display) -> Refusal {
        Refusal::new(
            Code::AmountUnavailable,
            format!("the cap '{}' needs {source}, which {why}", self.name),
            "Nothing was sent. Give the field once, and an amount as plain digits, such as 10 or 10.50.",
        )
    }
}

impl Policy {
    pub fn caps_on(&self, action_type: &ActionType) -> impl Iterator<Item = &Arc<Cap>> {
        self.caps.iter().filter(|cap| cap.covers_type(action_type))
    }

    /// Reads what an effect costs under each cap that covers it. `value_of` must fail for a value
    /// that an upstream could read in another way.
    pub fn costs(
        &self,
        action_type: &ActionType,
        value_of: impl Fn(&ValueSource) -> Result<Scalar, FieldError>,
    ) -> Result<Vec<Cost>, Refusal> {
        let cost = |cap: &Arc<Cap>| {
            let read = |source| {
                value_of(source).map_err(|why| match why {
                    FieldError::Ambiguous => cap.unreadable(source, "is given in two ways"),
                    why => cap.unreadable(source, why),
                })
            };
            let amount = match &cap.sum {
                Some(sum) => read(sum)?.as_str().parse().map_err(|why| cap.unreadable(sum, why))?,
                None => Amount::ONE,
            };
            let by = cap.by.as_ref().map(|by| {
                // `USD` must not have a total apart from that of `usd`.
                let value = fold_case(read(by)?.comparable_text());
                if value.chars().count() > MAX_BY_CHARS || value.contains(char::is_control) {
                    return Err(cap.unreadable(by, "is not one short line"));
                }
                Ok(value)
            });
            Ok(Cost { cap: cap.clone(), amount, by: by.transpose()? })
        };
        self.caps_on(action_type).map(cost).collect()
    }
}
