//! Attestations: signed statements of where a run's chain stood at one time.
//!
//! Whoever can write the ledger can rewrite a whole chain with valid hashes. An attestation that is
//! kept elsewhere reveals that. `docs/reference/audit.md` specifies the format.

mod keys;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, IntoStaticStr, VariantArray};

pub use self::keys::{PublicKey, Signer};
use crate::model::chain::{Head, Violation};
use crate::model::digest::Digest;
use crate::model::ids::RunId;
use crate::model::time::Timestamp;
use crate::python::canonical_json;

const ALGORITHM: &str = "ed25519+sha256";

/// A signed statement that a run's event `trusted_through_seq` had the hash `chain_hash`. That hash
/// covers every earlier event too.
///
/// Reading one refuses an unknown field, because the signature would not cover that field.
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

impl Signer {
    /// Attests that the run's chain ends at `head`. `signer` is a name for people to read.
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
        let signature = self.sign(attestation.signed_message()?.as_bytes());
        attestation.signature = BASE64_STANDARD.encode(signature);
        Ok(attestation)
    }
}

/// The outcome of checking an attestation against a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum AttestationVerdict {
    /// A trusted key signed the attestation, and the log has the events that were signed.
    Signed,
    /// A trusted key signed the attestation, but the log is damaged or has other events.
    Altered,
    /// The signature is not valid, or its key is not trusted.
    Untrusted,
}

/// What a store or an export was found to hold of the attested run.
#[derive(Default)]
pub struct ObservedChain {
    /// How many intact events the run has.
    pub length: u64,
    /// The hash of the event that the attestation names, if the run has that many events.
    pub hash: Option<Digest>,
    /// The first damage that was found in the log.
    pub violation: Option<Violation>,
}

/// The outcome of checking an attestation, with each check that led to it.
#[derive(Serialize)]
pub struct AttestationReport {
    pub verdict: AttestationVerdict,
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
    /// Returns the text that the signature covers: every other field, as canonical JSON.
    fn signed_message(&self) -> serde_json::Result<String> {
        let mut fields = serde_json::to_value(self)?;
        if let Value::Object(fields) = &mut fields {
            fields.remove("signature");
        }
        canonical_json::of(&fields)
    }

    /// Adds one event of a log to what is known of the attested chain. Call this for each event whose
    /// link has been checked, in order. The events of other runs are ignored.
    pub fn observe_event(&self, chain: &mut ObservedChain, run: &RunId, head: Head) {
        if *run != self.run_id {
            return;
        }
        chain.length = head.sequence;
        if head.sequence == self.trusted_through_seq {
            chain.hash.get_or_insert(head.hash);
        }
    }

    fn is_signed_by(&self, key: &PublicKey) -> bool {
        let Ok(message) = self.signed_message() else { return false };
        let Ok(signature) = BASE64_STANDARD.decode(&self.signature) else { return false };
        self.algorithm == ALGORITHM && key.verifies(message.as_bytes(), &signature)
    }

    /// Checks the attestation against a chain. The key inside the attestation must be one of the
    /// `trusted` keys, because anyone can sign a rewritten chain with a key of their own.
    pub fn check(&self, chain: &ObservedChain, trusted: &[PublicKey]) -> AttestationReport {
        let key = PublicKey::all_in(&self.public_key).ok().and_then(|keys| keys.into_iter().next());
        let signature_valid = key.as_ref().is_some_and(|key| self.is_signed_by(key));
        let key_trusted = key.is_some_and(|key| trusted.contains(&key));
        let (verdict, reason) = match why_untrusted(signature_valid, key_trusted, trusted) {
            Some(reason) => (AttestationVerdict::Untrusted, reason.to_owned()),
            None => self.compare_with(chain),
        };
        AttestationReport {
            verdict,
            reason,
            run_id: self.run_id.clone(),
            signer: self.signer.clone(),
            signature_valid,
            key_trusted,
            chain_intact: chain.violation.is_none(),
            chain_match: chain.hash == Some(self.chain_hash),
            signed_seq: self.trusted_through_seq,
            live_seq: chain.length,
        }
    }

    /// Says whether the chain begins with the events that were signed, and gives the reason.
    fn compare_with(&self, chain: &ObservedChain) -> (AttestationVerdict, String) {
        let run = &self.run_id;
        let signed = self.trusted_through_seq;
        let live = chain.length;
        if let Some(violation) = &chain.violation {
            return (AttestationVerdict::Altered, format!("the log is not intact: {violation}"));
        }
        if live < signed {
            let reason = format!("the run '{run}' has {live} events, and {signed} were signed");
            return (AttestationVerdict::Altered, reason);
        }
        let events = format!("the first {signed} events of the run '{run}'");
        if chain.hash != Some(self.chain_hash) {
            return (
                AttestationVerdict::Altered,
                format!("{events} are not those that were signed"),
            );
        }
        let mut reason = format!("{events} are as they were signed at {}", self.timestamp);
        if live > signed {
            reason.push_str(&format!("; the {} after them are not covered", live - signed));
        }
        (AttestationVerdict::Signed, reason)
    }
}

/// Says why an attestation cannot be believed, whatever the log holds. Returns `None` if it can be.
fn why_untrusted(
    signature_valid: bool,
    key_trusted: bool,
    trusted: &[PublicKey],
) -> Option<&'static str> {
    if !signature_valid {
        return Some("the signature does not fit the attestation");
    }
    if trusted.is_empty() {
        return Some("no key is trusted; give the signer's public key with --trusted-key");
    }
    if !key_trusted {
        return Some("it was signed with a key that is not among the trusted ones");
    }
    None
}
