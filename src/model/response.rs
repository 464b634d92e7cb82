//! An upstream's response as it is kept beside the chain for replays.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::digest::Digest;

/// Status (2 bytes), headers, trailers, then the body. Headers and trailers are each a count (4),
/// then every name and value behind its length (4).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredResponse {
    bytes: Bytes,
    digest: Digest,
}

impl StoredResponse {
    /// Leaves out `Set-Cookie`: a session is a credential.
    pub fn new(status: StatusCode, headers: &HeaderMap, body: &[u8], trailers: &HeaderMap) -> Self {
        let length = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let mut bytes = Vec::with_capacity(body.len() + 256);
        bytes.put_u16(status.as_u16());
        for fields in [headers, trailers] {
            let kept = || fields.iter().filter(|(name, _)| *name != header::SET_COOKIE);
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

    /// What an agent gave as the result of an action that it performed.
    pub fn of_result(json: &str) -> Self {
        Self::new(StatusCode::OK, &HeaderMap::new(), json.as_bytes(), &HeaderMap::new())
    }

    pub fn from_bytes(bytes: Bytes) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The response and its trailers.
    pub fn decode(&self) -> Option<(http::Response<Bytes>, HeaderMap)> {
        fn part(rest: &mut Bytes) -> Option<Bytes> {
            let length = rest.try_get_u32().ok()? as usize;
            (length <= rest.len()).then(|| rest.split_to(length))
        }
        fn fields(rest: &mut Bytes) -> Option<HeaderMap> {
            let mut fields = HeaderMap::new();
            for _ in 0..rest.try_get_u32().ok()? {
                let name = HeaderName::from_bytes(&part(rest)?).ok()?;
                fields.try_append(name, HeaderValue::from_maybe_shared(part(rest)?).ok()?).ok()?;
            }
            Some(fields)
        }
        let mut rest = self.bytes.clone();
        let mut response = http::Response::builder().status(rest.try_get_u16().ok()?);
        *response.headers_mut()? = fields(&mut rest)?;
        let trailers = fields(&mut rest)?;
        Some((response.body(rest).ok()?, trailers))
    }
}
