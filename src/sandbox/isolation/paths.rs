//! Works out, from outside, what the command's view of the files must be.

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

const MAX_LINKS: usize = 40;
const RESOLVER: &str = "nameserver 127.0.0.1\n";

/// No path in it goes through a link, and each set has parents before their children.
#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    pub directory: PathBuf,
    pub writable: BTreeSet<PathBuf>,
    /// Writable directories on the way to something protected, which must not be renamed.
    pub pinned: BTreeSet<PathBuf>,
    pub read_only: BTreeSet<PathBuf>,
    pub hidden: BTreeSet<PathBuf>,
    /// Those that a process outside listens on, if they have not gone since.
    pub sockets: BTreeSet<PathBuf>,
    pub shown: Vec<File>,
    pub replaced: Vec<File>,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub path: PathBuf,
    #[serde(with = "hex")]
    pub content: Vec<u8>,
}

/// The kernel drops a cover when the file under it is replaced from outside, as editors do.
pub struct Watch {
    /// Each is kept open, or a new file could be given its inode.
    files: Vec<(PathBuf, OwnedFd)>,
    hidden: BTreeSet<PathBuf>,
}

impl Watch {
    pub fn uncovered(&self) -> Option<&Path> {
        let is_in_hidden_directory = |path: &Path| {
            let real = path.canonicalize().unwrap_or_else(|_| path.into());
            let parent = real.parent().and_then(|parent| parent.canonicalize().ok());
            parent.is_some_and(|parent| is_within(&parent, &self.hidden))
        };
        let changed =
            self.files.iter().filter(|(path, was)| inode(stat(path)) != inode(fstat(was)));
        changed.map(|(path, _)| path.as_path()).find(|path| !is_in_hidden_directory(path))
    }
}

fn inode(about: rustix::io::Result<Stat>) -> Option<impl Eq> {
    about.ok().map(|about| (about.st_dev, about.st_ino))
}

fn is_within(path: &Path, roots: &BTreeSet<PathBuf>) -> bool {
    path.ancestors().any(|ancestor| roots.contains(ancestor))
}

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Mistake {
    move |error| {
        Mistake::new(format!("{}: {error}", path.display()), "correct the path, or create it first")
    }
}

pub fn lay_out(confinement: &Confinement) -> Result<(Layout, Watch), Mistake> {
    let real = |path: &Path| path.canonicalize().map_err(unusable(path));
    let mut layout = Layout { directory: real(Path::new("."))?, ..Layout::default() };
    layout.writable = confinement.writable.iter().map(|it| real(it)).collect::<Result<_, _>>()?;
    layout.hidden = confinement.hidden.iter().map(|it| real(it)).collect::<Result<_, _>>()?;
    let all = layout.hidden.clone();
    layout.hidden.retain(|path| !path.parent().is_some_and(|parent| is_within(parent, &all)));
    layout.check_reach()?;

    for path in &confinement.hidden {
        layout.pin_way_to(path)?;
    }
    // The next `exec` must not run a program that this command wrote.
    if let Ok(program) = std::env::current_exe().and_then(fs::canonicalize)
        && is_within(&program, &layout.writable)
    {
        layout.pin_way_to(&program)?;
        layout.read_only.insert(program);
    }
    layout.sockets = sockets().filter(|it| !layout.writable.contains(it)).collect();
    for (path, content) in &confinement.shown {
        let (directory, name) =
            (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        layout.shown.push(File { path: real(directory)?.join(name), content: content.clone() });
    }
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = format!("127.0.0.1 localhost {name}\n::1 localhost\n");
    let system = [("/etc/hosts", hosts.as_bytes()), ("/etc/resolv.conf", RESOLVER.as_bytes())];
    let bundles = SYSTEM_BUNDLES.map(|path| (path, confinement.bundle.as_slice()));
    layout.replaced = (system.into_iter().chain(bundles))
        .filter_map(|(path, content)| {
            Some(File { path: fs::canonicalize(path).ok()?, content: content.into() })
        })
        .collect();

    let hold = |path: &PathBuf| match open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Ok(file) => Ok((path.clone(), file)),
        Err(error) => Err(unusable(path)(error.into())),
    };
    let files = confinement.hidden.iter().map(hold).collect::<Result<_, _>>()?;
    let watch = Watch { files, hidden: layout.hidden.clone() };
    Ok((layout, watch))
}

impl Layout {
    fn check_reach(&mut self) -> Result<(), Mistake> {
        let is_system = |path: &&PathBuf| {
            ["/", "/dev"].iter().any(|it| *path == Path::new(it))
                || ["/proc", "/sys"].iter().any(|it| path.starts_with(it))
        };
        if let Some(path) = self.writable.iter().find(is_system) {
            let cause = format!("with {} writable the command could get out", path.display());
            return Err(Mistake::new(cause, "give --write only what it needs"));
        }
        // A shell's start-up files are there, and what they say runs outside.
        let holds_users_home = std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(&self.directory));
        if !holds_users_home && !is_system(&&self.directory) {
            self.writable.insert(self.directory.clone());
        } else if !self.writable.contains(&self.directory) {
            tracing::warn!(
                "the working directory holds your home or the system, so the command cannot write to it; see --write"
            );
        }
        match self.writable.iter().chain([&self.directory]).find(|it| is_within(it, &self.hidden)) {
            Some(path) => Err(Mistake::new(
                format!("the command needs {}, which is hidden from it", path.display()),
                "work outside the gateway's home, and outside what --hide names",
            )),
            None => Ok(()),
        }
    }

    /// Else the command could put something of its own at `path`, for the next gateway to find.
    fn pin_way_to(&mut self, path: &Path) -> Result<(), Mistake> {
        let mut steps = Vec::new();
        let absolute = std::path::absolute(path).map_err(unusable(path))?;
        walk(PathBuf::new(), &absolute, &mut steps, MAX_LINKS).map_err(unusable(path))?;
        for step in steps {
            let parent = step.parent().unwrap_or(&step);
            if !is_within(parent, &self.writable) || is_within(&step, &self.hidden) {
                continue;
            } else if step.is_symlink() {
                return Err(Mistake::new(
                    format!("{} is a link that the command could change", step.display()),
                    "name what it points to instead",
                ));
            } else if step.is_dir() {
                self.pinned.insert(step);
            }
        }
        Ok(())
    }
}

/// Follows `path` from `place` as the kernel would, noting every directory and link on the way.
fn walk(
    mut place: PathBuf,
    path: &Path,
    steps: &mut Vec<PathBuf>,
    links_left: usize,
) -> io::Result<PathBuf> {
    for component in path.components() {
        match component {
            Component::ParentDir => drop(place.pop()),
            Component::CurDir => {}
            name => {
                let next = place.join(name);
                steps.push(next.clone());
                place = match fs::read_link(&next) {
                    Ok(_) if links_left == 0 => return Err(rustix::io::Errno::LOOP.into()),
                    Ok(target) => walk(place, &target, steps, links_left - 1)?,
                    Err(_) => next,
                };
            }
        }
    }
    Ok(place)
}

/// A network namespace does not stop a connection to a socket that has a path.
fn sockets() -> impl Iterator<Item = PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let named: BTreeSet<PathBuf> = (String::from_utf8_lossy(&table).lines())
        .filter_map(|line| Some(line[line.find(" /")? + 1..].into()))
        .collect();
    let real = named.into_iter().filter_map(|path| path.canonicalize().ok());
    real.filter(|path| is_socket(path))
}

pub fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| about.file_type().is_socket())
}
