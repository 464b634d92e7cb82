//! Declares and reads who may connect and how the gateway gets out: `[agents]`, `upstream_proxy` and `[ca]`.

use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::Problem;
use super::fields::Shape::{Flag, Text};
use super::fields::{TEXTS, TableSpec, field};
use super::read::Fields;
use super::tree::Node;
use crate::model::ids::{RunId, Tenant};
use crate::model::mistake::Mistake;
use crate::policy::CaFiles;
use crate::policy::access::agents::Agent;
use crate::policy::rules::parent_proxy::ParentProxy;
use crate::policy::rules::secret::Secret;
use crate::protocol::host::{HostPattern, OriginPattern, Scheme, WebOrigin};

pub const AGENT: TableSpec = TableSpec {
    noun: "an agent",
    groups: &[&[
        field("token", Text, "The agent's proxy password, as ${VARIABLE} or ${file:PATH}"),
        field("networks", TEXTS, "Where the agent connects from, such as 10.0.0.0/24"),
        field("tenant", Text, "The tenant of the agent's requests"),
    ]],
    required: &[],
};

pub fn agents(node: &Node, bound_tenant: Option<&Tenant>) -> Result<Vec<Agent>, Problem> {
    let mut agents: Vec<Agent> = Vec::new();
    for entry in node.entries("`agents`, as in [agents.NAME],")? {
        let fields = Fields::read(&entry.node, &AGENT)?;
        let agent = Agent {
            name: entry.parse_name()?,
            token: fields.optional("token", |node| node.parse_with(Secret::parse))?,
            networks: fields.read_or("networks", Vec::new(), |node| node.words(network))?,
            tenant: fields.optional("tenant", Node::name)?,
        };
        check_agent(&agent, &agents, bound_tenant)
            .map_err(|mistake| Problem { at: entry.at, mistake })?;
        agents.push(agent);
    }
    Ok(agents)
}

/// Checks that the gateway can recognise `agent`, and tell it from the `earlier` agents.
fn check_agent(
    agent: &Agent,
    earlier: &[Agent],
    bound_tenant: Option<&Tenant>,
) -> Result<(), Mistake> {
    let is_reserved = agent.name.own_run() == RunId::system();
    if is_reserved || earlier.iter().any(|other| other.name == agent.name) {
        return Err(Mistake::new(format!("the name '{}' is taken", agent.name), "choose another"));
    }
    if agent.token.is_none() && agent.networks.is_empty() {
        return Err(Mistake::new(
            "an agent needs `token` or `networks`",
            "add one, as in token = \"${AGENT_TOKEN}\" or networks = [\"10.0.0.0/24\"]",
        ));
    }
    let looks_the_same = |other: &&Agent| {
        agent.token.is_none()
            && other.token.is_none()
            && agent.networks.iter().any(|network| other.networks.contains(network))
    };
    if let Some(other) = earlier.iter().find(looks_the_same) {
        let cause = format!("this agent and '{}' have the same network and no token", other.name);
        return Err(Mistake::new(cause, "give one a token, or a narrower network"));
    }
    if agent.is_outside(bound_tenant) {
        let cause = "this agent's tenant is not `bound_tenant`";
        return Err(Mistake::new(cause, "remove one of the two"));
    }
    Ok(())
}

/// Reads a range such as `10.0.0.0/24`, or a single address.
fn network(text: &str) -> Result<IpNet, Mistake> {
    if let Ok(range) = text.parse::<IpNet>() {
        return Ok(range.trunc());
    }
    text.parse::<IpAddr>().map(|address| address.to_canonical().into()).map_err(|_| {
        Mistake::new(
            format!("`{text}` is not a network"),
            "write it like \"10.0.0.0/24\" or \"::1\"",
        )
    })
}

pub const UPSTREAM_PROXY: TableSpec = TableSpec {
    noun: "`upstream_proxy`",
    groups: &[&[
        field("url", Text, "Such as http://proxy.example.com:3128"),
        field("username", Text, "For Basic authentication"),
        field("password", Text, "As ${VARIABLE} or ${file:PATH}"),
        field("except", TEXTS, "Hosts to reach directly"),
        field("check_addresses", Flag, "Resolve names here too, to apply the address rules"),
    ]],
    required: &["url"],
};

/// Reads `upstream_proxy`, which is either a URL or a table that has a `url`.
pub fn upstream_proxy(node: &Node) -> Result<ParentProxy, Problem> {
    if !node.is_table() {
        return node.parse_with(proxy_at);
    }
    let fields = Fields::read(node, &UPSTREAM_PROXY)?;
    let mut proxy =
        fields.required("url", "http://proxy.example.com:3128")?.parse_with(proxy_at)?;
    match (fields.get("username"), fields.get("password"), &proxy.credentials) {
        (None, None, _) => {}
        (Some(name), Some(password), None) => {
            // The name is parsed on its own first, so that a mistake in it points at `username`.
            name.parse_with(Secret::parse)?;
            let name = name.text()?;
            let credentials = |password: &str| Secret::parse(&format!("{name}:{password}"));
            proxy.credentials = Some(password.parse_with(credentials)?);
        }
        _ => {
            return Err(node.problem(
                "the proxy's credentials are incomplete, or given twice",
                "give both `username` and `password`, and leave them out of `url`",
            ));
        }
    }
    // NO_PROXY spells `*.example.com` as `.example.com`, and people copy their lists from there.
    let site = |text: &str| match text.strip_prefix('.') {
        Some(domain) => OriginPattern::parse(&format!("*.{domain}")),
        None => OriginPattern::parse(text),
    };
    proxy.except = fields.read_or("except", Vec::new(), |node| node.words(site))?;
    proxy.check_addresses = fields.read_or("check_addresses", true, Node::flag)?;
    Ok(proxy)
}

/// Reads a proxy's URL. No error quotes the URL, since it may hold a password.
fn proxy_at(url: &str) -> Result<ParentProxy, Mistake> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let (login, address) = match rest.rsplit_once('@') {
        Some((login, address)) => (Some(login), address),
        None => (None, rest),
    };
    let Ok(OriginPattern { scheme, pattern: HostPattern::Exact(host), port }) =
        OriginPattern::parse(&format!("{scheme}://{address}"))
    else {
        return Err(Mistake::new(
            "this is not the URL of an HTTP proxy",
            "spell out its host and port, as in \"http://proxy.example.com:3128\"",
        ));
    };
    let credentials =
        login.map(|login| Secret::parse(&percent_decode_str(login).decode_utf8_lossy()));
    Ok(ParentProxy {
        origin: WebOrigin::new(scheme.unwrap_or(Scheme::Http), host, port),
        credentials: credentials.transpose()?,
        except: Vec::new(),
        check_addresses: true,
    })
}

pub const CA: TableSpec = TableSpec {
    noun: "`ca`",
    groups: &[&[
        field("certificate", Text, "The CA's certificate, as a PEM file"),
        field("key", Text, "The CA's private key, as a PEM file"),
    ]],
    required: &["certificate", "key"],
};

pub fn ca(node: &Node) -> Result<CaFiles, Problem> {
    let fields = Fields::read(node, &CA)?;
    Ok(CaFiles {
        certificate: fields.required("certificate", "corp-ca.pem")?.text()?.into(),
        key: fields.required("key", "corp-ca.key")?.text()?.into(),
    })
}
