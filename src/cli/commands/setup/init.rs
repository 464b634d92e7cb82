//! `continuum init`: creates the home, with a config, a ledger and a CA. Whatever exists is kept.

use serde_json::json;

use super::openapi;
use crate::app::home::{Home, create_new};
use crate::cli::args::InitArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::cli::presets;
use crate::store::Access;
use crate::trust;

const STARTER: &str = include_str!("../../../../config/gateway.toml");
const JSON_STARTER: &str = "{\n  \"routes\": [],\n  \"allow\": [],\n  \"deny\": []\n}\n";

pub fn run(home: &Home, args: &InitArgs, out: &mut Output) -> CliResult {
    // The document is read first, so that a mistake in it leaves nothing half made.
    let api = args.openapi.as_deref().map(|file| openapi::read(file, args)).transpose()?;
    home.create()?;
    let path = home.config_path()?;
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let starter = if is_json { JSON_STARTER } else { STARTER };
    let wrote_config =
        create_new(&path, starter).map_err(|error| CliError::error(error).about(path.display()))?;
    say(format!(
        "{} {}",
        if wrote_config { "wrote a starter config to" } else { "kept the config at" },
        path.display()
    ));
    if !args.preset.is_empty() {
        presets::add(&path, &args.preset)?;
    }
    let drafted = api.map(|api| openapi::add(&path, &api)).transpose()?;
    let database = home.database(Access::Create)?;
    if !database.is_new {
        say(format!("kept the ledger at {}", home.db));
    }
    // A config that does not load is no failure here; `continuum check` will explain it.
    let users_ca = home.config().ok().and_then(|config| config.users_ca());
    home.certificate_authority(users_ca.as_ref(), &trust::system_roots())?;
    say(
        "next: edit the rules in the config, then run `continuum check` and `continuum exec -- YOUR_AGENT`",
    );
    if out.is_json {
        let mut summary = json!({
            "home": home.directory.to_string_lossy(),
            "config": path.to_string_lossy(),
            "db": home.db.to_string(),
            "created_config": wrote_config,
            "created_ledger": database.is_new,
        });
        if let Some(drafted) = drafted {
            summary["openapi"] = drafted;
        }
        out.json(&summary)?;
    }
    Ok(Exit::Success)
}
