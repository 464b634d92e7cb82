//! How events change the rows of watchers, advisories and the catalogue of tools.

use super::change::Change;
use crate::ledger::rows::{
    AdvisoryRow, Listing, ListingRow, RaisedAdvisory, Receipt, RunTools, RunToolsRow, Watch,
    WatchNews, WatchNewsItem, WatchNewsRow, WatchRow,
};
use crate::ledger::{StoreResult, View};
use crate::model::advisory::Advisory;
use crate::model::catalog::ToolListing;
use crate::model::event::Event;
use crate::model::ids::{PlainName, RunId};
use crate::model::watch::{WatchAdvance, WatchCursor, WatchFault};

/// The most advisories that have a row in one run, and the most news that is kept of all runs.
const MAX_KEPT: usize = 200;

pub fn advance(advance: &WatchAdvance, view: &dyn View) -> StoreResult<Vec<Change>> {
    let change = |WatchCursor { run_id, through }: &WatchCursor| {
        edit(run_id, view, |watch| {
            watch.holder = advance.holder.or(watch.holder);
            let stage = watch.stage_mut(advance.stage);
            if *through > stage.through {
                stage.through = *through;
                stage.fault = None;
            }
        })
    };
    advance.cursors.iter().map(change).collect()
}

pub fn fault(event: &Event, fault: &WatchFault, view: &dyn View) -> StoreResult<Vec<Change>> {
    let note = |watch: &mut Watch| {
        watch.stage_mut(fault.stage).fault = Some(fault.why.clone());
        watch.skipped_through = watch.skipped_through.max(fault.skipped_through);
    };
    let news = add_news(event, WatchNewsItem::Fault(fault.clone()), view)?;
    Ok(vec![edit(&event.run_id, view, note)?, news])
}

pub fn raise(event: &Event, advisory: &Advisory, view: &dyn View) -> StoreResult<Vec<Change>> {
    let run = &event.run_id;
    let earlier = view.list_group::<AdvisoryRow, _, _>(run)?;
    let oldest = earlier.first().filter(|_| earlier.len() >= MAX_KEPT);
    let raised = RaisedAdvisory {
        id: event.sequence,
        raised_at: event.timestamp,
        advisory: advisory.clone(),
        receipt: None,
    };
    let news = WatchNewsItem::Advisory(Advisory { judge_note: None, ..advisory.clone() });
    let mut changes = vec![
        Change::put::<AdvisoryRow>(&(run.clone(), raised.id), raised),
        add_news(event, news, view)?,
    ];
    changes.extend(oldest.map(|oldest| Change::delete::<AdvisoryRow>(&(run.clone(), oldest.id))));
    Ok(changes)
}

pub fn take(event: &Event, id: u64, view: &dyn View) -> StoreResult<Vec<Change>> {
    let key = (event.run_id.clone(), id);
    let receipt = Some(Receipt { sequence: event.sequence, taken_at: event.timestamp });
    let taken = view.get::<AdvisoryRow>(&key)?.map(|raised| RaisedAdvisory { receipt, ..raised });
    Ok(taken.map(|taken| Change::put::<AdvisoryRow>(&key, taken)).into_iter().collect())
}

pub fn list_tools(run: &RunId, listing: &ToolListing, view: &dyn View) -> StoreResult<Vec<Change>> {
    let id = listing.source.id();
    let mut changes = vec![edit_tools(run, view, |tools| tools.listings.extend([id]))?];
    if let Some(tools) = listing.tools.clone() {
        changes.push(Change::put::<ListingRow>(
            &id,
            Listing { source: listing.source.clone(), tools },
        ));
    }
    Ok(changes)
}

pub fn use_tool(run: &RunId, tool: &PlainName, view: &dyn View) -> StoreResult<Vec<Change>> {
    Ok(vec![edit_tools(run, view, |tools| tools.used.extend([tool.clone()]))?])
}

fn edit(run: &RunId, view: &dyn View, edit: impl FnOnce(&mut Watch)) -> StoreResult<Change> {
    let mut watch = view.get::<WatchRow>(run)?.unwrap_or_else(|| Watch::blank(run));
    edit(&mut watch);
    Ok(Change::put::<WatchRow>(run, watch))
}

fn edit_tools(
    run: &RunId,
    view: &dyn View,
    edit: impl FnOnce(&mut RunTools),
) -> StoreResult<Change> {
    let mut tools = view.get::<RunToolsRow>(run)?.unwrap_or_default();
    edit(&mut tools);
    Ok(Change::put::<RunToolsRow>(run, tools))
}

fn add_news(event: &Event, item: WatchNewsItem, view: &dyn View) -> StoreResult<Change> {
    let mut news = view.get::<WatchNewsRow>(&())?.unwrap_or_default();
    news.push(WatchNews {
        run_id: event.run_id.clone(),
        tenant: view.run(&event.run_id)?.and_then(|run| run.tenant),
        sequence: event.sequence,
        at: event.timestamp,
        item,
    });
    news.drain(..news.len().saturating_sub(MAX_KEPT));
    Ok(Change::put::<WatchNewsRow>(&(), news))
}
