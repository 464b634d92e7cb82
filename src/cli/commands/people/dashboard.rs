//! `continuum dashboard`: serves the dashboard from a process of its own, with no gateway.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::app::call_context::{ProcessKind, opener};
use crate::app::home::Home;
use crate::app::signals::StopSignals;
use crate::app::sockets::listen_tcp;
use crate::cli::args::people::DashboardArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{say, warn};
use crate::model::refusal::{Code, Refusal};
use crate::policy::access::binding::{self, ServerAccess};
use crate::store::{Access, blocking};
use crate::surfaces::dashboard::Dashboard;

/// Makes a dashboard for `address` and, on loopback, prints a link that logs its reader in. On any
/// other address there is no link, since it would put a credential in a server's log.
pub fn create_and_print_link(home: &Home, address: SocketAddr) -> Result<Dashboard, CliError> {
    let home = home.clone();
    let open_undoer = move |store| {
        home.undoer(store)
            .map_err(|error| Refusal::new(Code::StoreUnavailable, error.to_string(), ""))
    };
    let (dashboard, token) =
        Dashboard::new(address, Arc::new(open_undoer)).map_err(CliError::error)?;
    if let Some(token) = token {
        say(format!("dashboard at http://{address}/login?token={token}"));
    }
    Ok(dashboard)
}

pub fn run(home: &Home, args: &DashboardArgs) -> CliResult {
    let mut config = home.config()?;
    config.show_warnings();
    let operators = &config.policy.operators;
    binding::check(args.bind, ServerAccess::Dashboard { has_operators: !operators.is_empty() })?;
    for secret in operators.iter().filter_map(|operator| operator.secret.as_ref()) {
        if let Err(error) = config.fill_secret(secret) {
            warn(format!("an operator cannot log in here: {error}"));
        }
    }
    // A missing ledger fails now, and not on the first page.
    drop(home.database(Access::Read)?);

    let listener = listen_tcp(SocketAddr::new(args.bind, args.port), "--port")?;
    let address = listener.local_addr()?;
    let mut stop_signals = StopSignals::new()?;
    let opener = opener(home, ProcessKind::Dashboard);
    let dashboard = create_and_print_link(home, address)?;
    say(format!("listening on {address}"));
    let serving = dashboard.serve(listener, opener);
    blocking::wait(async {
        tokio::select! {
            () = serving => {}
            () = stop_signals.next() => {}
        }
    });
    Ok(Exit::Success)
}
