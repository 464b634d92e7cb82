//! `continuum gateway`.

use std::io::{self, IsTerminal};

use crate::app::assembly::Assembly;
use crate::app::loading::{Loader, Role};
use crate::app::logging;
use crate::app::logging::Detail;
use crate::app::signals::{Hangups, Stops};
use crate::app::sockets;
use crate::app::sockets::Bound;

use crate::app::home::Home;
use crate::cli::args::{self, LogFormat};
use crate::cli::exit::{Exit, Outcome};
use crate::cli::output::say;
use crate::surfaces::admin::AdminPort;
use crate::surfaces::dashboard::OnGateway;

pub async fn run(home: &Home, args: args::Gateway, is_json: bool) -> Outcome {
    let certs = args.certs.as_ref().map(std::path::absolute).transpose()?;
    let mut loader = Loader::new(home, &args.serving, Role::Shared { bind: args.bind, certs });
    let read = loader.read()?;
    let Bound { listeners, address, admin, socket_file } = sockets::bind(&args)?;
    loader.listens_at([address].into_iter().chain(admin).collect());
    let mut assembly = Assembly::new(loader, read, Some(address)).await?;
    if let Some(run) = &args.serving.run_id {
        assembly.pin(run).await?;
    }

    let format = args.log_format.unwrap_or(if is_json { LogFormat::Json } else { LogFormat::Text });
    let _log =
        logging::start(format, if args.no_access_log { Detail::Events } else { Detail::Requests });
    let (mut stops, hangups) = (Stops::new()?, Hangups::new()?);
    if let Some(admin) = admin {
        say(format!("admin on {admin}"));
        let dashboard = super::people::dashboard::at(admin)?;
        assembly.admin = Some(Box::new(AdminPort::new(OnGateway {
            dashboard,
            store: assembly.store.clone(),
            program: home.program.clone(),
        })));
    }
    socket_file.as_ref().inspect(|file| say(format!("socket at {}", file.0.display())));
    say(format!("listening on {address}"));
    if io::stderr().is_terminal() {
        say("in the agent's shell, run: eval \"$(continuum env)\"");
    }
    let stop = async move {
        stops.next().await;
        tracing::info!(
            "stopping once the requests in flight have ended; a second signal stops at once"
        );
        tokio::spawn(async move {
            stops.next().await;
            std::process::exit(Exit::Error.code().into());
        });
    };
    assembly.serve(listeners, hangups, stop).await;
    Ok(Exit::Fine)
}
