//! The headers that decide what a request does, and so count when two requests are compared.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::policy::keys::template::Source;
use crate::policy::rules::rule::Route;

/// Headers that choose the operation, or name its source or its target. Two requests that differ in
/// one of these are never the same, whatever the route says. They are no part of a key.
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

/// Lists the request's headers that decide what it does, which an approval must cover.
pub fn deciding_headers<'h>(
    route: &Route,
    headers: &'h HeaderMap,
) -> Vec<(&'h HeaderName, &'h HeaderValue)> {
    let conditions = || {
        let raising = route.stakes.raised.iter().map(|(condition, _)| condition);
        raising.chain(route.rule.when.as_ref().map(|when| &when.condition))
    };
    let decides = |name: &HeaderName| {
        OPERATION_HEADERS.contains(&name.as_str())
            || route.match_headers.contains(name)
            || conditions()
                .any(|condition| condition.source() == Some(&Source::Header(name.clone())))
    };
    let mut found = Vec::from_iter(headers.iter().filter(|(name, _)| decides(name)));
    found.sort_by_key(|(name, _)| name.as_str());
    found
}
