//! Launches: what lets an agent that is started again carry on, and not repeat itself.
//!
//! - [`lifecycle`] begins and ends a launch.
//! - [`recordings`] gives a durable launch the replies that the run's earlier launches got. The
//!   agent then makes the same requests as before, which the ledger knows by their keys.
//! - [`effects`] is for when that fails. It finds the earlier effect that a request with a new key
//!   may be repeating in other words, and [`holds`] keeps such a request for a person.
//!
//! This file finds the launch that a request belongs to.

pub mod dropping;
pub mod effects;
pub mod holds;
pub mod lifecycle;
pub mod recordings;

use super::rows::{Launch, Launches, LaunchesRow};
use super::{StoreResult, View};
use crate::model::ids::RunId;
use crate::model::launch::LaunchRef;

/// A launch that is running, with the row that it shares with the run's other launches.
pub struct RunningLaunch {
    pub run: RunId,
    pub launch: Launch,
    pub all: Launches,
}

/// The launch that a request belongs to.
pub enum RequestLaunch {
    None,
    Running(Box<RunningLaunch>),
    /// The request names a durable launch that is not running.
    Superseded(u64),
}

impl RequestLaunch {
    pub fn find(run: &RunId, named: LaunchRef, view: &dyn View) -> StoreResult<Self> {
        if named == LaunchRef::Outside {
            return Ok(Self::None);
        }
        let all = view.get::<LaunchesRow>(run)?.unwrap_or_default();
        let durable = all.running_durable();
        let launch = match named {
            LaunchRef::Outside => None,
            LaunchRef::Plain(number) => all.running(number),
            LaunchRef::Unnamed => durable.filter(|launch| launch.start.gateway.is_none()),
            LaunchRef::Durable(number) => match durable {
                Some(launch) if launch.number() == number => Some(launch),
                _ => return Ok(Self::Superseded(number)),
            },
        };
        Ok(match launch.cloned() {
            Some(launch) => {
                Self::Running(Box::new(RunningLaunch { run: run.clone(), launch, all }))
            }
            None => Self::None,
        })
    }

    pub fn running(&self) -> Option<&RunningLaunch> {
        match self {
            Self::Running(running) => Some(running),
            Self::None | Self::Superseded(_) => None,
        }
    }

    /// Returns the launch if it is running and durable.
    pub fn durable(&self) -> Option<&RunningLaunch> {
        self.running().filter(|running| running.launch.start.kind.is_durable())
    }
}

impl RunningLaunch {
    /// Returns the run's durable launch, for a command that cannot name one, such as a claim.
    pub fn durable_of(run: &RunId, view: &dyn View) -> StoreResult<Option<Self>> {
        let Some(all) = view.get::<LaunchesRow>(run)? else { return Ok(None) };
        let launch = all.running_durable().filter(|launch| !has_died(launch, view)).cloned();
        Ok(launch.map(|launch| Self { run: run.clone(), launch, all }))
    }

    pub fn number(&self) -> u64 {
        self.launch.number()
    }
}

/// Whether one of the run's launches is known to be running, because its private gateway is alive.
pub fn has_live_launch(run: &RunId, view: &dyn View) -> StoreResult<bool> {
    let all = view.get::<LaunchesRow>(run)?.unwrap_or_default();
    Ok(all.running.iter().any(|launch| launch.start.gateway.is_some() && !has_died(launch, view)))
}

/// Whether the launch's private gateway has died, although the log does not say so yet.
fn has_died(launch: &Launch, view: &dyn View) -> bool {
    launch.start.gateway.is_some_and(|gateway| view.is_dead(gateway))
}
