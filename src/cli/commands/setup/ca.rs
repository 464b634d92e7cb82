//! `continuum ca`: shows, exports or replaces the CA with which the gateway intercepts HTTPS.

use std::io::Write;

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::CaCommand;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::gateway::ca::{own_files, rotate};
use crate::trust;

pub fn run(home: &Home, command: CaCommand, out: &mut Output) -> CliResult {
    let users_ca = home.config()?.users_ca();
    if !home.directory.is_dir() {
        return Err(CliError::usage("there is no home here; run `continuum init`")
            .about(home.directory.display()));
    }
    if let CaCommand::Rotate = command {
        if users_ca.is_some() {
            return Err(CliError::usage(
                "the config names a CA of your own; replace its files, and running gateways will take them",
            ));
        }
        rotate(&home.directory)?;
        say(
            "made a new CA. Running gateways take it within two seconds; restart clients, and replace any copy of ca.pem",
        );
    }
    let authority = home.certificate_authority(users_ca.as_ref(), &trust::system_roots())?;
    if let CaCommand::Export { bundle, der } = command {
        let pem = if bundle { std::fs::read_to_string(home.bundle())? } else { authority.pem() };
        if der && let Some(certificate) = authority.chain.last() {
            out.write_all(certificate)?;
        } else if out.is_json {
            out.json(&json!({"pem": pem}))?;
        } else {
            out.write_all(pem.as_bytes())?;
        }
        return Ok(Exit::Success);
    }
    let files = users_ca.unwrap_or_else(|| own_files(&home.directory));
    out.fields(&json!({
        "subject": authority.subject,
        "expires_at": authority.expires_at,
        "sha256": authority.fingerprint(),
        "certificate": files.certificate.to_string_lossy(),
        "key": files.key.to_string_lossy(),
        "bundle": home.bundle().to_string_lossy(),
    }))?;
    Ok(Exit::Success)
}
