//! Closes the ways out that namespaces leave open: inherited descriptors, capabilities, Unix
//! sockets outside, and a few system calls.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::layout::is_socket;

/// Why a privilege could not be given up.
#[derive(Debug, thiserror::Error)]
pub enum HardeningError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Session(#[from] rustix::io::Errno),
    #[error(transparent)]
    SignalMask(#[from] nix::Error),
    #[error(transparent)]
    LandlockRules(#[from] landlock::RulesetError),
    #[error(transparent)]
    LandlockPath(#[from] landlock::PathFdError),
    #[error(transparent)]
    SeccompRules(#[from] seccompiler::BackendError),
    #[error(transparent)]
    SeccompInstall(#[from] seccompiler::Error),
}

/// The socket families that a network namespace confines. All others are refused: a virtual
/// machine's vsock, for example, would lead outside.
const CONFINED_FAMILIES: [i32; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// x86-64 also accepts each system call under its number in the x32 ABI, which has this bit set.
const X32_BIT: i64 = 0x4000_0000;
/// In the x32 ABI, `ioctl` has a different number.
const X32_IOCTL: i64 = 514;

/// Closes the inherited descriptors above stderr, because an open socket or directory leads outside.
/// Pipes stay open, since a shell's `<(...)` and make's job server use them.
pub fn close_inherited_descriptors() -> io::Result<()> {
    let entries: Vec<_> = std::fs::read_dir("/proc/self/fd")?.collect::<Result<_, _>>()?;
    let paths: Vec<_> = entries.into_iter().map(|entry| entry.path()).collect();
    for path in paths {
        let is_to_close = path.metadata().is_ok_and(|metadata| !metadata.file_type().is_fifo());
        let number = path.file_name().and_then(|name| name.to_str()?.parse::<i32>().ok());
        if is_to_close && let Some(fd @ 3..) = number {
            nix::unistd::close(fd)?;
        }
    }
    Ok(())
}

/// Empties the capability bounding set, so that the command has no capability even if it is root.
pub fn give_up_capabilities() -> io::Result<()> {
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            // The kernel knows no capability with this number, so all are gone.
            Err(rustix::io::Errno::INVAL) if number > 0 => break,
            other => other?,
        }
    }
    Ok(())
}

/// Uses Landlock to block every Unix socket that is created outside, now or later, except those in
/// `writable`. On a kernel too old for that, this does nothing, and the only protection is that
/// `mounts` has covered the sockets that existed at the start.
pub fn block_outside_sockets(writable: &BTreeSet<PathBuf>) -> Result<(), HardeningError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = strict.handle_access(AccessFs::ResolveUnix | AccessFs::Refer) else {
        return Ok(());
    };
    // Any Landlock ruleset forbids moving files between directories, unless it grants `Refer`.
    let mut ruleset =
        ruleset.create()?.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    for socket in writable.iter().filter(|path| is_socket(path)) {
        ruleset =
            ruleset.add_rule(PathBeneath::new(PathFd::new(socket)?, AccessFs::ResolveUnix))?;
    }
    ruleset.restrict_self()?;
    Ok(())
}

/// Installs a seccomp filter under which the system calls that could reach outside fail with EPERM.
/// `shares_process_group` says whether the command is in the same process group as the gateway.
pub fn filter_system_calls(shares_process_group: bool) -> Result<(), HardeningError> {
    let argument = |index, comparison, value: u64| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value)
    };
    let argument_is =
        |index, value| SeccompRule::new(vec![argument(index, SeccompCmpOp::Eq, value)?]);
    let other_family =
        CONFINED_FAMILIES.iter().map(|family| argument(0, SeccompCmpOp::Ne, *family as u64));
    // These two ioctls type text into the terminal, which the shell outside would then run.
    let typing = vec![argument_is(1, libc::TIOCSTI as _)?, argument_is(1, libc::TIOCLINUX as _)?];
    // A call is refused if any of its rules matches, or always if it has no rules.
    let mut refused = BTreeMap::from([
        (libc::SYS_socket, vec![SeccompRule::new(other_family.collect::<Result<_, _>>()?)?]),
        (libc::SYS_ioctl, typing.clone()),
        // io_uring can create sockets without calling `socket`.
        (libc::SYS_io_uring_setup, vec![]),
        // The kernel's keyrings are shared with the outside, and can make it look up a DNS name.
        (libc::SYS_add_key, vec![]),
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_request_key, vec![]),
    ]);
    if shares_process_group {
        // `kill(0, ...)` signals the whole process group, which includes the gateway.
        refused.insert(libc::SYS_kill, vec![argument_is(0, 0)?]);
    }
    if cfg!(target_arch = "x86_64") {
        let x32_calls = refused.clone().into_iter().chain([(X32_IOCTL, typing)]);
        refused.extend(x32_calls.map(|(number, rules)| (number | X32_BIT, rules)));
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
