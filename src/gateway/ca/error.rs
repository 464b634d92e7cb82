//! The ways in which opening or using a CA can fail.

use std::io;
use std::path::PathBuf;

use rustls::pki_types::pem;
use x509_parser::error::X509Error;

use crate::trust::CertificateFileError;

/// Why a CA could not be opened, replaced or published.
#[derive(Debug, thiserror::Error)]
pub enum CaError {
    #[error("{path}: {1}", path = .0.display())]
    File(PathBuf, #[source] io::Error),
    /// The CA that the gateway generated in this home is unusable.
    #[error("the CA in {home} cannot be used: {1}; `continuum ca rotate` makes a new one, which clients must then trust", home = .0.display())]
    OwnUnusable(PathBuf, #[source] Box<CertificateError>),
    /// The CA that the config names is unusable.
    #[error("the CA {path} cannot be used: {1}", path = .0.display())]
    ConfiguredUnusable(PathBuf, #[source] Box<CertificateError>),
    #[error("{path} is not a CA that the gateway made, so it is left alone; move it and its key away first", path = .0.display())]
    NotOurs(PathBuf),
    #[error("{path} is a private key; give --certs a directory of its own", path = .0.display())]
    NotPublic(PathBuf),
}

/// What is wrong with a CA's certificate or key, or why no certificate could be made.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    CertificateFile(#[from] CertificateFileError),
    #[error("{path}: {1}", path = .0.display())]
    KeyFile(PathBuf, #[source] io::Error),
    #[error("the key file has no private key in PEM, or has it under a passphrase")]
    NoKey(#[source] pem::Error),
    #[error("the key must be ECDSA, Ed25519, or RSA of 2048 bits or more")]
    UnsupportedKey(#[source] rcgen::Error),
    #[error("there is no certificate")]
    NoCertificate,
    #[error("the first certificate is not a CA's: it needs CA:TRUE and keyCertSign")]
    NotCa,
    #[error("the certificate has expired, or is not valid yet")]
    NotValidNow,
    #[error("the key is not the key of the certificate")]
    KeyMismatch,
    #[error(
        "its name repeats a part, such as DC, which a leaf cannot spell; issue it under a plainer name"
    )]
    RepeatedNamePart,
    #[error(transparent)]
    Parse(#[from] x509_parser::nom::Err<X509Error>),
    #[error(transparent)]
    Extension(#[from] X509Error),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Random(#[from] getrandom::Error),
}
