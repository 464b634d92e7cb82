//! Decides whether a request needs approval, and ties an approval to exactly that request.

use bytes::Bytes;

use super::{Effect, RoutedRequest, deciding_headers};
use crate::model::approval::Risk;
use crate::model::digest::{Digest, PartsHasher, Salt};
use crate::model::ids::{ActionId, CapName, Tenant};
use crate::policy::Policy;
use crate::policy::access::preview;
use crate::policy::rules::request_fields::RequestFields;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::Document;

/// Why a request must wait for approval, and what the approvers are shown.
#[derive(Debug)]
pub struct ApprovalRequirement {
    pub risk: Risk,
    /// The digest from [`RequestFields::spelling_digest`]. It stops an approval from covering the
    /// same fields written in another way, which a server might read differently.
    spelling: Digest,
    /// A [`Preview`](crate::model::approval::Preview), as JSON.
    pub preview: Bytes,
}

impl ApprovalRequirement {
    /// Works out the request's risk from the route's `risk` and `risk_when`, and raises it to
    /// `least`. Returns `None` if that risk needs no approver.
    pub(super) fn required_for(
        policy: &Policy,
        route: &Route,
        request: &RoutedRequest<'_>,
        document: &Document,
        least: Risk,
    ) -> Option<Self> {
        let needs_approval = |risk| !policy.approvals.roles_for(risk).is_empty();
        let mut risk = route.risk_rules.risk.max(least);
        if route.risk_rules.raised.is_empty() && !needs_approval(risk) {
            return None;
        }
        let fields = RequestFields::new(
            document,
            request.query,
            request.headers,
            request.body,
            &policy.limits,
        );
        for (condition, raised_risk) in &route.risk_rules.raised {
            // A condition that cannot be decided counts as met, so a doubt never lowers the risk.
            // A value that differs only in letter case counts too, since servers often ignore case.
            let holds = fields.holds(condition, &route.rule.path, request.head);
            if holds != Some(false) || condition.holds_ignoring_case(document) {
                risk = risk.max(*raised_risk);
            }
        }
        if !needs_approval(risk) {
            return None;
        }
        let preview = serde_json::json!(preview::of(policy, route, request, &fields));
        let mut spelling = fields.spelling_digest();
        // The input that a tool asked for is no part of the key, and may still decide what it does.
        if let Some(input) = request.tool_input(&route.rule, &policy.limits) {
            let mut parts = PartsHasher::new("input");
            input.hash_into(parts.add(spelling.0), None);
            spelling = parts.finish();
        }
        Some(Self { risk, spelling, preview: preview.to_string().into() })
    }
}

impl Effect {
    /// Returns the approval that the request needs, and the digest that the approval is bound to.
    /// An approval that was given for a request's risk does not let it past a cap, and one for a cap
    /// does not let it past another.
    pub fn approval_needed(
        &self,
        over_caps: &[CapName],
        action: ActionId,
        tenant: Option<&Tenant>,
        salt: &Salt,
    ) -> Option<(&ApprovalRequirement, Digest)> {
        if over_caps.is_empty() {
            return Some((self.approval.as_ref()?, self.binding(action, tenant, salt)));
        }
        let requirement = self.approval_over_cap.as_ref()?;
        let mut parts = PartsHasher::new("over cap");
        parts.add(self.binding(action, tenant, salt).0);
        for cap in over_caps {
            parts.add(cap.as_str());
        }
        Some((requirement, parts.add(salt.conceal(requirement.spelling).0).finish()))
    }

    /// Returns the digest that an approval, a verdict on a possible repeat or a recording is bound to.
    /// It covers the action, every body field, the account and the deciding headers, so each of those
    /// is of no use to a request that differs in any.
    pub fn binding(&self, action: ActionId, tenant: Option<&Tenant>, salt: &Salt) -> Digest {
        let account = self.signature(tenant, salt).account;
        let mut parts = PartsHasher::new("approval");
        parts.add(action.0).add(self.whole_body_digest(salt).0).add(account.0);
        if let Some(approval) = &self.approval {
            parts.add(salt.conceal(approval.spelling).0);
        }
        for (name, value) in deciding_headers(&self.route, &self.headers) {
            parts.add(name).add(salt.conceal(Digest::of(value.as_bytes())).0);
        }
        parts.finish()
    }
}
