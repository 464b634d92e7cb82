//! A signature over where a run's chain stood. `docs/reference/audit.md` specifies it.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::model::chain::{Head, Violation};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::time::Timestamp;
use crate::python::canonical_json;

const ALGORITHM: &str = "ed25519+sha256";
/// An Ed25519 SubjectPublicKeyInfo is these bytes and the key (RFC 8410).
const KEY_INFO: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

fn to_pem(label: &str, der: &[u8]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), style)
}

fn from_pem(text: &str, label: &str) -> Vec<Vec<u8>> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    blocks.filter(|block| block.tag() == label).map(pem::Pem::into_contents).collect()
}

#[derive(PartialEq, Eq)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// A file may hold several.
    pub fn all_in(text: &str) -> Result<Vec<Self>, &'static str> {
        let key = |der: &Vec<u8>| {
            der.strip_prefix(KEY_INFO).filter(|it| it.len() == 32).map(|it| Self(it.into()))
        };
        let keys: Option<Vec<_>> = from_pem(text, "PUBLIC KEY").iter().map(key).collect();
        keys.filter(|keys| !keys.is_empty())
            .ok_or("this is not an Ed25519 public key in PEM; give the .pub file from `continuum attest-keygen`")
    }

    pub fn pem(&self) -> String {
        to_pem("PUBLIC KEY", &[KEY_INFO, &self.0].concat())
    }
}

pub struct Signer(Ed25519KeyPair);

impl Signer {
    /// With its private key, as PKCS #8 in PEM.
    pub fn generate() -> Result<(Self, String), &'static str> {
        let failed = |_| "no key could be made";
        let pair = Ed25519KeyPair::generate().map_err(failed)?;
        let pem = to_pem("PRIVATE KEY", pair.to_pkcs8v1().map_err(failed)?.as_ref());
        Ok((Self(pair), pem))
    }

    pub fn read(text: &str) -> Result<Self, &'static str> {
        let pair = from_pem(text, "PRIVATE KEY")
            .first()
            .and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok());
        pair.map(Self).ok_or("this is not an unencrypted Ed25519 private key in PEM; `continuum attest-keygen` makes one")
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().into())
    }

    pub fn attest(
        &self,
        run: &RunId,
        head: Head,
        signer: Option<String>,
        now: Timestamp,
    ) -> serde_json::Result<Attestation> {
        let mut attestation = Attestation {
            run_id: run.clone(),
            trusted_through_seq: head.sequence,
            chain_hash: head.hash,
            signer,
            timestamp: now.to_string(),
            public_key: self.public_key().pem(),
            algorithm: ALGORITHM.into(),
            signature: String::new(),
        };
        attestation.signature =
            BASE64_STANDARD.encode(self.0.sign(attestation.message()?.as_bytes()));
        Ok(attestation)
    }
}

/// An unknown field is refused, since no signature would cover it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attestation {
    pub run_id: RunId,
    pub trusted_through_seq: u64,
    chain_hash: Digest,
    pub signer: Option<String>,
    pub timestamp: String,
    public_key: String,
    algorithm: String,
    signature: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Finding {
    Signed,
    Altered,
    Untrusted,
}

/// What a store or an export holds of the attested run.
#[derive(Default)]
pub struct Witnessed {
    pub length: u64,
    /// Of the event that the attestation names.
    pub hash: Option<Digest>,
    pub violation: Option<Violation>,
}

#[derive(Serialize)]
pub struct Judgement {
    pub verdict: Finding,
    pub reason: String,
    run_id: RunId,
    signer: Option<String>,
    signature_valid: bool,
    key_trusted: bool,
    chain_intact: bool,
    chain_match: bool,
    signed_seq: u64,
    live_seq: u64,
}

impl Attestation {
    fn message(&self) -> serde_json::Result<String> {
        let mut fields = serde_json::to_value(self)?;
        if let Value::Object(fields) = &mut fields {
            fields.remove("signature");
        }
        canonical_json::of(&fields)
    }

    /// To be shown every event that is in its place.
    pub fn witness(&self, witnessed: &mut Witnessed, run: &RunId, head: Head) {
        if *run == self.run_id {
            witnessed.length = head.sequence;
            witnessed.hash =
                witnessed.hash.or((head.sequence == self.trusted_through_seq).then_some(head.hash));
        }
    }

    fn is_signed_by(&self, key: &PublicKey) -> bool {
        let (Ok(message), Ok(signature)) =
            (self.message(), BASE64_STANDARD.decode(&self.signature))
        else {
            return false;
        };
        self.algorithm == ALGORITHM
            && UnparsedPublicKey::new(&ED25519, &key.0)
                .verify(message.as_bytes(), &signature)
                .is_ok()
    }

    /// Anyone can sign a rewritten chain with a key of their own, so the key inside proves nothing.
    pub fn judge(&self, witnessed: &Witnessed, trusted: &[PublicKey]) -> Judgement {
        let key = PublicKey::all_in(&self.public_key).ok().and_then(|keys| keys.into_iter().next());
        let signature_valid = key.as_ref().is_some_and(|key| self.is_signed_by(key));
        let key_trusted = key.is_some_and(|key| trusted.contains(&key));
        let (run, signed, live) = (&self.run_id, self.trusted_through_seq, witnessed.length);
        let chain_match = witnessed.hash == Some(self.chain_hash);
        let (verdict, reason) = match &witnessed.violation {
            _ if !signature_valid => {
                (Finding::Untrusted, "the signature does not fit the attestation".into())
            }
            _ if trusted.is_empty() => (
                Finding::Untrusted,
                "no key is trusted; give the signer's public key with --trusted-key".into(),
            ),
            _ if !key_trusted => (
                Finding::Untrusted,
                "it was signed with a key that is not among the trusted ones".into(),
            ),
            Some(violation) => (Finding::Altered, format!("the log is not intact: {violation}")),
            None if live < signed => (
                Finding::Altered,
                format!("the run '{run}' has {live} events, and {signed} were signed"),
            ),
            None if !chain_match => (
                Finding::Altered,
                format!(
                    "the first {signed} events of the run '{run}' are not those that were signed"
                ),
            ),
            None => {
                let later = if live > signed {
                    format!("; the {} after them are not covered", live - signed)
                } else {
                    String::new()
                };
                (
                    Finding::Signed,
                    format!(
                        "the first {signed} events of the run '{run}' are as they were signed at {}{later}",
                        self.timestamp
                    ),
                )
            }
        };
        Judgement {
            verdict,
            reason,
            run_id: run.clone(),
            signer: self.signer.clone(),
            signature_valid,
            key_trusted,
            chain_intact: witnessed.violation.is_none(),
            chain_match,
            signed_seq: signed,
            live_seq: live,
        }
    }
}
