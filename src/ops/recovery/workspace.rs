//! The files that a run observes, and the copies that a rewind puts back.

use std::fs::{self, File};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use sha2::{Digest as _, Sha256};

use crate::model::digest::Digest;
use crate::model::ids::Name;
use crate::recovery::validation::Sight;

/// In the home. Each copy is named by its digest, and has its file's permissions.
const COPIES: &str = "file-snapshots";
const MAX_COPY_BYTES: u64 = 10 * 1024 * 1024;
const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024 * 1024;

type Tried<T> = Result<T, String>;

pub struct Workspace {
    /// Files inside it are named from here, so that it can be moved.
    pub project: PathBuf,
    /// A rewind writes nowhere else.
    bounds: PathBuf,
    home: PathBuf,
    /// The ledger and the config, wherever they are. What stands beside them begins with their names.
    own_files: Vec<PathBuf>,
}

/// With every link resolved but one at the end, as far as the path exists.
fn resolved(path: &Path) -> PathBuf {
    let (existing, real) = (path.ancestors().skip(1))
        .find_map(|ancestor| Some((ancestor, ancestor.canonicalize().ok()?)))
        .unwrap_or((Path::new(""), PathBuf::new()));
    real.join(path.strip_prefix(existing).unwrap_or(path))
}

impl Workspace {
    /// Without a `project`, files have their whole paths, and a rewind keeps to the working directory.
    pub fn new(home: &Path, project: Option<&Path>, own_files: &[&Path]) -> io::Result<Self> {
        let real = |path: &Path| path.canonicalize().unwrap_or(path.to_owned());
        let bounds = project.map_or_else(std::env::current_dir, |project| Ok(real(project)))?;
        Ok(Self {
            project: project.map(real).unwrap_or_default(),
            bounds,
            home: real(home),
            own_files: own_files.iter().map(|it| real(it)).collect(),
        })
    }

    /// The name of a path that is given from the working directory. Links stay in it, so that it
    /// is followed anew each time.
    pub fn name(&self, given: &str) -> Tried<Name> {
        let mut path = PathBuf::new();
        for part in
            std::path::absolute(given).map_err(|error| format!("{given}: {error}"))?.components()
        {
            path.push(part);
            let real = path.canonicalize().ok();
            path = real
                .filter(|real| part == Component::ParentDir || *real == self.project)
                .unwrap_or(path);
        }
        let text = path.strip_prefix(&self.project).unwrap_or(&path).to_str();
        let name =
            text.and_then(|text| text.parse::<Name>().ok().filter(|name| name.as_str() == text));
        name.ok_or_else(|| {
            format!("{} is too long, or is not plain text in NFC; rename it", path.display())
        })
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.project.join(name.as_str())
    }

    fn copy_path(&self, digest: Digest) -> PathBuf {
        self.home.join(COPIES).join(digest.to_string())
    }

    /// Its digest, and its content if that is small enough to keep. `None` if there is no such file.
    fn read(&self, name: &Name) -> io::Result<Option<(Digest, Option<Vec<u8>>)>> {
        let path = self.path(name);
        // Opening a pipe would wait for ever.
        match path.metadata() {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Ok(None);
            }
            Ok(found) if !found.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            Ok(found) if found.len() > MAX_FILE_BYTES => {
                return Err(io::Error::other("it is larger than 16 GiB"));
            }
            Ok(_) => {}
            Err(error) => return Err(error),
        }
        let (mut file, mut hash) = (File::open(path)?.take(MAX_FILE_BYTES), Sha256::new());
        let (mut part, mut parts) = (Vec::new(), 0);
        loop {
            let length = file.by_ref().take(MAX_COPY_BYTES + 1).read_to_end(&mut part)? as u64;
            hash.update(&part);
            parts += 1;
            if length <= MAX_COPY_BYTES {
                return Ok(Some((Digest(hash.finalize().into()), (parts == 1).then_some(part))));
            }
            part.clear();
        }
    }

    pub fn look(&self, name: &Name) -> Sight {
        match self.read(name) {
            Ok(found) => found.map_or(Sight::Gone, |(digest, _)| Sight::Has(digest)),
            Err(error) => Sight::Unreadable(error.to_string()),
        }
    }

    pub fn digest(&self, name: &Name) -> Tried<Option<Digest>> {
        Ok(self.read(name).map_err(|error| format!("{name}: {error}"))?.map(|(digest, _)| digest))
    }

    /// The same, and keeps a copy of a file that a rewind could put back.
    pub fn keep(&self, name: &Name) -> Tried<Option<Digest>> {
        let found = self.read(name).map_err(|error| format!("{name}: {error}"))?;
        if let Some((digest, Some(content))) = &found
            && self.check_writable(name).is_ok()
            && self.copy(*digest).is_err()
        {
            let (path, permissions) = (self.copy_path(*digest), permissions_of(&self.path(name)));
            (create_private(&self.home.join(COPIES))
                .and_then(|()| replace(&path, content, permissions)))
            .map_err(|error| format!("{}: {error}", path.display()))?;
        }
        Ok(found.map(|(digest, _)| digest))
    }

    pub fn copy(&self, digest: Digest) -> Tried<Vec<u8>> {
        let mut content = Vec::new();
        let read = File::open(self.copy_path(digest))
            .and_then(|it| it.take(MAX_COPY_BYTES).read_to_end(&mut content));
        match read {
            Ok(_) if Digest::of(&content) == digest => Ok(content),
            Ok(_) => Err("the copy that was kept is damaged".into()),
            Err(_) => Err("no copy was kept; one is made of files up to 10 MiB, in the home that recorded them".into()),
        }
    }

    /// An agent chooses what is observed, and an operator rewinds it.
    pub fn check_writable(&self, name: &Name) -> Tried<()> {
        let path = resolved(&self.path(name));
        let is_plain = |inside: &Path| {
            inside
                .components()
                .all(|part| matches!(part, Component::Normal(word) if word != ".git"))
        };
        let begins = |own: &PathBuf| {
            path.as_os_str().as_encoded_bytes().starts_with(own.as_os_str().as_encoded_bytes())
        };
        if path.starts_with(&self.home) || self.own_files.iter().any(begins) {
            Err("it is one of the gateway's own files".into())
        } else if !path.strip_prefix(&self.bounds).is_ok_and(is_plain) {
            Err(format!("it is not among the project's own files, under {}", self.bounds.display()))
        } else if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            Err("it is not a regular file".into())
        } else {
            Ok(())
        }
    }

    /// Gives a file the content of a copy, or removes it.
    pub fn put_back(&self, name: &Name, wanted: Option<Digest>) -> Tried<()> {
        self.check_writable(name)?;
        let path = resolved(&self.path(name));
        match wanted {
            Some(digest) => {
                let permissions = permissions_of(&path).or(permissions_of(&self.copy_path(digest)));
                replace(&path, &self.copy(digest)?, permissions)
            }
            None => fs::remove_file(&path),
        }
        .map_err(|error| error.to_string())
    }
}

fn permissions_of(path: &Path) -> Option<fs::Permissions> {
    let permissions = path.metadata().ok()?.permissions();
    // A file that was an agent's must not become one that runs as the operator.
    #[cfg(unix)]
    let permissions = PermissionsExt::from_mode(permissions.mode() & 0o777);
    Some(permissions)
}

fn create_private(directory: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(directory)
}

/// All at once. With no `permissions`, only its owner can read it.
fn replace(path: &Path, content: &[u8], permissions: Option<fs::Permissions>) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut part = tempfile::NamedTempFile::new_in(directory)?;
    part.write_all(content)?;
    permissions.into_iter().try_for_each(|it| part.as_file().set_permissions(it))?;
    part.as_file().sync_all()?;
    part.persist(path).map(drop).map_err(|error| error.error)
}
