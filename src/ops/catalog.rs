//! The catalogue: the MCP tools and the skills that have been added for each client.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use super::files::read_small_file;
use crate::ledger::StoreResult;
use crate::ledger::rows::{Listing, ListingRow, RunToolsRow};
use crate::model::event::{Event, Fact};
use crate::model::ids::{PlainName, RunId, Tenant};
use crate::model::report::ToolUseSource;
use crate::store::Snapshot;
use crate::watch::judge::{ShownTool, masked};
use crate::watch::skills;

/// Each coding agent, and the folders of a project in which it finds skills.
const SKILL_FOLDERS: [(&str, &[&str]); 3] = [
    ("claude-code", &[".claude/skills"]),
    ("codex", &[".agents/skills", ".codex/skills"]),
    ("gemini", &[".gemini/skills", ".agents/skills"]),
];
const MAX_SKILLS_IN_FOLDER: usize = 500;
const MAX_SKILL_BYTES: u64 = 1024 * 1024;

/// The description of each tool and skill, by its name.
pub type Tools = BTreeMap<PlainName, String>;

#[derive(Default)]
pub struct Catalog {
    pub by_client: BTreeMap<String, Tools>,
    /// What could not be read. A skill whose file is damaged is listed with no description.
    pub problems: Vec<String>,
}

impl Catalog {
    /// Gathers what every server has listed, and the skills of every client.
    pub fn of_project(
        snapshot: &Snapshot,
        tenant: Option<&Tenant>,
        project: &Path,
    ) -> StoreResult<Self> {
        let mut catalog = Self::default();
        for listing in snapshot.list::<ListingRow>() {
            let listing = listing?;
            if tenant.is_none_or(|tenant| listing.source.tenant.as_ref() == Some(tenant)) {
                catalog.add_listing(listing);
            }
        }
        catalog.add_skills(project, |_| true);
        Ok(catalog)
    }

    fn add_listing(&mut self, Listing { source, tools }: Listing) {
        let known = self.by_client.entry(source.client.to_string()).or_default();
        known.extend(tools.into_iter().map(|tool| (tool.name, tool.description)));
    }

    fn add_skills(&mut self, project: &Path, is_wanted: impl Fn(&str) -> bool) {
        for (client, folders) in SKILL_FOLDERS.into_iter().filter(|(client, _)| is_wanted(client)) {
            for folder in folders {
                let skills = self.read_skills(&project.join(folder));
                if !skills.is_empty() {
                    self.by_client.entry(client.into()).or_default().extend(skills);
                }
            }
        }
        self.problems.sort();
        self.problems.dedup();
    }

    fn read_skills(&mut self, folder: &Path) -> Tools {
        let mut found = Tools::new();
        let mut complain =
            |path: &Path, why: String| self.problems.push(format!("{}: {why}", path.display()));
        let entries = match folder.read_dir() {
            Ok(entries) => entries,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return found;
            }
            Err(error) => {
                complain(folder, error.to_string());
                return found;
            }
        };
        for (index, entry) in entries.flatten().enumerate() {
            if index == MAX_SKILLS_IN_FOLDER {
                complain(folder, format!("only {MAX_SKILLS_IN_FOLDER} of its entries are read"));
                break;
            }
            let path = entry.path().join("SKILL.md");
            if !path.exists() {
                continue;
            }
            let Some(name) = entry.file_name().to_str().and_then(skills::catalog_name) else {
                complain(&path, "name its folder with letters, digits, `-`, `_` and `.`".into());
                continue;
            };
            let description = read_description(&path).unwrap_or_else(|why| {
                complain(&path, why);
                String::new()
            });
            found.insert(name, description);
        }
        found
    }
}

fn read_description(path: &Path) -> Result<String, String> {
    let text = read_small_file(path, MAX_SKILL_BYTES).map_err(|error| error.to_string())?;
    Ok(masked(&skills::description(&text).map_err(|error| error.to_string())?))
}

/// Lists the tools that were offered in one run, each with whether the run has used it.
///
/// A client's skills count if that client has listed tools in the run. A hook does not say whose it is, so
/// every client's count if one is among the `recent` events.
pub fn of_run(
    snapshot: &Snapshot,
    run: &RunId,
    recent: &[Event],
    project: &Path,
) -> StoreResult<Vec<ShownTool>> {
    let of_run = snapshot.get::<RunToolsRow>(run)?.unwrap_or_default();
    let mut catalog = Catalog::default();
    for id in &of_run.listings {
        snapshot
            .get::<ListingRow>(id)?
            .into_iter()
            .for_each(|listing| catalog.add_listing(listing));
    }
    let has_hooks = recent.iter().any(|event| {
        matches!(&event.fact, Fact::ToolCompleted(call) | Fact::ToolFailed(call) if call.via == ToolUseSource::Hook)
    });
    let clients: Vec<_> = catalog.by_client.keys().cloned().collect();
    catalog.add_skills(project, |client| has_hooks || clients.iter().any(|known| known == client));
    let tools: Tools = catalog.by_client.into_values().flatten().collect();
    let show =
        |(name, description)| ShownTool { used: of_run.used.contains(&name), name, description };
    Ok(tools.into_iter().map(show).collect())
}
