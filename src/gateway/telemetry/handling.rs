//! The things that the gateway can do with a request.

use strum::{Display, IntoStaticStr, VariantArray};

/// What the gateway did with a request. The access log and the metrics call this the `verdict`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Handling {
    /// A guarded request was sent to the upstream.
    Sent,
    /// A guarded request was a duplicate, and got the stored response.
    Replayed,
    /// A durable launch's request was answered with a recording.
    FromRecording,
    /// In a dry run, a guarded request was answered with its route's example.
    Example,
    /// An `allow` rule let the request pass.
    Allowed,
    /// No rule matched, and the request passed because the gateway is in learning mode.
    Learned,
    /// A tunnel was opened, and the requests inside it are judged one by one.
    Intercepted,
    /// A tunnel was opened, and its bytes are copied unread.
    Tunnelled,
    /// The request was addressed to the gateway's own API.
    Api,
    Refused,
    /// The request was sent, or may have been, and no response came back.
    Failed,
    /// The client cancelled the request. A guarded request still goes on until it is settled.
    Abandoned,
}
