//! Turns a failure to send into a refusal.

use http::Response;
use http::header::{self, HeaderValue};

use crate::ledger::refusals::evidence;
use crate::model::action::Cause;
use crate::model::refusal::{Code, Refusal};
use crate::policy::access::address::ForbiddenAddress;
use crate::protocol::host::WebOrigin;
use crate::upstream::{Body, SendError, Unreachable};

pub fn close_connection_after(response: &mut Response<Body>) {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
}

/// Returns the refusal for a state that should be impossible, such as a task that panicked.
pub fn internal_error() -> Refusal {
    Refusal::new(
        Code::UpstreamFailed,
        "the gateway failed while handling the request",
        "Sending it again is harmless: the ledger decides.",
    )
}

/// Returns the refusal for a request of which no byte reached `origin`.
pub fn unreachable(origin: &WebOrigin, why: &Unreachable) -> Refusal {
    let (code, advice) = match why {
        Unreachable::Barred(ForbiddenAddress::NotPublic) => {
            (Code::AddressDenied, "If that is intended, it needs a rule with allow_private = true.")
        }
        Unreachable::Barred(_) => (Code::AddressDenied, "The gateway does not connect there."),
        Unreachable::TooMany(_) => return Refusal::overloaded(why, "upstream_connections"),
        Unreachable::Parent(_) => (
            Code::UpstreamUnreachable,
            "Check the URL and credentials of upstream_proxy and that it allows CONNECT to this port, or add the host to its `except`.",
        ),
        Unreachable::Unsigned(_) => (
            Code::RequestDenied,
            "Send it with an AWS SDK, or give the rule's aws_sigv4 a `service` and a `region`.",
        ),
        Unreachable::Tls(_) => (
            Code::UpstreamUnreachable,
            "If the upstream has a private CA, add it to upstream_ca; if it wants a certificate, give the rule a client_cert; if it speaks plain HTTP, start the rule's host with http://.",
        ),
        _ => (Code::UpstreamUnreachable, "Trying again is safe."),
    };
    Refusal::new(
        code,
        format!("{origin} was not reached: {why}"),
        format!("Nothing was sent. {advice}"),
    )
}

/// Returns the refusal for an allowed request that got no response.
pub fn allowed_send_failed(origin: &WebOrigin, error: &SendError) -> Refusal {
    send_failed(origin, error, "No route guards it, so the gateway would not stop a repeat.")
}

/// Returns the refusal for a request that got no response. `advice_if_sent` is used when the
/// upstream may have received the request.
pub fn send_failed(origin: &WebOrigin, error: &SendError, advice_if_sent: &str) -> Refusal {
    match error {
        SendError::NotSent(why) => unreachable(origin, why),
        SendError::MaybeSent(cause) => {
            let reason = format!(
                "{origin} may have received the request, but {}",
                evidence(Some(*cause), None)
            );
            let refusal = Refusal::new(Code::UpstreamFailed, reason, advice_if_sent);
            if *cause == Cause::Timeout { refusal.timed_out() } else { refusal }
        }
    }
}
