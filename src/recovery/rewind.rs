//! What going back to an earlier state does to the files that a run has observed.

use super::state::State;
use super::validation::Sight;
use crate::model::digest::Digest;
use crate::model::ids::Name;

#[derive(Debug, PartialEq, Eq)]
pub struct FileStep {
    pub path: Name,
    /// `None` if it had not been observed by then, or was gone.
    pub wanted: Option<Digest>,
    pub found: Sight,
    /// It is not as the run last saw it, so someone's edit would be undone.
    pub is_edited: bool,
}

/// One step for each file that the run has changed since `earlier`, and that is not yet as it was.
pub fn file_steps(earlier: &State, now: &State, look: impl Fn(&Name) -> Sight) -> Vec<FileStep> {
    // After an earlier rewind, the state to go to may be a later one, with files that this one lacks.
    let forgotten =
        earlier.files.current().filter(|file| !now.files.0.contains_key(&file.what.path));
    let steps = now.files.current().chain(forgotten).filter_map(|file| {
        let path = &file.what.path;
        // It was there then, though the run had let go of it.
        if earlier.files.0.get(path).is_some_and(|it| it.standing.retracted) {
            return None;
        }
        let [wanted, last] = [earlier, now].map(|state| state.files.get(path).map(|it| it.sha256));
        let depended_on = || {
            let mut dependencies = earlier.external_dependencies.current().map(|it| &it.what);
            Digest::from_hex(
                dependencies.find(|it| it.path.as_ref() == Some(path))?.checksum.as_ref()?,
            )
        };
        let (wanted, last) = (wanted.unwrap_or_else(depended_on), last.flatten());
        let found = (wanted != last).then(|| look(path)).filter(|found| !found.shows(wanted))?;
        Some(FileStep { path: path.clone(), wanted, is_edited: !found.shows(last), found })
    });
    steps.collect()
}
