//! The command that `exec` runs, isolated or not.

use std::ffi::OsStr;
use std::io;
use std::process::ExitStatus;

use super::isolation::IsolatedProcess;
use crate::model::text::printable;

/// A running command.
pub enum Process {
    Plain(tokio::process::Child),
    Isolated(IsolatedProcess),
}

impl Process {
    /// Sends a signal to the command. This does nothing if the command has ended.
    pub fn signal(&mut self, number: i32) {
        match self {
            #[cfg(unix)]
            Self::Plain(child) => {
                // A child has an id only until it has been waited for, so the id cannot have been
                // reused for another process.
                if let Some(id) = child.id() {
                    send_signal(id, number);
                }
            }
            #[cfg(not(unix))]
            Self::Plain(_) => {}
            Self::Isolated(isolated) => isolated.signal(number),
        }
    }

    /// Waits for the command to end, and returns its exit code.
    pub async fn wait(&mut self) -> io::Result<u8> {
        match self {
            Self::Plain(child) => child.wait().await.map(exit_code),
            Self::Isolated(isolated) => isolated.wait().await.map(exit_code),
        }
    }
}

/// Sends a signal to a process, and ignores any failure.
#[cfg(unix)]
pub(super) fn send_signal(id: u32, number: i32) {
    use rustix::process::{Pid, Signal, kill_process};
    let id = id.try_into().ok().and_then(Pid::from_raw);
    if let Some((id, signal)) = id.zip(Signal::from_named_raw(number)) {
        let _ = kill_process(id, signal);
    }
}

/// Returns the exit code as a shell reports it. A death by signal N gives 128 + N.
pub(super) fn exit_code(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(number) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return (128 + number) as u8;
    }
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)
}

/// Describes a program that could not be started. Returns the exit code that a shell would give,
/// and the message for the user.
pub fn describe_spawn_failure(program: &OsStr, error: &io::Error) -> (u8, String) {
    let name = program.to_string_lossy();
    let (code, why) = match error.kind() {
        io::ErrorKind::NotFound if name.contains(' ') => {
            (127, "no such program; leave out the quotes, or run it with `sh -c`".into())
        }
        io::ErrorKind::NotFound => (127, "no such program; check its name, and PATH".into()),
        _ => (126, error.to_string()),
    };
    (code, format!("cannot run {}: {why}", printable(&name)))
}

/// Stops other processes of the same user from reading this process's memory and environment, which
/// hold secrets. This works only on Linux.
pub fn forbid_inspection() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}
