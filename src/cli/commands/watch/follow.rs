//! `continuum watch`: watches one run until it is closed, or reads it to its end once.

use std::io::Write;
use std::sync::Arc;

use serde_json::json;

use crate::app::home::Home;
use crate::app::logging::{self, LogFormat, Verbosity};
use crate::app::outbound::own_ports;
use crate::app::signals::StopSignals;
use crate::cli::args::watch::WatchArgs;
use crate::cli::commands::people::webhooks::notify_of_watcher;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::Output;
use crate::ledger::runs::watch::{self, WatcherRole};
use crate::model::ids::RunId;
use crate::model::text::shell_word;
use crate::ops::recovery::restore::find;
use crate::ops::watch::judge::Judge;
use crate::ops::watch::report::{self, AdvisoryJson, WatchStatus};
use crate::ops::watch::{AgentState, Watcher, keep_watching};
use crate::store::{Access, blocking};

pub fn run(home: &Home, args: &WatchArgs, out: &mut Output) -> CliResult {
    let run = &args.run;
    let mut config = home.config()?;
    config.show_warnings();
    config.fill_readable_secrets();
    let policy = Arc::new(config.policy);
    let store = Arc::new(home.store_for(Access::Write, &policy)?);
    let (row, head) = find(&*store.database().snapshot()?, run)?;
    if !row.is_for(policy.bound_tenant.as_ref()) {
        return Err(CliError::no_such_run(run));
    }
    let skipped_before = watch::find(run, &*store.database().snapshot()?)?.skipped_through;
    let lease = store.database().announce(&home.presence(), None)?;
    let judge = home.judge(&policy, own_ports(home.presence().addresses()));
    let watcher = Watcher { store, policy, role: WatcherRole::Command(lease.id) };
    if !watcher.take_hold(run)? {
        let advice = format!("{} advice {}", home.program, shell_word(run.as_str()));
        let message = format!(
            "already_active: a gateway or another `watch` is watching '{run}'; `{advice}` shows what it finds"
        );
        return Err(CliError::new(Exit::Wait, message));
    }

    let _log = logging::start(
        if out.is_json { LogFormat::Json } else { LogFormat::Text },
        Verbosity::Warnings,
    );
    let mut session = Session { home, run, watcher, judge, told_through: head.sequence };
    let mut signals = StopSignals::new()?;
    let is_stopped = !args.once && session.follow(&mut signals, out)?;
    // A judge's failure is in the run's status, and so is reported below.
    session.watcher.catch_up(run, AgentState::Working, usize::MAX)?;
    if let Some(judge) = session.judge.clone().filter(|_| !is_stopped) {
        blocking::wait(async {
            tokio::select! {
                _ = judge.consult(session.watcher.clone(), run.clone()) => {}
                () = signals.next() => {}
            }
        });
    }
    let advisories = session.take_new()?;
    drop(lease);
    let Watcher { store, policy, .. } = &session.watcher;
    let status = WatchStatus::of(&*store.database().snapshot()?, run, policy)?;
    if out.is_json && args.once {
        out.json(&json!({"run_id": run, "watcher": status, "advisories": advisories}))?;
    } else {
        print(&advisories, out)?;
    }
    if status.fault.is_some() || status.skipped_through > skipped_before {
        Err(CliError::error(status.sentence()))
    } else {
        Ok(Exit::Success)
    }
}

struct Session<'a> {
    home: &'a Home,
    run: &'a RunId,
    watcher: Watcher,
    judge: Option<Arc<Judge>>,
    /// The advisories and faults up to this sequence are not news.
    told_through: u64,
}

impl Session<'_> {
    /// Prints advisories as they are raised, until the run is closed. Returns true if a signal came first.
    fn follow(&mut self, signals: &mut StopSignals, out: &mut Output) -> Result<bool, CliError> {
        let interval = self.watcher.policy.watch_settings().interval;
        let mut watching = tokio::task::JoinSet::new();
        watching.spawn(keep_watching(
            self.watcher.clone(),
            Some(self.run.clone()),
            self.judge.clone(),
        ));
        let is_stopped = loop {
            // The watcher itself warns of a store that fails, and outlasts that.
            print(&self.take_new().unwrap_or_default(), out)?;
            let run = self.run.clone();
            let row = self.watcher.store.read_blocking(move |snapshot| snapshot.run(&run));
            if row.is_ok_and(|row| row.is_none_or(|row| !row.is_open())) {
                break false;
            }
            if out.flow().is_break()
                || blocking::wait(async { tokio::time::timeout(interval, signals.next()).await })
                    .is_ok()
            {
                break true;
            }
        };
        blocking::wait(watching.shutdown());
        Ok(is_stopped)
    }

    /// Returns the advisories since the last call, and sends their webhooks.
    fn take_new(&mut self) -> Result<Vec<AdvisoryJson>, CliError> {
        let store = &self.watcher.store;
        let (run, after) = (self.run.clone(), self.told_through);
        let (raised, head) = store.read_blocking(move |snapshot| {
            Ok((report::advisories(snapshot, &run, after)?, snapshot.head(&run)?))
        })?;
        self.told_through = head.map_or(after, |head| head.sequence);
        if self.told_through > after {
            notify_of_watcher(self.home, store, self.run, after);
        }
        Ok(raised.into_iter().map(AdvisoryJson::new).collect())
    }
}

/// Prints each advisory on a line of its own, as text or as JSON.
fn print(advisories: &[AdvisoryJson], out: &mut Output) -> std::io::Result<()> {
    for advisory in advisories {
        if out.is_json { writeln!(out, "{}", json!(advisory))? } else { out.line(advisory.line())? }
    }
    out.flush()
}
