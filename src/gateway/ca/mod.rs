//! The gateway's certificate authority (CA). To read a client's HTTPS requests, the gateway answers
//! TLS in the upstream's name, with a *leaf* certificate that this CA signs. So clients must trust
//! the CA, and `public` writes the files with which they do.

mod authority;
mod error;
mod files;
pub mod public;

pub use authority::CertificateAuthority;
pub use error::CaError;
pub use files::{own_files, rotate};
