//! Decides on a request for a tunnel, whether it came as CONNECT, as SOCKS or as a transparent
//! connection. An admitted tunnel is intercepted, unless a `tunnel` rule says to copy it unread.

use std::sync::Arc;

use http::request::Parts;
use http::{Response, Version};
use hyper::upgrade::OnUpgrade;

use super::access_log::AccessRecord;
use super::client::ClientConnection;
use super::credentials::Credentials;
use super::exchange::Exchange;
use super::halts::Attribution;
use super::{identify, reply};
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::gateway::telemetry::handling::Handling;
use crate::model::refusal::Refusal;
use crate::policy::rules::matching::ConnectRuling;
use crate::protocol::host::{Endpoint, Scheme, WebOrigin};
use crate::protocol::mcp;
use crate::upstream::stream::Stream;
use crate::upstream::{Body, full_body};

/// A tunnel that the rules allow. It lacks only the client's end, which is free once the client
/// has been told that the tunnel is open.
pub struct AdmittedTunnel {
    pub gateway: Arc<Gateway>,
    /// The client's connection, as the requests inside the tunnel will see it.
    pub client: ClientConnection,
    pub attribution: Attribution,
    pub target: Endpoint,
    /// The open connection to the target. `None` if the tunnel is to be intercepted.
    pub upstream: Option<Stream>,
}

/// Starts serving the tunnel of a CONNECT. `listen` passes this function in, because the inside of
/// a tunnel is served like a new connection, and `request` does not import `listen`.
pub type SpawnTunnel = fn(AdmittedTunnel, OnUpgrade);

/// Answers a CONNECT request, and starts its tunnel if the rules admit it.
pub(super) async fn answer(
    exchange: &mut Exchange<'_>,
    mut head: Parts,
    spawn_tunnel: SpawnTunnel,
) -> Result<Response<Body>, Refusal> {
    let Exchange { gateway, setup, client, record, .. } = exchange;
    let target = identify::connect_target(&head)?;
    record.traffic.host = target.to_string();
    // A wrapper's stream leads nowhere by itself, and the message that uses it is checked as usual.
    if head.version == Version::HTTP_2
        && mcp::stdio_server(&target.host).is_some()
        && let Some(upgrade) = head.extensions.remove::<OnUpgrade>()
    {
        client.lent_stream.put(upgrade);
        record.discard();
        return Ok(Response::new(full_body("")));
    }
    let is_supported = client.tunnel.is_none() && head.version != Version::HTTP_2;
    let Some(upgrade) = head.extensions.remove::<OnUpgrade>().filter(|_| is_supported) else {
        return Err(Refusal::bad_request(
            "CONNECT inside a tunnel or over HTTP/2 is not carried",
            "Send it to the gateway directly, in HTTP/1.1.",
        ));
    };
    let credentials = Credentials::default().with_headers(&head.headers, false)?;
    let admitted = admit(gateway, setup, client, credentials, target, record).await?;
    spawn_tunnel(admitted, upgrade);
    Ok(Response::new(full_body("")))
}

/// Checks a tunnel to `target` against the policy. If its bytes are to be copied unread, this also
/// connects to the target, so that a failure to connect can still be reported to the client.
pub async fn admit(
    gateway: &Arc<Gateway>,
    setup: &Setup,
    client: &ClientConnection,
    credentials: Credentials,
    target: Endpoint,
    record: &mut AccessRecord<'_>,
) -> Result<AdmittedTunnel, Refusal> {
    let policy = &setup.policy;
    record.traffic.host = target.to_string();
    client.check_connection_limit(&policy.limits)?;
    let caller = record.authenticate(policy, client, &credentials).await?;
    let ruling = if client.means_gateway(&target) {
        ConnectRuling::Intercept
    } else {
        policy.rule_on_connect(&target, caller.as_ref().map(|caller| &caller.agent))?
    };
    let (attribution, upstream) = match ruling {
        // Halts, capabilities and rates are checked for each request inside the tunnel.
        ConnectRuling::Intercept => {
            record.handling = Handling::Intercepted;
            (Attribution { caller, run: None }, None)
        }
        ConnectRuling::Tunnel(allow, destination) => {
            record.rule_line = Some(allow.rule.line);
            let needed = &allow.egress.capabilities;
            let attribution = record.admit_unguarded(&credentials, caller, needed).await?;
            gateway.throttle.admit(
                policy,
                &allow.rule,
                &allow.egress,
                record.traffic.agent.as_ref(),
            )?;
            let opened = setup.upstreams.tunnel(&destination).await;
            let upstream = opened.map_err(|why| reply::unreachable(&destination.origin, &why))?;
            record.handling = Handling::Tunnelled;
            (attribution, Some(upstream))
        }
    };
    let mut client = client.clone();
    client.credentials = credentials;
    client.tunnel = Some(WebOrigin { scheme: Scheme::Http, endpoint: target.clone() });
    Ok(AdmittedTunnel { gateway: gateway.clone(), client, attribution, target, upstream })
}
