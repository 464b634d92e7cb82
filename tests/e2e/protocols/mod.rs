//! Rules on MCP tools, git refs and AWS operations, XML bodies, and mutual TLS.

mod aws;
mod boto3;
mod client_cert;
mod git;
mod mcp;
mod mcp_sdk;
mod wrapper;
mod xml;

use crate::harness::*;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// One operator, whose approval is enough for a high risk. A held request is refused at once.
pub const APPROVER: &str = "
[operators]
ada = { token = 'ada-token-0123456789', roles = 'lead' }
[approvals]
high = ['lead']
hold = 0
";

/// Approves the one request that is waiting, and returns what the operator was shown of it.
pub fn approve(world: &World) -> String {
    let waiting = world.run("approvals --json").json();
    let mut listed = waiting["approvals"].as_array().unwrap().iter();
    let pending = listed.find(|approval| approval["status"] == "pending").unwrap();
    let id = pending["approval_id"].as_str().unwrap();
    let shown = world.run(&format!("approvals {id}")).exits(0).stdout;
    let mut command = world.command(&format!("approve {id}"));
    Ran::of(command.env("CONTINUUM_OPERATOR_TOKEN", "ada-token-0123456789")).exits(0);
    shown
}

fn statuses(world: &World) -> Vec<String> {
    world.actions().iter().map(|action| action["status"].as_str().unwrap().into()).collect()
}
