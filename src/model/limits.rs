//! Every size, count and wait that the gateway bounds: the `[limits]` table.

use std::time::Duration;

use super::rate::Rate;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Clone, Debug)]
pub struct Limits {
    pub guarded_body: usize,
    pub stored_response: usize,
    pub decompressed_body: usize,
    pub header_size: usize,
    pub body_depth: usize,
    pub body_values: usize,
    pub buffered_bytes: usize,
    pub connections: usize,
    pub upstream_connections: usize,
    pub streams: usize,
    pub rate: Option<Rate>,
    pub waiting_duplicates: usize,
    pub held_requests: usize,
    pub approvals: usize,
    pub store_queue: usize,
    pub header_time: Duration,
    pub body_time: Duration,
    pub connect_time: Duration,
    pub idle_time: Duration,
    pub duplicate_wait: Duration,
    pub store_wait: Duration,
    pub drain_time: Duration,
    pub response_retention: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            guarded_body: 10 * MIB,
            stored_response: MIB,
            decompressed_body: 10 * MIB,
            header_size: 64 * KIB,
            body_depth: 64,
            body_values: 500_000,
            buffered_bytes: 256 * MIB,
            connections: 8192,
            upstream_connections: 8192,
            streams: 128,
            rate: None,
            waiting_duplicates: 1024,
            held_requests: 256,
            approvals: 1000,
            store_queue: 4096,
            header_time: Duration::from_secs(75),
            body_time: Duration::from_secs(60),
            connect_time: Duration::from_secs(10),
            idle_time: Duration::from_secs(15 * 60),
            duplicate_wait: Duration::from_secs(60),
            store_wait: Duration::from_secs(5),
            drain_time: Duration::from_secs(10),
            response_retention: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// One limit, with the least and the most that it may be set to.
pub enum Slot<'a> {
    Bytes(&'a mut usize, usize, usize),
    Count(&'a mut usize, usize, usize),
    Time(&'a mut Duration),
    Rate(&'a mut Option<Rate>),
}

impl Limits {
    /// Each limit under its name in the config.
    pub fn slots(&mut self) -> impl Iterator<Item = (&'static str, Slot<'_>)> {
        [
            ("guarded_body", Slot::Bytes(&mut self.guarded_body, 1, 1024 * MIB)),
            ("stored_response", Slot::Bytes(&mut self.stored_response, 0, 256 * MIB)),
            ("decompressed_body", Slot::Bytes(&mut self.decompressed_body, 1, 1024 * MIB)),
            ("header_size", Slot::Bytes(&mut self.header_size, KIB, 256 * KIB)),
            // Bodies are walked recursively; this many levels fit any thread's stack.
            ("body_depth", Slot::Count(&mut self.body_depth, 1, 256)),
            ("body_values", Slot::Count(&mut self.body_values, 1, 100_000_000)),
            ("buffered_bytes", Slot::Bytes(&mut self.buffered_bytes, KIB, usize::MAX / 2)),
            ("connections", Slot::Count(&mut self.connections, 1, 1_000_000)),
            ("upstream_connections", Slot::Count(&mut self.upstream_connections, 1, 1_000_000)),
            ("streams", Slot::Count(&mut self.streams, 1, 10_000)),
            ("rate", Slot::Rate(&mut self.rate)),
            ("waiting_duplicates", Slot::Count(&mut self.waiting_duplicates, 0, 1_000_000)),
            ("held_requests", Slot::Count(&mut self.held_requests, 0, 100_000)),
            ("approvals", Slot::Count(&mut self.approvals, 1, 100_000)),
            ("store_queue", Slot::Count(&mut self.store_queue, 1, 1_000_000)),
            ("header_time", Slot::Time(&mut self.header_time)),
            ("body_time", Slot::Time(&mut self.body_time)),
            ("connect_time", Slot::Time(&mut self.connect_time)),
            ("idle_time", Slot::Time(&mut self.idle_time)),
            ("duplicate_wait", Slot::Time(&mut self.duplicate_wait)),
            ("store_wait", Slot::Time(&mut self.store_wait)),
            ("drain_time", Slot::Time(&mut self.drain_time)),
            ("response_retention", Slot::Time(&mut self.response_retention)),
        ]
        .into_iter()
    }
}
