//! Signs a request with AWS Signature Version 4, in place of the signature that the agent made with
//! its dummy keys. This happens just before the request is sent, since a signature is valid only
//! for minutes and a request may have been held for longer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4;
use aws_smithy_runtime_api::client::identity::Identity;
use aws_smithy_runtime_api::http::Headers;
use bytes::{Bytes, BytesMut};
use http::request::Parts;
use http::{HeaderName, Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as HttpBody, Frame, SizeHint};

use super::body::{Body, full_body};
use crate::policy::rules::credentials::{AwsSigning, ScopeError, SigningScope};
use crate::policy::rules::secret::Secret;
use crate::protocol::aws::chunks::{self, ChunkError};
use crate::protocol::aws::{self, PAYLOAD_HASH};
use crate::protocol::host::Host;

/// A signed chunk is held in memory to be digested. The SDKs' chunks are of 64 to 128 KiB.
const MAX_SIGNED_CHUNK_BYTES: usize = 1024 * 1024;
const MAX_TRAILER_BYTES: usize = 16 * 1024;
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature";

type BodyError = <Body as HttpBody>::Error;

/// Why a request was not signed. No message holds a key.
#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error("the rule's keys have no value here")]
    NoKeys,
    #[error("its body could not be read whole")]
    Body,
    #[error("its URL or one of its headers is not plain text")]
    Unsignable,
}

/// The keys, scope and time of one request's signatures.
struct Signer {
    identity: Identity,
    scope: SigningScope,
    time: SystemTime,
}

/// Signs a request that is ready to be sent to `host`. Unless the client has given the digest of
/// the body, the body is read for that, and may be `max_body_bytes` long.
pub async fn sign(
    signing: &AwsSigning,
    host: &Host,
    request: Request<Body>,
    max_body_bytes: usize,
) -> Result<Request<Body>, SigningError> {
    let (mut head, mut body) = request.into_parts();
    // A presigned URL carries an authority of its own, and AWS refuses a request that has two.
    if aws::is_presigned(head.uri.query().unwrap_or_default()) {
        return Ok(Request::from_parts(head, body));
    }
    let signer = Signer::new(signing, signing.scope(host, &head.headers)?, SystemTime::now())?;
    let mut content = Bytes::new();
    if !head.headers.contains_key(PAYLOAD_HASH) {
        let limited: Body = Limited::new(body, max_body_bytes).boxed();
        content = limited.collect().await.map_err(|_| SigningError::Body)?.to_bytes();
        body = full_body(content.clone());
    }
    let signature = signer.sign_head(&mut head, &content).ok_or(SigningError::Unsignable)?;
    if chunks::is_signed(&head.headers) {
        body = SignedChunks::new(body, signer, signature).boxed();
    }
    Ok(Request::from_parts(head, body))
}

impl Signer {
    fn new(
        signing: &AwsSigning,
        scope: SigningScope,
        time: SystemTime,
    ) -> Result<Self, SigningError> {
        let text = |secret: &Secret| Some(secret.value()?.to_str().ok()?.to_owned());
        let credentials = Credentials::new(
            text(&signing.access_key_id).ok_or(SigningError::NoKeys)?,
            text(&signing.secret_access_key).ok_or(SigningError::NoKeys)?,
            signing.session_token.as_ref().and_then(text),
            None,
            "continuum",
        );
        Ok(Self { identity: credentials.into(), scope, time })
    }

    fn parameters<S: Default>(&self, settings: S) -> Option<v4::SigningParams<'_, S>> {
        let builder = v4::SigningParams::builder().identity(&self.identity).time(self.time);
        builder.region(&self.scope.region).name(&self.scope.service).settings(settings).build().ok()
    }

    /// Replaces the client's signature, date and token with the gateway's. Returns the signature.
    fn sign_head(&self, head: &mut Parts, content: &[u8]) -> Option<String> {
        let mut settings = SigningSettings::default();
        if self.scope.service.starts_with("s3") {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        for name in ["authorization", "x-amz-date", "x-amz-security-token"] {
            head.headers.remove(name);
        }
        let body = match head.headers.get(PAYLOAD_HASH) {
            Some(given) => SignableBody::Precomputed(given.to_str().ok()?.into()),
            None => SignableBody::Bytes(content),
        };
        let signed = head.headers.iter().filter(|(name, _)| is_signed_header(name));
        let signed = signed
            .map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
        let signed: Vec<_> = signed.collect::<Option<_>>()?;
        let url = format!("https://{}{}", head.headers.get(header::HOST)?.to_str().ok()?, head.uri);
        let request =
            SignableRequest::new(head.method.as_str(), url, signed.into_iter(), body).ok()?;
        let output =
            aws_sigv4::http_request::sign(request, &self.parameters(settings)?.into()).ok()?;
        let (instructions, signature) = output.into_parts();
        for (name, value) in instructions.headers() {
            head.headers.insert(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
        }
        Some(signature)
    }
}

/// AWS wants its own headers signed. Others may be changed on the way, so they are left out.
fn is_signed_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("x-amz-")
        || matches!(name, "host" | "content-type" | "content-md5" | "content-encoding")
}

/// A streamed upload in which each chunk's signature is made anew, from the one before it. The
/// signatures keep their length, and so the request keeps its `Content-Length`.
struct SignedChunks {
    body: Body,
    /// What has arrived and has not been sent on.
    buffer: BytesMut,
    signer: Signer,
    last_signature: String,
    /// Whether the last chunk has been sent, and only the trailers remain.
    is_past_chunks: bool,
    has_ended: bool,
}

impl SignedChunks {
    fn new(body: Body, signer: Signer, last_signature: String) -> Self {
        Self {
            body,
            buffer: BytesMut::new(),
            signer,
            last_signature,
            is_past_chunks: false,
            has_ended: false,
        }
    }

    fn next_chunk(&mut self) -> Result<Option<Bytes>, BodyError> {
        if self.is_past_chunks {
            let is_short = self.buffer.len() <= MAX_TRAILER_BYTES;
            return if is_short { Ok(None) } else { Err(ChunkError::Malformed.into()) };
        }
        let Some(chunk) = chunks::take(&mut self.buffer, MAX_SIGNED_CHUNK_BYTES)? else {
            return Ok(None);
        };
        let parameters = self.signer.parameters(()).ok_or(SigningError::Unsignable)?;
        let signed = v4::sign_chunk(&chunk.data, &self.last_signature, &parameters)?;
        self.last_signature = signed.into_parts().1;
        self.is_past_chunks = chunk.data.is_empty();
        let extension = format!(";chunk-signature={}\r\n", self.last_signature);
        let end: &[u8] = if self.is_past_chunks { b"" } else { b"\r\n" };
        Ok(Some([&chunk.size, extension.as_bytes(), &chunk.data, end].concat().into()))
    }

    fn trailers(&self) -> Result<Bytes, BodyError> {
        let text = str::from_utf8(&self.buffer).ok().filter(|_| self.is_past_chunks);
        let text = text.ok_or(ChunkError::Malformed)?;
        let mut trailers = Headers::new();
        let mut old_signature = None;
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            if name.eq_ignore_ascii_case(TRAILER_SIGNATURE) {
                old_signature = Some(value.trim()).filter(|signature| !signature.is_empty());
            } else {
                trailers.try_append(name.to_ascii_lowercase(), value.trim().to_owned())?;
            }
        }
        let Some(old_signature) = old_signature else { return Ok(text.to_owned().into()) };
        let parameters = self.signer.parameters(()).ok_or(SigningError::Unsignable)?;
        let signed = v4::sign_trailer(&trailers, &self.last_signature, &parameters)?;
        Ok(text.replacen(old_signature, signed.signature(), 1).into())
    }
}

impl HttpBody for SignedChunks {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        while !self.has_ended {
            if let Some(chunk) = self.next_chunk()? {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
                self.has_ended = true;
                return Poll::Ready(Some(self.trailers().map(Frame::data)));
            };
            self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::blocking;

    /// The two uploads that the S3 API reference works through, under "Signature Calculations for
    /// the Authorization Header": 65 KiB of the letter `a`, without and with a trailing checksum.
    #[test]
    fn chunks_and_trailers_get_the_signatures_that_aws_documents() {
        let signer = || Signer {
            identity: Credentials::new(
                "AKIAIOSFODNN7EXAMPLE",
                "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
                None,
                None,
                "test",
            )
            .into(),
            scope: SigningScope { service: "s3".into(), region: "us-east-1".into() },
            time: SystemTime::UNIX_EPOCH + Duration::from_secs(1_369_353_600),
        };
        let upload = |[first, second, last]: [&str; 3], trailers: &str| {
            let (large, small) = ("a".repeat(65_536), "a".repeat(1024));
            format!(
                "10000;chunk-signature={first}\r\n{large}\r\n400;chunk-signature={second}\r\n{small}\r\n\
                 0;chunk-signature={last}\r\n{trailers}\r\n"
            )
        };
        let resigned = |seed: &str, upload: String| {
            let body = SignedChunks::new(full_body(upload), signer(), seed.into());
            blocking::wait(body.collect()).unwrap().to_bytes()
        };
        let dummy = "0".repeat(64);
        let checksum = |signature: &str| {
            format!("x-amz-checksum-crc32c:sOO8/Q==\r\n{TRAILER_SIGNATURE}:{signature}\r\n")
        };

        let seed = "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9";
        let expected = [
            "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
            "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
            "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
        ];
        assert!(resigned(seed, upload([&dummy; 3], "")) == upload(expected, ""));

        let seed = "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e";
        let expected = [
            "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
        ];
        let trailer = checksum("d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435");
        assert!(
            resigned(seed, upload([&dummy; 3], &checksum(&dummy))) == upload(expected, &trailer)
        );
    }
}
