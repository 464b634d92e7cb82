//! Reads who may connect and how the gateway gets out: `[agents]`, `upstream_proxy` and `[ca]`.

use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::Problem;
use super::fields::{AGENT, CA, PROXY};
use super::read::Fields;
use super::tree::{Node, Value};
use crate::model::ids::{AgentName, RunId, Tenant};
use crate::model::mistake::Mistake;
use crate::policy::CaFiles;
use crate::policy::access::agents::Agent;
use crate::policy::rules::parent_proxy::ParentProxy;
use crate::policy::rules::secret::Secret;
use crate::protocol::host::{HostPattern, Scheme, Site, WebOrigin};

pub fn agents(node: &Node, bound: Option<&Tenant>) -> Result<Vec<Agent>, Problem> {
    let mut agents: Vec<Agent> = Vec::new();
    for entry in node.entries("`agents`, as in [agents.NAME],")? {
        let wrong = |cause: String, fix: &str| Err(Problem::new(entry.at, cause, fix));
        let fields = Fields::of(&entry.node, "an agent")?.only(&AGENT.names())?;
        let name: AgentName = match entry.name.parse() {
            Ok(name) => name,
            Err(error) => return wrong(format!("{error}"), "choose a short, plain name"),
        };
        let agent = Agent {
            token: fields.maybe("token", |node| node.parsed(Secret::parse))?,
            networks: fields.or("networks", Vec::new(), |node| node.words(network))?,
            tenant: fields.maybe("tenant", Node::named)?,
            name,
        };
        let is_alike = |other: &&Agent| {
            (agent.token.is_none() && other.token.is_none())
                && agent.networks.iter().any(|network| other.networks.contains(network))
        };
        if agent.name.own_run() == RunId::system() || agents.iter().any(|it| it.name == agent.name)
        {
            return wrong(format!("the name '{}' is taken", agent.name), "choose another");
        } else if agent.token.is_none() && agent.networks.is_empty() {
            return wrong(
                "an agent needs `token` or `networks`".into(),
                "add one, as in token = \"${AGENT_TOKEN}\" or networks = [\"10.0.0.0/24\"]",
            );
        } else if let Some(twin) = agents.iter().find(is_alike) {
            let cause =
                format!("this agent and '{}' have the same network and no token", twin.name);
            return wrong(cause, "give one a token, or a narrower network");
        } else if agent.is_outside(bound) {
            return wrong(
                "this agent's tenant is not `bound_tenant`".into(),
                "remove one of the two",
            );
        }
        agents.push(agent);
    }
    Ok(agents)
}

fn network(text: &str) -> Result<IpNet, Mistake> {
    let single = |_| text.parse::<IpAddr>().map(|ip| ip.to_canonical().into());
    text.parse::<IpNet>().map(|network| network.trunc()).or_else(single).map_err(|_| {
        Mistake::new(
            format!("`{text}` is not a network"),
            "write it like \"10.0.0.0/24\" or \"::1\"",
        )
    })
}

/// A URL alone, or a table with one.
pub fn upstream_proxy(node: &Node) -> Result<ParentProxy, Problem> {
    if !matches!(node.value, Value::Table(_)) {
        return node.parsed(proxy_at);
    }
    let fields = Fields::of(node, "`upstream_proxy`")?;
    let fields = fields.only(&PROXY.names())?;
    let mut proxy = fields.need("url", "http://proxy.example.com:3128")?.parsed(proxy_at)?;
    match (fields.get("username"), fields.get("password"), &proxy.credentials) {
        (None, None, _) => {}
        (Some(name), Some(password), None) => {
            name.parsed(Secret::parse)?;
            let name = name.text()?;
            proxy.credentials = Some(password.parsed(|it| Secret::parse(&format!("{name}:{it}")))?);
        }
        _ => {
            return Err(node.wrong(
                "the proxy's credentials are incomplete, or given twice",
                "give both `username` and `password`, and leave them out of `url`",
            ));
        }
    }
    // `.example.com` is how NO_PROXY spells it.
    let site = |text: &str| {
        Site::parse(&text.strip_prefix('.').map_or(text.into(), |it| format!("*.{it}")))
    };
    proxy.except = fields.or("except", Vec::new(), |node| node.words(site))?;
    proxy.check_addresses = fields.or("check_addresses", true, Node::flag)?;
    Ok(proxy)
}

/// No error quotes `url`.
fn proxy_at(url: &str) -> Result<ParentProxy, Mistake> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let (login, place) =
        rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
    let Ok(Site { scheme, pattern: HostPattern::Exact(host), port }) =
        Site::parse(&format!("{scheme}://{place}"))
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

pub fn ca(node: &Node) -> Result<CaFiles, Problem> {
    let fields = Fields::of(node, "`ca`")?.only(&CA.names())?;
    Ok(CaFiles {
        certificate: fields.need("certificate", "corp-ca.pem")?.text()?.into(),
        key: fields.need("key", "corp-ca.key")?.text()?.into(),
    })
}
