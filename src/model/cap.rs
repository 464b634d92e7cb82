//! What the log keeps of spending under a cap.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::amount::Amount;
use super::digest::{Digest, PartsHasher};
use super::ids::CapName;
use super::text::WireName;
use super::time::Timestamp;

/// Whose spending a cap adds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Per {
    /// A run and all its descendants.
    Run,
    Agent,
    Tenant,
    All,
}

/// Names one of a cap's totals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TotalName {
    pub cap: CapName,
    pub per: Per,
    /// The run, the agent or the tenant. Runs that have no agent share a total with no holder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    /// The value of the cap's `by` field, in lower case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl TotalName {
    pub fn id(&self) -> Digest {
        let mut parts = PartsHasher::new("total");
        parts.add(self.cap.as_str()).add(self.per.wire_name());
        for part in [&self.holder, &self.by] {
            parts.add(part.as_deref().unwrap_or_default());
        }
        parts.finish()
    }

    /// Says whose total this is, as in `run 'job', usd`.
    pub fn describe_holder(&self) -> String {
        let holder = match (&self.holder, self.per) {
            (Some(holder), per) => format!("{per} '{holder}'"),
            (None, Per::All) => "all".into(),
            (None, per) => format!("no {per}"),
        };
        self.by.as_ref().map_or(holder.clone(), |by| format!("{holder}, {by}"))
    }
}

/// What one effect or one model call adds to one total.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    #[serde(flatten)]
    pub total: TotalName,
    pub amount: Amount,
    /// When the amount stops counting. Under a cap with no window it never does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Whether the total had reached the cap's `warn_at` with this amount.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warns: bool,
}
