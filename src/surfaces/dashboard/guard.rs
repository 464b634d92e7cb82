//! What keeps other sites from using the dashboard through an operator's browser.

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, header};

use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::protocol::host::Host;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // With none at all, a browser would also send no Origin with a form.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn harden(headers: &mut HeaderMap) {
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// Gives whether the browser came by HTTPS. A name that is not ours may be another site's, pointed here.
pub fn check(head: &Parts, policy: &Policy) -> Result<bool, Refusal> {
    let denied = |reason: &str, advice: &str| Refusal::new(Code::RequestDenied, reason, advice);
    let text = |name| head.headers.get(name).map(|it: &HeaderValue| it.to_str().unwrap_or("?"));
    let (authority, public) = (text(header::HOST).unwrap_or_default(), policy.dashboard_base());
    let host = Host::parse_authority(authority).map(|(host, _)| host);
    let is_public = host.is_some() && host == public.and_then(|url| Host::parse(url.host_str()?));
    if !is_public
        && !host.is_some_and(|host| matches!(host, Host::Ip(_)) || host.is_named("localhost"))
    {
        return Err(denied(
            "The dashboard does not go by this name",
            "Use its address, or set dashboard_url in the config.",
        ));
    }
    let public_origin = public.map(|url| url.origin().ascii_serialization());
    let is_ours = |origin: &str| {
        origin.strip_prefix("http://") == Some(authority)
            || Some(origin) == public_origin.as_deref()
    };
    match head.method {
        Method::GET | Method::HEAD => {}
        Method::POST if text(header::ORIGIN).is_none_or(is_ours) => {}
        Method::POST => {
            return Err(denied("The form came from another site", "Nothing was changed."));
        }
        _ => return Err(Refusal::bad_request("The dashboard takes GET and POST.", "")),
    }
    let origin = text(header::ORIGIN).or(public_origin.as_deref().filter(|_| is_public));
    Ok(origin.is_some_and(|origin| origin.starts_with("https://")))
}
