//! The part of `resume`'s checks that a gateway can make with nobody to ask: files, dependencies, and
//! whatever cites those.

use std::collections::BTreeMap;

use super::state::RunState;
use super::validation::{FileStates, ValidationContext, Validity, ValidityCheck, World, validate};
use crate::model::ids::Name;
use crate::model::report::{Component, Dependency};
use crate::model::revalidation::{Revalidation, RevalidationTrigger};
use crate::model::text::clipped;
use crate::model::time::Timestamp;

/// The most problems, and the most unchecked dependencies, that are logged.
const MAX_LISTED: usize = 10;
const MAX_PROBLEM_CHARS: usize = 300;

/// The present version of each dependency.
pub type Versions = BTreeMap<Name, String>;

#[derive(Debug, thiserror::Error)]
#[error("line {0} is not NAME=VERSION with a name of its own")]
pub struct BadVersionLine(usize);

/// Reads lines of `NAME=VERSION`. Blank lines, and those that begin with `#`, are skipped.
pub fn parse_versions(text: &str) -> Result<Versions, BadVersionLine> {
    let mut versions = Versions::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let bad = || BadVersionLine(index + 1);
        let (name, version) = line.split_once('=').ok_or_else(bad)?;
        if versions.insert(name.parse().map_err(|_| bad())?, version.trim().into()).is_some() {
            return Err(bad());
        }
    }
    Ok(versions)
}

/// Compares a run's state with its `files` as they are now, and with the `versions` that are known.
pub fn compare(
    state: &RunState,
    files: &FileStates,
    versions: Versions,
    trigger: RevalidationTrigger,
    now: Timestamp,
) -> Revalidation {
    // A dependency whose version nothing gives is taken as it was recorded, and is listed.
    let mut env = versions;
    let mut unchecked = Vec::new();
    for item in state.external_dependencies.current() {
        let Dependency { resource, version, checksum, path, .. } = &item.content;
        if path.is_none() && !env.contains_key(resource) {
            let recorded = version.as_ref().or(checksum.as_ref());
            env.insert(resource.clone(), recorded.cloned().unwrap_or_default());
            unchecked.push(resource.clone());
        }
    }
    let world = World { env, ..World::default() };
    let context = ValidationContext { world: &world, files, now, checks_model: false };
    let is_problem = |check: &&ValidityCheck| match (check.component, check.status) {
        (_, Validity::Valid | Validity::RequiresReview) => false,
        (Component::Dependency, _) => {
            !check.component_id.as_ref().is_some_and(|id| unchecked.contains(id))
        }
        (Component::File, _) => true,
        (_, status) => status == Validity::Stale,
    };
    let describe = |check: &ValidityCheck| {
        clipped(&format!("{}: {}", check.name(), check.detail), MAX_PROBLEM_CHARS).into_owned()
    };
    let checks = validate(state, &context);
    let problems = checks.iter().filter(is_problem).take(MAX_LISTED).map(describe).collect();
    unchecked.truncate(MAX_LISTED);
    Revalidation { trigger, problems, unchecked }
}
