//! `continuum suggest --mcp` and `--mcp-server`: asks an MCP server for its tools, and drafts a rule
//! for each that the config does not admit yet.

use std::collections::HashSet;
use std::sync::Arc;

use http::{HeaderValue, Method, Request, header};
use serde_json::{Value, json};

use crate::app::home::Home;
use crate::cli::args::mcp::SuggestArgs;
use crate::cli::commands::harness::wrap::{server_host, start_server};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::add_headers;
use crate::cli::output::{Output, say, warn};
use crate::gateway::request::identify;
use crate::model::refusal::Refusal;
use crate::model::text::{clipped, counted};
use crate::policy::Policy;
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::rule::EgressOptions;
use crate::policy::suggest::tools::ToolDraft;
use crate::policy::suggest::{host_field, names};
use crate::protocol::host::{Scheme, WebOrigin};
use crate::store::blocking;
use crate::upstream::Upstreams;
use crate::upstream::mcp::client::Server;

/// A server's tools, and how rules and requests refer to the server.
struct Listing {
    tools: Vec<Value>,
    /// The fields with which a rule names the server.
    target: Value,
    label: String,
    head: RequestHead,
}

pub fn run(home: &Home, args: &SuggestArgs, out: &mut Output) -> CliResult {
    let config = home.config()?;
    let certificates = config.upstream_certificates()?;
    config.fill_readable_secrets();
    let policy = Arc::new(config.policy);
    let listing = match (&args.mcp_server, &args.mcp) {
        (Some(name), _) => list_over_stdio(name, args)?,
        (None, url) => {
            let upstreams = home.upstreams_for_command(&policy, certificates)?;
            list_over_http(url.as_deref().unwrap_or_default(), args, &policy, &upstreams)?
        }
    };
    let Listing { tools, target, label, head } = listing;
    let mut drafts = Vec::new();
    let mut seen = HashSet::new();
    for tool in &tools {
        let name = tool["name"].as_str().unwrap_or_default();
        if policy.names_tool(&head, name) || !seen.insert(name.to_ascii_lowercase()) {
            continue;
        }
        match ToolDraft::of(tool, &target, &label) {
            Some(draft) => drafts.push(draft),
            None => warn(format!(
                "no rule can name the tool {:?}, which is left out",
                clipped(name, 80)
            )),
        }
    }
    say(format!(
        "the server lists {}; {} had no rule",
        counted(tools.len() as u64, "tool"),
        drafts.len()
    ));
    if out.is_json {
        out.json(&json!({"tools": drafts}))?;
        return Ok(Exit::Success);
    }
    for line in [String::new()].into_iter().chain(drafts.iter().flat_map(ToolDraft::lines)) {
        out.line(line)?;
    }
    Ok(Exit::Success)
}

fn refused(refusal: Refusal) -> CliError {
    CliError::usage(refusal.message())
}

fn list_over_stdio(name: &str, args: &SuggestArgs) -> Result<Listing, CliError> {
    let origin = WebOrigin::new(Scheme::Http, server_host(name)?, None);
    let head =
        RequestHead::new(&Method::POST, origin, "/", &Default::default()).map_err(refused)?;
    let mut process = start_server(&args.command)?;
    let tools = blocking::wait(Server::Stdio(&mut process).tools());
    blocking::wait(process.stop(drop))?;
    Ok(Listing {
        tools: tools.map_err(CliError::error)?,
        target: json!({"mcp_server": name}),
        label: name.into(),
        head,
    })
}

fn list_over_http(
    url: &str,
    args: &SuggestArgs,
    policy: &Policy,
    upstreams: &Upstreams,
) -> Result<Listing, CliError> {
    let request = Request::post(url)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::ACCEPT, "application/json, text/event-stream");
    let not_a_url =
        || CliError::usage("--mcp takes the server's URL, as in https://mcp.example.com/mcp");
    let (mut request, ()) =
        add_headers(request, &args.header)?.body(()).map_err(|_| not_a_url())?.into_parts();
    let target =
        request.uri.path_and_query().filter(|_| url.contains("://")).ok_or_else(not_a_url)?.clone();
    let origin = identify::origin(&request, None).map_err(refused)?;
    let head = RequestHead::new(&Method::POST, origin.clone(), target.path(), &request.headers)
        .map_err(refused)?;
    request
        .headers
        .insert(header::HOST, HeaderValue::try_from(origin.authority()).map_err(|_| not_a_url())?);
    // The user has named this address, so it may be a private one.
    let egress = EgressOptions { allow_private: true, ..EgressOptions::default() };
    let destination = policy.own_destination(&head, &egress).map_err(refused)?;
    let fields = json!({"host": host_field(&origin), "path": target.path()});
    let mut server = Server::Http {
        upstreams,
        destination: &destination,
        target: target.into(),
        headers: request.headers,
    };
    let tools = blocking::wait(server.tools()).map_err(CliError::error)?;
    Ok(Listing {
        tools,
        target: fields,
        label: names::service(&origin.endpoint.host.to_string()),
        head,
    })
}
