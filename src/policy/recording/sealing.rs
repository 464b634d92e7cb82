//! A recorded reply is encrypted under a key that is derived from its request.
//!
//! Replies quote their prompts: OpenAI's Responses API returns the instructions and the tools with
//! every answer. The request is never stored, so the store alone gives nobody a reply.
//!
//! An attachment is the outline's length (2 bytes, big-endian), the outline, a nonce, and then a
//! [`StoredResponse`] under AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::model::digest::{Digest, PartsHasher, Salt};
use crate::model::ids::RunId;
use crate::model::recording::Attachment;
use crate::model::response::StoredResponse;

/// The two things that a request's digest gives within one run.
#[derive(Clone, Copy, Debug)]
pub struct RecordingKey {
    /// The name under which the request's replies are found. This is what the log holds.
    pub name: Digest,
    secret: Digest,
}

impl RecordingKey {
    pub fn new(run: &RunId, request: Digest, salt: &Salt) -> Self {
        let derive = |purpose| {
            salt.conceal(PartsHasher::new(purpose).add(run.as_str()).add(request.0).finish())
        };
        Self { name: derive("recording name"), secret: derive("recording key") }
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.secret.0).ok().map(LessSafeKey::new)
    }

    /// Makes the attachment for a reply. `nonce` must be random.
    pub fn seal(
        &self,
        outline: &[u8],
        reply: &StoredResponse,
        nonce: [u8; NONCE_LEN],
    ) -> Option<Attachment> {
        let length = u16::try_from(outline.len()).ok()?.to_be_bytes();
        let tag_space = [0; 16];
        let mut bytes = [&length, outline, &nonce, reply.bytes(), &tag_space].concat();
        let (text, tag_space) =
            bytes[length.len() + outline.len() + NONCE_LEN..].split_at_mut(reply.bytes().len());
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.cipher()?.seal_in_place_separate_tag(nonce, Aad::empty(), text).ok()?;
        tag_space.copy_from_slice(tag.as_ref());
        Some(Attachment::new(bytes.into()))
    }

    /// Returns the reply in an attachment, or `None` if that is damaged or another request's.
    pub fn open(&self, attachment: &[u8]) -> Option<StoredResponse> {
        let (_, rest) = split_outline(attachment)?;
        let (nonce, sealed) = rest.split_first_chunk()?;
        let mut text = sealed.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = self.cipher()?.open_in_place(nonce, Aad::empty(), &mut text).ok()?.len();
        text.truncate(length);
        Some(StoredResponse::from_bytes(text.into()))
    }
}

/// Returns the encoded outline of the request that an attachment answers.
pub fn stored_outline(attachment: &[u8]) -> Option<&[u8]> {
    split_outline(attachment).map(|(outline, _)| outline)
}

fn split_outline(attachment: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = attachment.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}
