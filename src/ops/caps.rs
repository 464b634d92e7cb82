//! How much of each cap is used, for the command line, the dashboard, metrics and webhooks.

use serde::Serialize;

use crate::ledger::StoreResult;
use crate::ledger::rows::{Total, TotalRow, WarnedTotalRow};
use crate::model::amount::Amount;
use crate::model::cap::{Per, TotalName};
use crate::model::time::Timestamp;
use crate::policy::Policy;
use crate::policy::caps::Cap;
use crate::store::Snapshot;

/// One total of one cap. `docs/reference/caps.md` describes each field.
#[derive(Clone, Serialize)]
pub struct CapUse {
    #[serde(flatten)]
    pub total: TotalName,
    pub used: Amount,
    pub left: Amount,
    pub max: Amount,
    pub window: Option<String>,
    /// Whether `used` has reached the cap's `warn_at`.
    pub warning: bool,
    /// When the oldest of `used` stops counting.
    pub more_at: Option<Timestamp>,
}

impl CapUse {
    fn of(cap: &Cap, total: Total, now: Timestamp) -> Self {
        let used = total.used(cap.window.is_some(), now);
        let more_at = total.expiring(now).next().map(|(time, _)| time);
        Self {
            total: total.name,
            used,
            left: cap.max.minus(used),
            max: cap.max,
            window: cap.window.map(|window| humantime::format_duration(window).to_string()),
            warning: used >= cap.warn_at,
            more_at,
        }
    }

    pub fn share(&self) -> f64 {
        self.used.share_of(self.max)
    }
}

/// Whether the total is one that the cap adds to as it is now configured, and that may be shown.
fn is_of(total: &TotalName, cap: &Cap, policy: &Policy) -> bool {
    let is_other_tenant = total.per == Per::Tenant
        && policy
            .bound_tenant
            .as_ref()
            .is_some_and(|own| total.holder.as_deref() != Some(own.as_str()));
    (&total.cap, total.per, total.by.is_some()) == (&cap.name, cap.per, cap.by.is_some())
        && !is_other_tenant
}

/// Lists the totals that are in use, by cap in the config's order and then the fullest first. A cap
/// with none is listed once, as unused.
pub fn list(snapshot: &Snapshot, policy: &Policy) -> StoreResult<Vec<Vec<CapUse>>> {
    let now = snapshot.now();
    let mut by_cap = vec![Vec::new(); policy.caps.len()];
    for total in snapshot.list::<TotalRow>().take_while(|_| !policy.caps.is_empty()) {
        let total = total?;
        let mut caps = policy.caps.iter().zip(&mut by_cap);
        if let Some((cap, uses)) = caps.find(|(cap, _)| is_of(&total.name, cap, policy)) {
            uses.extend(
                Some(CapUse::of(cap, total, now)).filter(|found| found.used > Amount::ZERO),
            );
        }
    }
    for (cap, uses) in policy.caps.iter().zip(&mut by_cap) {
        uses.sort_by_key(|found| std::cmp::Reverse(found.used));
        if uses.is_empty() {
            let name = TotalName { cap: cap.name.clone(), per: cap.per, holder: None, by: None };
            uses.push(CapUse::of(cap, Total::blank(name), now));
        }
    }
    Ok(by_cap)
}

/// Lists the totals that are at or above their cap's `warn_at`, each with when it got there.
pub fn warned(snapshot: &Snapshot, policy: &Policy) -> StoreResult<Vec<(CapUse, Timestamp)>> {
    let mut warned = Vec::new();
    for id in snapshot.list::<WarnedTotalRow>() {
        if let Some(total) = snapshot.get::<TotalRow>(&id?)?
            && let Some(since) = total.warned_at
            && let Some(cap) = policy.caps.iter().find(|cap| is_of(&total.name, cap, policy))
        {
            warned.push((CapUse::of(cap, total, snapshot.now()), since));
        }
    }
    warned.retain(|(found, _)| found.warning);
    Ok(warned)
}
