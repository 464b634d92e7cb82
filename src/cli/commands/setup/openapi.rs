//! `continuum init --openapi`: adds the rules that are drafted from an OpenAPI document, and reports
//! on them.

use std::path::Path;

use serde_json::{Value, json};

use crate::cli::args::InitArgs;
use crate::cli::config_file::ConfigFile;
use crate::cli::exit::CliError;
use crate::cli::input::read_input;
use crate::cli::output::{say, warn};
use crate::config::decode;
use crate::model::text::{counted, printable};
use crate::policy::suggest::openapi::limits::MAX_DOCUMENT_BYTES;
use crate::policy::suggest::openapi::{self, Api, Draft, Filter, Omitted};

/// How many omitted operations or servers are named on stderr. `--json` lists them all.
const MAX_LISTED: usize = 20;

/// Reads the document in `file`, and selects the operations that `args` ask for.
pub fn read(file: &Path, args: &InitArgs) -> Result<Api, CliError> {
    let name = file.to_string_lossy();
    if name.starts_with("http://") || name.starts_with("https://") {
        return Err(CliError::usage(
            "--openapi takes a file, not a URL; download the document first, or pipe it to --openapi -",
        ));
    }
    // An undecodable byte in a description does no harm, and a path that has one gets no rule.
    let (text, _undecodable_at) = decode(&read_input(file, MAX_DOCUMENT_BYTES)?);
    let filter = Filter { tags: args.tag.clone(), paths: args.path.clone() };
    Api::read(&text, args.server.as_ref(), &filter)
        .map_err(|error| CliError::usage(printable(&error.to_string())).about(name))
}

/// Appends the rules that the config lacks. Returns the summary for `--json`.
pub fn add(config_path: &Path, api: &Api) -> Result<Value, CliError> {
    let config = ConfigFile::read(config_path)?;
    let headings = config.headings();
    let draft = openapi::draft(api, &config.policy()?, |heading| headings.contains(heading));
    warn_of_omissions(&api.omitted);
    if draft.text.is_empty() && draft.already_covered == 0 {
        return Err(CliError::error(
            "no rule could be drafted, so the config is unchanged; see the warnings above",
        ));
    }
    if !draft.text.is_empty() {
        config.append("drafted rules", &draft.text)?;
    }
    if let Some(server) = &api.replaced_server {
        warn(format!(
            "--server replaces all of {server}, so the rules lack its base path {}",
            server.path
        ));
    }
    report(&draft);
    let omitted = api.omitted.iter().map(|Omitted { name, reason }| {
        json!({"operation": printable(name), "reason": printable(&reason.to_string())})
    });
    Ok(json!({
        "allows": draft.allows,
        "routes": draft.routes,
        "commented_out": draft.commented_out,
        "already_covered": draft.already_covered,
        "servers": draft.servers,
        "omitted": Vec::from_iter(omitted),
    }))
}

fn warn_of_omissions(omitted: &[Omitted]) {
    for Omitted { name, reason } in omitted.iter().take(MAX_LISTED) {
        warn(printable(&format!("no rule for {name}: {reason}")));
    }
    if omitted.len() > MAX_LISTED {
        warn(format!("no rule for {} more; --json lists them", omitted.len() - MAX_LISTED));
    }
}

fn report(draft: &Draft) {
    if draft.already_covered > 0 {
        say(format!("the config already covers {}", counted(draft.already_covered, "operation")));
    }
    if !draft.servers.is_empty() {
        let servers = Vec::from_iter(draft.servers.iter().take(MAX_LISTED).map(String::as_str));
        say(format!(
            "added {} and {} for {}{}; read each comment marked CHECK",
            counted(draft.allows, "allow"),
            counted(draft.routes, "route"),
            servers.join(", "),
            if draft.servers.len() > MAX_LISTED { " and more" } else { "" },
        ));
    }
    if draft.commented_out > 0 {
        warn(format!(
            "added {} commented out; each comment marked NOT IN FORCE says why",
            counted(draft.commented_out, "rule")
        ));
    }
}
