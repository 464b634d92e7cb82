//! The gateway's own answers to requests that it could not send, or was not to send.

use http::header::{self, HeaderValue};
use http::{Method, Response, StatusCode};

use crate::ledger::refusals::evidence;
use crate::model::action::Cause;
use crate::model::refusal::{Code, Refusal};
use crate::policy::access::address::ForbiddenAddress;
use crate::protocol::host::WebOrigin;
use crate::upstream::{Body, SendError, TlsCause, Unreachable, full_body};

pub fn close_connection_after(response: &mut Response<Body>) {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
}

/// Answers a request whose `Max-Forwards` ends here. A TRACE is not echoed, as it may hold credentials.
pub fn as_last_hop(method: &Method) -> Response<Body> {
    let mut response = Response::new(full_body(""));
    if method == Method::TRACE {
        *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
    }
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("CONNECT, OPTIONS"));
    response
}

/// Returns the refusal for a state that should be impossible, such as a task that panicked.
pub fn internal_error() -> Refusal {
    Refusal::new(
        Code::UpstreamFailed,
        "the gateway failed while handling the request",
        "Sending it again is harmless: the ledger decides.",
    )
}

/// Returns the refusal for a request that `origin` has certainly not acted on.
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
        Unreachable::Tls(failure) => (Code::UpstreamUnreachable, tls_advice(failure.cause)),
        _ => (Code::UpstreamUnreachable, "Trying again is safe."),
    };
    Refusal::new(
        code,
        format!("{origin} was not reached: {why}"),
        format!("Nothing was sent. {advice}"),
    )
}

fn tls_advice(cause: TlsCause) -> &'static str {
    match cause {
        TlsCause::UnknownIssuer => {
            "If the upstream has a private CA, add it to upstream_ca, or add its certificate if that is self-signed."
        }
        TlsCause::WrongName => {
            "Use a name that its certificate is for; connect_to can lead that name to this address."
        }
        TlsCause::Dates => "Have its certificate renewed, or correct this machine's clock.",
        TlsCause::UnreadableCertificate => {
            "Have its certificate issued again, as X.509 v3 for a server with a subjectAltName and SHA-256, or reach it by a rule with tunnel = true."
        }
        TlsCause::ClientCertificate => {
            "It wants a certificate that it trusts from its clients: give the rule such a client_cert."
        }
        TlsCause::NothingInCommon => {
            "It has no TLS version or cipher in common with the gateway, which needs TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20. Turn one on there, or reach it by a rule with tunnel = true."
        }
        TlsCause::NotTls => "If it speaks plain HTTP, start the rule's host with http://.",
        TlsCause::Other => {
            "Trying again is safe. If it always fails, it may speak plain HTTP (start the rule's host with http://), want a client_cert, or have only old ciphers."
        }
    }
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
