//! One launch of `exec`'s command: a gateway of its own, the process, and the summary.

use std::sync::Arc;

use super::command::{AgentCommand, GatewayLink};
use super::serving::{CommandEnd, serve_command};
use super::summary::Summary;
use crate::app::assembly::Assembly;
use crate::app::home::Home;
use crate::app::loading::{GatewayKind, GatewayMode, GatewayOptions, Loader};
use crate::app::logging::{self, LogFormat, Verbosity};
use crate::app::notices::warn;
use crate::app::variables::run_or_inherited;
use crate::cli::args::ExecArgs;
use crate::cli::commands::people::webhooks::notify_of_watcher;
use crate::cli::exit::{CliError, Exit};
use crate::gateway::telemetry::tally::{RequestCounts, RequestTally};
use crate::ledger::launches::lifecycle::{BeginError, BeginLaunch, Begun, EndLaunch};
use crate::ledger::runs::watch::WatcherRole;
use crate::model::digest::PartsHasher;
use crate::model::ids::RunId;
use crate::model::launch::{LaunchKind, LaunchRef};
use crate::ops::agent::launches::{LaunchError, check_records, describe_dropped};
use crate::ops::operator::restarts::{RestartBlocker, find_blocker, has_open_work};
use crate::ops::watch::Watcher;
use crate::policy::access::agents::{Guest, Token};
use crate::sandbox::signals::Signals;
use crate::store::{AccessError, Store, blocking};

/// How a launch ended, and whether another may follow it.
pub struct LaunchOutcome {
    pub command: CommandEnd,
    pub run: RunId,
    /// Why a restart would not help. This is looked for only if one may follow.
    pub blocker: Option<RestartBlocker>,
}

/// What the launches of one `exec` share.
pub struct Launcher<'a> {
    pub home: &'a Home,
    /// The same home, except that in a dry run its ledger is a copy.
    pub gateway_home: &'a Home,
    pub args: &'a ExecArgs,
    pub is_json: bool,
    /// The run of the first launch, which the later ones keep.
    pub run: Option<RunId>,
    /// Signals are caught from just before the first command starts.
    pub signals: Option<Signals>,
}

impl Launcher<'_> {
    /// Runs the command once. Each launch has a new gateway on a new port, so a process that an
    /// earlier launch left behind can send nothing.
    pub fn launch(&mut self, may_restart: bool) -> Result<LaunchOutcome, CliError> {
        let Self { home, args, is_json, .. } = *self;
        let kind = args.durability.kind();
        let link = GatewayLink::choose(home, args.isolate)?;
        // The gateway's own copy of the config drops the agents' tokens. This copy keeps them, so
        // that they can be removed from the command's environment.
        let config = home.config()?;
        let named_run = run_or_inherited(self.run.clone())?;
        if kind.is_durable() {
            if named_run.is_none() {
                return Err(CliError::usage(LaunchError::RunNotNamed));
            }
            check_records(&config.policy).map_err(CliError::usage)?;
        }
        let agent = match &args.agent {
            Some(name) => Some(config.agent(name)?),
            None => config.tokenless_local_agent()?,
        };
        // Other users of the machine can connect to loopback too. So unless the command is isolated,
        // an agent that needs a token gets a password for this one command.
        let needs_password = !args.isolate && agent.is_some_and(|agent| agent.token.is_some());
        let password = needs_password.then(new_password).transpose()?;
        let token = password.as_ref().and_then(|password| Token::of(password.as_bytes()));
        let guest = agent.map(|agent| Guest { agent: agent.name.clone(), token });

        let options = GatewayOptions {
            kind: GatewayKind::Private { guest, is_isolated: args.isolate },
            tenant: args.serving.tenant.clone(),
            mode: match (args.dry_run, args.serving.learn) {
                (true, _) => GatewayMode::DryRun,
                (_, true) => GatewayMode::Learning,
                _ => GatewayMode::Enforcing,
            },
        };
        let mut loader = Loader::new(self.gateway_home, options);
        let loaded = loader.read()?;
        loader.set_own_addresses(link.address()?.into_iter().collect());
        let mut assembly = Assembly::new(loader, loaded, None)?;
        let run = assembly.pin_for_command(named_run, agent)?;
        let pinned = run.clone();
        let head_before = assembly.store.read_blocking(move |snapshot| snapshot.head(&pinned))?;
        let sequence_before = head_before.map_or(0, |head| head.sequence);
        let begun = self.begin(&assembly, &run, kind)?;
        let tally = Arc::new(RequestTally::default());
        assembly.tally = Some(tally.clone());
        assembly.launch = Some(begun.map_or(LaunchRef::Outside, |begun| begun.reference()));
        let store = assembly.store.clone();
        let policy = assembly.setup().policy.clone();
        // The lease is held until the summary has been printed. Without it the ledger would count
        // the requests in flight as unknown, and the summary would count them twice.
        let _lease = assembly.lease.clone();

        let format = if is_json { LogFormat::Json } else { LogFormat::Text };
        let verbosity = if args.verbose { Verbosity::Requests } else { Verbosity::Warnings };
        let log = logging::start(format, verbosity);
        let signals = match &mut self.signals {
            Some(signals) => signals,
            none => none.insert(Signals::catch()?),
        };
        let command =
            AgentCommand { home, args, config: &config, assembly: &assembly, run: &run, password };
        let ended = command.start(link).and_then(|(mut process, listeners)| {
            blocking::wait(serve_command(assembly, listeners, &mut process, signals))
        });
        drop(log);

        let exit = ended.as_ref().map_or_else(|error| error.exit, |end| end.exit);
        let was_told_to_stop = ended.as_ref().is_ok_and(|end| end.was_told_to_stop);
        let end = begun.map(|begun| {
            let is_unfinished = was_told_to_stop || has_left_work(&tally.counts(), &store, &run)?;
            store.run_blocking(EndLaunch {
                run: run.clone(),
                launch: begun.number,
                exit_code: exit.code(),
                is_unfinished,
            })
        });
        let end = end
            .transpose()
            .inspect_err(|error| warn(format!("the launch's end was not logged: {error}")));
        let command = ended?;
        let is_superseded = kind.is_durable() && matches!(end, Ok(Some(None)));
        let launch = end.ok().flatten().flatten();
        let mut summary = Summary::gather(&tally, &store, &run, begun, launch, args.dry_run);
        if policy.watch_settings().gateways {
            let watcher = Watcher {
                store: store.clone(),
                policy: policy.clone(),
                role: WatcherRole::Passing,
            };
            summary.add_advice(&watcher, sequence_before);
            notify_of_watcher(home, &store, &run, sequence_before);
        }
        summary.print(is_json);
        if let Some(path) = &args.draft_plan {
            super::dry_run::write_draft(path, &tally.counts(), &run, &policy)?;
        }

        let mut blocker = None;
        if may_restart && command.exit != Exit::Child(0) {
            let (run, number) = (run.clone(), begun.map(|begun| begun.number));
            blocker = store
                .read_blocking(move |snapshot| find_blocker(snapshot, &run, number, &policy))?
                .or(is_superseded.then_some(RestartBlocker::Superseded));
        }
        Ok(LaunchOutcome { command, run, blocker })
    }

    /// Logs the launch's start. A plain command runs even where no launch can begin, as in a run
    /// that is closed, because its reads are still allowed there.
    fn begin(
        &self,
        assembly: &Assembly,
        run: &RunId,
        kind: LaunchKind,
    ) -> Result<Option<Begun>, CliError> {
        let mut command = PartsHasher::new("command");
        for word in &self.args.command {
            command.add(word.as_encoded_bytes());
        }
        let gateway = Some(assembly.lease.id);
        let begin = BeginLaunch { run: run.clone(), kind, command: command.finish(), gateway };
        match assembly.store.run_blocking(begin)? {
            Ok(begun) => {
                announce(&begun, run);
                Ok(Some(begun))
            }
            Err(BeginError::RunClosed(..)) if !kind.is_durable() => Ok(None),
            Err(declined) => Err(CliError::error(declined)),
        }
    }
}

/// Whether the launch met a refusal or a doubt that its run has not got past. Many agents exit 0 then.
fn has_left_work(counts: &RequestCounts, store: &Store, run: &RunId) -> Result<bool, AccessError> {
    if counts.refused + counts.doubted == 0 {
        return Ok(false);
    }
    let run = run.clone();
    store.read_blocking(move |snapshot| has_open_work(snapshot, &run))
}

/// Says before the command starts what a person would not expect of its launch.
fn announce(begun: &Begun, run: &RunId) {
    if begun.follows_success && begun.recordings > 0 {
        warn(format!(
            "the run '{run}' has already succeeded, so this launch replays what matches it and sends the rest as new; new work needs a new --run-id"
        ));
    }
    if begun.dropped > 0 {
        warn(describe_dropped(begun.dropped));
    }
}

fn new_password() -> Result<String, CliError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(CliError::error)?;
    Ok(hex::encode(bytes))
}
