//! The Ed25519 keys that sign and verify attestations, and their PEM files.

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, Signature, UnparsedPublicKey};

/// In DER, an Ed25519 SubjectPublicKeyInfo is these bytes followed by the key (RFC 8410).
const KEY_INFO_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PUBLIC_KEY_BYTES: usize = 32;

/// Why a signing key or a public key could not be made or read.
#[derive(Debug, thiserror::Error)]
pub enum SigningKeyError {
    #[error(
        "this is not an Ed25519 public key in PEM; give the .pub file from `continuum attest-keygen`"
    )]
    NotPublicKey,
    #[error(
        "this is not an unencrypted Ed25519 private key in PEM; `continuum attest-keygen` makes one"
    )]
    NotPrivateKey,
    #[error("no key could be made")]
    Generation(#[from] Unspecified),
}

/// An Ed25519 public key.
#[derive(PartialEq, Eq)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Reads every public key in a PEM file. There must be at least one, and all must be Ed25519.
    pub fn all_in(pem: &str) -> Result<Vec<Self>, SigningKeyError> {
        let blocks = from_pem(pem, "PUBLIC KEY");
        if blocks.is_empty() {
            return Err(SigningKeyError::NotPublicKey);
        }
        blocks.iter().map(|der| Self::from_der(der)).collect()
    }

    fn from_der(der: &[u8]) -> Result<Self, SigningKeyError> {
        match der.strip_prefix(KEY_INFO_PREFIX) {
            Some(key) if key.len() == PUBLIC_KEY_BYTES => Ok(Self(key.into())),
            _ => Err(SigningKeyError::NotPublicKey),
        }
    }

    pub fn pem(&self) -> String {
        to_pem("PUBLIC KEY", &[KEY_INFO_PREFIX, &self.0].concat())
    }

    pub(in crate::ops::operator) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

/// An Ed25519 private key, which signs attestations.
pub struct Signer(Ed25519KeyPair);

impl Signer {
    /// Makes a new key. Also returns the text of its file, which is PKCS #8 in PEM.
    pub fn generate() -> Result<(Self, String), SigningKeyError> {
        let pair = Ed25519KeyPair::generate()?;
        let pem = to_pem("PRIVATE KEY", pair.to_pkcs8v1()?.as_ref());
        Ok((Self(pair), pem))
    }

    /// Reads the first private key in a PEM file.
    pub fn read(pem: &str) -> Result<Self, SigningKeyError> {
        from_pem(pem, "PRIVATE KEY")
            .first()
            .and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok())
            .map(Self)
            .ok_or(SigningKeyError::NotPrivateKey)
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().into())
    }

    pub(in crate::ops::operator) fn sign(&self, message: &[u8]) -> Signature {
        self.0.sign(message)
    }
}

fn to_pem(label: &str, der: &[u8]) -> String {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), style)
}

/// Returns the DER of each block with this label. Text that is not PEM has no blocks.
fn from_pem(text: &str, label: &str) -> Vec<Vec<u8>> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    blocks.filter(|block| block.tag() == label).map(pem::Pem::into_contents).collect()
}
