//! Tests of the ledger's rules, on rows in memory.

mod rows;
mod rules;
mod simulation;
