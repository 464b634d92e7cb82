//! `continuum ping`: a health check that works in a container image with no other program in it.

use serde_json::json;

use crate::app::gateways;
use crate::app::home::Home;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::Output;
use crate::store::blocking;
use crate::surfaces::api::client;

pub fn run(home: &Home, out: &mut Output) -> CliResult {
    let address = gateways::addresses(home)?.into_iter().next().ok_or_else(|| {
        CliError::error("no gateway of this ledger is running; start one with `continuum gateway`")
    })?;
    blocking::wait(client::get(&address, "/healthz")).map_err(CliError::error)?;
    out.json_or_line(
        &json!({"ok": true, "gateway": address}),
        format!("a gateway answers at {address}"),
    )?;
    Ok(Exit::Success)
}
