//! AWS's errors. Each of its protocols has a shape of its own, and an SDK reads only that one.

use http::HeaderMap;
use quick_xml::escape::escape;

use super::scope::ClientScope;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::FieldPath;
use crate::protocol::headers::media_type;

/// The header in which a JSON service may give an error's code.
pub const TYPE_HEADER: &str = "x-amzn-errortype";
/// Where the JSON, query, EC2 and S3 protocols put an error's code.
const CODE_FIELDS: [&str; 4] =
    ["__type", "ErrorResponse.Error.Code", "Response.Errors.Error.Code", "Error.Code"];

/// The codes with which a service says that it did nothing and is to be asked again: it is
/// throttling the caller, or it did not accept the signature. Most come with status 400.
const RETRY_CODES: [&str; 24] = [
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "KMSThrottling",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "Throttled",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
/// The codes that come with status 400 although the call may have been performed.
const DOUBTFUL_CODES: [&str; 3] =
    ["IdempotentParameterMismatch", "RequestTimeoutException", "TransactionInProgressException"];

/// What an error's code says beyond its HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    NotPerformed,
    MayBePerformed,
    Other,
}

/// Classifies the error in a response, if it has one. S3 can report one under status 200.
pub fn kind_of_error(headers: &HeaderMap, body: Option<&Document>) -> Option<ErrorKind> {
    let in_header =
        headers.get(TYPE_HEADER).and_then(|value| value.to_str().ok()).map(String::from);
    let in_body =
        |name: &&str| Some(body?.scalar(&FieldPath::parse(name).ok()?).ok()?.as_str().into());
    let written = in_header.or_else(|| CODE_FIELDS.iter().find_map(in_body))?;
    // A code may be written as `com.amazonaws.sqs#RequestThrottled:http://internal`.
    let code = written.split(':').next()?.rsplit('#').next()?;
    Some(match code {
        _ if RETRY_CODES.contains(&code) => ErrorKind::NotPerformed,
        _ if DOUBTFUL_CODES.contains(&code) => ErrorKind::MayBePerformed,
        _ => ErrorKind::Other,
    })
}

pub fn is_json_protocol(headers: &HeaderMap) -> bool {
    media_type(headers).starts_with("application/x-amz-json")
}

/// The shape in which a request's SDK expects an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorShape {
    Json,
    Query,
    Ec2,
    S3,
}

impl ErrorShape {
    /// Returns `None` unless the request is signed as an AWS SDK signs.
    pub fn for_request(headers: &HeaderMap) -> Option<Self> {
        Some(match ClientScope::of(headers)?.service {
            "s3" | "s3express" => Self::S3,
            "ec2" => Self::Ec2,
            "cloudfront" | "route53" => Self::Query,
            _ if media_type(headers) == "application/x-www-form-urlencoded" => Self::Query,
            _ => Self::Json,
        })
    }

    /// Writes an error in XML. Returns `None` for the JSON shape.
    pub fn to_xml(self, code: &str, message: &str) -> Option<String> {
        let message = message.replace(['\u{fffe}', '\u{ffff}'], "?");
        let error =
            format!("<Error><Code>{code}</Code><Message>{}</Message></Error>", escape(message));
        Some(match self {
            Self::Json => return None,
            Self::Query => format!("<ErrorResponse>{error}</ErrorResponse>"),
            Self::Ec2 => format!("<Response><Errors>{error}</Errors></Response>"),
            Self::S3 => error,
        })
    }
}
