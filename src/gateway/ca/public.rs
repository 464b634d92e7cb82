//! The files from which clients learn to trust the CA. None of them is secret.

use std::path::Path;

use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

use super::files::replace_if_changed;
use super::{CaError, CertificateAuthority, own_files, to_pem};
use crate::trust::Certificate;

/// The CA and the system's roots, for clients whose CA setting replaces their own.
pub const BUNDLE: &str = "bundle.pem";
/// The same, for Java.
pub const TRUST_STORE: &str = "truststore.p12";
/// wget has no variable for a CA, only one for a file of settings.
pub const WGETRC: &str = "wgetrc";

const DATA: &[u64] = &[1, 2, 840, 113549, 1, 7, 1];
const CERTIFICATE_BAG: &[u64] = &[1, 2, 840, 113549, 1, 12, 10, 1, 3];
const X509: &[u64] = &[1, 2, 840, 113549, 1, 9, 22, 1];
/// Java passes over a certificate that lacks this attribute.
const JAVA_TRUSTED_FOR: &[u64] = &[2, 16, 840, 1, 113894, 746875, 1, 1];
const ANY_USE: &[u64] = &[2, 5, 29, 37, 0];

impl CertificateAuthority {
    /// Keeps the three files current in `directory`.
    pub fn write_trust(&self, directory: &Path, roots: &[Certificate]) -> Result<(), CaError> {
        let others = roots.iter().filter(|root| !self.chain.contains(root));
        let all: Vec<_> = self.chain.iter().chain(others).collect();
        let bundle = directory.join(BUNDLE);
        replace_if_changed(&bundle, all.iter().copied().map(to_pem).collect::<String>())?;
        replace_if_changed(&directory.join(TRUST_STORE), trust_store(&all))?;
        replace_if_changed(
            &directory.join(WGETRC),
            format!("ca_certificate = {}\n", bundle.display()),
        )
    }

    /// Puts those and the CA's certificate in a directory that agents may be given.
    pub fn publish(&self, directory: &Path, roots: &[Certificate]) -> Result<(), CaError> {
        let files = own_files(directory);
        if files.key.exists() {
            return Err(CaError::NotPublic(files.key));
        }
        std::fs::create_dir_all(directory).map_err(|it| CaError::File(directory.into(), it))?;
        self.write_trust(directory, roots)?;
        replace_if_changed(&files.certificate, self.pem())
    }
}

/// PKCS #12 (RFC 7292) with no encryption and no MAC, so that it needs no password.
fn trust_store(certificates: &[&Certificate]) -> Vec<u8> {
    let bags = yasna::construct_der(|der| {
        der.write_sequence(|bags| certificates.iter().for_each(|it| bag(bags.next(), it)))
    });
    let safe = yasna::construct_der(|der| der.write_sequence(|it| octets(it.next(), DATA, &bags)));
    yasna::construct_der(|der| {
        der.write_sequence(|store| {
            store.next().write_u8(3);
            octets(store.next(), DATA, &safe);
        })
    })
}

fn bag(der: DERWriter<'_>, certificate: &[u8]) {
    der.write_sequence(|bag| {
        oid(bag.next(), CERTIFICATE_BAG);
        bag.next().write_tagged(Tag::context(0), |der| octets(der, X509, certificate));
        bag.next().write_set(|attributes| {
            attributes.next().write_sequence(|attribute| {
                oid(attribute.next(), JAVA_TRUSTED_FOR);
                attribute.next().write_set(|uses| oid(uses.next(), ANY_USE));
            })
        });
    })
}

fn octets(der: DERWriter<'_>, kind: &[u64], bytes: &[u8]) {
    der.write_sequence(|pair| {
        oid(pair.next(), kind);
        pair.next().write_tagged(Tag::context(0), |der| der.write_bytes(bytes));
    })
}

fn oid(der: DERWriter<'_>, arcs: &[u64]) {
    der.write_oid(&ObjectIdentifier::from_slice(arcs))
}
