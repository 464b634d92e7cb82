//! Works out which files must be put back when a run is rewound to an earlier state.

use super::state::RunState;
use super::validation::FileOnDisk;
use crate::model::digest::Digest;
use crate::model::ids::Name;

/// One file that a rewind must change.
#[derive(Debug, PartialEq, Eq)]
pub struct FileStep {
    pub path: Name,
    /// The content that the file had in the earlier state. `None` if the file did not exist then, or
    /// had not been observed.
    pub wanted: Option<Digest>,
    /// The file as it is on disk now.
    pub found: FileOnDisk,
    /// True if the file is not as the run last saw it, so that a rewind would undo someone's edit.
    pub is_edited: bool,
}

/// Returns a step for each file that the run has changed since `earlier`, unless the file is already
/// back as it was. `look` reads a file from disk.
pub fn file_steps(
    earlier: &RunState,
    now: &RunState,
    look: impl Fn(&Name) -> FileOnDisk,
) -> Vec<FileStep> {
    // A second rewind can go forwards, to a state that has files which the current state lacks.
    let forgotten =
        earlier.files.current().filter(|file| !now.files.0.contains_key(&file.content.path));
    now.files
        .current()
        .chain(forgotten)
        .filter_map(|file| file_step(&file.content.path, earlier, now, &look))
        .collect()
}

fn file_step(
    path: &Name,
    earlier: &RunState,
    now: &RunState,
    look: impl Fn(&Name) -> FileOnDisk,
) -> Option<FileStep> {
    // A file that was retracted by then existed, but its content at the time is not known.
    if earlier.files.0.get(path).is_some_and(|file| file.status.retracted) {
        return None;
    }
    let wanted = match earlier.files.get(path) {
        Some(file) => file.sha256,
        None => digest_as_dependency(path, earlier),
    };
    let last_seen = now.files.get(path).and_then(|file| file.sha256);
    if wanted == last_seen {
        return None;
    }
    let found = look(path);
    if found.shows(wanted) {
        return None;
    }
    Some(FileStep { path: path.clone(), wanted, is_edited: !found.shows(last_seen), found })
}

/// Returns the digest of a file that `state` has as a dependency.
fn digest_as_dependency(path: &Name, state: &RunState) -> Option<Digest> {
    let mut dependencies = state.external_dependencies.current().map(|item| &item.content);
    let dependency = dependencies.find(|dependency| dependency.path.as_ref() == Some(path))?;
    Digest::from_hex(dependency.checksum.as_ref()?)
}
