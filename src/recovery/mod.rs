//! Answers "is it safe to resume this run?". Nothing here does I/O or reads a clock.
//!
//! 1. [`facts`] parses what people and agents record about a run, and the ledger logs it as events.
//! 2. [`fold`] applies those events in order, giving a [`state::RunState`] that is made of [`item`]s.
//! 3. [`validation`] compares that state with the world as it is now, and finds what is stale.
//! 4. [`assessment`] adds the run's open actions, risks and halts. Each problem becomes a [`repair`],
//!    and the most severe repair decides the mode.
//! 5. [`contract`] gives the answer as JSON with a digest, and [`briefing`] as text for a model.

pub mod assessment;
pub mod briefing;
pub mod cadence;
pub mod cautions;
mod commands;
pub mod contract;
pub mod diff;
pub mod facts;
mod fold;
pub mod item;
mod parts;
pub mod repair;
pub mod revalidation;
pub mod rewind;
pub mod state;
pub mod trust_score;
pub mod validation;

#[cfg(test)]
mod tests;
