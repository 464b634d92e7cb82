//! The two processes, or *stages*, between `exec` and its command. Both run this same program.
//!
//! 1. The outer stage creates the namespaces, starts the second stage in them, and waits.
//! 2. The init stage is process 1 of the namespaces. It sets them up as their root user, moves into
//!    a nested user namespace that has no power over them, and runs the command.
//!
//! A stage starts no thread until it has entered its user namespace, because the kernel lets only a
//! single-threaded process do that.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{WaitOptions, getegid, geteuid};

use super::channel::Channel;
use super::hardening::HardeningError;
use super::messages::{Plan, StageReport};
use super::{hardening, mounts, network};
use crate::model::mistake::Mistake;
use crate::sandbox::process::{describe_spawn_failure, exit_code, forbid_inspection, send_signal};
use crate::sandbox::signals::PASSED_ON;

const NEEDS_NAMESPACES: &str = "it needs Linux 5.12 or later with user namespaces: check the sysctls \
    user.max_user_namespaces and, on Ubuntu, kernel.apparmor_restrict_unprivileged_userns. Most containers \
    forbid them; there, isolate the container itself";
/// The exit code that a shell reports for a process that SIGKILL ended.
const KILLED: i32 = 137;

/// The program names (`argv[0]`) by which this program knows that it is to act as a stage.
pub const OUTER: &str = "continuum-isolation";
const INIT: &str = "continuum-init";

/// Prepares to run this program as the stage `name`, with the user's command as its arguments.
/// `/proc/self/exe` is the running program even if its file has been replaced since it started.
pub fn stage_command(name: &str, command: &[OsString]) -> Command {
    let mut stage = Command::new("/proc/self/exe");
    stage.arg0(name).args(command);
    stage
}

/// If this process was started as a stage, runs that stage and returns its exit code.
pub fn run_if_stage() -> Option<u8> {
    let args: Vec<_> = std::env::args_os().collect();
    let result = match args.split_first()? {
        (name, command) if name == OUTER => run_outer_stage(command),
        (name, command) if name == INIT => run_init_stage(command),
        _ => return None,
    };
    Some(result.unwrap_or_else(|Mistake { cause, fix }| {
        // Sending fails only if `exec` has gone, and then there is nobody to tell.
        let report = StageReport::Failed { cause, fix };
        drop(Channel::on_stdin().and_then(|channel| channel.send(&report, None)));
        1
    }))
}

/// Turns an error into the message "cannot `what`: ...", with advice on enabling namespaces.
fn cannot<E: Display>(what: &str) -> impl FnOnce(E) -> Mistake {
    move |error| Mistake::new(format!("cannot {what}: {error}"), NEEDS_NAMESPACES)
}

fn forwarded_signals() -> SigSet {
    PASSED_ON.into_iter().filter_map(|number| Signal::try_from(number).ok()).collect()
}

fn run_outer_stage(command: &[OsString]) -> Result<u8, Mistake> {
    // This stage must survive the signals that are sent to the command's process group.
    forwarded_signals().thread_block().map_err(cannot("block signals"))?;
    hardening::close_inherited_descriptors().map_err(cannot("close descriptors"))?;
    enter_user_namespace(0, 0).map_err(cannot("make a user namespace"))?;
    // Only one more user namespace may be created, which is the one that init moves into. In
    // another, the command could arrange its mounts so that the gateway's home is not a mount
    // point, and then rename the home. This setting does not affect the system outside.
    std::fs::write("/proc/sys/user/max_user_namespaces", "1")
        .map_err(cannot("limit namespaces"))?;
    let others = CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWIPC;
    unshare(others).map_err(cannot("make network, mount and process namespaces"))?;
    stage_command(INIT, command)
        .status()
        .map(exit_code)
        .map_err(cannot("start their first process"))
}

/// Enters a new user namespace, in which the current user and group appear as `uid` and `gid`.
fn enter_user_namespace(uid: u32, gid: u32) -> io::Result<()> {
    let outer_uid = geteuid().as_raw();
    let outer_gid = getegid().as_raw();
    unshare(CloneFlags::CLONE_NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{uid} {outer_uid} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{gid} {outer_gid} 1"))
}

fn run_init_stage(command: &[OsString]) -> Result<u8, Mistake> {
    let channel = Channel::on_stdin().map_err(cannot("hear from exec"))?;
    let (plan, stdin): (Plan, _) = channel.receive().map_err(cannot("hear from exec"))?;
    let is_process_one = std::process::id() == 1;
    let (Some(stdin), Some((program, args)), true) = (stdin, command.split_first(), is_process_one)
    else {
        return Err(Mistake::new(
            "this is not the first process of a namespace",
            "use `continuum exec --isolate`",
        ));
    };
    let covers = mounts::build(&plan.layout, terminal_path(&stdin).as_deref())
        .map_err(cannot("set up its files"))?;
    set_up_network(&plan, &channel).map_err(cannot("set up its network"))?;
    drop_privileges(&plan).map_err(cannot("give up privileges"))?;
    for cover in covers {
        drop(cover.show_tracked_files());
    }
    channel.send(&StageReport::Ready, None).map_err(cannot("report to exec"))?;

    let id = match Command::new(program).args(args).stdin(stdin).spawn() {
        Ok(child) => child.id(),
        Err(error) => {
            let (code, message) = describe_spawn_failure(program, &error);
            let _ = writeln!(io::stderr(), "error: {message}");
            return Ok(code);
        }
    };
    let relay = move || {
        while let Ok((number, _)) = channel.receive() {
            send_signal(id, number);
        }
        // The channel has closed, so `exec` is gone or wants the command killed. When init exits,
        // the kernel kills every other process in the namespace.
        std::process::exit(KILLED)
    };
    std::thread::Builder::new().spawn(relay).map_err(cannot("pass signals on"))?;
    reap_until(id).map(exit_code).map_err(cannot("wait for the command"))
}

/// Returns the path of the terminal that the command's stdin, stdout or stderr is connected to.
fn terminal_path(stdin: &OwnedFd) -> Option<PathBuf> {
    let stdout = io::stdout();
    let stderr = io::stderr();
    let name = |fd| rustix::termios::ttyname(fd, Vec::new()).ok()?.into_string().ok();
    [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].into_iter().find_map(name).map(Into::into)
}

/// Configures the network, and sends `exec` the sockets that the gateway is to serve.
fn set_up_network(plan: &Plan, channel: &Channel) -> io::Result<()> {
    network::configure(plan.networks.iter().filter_map(|network| network.parse().ok()))?;
    channel.send(&StageReport::Proxy, Some(network::proxy_listener(plan.proxy_port)?.as_fd()))?;
    channel.send(&StageReport::Dns, Some(network::dns_socket()?.as_fd()))?;
    for port in &plan.ports {
        channel
            .send(&StageReport::Transparent, Some(network::transparent_listener(*port)?.as_fd()))?;
    }
    Ok(())
}

/// Gives up everything that the command must not inherit. None of this can be undone.
fn drop_privileges(plan: &Plan) -> Result<(), HardeningError> {
    if !plan.has_terminal {
        rustix::process::setsid()?;
    }
    let (uid, gid) = plan.user;
    enter_user_namespace(uid, gid)?;
    forbid_inspection()?;
    hardening::give_up_capabilities()?;
    hardening::block_outside_sockets(&plan.layout.writable)?;
    hardening::filter_system_calls(plan.has_terminal)?;
    // The signals are unblocked because the command inherits the mask. They cannot end this
    // process, since the kernel ignores a signal to process 1 that has no handler.
    Ok(forwarded_signals().thread_unblock()?)
}

/// Waits for the process `id` to end. Orphaned processes become init's children, so any of those
/// that end meanwhile are reaped too.
fn reap_until(id: u32) -> io::Result<ExitStatus> {
    loop {
        let ended = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?;
        if let Some((_, status)) = ended.filter(|(pid, _)| pid.as_raw_pid().unsigned_abs() == id) {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
    }
}
