//! The headers that decide what a request does, and so count when two requests are compared.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::policy::keys::template::ValueSource;
use crate::policy::rules::rule::Route;
use crate::protocol::aws;

/// The headers that choose an operation, or name its source or its target. Two requests that differ
/// in one of these are never the same request, whatever the route says. They do not affect the key.
pub const OPERATION_HEADERS: [&str; 9] = [
    "x-amz-target",
    "soapaction",
    "x-amz-copy-source",
    "x-amz-copy-source-range",
    "x-amz-rename-source",
    "x-goog-copy-source",
    "x-ms-copy-source",
    "destination",
    "content-range",
];

/// Lists the request's headers that decide what it does, sorted by name. Approvers are shown them,
/// and an approval is bound to them. They are the [`OPERATION_HEADERS`], the route's
/// `match_headers`, an AWS call's own, and any that its `when` or `risk_when` tests.
pub fn deciding_headers<'h>(
    route: &Route,
    headers: &'h HeaderMap,
) -> Vec<(&'h HeaderName, &'h HeaderValue)> {
    let conditions = || {
        let raising = route.risk_rules.raised.iter().map(|(condition, _)| condition);
        raising.chain(route.rule.when.as_ref().map(|when| &when.condition))
    };
    let decides = |name: &HeaderName| {
        OPERATION_HEADERS.contains(&name.as_str())
            || (route.egress.is_aws(&route.rule) && aws::is_parameter_header(name))
            || route.match_headers.contains(name)
            || conditions()
                .any(|condition| condition.source() == Some(&ValueSource::Header(name.clone())))
    };
    let mut found: Vec<_> = headers.iter().filter(|(name, _)| decides(name)).collect();
    found.sort_by_key(|(name, _)| name.as_str());
    found
}
