//! A tunnel, asked for by CONNECT or by SOCKS: look inside it, or, where a rule says so, carry it unread.

use std::io;
use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response};
use hyper::upgrade::OnUpgrade;
use rustls::server::Acceptor;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::listener::Client;
use super::{serving, tunnel};
use crate::gateway::request::halts::Whose;
use crate::gateway::request::identify::{self, Credentials};
use crate::gateway::request::reply;
use crate::gateway::telemetry::access_log::{AccessRecord, Handling};
use crate::gateway::{Gateway, Setup};
use crate::model::refusal::Refusal;
use crate::policy::Policy;
use crate::policy::rules::matching::ConnectRuling;
use crate::protocol::host::{Endpoint, Host, Scheme, WebOrigin};
use crate::upstream::stream::Stream;
use crate::upstream::{Body, whole};

/// A tunnel that the rules allow, waiting for its client's end.
pub struct Admitted {
    gateway: Arc<Gateway>,
    client: Client,
    whose: Whose,
    target: Endpoint,
    /// `None` if it is to be intercepted.
    upstream: Option<Stream>,
}

pub async fn open(
    gateway: &Arc<Gateway>,
    setup: &Setup,
    client: &Client,
    mut head: Parts,
    record: &mut AccessRecord<'_>,
) -> Result<Response<Body>, Refusal> {
    let target = identify::connect_target(&head)?;
    record.traffic.host = target.to_string();
    let is_carried = client.tunnel.is_none() && head.version != http::Version::HTTP_2;
    let upgrade =
        head.extensions.remove::<OnUpgrade>().filter(|_| is_carried).ok_or_else(|| {
            Refusal::bad_request(
                "CONNECT inside a tunnel or over HTTP/2 is not carried",
                "Send it to the gateway directly, in HTTP/1.1.",
            )
        })?;
    let login = Credentials::default().and(&head.headers, false)?;
    let admitted = admit(gateway, setup, client, login, target, record).await?;
    tokio::spawn(async { admitted.run(serving::upgraded(upgrade).await?).await });
    Ok(Response::new(whole("")))
}

pub async fn admit(
    gateway: &Arc<Gateway>,
    setup: &Setup,
    client: &Client,
    login: Credentials,
    target: Endpoint,
    record: &mut AccessRecord<'_>,
) -> Result<Admitted, Refusal> {
    record.traffic.host = target.to_string();
    client.check_seat(&setup.policy.limits)?;
    let caller = record.identify(&setup.policy, client, &login).await?;
    let ruling = match client.is_calling_us(&target) {
        true => ConnectRuling::Intercept,
        false => setup.policy.rule_on_connect(&target, caller.as_ref().map(|it| &it.agent))?,
    };
    let (mut upstream, mut whose) = (None, Whose { caller, run: None });
    if let ConnectRuling::Tunnel(allow, destination) = ruling {
        record.rule_line = Some(allow.rule.line);
        whose = record.admit(&login, whose.caller, &allow.passage.capabilities).await?;
        gateway.throttle.admit(&setup.policy, &allow.rule, &allow.passage)?;
        let opened = setup.upstreams.tunnel(&destination).await;
        upstream = Some(opened.map_err(|why| reply::unreachable(&destination.origin, &why))?);
    }
    record.handling = if upstream.is_some() { Handling::Tunnelled } else { Handling::Intercepted };
    let mut client = client.clone();
    (client.login, client.tunnel) =
        (login, Some(WebOrigin { scheme: Scheme::Http, endpoint: target.clone() }));
    Ok(Admitted { gateway: gateway.clone(), client, whose, target, upstream })
}

impl Admitted {
    pub async fn run(self, io: Stream) -> io::Result<()> {
        let Self { gateway, client, whose, target, upstream } = self;
        let Some(upstream) = upstream else {
            serving::serve(gateway, client, io).await;
            return Ok(());
        };
        let is_allowed = |policy: &Policy| {
            let ruling = policy.rule_on_connect(&target, whose.caller.as_ref().map(|it| &it.agent));
            matches!(ruling, Ok(ConnectRuling::Tunnel(..)))
        };
        let ends = tunnel::Ends { io, upstream, tls_target: Some(&target) };
        tunnel::carry(&gateway, &client, whose.clone(), ends, is_allowed).await
    }
}

/// Answers a TLS handshake inside a tunnel as its target would.
pub async fn intercept(gateway: Arc<Gateway>, mut client: Client, io: Stream) -> io::Result<()> {
    let origin = client.tunnel.as_mut().ok_or(io::ErrorKind::InvalidInput)?;
    origin.scheme = Scheme::Https;
    let (setup, target) = (gateway.setup(), &origin.endpoint);
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), io).await?;
        check_server_name(&gateway, target, hello.client_hello().server_name())?;
        let config = setup.authority.server_config(&target.host).map_err(io::Error::other)?;
        hello.into_stream(config).await.inspect_err(|error| {
            tracing::warn!(host = %target, %error, "a client broke off TLS; if it does not trust the gateway's CA, run `continuum env`");
        })
    };
    let tls = timeout(setup.policy.limits.header_time, Box::pin(handshake)).await??;
    drop(setup);
    serving::serve(gateway, client, Box::new(tls)).await;
    Ok(())
}

pub fn check_server_name(
    gateway: &Gateway,
    target: &Endpoint,
    name: Option<&str>,
) -> io::Result<()> {
    if name.is_none_or(|name| Host::parse(name).as_ref() == Some(&target.host)) {
        return Ok(());
    }
    let refusal = Refusal::bad_request(
        format!("the tunnel is to {target} but TLS names another host"),
        "They must agree. With SOCKS, use socks5h://.",
    );
    let mut record = AccessRecord::new(gateway, &Method::CONNECT);
    record.traffic.host = target.to_string();
    record.finish(refusal.http_status, Some(&refusal));
    Err(io::ErrorKind::PermissionDenied.into())
}
