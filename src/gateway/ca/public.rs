//! Writes the files through which clients trust the CA. None of these files is secret.

use std::path::Path;

use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

use super::authority::{CertificateAuthority, to_pem};
use super::error::CaError;
use super::files::{file_error, own_files, replace_if_changed};
use crate::trust::Certificate;

/// The file with the CA and the system's roots, in PEM. The system's roots are included because a
/// client's CA setting usually replaces them.
pub const BUNDLE: &str = "bundle.pem";
/// The file with the same certificates as [`BUNDLE`], in the format that Java reads.
pub const TRUST_STORE: &str = "truststore.p12";
/// A settings file that points wget at [`BUNDLE`]. wget has no environment variable for a CA.
pub const WGETRC: &str = "wgetrc";

const PKCS12_VERSION: u8 = 3;
const OID_DATA: &[u64] = &[1, 2, 840, 113549, 1, 7, 1];
const OID_CERTIFICATE_BAG: &[u64] = &[1, 2, 840, 113549, 1, 12, 10, 1, 3];
const OID_X509: &[u64] = &[1, 2, 840, 113549, 1, 9, 22, 1];
/// Java ignores a certificate that lacks this attribute.
const OID_JAVA_TRUSTED_FOR: &[u64] = &[2, 16, 840, 1, 113894, 746875, 1, 1];
const OID_ANY_USE: &[u64] = &[2, 5, 29, 37, 0];

impl CertificateAuthority {
    /// Brings [`BUNDLE`], [`TRUST_STORE`] and [`WGETRC`] in `directory` up to date.
    pub fn write_trust_files(
        &self,
        directory: &Path,
        roots: &[Certificate],
    ) -> Result<(), CaError> {
        let others = roots.iter().filter(|root| !self.chain.contains(root));
        let all: Vec<_> = self.chain.iter().chain(others).collect();
        let bundle = directory.join(BUNDLE);
        replace_if_changed(&bundle, all.iter().copied().map(to_pem).collect::<String>())?;
        replace_if_changed(&directory.join(TRUST_STORE), encode_trust_store(&all))?;
        let wgetrc = format!("ca_certificate = {}\n", bundle.display());
        replace_if_changed(&directory.join(WGETRC), wgetrc)
    }

    /// Writes the trust files and the CA's certificate to a directory that agents may be given.
    /// Fails if the directory holds a CA's private key.
    pub fn publish(&self, directory: &Path, roots: &[Certificate]) -> Result<(), CaError> {
        let files = own_files(directory);
        if files.key.exists() {
            return Err(CaError::NotPublic(files.key));
        }
        std::fs::create_dir_all(directory).map_err(file_error(directory))?;
        self.write_trust_files(directory, roots)?;
        replace_if_changed(&files.certificate, self.pem())
    }
}

/// Encodes certificates as PKCS #12 (RFC 7292), with no encryption and no MAC, so that the file
/// needs no password. The format nests three layers: the store, a "safe", and one "bag" each.
fn encode_trust_store(certificates: &[&Certificate]) -> Vec<u8> {
    let bags = yasna::construct_der(|der| {
        der.write_sequence(|bags| {
            for certificate in certificates {
                write_bag(bags.next(), certificate);
            }
        })
    });
    let safe = yasna::construct_der(|der| {
        der.write_sequence(|safe| write_typed_bytes(safe.next(), OID_DATA, &bags))
    });
    yasna::construct_der(|der| {
        der.write_sequence(|store| {
            store.next().write_u8(PKCS12_VERSION);
            write_typed_bytes(store.next(), OID_DATA, &safe);
        })
    })
}

/// Writes one certificate, marked as trusted for any use.
fn write_bag(der: DERWriter<'_>, certificate: &[u8]) {
    der.write_sequence(|bag| {
        write_oid(bag.next(), OID_CERTIFICATE_BAG);
        bag.next()
            .write_tagged(Tag::context(0), |der| write_typed_bytes(der, OID_X509, certificate));
        bag.next().write_set(|attributes| {
            attributes.next().write_sequence(|attribute| {
                write_oid(attribute.next(), OID_JAVA_TRUSTED_FOR);
                attribute.next().write_set(|uses| write_oid(uses.next(), OID_ANY_USE));
            })
        });
    })
}

/// Writes `bytes` together with the object identifier that says what they are.
fn write_typed_bytes(der: DERWriter<'_>, oid: &[u64], bytes: &[u8]) {
    der.write_sequence(|pair| {
        write_oid(pair.next(), oid);
        pair.next().write_tagged(Tag::context(0), |der| der.write_bytes(bytes));
    })
}

fn write_oid(der: DERWriter<'_>, oid: &[u64]) {
    der.write_oid(&ObjectIdentifier::from_slice(oid))
}
