//! Is it safe to resume? A run's events fold to a [`state::State`]; [`validation`] holds that against
//! today's world; [`assessment`] adds the ledger and picks a mode; [`contract`] seals the answer.

pub mod assessment;
pub mod briefing;
pub mod cadence;
pub mod cautions;
pub mod contract;
pub mod diff;
pub mod facts;
mod fold;
pub mod item;
mod parts;
pub mod repair;
pub mod rewind;
pub mod state;
pub mod validation;

#[cfg(test)]
mod tests;
