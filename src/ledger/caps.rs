//! Spending under caps. An effect is charged in the commit that lets it go ahead. A model call is
//! checked before it is sent, and charged once its reply says what it cost.

use std::sync::Arc;

use super::rows::{Total, TotalRow};
use super::{Command, Draft, StoreResult, View};
use crate::model::amount::Amount;
use crate::model::cap::{Charge, Per, TotalName};
use crate::model::event::{Fact, Origin};
use crate::model::ids::{RunId, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::time::Timestamp;
use crate::policy::caps::{Cap, Cost};

/// One cost, beside the total that it would be added to.
pub struct Draw {
    pub cap: Arc<Cap>,
    amount: Amount,
    total: Total,
    now: Timestamp,
}

impl Draw {
    /// Finds the total for each cost of something that `run` does for `tenant`.
    pub fn all(
        costs: &[Cost],
        run: &RunId,
        tenant: &Tenant,
        view: &dyn View,
        now: Timestamp,
    ) -> StoreResult<Vec<Self>> {
        let draw = |Cost { cap, amount, by }: &Cost| {
            let holder = match cap.per {
                Per::Run => Some(root_of(run, view)?.to_string()),
                Per::Agent => {
                    view.run(run)?.and_then(|run| run.agent).map(|agent| agent.to_string())
                }
                Per::Tenant => Some(tenant.to_string()),
                Per::All => None,
            };
            let name = TotalName { cap: cap.name.clone(), per: cap.per, holder, by: by.clone() };
            let total = view.get::<TotalRow>(&name.id())?.unwrap_or_else(|| Total::blank(name));
            Ok(Self { cap: cap.clone(), amount: *amount, total, now })
        };
        costs.iter().map(draw).collect()
    }

    fn used(&self) -> Amount {
        self.total.used(self.cap.window.is_some(), self.now)
    }

    pub fn exceeds(&self) -> bool {
        self.used().plus(self.amount) > self.cap.max
    }

    pub fn charge(&self) -> Charge {
        Charge {
            total: self.total.name.clone(),
            amount: self.amount,
            until: self.cap.expiry(self.now),
            warns: self.used().plus(self.amount) >= self.cap.warn_at,
        }
    }

    /// Says how much is left, and when there will be room for `what`.
    pub fn refusal(&self, what: impl std::fmt::Display) -> Refusal {
        let Cap { name, max, .. } = &*self.cap;
        let mut used = self.used();
        let left = max.minus(used);
        let room_at = self.total.expiring(self.now).find(|(_, amount)| {
            used = used.minus(*amount);
            used.plus(self.amount) <= *max && used < *max
        });
        let outlook = match room_at {
            Some((time, _)) => format!("there is room for it from {time}"),
            None => "waiting will not make room for it".into(),
        };
        let refusal = Refusal::new(
            Code::CapExceeded,
            format!("{what} would exceed the cap '{name}': {left} of {max} is left, and {outlook}"),
            "Nothing was sent. Do not split it up or try another way. Only an operator can raise the cap.",
        );
        let refusal = refusal.with_next_command("continuum caps".into());
        match room_at {
            Some((time, _)) => refusal.retry_after(self.now.until(time)),
            None => refusal,
        }
    }
}

/// Returns the run's oldest ancestor. Its total holds all its descendants', so it is the first to fill.
pub fn root_of(run: &RunId, view: &dyn View) -> StoreResult<RunId> {
    let mut root = run.clone();
    while let Some(parent) = view.run(&root)?.and_then(|run| run.parent_run_id) {
        root = parent;
    }
    Ok(root)
}

/// The command that charges a model call.
#[derive(Clone)]
pub struct ChargeCall {
    pub run: RunId,
    pub bound_tenant: Option<Tenant>,
    pub costs: Vec<Cost>,
    /// False before the call is sent. It is then refused if it does not fit, or a cap is used up.
    pub is_made: bool,
}

impl Command for ChargeCall {
    type Outcome = Result<(), Refusal>;

    fn decide(
        &self,
        view: &dyn View,
        now: Timestamp,
        draft: &mut Draft,
    ) -> StoreResult<Self::Outcome> {
        let of_run = view.run(&self.run)?.and_then(|run| run.tenant);
        let tenant = self.bound_tenant.clone().or(of_run).unwrap_or_default();
        let draws = Draw::all(&self.costs, &self.run, &tenant, view, now)?;
        let is_full = |draw: &&Draw| draw.exceeds() || draw.used() >= draw.cap.max;
        if let Some(full) = draws.iter().find(is_full).filter(|_| !self.is_made) {
            return Ok(Err(full.refusal("this call")));
        }
        let charges = draws.iter().filter(|draw| draw.amount > Amount::ZERO).map(Draw::charge);
        let charges: Vec<_> = charges.collect();
        if !charges.is_empty() {
            draft.log(&self.run, Origin::Deterministic, Fact::CallCharged { charges });
        }
        Ok(Ok(()))
    }

    fn chain(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
