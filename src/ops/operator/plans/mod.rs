//! What only an operator does with a plan: certify it, judge its steps, and export its contracts.

pub mod certify;
pub mod contracts;
pub mod judge;
