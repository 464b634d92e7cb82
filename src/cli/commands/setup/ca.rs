//! `continuum ca`.

use std::io::Write;

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::Ca;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::gateway::ca::{own_files, rotate};
use crate::trust;

pub fn run(home: &Home, command: Ca, out: &mut Out) -> Outcome {
    let users = home.config(false)?.users_ca();
    if !home.directory.is_dir() {
        return Err(Failure::usage("there is no home here; run `continuum init`")
            .about(home.directory.display()));
    }
    if let Ca::Rotate = command {
        if users.is_some() {
            return Err(Failure::usage(
                "the config names a CA of your own; replace its files, and running gateways will take them",
            ));
        }
        rotate(&home.directory)?;
        say(
            "made a new CA. Running gateways take it within two seconds; restart clients, and replace any copy of ca.pem",
        );
    }
    let authority = home.authority(users.as_ref(), &trust::system_roots())?;
    if let Ca::Export { bundle, der } = command {
        let pem = if bundle { std::fs::read_to_string(home.bundle())? } else { authority.pem() };
        match authority.chain.last().filter(|_| der) {
            Some(certificate) => out.write_all(certificate)?,
            None if out.is_json => out.json(&json!({"pem": pem}))?,
            None => out.write_all(pem.as_bytes())?,
        }
        return Ok(Exit::Fine);
    }
    let files = users.unwrap_or_else(|| own_files(&home.directory));
    out.facts(&json!({
        "subject": authority.subject,
        "expires_at": authority.expires_at,
        "sha256": authority.fingerprint(),
        "certificate": files.certificate.to_string_lossy(),
        "key": files.key.to_string_lossy(),
        "bundle": home.bundle().to_string_lossy(),
    }))?;
    Ok(Exit::Fine)
}
