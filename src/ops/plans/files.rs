//! Hashes the files that an acceptance is about. git is never asked for them, because it would run
//! whatever the agent has put in `.git/config`.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};

use crate::ledger::plans::{FileQuery, MeasuredFiles};
use crate::model::digest::{Digest, PartsHasher};
use crate::model::ids::AgentName;
use crate::model::plan::FileSet;
use crate::model::refusal::{Code, Refusal};
use crate::ops::files::{hash_file, hash_in_turn};
use crate::ops::recovery::workspace::Workspace;

const MAX_FILES: usize = 200_000;
const MAX_BYTES: u64 = 4 << 30;
/// These change without the work changing, and often no `.gitignore` names them.
const SKIPPED_FOLDERS: [&str; 3] = [".git", "__pycache__", ".pytest_cache"];

/// Returns the folder that a plan's files are in, and its commands run in.
pub fn directory(query: &FileQuery, workspace: &Workspace) -> PathBuf {
    query.directory.as_ref().map_or_else(|| workspace.bounds.clone(), PathBuf::from)
}

pub fn measure(query: &FileQuery, workspace: &Workspace) -> MeasuredFiles {
    let root = directory(query, workspace);
    let mut hasher = TreeHasher { root, workspace, known: HashMap::new(), bytes: 0 };
    let mut measure = |set: &FileSet| hasher.digest(set).map_err(|error| error.to_string());
    query.sets.iter().map(|set| (set.clone(), measure(set))).collect()
}

/// Does the same as [`measure`] for a request, off the async threads and a few at a time.
pub async fn measure_in_turn(
    query: &FileQuery,
    workspace: &Workspace,
    agent: Option<&AgentName>,
) -> Result<MeasuredFiles, Refusal> {
    let too_slow = || {
        let advice = "Nothing was sent. Try again shortly, or have the plan name fewer `files`.";
        Refusal::new(Code::Overloaded, "the plan's files could not be hashed in time", advice)
    };
    let query = query.clone();
    let workspace = workspace.clone();
    Ok(hash_in_turn(agent, move || measure(&query, &workspace)).await.ok_or_else(too_slow)??)
}

struct TreeHasher<'a> {
    root: PathBuf,
    workspace: &'a Workspace,
    /// Many steps may name the same files, which are read once.
    known: HashMap<PathBuf, Digest>,
    bytes: u64,
}

impl TreeHasher<'_> {
    fn digest(&mut self, set: &FileSet) -> io::Result<Digest> {
        let tops = match set {
            None => vec![self.root.clone()],
            Some(names) => names.iter().map(|name| self.root.join(name.as_str())).collect(),
        };
        let mut parts = PartsHasher::new("files");
        for top in tops {
            let workspace = self.workspace.clone();
            let is_included = move |entry: &DirEntry| {
                !SKIPPED_FOLDERS.iter().any(|name| entry.file_name() == *name)
                    && !workspace.is_gateways_own(entry.path())
            };
            let mut walk = WalkBuilder::new(top);
            // A path that the plan names counts whole.
            walk.standard_filters(false).git_ignore(set.is_none()).require_git(false);
            for entry in walk.sort_by_file_name(Ord::cmp).filter_entry(is_included).build() {
                let entry = entry.map_err(io::Error::other)?;
                // A folder stands for its `.gitignore`, which could otherwise hide itself and new files.
                let path = match entry.file_type().is_some_and(|kind| kind.is_dir()) {
                    true => entry.path().join(".gitignore"),
                    false => entry.into_path(),
                };
                if let Some(digest) = self.digest_of(&path)? {
                    let name = path.strip_prefix(&self.root).unwrap_or(&path);
                    parts.add(name.as_os_str().as_encoded_bytes()).add(digest.0);
                }
            }
        }
        Ok(parts.finish())
    }

    /// Hashes a file's content and whether it can be run, and for a link also where it leads. Returns
    /// `None` for a folder, a pipe or the like.
    fn digest_of(&mut self, path: &Path) -> io::Result<Option<Digest>> {
        if let Some(digest) = self.known.get(path) {
            return Ok(Some(*digest));
        }
        let link = path.read_link().ok();
        let file = path.metadata().ok().filter(|metadata| metadata.is_file());
        if link.is_none() && file.is_none() {
            return Ok(None);
        }
        self.bytes += file.as_ref().map_or(0, |metadata| metadata.len());
        if self.known.len() >= MAX_FILES || self.bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "there are more than {MAX_FILES} files or 4 GiB; name the step's `files`"
            )));
        }
        let mut parts = PartsHasher::new("file");
        parts.add(link.unwrap_or_default().as_os_str().as_encoded_bytes());
        if let Some(metadata) = file {
            let with_path = |error| io::Error::other(format!("{}: {error}", path.display()));
            let content = hash_file(path).map_err(with_path)?.map(|(digest, _)| digest.0);
            parts.add(content.unwrap_or_default()).count(is_executable(&metadata).into());
        }
        self.known.insert(path.into(), parts.finish());
        Ok(Some(parts.finish()))
    }
}

#[cfg(unix)]
fn is_executable(metadata: &std::fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &std::fs::Metadata) -> bool {
    false
}
