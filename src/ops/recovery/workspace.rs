//! The files that a run observes, and the copies that a rewind puts back.

use std::fs::{self, File};
use std::io::{self, Read};
#[cfg(unix)]
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use crate::model::digest::Digest;
use crate::model::ids::Name;
use crate::ops::files::{MAX_COPY_BYTES, measure, permissions_of, replace};
use crate::recovery::validation::Sight;

/// In the home. Each copy is named by its digest, and has its file's permissions.
const COPIES: &str = "file-snapshots";

type Tried<T> = Result<T, String>;

#[derive(Clone)]
pub struct Workspace {
    /// Files inside it are named from here, so that it can be moved.
    pub project: PathBuf,
    /// A rewind writes nowhere else.
    pub bounds: PathBuf,
    home: PathBuf,
    /// The ledger and the config, wherever they are. What stands beside them begins with their names.
    own_files: Vec<PathBuf>,
    /// Its user is elsewhere, and may name only what a rewind could write.
    is_confined: bool,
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
            is_confined: false,
        })
    }

    /// For an agent on the gateway's port, whose paths start at the project.
    pub fn confined(&self, secrets: impl Iterator<Item = PathBuf>) -> Self {
        let secrets = secrets.map(|path| path.canonicalize().unwrap_or(path));
        let own_files = self.own_files.iter().cloned().chain(secrets).collect();
        Self { own_files, is_confined: true, ..self.clone() }
    }

    /// Where a relative path starts.
    fn base(&self) -> io::Result<PathBuf> {
        if self.is_confined { Ok(self.bounds.clone()) } else { std::env::current_dir() }
    }

    /// Links stay in a path's name, so that it is followed anew each time.
    pub fn name(&self, given: &str) -> Tried<Name> {
        let name = self.name_anywhere(given)?;
        match self.is_confined && self.check_writable(&name).is_err() {
            true => Err(format!(
                "{given} is not among the project's own files, as the gateway sees them"
            )),
            false => Ok(name),
        }
    }

    fn name_anywhere(&self, given: &str) -> Tried<Name> {
        let mut path = PathBuf::new();
        for part in
            self.base().map_err(|error| format!("{given}: {error}"))?.join(given).components()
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

    fn read(&self, name: &Name) -> io::Result<Option<(Digest, Option<Vec<u8>>)>> {
        measure(&self.path(name))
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

    /// The same, and keeps a copy of a file that a rewind could put back. A confined user gets one
    /// only of content whose digest it has `known`, or a link swapped in could have a secret copied.
    pub fn keep(&self, name: &Name, known: Option<Digest>) -> Tried<Option<Digest>> {
        let found = self.read(name).map_err(|error| format!("{name}: {error}"))?;
        if let Some((digest, Some(content))) = &found
            && (!self.is_confined || known == Some(*digest))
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

fn create_private(directory: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(directory)
}
