//! Runs a plan's acceptance commands and checks. They run on what the agent wrote, so they get no
//! secret, and where the system can isolate them, no network and no sight of the gateway's files.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use sha2::{Digest as _, Sha256};
use tokio::time::timeout;

use super::home::Home;
use super::isolation::{check_home_is_not_nested, offline_confinement};
use super::notices::{say, warn};
use super::settings::Config;
use crate::model::digest::Digest;
use crate::model::mistake::Mistake;
use crate::model::plan::CommandRun;
use crate::model::text::printable;
use crate::ops::operator::plans::judge::CommandRunner;
use crate::sandbox::isolation::IsolatedProcess;
use crate::sandbox::process::{Process, describe_spawn_failure};
use crate::sandbox::{Confinement, secrets};
use crate::store::{Location, blocking};

/// The variable in which a check gets the evidence that it is to confirm.
const OBSERVATION_VARIABLE: &str = "CONTINUUM_OBSERVATION";
/// The exit codes of a command that could not be started, which say nothing of the step's work.
const NOT_STARTED: [u8; 2] = [126, 127];
const MAX_LINE_BYTES: u64 = 16 * 1024;
/// A process that the command leaves behind may keep its output open.
const MAX_OUTPUT_LAG: Duration = Duration::from_secs(2);
const MAX_GIT_TIME: Duration = Duration::from_secs(10);

pub struct PlanCommands<'a> {
    pub home: &'a Home,
    /// The config, with the secrets filled that can be.
    pub config: &'a Config,
    pub may_isolate: bool,
}

impl CommandRunner for PlanCommands<'_> {
    fn run(
        &self,
        words: &[String],
        directory: &Path,
        observation: Option<&str>,
    ) -> Result<CommandRun, Mistake> {
        say(format!("running `{}`", printable(&words.join(" "))));
        let failed =
            |error: io::Error| Mistake::new(format!("the command broke off: {error}"), "try again");
        let (reader, writer) = io::pipe().map_err(failed)?;
        let stderr = writer.try_clone().map_err(failed)?;
        let prepare = |command: &mut Command| {
            self.remove_secrets(command);
            command.envs(observation.map(|json| (OBSERVATION_VARIABLE, json)));
            command.stdout(writer).stderr(stderr);
        };
        let output = OutputRelay::start(reader).map_err(failed)?;
        let words: Vec<OsString> = words.iter().map(Into::into).collect();
        let isolated = self.may_isolate && can_isolate();
        let mut process = match isolated {
            true => self.start_isolated(&words, directory, prepare)?,
            false => start_plain(&words, directory, prepare)?,
        };
        let time_limit = self.config.policy.plans.timeout;
        let ended = blocking::wait(async { timeout(time_limit, process.wait()).await });
        drop(process);
        let exit_code = ended.ok().transpose().map_err(failed)?;
        let output = output.finish();
        if exit_code.is_some_and(|code| NOT_STARTED.contains(&code)) {
            return Err(Mistake::new(
                "the command could not be started",
                "check its name, and PATH",
            ));
        }
        Ok(CommandRun { exit_code, output, isolated })
    }

    /// `git rev-parse` runs no hook or filter, so the agent's `.git/config` can make it run nothing.
    fn commit_in(&self, directory: &Path) -> Option<String> {
        let mut git = tokio::process::Command::new("git");
        git.args(["rev-parse", "--verify", "--quiet", "HEAD"]).current_dir(directory);
        git.stdin(Stdio::null()).kill_on_drop(true);
        let output =
            blocking::wait(async { timeout(MAX_GIT_TIME, git.output()).await }).ok()?.ok()?;
        let commit = str::from_utf8(&output.stdout).ok()?.trim();
        (output.status.success() && hex::decode(commit).is_ok()).then(|| commit.into())
    }
}

impl PlanCommands<'_> {
    fn remove_secrets(&self, command: &mut Command) {
        secrets::remove_config_secrets(command, &self.config.policy);
        if let Location::Postgres(database) = &self.home.db {
            secrets::remove_database_password(command, database);
        }
    }

    fn start_isolated(
        &self,
        words: &[OsString],
        directory: &Path,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Process, Mistake> {
        check_home_is_not_nested(self.home)
            .map_err(|error| Mistake::new(error.to_string(), "use --home"))?;
        let confinement = offline_confinement(self.home, self.config, directory);
        let started = IsolatedProcess::start(confinement, words, |command| {
            prepare(command);
            command.env_remove("TMPDIR");
        });
        // With its listeners dropped, the command has nobody to connect to.
        started.map(|(process, _)| Process::Isolated(process)).map_err(|why| {
            let cause =
                format!("the command was not run, since it cannot be isolated: {}", why.cause);
            Mistake::new(cause, format!("{}, or use --no-isolate", why.fix))
        })
    }
}

/// Finds out whether this system can isolate a command, and warns if it cannot. The trial involves none
/// of the project's files, so that an agent cannot make it fail in order to be run unconfined.
fn can_isolate() -> bool {
    let confinement = Confinement { directory: Some("/".into()), ..Confinement::default() };
    match IsolatedProcess::start(confinement, &["true".into()], |_| {}) {
        Ok((mut process, _)) => {
            drop(blocking::wait(process.wait()));
            true
        }
        Err(why) => {
            warn(format!(
                "the command runs unconfined, since this system cannot isolate it: {}",
                why.cause
            ));
            false
        }
    }
}

fn start_plain(
    words: &[OsString],
    directory: &Path,
    prepare: impl FnOnce(&mut Command),
) -> Result<Process, Mistake> {
    let program = words.first().cloned().unwrap_or_default();
    let mut command = Command::new(&program);
    prepare(command.args(words.iter().skip(1)).current_dir(directory).stdin(Stdio::null()));
    let child = tokio::process::Command::from(command).kill_on_drop(true).spawn();
    child.map(Process::Plain).map_err(|error| {
        let (_, message) = describe_spawn_failure(&program, &error);
        Mistake::new(message, "nothing was recorded")
    })
}

/// Hashes a command's output, and shows it on stderr with its control characters escaped.
struct OutputRelay {
    hasher: Arc<Mutex<Sha256>>,
    ended: mpsc::Receiver<()>,
}

impl OutputRelay {
    fn start(output: PipeReader) -> io::Result<Self> {
        let hasher = Arc::new(Mutex::new(Sha256::new()));
        let shared = hasher.clone();
        let (running, ended) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _running = running;
            let mut output = BufReader::new(output);
            let mut line = Vec::new();
            while let Ok(1..) = output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                shared.lock().unwrap_or_else(PoisonError::into_inner).update(&line);
                say(format!(
                    "  {}",
                    printable(
                        &String::from_utf8_lossy(line.trim_ascii_end()).replace('\t', "    ")
                    )
                ));
                line.clear();
            }
        })?;
        Ok(Self { hasher, ended })
    }

    fn finish(self) -> Digest {
        let _ = self.ended.recv_timeout(MAX_OUTPUT_LAG);
        let hasher = self.hasher.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Digest(hasher.finalize().into())
    }
}
