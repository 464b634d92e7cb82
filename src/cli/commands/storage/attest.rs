//! `continuum attest-keygen`, `attest` and `attest-verify`.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::app::home::{Home, variable};
use crate::cli::args::audit::{Attest, AttestVerify, Keygen};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::{open_input, read_input};
use crate::cli::output::Out;
use crate::cli::progress::Bar;
use crate::config::decode;
use crate::ledger::StoreError;
use crate::model::chain::{Flaw, Violation};
use crate::model::text::counted;
use crate::ops::operator::attest::{Attestation, Finding, PublicKey, Signer, Witnessed};
use crate::ops::operator::export;
use crate::ops::recovery::restore::chain;
use crate::store::Access;

const MAX_FILE_BYTES: usize = 1024 * 1024;

fn parse<T, E: std::fmt::Display>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, Failure> {
    let text = decode(&read_input(path, MAX_FILE_BYTES)?).0;
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    parse(&lines.join("\n")).map_err(|why| Failure::usage(why).about(path.display()))
}

/// It has its name only once it is whole. Unless it `is_public`, only its owner can read it.
fn stage(path: &Path, content: &str, is_public: bool) -> std::io::Result<tempfile::NamedTempFile> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    directory.metadata()?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if is_public {
        0o666
    } else {
        0o600
    }));
    let mut file = builder.tempfile_in(directory)?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all().map(|()| file)
}

pub fn keygen(Keygen { out: private, public }: Keygen, out: &mut Out) -> Outcome {
    let public = public.unwrap_or_else(|| private.with_added_extension("pub"));
    if let Some(taken) = [&private, &public]
        .into_iter()
        .find(|path| path.symlink_metadata().is_ok() || private == public)
    {
        return Err(Failure::error(
            "a key is never overwritten; name new files with --out and --pub",
        )
        .about(taken.display()));
    }
    let (signer, key) = Signer::generate().map_err(Failure::error)?;
    let staged = [(&private, key, false), (&public, signer.public_key().pem(), true)].map(
        |(path, content, is_public)| {
            stage(path, &content, is_public)
                .map(|file| (file, path))
                .map_err(|error| Failure::error(error).about(path.display()))
        },
    );
    for (file, path) in staged.into_iter().collect::<Result<Vec<_>, _>>()? {
        file.persist_noclobber(path)
            .map_err(|error| Failure::error(error.error).about(path.display()))?;
    }
    let (private, public) = (private.to_string_lossy(), public.to_string_lossy());
    let words =
        format!("wrote {private}, which no agent may read, and {public}, for those who verify");
    out.either(&json!({"private_key": private, "public_key": public}), words)?;
    Ok(Exit::Fine)
}

pub fn sign(home: &Home, args: Attest, out: &mut Out) -> Outcome {
    let key = args
        .key
        .or(variable("CONTINUUM_SIGNER_KEY").map(PathBuf::from))
        .unwrap_or("signer.pem".into());
    if key != Path::new("-") && !key.exists() {
        // What is not there may be the key itself, in place of its path.
        return Err(Failure::usage(
            "there is no private key; give its path with --key or CONTINUUM_SIGNER_KEY, or make one with `continuum attest-keygen`",
        ));
    }
    let signer = parse(&key, Signer::read)?;
    let name =
        args.signer.or(variable("CONTINUUM_SIGNER").map(|name| name.to_string_lossy().into()));
    let ledger = home.ledger(Access::Read)?;
    let (snapshot, run) = (ledger.snapshot()?, &args.run);
    if let Some(violation) = ledger.verify(&*snapshot, Some(run), &Bar::on_terminal())?.violation {
        return Err(Failure::from(StoreError::from(violation)).about("nothing was signed"));
    }
    let head = snapshot.head(run)?.ok_or_else(|| Failure::no_such_run(run))?;
    let attestation = signer.attest(run, head, name, snapshot.now()).map_err(Failure::error)?;
    let Some(path) = args.out else { return Ok(out.json(&attestation).map(|()| Exit::Fine)?) };
    let earlier = || parse(&path, |text| serde_json::from_str::<Attestation>(text));
    if path.exists() && !earlier().is_ok_and(|earlier| earlier.run_id == *run) {
        return Err(Failure::error(
            "it exists, and is no attestation of this run; name another file",
        )
        .about(path.display()));
    }
    let text = serde_json::to_string_pretty(&attestation).map_err(Failure::error)? + "\n";
    let written =
        stage(&path, &text, true).and_then(|file| file.persist(&path).map_err(|it| it.error));
    written.map_err(|error| Failure::error(error).about(path.display()))?;
    let mut json = json!(attestation);
    json["attestation_file"] = json!(path.to_string_lossy());
    out.either(
        &json,
        format!(
            "signed {} of the run '{run}' in {}",
            counted(head.sequence, "event"),
            path.display()
        ),
    )?;
    Ok(Exit::Fine)
}

pub fn verify(home: &Home, args: &AttestVerify, out: &mut Out) -> Outcome {
    let attestation: Attestation = parse(&args.attest, |text| {
        serde_json::from_str(text)
            .map_err(|error| format!("this is not what `continuum attest` writes: {error}"))
    })?;
    if let Some(run) = args.run.as_ref().filter(|run| **run != attestation.run_id) {
        let message =
            format!("it is about the run '{}', and says nothing of '{run}'", attestation.run_id);
        return Err(Failure { exit: Exit::Integrity, message }.about(args.attest.display()));
    }
    let mut trusted = Vec::new();
    for path in &args.trusted_key {
        trusted.extend(parse(path, PublicKey::all_in)?);
    }
    let mut witnessed = Witnessed::default();
    witnessed.violation = match &args.file {
        Some(path) => {
            let mut see = |run: &_, head| attestation.witness(&mut witnessed, run, head);
            let audit = export::verify(open_input(path)?, &Bar::on_terminal(), &mut see);
            audit.map_err(|error| Failure::error(error).about(path.display()))?.violation
        }
        None => match witness_store(home, &attestation, &mut witnessed) {
            Err(Failure { exit: Exit::Integrity | Exit::Damaged, message }) => {
                Some(Violation::new(Flaw::UnreadableRecord, message))
            }
            other => other?,
        },
    };
    let judgement = attestation.judge(&witnessed, &trusted);
    let by = attestation.signer.as_ref().filter(|_| judgement.verdict == Finding::Signed);
    let by = by.map(|signer| format!(" by {signer}")).unwrap_or_default();
    out.either(&judgement, format!("{}{by}: {}", judgement.verdict, judgement.reason))?;
    Ok(if judgement.verdict == Finding::Signed { Exit::Fine } else { Exit::Integrity })
}

fn witness_store(
    home: &Home,
    attestation: &Attestation,
    witnessed: &mut Witnessed,
) -> Result<Option<Violation>, Failure> {
    let no_ledger = || Failure::usage("there is no ledger here; give the run's export with --file");
    let ledger = home.ledger_if_any(Access::Read)?.ok_or_else(no_ledger)?;
    let (snapshot, run) = (ledger.snapshot()?, &attestation.run_id);
    let violation = ledger.verify(&*snapshot, Some(run), &Bar::on_terminal())?.violation;
    for (_, head) in chain(&*snapshot, run).map_while(Result::ok) {
        attestation.witness(witnessed, run, head);
    }
    Ok(violation)
}
