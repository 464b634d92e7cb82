//! The arguments of the commands that archive, sign and import logs.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::prose;
use crate::model::ids::RunId;

#[derive(Subcommand)]
pub enum Command {
    /// Take a checkpoint, and move the run's events before it to the archive, unchanged
    Compact {
        run: RunId,
        /// Has no effect, since nothing is lost
        #[arg(long, hide = true)]
        force: bool,
    },
    /// Make an Ed25519 key pair for `attest`
    AttestKeygen(Keygen),
    /// Sign a run's chain as it stands
    Attest(Attest),
    /// Check a run, or an export, against an attestation. Exit 3 unless it is SIGNED
    AttestVerify(AttestVerify),
    /// Carry over the runs, state and actions of the Python CONTINUUM
    Import(Import),
}

#[derive(Args)]
pub struct Keygen {
    /// The private key. Keep it where no agent can read it
    #[arg(long, value_name = "FILE", default_value = "signer.pem")]
    pub out: PathBuf,
    /// The public key [default: the private key's name, with .pub]
    #[arg(long = "pub", value_name = "FILE")]
    pub public: Option<PathBuf>,
}

#[derive(Args)]
pub struct Attest {
    pub run: RunId,
    /// The private key [env: CONTINUUM_SIGNER_KEY] [default: signer.pem]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Who signs [env: CONTINUUM_SIGNER]
    #[arg(long, value_name = "NAME", value_parser = prose)]
    pub signer: Option<String>,
    /// Write it here [default: stdout]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct AttestVerify {
    /// The run that it must be about [default: the attestation's]
    pub run: Option<RunId>,
    /// The attestation
    #[arg(long, value_name = "FILE")]
    pub attest: PathBuf,
    /// A public key that you had from the signer by another way. Repeat it for several
    #[arg(long, value_name = "FILE")]
    pub trusted_key: Vec<PathBuf>,
    /// Check this export, and open no store; - is stdin
    #[arg(long, value_name = "EXPORT")]
    pub file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Import {
    /// Its SQLite file, usually continuum.db. It is only read
    #[arg(value_name = "OLD.db")]
    pub file: PathBuf,
    /// Put this before each run's name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub prefix: String,
}
