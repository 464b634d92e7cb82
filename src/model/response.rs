//! An upstream's response in the form in which it is stored for replays. The log holds only its
//! digest.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::digest::Digest;

/// An encoded response and its digest.
///
/// The encoding is the status (2 bytes), the headers, the trailers, and then the body. Headers and
/// trailers are each a count (4 bytes), followed by every name and value, each prefixed with its
/// length (4 bytes). Numbers are big-endian.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredResponse {
    bytes: Bytes,
    digest: Digest,
}

impl StoredResponse {
    /// Encodes a response. `Set-Cookie` and MCP's session id are left out, since a session is a
    /// credential.
    pub fn new(status: StatusCode, headers: &HeaderMap, body: &[u8], trailers: &HeaderMap) -> Self {
        let length = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let mut bytes = Vec::with_capacity(body.len() + 256);
        bytes.put_u16(status.as_u16());
        for fields in [headers, trailers] {
            let is_session =
                |name: &HeaderName| name == header::SET_COOKIE || name == "mcp-session-id";
            let kept = || fields.iter().filter(|(name, _)| !is_session(name));
            bytes.put_u32(length(kept().count()));
            for part in
                kept().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()])
            {
                bytes.put_u32(length(part.len()));
                bytes.put_slice(part);
            }
        }
        bytes.put_slice(body);
        Self::from_bytes(bytes.into())
    }

    /// Encodes the result that an agent reported for an action it performed itself, as the body of
    /// a 200.
    pub fn of_result(json: &str) -> Self {
        Self::new(StatusCode::OK, &HeaderMap::new(), json.as_bytes(), &HeaderMap::new())
    }

    /// Wraps bytes that were read from the store. The caller must compare the digest with the
    /// log's.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }

    /// Hands the bytes to a new owner, such as one that counts them. `adopt` must not change them.
    pub fn owned_by(self, adopt: impl FnOnce(Bytes) -> Bytes) -> Self {
        Self { bytes: adopt(self.bytes), digest: self.digest }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Returns the response and its trailers, or `None` if the bytes are malformed.
    pub fn decode(&self) -> Option<(http::Response<Bytes>, HeaderMap)> {
        fn take_part(rest: &mut Bytes) -> Option<Bytes> {
            let length = rest.try_get_u32().ok()? as usize;
            (length <= rest.len()).then(|| rest.split_to(length))
        }
        fn take_fields(rest: &mut Bytes) -> Option<HeaderMap> {
            let mut fields = HeaderMap::new();
            for _ in 0..rest.try_get_u32().ok()? {
                let name = HeaderName::from_bytes(&take_part(rest)?).ok()?;
                fields
                    .try_append(name, HeaderValue::from_maybe_shared(take_part(rest)?).ok()?)
                    .ok()?;
            }
            Some(fields)
        }
        let mut rest = self.bytes.clone();
        let mut response = http::Response::builder().status(rest.try_get_u16().ok()?);
        *response.headers_mut()? = take_fields(&mut rest)?;
        let trailers = take_fields(&mut rest)?;
        Some((response.body(rest).ok()?, trailers))
    }
}
