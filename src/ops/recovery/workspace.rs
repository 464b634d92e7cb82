//! The project's files as a run sees them: how they are named and hashed, and the copies from which
//! a rewind puts them back.
//!
//! An agent chooses which files are observed, and an operator's rewind later writes them. So an
//! agent must not be able to steer a rewind outside the project, or at the gateway's own files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::model::digest::Digest;
use crate::model::ids::Name;
use crate::ops::files::{
    MAX_COPY_BYTES, create_private_directory, hash_file, permissions_of, replace,
};
use crate::recovery::validation::FileOnDisk;

/// The directory in the home that holds the copies. Each copy is named by its digest, and has the
/// permissions of its original.
const COPIES_DIRECTORY: &str = "file-snapshots";

/// Why a file cannot be named, read or put back. Where a message says "it", the caller names the file.
#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("{path}: {source}")]
    Io { path: String, source: io::Error },
    #[error("{0} is not among the project's own files, as the gateway sees them")]
    NotNameable(String),
    #[error("{} is too long, or is not plain text in NFC; rename it", .0.display())]
    UnusableName(PathBuf),
    #[error("the copy that was kept is damaged")]
    DamagedCopy,
    #[error("no copy was kept; one is made of files up to 10 MiB, in the home that recorded them")]
    NoCopy(#[source] io::Error),
    #[error("it is one of the gateway's own files")]
    Protected,
    #[error("it is not among the project's own files, under {}", .0.display())]
    OutsideProject(PathBuf),
    #[error("it is not a regular file")]
    NotRegularFile,
    #[error(transparent)]
    NotPutBack(io::Error),
}

impl WorkspaceError {
    fn io(path: impl ToString, source: io::Error) -> Self {
        Self::Io { path: path.to_string(), source }
    }
}

/// The directories that a run's files are in, and the limits on which files may be written.
#[derive(Clone)]
pub struct Workspace {
    /// The project's root, or an empty path if there is none. Files under it are named relative to
    /// it, so that the project can be moved.
    pub project: PathBuf,
    /// The only directory under which a rewind writes.
    pub bounds: PathBuf,
    /// The gateway's home, which holds the copies.
    home: PathBuf,
    /// The ledger and the config, wherever they are. Each is matched as a prefix, which also covers
    /// the files beside it that add a suffix to its name.
    protected_files: Vec<PathBuf>,
    /// For a confined caller, the files that hold secrets. These are matched in the same way.
    secret_files: Vec<PathBuf>,
    /// Whether the caller is remote, and so may name only the files that a rewind could write.
    is_confined: bool,
}

impl Workspace {
    /// Without a `project`, files are named by their absolute paths, and a rewind writes only under
    /// the working directory.
    pub fn new(home: &Path, project: Option<&Path>, protected_files: &[&Path]) -> io::Result<Self> {
        let bounds = match project {
            Some(project) => canonical(project),
            None => std::env::current_dir()?,
        };
        Ok(Self {
            project: project.map(canonical).unwrap_or_default(),
            bounds,
            home: canonical(home),
            protected_files: protected_files.iter().copied().map(canonical).collect(),
            secret_files: Vec::new(),
            is_confined: false,
        })
    }

    /// Returns the workspace for an agent that calls on the gateway's port. Such an agent's relative
    /// paths start at the project, and the files that hold `secrets` are protected too.
    pub fn confined(&self, secrets: impl Iterator<Item = PathBuf>) -> Self {
        let secret_files = secrets.map(|path| path.canonicalize().unwrap_or(path)).collect();
        Self { secret_files, is_confined: true, ..self.clone() }
    }

    /// Returns the name under which a run records the file at the caller's `path`. Symbolic links
    /// stay in the name, so that each later read follows them to wherever they point by then.
    pub fn name(&self, path: &str) -> Result<Name, WorkspaceError> {
        let name = self.unconfined_name(path)?;
        if self.is_confined && self.check_writable(&name).is_err() {
            return Err(WorkspaceError::NotNameable(path.to_owned()));
        }
        Ok(name)
    }

    fn unconfined_name(&self, given: &str) -> Result<Name, WorkspaceError> {
        let base = self.base_directory().map_err(|error| WorkspaceError::io(given, error))?;
        // Links are resolved in only two places: to follow a `..`, and where one leads to the project.
        let mut path = PathBuf::new();
        for component in base.join(given).components() {
            path.push(component);
            if let Ok(real) = path.canonicalize()
                && (component == Component::ParentDir || real == self.project)
            {
                path = real;
            }
        }
        // Parsing normalizes a name, and a name that it changed would be that of another file.
        if let Some(text) = path.strip_prefix(&self.project).unwrap_or(&path).to_str()
            && let Ok(name) = text.parse::<Name>()
            && name.as_str() == text
        {
            return Ok(name);
        }
        Err(WorkspaceError::UnusableName(path))
    }

    /// Returns the directory where the caller's relative paths start.
    fn base_directory(&self) -> io::Result<PathBuf> {
        if self.is_confined { Ok(self.bounds.clone()) } else { std::env::current_dir() }
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.project.join(name.as_str())
    }

    fn copy_path(&self, digest: Digest) -> PathBuf {
        self.home.join(COPIES_DIRECTORY).join(digest.to_string())
    }

    /// Returns the state of a file now: its digest, that it is gone, or that it cannot be read.
    pub fn inspect(&self, name: &Name) -> FileOnDisk {
        match hash_file(&self.path(name)) {
            Ok(Some((digest, _))) => FileOnDisk::Has(digest),
            Ok(None) => FileOnDisk::Gone,
            Err(error) => FileOnDisk::Unreadable(error.to_string()),
        }
    }

    /// Returns a file's digest, or `None` if there is no such file.
    pub fn digest(&self, name: &Name) -> Result<Option<Digest>, WorkspaceError> {
        let measured =
            hash_file(&self.path(name)).map_err(|error| WorkspaceError::io(name, error))?;
        Ok(measured.map(|(digest, _)| digest))
    }

    /// Returns a file's digest as [`Self::digest`] does, and keeps a copy of the file if a rewind
    /// could put it back.
    ///
    /// For a confined caller, a copy is kept only if the content has the `expected` digest. Otherwise
    /// the caller could swap in a link to a secret, and have the secret copied.
    pub fn hash_and_copy(
        &self,
        name: &Name,
        expected: Option<Digest>,
    ) -> Result<Option<Digest>, WorkspaceError> {
        let measured =
            hash_file(&self.path(name)).map_err(|error| WorkspaceError::io(name, error))?;
        let Some((digest, content)) = measured else { return Ok(None) };
        if let Some(content) = content
            && (!self.is_confined || expected == Some(digest))
            && self.check_writable(name).is_ok()
            && !self.renew_copy(digest)
        {
            let path = self.copy_path(digest);
            let permissions = permissions_of(&self.path(name));
            create_private_directory(&self.home.join(COPIES_DIRECTORY))
                .and_then(|()| replace(&path, &content, permissions))
                .map_err(|error| WorkspaceError::io(path.display(), error))?;
        }
        Ok(Some(digest))
    }

    /// Marks a copy as new, so that it is not pruned before the event that names it is committed.
    /// Returns false if there is no intact copy.
    fn renew_copy(&self, digest: Digest) -> bool {
        let renew = || File::open(self.copy_path(digest))?.set_modified(SystemTime::now());
        renew().is_ok() && self.read_copy(digest).is_ok()
    }

    /// Lists the copies that have not been made or renewed within `age`.
    pub fn old_copies(&self, age: Duration) -> impl Iterator<Item = Digest> {
        let copies = fs::read_dir(self.home.join(COPIES_DIRECTORY)).into_iter().flatten().flatten();
        copies.filter_map(move |copy| {
            let elapsed = copy.metadata().ok()?.modified().ok()?.elapsed().ok()?;
            Digest::from_hex(copy.file_name().to_str()?).filter(|_| elapsed > age)
        })
    }

    pub fn drop_copy(&self, digest: Digest) -> Result<(), WorkspaceError> {
        let path = self.copy_path(digest);
        fs::remove_file(&path).map_err(|error| WorkspaceError::io(path.display(), error))
    }

    /// Returns the content of the copy with this digest, after checking it against the digest.
    pub fn read_copy(&self, digest: Digest) -> Result<Vec<u8>, WorkspaceError> {
        let mut content = Vec::new();
        File::open(self.copy_path(digest))
            .and_then(|file| file.take(MAX_COPY_BYTES).read_to_end(&mut content))
            .map_err(WorkspaceError::NoCopy)?;
        if Digest::of(&content) != digest {
            return Err(WorkspaceError::DamagedCopy);
        }
        Ok(content)
    }

    /// Whether a canonical path is in the home, or is the ledger or the config.
    pub fn is_gateways_own(&self, path: &Path) -> bool {
        path.starts_with(&self.home) || begins_with_any(path, &self.protected_files)
    }

    /// Checks that a rewind may write the file. It must be a regular file or absent, inside the
    /// project, outside any `.git`, and not one of the gateway's own.
    pub fn check_writable(&self, name: &Name) -> Result<(), WorkspaceError> {
        let path = resolve_directories(&self.path(name));
        if self.is_gateways_own(&path) || begins_with_any(&path, &self.secret_files) {
            return Err(WorkspaceError::Protected);
        }
        let is_ordinary =
            |component| matches!(component, Component::Normal(name) if name != ".git");
        let relative = path.strip_prefix(&self.bounds);
        if !relative.is_ok_and(|relative| relative.components().all(is_ordinary)) {
            return Err(WorkspaceError::OutsideProject(self.bounds.clone()));
        }
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(WorkspaceError::NotRegularFile);
        }
        Ok(())
    }

    /// Gives a file the content of the copy with the `wanted` digest, or with `None` deletes it.
    pub fn put_back(&self, name: &Name, wanted: Option<Digest>) -> Result<(), WorkspaceError> {
        self.check_writable(name)?;
        let path = resolve_directories(&self.path(name));
        let written = match wanted {
            Some(digest) => {
                let permissions = permissions_of(&path).or(permissions_of(&self.copy_path(digest)));
                replace(&path, &self.read_copy(digest)?, permissions)
            }
            None => fs::remove_file(&path),
        };
        written.map_err(WorkspaceError::NotPutBack)
    }
}

fn begins_with_any(path: &Path, prefixes: &[PathBuf]) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    prefixes.iter().any(|prefix| bytes.starts_with(prefix.as_os_str().as_encoded_bytes()))
}

/// Returns the canonical form of a path, or the path as it is if it does not exist.
fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Resolves the symbolic links in those of a path's directories that exist. The last component is
/// left as it is, so that a file which is itself a link can be recognized as one.
fn resolve_directories(path: &Path) -> PathBuf {
    let (existing, real) = path
        .ancestors()
        .skip(1)
        .find_map(|ancestor| Some((ancestor, ancestor.canonicalize().ok()?)))
        .unwrap_or((Path::new(""), PathBuf::new()));
    real.join(path.strip_prefix(existing).unwrap_or(path))
}
