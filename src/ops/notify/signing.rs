//! The headers that let a webhook's receiver check who sent it: ours, and those of Standard Webhooks.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

use crate::model::digest::Digest;
use crate::model::time::Timestamp;

/// Standard Webhooks writes a secret as this, followed by the key in base64.
const ENCODED_KEY_PREFIX: &[u8] = b"whsec_";

/// Returns the headers for one try at sending `body`. Every try at one message has the same `id`.
pub fn headers(
    id: Digest,
    now: Timestamp,
    body: &str,
    secret: Option<&[u8]>,
) -> Vec<(&'static str, String)> {
    let id = format!("msg_{}", hex::encode(&id.0[..16]));
    let seconds = now.0 / 1000;
    let mut headers = vec![("webhook-id", id.clone()), ("webhook-timestamp", seconds.to_string())];
    if let Some(secret) = secret {
        let sign =
            |key, text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
        let encoded = secret.strip_prefix(ENCODED_KEY_PREFIX);
        let decoded = encoded.and_then(|key| STANDARD_PAD_INDIFFERENT.decode(key).ok());
        let standard =
            sign(decoded.as_deref().unwrap_or(secret), &format!("{id}.{seconds}.{body}"));
        headers.push(("webhook-signature", format!("v1,{}", STANDARD.encode(standard))));
        headers
            .push(("x-continuum-signature", format!("sha256={}", hex::encode(sign(secret, body)))));
    }
    headers
}
