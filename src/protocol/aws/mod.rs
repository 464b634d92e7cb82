//! Requests to AWS, which name their operation in `X-Amz-Target`, in a field called `Action`, or by
//! their method and path.
//!
//! This file names the operation. `scope` finds the service and the region, `rest` and `s3` know the
//! services that go by path, `chunks` reads S3's streamed uploads, and `errors` has the error shapes.

pub mod chunks;
pub mod errors;
mod rest;
mod s3;
pub mod scope;

use http::{HeaderMap, HeaderName, Method, header};

use super::body::document::{Document, FieldError, NOT_UTF8, sole};
use super::body::field::{FieldPath, folded};
use super::body::json::Json;
use super::host::Host;
use super::path::{RequestPath, form_pairs};
use crate::model::digest::Digest;
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;

/// The header in which a client gives the digest of its body, or says why it gives none.
pub const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const TARGET: &str = "x-amz-target";
const ACTION: &str = "Action";
const MAX_NAME_BYTES: usize = 128;
/// The parameters that an SDK fills with a new random UUID unless its caller does.
const TOKEN_FIELDS: [&str; 2] = ["ClientToken", "ClientRequestToken"];
/// The headers that differ each time an SDK sends the same request, or that hold a secret.
const INCIDENTAL_HEADERS: [&str; 9] = [
    "amz-sdk-invocation-id",
    "amz-sdk-request",
    "amz-sdk-retry",
    "x-amz-content-sha256",
    "x-amz-copy-source-server-side-encryption-customer-key",
    "x-amz-date",
    "x-amz-security-token",
    "x-amz-server-side-encryption-customer-key",
    "x-amz-user-agent",
];

/// One call of an AWS API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsCall {
    /// The service and the operation, as in `sqs:SendMessage`.
    pub name: String,
}

impl AwsCall {
    /// Whether the body is an object's content, and so has no fields whatever its type.
    pub fn is_upload(&self) -> bool {
        matches!(self.name.as_str(), "s3:PutObject" | "s3:UploadPart")
    }

    /// Whether the call can fail after its status, 200, has been sent.
    pub fn may_fail_late(&self) -> bool {
        let operation = self.name.strip_prefix("s3:");
        matches!(operation, Some("CopyObject" | "UploadPartCopy" | "CompleteMultipartUpload"))
    }
}

/// The parts of a request that can name its operation, apart from the body.
pub struct AwsRequest<'a> {
    pub method: &'a Method,
    pub host: &'a Host,
    pub path: &'a RequestPath,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
}

impl AwsRequest<'_> {
    /// Whether [`Self::call`] needs the body.
    pub fn needs_body(&self) -> bool {
        scope::service(self.host, self.headers).is_some_and(|service| self.is_rpc(&service))
    }

    /// Whether the operation is named in a header or a field. SQS's older clients post to the
    /// queue's own path. At any other path, a service may ignore such a name and go by the path.
    fn is_rpc(&self, service: &str) -> bool {
        let is_at_root = self.path.decoded_once().len() == 0 && !matches!(service, "s3" | "lambda");
        matches!(*self.method, Method::GET | Method::POST) && (is_at_root || service == "sqs")
    }

    /// Names the operation. Returns `None` for a request whose service or operation is not known,
    /// and refuses one that could be taken for either of two operations.
    pub fn call(&self, body: &[u8], limits: &Limits) -> Result<Option<AwsCall>, Refusal> {
        let Some(service) = scope::service(self.host, self.headers) else { return Ok(None) };
        let operation = if self.is_rpc(&service) {
            self.rpc_operation(body, limits)?
        } else if service == "s3" {
            s3::operation(self)?
        } else {
            rest::operation(&service, self.method, self.path).map(String::from)
        };
        let Some(operation) = operation else { return Ok(None) };
        let is_name = (1..=MAX_NAME_BYTES).contains(&operation.len())
            && operation.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_name {
            return Err(unclear("its name is not that of any operation"));
        }
        Ok(Some(AwsCall { name: format!("{service}:{operation}") }))
    }

    fn rpc_operation(&self, body: &[u8], limits: &Limits) -> Result<Option<String>, Refusal> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let is_action = |name: &str| folded(name.trim()) == folded(ACTION);
        // `DynamoDB_20120810.PutItem` names `PutItem`.
        let targets = self.headers.get_all(TARGET).iter();
        let mut names: Vec<_> = targets
            .map(|target| text(target.as_bytes().rsplit(|b| *b == b'.').next().unwrap_or_default()))
            .collect();
        let in_query = form_pairs(self.query);
        names.extend(in_query.filter(|(name, _)| is_action(&text(name))).map(|pair| text(&pair.1)));
        match Document::parse(self.headers, body, limits)? {
            // Some servers end a field at a semicolon, which an SDK always escapes.
            document
                if self.query.contains(';')
                    || (matches!(document, Document::Form(_)) && body.contains(&b';')) =>
            {
                return Err(unclear("its form has a bare semicolon"));
            }
            Document::Form(pairs) => {
                if pairs.iter().any(|pair| pair.0.strip_suffix(NOT_UTF8).is_some_and(is_action)) {
                    return Err(unclear("its Action is not UTF-8"));
                }
                names
                    .extend(pairs.into_iter().filter(|pair| is_action(&pair.0)).map(|pair| pair.1));
            }
            // Only a JSON service ignores `&Action=` inside a string. Any other reads a form.
            Document::Json(_) if body.is_empty() || errors::is_json_protocol(self.headers) => {}
            _ => return Err(unclear("its body is neither a form nor AWS's JSON")),
        }
        match sole(names.into_iter()) {
            Ok(name) => Ok(Some(name)),
            Err(FieldError::Missing) => Ok(None),
            Err(_) => Err(unclear("it names more than one")),
        }
    }
}

fn unclear(why: &str) -> Refusal {
    Refusal::bad_request(
        format!("the gateway cannot tell which AWS operation the request is: {why}"),
        "Nothing was sent. Send it as an AWS SDK does.",
    )
}

/// Returns a call's parameters, without a token that the SDK made up. An upload has no fields, and
/// is digested without the signatures between its chunks.
pub fn parameters(
    call: &AwsCall,
    headers: &HeaderMap,
    body: &[u8],
    limits: &Limits,
) -> Result<Document, Refusal> {
    if call.is_upload() {
        let content = chunks::is_chunked(headers).then(|| chunks::decode(body)).transpose();
        let content = content.map_err(|error| {
            Refusal::bad_request(error.to_string(), "Nothing was sent. Send it as an AWS SDK does.")
        })?;
        return Ok(Document::Opaque(Digest::of(content.as_deref().unwrap_or(body))));
    }
    let mut document = Document::parse(headers, body, limits)?;
    for name in TOKEN_FIELDS {
        let token = FieldPath::parse(name).ok().and_then(|field| document.scalar(&field).ok());
        // A Lambda function's payload is the caller's own, whatever its fields are called.
        if token.is_some_and(|token| is_random_uuid(token.as_str()))
            && !call.name.starts_with("lambda:Invoke")
        {
            match &mut document {
                Document::Form(pairs) => pairs.retain(|(own, _)| own != name),
                Document::Json(root) => drop::<Option<Json>>(root.remove(name)),
                Document::Xml(..) | Document::Opaque(_) => {}
            }
        }
    }
    Ok(document)
}

fn is_random_uuid(text: &str) -> bool {
    text.len() == uuid::fmt::Hyphenated::LENGTH
        && uuid::Uuid::try_parse(text).is_ok_and(|uuid| uuid.get_version_num() == 4)
}

/// Whether a query holds a signature, as that of a presigned URL does.
pub fn is_presigned(query: &str) -> bool {
    form_pairs(query).any(|(name, _)| name == b"X-Amz-Signature" || name == b"AWSAccessKeyId")
}

/// Whether a header differs between two sends of one request, or holds a secret.
pub fn is_incidental_header(name: &HeaderName) -> bool {
    INCIDENTAL_HEADERS.contains(&name.as_str())
}

/// Whether a header is one of an operation's parameters, as `x-amz-acl` is.
pub fn is_parameter_header(name: &HeaderName) -> bool {
    (name.as_str().starts_with("x-amz-") && !is_incidental_header(name))
        || [header::CONTENT_TYPE, header::IF_MATCH, header::IF_NONE_MATCH].contains(name)
}
