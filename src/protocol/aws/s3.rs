//! Names S3's operations. One is told from another by the method, by whether the path has a key,
//! and by a *subresource* in the query, such as `?acl`.

use heck::ToUpperCamelCase;

use super::scope::ServiceHost;
use super::{AwsRequest, unclear};
use crate::model::refusal::Refusal;
use crate::protocol::path::{PathReading, form_pairs};

/// The query parameters that choose no operation. Any other must be a known subresource: a server
/// may ignore a name, or may have given it a meaning since.
const PLAIN_PARAMETERS: [&str; 20] = [
    "AWSAccessKeyId",
    "Expires",
    "Signature",
    "bucket-region",
    "continuation-token",
    "delimiter",
    "encoding-type",
    "fetch-owner",
    "id",
    "key-marker",
    "marker",
    "part-number-marker",
    "partNumber",
    "prefix",
    "select-type",
    "start-after",
    "upload-id-marker",
    "version-id-marker",
    "versionId",
    "",
];
const PLAIN_PREFIXES: [&str; 4] = ["max-", "response-", "X-Amz-", "x-"];

/// What a request's host and path name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Account,
    Bucket,
    Object,
}

pub fn operation(request: &AwsRequest<'_>) -> Result<Option<String>, Refusal> {
    use Target::{Account, Bucket, Object};
    let target = target(request)?;
    let subresource = subresource(request.query)?;
    let is_copy = request.headers.contains_key("x-amz-copy-source");
    let name = match (request.method.as_str(), target, subresource.as_deref()) {
        ("GET", Account, None) => "ListBuckets",
        ("GET", Bucket, None) => "ListObjects",
        ("GET", Bucket, Some("list-type")) => "ListObjectsV2",
        ("GET", Bucket, Some("versions")) => "ListObjectVersions",
        ("GET", Bucket, Some("uploads")) => "ListMultipartUploads",
        ("GET", Bucket, Some("session")) => "CreateSession",
        ("GET", Object, Some("uploadId")) => "ListParts",
        ("PUT", Bucket, None) => "CreateBucket",
        ("PUT", Object, None) if is_copy => "CopyObject",
        ("PUT", Object, Some("uploadId")) if is_copy => "UploadPartCopy",
        ("PUT", Object, Some("uploadId")) => "UploadPart",
        ("PUT", Object, Some("renameObject")) => "RenameObject",
        ("POST", Bucket, None) => "PostObject",
        ("POST", Bucket, Some("delete")) => "DeleteObjects",
        ("POST", Object, Some("uploads")) => "CreateMultipartUpload",
        ("POST", Object, Some("uploadId")) => "CompleteMultipartUpload",
        ("POST", Object, Some("restore")) => "RestoreObject",
        ("POST", Object, Some("select")) => "SelectObjectContent",
        ("DELETE", Object, Some("uploadId")) => "AbortMultipartUpload",
        (method, _, Some(name)) if !methods_on(target, name).contains(&method) => {
            return Err(unclear("its query has a parameter that is not known for this method"));
        }
        // The rest are named alike: `PUT /bucket?acl` is `PutBucketAcl`.
        (method @ ("GET" | "HEAD" | "PUT" | "DELETE"), Bucket | Object, subresource) => {
            let noun = if target == Bucket { "bucket" } else { "object" };
            let words = format!("{method} {noun} {}", subresource.unwrap_or_default());
            return Ok(Some(words.to_upper_camel_case()));
        }
        _ => return Ok(None),
    };
    Ok(Some(name.into()))
}

/// Returns the methods with which one of the less common subresources is an operation.
fn methods_on(target: Target, subresource: &str) -> &'static [&'static str] {
    use Target::{Bucket, Object};
    match (target, subresource) {
        (Bucket | Object, "tagging")
        | (Bucket, "analytics" | "cors" | "encryption" | "intelligent-tiering" | "inventory")
        | (Bucket, "lifecycle" | "metrics" | "ownershipControls" | "policy")
        | (Bucket, "publicAccessBlock" | "replication" | "website") => &["GET", "PUT", "DELETE"],
        (Bucket | Object, "acl")
        | (Bucket, "abac" | "accelerate" | "logging" | "notification" | "object-lock")
        | (Bucket, "requestPayment" | "versioning")
        | (Object, "legal-hold" | "retention") => &["GET", "PUT"],
        (Bucket, "location" | "metadataConfiguration" | "metadataTable" | "policyStatus")
        | (Object, "attributes" | "torrent") => &["GET"],
        _ => &[],
    }
}

/// A server that tidies its paths would read `/bucket/key/..` as the bucket, so the request is
/// refused unless every reading has the same target.
fn target(request: &AwsRequest<'_>) -> Result<Target, Refusal> {
    let in_host = usize::from(ServiceHost::of(request.host).is_some_and(|host| host.names_bucket));
    let [raw, decoded, normalised] =
        PathReading::ALL.map(|reading| match in_host + request.path.segments(reading).len() {
            0 => Target::Account,
            1 => Target::Bucket,
            _ => Target::Object,
        });
    if raw != decoded || raw != normalised {
        return Err(unclear("its path could name a bucket or an object"));
    }
    Ok(raw)
}

fn subresource(query: &str) -> Result<Option<String>, Refusal> {
    let names = form_pairs(query).map(|(name, _)| String::from_utf8_lossy(&name).into_owned());
    let mut found = names.filter(|name| {
        !PLAIN_PARAMETERS.contains(&name.as_str())
            && !PLAIN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    });
    match (found.next(), found.next()) {
        (name, None) => Ok(name),
        _ => Err(unclear("its query does not name one subresource")),
    }
}
