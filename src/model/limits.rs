//! The `[limits]` table: every size, count and wait that the gateway bounds.
//!
//! To add a limit, give it a field, a default and a line in [`Limits::slots`]. The config reader,
//! the JSON Schema and `continuum check` all work from `slots`.

use std::time::Duration;

use super::rate::Rate;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The limits in force. Sizes are in bytes. `docs/reference/operations.md` says what happens at
/// each.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The size of a guarded request's body. Allowed traffic streams, and has no such limit.
    pub guarded_body: usize,
    /// The size of a response that is kept for replays.
    pub stored_response: usize,
    /// The size of a request on a recording rule, in a durable launch.
    pub recorded_request: usize,
    /// The size of a reply that is recorded.
    pub recorded_reply: usize,
    /// How many recordings one run may have.
    pub recordings: usize,
    /// The size of a compressed body once it is decoded to be read.
    pub decompressed_body: usize,
    /// The size of a request's first line and headers.
    pub header_size: usize,
    /// How deeply the JSON in a guarded body may nest.
    pub body_depth: usize,
    /// How many JSON values or form fields a guarded body may have.
    pub body_values: usize,
    /// The size of all buffered bodies together, with their decoded and parsed forms.
    pub buffered_bytes: usize,
    /// How many client connections may be open.
    pub connections: usize,
    /// How many upstream connections may be open.
    pub upstream_connections: usize,
    /// How many requests one HTTP/2 connection may carry at a time.
    pub streams: usize,
    /// The rate for each route and allow that has no `rate` of its own.
    pub rate: Option<Rate>,
    /// How many duplicates may wait for a first request at a time.
    pub waiting_duplicates: usize,
    /// How many requests may wait for approval at a time.
    pub held_requests: usize,
    /// How many approvals may be open.
    pub approvals: usize,
    /// How many commands may wait for the store.
    pub store_queue: usize,
    /// The wait for a request's headers, or for a TLS or SOCKS handshake.
    pub header_time: Duration,
    /// The time to receive a guarded body.
    pub body_time: Duration,
    /// The time to resolve an upstream, connect to it and finish TLS.
    pub connect_time: Duration,
    /// How long a connection may be silent.
    pub idle_time: Duration,
    /// How long a duplicate waits for the first request's outcome.
    pub duplicate_wait: Duration,
    /// The wait for the store's lock, and again for its commit.
    pub store_wait: Duration,
    /// The wait for unguarded traffic to finish when the gateway stops.
    pub drain_time: Duration,
    /// How long a reply is still read, to be recorded, after its client has gone.
    pub recording_time: Duration,
    /// How long a response or a recording is kept for replays.
    pub response_retention: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            guarded_body: 10 * MIB,
            stored_response: MIB,
            recorded_request: 32 * MIB,
            recorded_reply: 16 * MIB,
            recordings: 50_000,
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
            recording_time: Duration::from_secs(10 * 60),
            response_retention: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// A reference to one field of [`Limits`], with the kind of value that it takes.
pub enum LimitSlot<'a> {
    /// A size, followed by the least and the most that it may be.
    Bytes(&'a mut usize, usize, usize),
    /// A number, followed by the least and the most that it may be.
    Count(&'a mut usize, usize, usize),
    Time(&'a mut Duration),
    Rate(&'a mut Option<Rate>),
}

impl Limits {
    /// Returns every limit, with its name in the config.
    pub fn slots(&mut self) -> impl Iterator<Item = (&'static str, LimitSlot<'_>)> {
        [
            ("guarded_body", LimitSlot::Bytes(&mut self.guarded_body, 1, 1024 * MIB)),
            ("stored_response", LimitSlot::Bytes(&mut self.stored_response, 0, 256 * MIB)),
            ("recorded_request", LimitSlot::Bytes(&mut self.recorded_request, 1, 1024 * MIB)),
            ("recorded_reply", LimitSlot::Bytes(&mut self.recorded_reply, 1, 256 * MIB)),
            ("recordings", LimitSlot::Count(&mut self.recordings, 1, 1_000_000)),
            ("decompressed_body", LimitSlot::Bytes(&mut self.decompressed_body, 1, 1024 * MIB)),
            ("header_size", LimitSlot::Bytes(&mut self.header_size, KIB, 256 * KIB)),
            // Bodies are walked recursively; this many levels fit any thread's stack.
            ("body_depth", LimitSlot::Count(&mut self.body_depth, 1, 256)),
            ("body_values", LimitSlot::Count(&mut self.body_values, 1, 100_000_000)),
            ("buffered_bytes", LimitSlot::Bytes(&mut self.buffered_bytes, KIB, usize::MAX / 2)),
            ("connections", LimitSlot::Count(&mut self.connections, 1, 1_000_000)),
            (
                "upstream_connections",
                LimitSlot::Count(&mut self.upstream_connections, 1, 1_000_000),
            ),
            ("streams", LimitSlot::Count(&mut self.streams, 1, 10_000)),
            ("rate", LimitSlot::Rate(&mut self.rate)),
            ("waiting_duplicates", LimitSlot::Count(&mut self.waiting_duplicates, 0, 1_000_000)),
            ("held_requests", LimitSlot::Count(&mut self.held_requests, 0, 100_000)),
            ("approvals", LimitSlot::Count(&mut self.approvals, 1, 100_000)),
            ("store_queue", LimitSlot::Count(&mut self.store_queue, 1, 1_000_000)),
            ("header_time", LimitSlot::Time(&mut self.header_time)),
            ("body_time", LimitSlot::Time(&mut self.body_time)),
            ("connect_time", LimitSlot::Time(&mut self.connect_time)),
            ("idle_time", LimitSlot::Time(&mut self.idle_time)),
            ("duplicate_wait", LimitSlot::Time(&mut self.duplicate_wait)),
            ("store_wait", LimitSlot::Time(&mut self.store_wait)),
            ("drain_time", LimitSlot::Time(&mut self.drain_time)),
            ("recording_time", LimitSlot::Time(&mut self.recording_time)),
            ("response_retention", LimitSlot::Time(&mut self.response_retention)),
        ]
        .into_iter()
    }
}
