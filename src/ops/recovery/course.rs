//! The earlier path of the operations that are now in [`crate::ops::operator`].

pub use crate::ops::operator::close::close;
pub use crate::ops::operator::confirm::{FULL_REVIEW as REPORTS, confirm};
pub use crate::ops::operator::fork::{ForkRequest as Fork, fork};
pub use crate::ops::operator::note_repair::note_repair;
