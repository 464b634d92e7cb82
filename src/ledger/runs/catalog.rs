//! Logs which tools a run was offered, and which it has used. Only what is new is logged.

use std::collections::HashMap;

use crate::ledger::rows::{ListingRow, RunToolsRow};
use crate::ledger::{StoreResult, View};
use crate::model::catalog::{ListedTool, MAX_LISTED_TOOLS, ToolListing, ToolSource};
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::{PlainName, RunId};

/// The most servers, and the most used tools, that are kept of one run.
const MAX_LISTINGS: usize = 64;
const MAX_USED: usize = 2000;

/// One reply to `tools/list`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ListingPage {
    pub source: ToolSource,
    pub tools: Vec<ListedTool>,
    /// A first page replaces what the server listed before, and a later page adds to that.
    pub is_first: bool,
}

/// The listings as the pages of one commit have left them, which the view does not show yet.
pub type PendingListings = HashMap<Digest, Vec<ListedTool>>;

/// Returns the fact that logs a page, unless the ledger knows all of it.
pub fn news_of_page(
    run: &RunId,
    page: &ListingPage,
    pending: &mut PendingListings,
    view: &dyn View,
) -> StoreResult<Option<Fact>> {
    let id = page.source.id();
    let of_run = view.get::<RunToolsRow>(run)?.unwrap_or_default().listings;
    let stored = view.get::<ListingRow>(&id)?.map(|listing| listing.tools);
    let known = pending.get(&id).cloned().or(stored);
    let mut tools = known.clone().filter(|_| !page.is_first).unwrap_or_default();
    tools.retain(|old| page.tools.iter().all(|new| new.name != old.name));
    tools.extend(page.tools.iter().cloned());
    tools.truncate(MAX_LISTED_TOOLS);
    let changed = Some(tools).filter(|tools| known.as_ref() != Some(tools));
    let is_news =
        if of_run.contains(&id) { changed.is_some() } else { of_run.len() < MAX_LISTINGS };
    pending.extend(changed.clone().filter(|_| is_news).map(|tools| (id, tools)));
    Ok(is_news
        .then(|| Fact::ToolsListed(ToolListing { source: page.source.clone(), tools: changed })))
}

/// Returns the fact that logs the use of a tool, unless the run has used that tool before.
pub fn news_of_use(run: &RunId, tool: &PlainName, view: &dyn View) -> StoreResult<Option<Fact>> {
    let used = view.get::<RunToolsRow>(run)?.unwrap_or_default().used;
    let is_news = !run.is_system() && used.len() < MAX_USED && !used.contains(tool);
    Ok(is_news.then(|| Fact::ToolFirstUsed { tool: tool.clone() }))
}
