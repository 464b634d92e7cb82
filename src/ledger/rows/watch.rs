//! The rows of watchers, their advisories, and the catalogue of tools.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Row, RowKind};
use crate::model::advisory::Advisory;
use crate::model::catalog::{ListedTool, ToolSource};
use crate::model::digest::Digest;
use crate::model::ids::{PlainName, RunId, Tenant};
use crate::model::time::Timestamp;
use crate::model::watch::{WatchFault, WatchHolder, WatchStage};

rows! {
    WatchRow: Watch, RunId => Watch;
    /// One of a run's newest advisories, by its id.
    AdvisoryRow: Advisory, (RunId, u64) => RaisedAdvisory;
    /// The newest advisories and faults of all runs, oldest first. Webhooks and the dashboard read this,
    /// and so need not list every run's.
    WatchNewsRow: WatchNews, () => Vec<WatchNews>;
    /// The tools of one server, found by [`ToolSource::id`].
    ListingRow: Listing, Digest => Listing;
    RunToolsRow: RunTools, RunId => RunTools;
}

/// How far a run has been watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub run_id: RunId,
    pub holder: Option<WatchHolder>,
    pub rules: StageProgress,
    pub judge: StageProgress,
    /// The newest event that was pruned before it was watched. Unlike a fault, this never clears.
    pub skipped_through: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageProgress {
    pub through: u64,
    /// Why the stage last failed, if its cursor has not moved since.
    pub fault: Option<String>,
}

impl Watch {
    pub fn blank(run: &RunId) -> Self {
        Self {
            run_id: run.clone(),
            holder: None,
            rules: Default::default(),
            judge: Default::default(),
            skipped_through: None,
        }
    }

    pub fn stage(&self, stage: WatchStage) -> &StageProgress {
        match stage {
            WatchStage::Rules => &self.rules,
            WatchStage::Judge => &self.judge,
        }
    }

    pub fn stage_mut(&mut self, stage: WatchStage) -> &mut StageProgress {
        match stage {
            WatchStage::Rules => &mut self.rules,
            WatchStage::Judge => &mut self.judge,
        }
    }

    /// A judge's fault no longer counts once the config has no judge.
    pub fn fault(&self, has_judge: bool) -> Option<WatchFault> {
        let of = |stage| Some(WatchFault::of(stage, self.stage(stage).fault.as_ref()?));
        of(WatchStage::Rules).or_else(|| of(WatchStage::Judge).filter(|_| has_judge))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaisedAdvisory {
    /// The sequence of the event that raised the advisory.
    pub id: u64,
    pub raised_at: Timestamp,
    pub advisory: Advisory,
    pub receipt: Option<Receipt>,
}

/// The record that an advisory was handed to the agent's side. Nobody can know that it was read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The sequence of the event that logged the handing over.
    pub sequence: u64,
    pub taken_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchNews {
    pub run_id: RunId,
    pub tenant: Option<Tenant>,
    /// The sequence of the news's event.
    pub sequence: u64,
    pub at: Timestamp,
    pub item: WatchNewsItem,
}

impl WatchNews {
    /// Returns the time of what the news is about, which a late watcher may have found long after.
    pub fn about_time(&self) -> Timestamp {
        match &self.item {
            WatchNewsItem::Advisory(advisory) => advisory.seen_at,
            WatchNewsItem::Fault(_) => self.at,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WatchNewsItem {
    /// The advisory, without a judge's note.
    Advisory(Advisory),
    Fault(WatchFault),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub source: ToolSource,
    pub tools: Vec<ListedTool>,
}

/// The servers that have listed their tools in a run, and the tools and skills that it has used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunTools {
    pub listings: BTreeSet<Digest>,
    pub used: BTreeSet<PlainName>,
}
