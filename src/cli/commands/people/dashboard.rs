//! `continuum dashboard`.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::app::home::Home;
use crate::app::signals::Stops;
use crate::app::sockets::on_tcp;
use crate::cli::args::people as args;
use crate::cli::commands::harness::{Lifetime, opener};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::say;
use crate::store::Access;
use crate::surfaces::api::call_target;
use crate::surfaces::dashboard::Dashboard;
use crate::surfaces::http_server;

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
    let serving = http_server::serve(listener, move |request| {
        let (dashboard, opener) = (dashboard.clone(), opener.clone());
        async move { dashboard.answer(request, call_target::open(&opener).await).await }
    });
    tokio::select! {
        () = serving => {}
        () = stops.next() => {}
    }
    Ok(Exit::Fine)
}
