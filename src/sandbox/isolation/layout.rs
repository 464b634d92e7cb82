//! Works out what an isolated command's view of the file system must be. This runs outside the
//! namespaces, and `mounts` then builds that view inside.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, Stat, fstat, open, stat};
use serde::{Deserialize, Serialize};

use crate::model::mistake::Mistake;
use crate::sandbox::Confinement;
use crate::trust::SYSTEM_BUNDLES;

/// The kernel's own limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;
const RESOLV_CONF: &str = "nameserver 127.0.0.1\n";

/// The exceptions to the rule that the command can read every file and write none. No path here goes
/// through a symbolic link, and each set is sorted with parents before their children.
#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    /// The command's working directory.
    pub directory: PathBuf,
    pub writable: BTreeSet<PathBuf>,
    /// Writable directories on the way to a protected path. Each becomes a mount point, because a
    /// mount point cannot be renamed.
    pub pinned: BTreeSet<PathBuf>,
    /// Files inside a writable directory that must stay read-only.
    pub read_only: BTreeSet<PathBuf>,
    /// Paths that are covered with an empty directory or an unreadable file.
    pub hidden: BTreeSet<PathBuf>,
    /// Unix sockets that processes outside listen on. Some may be gone by the time they are covered.
    pub sockets: BTreeSet<PathBuf>,
    /// Files that appear inside a hidden directory.
    pub shown: Vec<VirtualFile>,
    /// System files for which the command sees other content, such as `/etc/resolv.conf`.
    pub replaced: Vec<VirtualFile>,
}

/// A file that exists with this content only in the command's view.
#[derive(Serialize, Deserialize)]
pub struct VirtualFile {
    pub path: PathBuf,
    #[serde(with = "hex")]
    pub content: Vec<u8>,
}

/// Notices when a hidden path becomes visible. A path is hidden by mounting something over it, and
/// the kernel drops that mount if the file underneath is replaced from outside, as editors do.
pub struct HiddenPathWatch {
    /// Each hidden path, and the file that was there at the start. The file is kept open so that a
    /// new file cannot be given the same inode.
    files: Vec<(PathBuf, OwnedFd)>,
    hidden: BTreeSet<PathBuf>,
}

impl HiddenPathWatch {
    fn new(paths: &[PathBuf], layout: &Layout) -> Result<Self, Mistake> {
        let mut files = Vec::new();
        for path in paths {
            let file = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .map_err(|error| unusable(path)(error.into()))?;
            files.push((path.clone(), file));
        }
        Ok(Self { files, hidden: layout.hidden.clone() })
    }

    /// Returns a hidden path that has been replaced, unless a hidden directory still covers it.
    pub fn find_uncovered(&self) -> Option<&Path> {
        let is_in_hidden_directory = |path: &Path| {
            let real = path.canonicalize().unwrap_or_else(|_| path.into());
            let parent = real.parent().and_then(|parent| parent.canonicalize().ok());
            parent.is_some_and(|parent| is_within(&parent, &self.hidden))
        };
        let replaced = self
            .files
            .iter()
            .filter(|(path, original)| inode(stat(path)) != inode(fstat(original)));
        replaced.map(|(path, _)| path.as_path()).find(|path| !is_in_hidden_directory(path))
    }
}

fn inode(status: rustix::io::Result<Stat>) -> Option<impl Eq> {
    status.ok().map(|status| (status.st_dev, status.st_ino))
}

/// Whether `path` is one of `roots`, or lies below one.
fn is_within(path: &Path, roots: &BTreeSet<PathBuf>) -> bool {
    path.ancestors().any(|ancestor| roots.contains(ancestor))
}

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Mistake {
    move |error| {
        Mistake::new(format!("{}: {error}", path.display()), "correct the path, or create it first")
    }
}

fn real_path(path: &Path) -> Result<PathBuf, Mistake> {
    path.canonicalize().map_err(unusable(path))
}

fn real_paths(paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>, Mistake> {
    paths.iter().map(|path| real_path(path)).collect()
}

/// Works out the layout that enforces `confinement`, or explains why none can.
pub fn plan(confinement: &Confinement) -> Result<(Layout, HiddenPathWatch), Mistake> {
    let mut layout = Layout {
        directory: real_path(confinement.directory.as_deref().unwrap_or(Path::new(".")))?,
        writable: real_paths(&confinement.writable)?,
        hidden: outermost(real_paths(&confinement.hidden)?),
        ..Layout::default()
    };
    layout.check_system_is_not_writable()?;
    layout.make_working_directory_writable();
    layout.check_needed_paths_are_visible()?;

    for path in &confinement.hidden {
        layout.pin_directories_above(path)?;
    }
    // The command must not be able to replace this program, which the next `exec` runs outside.
    if let Ok(program) = std::env::current_exe().and_then(fs::canonicalize)
        && is_within(&program, &layout.writable)
    {
        layout.pin_directories_above(&program)?;
        layout.read_only.insert(program);
    }
    layout.sockets = unix_sockets().filter(|socket| !layout.writable.contains(socket)).collect();
    for (path, content) in &confinement.shown {
        let directory = real_path(path.parent().unwrap_or(path))?;
        let path = directory.join(path.file_name().unwrap_or_default());
        layout.shown.push(VirtualFile { path, content: content.clone() });
    }
    layout.replaced = replaced_system_files(&confinement.bundle);

    let watch = HiddenPathWatch::new(&confinement.hidden, &layout)?;
    Ok((layout, watch))
}

/// Leaves out each path that lies below another.
fn outermost(paths: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let is_nested = |path: &Path| path.parent().is_some_and(|parent| is_within(parent, &paths));
    paths.iter().filter(|path| !is_nested(path)).cloned().collect()
}

/// Returns the files that send the command's name lookups to the gateway and make it trust the
/// gateway's CA. A file that this system does not have is left out.
fn replaced_system_files(bundle: &[u8]) -> Vec<VirtualFile> {
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = format!("127.0.0.1 localhost {host_name}\n::1 localhost\n");
    [("/etc/hosts", hosts.as_bytes()), ("/etc/resolv.conf", RESOLV_CONF.as_bytes())]
        .into_iter()
        .chain(SYSTEM_BUNDLES.map(|path| (path, bundle)))
        .filter_map(|(path, content)| {
            Some(VirtualFile { path: fs::canonicalize(path).ok()?, content: content.into() })
        })
        .collect()
}

/// Whether a command that could write to `path` could escape its isolation.
fn is_system_path(path: &Path) -> bool {
    path == Path::new("/")
        || path == Path::new("/dev")
        || path.starts_with("/proc")
        || path.starts_with("/sys")
}

impl Layout {
    fn check_system_is_not_writable(&self) -> Result<(), Mistake> {
        if let Some(path) = self.writable.iter().find(|path| is_system_path(path)) {
            let cause = format!("with {} writable the command could get out", path.display());
            return Err(Mistake::new(cause, "give --write only what it needs"));
        }
        Ok(())
    }

    /// Makes the working directory writable, unless it is a system path or contains the user's home.
    /// The home holds the shell's start-up files, and whatever is written to those runs outside.
    fn make_working_directory_writable(&mut self) {
        let contains_users_home = std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(&self.directory));
        if !contains_users_home && !is_system_path(&self.directory) {
            self.writable.insert(self.directory.clone());
        } else if !self.writable.contains(&self.directory) {
            tracing::warn!(
                "the working directory holds your home or the system, so the command cannot write to it; see --write"
            );
        }
    }

    fn check_needed_paths_are_visible(&self) -> Result<(), Mistake> {
        let mut needed = self.writable.iter().chain([&self.directory]);
        match needed.find(|path| is_within(path, &self.hidden)) {
            Some(path) => Err(Mistake::new(
                format!("the command needs {}, which is hidden from it", path.display()),
                "work outside the gateway's home, and outside what --hide names",
            )),
            None => Ok(()),
        }
    }

    /// Pins each directory on the way to `path` that the command could rename. Otherwise the command
    /// could move that directory aside and put its own file at `path`, for the next gateway to find.
    /// A symbolic link cannot be pinned, so a link that the command could change is an error.
    fn pin_directories_above(&mut self, path: &Path) -> Result<(), Mistake> {
        let mut steps = Vec::new();
        let absolute = std::path::absolute(path).map_err(unusable(path))?;
        walk(PathBuf::new(), &absolute, &mut steps, MAX_LINKS).map_err(unusable(path))?;
        for step in steps {
            let parent = step.parent().unwrap_or(&step);
            let is_changeable =
                is_within(parent, &self.writable) && !is_within(&step, &self.hidden);
            if !is_changeable {
                continue;
            }
            if step.is_symlink() {
                return Err(Mistake::new(
                    format!("{} is a link that the command could change", step.display()),
                    "name what it points to instead",
                ));
            }
            if step.is_dir() {
                self.pinned.insert(step);
            }
        }
        Ok(())
    }
}

/// Resolves `path` from `current` as the kernel would, and returns where it leads. Every directory
/// and link on the way is added to `steps`.
fn walk(
    mut current: PathBuf,
    path: &Path,
    steps: &mut Vec<PathBuf>,
    links_left: usize,
) -> io::Result<PathBuf> {
    for component in path.components() {
        match component {
            Component::ParentDir => {
                current.pop();
            }
            Component::CurDir => {}
            name => {
                let next = current.join(name);
                steps.push(next.clone());
                current = match fs::read_link(&next) {
                    Ok(_) if links_left == 0 => return Err(rustix::io::Errno::LOOP.into()),
                    Ok(target) => walk(current, &target, steps, links_left - 1)?,
                    Err(_) => next,
                };
            }
        }
    }
    Ok(current)
}

/// Lists the Unix sockets that are bound to a path. They must be covered, because a network
/// namespace does not stop a connection to such a socket.
fn unix_sockets() -> impl Iterator<Item = PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let paths: BTreeSet<PathBuf> = String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| Some(line[line.find(" /")? + 1..].into()))
        .collect();
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).filter(|path| is_socket(path))
}

pub fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
}
