//! `continuum init`.

use serde_json::json;

use crate::app::home::{Home, create_new};
use crate::cli::args::Init;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::store::Access;
use crate::trust;

const STARTER: &str = include_str!("../../../../config/gateway.toml");
const JSON_STARTER: &str = "{\n  \"routes\": [],\n  \"allow\": [],\n  \"deny\": []\n}\n";

pub fn run(home: &Home, args: &Init, out: &mut Out) -> Outcome {
    home.create()?;
    let path = home.config_path()?;
    let starter =
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            JSON_STARTER
        } else {
            STARTER
        };
    let wrote_config =
        create_new(&path, starter).map_err(|error| Failure::error(error).about(path.display()))?;
    say(format!(
        "{} {}",
        if wrote_config { "wrote a starter config to" } else { "kept the config at" },
        path.display()
    ));
    if !args.preset.is_empty() {
        super::presets::add(&path, &args.preset)?;
    }
    let ledger = home.ledger(Access::Create)?;
    if !ledger.is_new {
        say(format!("kept the ledger at {}", home.db));
    }
    // A config that does not load is for `check` to explain.
    let users_ca = home.config(false).ok().and_then(|config| config.users_ca());
    home.authority(users_ca.as_ref(), &trust::system_roots())?;
    say(
        "next: edit the rules in the config, then run `continuum check` and `continuum exec -- YOUR_AGENT`",
    );
    if out.is_json {
        let db = home.db.to_string();
        let [home, config] = [&home.directory, &path].map(|path| path.to_string_lossy());
        out.json(&json!({"home": home, "config": config, "db": db, "created_config": wrote_config, "created_ledger": ledger.is_new}))?;
    }
    Ok(Exit::Fine)
}
