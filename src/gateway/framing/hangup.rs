//! Asks an HTTP/1.1 connection to notice that its client has hung up.
//!
//! A client may close its sending side and still wait for the response, so the gateway normally
//! learns of a hang-up only when a write fails. That is too late for a reply that is being recorded,
//! since the ledger must know whether the client got it.

use crate::upstream::gauge::{Gauge, Share};

/// A connection's switch, which its clones share.
#[derive(Clone, Default)]
pub struct HangupSwitch(Gauge);

impl HangupSwitch {
    /// Until the share is dropped, the end of the client's input closes its connection.
    pub fn turn_on(&self) -> Share {
        self.0.take(1)
    }

    pub fn is_on(&self) -> bool {
        self.0.level() > 0
    }
}
