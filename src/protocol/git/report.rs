//! The server's report on a push. Its HTTP status is 200 even if every ref was rejected, and only
//! the report says `ok` or `ng` for each.

use std::collections::HashSet;

use super::packet::{self, FLUSH, MAX_DATA_BYTES, Packet};
use super::{Push, RefUpdate};

pub const MEDIA_TYPE: &str = "application/x-git-receive-pack-result";
const REPORT_BAND: u8 = 1;
/// git prints what comes in this band, after `remote:`.
const MESSAGE_BAND: u8 = 2;
/// git prints what comes in this band too, and then gives up.
const FATAL_BAND: u8 = 3;

impl Push {
    /// Returns the updates that the server has made. Returns `None` unless `response` is a whole
    /// report that speaks of every ref.
    pub fn accepted_in(&self, response: &[u8]) -> Option<Vec<&RefUpdate>> {
        let banded = if self.has_side_band { Some(report_band(response)?) } else { None };
        let mut report = banded.as_deref().unwrap_or(response);
        let mut accepted = HashSet::new();
        let mut rejected = HashSet::new();
        while let Packet::Data(line) = packet::read(&mut report).ok()? {
            let mut words = line.trim_ascii_end().split(|byte| *byte == b' ');
            match (words.next(), words.next()) {
                (Some(b"ok"), Some(name)) => accepted.insert(name),
                (Some(b"ng"), Some(name)) => rejected.insert(name),
                _ => continue,
            };
        }
        let is_accepted = |update: &&RefUpdate| accepted.contains(update.name.as_bytes());
        let is_reported =
            |update| is_accepted(&update) || rejected.contains(update.name.as_bytes());
        self.updates
            .iter()
            .all(is_reported)
            .then(|| self.updates.iter().filter(is_accepted).collect())
    }

    /// Writes the report of a server that rejects every ref, which is the one kind of refusal whose
    /// words git prints. Returns `None` if the client has asked for no report.
    pub fn rejection(&self, summary: &str, message: &str) -> Option<Vec<u8>> {
        if !self.wants_report {
            return None;
        }
        let reason = if self.has_side_band { summary } else { message };
        let mut report = Vec::new();
        packet::write(&mut report, b"unpack ok\n");
        for update in &self.updates {
            packet::write(&mut report, format!("ng {} {reason}\n", update.name).as_bytes());
        }
        report.extend(FLUSH);
        if !self.has_side_band {
            return Some(report);
        }
        let mut banded = Vec::new();
        packet::write(&mut banded, &[&[MESSAGE_BAND], message.as_bytes(), b"\n"].concat());
        for part in report.chunks(MAX_DATA_BYTES - 1) {
            packet::write(&mut banded, &[&[REPORT_BAND], part].concat());
        }
        banded.extend(FLUSH);
        Some(banded)
    }
}

/// Writes an answer that ends a push with `message`, and says nothing of its refs.
pub fn fatal(message: &str) -> Vec<u8> {
    let mut answer = Vec::new();
    packet::write(&mut answer, &[&[FATAL_BAND], message.as_bytes(), b"\n"].concat());
    answer.extend(FLUSH);
    answer
}

/// Joins the parts of a response that are in the report's band.
fn report_band(mut response: &[u8]) -> Option<Vec<u8>> {
    let mut report = Vec::new();
    while !response.is_empty()
        && let Packet::Data(data) = packet::read(&mut response).ok()?
    {
        if let [REPORT_BAND, part @ ..] = data {
            report.extend(part);
        }
    }
    Some(report)
}
