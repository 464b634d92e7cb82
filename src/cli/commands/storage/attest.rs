//! `continuum attest-keygen`, `attest` and `attest-verify`.
//!
//! An attestation is a signature over the newest event of a run's hash chain. It lets a third party
//! check later that the run's log has not been changed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::NamedTempFile;

use super::prune::archive_directory;
use crate::app::home::Home;
use crate::app::variables::{text_variable, variable};
use crate::cli::args::audit::{AttestArgs, AttestVerifyArgs, KeygenArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::{open_input, read_input};
use crate::cli::output::Output;
use crate::cli::progress::StderrProgress;
use crate::config::decode;
use crate::ledger::StoreError;
use crate::model::chain::{Violation, ViolationKind};
use crate::model::text::counted;
use crate::ops::operator::attest::{
    Attestation, AttestationVerdict, ObservedChain, PublicKey, Signer,
};
use crate::ops::operator::export;
use crate::ops::operator::export::archive;
use crate::ops::recovery::restore::chain;
use crate::store::Access;

const MAX_FILE_BYTES: usize = 1024 * 1024;

/// The permissions, before the umask, of a file that only its owner may read.
const PRIVATE_MODE: u32 = 0o600;
const PUBLIC_MODE: u32 = 0o666;

/// Reads a key or an attestation. Each line is trimmed first, so that an indented copy still parses.
pub fn parse_file<T, E: std::fmt::Display>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, CliError> {
    let (text, _) = decode(&read_input(path, MAX_FILE_BYTES)?);
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    parse(&lines.join("\n")).map_err(|why| CliError::usage(why).about(path.display()))
}

/// Writes `content` to a temporary file beside `path`. The caller then gives the file its name, so
/// that `path` never holds a part of the content.
#[cfg_attr(not(unix), allow(unused_variables, unused_mut))]
fn write_temporary(path: &Path, content: &str, mode: u32) -> io::Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    // A missing directory is reported here, by an error that does not name the temporary file.
    directory.metadata()?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let mut file = builder.tempfile_in(directory)?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn write_error(path: &Path, error: io::Error) -> CliError {
    CliError::error(error).about(path.display())
}

pub fn keygen(KeygenArgs { out: private, public }: KeygenArgs, out: &mut Output) -> CliResult {
    let public = public.unwrap_or_else(|| private.with_added_extension("pub"));
    for path in [&private, &public] {
        if path.symlink_metadata().is_ok() || private == public {
            let message = "a key is never overwritten; name new files with --out and --pub";
            return Err(CliError::error(message).about(path.display()));
        }
    }
    let (signer, private_pem) = Signer::generate().map_err(CliError::error)?;
    // Both files are written before either is named, so that a failure leaves no half of a pair.
    let private_file = write_temporary(&private, &private_pem, PRIVATE_MODE)
        .map_err(|error| write_error(&private, error))?;
    let public_file = write_temporary(&public, &signer.public_key().pem(), PUBLIC_MODE)
        .map_err(|error| write_error(&public, error))?;
    for (file, path) in [(private_file, &private), (public_file, &public)] {
        file.persist_noclobber(path).map_err(|failed| write_error(path, failed.error))?;
    }
    let private = private.to_string_lossy();
    let public = public.to_string_lossy();
    let text =
        format!("wrote {private}, which no agent may read, and {public}, for those who verify");
    out.json_or_line(&json!({"private_key": private, "public_key": public}), text)?;
    Ok(Exit::Success)
}

pub fn sign(home: &Home, args: AttestArgs, out: &mut Output) -> CliResult {
    let key = args
        .key
        .or(variable("CONTINUUM_SIGNER_KEY").map(PathBuf::from))
        .unwrap_or("signer.pem".into());
    if key != Path::new("-") && !key.exists() {
        // The message does not repeat the path, which may be the key itself, given by mistake.
        return Err(CliError::usage(
            "there is no private key; give its path with --key or CONTINUUM_SIGNER_KEY, or make one with `continuum attest-keygen`",
        ));
    }
    let signer = parse_file(&key, Signer::read)?;
    let name = args.signer.or(text_variable("CONTINUUM_SIGNER"));
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    let run = &args.run;
    if let Some(violation) =
        database.verify(&*snapshot, Some(run), &StderrProgress::on_terminal())?.violation
    {
        return Err(CliError::from(StoreError::from(violation)).about("nothing was signed"));
    }
    let head = snapshot.head(run)?.ok_or_else(|| CliError::no_such_run(run))?;
    let attestation = signer.attest(run, head, name, snapshot.now()).map_err(CliError::error)?;
    let Some(path) = args.out else {
        out.json(&attestation)?;
        return Ok(Exit::Success);
    };
    // The only file that may be overwritten is an earlier attestation of the same run.
    let earlier = || parse_file(&path, |text| serde_json::from_str::<Attestation>(text));
    if path.exists() && !earlier().is_ok_and(|earlier| earlier.run_id == *run) {
        return Err(CliError::error(
            "it exists, and is no attestation of this run; name another file",
        )
        .about(path.display()));
    }
    let text = serde_json::to_string_pretty(&attestation).map_err(CliError::error)? + "\n";
    let file =
        write_temporary(&path, &text, PUBLIC_MODE).map_err(|error| write_error(&path, error))?;
    file.persist(&path).map_err(|failed| write_error(&path, failed.error))?;
    let mut json = json!(attestation);
    json["attestation_file"] = json!(path.to_string_lossy());
    out.json_or_line(
        &json,
        format!(
            "signed {} of the run '{run}' in {}",
            counted(head.sequence, "event"),
            path.display()
        ),
    )?;
    Ok(Exit::Success)
}

pub fn verify(home: &Home, args: &AttestVerifyArgs, out: &mut Output) -> CliResult {
    let attestation: Attestation = parse_file(&args.attest, |text| {
        serde_json::from_str(text)
            .map_err(|error| format!("this is not what `continuum attest` writes: {error}"))
    })?;
    if let Some(run) = args.run.as_ref().filter(|run| **run != attestation.run_id) {
        let message =
            format!("it is about the run '{}', and says nothing of '{run}'", attestation.run_id);
        return Err(CliError::new(Exit::Integrity, message).about(args.attest.display()));
    }
    let mut trusted = Vec::new();
    for path in &args.trusted_key {
        trusted.extend(parse_file(path, PublicKey::all_in)?);
    }
    let mut witnessed = ObservedChain::default();
    witnessed.violation = match &args.file {
        Some(path) => {
            let mut see = |run: &_, head, _| attestation.observe_event(&mut witnessed, run, head);
            let audit = export::verify(
                open_input(path)?,
                export::Extent::Whole,
                &StderrProgress::on_terminal(),
                &mut see,
            );
            audit.map_err(|error| CliError::error(error).about(path.display()))?.violation
        }
        None => match witness_store(home, args, &attestation, &mut witnessed) {
            // A ledger that is too damaged to read gets a verdict too, and not an error.
            Err(CliError { exit: Exit::Integrity | Exit::Damaged, message }) => {
                Some(Violation::new(ViolationKind::UnreadableRecord, message))
            }
            other => other?,
        },
    };
    let judgement = attestation.check(&witnessed, &trusted);
    // The signer's name is shown only if the signature vouches for it.
    let by = match &attestation.signer {
        Some(signer) if judgement.verdict == AttestationVerdict::Signed => format!(" by {signer}"),
        _ => String::new(),
    };
    out.json_or_line(&judgement, format!("{}{by}: {}", judgement.verdict, judgement.reason))?;
    Ok(if judgement.verdict == AttestationVerdict::Signed {
        Exit::Success
    } else {
        Exit::Integrity
    })
}

/// Verifies the attested run in the ledger, and shows `witnessed` each link of its chain. Returns
/// the first violation, if the run has one.
fn witness_store(
    home: &Home,
    args: &AttestVerifyArgs,
    attestation: &Attestation,
    witnessed: &mut ObservedChain,
) -> Result<Option<Violation>, CliError> {
    let no_ledger =
        || CliError::usage("there is no ledger here; give the run's export with --file");
    let database = home.database_if_any(Access::Read)?.ok_or_else(no_ledger)?;
    let snapshot = database.snapshot()?;
    let run = &attestation.run_id;
    let violation =
        database.verify(&*snapshot, Some(run), &StderrProgress::on_terminal())?.violation;
    let pruned = snapshot.pruned_head(run).unwrap_or_default();
    if pruned.is_some() && violation.is_none() {
        let directory = archive_directory(home, args.archive.archive.as_deref())?;
        let mut see = |head| attestation.observe_event(witnessed, run, head);
        let mark = snapshot.prune_mark()?;
        if let Some(violation) = archive::follow_chain(&directory, mark, run, pruned, &mut see)? {
            return Ok(Some(violation));
        }
    }
    let links = chain(&*snapshot, run).map_while(Result::ok);
    for (_, head) in
        links.filter(|(_, head)| pruned.is_none_or(|last| head.sequence > last.sequence))
    {
        attestation.observe_event(witnessed, run, head);
    }
    Ok(violation)
}
