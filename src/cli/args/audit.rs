//! The arguments of the commands that archive, sign and import logs.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::python::PythonCompactFlags;
use super::{RunFilterArgs, prose};
use crate::model::ids::RunId;

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Take a checkpoint, and move the run's events before it to the archive, unchanged
    Compact {
        run: RunId,
        #[command(flatten)]
        python: PythonCompactFlags,
    },
    /// Move old events to compressed archive files. Their keys stay taken
    Prune(PruneArgs),
    /// Make an Ed25519 key pair for `attest`
    AttestKeygen(KeygenArgs),
    /// Sign a run's log, up to its newest event
    Attest(AttestArgs),
    /// Check a run, or an export, against an attestation. Exit 3 unless the verdict is SIGNED
    AttestVerify(AttestVerifyArgs),
    /// Import the runs, state and actions of the Python CONTINUUM
    Import(ImportArgs),
}

#[derive(Args)]
pub struct ArchiveFlag {
    /// The folder of the archive files [default: prune.archive, or `archive` in the home]
    #[arg(long, value_name = "DIR")]
    pub archive: Option<PathBuf>,
}

#[derive(Args)]
pub struct PruneArgs {
    /// Prune what is older than this, such as 90d [default: prune.older_than]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
    #[command(flatten)]
    pub archive: ArchiveFlag,
}

#[derive(Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Leave out the events that have been pruned, and so need no archive files
    #[arg(long, conflicts_with = "archive")]
    pub without_pruned: bool,
    #[command(flatten)]
    pub archive: ArchiveFlag,
}

#[derive(Args)]
pub struct KeygenArgs {
    /// Where to write the private key. Keep it where no agent can read it
    #[arg(long, value_name = "FILE", default_value = "signer.pem")]
    pub out: PathBuf,
    /// Where to write the public key [default: the private key's name, with .pub]
    #[arg(long = "pub", value_name = "FILE")]
    pub public: Option<PathBuf>,
}

#[derive(Args)]
pub struct AttestArgs {
    pub run: RunId,
    /// The private key [env: CONTINUUM_SIGNER_KEY] [default: signer.pem]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// The signer's name [env: CONTINUUM_SIGNER]
    #[arg(long, value_name = "NAME", value_parser = prose)]
    pub signer: Option<String>,
    /// Write the attestation to this file [default: stdout]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct AttestVerifyArgs {
    /// The run that the attestation must be about [default: the attestation's]
    pub run: Option<RunId>,
    /// The file that `attest` wrote
    #[arg(long, value_name = "FILE")]
    pub attest: PathBuf,
    /// A public key that you trust, obtained separately from the attestation. Repeat the flag for several
    #[arg(long, value_name = "FILE")]
    pub trusted_key: Vec<PathBuf>,
    /// Check this export instead of the ledger; - is stdin
    #[arg(long, value_name = "EXPORT")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub archive: ArchiveFlag,
}

#[derive(Args)]
pub struct ImportArgs {
    /// The Python CONTINUUM's SQLite file, usually continuum.db. The file is not changed
    #[arg(value_name = "OLD.db")]
    pub file: PathBuf,
    /// Put this text before the name of each imported run
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub prefix: String,
}
