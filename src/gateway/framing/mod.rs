//! Decides whether a request's head is well formed, and where its body ends.
//!
//! If the gateway and an upstream disagreed on where a body ends, a second request could hide inside
//! the first and escape the rules. So any head with ambiguous framing is refused. The functions here
//! are pure, and `head_check` applies them to a connection.

pub mod hangup;
pub mod head_check;
mod http2;
mod target;

use http::{Request, Uri, Version, header};
use hyper::body::Body;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::model::refusal::{Code, Refusal};
use crate::model::text::WireName;

/// The first byte of a TLS connection.
pub const TLS_HANDSHAKE: u8 = 0x16;
/// This equals hyper's own limit, so that a head with more headers is refused here and not by hyper.
const MAX_HEADERS: usize = 100;
const MAX_METHOD_BYTES: usize = 32;
const MAX_HEADER_NAME_BYTES: usize = 1024;
/// The method of the request that stands in for a malformed one. A client gains nothing by sending
/// this method itself: it only gets a refusal.
const STAND_IN_METHOD: &str = "CONTINUUM-MALFORMED";

/// How the end of the bytes that follow an HTTP/1.1 head is found.
enum Framing {
    /// A body of this many bytes follows.
    Length(u64),
    Chunked,
    /// The head is a CONNECT, so the rest of the connection belongs to its tunnel.
    Tunnel,
}

/// What is wrong with a malformed request. [`Defect::refusal`] describes each case.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Defect {
    Syntax,
    Tls,
    Version,
    Target,
    HeadTooLarge,
    MalformedLength,
    SeveralLengths,
    LengthAndEncoding,
    Encoding,
    ConnectWithBody,
}

impl Defect {
    /// Returns a well-formed request that names this defect, for hyper to read in place of the
    /// malformed request.
    fn stand_in(self) -> String {
        format!("{STAND_IN_METHOD} /{self} HTTP/1.1\r\nConnection: close\r\n\r\n")
    }

    /// Returns the defect of a request that hyper has parsed. In HTTP/1.1 only a stand-in has a
    /// defect. An HTTP/2 request has not been checked before, and is checked here.
    pub fn of(request: &Request<impl Body>) -> Option<Self> {
        if request.version() == Version::HTTP_2 {
            return check_http2(request).err();
        }
        let name = request.uri().path().trim_start_matches('/');
        (request.method() == STAND_IN_METHOD)
            .then(|| Self::from_wire_name(name).unwrap_or(Self::Syntax))
    }

    pub fn refusal(self) -> Refusal {
        const ONE_LENGTH: &str =
            "Send either one Content-Length, in digits, or Transfer-Encoding: chunked.";
        let (reason, advice) = match self {
            Self::Syntax => {
                ("the request is not valid HTTP", "Check its request line and headers.")
            }
            Self::Tls => (
                "the client spoke TLS to the proxy's own port",
                "Start the proxy's URL with http://, for HTTPS traffic too.",
            ),
            Self::Version => (
                "the request line does not end in HTTP/1.1 or HTTP/1.0",
                "Use HTTP/1.1, and escape any space in the URL.",
            ),
            Self::Target => ("the request target is not a valid URL", "Percent-encode it."),
            Self::MalformedLength => ("the request has a malformed Content-Length", ONE_LENGTH),
            Self::SeveralLengths => ("the request has multiple Content-Length headers", ONE_LENGTH),
            Self::LengthAndEncoding => {
                ("the request has both Content-Length and Transfer-Encoding", ONE_LENGTH)
            }
            Self::Encoding => ("this transfer encoding is not supported", ONE_LENGTH),
            Self::ConnectWithBody => {
                ("a CONNECT request cannot have a body", "Send it without one.")
            }
            Self::HeadTooLarge => {
                let advice =
                    format!("Send at most {MAX_HEADERS} headers, within limits.header_size.");
                return Refusal::new(
                    Code::TooLarge,
                    "the request's headers are too many or too large",
                    advice,
                );
            }
        };
        Refusal::bad_request(reason, advice)
    }
}

/// Applies the checks of HTTP/1.1 to an HTTP/2 request. HTTP/2 frames its bodies itself, but the
/// request may go on to an HTTP/1.1 upstream, which would believe its `Content-Length`.
fn check_http2(request: &Request<impl Body>) -> Result<(), Defect> {
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    if target.as_bytes().starts_with(&[http2::STAND_IN]) {
        return Err(Defect::Target);
    }
    let headers = request.headers();
    let mut lengths = headers.get_all(header::CONTENT_LENGTH).iter();
    if let Some(digits) = lengths.next() {
        if lengths.next().is_some() {
            return Err(Defect::SeveralLengths);
        }
        let length = parse_content_length(digits.as_bytes()).ok_or(Defect::MalformedLength)?;
        if length > 0 && request.body().is_end_stream() {
            return Err(Defect::MalformedLength);
        }
    }
    // HTTP/2 may send each cookie as a header of its own, so cookies do not count.
    if headers.len() > MAX_HEADERS + headers.get_all(header::COOKIE).iter().count() {
        return Err(Defect::HeadTooLarge);
    }
    if request.method().as_str().len() > MAX_METHOD_BYTES {
        return Err(Defect::Syntax);
    }
    Ok(())
}

/// Checks the HTTP/1.1 head at the start of `bytes`. Returns its length and the framing of its
/// body, or `None` if the head is not complete yet.
fn parse_head(bytes: &[u8]) -> Result<Option<(usize, Framing)>, Defect> {
    if bytes.first() == Some(&TLS_HANDSHAKE) {
        return Err(Defect::Tls);
    }
    let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let length = match request.parse_with_uninit_headers(bytes, &mut headers) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Defect::HeadTooLarge),
        Err(httparse::Error::Version) => return Err(Defect::Version),
        Err(_) => return Err(Defect::Syntax),
    };
    let method =
        request.method.filter(|method| method.len() <= MAX_METHOD_BYTES).ok_or(Defect::Syntax)?;
    request.path.and_then(|target| Uri::try_from(target).ok()).ok_or(Defect::Target)?;
    if request.headers.iter().any(|header| header.name.len() > MAX_HEADER_NAME_BYTES) {
        return Err(Defect::HeadTooLarge);
    }

    let framing = body_framing(&request)?;
    match (method, framing) {
        ("CONNECT", Framing::Length(0)) => Ok(Some((length, Framing::Tunnel))),
        ("CONNECT", _) => Err(Defect::ConnectWithBody),
        (_, framing) => Ok(Some((length, framing))),
    }
}

/// Reads the body's framing from the headers. At most one header may state it, and the only transfer
/// coding that is accepted is `chunked`, in HTTP/1.1.
fn body_framing(request: &httparse::Request) -> Result<Framing, Defect> {
    let values_of = |name: &'static str| {
        let named =
            request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value)
    };
    let mut lengths = values_of("content-length");
    let mut codings = values_of("transfer-encoding");
    match (lengths.next(), codings.next()) {
        (None, None) => Ok(Framing::Length(0)),
        (Some(_), Some(_)) => Err(Defect::LengthAndEncoding),
        (Some(digits), None) => {
            if lengths.next().is_some() {
                return Err(Defect::SeveralLengths);
            }
            parse_content_length(digits).map(Framing::Length).ok_or(Defect::MalformedLength)
        }
        (None, Some(coding)) => {
            let is_only_chunked =
                coding.eq_ignore_ascii_case(b"chunked") && codings.next().is_none();
            let is_http11 = request.version == Some(1);
            if is_only_chunked && is_http11 { Ok(Framing::Chunked) } else { Err(Defect::Encoding) }
        }
    }
}

/// Parses a `Content-Length`, which must be only digits and must fit in an `i64`.
fn parse_content_length(digits: &[u8]) -> Option<u64> {
    let digits =
        str::from_utf8(digits).ok().filter(|text| text.bytes().all(|b| b.is_ascii_digit()))?;
    digits.parse::<i64>().ok()?.try_into().ok()
}

/// Returns the length of the trailers that end a chunked body, including the blank line, or `None`
/// if they are not complete yet.
fn trailers_length(bytes: &[u8]) -> Result<Option<usize>, httparse::Error> {
    Ok(match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; MAX_HEADERS])? {
        httparse::Status::Complete((length, _)) => Some(length),
        httparse::Status::Partial => None,
    })
}
