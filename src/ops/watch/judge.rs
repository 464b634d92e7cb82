//! Asks the judge about runs. A slow judge holds up no rule, since it has a cursor and a loop of its own.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::Watcher;
use super::reading::{LOOKBACK, events_between};
use crate::ledger::StoreResult;
use crate::ledger::runs::watch::{self, Stretch};
use crate::model::event::Event;
use crate::model::ids::RunId;
use crate::model::watch::{WatchFault, WatchStage};
use crate::ops::catalog;
use crate::ops::recovery::restore::restore;
use crate::ops::recovery::{RunError, RunResult};
use crate::ops::shell::{self, ShellError};
use crate::ops::summary::summary;
use crate::policy::ShellCommand;
use crate::store::{Snapshot, blocking};
use crate::watch::judge::{BadAnswer, Question, ShownEvent, calls_for_question};

const MAX_QUESTIONS_AT_ONCE: usize = 4;
const MAX_WAITING_RUNS: usize = 100_000;

/// The judge's command, and how to start it.
pub struct Judge {
    pub command: ShellCommand,
    /// The directory in which the command runs, and which has the skills.
    pub project: PathBuf,
    /// Sets the command's environment.
    pub prepare: Box<dyn Fn(&mut Command) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Command(#[from] ShellError),
    #[error(transparent)]
    Answer(#[from] BadAnswer),
}

impl Judge {
    /// Asks about a run's newest events, unless the judge has seen them. Returns whether it was asked.
    /// A failure is also logged as a fault.
    pub async fn consult(
        self: Arc<Self>,
        watcher: Watcher,
        run: RunId,
    ) -> Result<bool, JudgeError> {
        let asked = self.ask(&watcher, &run).await;
        if let Err(why) = asked.as_ref().map_err(ToString::to_string) {
            drop(
                blocking::run(move || {
                    watcher.record_fault(&run, WatchFault::of(WatchStage::Judge, &why))
                })
                .await,
            );
        }
        asked
    }

    /// The command is awaited here and not on a thread, so that dropping this future kills it.
    async fn ask(self: Arc<Self>, watcher: &Watcher, run: &RunId) -> Result<bool, JudgeError> {
        let (judge, reader, run) = (self.clone(), watcher.clone(), run.clone());
        let read = move || reader.read(|snapshot| judge.question(&reader, snapshot, &run));
        let Some((question, stretch)) = blocking::run(read).await.map_err(RunError::from)?? else {
            return Ok(false);
        };
        let prepare = |command: &mut Command| (self.prepare)(command.current_dir(&self.project));
        let output = shell::run(&self.command, &json!(question), prepare).await?;
        let advisory = question.check_answer(&output)?;
        let writer = watcher.clone();
        let write = move || match advisory {
            Some(advisory) => writer.raise(WatchStage::Judge, stretch, advisory).map(drop),
            None => Ok(writer.save(WatchStage::Judge, vec![stretch]).map(drop)?),
        };
        blocking::run(write).await.map_err(RunError::from)??;
        Ok(true)
    }

    fn question(
        &self,
        watcher: &Watcher,
        snapshot: &Snapshot,
        run: &RunId,
    ) -> RunResult<Option<(Question, Stretch)>> {
        let progress = watch::find(run, snapshot)?;
        if watcher.role.is_shut_out(&progress, snapshot, snapshot.now()) {
            return Ok(None);
        }
        let restored = restore(snapshot, run)?;
        let after = progress.judge.through;
        let through = restored.head.sequence;
        let events = events_between(snapshot, run, through.saturating_sub(LOOKBACK), through)?;
        let is_news = |event: &Event| calls_for_question(event, after, snapshot.now());
        if !restored.run.is_for(watcher.policy.bound_tenant.as_ref()) || !events.iter().any(is_news)
        {
            return Ok(None);
        }
        let show = |event: &Event| Ok(ShownEvent::new(event, &summary(&event.fact, snapshot)?));
        let shown = events.iter().map(show).collect::<StoreResult<_>>()?;
        let tools = catalog::of_run(snapshot, run, &events, &self.project)?;
        let question = Question::new(run, &restored.state.goal.description, shown, tools);
        Ok(Some((question, Stretch { run: run.clone(), after, through })))
    }
}

/// The runs that have had events since the judge was last asked about them.
pub(super) struct JudgeQueue {
    judge: Arc<Judge>,
    waiting: Mutex<HashSet<RunId>>,
}

impl JudgeQueue {
    pub fn new(judge: Arc<Judge>) -> Self {
        Self { judge, waiting: Mutex::default() }
    }

    fn waiting(&self) -> MutexGuard<'_, HashSet<RunId>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, run: &RunId) {
        let mut waiting = self.waiting();
        if waiting.len() < MAX_WAITING_RUNS && !waiting.contains(run) {
            waiting.insert(run.clone());
        }
    }

    /// A judge that has failed is asked again only once the run has new events, since asking may cost money.
    pub async fn ask_forever(&self, watcher: &Watcher) {
        let settings = watcher.policy.watch_settings();
        let mut asked_at = HashMap::<RunId, Instant>::new();
        loop {
            tokio::time::sleep(settings.interval).await;
            asked_at.retain(|_, time| time.elapsed() < settings.judge_interval);
            let due: Vec<_> =
                self.waiting().extract_if(|run| !asked_at.contains_key(run)).collect();
            let ask = |run: RunId| {
                let consulting = self.judge.clone().consult(watcher.clone(), run.clone());
                async move { consulting.await.unwrap_or(true).then_some(run) }
            };
            let mut asked = stream::iter(due).map(ask).buffer_unordered(MAX_QUESTIONS_AT_ONCE);
            while let Some(run) = asked.next().await {
                asked_at.extend(run.map(|run| (run, Instant::now())));
            }
        }
    }
}
