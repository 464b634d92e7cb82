//! `continuum check`: validates the config, and prints its rules as the gateway understands them.

mod effective;
mod effective_parts;
mod explain;

use crate::app::home::Home;
use crate::app::settings::Config;
use crate::app::{gateways, ledger_checks};
use crate::cli::args::CheckArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say, warn};
use crate::gateway::ca::CertificateAuthority;
use crate::ledger::actions::types::DeclareTypes;
use crate::model::text::counted;
use crate::policy::Policy;
use crate::store::Access;

pub fn run(home: &Home, args: &CheckArgs, out: &mut Output) -> CliResult {
    let mut config = home.config()?;
    config.show_warnings();
    if !config.policy.is_configured {
        return Err(CliError::usage("there is no config here; run `continuum init`")
            .about(config.path.display()));
    }
    // These files are read only to find mistakes in them.
    config.upstream_certificates()?;
    home.mcp_allowlist()?;
    if let (Some(method), Some(url)) = (&args.method, &args.url) {
        if let Some(name) = &args.agent {
            config.agent(name)?;
        }
        return explain::run(&config.policy, method, url, args, out);
    }

    warn_of_missing_secrets(&mut config);
    for address in gateways::addresses(home).unwrap_or_default() {
        if let Some(problem) = gateways::refused_config(&address) {
            warn(problem);
        }
    }
    let policy = &config.policy;
    if args.accept_changes {
        accept_changes(home, policy)?;
    } else if let Some(database) = home.database_if_any(Access::Read)?
        && let Some(warning) = ledger_checks::check_policy(policy, &*database.snapshot()?)?
    {
        warn(warning);
    }

    if out.is_json {
        out.json(&effective::to_json(policy))?;
    } else {
        effective::print_toml(policy, out)?;
        let rule_count = policy.denies.len() + policy.routes.len() + policy.allows.len();
        out.line(format!(
            "# {} is valid: {}; everything else is denied",
            config.path.display(),
            counted(rule_count as u64, "rule")
        ))?;
    }
    Ok(Exit::Success)
}

/// Tries to read the secrets and the user's CA. A failure is only a warning, since a config is often
/// checked on a machine that does not have its secrets.
fn warn_of_missing_secrets(config: &mut Config) {
    if let Err(error) = config.fill_secrets() {
        config.warnings.push(format!("a gateway would not start here: {error}"));
    }
    if let Some(files) = config.users_ca()
        && let Err(error) = CertificateAuthority::open_configured(&files)
    {
        config.warnings.push(format!("a gateway would not start here: {error}"));
    }
    config.show_warnings();
}

/// Records the config's way of keying each action type, even where old actions were keyed otherwise.
fn accept_changes(home: &Home, policy: &Policy) -> Result<(), CliError> {
    let Some(store) = home.store_if_any(Access::Write, policy)? else { return Ok(()) };
    let declare = DeclareTypes { types: policy.types.clone(), accept_changes: true };
    for change in store.run_blocking(declare)? {
        say(format!("accepted: `{}` now has {}", change.action_type, change.configured));
    }
    Ok(())
}
