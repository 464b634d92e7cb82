//! `continuum dashboard`.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::api::desk;
use crate::cli::args::people as args;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::gateway::listen::on_tcp;
use crate::cli::gateway::signals::Stops;
use crate::cli::harness::{Lifetime, opener};
use crate::cli::home::Home;
use crate::cli::output::say;
use crate::dashboard::Dashboard;
use crate::gateway::site;
use crate::store::Access;

/// On loopback it prints a link. Elsewhere that would put a credential in a server's log.
pub fn at(address: SocketAddr) -> Result<Dashboard, Failure> {
    let (dashboard, token) = Dashboard::new(address).map_err(Failure::error)?;
    token.inspect(|token| say(format!("dashboard at http://{address}/login?token={token}")));
    Ok(dashboard)
}

pub async fn run(home: &Home, args: &args::Dashboard) -> Outcome {
    let config = home.config(true)?;
    if !args.bind.is_loopback() && config.policy.operators.is_empty() {
        return Err(Failure::usage(format!(
            "--bind {}: beyond loopback only operators can log in; add an [operators.NAME] table with a token to the config",
            args.bind
        )));
    }
    for secret in config.policy.operators.iter().filter_map(|it| it.secret.as_ref()) {
        config
            .fill(secret)
            .err()
            .iter()
            .for_each(|it| say(format!("warning: an operator cannot log in here: {}", it.message)));
    }
    drop(home.ledger(Access::Read)?);
    let listener = on_tcp(SocketAddr::new(args.bind, args.port), "--port")?;
    let (address, mut stops, opener) =
        (listener.local_addr()?, Stops::new()?, opener(home, true, Lifetime::Server));
    let dashboard = Arc::new(at(address)?);
    say(format!("listening on {address}"));
    let serving = site::serve(listener, move |request| {
        let (dashboard, opener) = (dashboard.clone(), opener.clone());
        async move { dashboard.answer(request, desk::open(&opener).await).await }
    });
    tokio::select! {
        () = serving => {}
        () = stops.next() => {}
    }
    Ok(Exit::Fine)
}
