//! The benchmark's agent. It knows nothing of the gateway, and always starts from the top.

use std::path::Path;

use serde_json::json;

use crate::cli::commands::setup::demo::agent::{json_of, post};
use crate::cli::exit::{CliError, CliResult, Exit};

/// For each line of `invoices`, has the model write a memo, and pays. It stops at the first refusal.
pub fn pay_invoices(services: &str, invoices: &Path) -> CliResult {
    let call = |path, body| match post(&format!("{services}{path}"), &body)? {
        Some(response) if response.status().is_success() => Ok(json_of(&response)),
        Some(refusal) => {
            Err(CliError::error(format!("refused: {}", json_of(&refusal)["error"]["code"])))
        }
        None => Err(CliError::error("the connection broke")),
    };
    for (invoice, amount) in std::fs::read_to_string(invoices)?.lines().enumerate() {
        let reply =
            call("/model", json!({"file": invoices, "invoice": invoice, "amount": amount}))?;
        call(
            "/payments",
            json!({"file": invoices, "invoice": invoice, "amount": amount, "memo": reply["text"]}),
        )?;
    }
    Ok(Exit::Success)
}
