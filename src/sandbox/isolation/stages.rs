//! The two processes between `exec` and its command. The first makes the namespaces. The second is
//! their init: it is root there while it sets them up, then steps into a user namespace that has no
//! power over them, and runs the command.
//!
//! Each has one thread until then, as entering a user namespace demands.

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
use super::{Plan, Report, limits, mounts, network};
use crate::model::mistake::Mistake;
use crate::sandbox::process::{exit_code, keep_private, not_started, send_signal};
use crate::sandbox::signals::PASSED_ON;

const NEEDS_NAMESPACES: &str = "it needs Linux 5.12 or later with user namespaces: check the sysctls \
    user.max_user_namespaces and, on Ubuntu, kernel.apparmor_restrict_unprivileged_userns. Most containers \
    forbid them; there, isolate the container itself";
const KILLED: i32 = 137;

/// A stage is this program under one of these names, with the command as its arguments.
pub const OUTER: &str = "continuum-isolation";
const INIT: &str = "continuum-init";

/// Even if the program's file has been replaced since it started.
pub fn stage(name: &str, command: &[OsString]) -> Command {
    let mut stage = Command::new("/proc/self/exe");
    stage.arg0(name).args(command);
    stage
}

/// Gives the exit code, if this process is a stage.
pub fn run_if_stage() -> Option<u8> {
    let args: Vec<_> = std::env::args_os().collect();
    let ran = match args.split_first()? {
        (name, command) if name == OUTER => make_namespaces(command),
        (name, command) if name == INIT => be_init(command),
        _ => return None,
    };
    Some(ran.unwrap_or_else(|Mistake { cause, fix }| {
        // If `exec` has gone, there is nobody to tell.
        drop(Channel::on_stdin().and_then(|it| it.send(&Report::Failed { cause, fix }, None)));
        1
    }))
}

fn cannot<E: Display>(what: &str) -> impl FnOnce(E) -> Mistake {
    move |error| Mistake::new(format!("cannot {what}: {error}"), NEEDS_NAMESPACES)
}

fn passed_on() -> SigSet {
    PASSED_ON.into_iter().filter_map(|number| Signal::try_from(number).ok()).collect()
}

fn make_namespaces(command: &[OsString]) -> Result<u8, Mistake> {
    // It must outlive the signals that are sent to the command's process group.
    passed_on().thread_block().map_err(cannot("block signals"))?;
    limits::close_inherited().map_err(cannot("close descriptors"))?;
    become_user((0, 0)).map_err(cannot("make a user namespace"))?;
    // The one that init steps into. In another the command could mount, and where the home is not a
    // mount point it can be renamed. The setting is this namespace's own.
    std::fs::write("/proc/sys/user/max_user_namespaces", "1")
        .map_err(cannot("limit namespaces"))?;
    let others = CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWIPC;
    unshare(others).map_err(cannot("make network, mount and process namespaces"))?;
    stage(INIT, command).status().map(exit_code).map_err(cannot("start their first process"))
}

/// Enters a new user namespace, in which this user has these ids.
fn become_user((uid, gid): (u32, u32)) -> io::Result<()> {
    let (outer_uid, outer_gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{uid} {outer_uid} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{gid} {outer_gid} 1"))
}

fn be_init(command: &[OsString]) -> Result<u8, Mistake> {
    let channel = Channel::on_stdin().map_err(cannot("hear from exec"))?;
    let (plan, stdin): (Plan, _) = channel.receive().map_err(cannot("hear from exec"))?;
    let (Some(stdin), Some((program, args)), 1) =
        (stdin, command.split_first(), std::process::id())
    else {
        return Err(Mistake::new(
            "this is not the first process of a namespace",
            "use `continuum exec --isolate`",
        ));
    };
    let stand_ins = mounts::build(&plan.layout, terminal(&stdin).as_deref())
        .map_err(cannot("set up its files"))?;
    set_up_network(&plan, &channel).map_err(cannot("set up its network"))?;
    step_down(&plan).map_err(cannot("give up privileges"))?;
    stand_ins.into_iter().for_each(|it| drop(it.show_tracked()));
    channel.send(&Report::Ready, None).map_err(cannot("report to exec"))?;

    let id = match Command::new(program).args(args).stdin(stdin).spawn() {
        Ok(child) => child.id(),
        Err(error) => {
            let (code, message) = not_started(program, &error);
            let _ = writeln!(io::stderr(), "error: {message}");
            return Ok(code);
        }
    };
    let relay = move || {
        while let Ok((number, _)) = channel.receive() {
            send_signal(id, number);
        }
        // When init ends, the kernel kills everything else in the namespace.
        std::process::exit(KILLED)
    };
    std::thread::Builder::new().spawn(relay).map_err(cannot("pass signals on"))?;
    reap_until(id).map(exit_code).map_err(cannot("wait for the command"))
}

fn terminal(stdin: &OwnedFd) -> Option<PathBuf> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let name = |fd| rustix::termios::ttyname(fd, Vec::new()).ok()?.into_string().ok();
    [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].into_iter().find_map(name).map(Into::into)
}

fn set_up_network(plan: &Plan, channel: &Channel) -> io::Result<()> {
    network::configure(plan.networks.iter().filter_map(|network| network.parse().ok()))?;
    channel.send(&Report::Proxy, Some(network::proxy(plan.proxy_port)?.as_fd()))?;
    channel.send(&Report::Dns, Some(network::name_server()?.as_fd()))?;
    for port in &plan.ports {
        channel.send(&Report::Landing, Some(network::landing(*port)?.as_fd()))?;
    }
    Ok(())
}

fn step_down(plan: &Plan) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    if !plan.has_terminal {
        rustix::process::setsid()?;
    }
    become_user(plan.user)?;
    keep_private()?;
    limits::give_up_capabilities()?;
    limits::bar_outside_sockets(&plan.layout.writable)?;
    limits::filter_system_calls(plan.has_terminal)?;
    // The command inherits the mask. As init, this process ignores them anyway.
    Ok(passed_on().thread_unblock()?)
}

/// Orphans become init's children.
fn reap_until(id: u32) -> io::Result<ExitStatus> {
    loop {
        let ended = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?;
        if let Some((_, status)) = ended.filter(|(it, _)| it.as_raw_pid().unsigned_abs() == id) {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
    }
}
