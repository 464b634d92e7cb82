//! Builds an isolated command's view of the file system, from inside its mount namespace. The view
//! is the host's file system made read-only, with the exceptions that a [`Layout`] lists.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_bind, mount_bind_recursive, mount_change, move_mount, open_tree, unmount,
};

use super::layout::{Layout, VirtualFile};
use super::tracked::DirectoryCover;

/// A scratch directory for the files that get mounted over other paths. It is removed at the end.
const STAGING: &str = "/dev/.staging";
/// The only devices that the command gets.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// These paths are made read-only. Root can write to them without any capability, and could thereby
/// have the kernel run a program outside.
const KERNEL_SETTINGS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];
const NO_SUID_OR_DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// A copy of a mount that is not attached anywhere yet. Changes to the attached mounts, such as
/// making them read-only, do not affect it.
struct DetachedMount {
    tree: OwnedFd,
    target: PathBuf,
    is_directory: bool,
}

impl DetachedMount {
    /// Copies the mounts at `source` and below, to be attached at `target` later.
    fn new(source: &Path, target: &Path) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = with_path(source, open_tree(CWD, source, flags))?;
        Ok(Self { tree, target: target.into(), is_directory: source.is_dir() })
    }

    fn attach(self) -> io::Result<()> {
        let Self { tree, target, is_directory } = self;
        create_mount_point(&target, is_directory)?;
        with_path(
            &target,
            move_mount(tree, "", CWD, &target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH),
        )
    }
}

/// Builds the view, and returns the covers of the hidden directories. `terminal` is the path of the
/// command's terminal, if it has one. The order of the steps matters, since a later mount lies on
/// top of an earlier one.
pub fn build(layout: &Layout, terminal: Option<&Path>) -> io::Result<Vec<DirectoryCover>> {
    // Without this, a file system that is mounted outside later would appear inside, writable.
    with_path("/", mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC))?;
    // Set aside what must stay writable.
    let devices: Vec<_> = DEVICES
        .iter()
        .map(|name| Path::new("/dev").join(name))
        .filter(|path| path.exists())
        .collect();
    let mut set_aside = Vec::new();
    for path in devices.iter().chain(&layout.writable) {
        set_aside.push(DetachedMount::new(path, path)?);
    }
    if let Some(terminal) = terminal
        && let Ok(console) = DetachedMount::new(terminal, Path::new("/dev/console"))
    {
        set_aside.push(console);
    }

    // Make everything read-only, and give the command system directories of its own.
    make_read_only(Path::new("/"))?;
    mount_proc()?;
    mount_dev()?;
    // These directories hold the sockets of the system's services, including its name resolver.
    for path in real_directories(["/run", "/var/run"]) {
        mount_tmpfs(path, 0o755)?;
    }
    for path in real_directories(["/tmp", "/var/tmp"]) {
        mount_overlay(path).or_else(|_| mount_tmpfs(path, 0o1777))?;
    }

    // Put the writable paths back, and protect what lies within them.
    for mount in set_aside {
        mount.attach()?;
    }
    // A device on a read-only mount can still be written to, but root cannot change its mode.
    for path in &devices {
        set_mount_attributes(path, libc::MOUNT_ATTR_RDONLY)?;
    }
    for path in layout.pinned.iter().chain(&layout.read_only) {
        with_path(path, mount_bind_recursive(path, path))?;
    }
    for path in &layout.read_only {
        make_read_only(path)?;
    }

    // Cover what the command must not see.
    let mut covers = Vec::new();
    for path in &layout.hidden {
        covers.extend(hide(path, &layout.shown)?);
    }
    for path in &layout.sockets {
        // A socket may have gone since the layout was made.
        if let Err(error) = cover_file(path, b"", 0)
            && path.exists()
        {
            return Err(error);
        }
    }
    for VirtualFile { path, content } in &layout.replaced {
        create_mount_point(path, false)?;
        cover_file(path, content, 0o644)?;
    }
    with_path(STAGING, unmount(STAGING, UnmountFlags::DETACH))?;
    with_path(STAGING, fs::remove_dir(STAGING))?;
    // The working directory still refers to the old mount, until it is entered again.
    with_path(&layout.directory, std::env::set_current_dir(&layout.directory))?;
    Ok(covers)
}

/// Adds `path` to the message of an error.
fn with_path<T>(path: impl AsRef<Path>, result: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    result.map_err(Into::into).map_err(|error| {
        io::Error::new(error.kind(), format!("{}: {error}", path.as_ref().display()))
    })
}

/// Keeps those of the paths that are directories, and not links to directories.
fn real_directories(paths: [&str; 2]) -> impl Iterator<Item = &Path> {
    let paths = paths.into_iter().map(Path::new);
    paths.filter(|path| path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()))
}

/// Creates an empty file or directory at `path` if nothing is there. A path can be missing only in
/// one of the new, empty file systems, which are writable.
fn create_mount_point(path: &Path, is_directory: bool) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let created = match path.parent() {
        Some(parent) if !is_directory => {
            fs::create_dir_all(parent).and_then(|()| fs::write(path, ""))
        }
        _ => fs::create_dir_all(path),
    };
    with_path(path, created)
}

fn mount_tmpfs(path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
    let path = path.as_ref();
    let options = CString::new(format!("mode={mode:o}"))?;
    create_mount_point(path, true)?;
    with_path(path, mount("tmpfs", path, "tmpfs", NO_SUID_OR_DEVICES, options.as_c_str()))
}

/// Mounts a `/proc` that shows only the processes in the namespace.
fn mount_proc() -> io::Result<()> {
    // The kernel refuses the new mount unless it treats access times as the old one does.
    let old = with_path("/proc", rustix::fs::statvfs("/proc"))?.f_flag.bits() as libc::c_ulong;
    let mut flags = NO_SUID_OR_DEVICES | MountFlags::NOEXEC;
    flags.set(MountFlags::NOATIME, old & libc::ST_NOATIME != 0);
    flags.set(MountFlags::NODIRATIME, old & libc::ST_NODIRATIME != 0);
    flags.set(MountFlags::STRICTATIME, old & (libc::ST_NOATIME | libc::ST_RELATIME) == 0);
    with_path("/proc", mount("proc", "/proc", "proc", flags, None))?;
    for path in KERNEL_SETTINGS.map(Path::new).into_iter().filter(|path| path.exists()) {
        with_path(path, mount_bind_recursive(path, path))?;
        make_read_only(path)?;
    }
    Ok(())
}

/// Mounts an empty `/dev`, with pseudo-terminals of its own. [`build`] adds the [`DEVICES`].
fn mount_dev() -> io::Result<()> {
    mount_tmpfs("/dev", 0o755)?;
    mount_tmpfs("/dev/shm", 0o1777)?;
    mount_tmpfs(STAGING, 0o700)?;
    fs::create_dir("/dev/pts")?;
    let options = c"newinstance,ptmxmode=0666,mode=620";
    with_path("/dev/pts", mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, options))?;
    DEVICE_LINKS.iter().try_for_each(|(link, target)| symlink(target, link))
}

/// Mounts an overlay on `path`. The existing files stay readable, but the sockets among them lead
/// nowhere, and what the command writes is not seen outside.
fn mount_overlay(path: &Path) -> io::Result<()> {
    let scratch = || tempfile::tempdir_in(STAGING).map(tempfile::TempDir::keep);
    let upper = scratch()?;
    let work = scratch()?;
    fs::set_permissions(&upper, fs::Permissions::from_mode(0o1777))?;
    let [lower, upper, work] = [path, &upper, &work].map(Path::display);
    let options =
        CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr"))?;
    Ok(mount("overlay", path, "overlay", NO_SUID_OR_DEVICES, options.as_c_str())?)
}

/// Hides a path. A directory is covered with a file system that holds only its files from `shown`,
/// and that cover is returned. A file is covered with an empty, unreadable file.
fn hide(path: &Path, shown: &[VirtualFile]) -> io::Result<Option<DirectoryCover>> {
    let shown: Vec<_> = shown.iter().filter(|file| file.path.starts_with(path)).collect();
    if path.is_dir() || !shown.is_empty() {
        mount_tmpfs(path, 0o755)?;
        for VirtualFile { path, content } in shown {
            create_mount_point(path, false)?;
            with_path(path, fs::write(path, content))?;
        }
        let writable_mount = DetachedMount::new(path, path)?.tree;
        make_read_only(path)?;
        return Ok(Some(DirectoryCover { path: path.into(), writable_mount }));
    }
    // A file that no longer exists was in a directory that has been covered already, such as `/run`.
    if with_path(path, path.try_exists())? {
        cover_file(path, b"", 0)?;
    }
    Ok(None)
}

/// Mounts a read-only file with the given content and mode over `path`.
fn cover_file(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let (_, source) = tempfile::NamedTempFile::new_in(STAGING)?.keep()?;
    fs::write(&source, content)?;
    fs::set_permissions(&source, fs::Permissions::from_mode(mode))?;
    with_path(path, mount_bind(&source, path))?;
    make_read_only(path)
}

fn make_read_only(path: &Path) -> io::Result<()> {
    set_mount_attributes(
        path,
        libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV,
    )
}

/// Sets attributes on the mount at `path` and on every mount below it, in one step.
#[expect(unsafe_code, reason = "neither rustix nor nix wraps mount_setattr")]
fn set_mount_attributes(path: &Path, attr_set: u64) -> io::Result<()> {
    let name = CString::new(path.as_os_str().as_encoded_bytes())?;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the kernel only reads the string and the struct, whose size it is given, and both
    // outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            name.as_ptr(),
            libc::AT_RECURSIVE,
            &raw const change,
            size_of_val(&change),
        )
    };
    with_path(path, if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) })
}
