//! Whether a request head is well formed, and where its body ends.

use http::{Request, Uri, Version, header};
use hyper::body::Body;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::model::refusal::{Code, Refusal};
use crate::model::text::WireName;

/// The first byte of a TLS connection.
pub const TLS_HANDSHAKE: u8 = 0x16;
/// hyper's own limit, which the screen must reach first.
const MAX_HEADERS: usize = 100;
const MAX_METHOD_BYTES: usize = 32;
const MAX_HEADER_NAME_BYTES: usize = 1024;
/// A client that sends this method itself gets a refusal, and nothing more.
const STAND_IN_METHOD: &str = "CONTINUUM-MALFORMED";

pub enum Framing {
    Length(u64),
    Chunked,
    Tunnel,
}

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
    pub fn stand_in(self) -> String {
        format!("{STAND_IN_METHOD} /{self} HTTP/1.1\r\nConnection: close\r\n\r\n")
    }

    /// The defect that `request` stands in for, or, in HTTP/2, one that it has.
    pub fn behind(request: &Request<impl Body>) -> Option<Self> {
        if request.version() == Version::HTTP_2 {
            return in_http2(request);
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

/// HTTP/2 frames its own bodies, but an HTTP/1.1 upstream would believe the `Content-Length`.
fn in_http2(request: &Request<impl Body>) -> Option<Defect> {
    let mut lengths = request.headers().get_all(header::CONTENT_LENGTH).iter();
    match (lengths.next().map(|digits| content_length(digits.as_bytes())), lengths.next()) {
        (_, Some(_)) => Some(Defect::SeveralLengths),
        (Some(None), _) => Some(Defect::MalformedLength),
        (Some(Some(1..)), _) if request.body().is_end_stream() => Some(Defect::MalformedLength),
        _ if request.headers().len()
            > MAX_HEADERS + request.headers().get_all(header::COOKIE).iter().count() =>
        {
            Some(Defect::HeadTooLarge)
        }
        _ => (request.method().as_str().len() > MAX_METHOD_BYTES).then_some(Defect::Syntax),
    }
}

/// The head's length and its body's framing; `None` if the head is not all there yet.
pub fn head(bytes: &[u8]) -> Result<Option<(usize, Framing)>, Defect> {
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

    let first_two = |name: &str| {
        let mut values = request
            .headers
            .iter()
            .filter(|header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value);
        (values.next(), values.next())
    };
    let framing = match (first_two("content-length"), first_two("transfer-encoding")) {
        ((Some(_), _), (Some(_), _)) => return Err(Defect::LengthAndEncoding),
        ((_, Some(_)), _) => return Err(Defect::SeveralLengths),
        ((Some(digits), _), _) => {
            Framing::Length(content_length(digits).ok_or(Defect::MalformedLength)?)
        }
        (_, (None, _)) => Framing::Length(0),
        (_, (Some(coding), None))
            if coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) =>
        {
            Framing::Chunked
        }
        _ => return Err(Defect::Encoding),
    };
    match (method, framing) {
        ("CONNECT", Framing::Length(0)) => Ok(Some((length, Framing::Tunnel))),
        ("CONNECT", _) => Err(Defect::ConnectWithBody),
        (_, framing) => Ok(Some((length, framing))),
    }
}

fn content_length(digits: &[u8]) -> Option<u64> {
    let digits =
        str::from_utf8(digits).ok().filter(|text| text.bytes().all(|b| b.is_ascii_digit()))?;
    digits.parse::<i64>().ok()?.try_into().ok()
}

/// The length of the trailers that end a chunked body, blank line included.
pub fn trailers(bytes: &[u8]) -> Result<Option<usize>, httparse::Error> {
    Ok(match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; MAX_HEADERS])? {
        httparse::Status::Complete((length, _)) => Some(length),
        httparse::Status::Partial => None,
    })
}
